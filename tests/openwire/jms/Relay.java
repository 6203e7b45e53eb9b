import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Stands between a client and the broker's current port, to break the connection on cue. */
class Relay implements AutoCloseable {
    private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
    private final Queue<Socket> sockets = new ConcurrentLinkedQueue<>();
    private volatile Pair latest;

    private class Pair {
        final Socket client;
        final Socket broker = new Socket(Fixture.HOST, Fixture.openWirePort);
        volatile boolean deaf;
        volatile boolean abandoned;

        Pair(Socket client) throws IOException {
            this.client = client;
            sockets.add(client);
            sockets.add(broker);
        }

        void pump(Socket from, Socket to) throws IOException {
            to.setTcpNoDelay(true);
            byte[] bytes = new byte[65_536];
            try {
                for (int size; (size = from.getInputStream().read(bytes)) >= 0; ) {
                    if (to == broker || !deaf) {
                        to.getOutputStream().write(bytes, 0, size);
                    }
                }
            } finally {
                if (!abandoned) {
                    to.close();
                }
            }
        }
    }

    Relay() throws IOException {
        background(() -> {
            while (true) {
                connect(listener.accept());
            }
        });
    }

    private void connect(Socket client) throws IOException {
        try {
            Pair pair = new Pair(client);
            latest = pair;
            background(() -> pair.pump(pair.client, pair.broker));
            background(() -> pair.pump(pair.broker, pair.client));
        } catch (IOException brokerIsDown) {
            client.close();
        }
    }

    private static void background(Fixture.Action action) {
        Thread thread = new Thread(() -> {
            try {
                action.run();
            } catch (Exception socketClosed) {
                // That is how each of these threads ends.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    int port() {
        return listener.getLocalPort();
    }

    /** From now on the current client hears nothing from the broker. */
    void deafen() {
        latest.deaf = true;
    }

    /** Closes the client's side alone, so that the broker still thinks it connected. */
    void abandon() throws IOException {
        latest.abandoned = true;
        latest.deaf = true;
        latest.client.close();
    }

    /** Closes both sides. */
    void cut() throws IOException {
        Pair pair = latest;
        pair.client.close();
        pair.broker.close();
    }

    @Override
    public void close() throws IOException {
        listener.close();
        for (Socket socket : sockets) {
            socket.close();
        }
    }
}
