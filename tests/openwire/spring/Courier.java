import bitronix.tm.BitronixTransactionManager;
import bitronix.tm.TransactionManagerServices;
import bitronix.tm.resource.jms.PoolingConnectionFactory;
import javax.jms.Message;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;
import org.springframework.transaction.jta.JtaTransactionManager;

/**
 * Moves orders from one broker to another, each in a two-phase commit by the Bitronix transaction
 * manager: {@code Courier FROM_URI TO_URI}. The manager keeps its log in the working folder. The
 * program prints each order, and stops when its input ends.
 */
public class Courier {
    private static PoolingConnectionFactory pool(String name, String uri) {
        PoolingConnectionFactory pool = new PoolingConnectionFactory();
        pool.setClassName("org.apache.activemq.ActiveMQXAConnectionFactory");
        pool.setUniqueName(name);
        pool.setMaxPoolSize(4);
        pool.getDriverProperties().setProperty("brokerURL", uri);
        pool.init();
        return pool;
    }

    public static void main(String[] args) throws Exception {
        TransactionManagerServices.getConfiguration()
                .setServerId("courier")
                .setDisableJmx(true)
                .setWarnAboutZeroResourceTransaction(false)
                .setBackgroundRecoveryIntervalSeconds(1);
        PoolingConnectionFactory from = pool("from", args[0]);
        JmsTemplate to = new JmsTemplate(pool("to", args[1]));
        to.setSessionTransacted(true);
        BitronixTransactionManager manager = TransactionManagerServices.getTransactionManager();

        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(from);
        container.setTransactionManager(new JtaTransactionManager(manager, manager));
        container.setSessionTransacted(true);
        container.setDestinationName("orders");
        container.setConcurrentConsumers(2);
        container.setRecoveryInterval(100);
        container.setMessageListener((SessionAwareMessageListener<Message>) (message, session) -> {
            String order = ((javax.jms.TextMessage) message).getText();
            to.convertAndSend("invoices", order);
            System.out.println(order);
        });
        container.afterPropertiesSet();
        container.start();
        System.in.read();
        container.shutdown();
        System.exit(0);
    }
}
