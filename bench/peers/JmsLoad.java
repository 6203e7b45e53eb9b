import java.util.Scanner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * Loads a broker through the stock JMS client, with one connection that sends and one that listens.
 *
 * <p>Each line of input, "WORK PORT SECONDS", is a run. Its answer is "MESSAGES SECONDS", counted
 * until the last message has arrived. One JVM serves every run, so all brokers meet the same warm code.
 */
public class JmsLoad {
    private static final int PATIENCE_SECONDS = 60;
    private static final int MESSAGES_A_COMMIT = 100;

    private enum Work {
        SMALL(DeliveryMode.NON_PERSISTENT, 100, 5_000),
        QUEUE(DeliveryMode.NON_PERSISTENT, 1024, 2_000),
        INLINE(DeliveryMode.NON_PERSISTENT, 1024, 2_000),
        TOPIC(DeliveryMode.NON_PERSISTENT, 1024, 2_000),
        SINGLE(DeliveryMode.NON_PERSISTENT, 1024, 1),
        PERSISTENT(DeliveryMode.PERSISTENT, 1024, 2_000),
        TRANSACTED(DeliveryMode.PERSISTENT, 1024, 2_000);

        final int deliveryMode;
        final String text;
        /** How far the sender may run ahead, so that no broker is measured on its paging. */
        final int inFlight;

        Work(int deliveryMode, int size, int inFlight) {
            this.deliveryMode = deliveryMode;
            this.text = "x".repeat(size);
            this.inFlight = inFlight;
        }
    }

    private final Work work;
    private final Semaphore room;
    private long received;

    private JmsLoad(Work work) {
        this.work = work;
        room = new Semaphore(work.inFlight);
    }

    private Session open(Connection connection) throws JMSException {
        connection.setExceptionListener(JmsLoad::quit);
        connection.start();
        return connection.createSession(work == Work.TRANSACTED, Session.AUTO_ACKNOWLEDGE);
    }

    private static void quit(Exception cause) {
        System.err.println(cause);
        System.exit(1);
    }

    private void commitIfDue(Session session, long count) throws JMSException {
        if (work == Work.TRANSACTED && count % MESSAGES_A_COMMIT == 0) {
            session.commit();
        }
    }

    private void receive(Session session, Message message) {
        try {
            if (message.getLongProperty("n") != received++ || !work.text.equals(((TextMessage) message).getText())) {
                throw new JMSException("message " + received + " is missing, repeated or damaged");
            }
            commitIfDue(session, received);
            room.release();
        } catch (JMSException e) {
            quit(e);
        }
    }

    private void acquire(int permits) throws Exception {
        if (!room.tryAcquire(permits, PATIENCE_SECONDS, TimeUnit.SECONDS)) {
            throw new JMSException("the messages stopped arriving");
        }
    }

    private String run(Session sending, Session listening, double seconds) throws Exception {
        String name = "bench." + work;
        Destination destination = work == Work.TOPIC ? sending.createTopic(name) : sending.createQueue(name);
        listening.createConsumer(destination).setMessageListener(message -> receive(listening, message));
        MessageProducer producer = sending.createProducer(destination);
        producer.setDeliveryMode(work.deliveryMode);

        long sent = 0;
        long start = System.nanoTime();
        while (sent % MESSAGES_A_COMMIT != 0 || System.nanoTime() - start < seconds * 1e9) {
            acquire(1);
            Message message = sending.createTextMessage(work.text);
            message.setLongProperty("n", sent++);
            producer.send(message);
            commitIfDue(sending, sent);
        }
        acquire(work.inFlight);
        return sent + " " + (System.nanoTime() - start) / 1e9;
    }

    public static void main(String[] args) {
        for (Scanner input = new Scanner(System.in); input.hasNext(); ) {
            JmsLoad load = new JmsLoad(Work.valueOf(input.next().toUpperCase()));
            String options = load.work == Work.INLINE ? "?jms.dispatchAsync=false" : "";
            ConnectionFactory factory = new ActiveMQConnectionFactory("tcp://127.0.0.1:" + input.next() + options);
            try {
                Connection sender = factory.createConnection();
                Connection listener = factory.createConnection();
                String result = load.run(load.open(sender), load.open(listener), Double.parseDouble(input.next()));
                sender.close();
                listener.close();
                System.out.println(result);
            } catch (Exception e) {
                quit(e);
            }
        }
    }
}
