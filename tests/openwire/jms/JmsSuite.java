import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.SessionId;

/**
 * Black-box cases for an OpenWire broker, driven by the stock ActiveMQ JMS client.
 *
 * <p>All of them pass on ActiveMQ 5.17.2 with scheduler support and advisories on.
 */
class JmsSuite extends Fixture {
    // ---- Queues and topics ----

    @Case
    void queueKeepsOrderForLateConsumer() throws Exception {
        send(session(), queue("q"), numbered(50));
        expect(session().createConsumer(queue("q")), numbered(50));
    }

    @Case
    void queueGivesEachMessageToOneConsumer() throws Exception {
        BlockingQueue<Message> inbox =
                listen(session().createConsumer(queue("q")), session().createConsumer(queue("q")));
        send(session(), queue("q"), numbered(40));
        Set<String> seen = new HashSet<>();
        for (int i = 0; i < 40; i++) {
            seen.add(text(next(inbox)));
        }
        equal("bodies", Set.copyOf(numbered(40)), seen);
        equal("extra delivery", null, inbox.poll(QUIET_MS, TimeUnit.MILLISECONDS));
    }

    @Case
    void topicReachesCurrentSubscribersOnly() throws Exception {
        Session sender = session();
        send(sender, topic("t"), "too early");
        MessageConsumer first = session().createConsumer(topic("t"));
        MessageConsumer second = session().createConsumer(topic("t"));
        MessageConsumer queueOfSameName = session().createConsumer(queue("t"));
        send(sender, topic("t"), numbered(10));
        expect(first, numbered(10));
        expect(second, numbered(10));
        expectNothing(queueOfSameName);
    }

    @Case
    void listenerReceivesInOrder() throws Exception {
        streamToListener(50);
    }

