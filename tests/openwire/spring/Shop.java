import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.jms.ConnectionFactory;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.annotation.JmsListenerAnnotationBeanPostProcessor;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.jms.config.JmsListenerConfigUtils;
import org.springframework.jms.config.JmsListenerEndpointRegistry;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.messaging.handler.annotation.SendTo;

/**
 * An ordinary Spring service: {@code Shop URI}. In one local transaction it takes an order, and
 * sends an invoice and an entry for the ledger. It prints each order, and stops when its input ends.
 */
public class Shop {
    static String uri;

    /** The first two beans stand for EnableJms, since Debian's Spring cannot load a Configuration class. */
    public static class Wiring {
        @Bean
        public static JmsListenerAnnotationBeanPostProcessor listenerAnnotations() {
            return new JmsListenerAnnotationBeanPostProcessor();
        }

        @Bean(JmsListenerConfigUtils.JMS_LISTENER_ENDPOINT_REGISTRY_BEAN_NAME)
        public JmsListenerEndpointRegistry listenerRegistry() {
            return new JmsListenerEndpointRegistry();
        }

        @Bean
        public ConnectionFactory connectionFactory() {
            ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(uri);
            factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
            factory.getRedeliveryPolicy().setRedeliveryDelay(0);
            factory.getPrefetchPolicy().setAll(10);
            return new CachingConnectionFactory(factory);
        }

        @Bean
        public DefaultJmsListenerContainerFactory jmsListenerContainerFactory(ConnectionFactory connections) {
            DefaultJmsListenerContainerFactory containers = new DefaultJmsListenerContainerFactory();
            containers.setConnectionFactory(connections);
            containers.setSessionTransacted(true);
            containers.setConcurrency("3");
            return containers;
        }

        @Bean
        public JmsTemplate template(ConnectionFactory connections) {
            JmsTemplate template = new JmsTemplate(connections);
            template.setSessionTransacted(true);
            return template;
        }

        @Bean
        public Listeners listeners() {
            return new Listeners();
        }
    }

    public static class Listeners {
        private final Set<String> tried = ConcurrentHashMap.newKeySet();

        @Autowired
        private JmsTemplate template;

        /** Failures come after the send, which their rollback must undo. */
        @JmsListener(destination = "orders")
        @SendTo("invoices")
        public String take(String order) {
            template.convertAndSend("ledger", order);
            if (order.equals("poison") || (order.endsWith("7") && tried.add(order))) {
                throw new IllegalStateException("cannot take " + order);
            }
            System.out.println(order);
            return order;
        }

        @JmsListener(destination = "quotes")
        public String quote(String item) {
            return item + " costs 3";
        }
    }

    public static void main(String[] args) throws Exception {
        uri = args[0];
        try (AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext(Wiring.class)) {
            System.in.read();
        }
    }
}
