import java.util.Scanner;
import java.util.concurrent.Semaphore;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;

/**
 * ActiveMQ's vm:// transport, "straight" or "isolated": one producer, one listener, 100-byte messages.
 * For each line of input, a number of seconds, it runs that long and prints the messages a second.
 */
public class ActiveMQVmBench {
    static final int WINDOW = 5000;

    public static void main(String[] args) throws Exception {
        boolean straight = args[0].equals("straight");
        BrokerService broker = new BrokerService();
        broker.setPersistent(false);
        broker.setUseJmx(false);
        broker.setAdvisorySupport(false);
        PolicyEntry policy = new PolicyEntry();
        policy.setOptimizedDispatch(straight);
        policy.setEnableAudit(false);
        PolicyMap policies = new PolicyMap();
        policies.setDefaultEntry(policy);
        broker.setDestinationPolicy(policies);
        broker.start();

        ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory("vm://localhost?create=false&async=" + !straight);
        factory.setDispatchAsync(!straight);
        factory.setAlwaysSessionAsync(!straight);
        factory.setCopyMessageOnSend(false);
        Connection consuming = factory.createConnection(), producing = factory.createConnection();
        Session in = consuming.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Session out = producing.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Queue queue = in.createQueue("bench");
        Semaphore room = new Semaphore(WINDOW);
        in.createConsumer(queue).setMessageListener(message -> room.release());
        consuming.start();
        MessageProducer producer = out.createProducer(queue);
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);

        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            double seconds = Double.parseDouble(input.nextLine());
            System.out.println(Math.round(run(out, producer, room, seconds)));
        }
        System.exit(0);
    }

    static double run(Session session, MessageProducer producer, Semaphore room, double seconds) throws Exception {
        byte[] body = new byte[100];
        long start = System.nanoTime(), sent = 0;
        for (; System.nanoTime() - start < seconds * 1_000_000_000L; sent++) {
            room.acquire();
            BytesMessage message = session.createBytesMessage();
            message.writeBytes(body);
            producer.send(message);
        }
        room.acquire(WINDOW);
        room.release(WINDOW);
        return sent * 1e9 / (System.nanoTime() - start);
    }
}
