import java.util.*;
import javax.jms.*;

/** Messages that a consumer cannot take, and reading them as dead letters. The broker's maxFrameSize is 1MiB. */
class DeadLetters extends Fixture {
    /** Reads this case's own dead letters, with the client that drops what it takes for a duplicate. */
    private MessageConsumer letters() throws JMSException {
        Session session = session(connectTo("failover:(" + tcp() + ")"), Session.AUTO_ACKNOWLEDGE);
        return session.createConsumer(DEAD_LETTERS, "owner = '" + prefix + "'");
    }

    private void sendByStomp(String body, String... headers) throws Exception {
        List<String> all = new ArrayList<>(List.of(headers));
        all.add("owner:" + prefix);
        new Stomp().send("/queue/" + unique("q"), utf8(body), all.toArray(String[]::new));
    }

    private static void causeMentions(String words, Message letter) throws JMSException {
        String cause = letter.getStringProperty("dlqDeliveryFailureCause");
        check(cause.contains(words), "expected a cause with '" + words + "', got " + cause);
    }

    @Case
    void lettersOfOneOriginAreAllConsumed() throws Exception {
        Session rejecting = session(Session.SESSION_TRANSACTED, "jms.redeliveryPolicy.maximumRedeliveries=0");
        List<MessageConsumer> services = List.of(rejecting.createConsumer(queue("a")), rejecting.createConsumer(queue("b")));
        Session session = session();
        Message sent = message(session, "bad", Map.of("owner", prefix));
        session.createProducer(queue("a," + unique("b"))).send(sent);
        MessageConsumer letters = letters();
        for (MessageConsumer service : services) {
            expect(service, "bad");
            rejecting.rollback();
            equal("JMSMessageID", sent.getJMSMessageID(), expect(letters, "bad").getJMSMessageID());
        }
    }

    @Case
    void textThatGrowsPastMaxFrameSizeIsDelivered() throws Exception {
        String text = "\ud83d\ude00".repeat(200_000);
        sendByStomp(text);
        expect(session().createConsumer(queue("q")), text);
    }

    @Case
    void frameTooLargeForTheConsumerIsDeadLettered() throws Exception {
        MessageConsumer letters = letters();
        for (int prefetch : new int[] {0, 1, 10}) {
            List<String> large = List.of("x".repeat(3_000), "y".repeat(100_000));
            for (String body : List.of("before", large.get(0), large.get(1), "after")) {
                sendByStomp(body);
            }
            Session session = session(
                    Session.CLIENT_ACKNOWLEDGE, "wireFormat.maxFrameSize=2000", "jms.prefetchPolicy.all=" + prefetch);
            expect(session.createConsumer(queue("q")), "before", "after").acknowledge();
            session.close();
            causeMentions("wireFormat.maxFrameSize (2000)", expect(letters, large));
        }
    }

    @Case
    void headerThatOpenWireCannotCarryIsNotCut() throws Exception {
        String fits = "c".repeat(60_000), grows = "\ud83d\ude00".repeat(11_000);
        MessageConsumer consumer = session().createConsumer(queue("q")), letters = letters();
        Map<String, String> properties = Map.of("correlation-id", "originalCorrelationId", "type", "originalType",
                "JMSXGroupID", "originalGroupId", "reply-to", "originalReplyTo");
        for (Map.Entry<String, String> header : properties.entrySet()) {
            sendByStomp("unfit", header.getKey() + ":" + grows);
            Message letter = expect(letters, "unfit");
            causeMentions("longer than 65,535 bytes", letter);
            equal(header.getValue(), grows, letter.getStringProperty(header.getValue()));
        }
        sendByStomp("fit", "correlation-id:" + fits);
        equal("JMSCorrelationID", fits, expect(consumer, "fit").getJMSCorrelationID());
    }
}
