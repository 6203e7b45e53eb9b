import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;

/** The broker is killed and started again, so these cases run one at a time. */
class Restarts extends Fixture {
    @Case
    void everyKindOfMessageIsIntact() throws Exception {
        String text = "nul \0 half \ud83d emoji \ud83d\ude00";
        Map<String, Object> properties =
                Map.of("z", true, "b", (byte) -1, "s", (short) -2, "i", -3, "l", -4L, "f", 1.5f, "d", 0.1, "t", "42");
        Connection connection = connect("jms.useCompression=true");
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(randomBytes(50_000));
        MapMessage map = session.createMapMessage();
        map.setInt("k", 7);
        StreamMessage stream = session.createStreamMessage();
        stream.writeDouble(4.5);
        List<Message> sent = List.of(message(session, text, properties), bytes, map, stream,
                session.createObjectMessage("object"), session.createTextMessage(), session.createMessage());
        for (Message message : sent) {
            message.setJMSCorrelationID(text);
            message.setJMSReplyTo(topic("replies"));
            session.createProducer(queue("q")).send(message, DeliveryMode.PERSISTENT, 7, 600_000);
        }
        connection.close();

        Runner.restartBroker();
        MessageConsumer consumer = session().createConsumer(queue("q"));
        List<Message> received = new ArrayList<>();
        for (Message expected : sent) {
            Message message = next(consumer);
            received.add(message);
            equal("class", expected.getClass(), message.getClass());
            equal("JMSMessageID", expected.getJMSMessageID(), message.getJMSMessageID());
            equal("JMSTimestamp", expected.getJMSTimestamp(), message.getJMSTimestamp());
            equal("JMSExpiration", expected.getJMSExpiration(), message.getJMSExpiration());
            equal("JMSPriority", 7, message.getJMSPriority());
            equal("JMSCorrelationID", text, message.getJMSCorrelationID());
            equal("JMSReplyTo", topic("replies"), message.getJMSReplyTo());
        }
        equal("text", text, text(received.get(0)));
        for (String name : properties.keySet()) {
            equal(name, properties.get(name), received.get(0).getObjectProperty(name));
        }
        equal("bytes", randomBytes(50_000), bytes(received.get(1)));
        equal("map", 7, ((MapMessage) received.get(2)).getInt("k"));
        equal("stream", 4.5, ((StreamMessage) received.get(3)).readDouble());
        equal("object", "object", ((ObjectMessage) received.get(4)).getObject());
        equal("absent text", null, text(received.get(5)));
    }

    @Case
    void committedWorkStaysAndOpenWorkGoes() throws Exception {
        Session session = session(connectDoomed(tcp()), Session.SESSION_TRANSACTED);
        send(session, queue("in"), "a", "b");
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue("in"));
        expect(consumer, "a");
        send(session, queue("out"), "committed");
        session.commit();
        expect(consumer, "b");
        send(session, queue("out"), "open");

        Runner.restartBroker();
        expectRemaining(queue("in"), "b");
        expectRemaining(queue("out"), "committed");
    }

    @Case
    void failoverClientCarriesOn() throws Exception {
        Relay relay = new Relay();
        resources.push(relay);
        Connection connection = connectThrough(relay, "jms.clientID=" + unique("client"));
        BlockingQueue<JMSException> errors = errorsOf(connection);
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        session.createDurableSubscriber(topic("t"), "sub").close();
        MessageConsumer consumer = session.createConsumer(queue("q"));
        send(session, topic("t"), "before");

        Runner.restartBroker();
        send(session, topic("t"), "after");
        send(session, queue("q"), numbered(3));
        expect(session.createDurableSubscriber(topic("t"), "sub"), "before", "after");
        expect(consumer, numbered(3));
        equal("error", null, errors.poll());
    }

    @Case
    void sendRepeatedAfterARestartIsDeliveredOnce() throws Exception {
        Relay relay = new Relay();
        resources.push(relay);
        Session session = session(connectThrough(relay), Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(queue("q"));
        relay.deafen();
        FutureTask<Void> unanswered = new FutureTask<>(() -> {
            producer.send(session.createTextMessage("once"));
            return null;
        });
        new Thread(unanswered).start();
        expect(session(connectDoomed(tcp()), Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("q")), "once");

        Runner.restartBroker();
        unanswered.get(WAIT_MS, TimeUnit.MILLISECONDS);
        expectRemaining(queue("q"), "once");
    }
}
