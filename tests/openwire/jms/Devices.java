import java.io.*;
import java.net.Socket;
import java.util.*;
import javax.jms.*;

/** Messages between JMS and an MQTT 3.1.1 client, whose packets here are all under 128 bytes. */
class Devices extends Fixture {
    private static final int CONNECT = 0x10, CONNACK = 0x20, PUBLISH = 0x30, PUBACK = 0x40;
    private static final int SUBSCRIBE = 0x82, SUBACK = 0x90, QOS_1 = 2, RETAIN = 1;

    private static String counted(String text) {
        return "\0" + (char) text.length() + text;
    }

    private static void write(Socket device, int first, String rest) throws IOException {
        device.getOutputStream().write(((char) first + "" + (char) rest.length() + rest).getBytes("ISO-8859-1"));
    }

    private static String read(Socket device, int first) throws IOException {
        InputStream in = device.getInputStream();
        equal("the first byte of a packet", first, in.read());
        return new String(in.readNBytes(in.read()), "ISO-8859-1");
    }

    private static Socket device() throws IOException {
        Socket device = new Socket("127.0.0.1", Integer.getInteger("mqttPort"));
        write(device, CONNECT, counted("MQTT") + "\4\2\0\0" + counted(""));
        equal("CONNACK", "\0\0", read(device, CONNACK));
        return device;
    }

    @Case
    void workersGetDeviceMessagesFromAVirtualTopic() throws Exception {
        Session session = session();
        MessageConsumer worker = session.createConsumer(session.createQueue("Consumer.A.VirtualTopic.meters.>"));
        try (Socket device = device()) {
            write(device, PUBLISH | QOS_1, counted("VirtualTopic/meters/7") + "\0\1" + "42");
            read(device, PUBACK);
            write(device, PUBLISH, counted("VirtualTopic/meters/8") + "43");
            for (int qos = 1; qos >= 0; qos--) {
                Message message = next(worker);
                equal("the body", qos == 1 ? "42" : "43", new String(bytes(message)));
                equal("the QoS", qos, message.getObjectProperty("ActiveMQ.MQTT.QoS"));
                equal("persistent", qos == 1, message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT);
            }
        }
    }

    @Case
    void aDeviceGetsTextAtTheQosOfItsPersistence() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(session.createTopic("plant.line"));
        producer.send(message(session, "kept", Map.of("ActiveMQ.Retain", true)));
        try (Socket device = device()) {
            write(device, SUBSCRIBE, "\0\1" + counted("plant/+") + "\2");
            read(device, SUBACK);
            equal("the replay", counted("plant/line") + "\0\1kept", read(device, PUBLISH | QOS_1 | RETAIN));
            producer.send(session.createTextMessage("fleeting"), DeliveryMode.NON_PERSISTENT, 4, 0);
            equal("the message", counted("plant/line") + "fleeting", read(device, PUBLISH));
        }
    }
}
