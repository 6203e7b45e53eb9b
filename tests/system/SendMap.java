import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Sends one map message. Usage: SendMap URI QUEUE */
class SendMap {
    public static void main(String[] arguments) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MapMessage message = session.createMapMessage();
        message.setInt("amount", 7);
        session.createProducer(session.createQueue(arguments[1])).send(message);
        connection.close();
    }
}
