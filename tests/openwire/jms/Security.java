import java.util.concurrent.*;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSslConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;

/**
 * Logins, rights and TLS. Alice may do anything, but delete only under "drop". Bob may only write to queues under "drop". The
 * system properties give the TLS port, and the folder with trust.p12 and alice.p12.
 */
class Security extends Fixture {
    private static final String STORE_PASSWORD = "secret";

    private Connection logIn(String user, String password, String... options) throws JMSException {
        return connectTo(new ActiveMQConnectionFactory(user, password, tcp(options)));
    }

    private static ActiveMQSslConnectionFactory tls() throws Exception {
        ActiveMQSslConnectionFactory factory = new ActiveMQSslConnectionFactory(uri("ssl", Integer.getInteger("tlsPort")));
        factory.setTrustStore(System.getProperty("keys") + "/trust.p12");
        factory.setTrustStorePassword(STORE_PASSWORD);
        return factory;
    }

    private void exchange(Connection connection) throws JMSException {
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        String large = "x".repeat(300_000);
        send(session, queue("q"), "a", large, "b");
        expect(session.createConsumer(queue("q")), "a", large, "b");
    }

    @Case
    void passwordLogsIn() throws Exception {
        exchange(logIn("alice", "wonder \ud83d\ude00"));
    }

    @Case
    void badLoginsAreRefused() throws Exception {
        refused(JMSSecurityException.class, () -> logIn("alice", "wrong"));
        refused(JMSSecurityException.class, () -> logIn("nobody", "builder"));
        refused(JMSSecurityException.class, () -> logIn(null, null));
    }

    @Case
    void destroyingNeedsTheAdminRight() throws Exception {
        ActiveMQConnection alice = (ActiveMQConnection) logIn("alice", "wonder \ud83d\ude00");
        mentions("may not delete", refused(JMSSecurityException.class,
                () -> alice.destroyDestination(new ActiveMQQueue(unique("q")))));
        alice.destroyDestination(new ActiveMQQueue("drop." + prefix));
    }

    @Case
    void rightsAreEnforced() throws Exception {
        Connection connection = logIn("bob", "builder");
        BlockingQueue<JMSException> errors = errorsOf(connection);
        Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
        ActiveMQQueue drop = new ActiveMQQueue("drop." + prefix);
        refused(JMSSecurityException.class, () -> send(session, queue("q"), "x"));
        refused(JMSSecurityException.class, () -> session.createConsumer(drop));
        refused(JMSSecurityException.class, () -> browse(session.createBrowser(drop)));
        session.createProducer(queue("q")).send(session.createMessage(), DeliveryMode.NON_PERSISTENT, 4, 0);
        check(errors.poll(WAIT_MS, TimeUnit.MILLISECONDS) != null, "the refused async send went unreported");

        send(session, drop, "allowed");
        Session alice = session(logIn("alice", "wonder \ud83d\ude00"), Session.AUTO_ACKNOWLEDGE);
        expect(alice.createConsumer(drop), "allowed");
        expectNothing(alice.createConsumer(queue("q")));
    }

    @Case
    void tlsCarriesAPasswordLogin() throws Exception {
        ActiveMQSslConnectionFactory factory = tls();
        refused(JMSSecurityException.class, () -> connectTo(factory));
        factory.setUserName("alice");
        factory.setPassword("wonder \ud83d\ude00");
        exchange(connectTo(factory));
    }

    @Case
    void clientCertificateLogsIn() throws Exception {
        ActiveMQSslConnectionFactory factory = tls();
        factory.setKeyStore(System.getProperty("keys") + "/alice.p12");
        factory.setKeyStorePassword(STORE_PASSWORD);
        exchange(connectTo(factory));

        // The certificate counts in place of a name and password, as it does over STOMP.
        factory.setUserName("bob");
        factory.setPassword("builder");
        session(connectTo(factory), Session.AUTO_ACKNOWLEDGE).createConsumer(queue("onlyAliceReads"));
    }
}
