import java.util.*;
import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.XATransactionId;

/** What the XA cases share. They play the transaction manager themselves. */
abstract class XaFixture extends Fixture {
    /** An XA session on a connection of its own. */
    final class Worker {
        final XAConnection connection;
        final XASession session;
        final XAResource resource;

        Worker() throws JMSException {
            this(tcp(NO_REDELIVERY_DELAY));
        }

        Worker(String uri) throws JMSException {
            this(uri, null, null);
        }

        Worker(String uri, String user, String password) throws JMSException {
            connection = new ActiveMQXAConnectionFactory(uri).createXAConnection(user, password);
            resources.push(() -> {
                try {
                    connection.close();
                } catch (JMSException brokenByTheCase) {
                    // Its threads have ended all the same.
                }
            });
            connection.start();
            session = connection.createXASession();
            resource = session.getXAResource();
        }

        /** Does the work in a new branch, and ends it. */
        Xid branch(Action work) throws Exception {
            Xid xid = xid();
            resource.start(xid, XAResource.TMNOFLAGS);
            work.run();
            resource.end(xid, XAResource.TMSUCCESS);
            return xid;
        }

        /** A branch that takes the text from the queue "in" and sends it to "out". */
        Xid move(MessageConsumer in, String text) throws Exception {
            return branch(() -> {
                expect(in, text);
                send(session, queue("out"), text);
            });
        }

        Xid prepare(Xid xid) throws XAException {
            equal("vote", XAResource.XA_OK, resource.prepare(xid));
            return xid;
        }

        boolean recovers(Xid xid) throws XAException {
            return List.of(resource.recover(XAResource.TMSTARTRSCAN)).contains(xid);
        }
    }

    /** Its parts hold bytes that are not text. */
    static Xid xid() {
        XATransactionId xid = new XATransactionId();
        xid.setFormatId(-86);
        xid.setGlobalTransactionId(utf8("\0" + UUID.randomUUID()));
        xid.setBranchQualifier(new byte[] {0, -1, ':'});
        return xid;
    }

    static void fails(int code, Action action) throws Exception {
        try {
            action.run();
        } catch (XAException e) {
            equal("the code of " + e.getMessage(), code, e.errorCode);
            return;
        }
        throw new AssertionError("expected the XA error " + code + ", but the call succeeded");
    }
}
