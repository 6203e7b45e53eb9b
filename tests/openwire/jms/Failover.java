import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;

/** A {@code failover:} client loses its socket while the broker still holds the other end. */
class Failover extends Fixture {
    private final Relay relay = new Relay();

    Failover() throws Exception {
        resources.push(relay);
    }

    @Case
    void reconnectEvictsTheOldSocket() throws Exception {
        Connection connection = connectThrough(relay, "jms.clientID=" + unique("client"));
        BlockingQueue<JMSException> errors = errorsOf(connection);
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer subscriber = session.createDurableSubscriber(topic("t"), "sub");
        MessageConsumer exclusive = session.createConsumer(queue("q?consumer.exclusive=true"));
        TemporaryQueue temporary = session.createTemporaryQueue();
        MessageConsumer replies = session.createConsumer(temporary);

        relay.abandon();
        send(session, queue("sync"), "returns once reconnected");
        Session other = session("jms.watchTopicAdvisories=false");
        send(other, topic("t"), "a");
        send(other, queue("q"), numbered(5));
        send(other, temporary, "reply");
        expect(subscriber, "a");
        expect(exclusive, numbered(5));
        expect(replies, "reply");
        equal("error", null, errors.poll());
    }

    @Case
    void repeatedSendIsDeliveredOnce() throws Exception {
        MessageConsumer consumer = session().createConsumer(queue("q"));
        Session session = session(connectThrough(relay), Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(queue("q"));
        relay.deafen();
        FutureTask<Void> unanswered = new FutureTask<>(() -> {
            producer.send(session.createTextMessage("once"));
            return null;
        });
        new Thread(unanswered).start();
        expect(consumer, "once");
        relay.abandon();
        unanswered.get(WAIT_MS, TimeUnit.MILLISECONDS);
        producer.send(session.createTextMessage("next"));
        expect(consumer, "next");
    }

    @Case
    void openTransactionIsReplayedWhole() throws Exception {
        Connection connection = connectThrough(relay);
        Session session = session(connection, Session.SESSION_TRANSACTED);
        Session plain = session(connection, Session.AUTO_ACKNOWLEDGE);
        send(session, queue("q"), "a", "b");
        send(plain, queue("sync"), "returns once the broker has both");
        relay.abandon();
        send(plain, queue("sync"), "returns once reconnected");
        send(session, queue("q"), "c");
        session.commit();
        expectRemaining(queue("q"), "a", "b", "c");
    }

    @Case
    void unacknowledgedMessagesComeAgain() throws Exception {
        send(session(), queue("q"), "a", "b");
        Connection connection = connectThrough(relay);
        Session session = session(connection, Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        expect(consumer, "a", "b");
        relay.abandon();
        Message again = expect(consumer, "a", "b");
        equal("JMSRedelivered", true, again.getJMSRedelivered());
        again.acknowledge();
        connection.close();
        expectRemaining(queue("q"));
    }

    @Case
    void pullIsReplayed() throws Exception {
        Session session = session(connectThrough(relay, "jms.prefetchPolicy.all=0"), Session.AUTO_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue("q"));
        FutureTask<Message> waiting = new FutureTask<>(consumer::receive);
        Thread receiver = new Thread(waiting);
        receiver.start();
        // The client drops a pull that it makes while it has no socket.
        await("the pull to be sent", () -> Arrays.stream(receiver.getStackTrace())
                .anyMatch(frame -> frame.getMethodName().equals("dequeue")));
        relay.cut();
        send(session(), queue("q"), "a");
        equal("body", "a", text(waiting.get(WAIT_MS, TimeUnit.MILLISECONDS)));
    }
}
