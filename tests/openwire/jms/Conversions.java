import java.util.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.command.ActiveMQQueue;

/** Wire versions, text encodings and bodies, between Java clients and to and from STOMP. */
class Conversions extends Fixture {
    private static final String EMOJI = "caf\u00e9 \ud83d\ude00 \ud55c";

    @Case
    void everyWireVersionIsServed() throws Exception {
        for (int version = 9; version <= 12; version++) {
            Connection connection = connect("wireFormat.version=" + version, "jms.clientID=" + unique("c" + version));
            equal("version", version, ((ActiveMQConnection) connection).getProtocolVersion());
            Session session = session(connection, Session.SESSION_TRANSACTED);
            MessageConsumer subscriber = session.createDurableSubscriber(topic("t" + version), "sub", "n = 1", false);
            Message sent = message(session, EMOJI, Map.of("n", 1, "JMSXGroupID", "g"));
            session.createProducer(topic("t" + version)).send(sent);
            session.commit();
            Message received = expect(subscriber, EMOJI);
            equal("JMSMessageID", sent.getJMSMessageID(), received.getJMSMessageID());
            equal("JMSXGroupID", "g", received.getStringProperty("JMSXGroupID"));
            session.commit();
            subscriber.close();
            session.unsubscribe("sub");
        }
    }

    @Case
    void anyJavaStringSurvives() throws Exception {
        String odd = "nul \0 high \ud83d low \ude00 reversed \ude00\ud83d pair \ud83d\ude00";
        Session session = session();
        Message sent = session.createTextMessage(odd);
        sent.setJMSCorrelationID(odd);
        sent.setJMSType(odd);
        sent.setIntProperty(odd, 1);
        Message received = roundTrip(session, sent);
        equal("body", odd, text(received));
        equal("JMSCorrelationID", odd, received.getJMSCorrelationID());
        equal("JMSType", odd, received.getJMSType());
        equal("property", 1, received.getObjectProperty(odd));
    }

    @Case
    void propertyValuesKeepEmojiAtAnyLength() throws Exception {
        Map<String, Object> properties = Map.of("short", EMOJI + "\0", "long", EMOJI.repeat(9_000), "empty", "");
        Session session = session();
        Message received = roundTrip(session, message(session, "x", properties));
        Message forwarded = roundTrip(session, received);
        for (String name : properties.keySet()) {
            equal(name, properties.get(name), forwarded.getObjectProperty(name));
        }
    }

    @Case
    void senderCannotSetUserId() throws Exception {
        Session session = session();
        Message received = roundTrip(session, message(session, "x", Map.of("JMSXUserID", "admin", "other", 1)));
        equal("JMSXUserID", null, received.getStringProperty("JMSXUserID"));
        equal("other", 1, received.getObjectProperty("other"));
    }

    @Case
    void nestedPropertiesSurvive() throws Exception {
        Session session = session();
        Message sent = message(session, "x", Map.of("list", List.of(1, 2L, Map.of("deep", true)), "char", 'x'));
        sent.setStringProperty("nothing", null);
        Message received = roundTrip(session, sent);
        equal("list", List.of(1, 2L, Map.of("deep", true)), received.getObjectProperty("list"));
        equal("char", 'x', received.getObjectProperty("char"));
        check(Collections.list((Enumeration<?>) received.getPropertyNames()).contains("nothing"), "null was dropped");
    }

    @Case
    void compressedOpaqueBodiesPassThrough() throws Exception {
        Session session = session("jms.useCompression=true");
        MapMessage map = session.createMapMessage();
        map.setString("k", "v".repeat(9_000));
        equal("map", "v".repeat(9_000), as(MapMessage.class, roundTrip(session, map)).getString("k"));
        StreamMessage stream = session.createStreamMessage();
        stream.writeLong(7);
        equal("stream", 7L, as(StreamMessage.class, roundTrip(session, stream)).readLong());
        Message object = roundTrip(session, session.createObjectMessage("object"));
        equal("object", "object", as(ObjectMessage.class, object).getObject());
        equal("absent text", null, text(roundTrip(session, session.createTextMessage())));
        equal("empty bytes", new byte[0], bytes(roundTrip(session, session.createBytesMessage())));
    }

