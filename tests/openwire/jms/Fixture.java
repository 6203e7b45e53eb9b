import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/**
 * What the JMS cases share. Every method marked {@code @Case} runs on an instance of its own, with
 * its own connections and destination names.
 */
abstract class Fixture implements AutoCloseable {
    @Retention(RetentionPolicy.RUNTIME)
    @interface Case {}

    interface Action {
        void run() throws Exception;
    }

    static final String HOST = "127.0.0.1";
    /** How long to wait for something that must happen. */
    static final int WAIT_MS = 30_000;
    /** How long to watch for something that must not happen. */
    static final int QUIET_MS = 400;
    static final Queue DEAD_LETTERS = new ActiveMQQueue("ActiveMQ.DLQ");
    static final String NO_REDELIVERY_DELAY =
            "jms.redeliveryPolicy.initialRedeliveryDelay=0&jms.redeliveryPolicy.redeliveryDelay=0";

    static volatile int openWirePort;
    static volatile int stompPort;

    final String prefix = "jms" + UUID.randomUUID().toString().replace("-", "");
    final Deque<AutoCloseable> resources = new ArrayDeque<>();

    // ---- Steps shared by several cases ----

    /** Passes the message through a queue to another connection, one with default options. */
    Message roundTrip(Session session, Message message) throws JMSException {
        Queue queue = queue(UUID.randomUUID().toString());
        session.createProducer(queue).send(message);
        return next(session().createConsumer(queue));
    }

    /** Streams messages from one connection to a listener on another, both with these options. */
    void streamToListener(int count, String... options) throws Exception {
        BlockingQueue<Message> inbox = listen(session(options).createConsumer(queue("q")));
        send(session(options), queue("q"), numbered(count));
        for (String expected : numbered(count)) {
            equal("body", expected, text(next(inbox)));
        }
    }

    /** Waits for the advisory without which a connection will not send to another's temporary destination. */
    static void awaitKnown(Session session, Destination temporary) throws Exception {
        ActiveMQConnection connection = ((ActiveMQSession) session).getConnection();
        await("an advisory for " + temporary, () -> !connection.isDeleted((ActiveMQDestination) temporary));
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        for (int waitedMs = 0; !condition.call(); waitedMs += 10) {
            check(waitedMs < WAIT_MS, "gave up waiting for " + what);
            Thread.sleep(10);
        }
    }

    // ---- JMS fixtures ----

    /** A name that no other case and no other run uses. */
    String unique(String suffix) {
        return prefix + "." + suffix;
    }

    Queue queue(String suffix) {
        return new ActiveMQQueue(unique(suffix));
    }

    Topic topic(String suffix) {
        return new ActiveMQTopic(unique(suffix));
    }

    /** A URI's query with these options, after those that the system property "options" gives to all. */
    static String query(String... options) {
        StringJoiner query = new StringJoiner("&", "?", "").setEmptyValue("");
        Optional.ofNullable(System.getProperty("options")).ifPresent(query::add);
        Arrays.stream(options).forEach(query::add);
        return query.toString();
    }

    static String uri(String scheme, int port, String... options) {
        return scheme + "://" + HOST + ":" + port + query(options);
    }

    static String tcp(String... options) {
        return uri("tcp", openWirePort, options);
    }

    Connection connectTo(String uri) throws JMSException {
        return connectTo(new ActiveMQConnectionFactory(uri));
    }

    Connection connectTo(ConnectionFactory factory) throws JMSException {
        Connection connection = factory.createConnection();
        resources.push(connection::close);
        connection.start();
        return connection;
    }

    /** A connection whose socket is going to break, so that closing it may fail. */
    Connection connectDoomed(String uri) throws JMSException {
        Connection connection = connectTo(uri);
        AutoCloseable closer = resources.pop();
        resources.push(() -> {
            try {
                closer.close();
            } catch (JMSException brokenAsPlanned) {
                // Its threads have ended all the same.
            }
        });
        return connection;
    }

    /** A connection that reconnects by itself. */
    Connection connectThrough(Relay relay, String... options) throws JMSException {
        return connectTo("failover:(tcp://" + HOST + ":" + relay.port() + ")?maxReconnectDelay=100&"
                + String.join("&", options));
    }