    @Case
    void anonymousProducerRoutesEachSend() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(null);
        producer.send(queue("a"), session.createTextMessage("for a"));
        producer.send(queue("b"), session.createTextMessage("for b"));
        expectRemaining(queue("a"), "for a");
        expectRemaining(queue("b"), "for b");
    }

    // ---- Bodies, properties and headers ----

    @Case
    void bodyText() throws Exception {
        String text = "nul \0, accent \u00e9, euro \u20ac, astral \ud83d\ude00 " + "x".repeat(70_000);
        Session session = session();
        equal("body", text, text(roundTrip(session, session.createTextMessage(text))));
    }

    @Case
    void bodyBytes() throws Exception {
        Session session = session();
        BytesMessage sent = session.createBytesMessage();
        sent.writeBytes(randomBytes(100_000));
        equal("body", randomBytes(100_000), bytes(roundTrip(session, sent)));
    }

    @Case
    void bodyMap() throws Exception {
        Map<String, Object> entries = Map.of("int", 7, "char", '\u20ac', "text", "seven", "bytes", randomBytes(9));
        Session session = session();
        MapMessage sent = session.createMapMessage();
        for (String name : entries.keySet()) {
            sent.setObject(name, entries.get(name));
        }
        MapMessage received = as(MapMessage.class, roundTrip(session, sent));
        for (String name : entries.keySet()) {
            equal(name, entries.get(name), received.getObject(name));
        }
    }

    @Case
    void bodyStream() throws Exception {
        List<Object> items = List.of(true, Long.MIN_VALUE, "three", 4.5);
        Session session = session();
        StreamMessage sent = session.createStreamMessage();
        for (Object item : items) {
            sent.writeObject(item);
        }
        StreamMessage received = as(StreamMessage.class, roundTrip(session, sent));
        for (Object item : items) {
            equal("item", item, received.readObject());
        }
        refused(MessageEOFException.class, received::readObject);
    }

    @Case
    void bodyObject() throws Exception {
        String[] object = {"a", null, "c"};
        Session session = session();
        Message received = roundTrip(session, session.createObjectMessage(object));
        equal("body", object, as(ObjectMessage.class, received).getObject());
    }

    @Case
    void bodyAbsentDiffersFromEmpty() throws Exception {
        Session session = session();
        equal("absent text", null, text(roundTrip(session, session.createTextMessage())));
        equal("empty text", "", text(roundTrip(session, session.createTextMessage(""))));
        Message bare = session.createMessage();
        equal("type of a message without a body", bare.getClass(), roundTrip(session, bare).getClass());
    }

    @Case
    void propertiesKeepTheirTypes() throws Exception {
        Map<String, Object> properties = Map.of("z", true, "b", (byte) -1, "s", (short) -2, "i", -3,
                "l", Long.MAX_VALUE, "f", 1.5f, "d", -0.1, "digits", "42", "text", "a:b\n\u00e9\u20ac");
        Session session = session();
        Message received = roundTrip(session, message(session, "x", properties));
        for (String name : properties.keySet()) {
            equal(name, properties.get(name), received.getObjectProperty(name));
        }
    }

    @Case
    void headersSurvive() throws Exception {
        Session session = session();
        MessageConsumer consumer = session().createConsumer(queue("q"));
        for (int mode : List.of(DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT)) {
            Message sent = session.createTextMessage("x");
            sent.setJMSCorrelationID("order-17");
            sent.setJMSType("invoice");
            sent.setJMSReplyTo(topic("replies"));
            session.createProducer(queue("q")).send(sent, mode, 7, 600_000);
            Message received = next(consumer);
            equal("JMSMessageID", sent.getJMSMessageID(), received.getJMSMessageID());
            equal("JMSTimestamp", sent.getJMSTimestamp(), received.getJMSTimestamp());
            equal("JMSExpiration", sent.getJMSExpiration(), received.getJMSExpiration());
            equal("JMSDestination", queue("q"), received.getJMSDestination());
            equal("JMSReplyTo", topic("replies"), received.getJMSReplyTo());
            equal("JMSCorrelationID", "order-17", received.getJMSCorrelationID());
            equal("JMSType", "invoice", received.getJMSType());
            equal("JMSDeliveryMode", mode, received.getJMSDeliveryMode());
            equal("JMSPriority", 7, received.getJMSPriority());
            equal("JMSRedelivered", false, received.getJMSRedelivered());
        }
    }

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
        Thread.sleep(QUIET_MS);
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
        Connection connection = connectTo("failover:(" + tcp() + ")?startupMaxReconnectAttempts=2");
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        send(session, queue("q"), numbered(20));
        expect(session.createConsumer(queue("q")), numbered(20));
    }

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
        producer.send(session.createTextMessage("stale"), DeliveryMode.NON_PERSISTENT, 4, 200);
        producer.send(session.createTextMessage("fresh"), DeliveryMode.NON_PERSISTENT, 4, 600_000);
        Thread.sleep(500);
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

    // ---- Between JMS and STOMP ----

    @Case
    void jmsToStompText() throws Exception {
        Session session = session();
        Message sent = message(session, "caf\u00e9 \u20ac", Map.of("count", 42, "urgent", true, "city", "Oslo"));
        sent.setJMSCorrelationID("order-17");
        sent.setJMSType("invoice");
        sent.setJMSReplyTo(topic("replies"));
        session.createProducer(queue("q")).send(sent, DeliveryMode.PERSISTENT, 7, 0);
        Stomp stomp = new Stomp();
        stomp.subscribe("/queue/" + unique("q"));
        Frame frame = stomp.next();
        equal("body", "caf\u00e9 \u20ac", frame.text());
        Map.of("count", "42", "urgent", "true", "city", "Oslo", "correlation-id", "order-17", "type", "invoice",
                        "priority", "7", "persistent", "true", "reply-to", "/topic/" + unique("replies"),
                        "destination", "/queue/" + unique("q"), "message-id", sent.getJMSMessageID())
                .forEach((name, value) -> equal(name, value, frame.headers().get(name)));
    }

    @Case
    void jmsToStompBytes() throws Exception {
        byte[] body = {0, 1, -1, 0, '\n'};
        Stomp stomp = new Stomp();
        stomp.subscribe("/topic/" + unique("t"));
        Session session = session();
        BytesMessage sent = session.createBytesMessage();
        sent.writeBytes(body);
        session.createProducer(topic("t")).send(sent);
        equal("body", body, stomp.next().body());
    }

    @Case
    void stompToJmsText() throws Exception {
        new Stomp().send("/queue/" + unique("q"), utf8("caf\u00e9 \u20ac"), "count:42", "correlation-id:order-17",
                "type:invoice", "priority:7", "persistent:true", "reply-to:/topic/" + unique("replies"));
        Message received = expect(session().createConsumer(queue("q"), "count = '42'"), "caf\u00e9 \u20ac");
        equal("count", "42", received.getObjectProperty("count"));
        equal("JMSCorrelationID", "order-17", received.getJMSCorrelationID());
        equal("JMSType", "invoice", received.getJMSType());
        equal("JMSPriority", 7, received.getJMSPriority());
        equal("JMSDeliveryMode", DeliveryMode.PERSISTENT, received.getJMSDeliveryMode());
        equal("JMSReplyTo", topic("replies"), received.getJMSReplyTo());
        check(received.getJMSMessageID().startsWith("ID:"), "JMSMessageID is " + received.getJMSMessageID());
    }

    @Case
    void stompToJmsBytes() throws Exception {
        byte[] body = {0, 1, -1, 0, '\n'};
        MessageConsumer consumer = session().createConsumer(topic("t"));
        new Stomp().send("/topic/" + unique("t"), body, "content-length:" + body.length);
        Message received = next(consumer);
        equal("body", body, bytes(received));
        equal("JMSDeliveryMode", DeliveryMode.NON_PERSISTENT, received.getJMSDeliveryMode());
    }
}
