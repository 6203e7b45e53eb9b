import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/** Features used together, and the corners of acknowledgement. */
class Combinations extends Fixture {
    /** Receives "a" of "a", "b" and "c", once the client holds all three, and acknowledges nothing. */
    private MessageConsumer seeOneOfThree(Session session) throws Exception {
        send(session(), queue("q"), "a", "b", "c");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        await("the prefetch", () -> ((ActiveMQMessageConsumer) consumer).getMessageSize() == 3);
        expect(consumer, "a");
        return consumer;
    }

    private void expectCounts(int... counts) throws JMSException {
        MessageConsumer consumer = session().createConsumer(queue("q"));
        for (int i = 0; i < counts.length; i++) {
            String body = String.valueOf((char) ('a' + i));
            equal("count of " + body, counts[i], expect(consumer, body).getIntProperty("JMSXDeliveryCount"));
        }
    }

    @Case
    void closingAConsumerLeavesPrefetchedMessagesFresh() throws Exception {
        seeOneOfThree(session(Session.CLIENT_ACKNOWLEDGE)).close();
        expectCounts(2, 1, 1);
    }

    @Case
    void closingASessionLeavesPrefetchedMessagesFresh() throws Exception {
        Session session = session(Session.CLIENT_ACKNOWLEDGE);
        send(session, queue("busy"), numbered(10));
        expect(session.createConsumer(queue("busy")), numbered(10));
        seeOneOfThree(session);
        session.close();
        expectCounts(2, 1, 1);
    }

    @Case
    void closingAConnectionLeavesPrefetchedMessagesFresh() throws Exception {
        Connection connection = connect();
        seeOneOfThree(session(connection, Session.SESSION_TRANSACTED));
        connection.close();
        expectCounts(2, 1, 1);
    }

    @Case
    void lostSocketMarksEverythingRedelivered() throws Exception {
        Relay relay = new Relay();
        resources.push(relay);
        seeOneOfThree(session(connectDoomed(uri("tcp", relay.port())), Session.CLIENT_ACKNOWLEDGE));
        relay.cut();
        expectCounts(2, 2, 2);
    }