    /** Collects what reaches the connection's ExceptionListener. */
    static BlockingQueue<JMSException> errorsOf(Connection connection) throws JMSException {
        BlockingQueue<JMSException> errors = new LinkedBlockingQueue<>();
        connection.setExceptionListener(errors::add);
        return errors;
    }

    /** A started connection, closed when the case ends. */
    Connection connect(String... options) throws JMSException {
        return connectTo(tcp(options));
    }

    static Session session(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    /** A session on a connection of its own. */
    Session session(int mode, String... options) throws JMSException {
        return session(connect(options), mode);
    }

    Session session(String... options) throws JMSException {
        return session(Session.AUTO_ACKNOWLEDGE, options);
    }

    static void send(Session session, Destination to, List<String> texts) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        for (String text : texts) {
            producer.send(session.createTextMessage(text));
        }
        producer.close();
    }

    static void send(Session session, Destination to, String... texts) throws JMSException {
        send(session, to, List.of(texts));
    }

    static TextMessage message(Session session, String text, Map<String, ?> properties) throws JMSException {
        TextMessage message = session.createTextMessage(text);
        for (Map.Entry<String, ?> property : properties.entrySet()) {
            message.setObjectProperty(property.getKey(), property.getValue());
        }
        return message;
    }

    static List<String> numbered(int count) {
        return IntStream.range(0, count).mapToObj(i -> "m" + i).toList();
    }

    static byte[] randomBytes(int length) {
        byte[] bytes = new byte[length];
        new Random(length).nextBytes(bytes);
        return bytes;
    }

    static String text(Message message) throws JMSException {
        return as(TextMessage.class, message).getText();
    }

    static byte[] bytes(Message message) throws JMSException {
        BytesMessage body = as(BytesMessage.class, message);
        byte[] bytes = new byte[(int) body.getBodyLength()];
        body.readBytes(bytes);
        return bytes;
    }

