import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.SessionId;

/**
 * Selectors, the kinds of subscription, and routing.
 *
 * <p>These cases also pass on ActiveMQ 5.17.2 with scheduler support and advisories on.
 */
class Subscriptions extends Fixture {
    // ---- Selectors ----

    @Case
    void selectorComparesByType() throws Exception {
        Session session = session();
        MessageConsumer consumer = session.createConsumer(topic("t"), "size > 9 AND urgent = TRUE AND code = '7'");
        MessageProducer producer = session.createProducer(topic("t"));
        producer.send(message(session, "small", Map.of("size", 9, "urgent", true, "code", "7")));
        producer.send(message(session, "size is text", Map.of("size", "10", "urgent", true, "code", "7")));
        producer.send(message(session, "code is a number", Map.of("size", 10, "urgent", true, "code", 7)));
        producer.send(message(session, "int", Map.of("size", 10, "urgent", true, "code", "7")));
        producer.send(message(session, "double", Map.of("size", 9.5, "urgent", true, "code", "7")));
        expect(consumer, "int", "double");
    }

    @Case
    void selectorLeavesTheRestOnTheQueue() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(queue("q"));
        for (String colour : List.of("red", "green", "blue", "grey")) {
            producer.send(message(session, colour, Map.of("colour", colour)));
        }
        expect(session.createConsumer(queue("q"), "colour LIKE 'gr%' AND JMSPriority = 4"), "green", "grey");
        expectRemaining(queue("q"), "red", "blue");
    }

    @Case
    void selectorInvalidIsRefused() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect();
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        refused(InvalidSelectorException.class, () -> session.createConsumer(queue("q"), "size >"));

        // The Java client refused that one itself. Other clients leave the check to the broker, like this.
        SessionId firstSession = new SessionId(connection.getConnectionInfo().getConnectionId(), 1);
        ConsumerInfo request = new ConsumerInfo(new ConsumerId(firstSession, 1000));
        request.setDestination(new ActiveMQQueue(unique("q")));
        request.setSelector("size >");
        refused(InvalidSelectorException.class, () -> connection.syncSendPacket(request));
        equal("body", "still usable", text(roundTrip(session, session.createTextMessage("still usable"))));
    }

    // ---- Identity and kinds of subscription ----

    @Case
    void clientIdIsExclusiveUntilClosed() throws Exception {
        String option = "jms.clientID=" + unique("client");
        Connection holder = connect(option);
        refused(InvalidClientIDException.class, () -> connect(option));
        holder.close();
        connect(option);
    }

    @Case
    void durableSubscriberCollectsWhileAway() throws Exception {
        String option = "jms.clientID=" + unique("client");
        Connection before = connect(option);
        session(before, Session.AUTO_ACKNOWLEDGE).createDurableSubscriber(topic("t"), "sub");
        before.close();
        send(session(), topic("t"), "a", "b");
        Session session = session(option);
        MessageConsumer subscriber = session.createDurableSubscriber(topic("t"), "sub");
        expect(subscriber, "a", "b");
        subscriber.close();
        session.unsubscribe("sub");
    }

    @Case
    void durableUnsubscribeDropsBacklog() throws Exception {
        Session session = session("jms.clientID=" + unique("client"));
        session.createDurableSubscriber(topic("t"), "sub").close();
        send(session, topic("t"), "dropped");
        session.unsubscribe("sub");
        MessageConsumer subscriber = session.createDurableSubscriber(topic("t"), "sub");
        send(session, topic("t"), "fresh");
        expect(subscriber, "fresh");
        subscriber.close();
        session.unsubscribe("sub");
    }

    @Case
    void noLocalSkipsOwnConnection() throws Exception {
        Connection connection = connect();
        MessageConsumer consumer = session(connection, Session.AUTO_ACKNOWLEDGE).createConsumer(topic("t"), null, true);
        send(session(connection, Session.AUTO_ACKNOWLEDGE), topic("t"), "local");
        send(session(), topic("t"), "remote");
        expect(consumer, "remote");
    }

    @Case
    void tempQueueRequestReply() throws Exception {
        Session server = session();
        MessageConsumer requests = server.createConsumer(queue("requests"));
        Session client = session();
        TemporaryQueue replyTo = client.createTemporaryQueue();
        MessageConsumer replies = client.createConsumer(replyTo);
        Message request = client.createTextMessage("ping");
        request.setJMSReplyTo(replyTo);
        client.createProducer(queue("requests")).send(request);

        Destination target = expect(requests, "ping").getJMSReplyTo();
        awaitKnown(server, target);
        send(server, target, "pong");
        expect(replies, "pong");
        replies.close();
        replyTo.delete();
    }

    @Case
    void tempTopicDelivers() throws Exception {
        Session session = session();
        TemporaryTopic topic = session.createTemporaryTopic();
        MessageConsumer first = session.createConsumer(topic);
        MessageConsumer second = session.createConsumer(topic);
        send(session, topic, "a");
        equal("JMSDestination", topic, expect(first, "a").getJMSDestination());
        expect(second, "a");
    }

    @Case
    void browserSeesWithoutConsuming() throws Exception {
        Session session = session();
        equal("empty queue", List.of(), browse(session.createBrowser(queue("q"))));
        send(session, queue("q"), "a", "b", "c");
        equal("browsed", List.of("a", "b", "c"), browse(session.createBrowser(queue("q"))));
        expectRemaining(queue("q"), "a", "b", "c");
    }

    // ---- Broker features ----

    @Case
    void timeToLiveIsEnforcedByBroker() throws Exception {
        Session session = session("jms.alwaysSyncSend=true", "jms.consumerExpiryCheckEnabled=false");
        MessageProducer producer = session.createProducer(queue("q"));
        Message stale = session.createTextMessage("stale");
        producer.send(stale, DeliveryMode.NON_PERSISTENT, 4, 200);
        producer.send(session.createTextMessage("fresh"), DeliveryMode.NON_PERSISTENT, 4, 600_000);
        await("its expiration", () -> System.currentTimeMillis() > stale.getJMSExpiration());
        expect(session.createConsumer(queue("q")), "fresh");
    }

    @Case
    void messageGroupsStickToOneConsumer() throws Exception {
        List<MessageConsumer> consumers =
                List.of(session().createConsumer(queue("q")), session().createConsumer(queue("q")));
        Map<String, MessageConsumer> owners = new ConcurrentHashMap<>();
        BlockingQueue<Message> atOwner = new LinkedBlockingQueue<>();
        for (MessageConsumer consumer : consumers) {
            consumer.setMessageListener(message -> {
                if (owners.computeIfAbsent(((ActiveMQMessage) message).getGroupID(), group -> consumer) == consumer) {
                    atOwner.add(message);
                }
            });
        }
        Session session = session();
        MessageProducer producer = session.createProducer(queue("q"));
        for (int i = 0; i < 30; i++) {
            producer.send(message(session, "m" + i, Map.of("JMSXGroupID", "group" + i % 3)));
        }
        for (int i = 0; i < 30; i++) {
            check(atOwner.poll(WAIT_MS, TimeUnit.MILLISECONDS) != null, i + " of 30 reached their group's consumer");
        }
    }

    @Case
    void exclusiveConsumerHandsOverOnClose() throws Exception {
        Queue exclusive = queue("q?consumer.exclusive=true");
        Session session = session();
        MessageConsumer active = session.createConsumer(exclusive);
        MessageConsumer standby = session().createConsumer(exclusive);
        send(session, queue("q"), numbered(10));
        expect(active, numbered(10));
        active.close();
        send(session, queue("q"), "after");
        expect(standby, "after");
    }

    @Case
    void wildcardsMatchSegments() throws Exception {
        Session session = session();
        MessageConsumer oneSegment = session.createConsumer(topic("price.*"));
        MessageConsumer anyDepth = session.createConsumer(topic("price.>"));
        send(session, topic("volume.tin"), "other");
        send(session, topic("price.tin.spot"), "deep");
        send(session, topic("price.tin"), "shallow");
        equal("JMSDestination", topic("price.tin"), expect(oneSegment, "shallow").getJMSDestination());
        equal("bodies", Set.of("deep", "shallow"), new HashSet<>(List.of(text(next(anyDepth)), text(next(anyDepth)))));
    }

    @Case
    void virtualTopicFeedsEachConsumerQueue() throws Exception {
        String name = "VirtualTopic." + prefix;
        Session session = session();
        MessageConsumer online = session.createConsumer(new ActiveMQQueue("Consumer.A." + name));
        session.createConsumer(new ActiveMQQueue("Consumer.B." + name)).close();
        send(session, new ActiveMQTopic(name), "a", "b");
        expect(online, "a", "b");
        expect(session.createConsumer(new ActiveMQQueue("Consumer.B." + name)), "a", "b");
    }

    @Case
    void scheduledDelayHoldsMessageBack() throws Exception {
        Session session = session();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        long start = System.nanoTime();
        session.createProducer(queue("q")).send(message(session, "late", Map.of("AMQ_SCHEDULED_DELAY", 1_500L)));
        expect(consumer, "late");
        long waitedMs = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start);
        check(waitedMs >= 1_400, "a delay of 1500 ms ended after " + waitedMs + " ms");
    }
}