    @Case
    void transactionLargerThanPrefetchRollsBackAndCommits() throws Exception {
        send(session(), queue("in"), numbered(25));
        Connection connection = connect("jms.prefetchPolicy.all=4", NO_REDELIVERY_DELAY);
        Session session = session(connection, Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue("in"));
        expect(consumer, numbered(25));
        send(session, queue("out"), "dropped");
        session.rollback();
        expect(consumer, numbered(25));
        send(session, queue("out"), "kept");
        session.commit();
        connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "kept");
    }

    @Case
    void transactionsOfOneConnectionAreApart() throws Exception {
        send(session(), queue("a"), "a");
        send(session(), queue("b"), "b");
        Connection connection = connect();
        Session committing = session(connection, Session.SESSION_TRANSACTED);
        Session abandoning = session(connection, Session.SESSION_TRANSACTED);
        expect(committing.createConsumer(queue("a")), "a");
        expect(abandoning.createConsumer(queue("b")), "b");
        abandoning.rollback();
        committing.commit();
        connection.close();
        expectRemaining(queue("a"));
        expectRemaining(queue("b"), "b");
    }

    @Case
    void windowIsGivenBackInsideATransaction() throws Exception {
        Session session = session(Session.SESSION_TRANSACTED, "jms.producerWindowSize=2048");
        send(session, queue("q"), numbered(50));
        send(session, topic("nobody"), numbered(50));
        session.commit();
        expect(session().createConsumer(queue("q")), numbered(50));
    }

    @Case
    void pullsWorkWithSelectorsAndTransactions() throws Exception {
        Connection connection = connect("jms.prefetchPolicy.all=0", NO_REDELIVERY_DELAY);
        Session session = session(connection, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(queue("q"));
        for (int i = 0; i < 4; i++) {
            producer.send(message(session, "m" + i, Map.of("odd", i % 2 == 1)));
        }
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue("q"), "odd");
        expect(consumer, "m1", "m3");
        equal("receiveNoWait", null, consumer.receiveNoWait());
        session.commit();
        connection.close();
        expectRemaining(queue("q"), "m0", "m2");
    }

    @Case
    void browsingGoesPastAnyPrefetch() throws Exception {
        send(session(), queue("q"), numbered(12));
        for (int mode : List.of(Session.AUTO_ACKNOWLEDGE, Session.CLIENT_ACKNOWLEDGE, Session.SESSION_TRANSACTED)) {
            for (int prefetch : List.of(0, 1, 5)) {
                Session session = session(mode, "jms.prefetchPolicy.all=" + prefetch);
                equal("browsed", numbered(12), browse(session.createBrowser(queue("q"), "JMSPriority = 4")));
            }
        }
        expectRemaining(queue("q"), numbered(12).toArray(String[]::new));
    }

    @Case
    void individualAcksGoPastPrefetchInAnyOrder() throws Exception {
        send(session(), queue("q"), numbered(20));
        Connection connection = connect("jms.prefetchPolicy.all=3");
        MessageConsumer consumer = session(connection, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE).createConsumer(queue("q"));
        List<Message> held = new ArrayList<>();
        for (String text : numbered(20)) {
            held.add(expect(consumer, text));
        }
        held.remove(7);
        Collections.shuffle(held, new Random(1));
        for (Message message : held) {
            message.acknowledge();
        }
        connection.close();
        expectRemaining(queue("q"), "m7");
    }

    @Case
    void failingListenerLeadsToADeadLetterWithItsOrigin() throws Exception {
        Session session = session(NO_REDELIVERY_DELAY, "jms.redeliveryPolicy.maximumRedeliveries=1");
        session.createConsumer(queue("q")).setMessageListener(message -> {
            throw new IllegalArgumentException("no such order");
        });
        Message sent = message(session, "bad", Map.of("origin", prefix));
        session().createProducer(queue("q")).send(sent);
        Message dead = expect(session().createConsumer(DEAD_LETTERS, "origin = '" + prefix + "'"), "bad");
        equal("JMSMessageID", sent.getJMSMessageID(), dead.getJMSMessageID());
        equal("origin", queue("q"), ((ActiveMQMessage) dead).getOriginalDestination());
        check(dead.getStringProperty("dlqDeliveryFailureCause").contains("no such order"), "the cause is missing");
    }

    @Case
    void messageThatExpiresInTheClientFreesItsPlace() throws Exception {
        Session session = session("jms.prefetchPolicy.all=1");
        MessageConsumer consumer = session.createConsumer(queue("q"));
        Message stale = session.createTextMessage("stale");
        session.createProducer(queue("q")).send(stale, DeliveryMode.PERSISTENT, 4, 500);
        send(session, queue("q"), "fresh");
        await("the expiry", () -> System.currentTimeMillis() > stale.getJMSExpiration());
        expect(consumer, "fresh");
    }

    @Case
    void durableSubscriptionIsReplacedWhenItsSelectorChanges() throws Exception {
        Session session = session("jms.clientID=" + unique("client"));
        session.createDurableSubscriber(topic("t"), "sub", "JMSPriority = 4", false).close();
        send(session(), topic("t"), "dropped");
        MessageConsumer subscriber = session.createDurableSubscriber(topic("t"), "sub", "JMSPriority > 3", true);
        send(session, topic("t"), "local");
        send(session(), topic("t"), "fresh");
        expect(subscriber, "fresh");
        refused(JMSException.class, () -> session.unsubscribe("sub"));
        refused(JMSException.class, () -> session.createDurableSubscriber(topic("t"), "sub"));
        subscriber.close();
        session.unsubscribe("sub");
        refused(InvalidDestinationException.class, () -> session.unsubscribe("sub"));
    }

    @Case
    void firstMessageOfAGroupIsMarked() throws Exception {
        Session session = session();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        for (int i = 1; i <= 2; i++) {
            session.createProducer(queue("q")).send(message(session, "x", Map.of("JMSXGroupID", "g", "JMSXGroupSeq", i)));
            Message received = next(consumer);
            equal("JMSXGroupSeq", i, received.getIntProperty("JMSXGroupSeq"));
            equal("first", i == 1, received.getBooleanProperty("JMSXGroupFirstForConsumer"));
        }
    }

    @Case
    void scheduledRepeatsHaveIdsOfTheirOwn() throws Exception {
        Session session = session(Session.SESSION_TRANSACTED);
        session.createProducer(queue("q")).send(message(session, "tick",
                Map.of("AMQ_SCHEDULED_DELAY", 20L, "AMQ_SCHEDULED_PERIOD", 20L, "AMQ_SCHEDULED_REPEAT", 2)));
        session.commit();
        MessageConsumer consumer = session().createConsumer(queue("q"));
        Set<String> ids = new HashSet<>();
        for (int i = 0; i < 3; i++) {
            check(ids.add(expect(consumer, "tick").getJMSMessageID()), "an id came twice");
        }
    }

    @Case
    void compositesMixQueuesAndTopics() throws Exception {
        Session session = session();
        MessageConsumer subscriber = session.createConsumer(topic("t"));
        Queue all = new ActiveMQQueue(unique("a") + "," + unique("b") + ",topic://" + unique("t"));
        Message sent = session.createTextMessage("x");
        sent.setJMSReplyTo(all);
        session.createProducer(all).send(sent);
        ActiveMQDestination replyTo = (ActiveMQDestination) expect(subscriber, "x").getJMSReplyTo();
        equal("JMSReplyTo", Set.of(queue("a"), queue("b"), topic("t")), Set.of(replyTo.getCompositeDestinations()));

        // Both copies have one id, which is all that the acknowledgement names.
        Connection connection = connect();
        Queue both = new ActiveMQQueue(unique("a") + "," + unique("b"));
        expect(session(connection, Session.CLIENT_ACKNOWLEDGE).createConsumer(both), "x", "x").acknowledge();
        connection.close();
        expectRemaining(queue("a"));
        expectRemaining(queue("b"));
    }

    @Case
    void temporaryQueueIsAnnouncedAndEndsWithItsConnection() throws Exception {
        Connection owner = connect();
        Session session = session(owner, Session.AUTO_ACKNOWLEDGE);
        TemporaryQueue temporary = session.createTemporaryQueue();
        Connection later = connect();
        awaitKnown(session(later, Session.AUTO_ACKNOWLEDGE), temporary);
        Session unadvised = session("jms.watchTopicAdvisories=false");
        send(unadvised, temporary, "a");
        expect(session.createConsumer(temporary), "a");
        owner.close();
        await("the advisory", () -> ((ActiveMQConnection) later).isDeleted((ActiveMQDestination) temporary));
        refused(InvalidDestinationException.class, () -> send(unadvised, temporary, "b"));
    }

    @Case
    void advisoriesOutlastTheirPrefetch() throws Exception {
        Connection watcher = connect();
        BlockingQueue<JMSException> errors = errorsOf(watcher);
        Session watching = session(watcher, Session.AUTO_ACKNOWLEDGE);
        Session session = session("jms.watchTopicAdvisories=false");
        for (int i = 0; i < 600; i++) {
            session.createTemporaryTopic().delete();
        }
        awaitKnown(watching, session.createTemporaryTopic());
        send(watching, queue("q"), "after its acknowledgement");
        equal("error", null, errors.poll());
    }

    @Case
    void oneSocketServesOneLoginAfterAnother() throws Exception {
        connect("jms.clientID=" + unique("taken"));
        ActiveMQConnection connection =
                (ActiveMQConnection) new ActiveMQConnectionFactory(tcp()).createConnection();
        resources.push(connection::close);
        refused(InvalidClientIDException.class, () -> connection.setClientID(unique("taken")));
        connection.setClientID(unique("first"));
        connection.doCleanup(true);
        connect("jms.clientID=" + unique("first"));
        connection.setClientID(unique("second"));
        connection.start();
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        equal("body", "x", text(roundTrip(session, session.createTextMessage("x"))));
    }

    @Case
    void burstLargerThanTheSocketArrivesInOrder() throws Exception {
        Session session = session("jms.useAsyncSend=true");
        List<String> texts = numbered(200).stream().map(text -> text + " ".repeat(60_000)).toList();
        send(session, queue("q"), texts);
        expect(session().createConsumer(queue("q")), texts);
    }
}