    static List<String> browse(QueueBrowser browser) throws JMSException {
        List<String> texts = new ArrayList<>();
        for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
            texts.add(text((Message) messages.nextElement()));
        }
        browser.close();
        return texts;
    }

    /** Collects what a MessageListener on each of the consumers receives. */
    static BlockingQueue<Message> listen(MessageConsumer... consumers) throws JMSException {
        BlockingQueue<Message> inbox = new LinkedBlockingQueue<>();
        for (MessageConsumer consumer : consumers) {
            consumer.setMessageListener(inbox::add);
        }
        return inbox;
    }

    // ---- Assertions ----

    static void check(boolean condition, String complaint) {
        if (!condition) {
            throw new AssertionError(complaint);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual)) {
            throw new AssertionError(what + ": expected " + show(expected) + ", got " + show(actual));
        }
    }

    static String show(Object value) {
        if (value == null) {
            return "null";
        }
        String text = value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : value.toString();
        String shown = text.length() > 80 ? text.substring(0, 80) + "..." : text;
        return "<" + shown + "> (" + value.getClass().getSimpleName() + ")";
    }

    static <T> T as(Class<T> type, Object value) {
        check(type.isInstance(value), "expected a " + type.getSimpleName() + ", got " + show(value));
        return type.cast(value);
    }

    static JMSException refused(Class<? extends JMSException> expected, Action action) throws Exception {
        try {
            action.run();
        } catch (JMSException e) {
            check(expected.isInstance(e), "expected " + expected.getSimpleName() + ", got " + e);
            return e;
        }
        throw new AssertionError("expected " + expected.getSimpleName() + ", but the call succeeded");
    }

    static void mentions(String words, Throwable error) {
        check(String.valueOf(error).contains(words), "expected an error with '" + words + "', got " + error);
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(WAIT_MS);
        check(message != null, "no message within " + WAIT_MS + " ms");
        return message;
    }

    static Message next(BlockingQueue<Message> inbox) throws InterruptedException {
        Message message = inbox.poll(WAIT_MS, TimeUnit.MILLISECONDS);
        check(message != null, "no message reached the listener within " + WAIT_MS + " ms");
        return message;
    }

    /** Receives these texts in this order and returns the last message. */
    static Message expect(MessageConsumer consumer, List<String> texts) throws JMSException {
        Message message = null;
        for (String text : texts) {
            message = next(consumer);
            equal("body", text, text(message));
        }
        return message;
    }

    static Message expect(MessageConsumer consumer, String... texts) throws JMSException {
        return expect(consumer, List.of(texts));
    }

    static void expectNothing(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(QUIET_MS);
        equal("message", null, message instanceof TextMessage body ? body.getText() : message);
    }

    /** Consumes the queue, which must hold exactly these texts: a marker sent now has to follow them. */
    void expectRemaining(Queue queue, String... texts) throws JMSException {
        Session session = session();
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, texts);
        send(session, queue, "end marker");
        expect(consumer, "end marker");
        consumer.close();
    }

    // ---- A minimal STOMP 1.2 client ----

    record Frame(String command, Map<String, String> headers, byte[] body) {
        String text() {
            return new String(body, StandardCharsets.UTF_8);
        }
    }

    final class Stomp {
        private final Socket socket = new Socket();
        private final InputStream in;
        private final Deque<Frame> early = new ArrayDeque<>();

        Stomp() throws IOException {
            resources.push(socket);
            socket.connect(new InetSocketAddress(HOST, stompPort), WAIT_MS);
            socket.setSoTimeout(WAIT_MS);
            in = new BufferedInputStream(socket.getInputStream());
            write("CONNECT\naccept-version:1.2\nhost:localhost", new byte[0]);
            equal("STOMP reply", "CONNECTED", read().command());
        }

        void subscribe(String destination) throws IOException {
            request("SUBSCRIBE\nid:" + UUID.randomUUID() + "\ndestination:" + destination, new byte[0]);
        }

        void send(String destination, byte[] body, String... headers) throws IOException {
            StringJoiner head = new StringJoiner("\n").add("SEND").add("destination:" + destination);
            Arrays.stream(headers).forEach(head::add);
            request(head.toString(), body);
        }

        Frame next() throws IOException {
            Frame frame = early.isEmpty() ? read() : early.remove();
            equal("STOMP frame", "MESSAGE", frame.command());
            return frame;
        }

        private void request(String head, byte[] body) throws IOException {
            write(head + "\nreceipt:done", body);
            for (Frame frame = read(); !frame.command().equals("RECEIPT"); frame = read()) {
                check(frame.command().equals("MESSAGE"), "STOMP " + frame.command() + " " + frame.headers());
                early.add(frame);
            }
        }

        private void write(String head, byte[] body) throws IOException {
            ByteArrayOutputStream frame = new ByteArrayOutputStream();
            frame.write(utf8(head + "\n\n"));
            frame.write(body);
            frame.write(0);
            frame.writeTo(socket.getOutputStream());
        }

        private Frame read() throws IOException {
            String command = line();
            while (command.isEmpty()) {
                command = line();
            }
            Map<String, String> headers = new HashMap<>();
            for (String line = line(); !line.isEmpty(); line = line()) {
                String[] pair = line.split(":", 2);
                // The colon is the only escaped character that these cases meet.
                headers.putIfAbsent(pair[0], pair[1].replace("\\c", ":"));
            }
            String length = headers.get("content-length");
            if (length == null) {
                return new Frame(command, headers, until(0));
            }
            byte[] body = in.readNBytes(Integer.parseInt(length));
            equal("byte after the STOMP body", 0, in.read());
            return new Frame(command, headers, body);
        }

        private String line() throws IOException {
            return new String(until('\n'), StandardCharsets.UTF_8).replace("\r", "");
        }

        private byte[] until(int terminator) throws IOException {
            ByteArrayOutputStream bytes = new ByteArrayOutputStream();
            for (int b = in.read(); b != terminator; b = in.read()) {
                if (b < 0) {
                    throw new EOFException("the broker closed the STOMP connection");
                }
                bytes.write(b);
            }
            return bytes.toByteArray();
        }
    }

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    @Override
    public void close() throws Exception {
        while (!resources.isEmpty()) {
            resources.pop().close();
        }
    }
}
