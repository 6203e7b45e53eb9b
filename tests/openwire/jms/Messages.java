import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;

/**
 * Queues, topics and what a message carries.
 *
 * <p>These cases also pass on ActiveMQ 5.17.2 with scheduler support and advisories on.
 */
class Messages extends Fixture {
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
