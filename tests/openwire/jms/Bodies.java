import java.util.*;
import java.util.function.IntFunction;
import javax.jms.*;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.util.ByteSequence;

/** Every body type, compressed and not, at sizes around the edges of the client's and the broker's buffers. */
class Bodies extends Fixture {
    /** The client's first buffer and socket buffer; the broker's copy limit, inflate step and scratch space. */
    private static final int[] EDGES = {0, 1024, 4096, 8192, 16_384, 32_768, 65_536};
    /** Covers the counts and tags that each type puts around its data, so that the content meets the edge too. */
    private static final int MARGIN = 16;

    interface Maker {
        Message make(Session session, int size) throws JMSException;
    }

    interface Reader {
        Object read(Message message) throws JMSException;
    }

    private static List<Integer> sizes() {
        List<Integer> sizes = new ArrayList<>();
        for (int edge : EDGES) {
            for (int size = Math.max(0, edge - MARGIN); size <= edge + 1; size++) {
                sizes.add(size);
            }
        }
        sizes.add(1 << 20);
        return sizes;
    }

    /** That many characters. Those of odd length end in ones that modified UTF-8 writes in its own way. */
    private static String randomText(int size) {
        StringBuilder text = new StringBuilder();
        String end = size % 2 == 1 && size >= 3 ? "\0\ud83d\ude00" : "";
        new Random(size).ints(size - end.length(), ' ', '~').forEach(text::appendCodePoint);
        return text + end;
    }

    private static byte[] content(Message message) {
        ByteSequence content = ((ActiveMQMessage) message).getContent();
        return content == null
                ? null
                : Arrays.copyOfRange(content.data, content.offset, content.offset + content.length);
    }

    /** Checks the content's bytes, what the application reads and, if `forStomp` is given, a STOMP consumer's body. */
    private void crosses(Maker maker, Reader reader, IntFunction<Object> expected,
            IntFunction<byte[]> forStomp) throws Exception {
        Stomp stomp = new Stomp();
        MessageConsumer consumer = session().createConsumer(topic("t"));
        if (forStomp != null) {
            stomp.subscribe("/topic/" + unique("t"));
        }
        for (boolean compressed : new boolean[] {false, true}) {
            Session session = session("jms.useCompression=" + compressed, "jms.copyMessageOnSend=false");
            MessageProducer producer = session.createProducer(topic("t"));
            for (int size : sizes()) {
                String what = size + (compressed ? " bytes, compressed: " : " bytes: ");
                ActiveMQMessage sent = (ActiveMQMessage) maker.make(session, size);
                producer.send(sent);
                ActiveMQMessage received = (ActiveMQMessage) next(consumer);
                equal(what + "type", sent.getClass(), received.getClass());
                equal(what + "content", content(sent), content(received));
                equal(what + "flag", sent.isCompressed(), received.isCompressed());
                equal(what + "body", expected.apply(size), reader.read(received));
                if (forStomp != null) {
                    equal(what + "STOMP body", forStomp.apply(size), stomp.next().body());
                }
            }
        }
    }

    @Case
    void textCrosses() throws Exception {
        crosses((session, size) -> session.createTextMessage(randomText(size)),
                Fixture::text, Bodies::randomText, size -> utf8(randomText(size)));
    }

    @Case
    void bytesCross() throws Exception {
        crosses((session, size) -> {
            BytesMessage message = session.createBytesMessage();
            message.writeBytes(randomBytes(size));
            return message;
        }, Fixture::bytes, Fixture::randomBytes, Fixture::randomBytes);
    }

    @Case
    void mapCrosses() throws Exception {
        crosses((session, size) -> {
            MapMessage message = session.createMapMessage();
            message.setBytes("k", randomBytes(size));
            return message;
        }, message -> ((MapMessage) message).getBytes("k"), Fixture::randomBytes, null);
    }

    @Case
    void streamCrosses() throws Exception {
        crosses((session, size) -> {
            StreamMessage message = session.createStreamMessage();
            message.writeBytes(randomBytes(size));
            return message;
        }, message -> ((StreamMessage) message).readObject(), Fixture::randomBytes, null);
    }

    @Case
    void objectCrosses() throws Exception {
        crosses((session, size) -> session.createObjectMessage(randomText(size)),
                message -> ((ObjectMessage) message).getObject(), Bodies::randomText, null);
    }
}
