import java.util.concurrent.*;
import javax.jms.*;

/** The broker closes a topic subscriber that is 1MiB behind. */
class SlowSubscribers extends Fixture {
    @Case
    void failoverClientReportsBeingClosed() throws Exception {
        Connection connection = connectTo("failover:(" + tcp() + ")?jms.prefetchPolicy.all=1");
        BlockingQueue<JMSException> errors = errorsOf(connection);
        session(connection, Session.AUTO_ACKNOWLEDGE).createConsumer(topic("t"));
        Session sender = session();
        await("the subscriber's error", () -> {
            send(sender, topic("t"), "x".repeat(200_000));
            return !errors.isEmpty();
        });
        mentions("too slow", errors.take());
    }
}
