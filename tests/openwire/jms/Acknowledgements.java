import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQSession;

/**
 * Acknowledgement, transactions, redelivery, and the client options that bear on them.
 *
 * <p>These cases also pass on ActiveMQ 5.17.2 with scheduler support and advisories on.
 */
class Acknowledgements extends Fixture {
    // ---- Acknowledgement, transactions and redelivery ----

    @Case
    void ackAutoConsumesOnlyWhatWasReceived() throws Exception {
        Connection connection = connect();
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        send(session, queue("q"), "a", "b", "c");
        expect(session.createConsumer(queue("q")), "a", "b");
        connection.close();
        expectRemaining(queue("q"), "c");
    }

    @Case
    void ackClientCoversEverythingReceived() throws Exception {
        Connection connection = connect();
        Session session = session(connection, Session.CLIENT_ACKNOWLEDGE);
        send(session, queue("q"), "a", "b", "c");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        expect(consumer, "a", "b").acknowledge();
        expect(consumer, "c");
        connection.close();
        expectRemaining(queue("q"), "c");
    }

    @Case
    void ackDupsOkFlowsPastPrefetch() throws Exception {
        Session session = session(Session.DUPS_OK_ACKNOWLEDGE, "jms.prefetchPolicy.all=10");
        MessageConsumer fromTopic = session.createConsumer(topic("t"));
        MessageConsumer fromQueue = session.createConsumer(queue("q"));
        send(session, topic("t"), numbered(35));
        send(session, queue("q"), numbered(35));
        expect(fromTopic, numbered(35));
        expect(fromQueue, numbered(35));
    }

    @Case
    void ackIndividualCoversOneMessage() throws Exception {
        Connection connection = connect();
        Session session = session(connection, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE);
        send(session, queue("q"), "a", "b", "c");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        Message middle = expect(consumer, "a", "b");
        expect(consumer, "c");
        middle.acknowledge();
        connection.close();
        expectRemaining(queue("q"), "a", "c");
    }

    @Case
    void recoverRedeliversUnacknowledged() throws Exception {
        Connection connection = connect();
        Session session = session(connection, Session.CLIENT_ACKNOWLEDGE);
        send(session, queue("q"), "a", "b", "c");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        expect(consumer, "a").acknowledge();
        expect(consumer, "b", "c");
        session.recover();
        Message again = expect(consumer, "b", "c");
        equal("JMSRedelivered", true, again.getJMSRedelivered());
        again.acknowledge();
        connection.close();
        expectRemaining(queue("q"));
    }

    @Case
    void transactionSendsAppearOnCommitOnly() throws Exception {
        MessageConsumer consumer = session().createConsumer(queue("q"));
        Session session = session(Session.SESSION_TRANSACTED);
        send(session, queue("q"), "dropped");
        session.rollback();
        send(session, queue("q"), "a", "b");
        expectNothing(consumer);
        session.commit();
        expect(consumer, "a", "b");
    }

