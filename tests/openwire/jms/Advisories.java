import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.advisory.*;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTextMessage;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.RemoveInfo;

/**
 * Advisories, the destination source, statistics, and maps that STOMP clients see as text.
 *
 * <p>These cases also pass on ActiveMQ 5.17.2 with its statistics plug-in, sendAdvisoryIfNoConsumers,
 * and XStream and Jettison on its class path.
 */
class Advisories extends Fixture {
    private MessageConsumer watch(Destination advisories) throws JMSException {
        return session().createConsumer(advisories);
    }

    private static Object structure(Message advisory) {
        equal("JMSType", "Advisory", ((ActiveMQMessage) advisory).getType());
        return ((ActiveMQMessage) advisory).getDataStructure();
    }

    private MessageConsumer ask(String name, String... flags) throws JMSException {
        Session session = session();
        Message query = session.createMessage();
        query.setJMSReplyTo(session.createTemporaryQueue());
        query.setJMSCorrelationID(prefix);
        for (String flag : flags) {
            query.setBooleanProperty(flag, true);
        }
        session.createProducer(new ActiveMQQueue("ActiveMQ.Statistics." + name)).send(query);
        return session.createConsumer(query.getJMSReplyTo());
    }

    @Case
    void connectionIsAdvisedWhenItExistsAndEnds() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect("jms.clientID=" + prefix);
        Object id = connection.getConnectionInfo().getConnectionId();
        MessageConsumer watcher = watch(AdvisorySupport.getConnectionAdvisoryTopic());
        Object seen;
        do {
            seen = structure(next(watcher));
        } while (!(seen instanceof ConnectionInfo info && prefix.equals(info.getClientId())));
        equal("connection id", id, ((ConnectionInfo) seen).getConnectionId());
        connection.close();
        do {
            seen = structure(next(watcher));
        } while (!(seen instanceof RemoveInfo removal && id.equals(removal.getObjectId())));
    }

    @Case
    void consumersAreAdvisedWithTheirCount() throws Exception {
        Session session = session();
        session.createConsumer(queue("q"));
        MessageConsumer watcher = watch(AdvisorySupport.getConsumerAdvisoryTopic(queue("q")));
        equal("count of the existing", 1, next(watcher).getObjectProperty("consumerCount"));

        ActiveMQMessageConsumer second = (ActiveMQMessageConsumer) session.createConsumer(queue("q"), "a = 1");
        Message added = next(watcher);
        ConsumerInfo info = as(ConsumerInfo.class, structure(added));
        equal("consumer", List.of(second.getConsumerId(), queue("q"), "a = 1", 1000, 2), List.of(info.getConsumerId(),
                info.getDestination(), info.getSelector(), info.getPrefetchSize(), added.getIntProperty("consumerCount")));
        check(added.propertyExists("originBrokerName"), "no originBrokerName");

        second.close();
        Message removed = next(watcher);
        equal("removed", second.getConsumerId(), as(RemoveInfo.class, structure(removed)).getObjectId());
        equal("count", 1, removed.getIntProperty("consumerCount"));
        expectNothing(watcher);
    }

    @Case
    void consumerEventSourceSeesStompSubscribers() throws Exception {
        BlockingQueue<ConsumerEvent> events = new LinkedBlockingQueue<>();
        ConsumerEventSource source = new ConsumerEventSource(connect(), topic("t"));
        source.setConsumerListener(events::add);
        source.start();
        new Stomp().subscribe("/topic/" + unique("t"));
        ConsumerEvent event = as(ConsumerStartedEvent.class, events.poll(WAIT_MS, TimeUnit.MILLISECONDS));
        equal("count", 1, event.getConsumerCount());
    }

    @Case
    void producersAreAdvisedAndGoWithTheirSession() throws Exception {
        MessageConsumer watcher = watch(AdvisorySupport.getProducerAdvisoryTopic(topic("t")));
        Session session = session();
        Message sent = session.createMessage();
        session.createProducer(topic("t")).send(sent);
        Object id = ((ActiveMQMessage) sent).getMessageId().getProducerId();
        Message added = next(watcher);
        ProducerInfo info = as(ProducerInfo.class, structure(added));
        equal("producer", List.of(id, topic("t"), 1),
                List.of(info.getProducerId(), info.getDestination(), added.getIntProperty("producerCount")));
        session.close();
        Message removed = next(watcher);
        equal("removed", id, as(RemoveInfo.class, structure(removed)).getObjectId());
        equal("count", 0, removed.getIntProperty("producerCount"));
    }

    @Case
    void destinationSourceFollowsDestinations() throws Exception {
        Session session = session();
        send(session, queue("old"), "a");
        ActiveMQConnection connection = (ActiveMQConnection) connect();
        DestinationSource source = connection.getDestinationSource();
        await("the old queue", () -> source.getQueues().contains(queue("old")));
        session.createProducer(topic("new"));
        TemporaryQueue temporary = session.createTemporaryQueue();
        await("the new topic", () -> source.getTopics().contains(topic("new")));
        await("the temporary queue", () -> source.getTemporaryQueues().contains(temporary));
        temporary.delete();
        connection.destroyDestination((ActiveMQDestination) queue("old"));
        await("the old queue's end", () -> !source.getQueues().contains(queue("old")));
        await("the temporary queue's end", () -> !source.getTemporaryQueues().contains(temporary));
    }

    @Case
    void destroyingDropsMessagesUnlessThereIsAConsumer() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect();
        ActiveMQDestination queue = (ActiveMQDestination) queue("q");
        connection.destroyDestination(queue);
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        send(session, queue, "a", "b");
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a");
        refused(JMSException.class, () -> connection.destroyDestination(queue));
        consumer.close();
        connection.destroyDestination(queue);
        send(session, queue, "c");
        expectRemaining(queue("q"), "c");
    }

    @Case
    void expiredMessageIsAdvisedWithoutItsBody() throws Exception {
        MessageConsumer watcher = watch(AdvisorySupport.getExpiredMessageTopic(queue("q")));
        Session session = session();
        Message sent = message(session, "late", Map.of("n", 7L));
        sent.setJMSCorrelationID("c");
        session.createProducer(queue("q")).send(sent, DeliveryMode.NON_PERSISTENT, 6, 1);
        MessageConsumer consumer = session(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q"));
        await("the expiry", () -> System.currentTimeMillis() > sent.getJMSExpiration());
        expectNothing(consumer);

        Message advisory = next(watcher);
        equal("orignalMessageId", sent.getJMSMessageID(), advisory.getStringProperty("orignalMessageId"));
        ActiveMQTextMessage copy = as(ActiveMQTextMessage.class, structure(advisory));
        equal("copy", Arrays.asList(sent.getJMSMessageID(), queue("q"), "c", 6, 7L, null),
                Arrays.asList(copy.getJMSMessageID(), copy.getJMSDestination(), copy.getJMSCorrelationID(),
                        copy.getJMSPriority(), copy.getObjectProperty("n"), copy.getText()));
    }

    @Case
    void deadLetterIsAdvisedAndTheAdvisoryCanBeSentOn() throws Exception {
        MessageConsumer watcher = watch(AdvisorySupport.getMessageDLQdAdvisoryTopic((ActiveMQDestination) queue("q")));
        Session session = session();
        send(session, queue("q"), "bad");
        Session rejecting = session(Session.SESSION_TRANSACTED, "jms.redeliveryPolicy.maximumRedeliveries=0");
        String id = expect(rejecting.createConsumer(queue("q")), "bad").getJMSMessageID();
        rejecting.rollback();
        Message advisory = next(watcher);
        equal("id", id, as(ActiveMQTextMessage.class, structure(advisory)).getJMSMessageID());
        equal("type of what was sent on", "Advisory", roundTrip(session, advisory).getJMSType());
    }

    @Case
    void messageWithoutConsumerIsItsOwnAdvisory() throws Exception {
        MessageConsumer watcher = watch(AdvisorySupport.getNoTopicConsumersAdvisoryTopic(topic("t")));
        Session session = session();
        MessageProducer producer = session.createProducer(topic("t"));
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        producer.send(session.createTextMessage("unheard"));
        expect(watcher, "unheard");
        MessageConsumer consumer = session.createConsumer(topic("t"));
        producer.send(session.createTextMessage("heard"));
        expect(consumer, "heard");
        expectNothing(watcher);
    }

    @Case
    void statisticsOfDestinationsAreAnswered() throws Exception {
        Session session = session();
        send(session, queue("a"), "1", "2", "3");
        send(session, queue("b"), "1");
        MessageConsumer replies = ask("Destination." + unique(">"), "ActiveMQ.Statistics.Destination.List.End.With.Null");
        Map<String, List<Long>> figures = new HashMap<>();
        for (int i = 0; i < 2; i++) {
            MapMessage reply = as(MapMessage.class, next(replies));
            equal("correlation id", prefix, reply.getJMSCorrelationID());
            figures.put(reply.getString("destinationName"),
                    List.of(reply.getLong("size"), reply.getLong("enqueueCount"), reply.getLong("consumerCount")));
        }
        equal("figures", Map.of("queue://" + unique("a"), List.of(3L, 3L, 0L), "queue://" + unique("b"), List.of(1L, 1L, 0L)), figures);
        check(!as(MapMessage.class, next(replies)).getMapNames().hasMoreElements(), "the list's end is not empty");
    }

    @Case
    void statisticsOfTheBrokerAreAnswered() throws Exception {
        send(session(), queue("q"), "1");
        MapMessage reply = as(MapMessage.class, next(ask("Broker")));
        check(reply.getLong("enqueueCount") > 0 && reply.getLong("memoryLimit") > 0 && reply.itemExists("storeUsage"),
                "the reply is " + reply);
    }

    @Case
    void mapsCrossToStompAsText() throws Exception {
        Stomp stomp = new Stomp();
        stomp.subscribe("/queue/" + unique("out") + "\ntransformation:jms-map-json");
        Session session = session("jms.useCompression=true");
        MapMessage map = session.createMapMessage();
        map.setShort("n", (short) 7);
        session.createProducer(queue("out")).send(map);
        equal("JSON", "{\"map\":{\"entry\":{\"string\":\"n\",\"short\":7}}}", stomp.next().text());

        stomp.send("/queue/" + unique("in"), utf8("<map><entry><string>k</string><string>\u00e9</string></entry>"
                + "<entry><string>n</string><long>5</long></entry></map>"), "transformation:jms-map-xml");
        MapMessage got = as(MapMessage.class, next(session.createConsumer(queue("in"))));
        equal("values", List.of("\u00e9", 5L), List.of(got.getObject("k"), got.getObject("n")));
    }
}