    @Case
    void emojiReachStomp() throws Exception {
        Stomp stomp = new Stomp();
        stomp.subscribe("/queue/" + unique(EMOJI));
        for (String option : List.of("jms.useCompression=false", "jms.useCompression=true")) {
            Session session = session(option);
            Message sent = message(session, EMOJI, Map.of("mood", EMOJI));
            sent.setJMSCorrelationID(EMOJI);
            session.createProducer(queue(EMOJI)).send(sent);
            Frame frame = stomp.next();
            equal("body", utf8(EMOJI), frame.body());
            equal("property", EMOJI, frame.headers().get("mood"));
            equal("correlation-id", EMOJI, frame.headers().get("correlation-id"));
        }
    }

    @Case
    void nulDoesNotEndAStompFrame() throws Exception {
        Stomp stomp = new Stomp();
        stomp.subscribe("/queue/" + unique("q"));
        Session session = session();
        session.createProducer(queue("q")).send(session.createTextMessage("a\0b"));
        send(session, queue("q"), "next");
        equal("body", "a\0b", stomp.next().text());
        equal("next body", "next", stomp.next().text());
    }

    @Case
    void emojiComeFromStomp() throws Exception {
        new Stomp().send("/queue/" + unique(EMOJI), utf8(EMOJI), "mood:" + EMOJI, "correlation-id:" + EMOJI);
        Message received = expect(session().createConsumer(queue(EMOJI), "mood = '" + EMOJI + "'"), EMOJI);
        equal("property", EMOJI, received.getStringProperty("mood"));
        equal("JMSCorrelationID", EMOJI, received.getJMSCorrelationID());
        equal("JMSDestination", queue(EMOJI), received.getJMSDestination());
    }

    @Case
    void firstOfRepeatedStompHeadersCounts() throws Exception {
        new Stomp().send("/queue/" + unique("q"), utf8("x"), "colour:red", "colour:green");
        equal("colour", "red", next(session().createConsumer(queue("q"))).getStringProperty("colour"));
    }

    @Case
    void badInputFromStompDoesNotBreakTheConsumer() throws Exception {
        Stomp stomp = new Stomp();
        stomp.send("/queue/" + unique("q"), new byte[] {'a', (byte) 0xff, 'b'}, "reply-to:/queue/r?%");
        stomp.send("/queue/" + unique("q"), new byte[0]);
        MessageConsumer consumer = session().createConsumer(queue("q"));
        Message odd = next(consumer);
        equal("body", new byte[] {'a', (byte) 0xff, 'b'}, bytes(odd));
        equal("JMSReplyTo", new ActiveMQQueue("r"), odd.getJMSReplyTo());
        equal("originalReplyTo", "/queue/r?%", odd.getStringProperty("originalReplyTo"));
        expect(consumer, "");
    }

    @Case
    void stompRequestGetsJmsReply() throws Exception {
        Session server = session();
        MessageConsumer requests = server.createConsumer(queue("requests"));
        Stomp client = new Stomp();
        client.subscribe("/temp-queue/replies");
        client.send("/queue/" + unique("requests"), utf8("ping"), "reply-to:/temp-queue/replies");
        Destination replyTo = as(TemporaryQueue.class, expect(requests, "ping").getJMSReplyTo());
        awaitKnown(server, replyTo);
        send(server, replyTo, "pong");
        equal("reply", "pong", client.next().text());
    }

    @Case
    void jmsRequestGetsStompReply() throws Exception {
        Stomp server = new Stomp();
        server.subscribe("/queue/" + unique("requests"));
        Session client = session();
        Message request = client.createTextMessage("ping");
        request.setJMSReplyTo(client.createTemporaryQueue());
        client.createProducer(queue("requests")).send(request);
        server.send(server.next().headers().get("reply-to").replace(":", "\\c"), utf8("pong"));
        expect(client.createConsumer(request.getJMSReplyTo()), "pong");
    }
}