    @Case
    void transactionRollbackRedeliversAndCommitConsumes() throws Exception {
        send(session(), queue("q"), "a", "b");
        Connection connection = connect();
        Session session = session(connection, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        expect(consumer, "a", "b");
        session.rollback();
        equal("JMSRedelivered", true, expect(consumer, "a", "b").getJMSRedelivered());
        session.commit();
        expectNothing(consumer);
        connection.close();
        expectRemaining(queue("q"));
    }

    @Case
    void transactionOpenAtCloseRollsBack() throws Exception {
        send(session(), queue("in"), "a");
        Connection connection = connect();
        Session session = session(connection, Session.SESSION_TRANSACTED);
        expect(session.createConsumer(queue("in")), "a");
        send(session, queue("out"), "never");
        connection.close();
        expectRemaining(queue("in"), "a");
        expectRemaining(queue("out"));
    }

    @Case
    void redeliveryCountGrowsAcrossConsumers() throws Exception {
        send(session(), queue("q"), "a");
        for (int delivery = 1; delivery <= 3; delivery++) {
            Connection connection = connect();
            Message message = expect(session(connection, Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q")), "a");
            equal("JMSXDeliveryCount", delivery, message.getIntProperty("JMSXDeliveryCount"));
            equal("JMSRedelivered", delivery > 1, message.getJMSRedelivered());
            connection.close();
        }
    }

    @Case
    void poisonMessageMovesToDeadLetterQueue() throws Exception {
        Session session = session(Session.SESSION_TRANSACTED,
                NO_REDELIVERY_DELAY, "jms.redeliveryPolicy.maximumRedeliveries=2");
        session.createProducer(queue("q")).send(message(session, "poison", Map.of("origin", prefix)));
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int delivery = 1; delivery <= 3; delivery++) {
            equal("JMSXDeliveryCount", delivery, expect(consumer, "poison").getIntProperty("JMSXDeliveryCount"));
            session.rollback();
        }
        Message dead = expect(session().createConsumer(DEAD_LETTERS, "origin = '" + prefix + "'"), "poison");
        check(dead.propertyExists("dlqDeliveryFailureCause"), "the dead letter has no dlqDeliveryFailureCause");
        session.close();
        expectRemaining(queue("q"));
    }

    // ---- Client options ----

    @Case
    void prefetchZeroTakesOnlyWhatItAsksFor() throws Exception {
        Session session = session("jms.prefetchPolicy.all=0");
        MessageConsumer first = session.createConsumer(queue("q"));
        MessageConsumer second = session.createConsumer(queue("q"));
        send(session, queue("q"), "a", "b", "c", "d");
        expect(first, "a");
        expect(second, "b", "c");
        expect(first, "d");
    }

    @Case
    void prefetchZeroReturnsFromEmptyQueue() throws Exception {
        Session session = session("jms.prefetchPolicy.all=0");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        equal("receiveNoWait", null, consumer.receiveNoWait());
        expectNothing(consumer);
        send(session, queue("q"), "a");
        expect(consumer, "a");
    }

    @Case
    void prefetchOneLimitsAnIdleConsumer() throws Exception {
        Session session = session("jms.prefetchPolicy.all=1");
        MessageConsumer idle = session.createConsumer(queue("q"));
        send(session, queue("q"), "a");
        await("the idle consumer's prefetch", () -> ((ActiveMQMessageConsumer) idle).getMessageSize() == 1);
        send(session, queue("q"), "b", "c", "d");
        expect(session().createConsumer(queue("q")), "b", "c", "d");
        expect(idle, "a");
    }

    @Case
    void prefetchDoesNotLimitUnacknowledged() throws Exception {
        Session session = session(Session.CLIENT_ACKNOWLEDGE, "jms.prefetchPolicy.all=1");
        send(session, queue("q"), numbered(5));
        expect(session.createConsumer(queue("q")), numbered(5)).acknowledge();
    }

    @Case
    void optionDispatchAsyncOff() throws Exception {
        streamToListener(50, "jms.dispatchAsync=false");
    }

    @Case
    void optionAlwaysSessionAsyncOff() throws Exception {
        streamToListener(50, "jms.alwaysSessionAsync=false");
    }

    @Case
    void optionAsyncSendWithProducerWindow() throws Exception {
        streamToListener(100, "jms.useAsyncSend=true", "jms.producerWindowSize=4096");
    }

    @Case
    void optionOptimizeAcknowledge() throws Exception {
        streamToListener(100, "jms.optimizeAcknowledge=true", "jms.prefetchPolicy.all=10");
    }

    @Case
    void optionUseCompression() throws Exception {
        Session session = session("jms.useCompression=true");
        String text = "squeeze ".repeat(5_000);
        equal("text", text, text(roundTrip(session, session.createTextMessage(text))));
        BytesMessage sent = session.createBytesMessage();
        sent.writeBytes(utf8(text));
        equal("bytes", utf8(text), bytes(roundTrip(session, sent)));
    }

    @Case
    void failoverUriConnects() throws Exception {
        Connection connection = connectTo("failover:(tcp://" + HOST + ":" + openWirePort + ")"
                + query("startupMaxReconnectAttempts=2"));
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        send(session, queue("q"), numbered(20));
        expect(session.createConsumer(queue("q")), numbered(20));
    }
}
