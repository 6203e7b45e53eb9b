import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** FailoverLoad URI NAME: what failover_load.c does, with ActiveMQ's Java client. */
public class FailoverLoad {
    public static void main(String[] arguments) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        Session sending = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        Queue[] queues = {
            sending.createQueue(arguments[1] + ".flow"), sending.createQueue(arguments[1] + ".kept")
        };
        Session receiving = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        receiving.createConsumer(queues[0]).setMessageListener(message -> {
            try {
                System.out.println("received " + ((TextMessage) message).getText());
            } catch (JMSException error) {
                throw new IllegalStateException(error);
            }
        });
        connection.start();

        MessageProducer producer = sending.createProducer(null);
        for (int number = 0; System.in.available() == 0; number++) {
            try {
                producer.send(queues[number % 2], sending.createTextMessage("" + number));
                System.out.println("confirmed " + number);
            } catch (JMSException error) {
                System.err.println("message " + number + " was not confirmed: " + error);
            }
            Thread.sleep(1);
        }
        connection.close();
    }
}
