import java.net.URL;
import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.BrokerInfo;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.RemoveSubscriptionInfo;
import org.apache.activemq.command.SessionId;

/** What Millrace lacks or limits is refused by name. The broker's maxFrameSize is 1 MiB. */
class Refusals extends Fixture {
    private static final String TOO_LARGE = "x".repeat(2 << 20);

    private void refusedAndStillUsable(String words, Session session, Action action) throws Exception {
        mentions(words, refused(JMSException.class, action));
        equal("body", "usable", text(roundTrip(session, session.createTextMessage("usable"))));
    }

    @Case
    void blobMessageIsRefused() throws Exception {
        ActiveMQSession session = (ActiveMQSession) session();
        Message blob = session.createBlobMessage(new URL("file:/never-opened"));
        refusedAndStillUsable("blob messages", session, () -> session.createProducer(queue("q")).send(blob));
    }

    @Case
    void targetConsumerIdIsRefused() throws Exception {
        Session session = session();
        ((ActiveMQSession) session).getConnection().setCopyMessageOnSend(false); // a copy has no target
        ActiveMQMessage message = (ActiveMQMessage) session.createTextMessage("for one consumer");
        message.setTargetConsumerId(new ConsumerId(new SessionId(new ConnectionId("ID:other"), 1), 1));
        refusedAndStillUsable("targetConsumerId", session, () -> session.createProducer(queue("q")).send(message));
    }

    @Case
    void otherAdvisoriesAreRefused() throws Exception {
        Session session = session();
        for (String name : List.of("ActiveMQ.Advisory.MessageConsumed.>", "ActiveMQ.Advisory.FastProducer.>")) {
            refusedAndStillUsable(name, session, () -> session.createConsumer(new ActiveMQTopic(name)));
        }
    }

    @Case
    void networkOfBrokersIsRefused() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connectDoomed(tcp());
        mentions("networks of brokers", refused(JMSException.class, () -> connection.syncSendPacket(new BrokerInfo())));
    }

    @Case
    void destroyingByWildcardIsRefused() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect();
        refusedAndStillUsable("one destination", session(connection, Session.AUTO_ACKNOWLEDGE),
                () -> connection.destroyDestination(new ActiveMQQueue(unique(">"))));
    }

    @Case
    void networkSubscriptionIsRefused() throws Exception {
        Session session = session();
        Destination queue = new ActiveMQQueue(unique("q") + "?consumer.networkSubscription=true");
        refusedAndStillUsable("networkSubscription", session, () -> session.createConsumer(queue));
    }

    @Case
    void anotherClientsSubscriptionIsNotTakenForOnesOwn() throws Exception {
        ActiveMQConnection connection = (ActiveMQConnection) connect("jms.clientID=" + unique("client"));
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        session.createDurableSubscriber(topic("t"), "all").close();
        RemoveSubscriptionInfo request = new RemoveSubscriptionInfo();
        request.setClientId("another");
        request.setSubscriptionName("all");
        mentions("clientId", refused(JMSSecurityException.class, () -> connection.syncSendPacket(request)));
        session.unsubscribe("all");
    }

    @Case
    void badDestinationIsRefused() throws Exception {
        Session session = session();
        refused(InvalidDestinationException.class, () -> send(session, queue("a\nb"), "x"));
        refused(InvalidDestinationException.class, () -> session.createConsumer(queue("a\0b")));
        refused(InvalidDestinationException.class, () -> session.createConsumer(queue("a\nb")));
    }

    @Case
    void largeFrameFailsOnlyItsSend() throws Exception {
        Session session = session();
        refusedAndStillUsable("maxFrameSize", session, () -> send(session, queue("q"), TOO_LARGE));
    }

    @Case
    void bodyThatInflatesPastTheLimitFailsOnlyItsSend() throws Exception {
        Session session = session("jms.useCompression=true");
        refusedAndStillUsable("maxFrameSize", session, () -> send(session, queue("q"), TOO_LARGE));
    }

    @Case
    void tooManyOrTooDeepPropertiesAreRefused() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(queue("q"));
        Map<String, Object> many = new HashMap<>();
        numbered(1_001).forEach(name -> many.put(name, 1));
        refusedAndStillUsable("maxHeaders", session, () -> producer.send(message(session, "x", many)));

        Object deep = 1;
        for (int i = 0; i < 100; i++) {
            deep = List.of(deep);
        }
        Message nested = message(session, "x", Map.of("deep", deep));
        refusedAndStillUsable("deep", session, () -> producer.send(nested));
    }

    @Case
    void failedAsyncSendReachesTheListenerAndFreesTheWindow() throws Exception {
        Connection connection = connect("jms.useAsyncSend=true", "jms.producerWindowSize=2048");
        BlockingQueue<JMSException> errors = errorsOf(connection);
        send(session(connection, Session.AUTO_ACKNOWLEDGE), queue("q"), TOO_LARGE, "a", "b", "c");
        mentions("maxFrameSize", errors.poll(WAIT_MS, TimeUnit.MILLISECONDS));
        expect(session().createConsumer(queue("q")), "a", "b", "c");
    }

    @Case
    void failedSendFailsTheCommit() throws Exception {
        send(session(), queue("in"), "order");
        Connection connection = connect(NO_REDELIVERY_DELAY);
        Session session = session(connection, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue("in"));
        for (Action failing : List.<Action>of(() -> send(session, queue("out"), TOO_LARGE),
                () -> send(session, queue("bad\nname"), "x"))) {
            expect(consumer, "order");
            send(session, queue("out"), "dropped");
            failing.run();
            refused(TransactionRolledBackException.class, session::commit);
        }
        expect(consumer, "order");
        send(session, queue("out"), "kept");
        session.commit();
        connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "kept");
    }
}
