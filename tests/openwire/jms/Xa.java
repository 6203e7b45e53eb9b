import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;

/** XA's steps on one running broker. ActiveMQ passes these cases too. */
class Xa extends XaFixture {
    @Case
    void preparedWorkIsHeldUntilItsCommit() throws Exception {
        send(session(), queue("in"), "a");
        Worker worker = new Worker();
        Xid xid = worker.prepare(worker.move(worker.session.createConsumer(queue("in")), "a"));
        check(worker.recovers(xid), "recover misses a prepared branch");
        expectRemaining(queue("out"));
        worker.resource.commit(xid, false);
        check(!worker.recovers(xid), "recover lists a committed branch");
        worker.connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "a");
    }

    @Case
    void onePhaseCommit() throws Exception {
        send(session(), queue("in"), "a", "b");
        Worker worker = new Worker();
        MessageConsumer in = worker.session.createConsumer(queue("in"));
        worker.resource.commit(worker.move(in, "a"), true);
        worker.resource.commit(worker.move(in, "b"), true);
        worker.connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "a", "b");
    }

    @Case
    void rollbackBeforeOrAfterThePrepareRedelivers() throws Exception {
        send(session(), queue("in"), "a");
        Worker worker = new Worker();
        MessageConsumer in = worker.session.createConsumer(queue("in"));
        worker.resource.rollback(worker.move(in, "a"));
        worker.resource.rollback(worker.prepare(worker.move(in, "a")));
        Xid last = worker.branch(() -> check(expect(in, "a").getJMSRedelivered(), "not marked as redelivered"));
        worker.resource.commit(worker.prepare(last), false);
        worker.connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"));
    }

    @Case
    void anotherConnectionDecidesWhatAClosedOneHasPrepared() throws Exception {
        send(session(), queue("in"), "kept", "undone");
        Worker worker = new Worker();
        MessageConsumer in = worker.session.createConsumer(queue("in"));
        Xid kept = worker.prepare(worker.move(in, "kept"));
        Xid undone = worker.prepare(worker.branch(() -> send(worker.session, queue("out"), "undone")));
        worker.connection.close();
        expectRemaining(queue("in"), "undone");

        Worker manager = new Worker();
        manager.resource.commit(kept, false);
        manager.resource.rollback(undone);
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "kept");
    }

    @Case
    void closingRollsBackWhatIsNotPrepared() throws Exception {
        send(session(), queue("in"), "a");
        Worker worker = new Worker();
        Xid xid = worker.move(worker.session.createConsumer(queue("in")), "a");
        worker.connection.close();
        expectRemaining(queue("in"), "a");
        fails(XAException.XAER_NOTA, () -> new Worker().resource.commit(xid, true));
        expectRemaining(queue("out"));
    }

    @Case
    void twoConnectionsJoinOneBranch() throws Exception {
        send(session(), queue("in"), "a");
        Worker reader = new Worker();
        Worker writer = new Worker();
        check(reader.resource.isSameRM(writer.resource), "one broker counts as two");
        MessageConsumer in = reader.session.createConsumer(queue("in"));
        Xid xid = reader.branch(() -> expect(in, "a"));
        writer.resource.start(xid, XAResource.TMJOIN);
        send(writer.session, queue("out"), "a");
        writer.resource.end(xid, XAResource.TMSUCCESS);
        writer.resource.commit(writer.prepare(xid), false);
        reader.connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "a");
    }

    @Case
    void suspendedBranchResumesAfterAnother() throws Exception {
        Worker worker = new Worker();
        Xid outer = xid();
        worker.resource.start(outer, XAResource.TMNOFLAGS);
        send(worker.session, queue("out"), "first");
        worker.resource.end(outer, XAResource.TMSUSPEND);
        worker.resource.rollback(worker.branch(() -> send(worker.session, queue("out"), "inner")));
        worker.resource.start(outer, XAResource.TMRESUME);
        send(worker.session, queue("out"), "second");
        worker.resource.end(outer, XAResource.TMSUCCESS);
        worker.resource.commit(worker.prepare(outer), false);
        expectRemaining(queue("out"), "first", "second");
    }

    @Case
    void emptyBranchIsReadOnly() throws Exception {
        Worker worker = new Worker();
        Xid xid = worker.branch(() -> {});
        equal("vote", XAResource.XA_RDONLY, worker.resource.prepare(xid));
        check(!worker.recovers(xid), "recover lists a read-only branch");
    }

    @Case
    void unknownBranchIsNamedAsSuch() throws Exception {
        Worker worker = new Worker();
        fails(XAException.XAER_NOTA, () -> worker.resource.commit(xid(), false));
        fails(XAException.XAER_NOTA, () -> worker.resource.rollback(xid()));
        fails(XAException.XAER_NOTA, () -> worker.resource.forget(xid()));
    }

    @Case
    void twoPhaseCommitNeedsAPrepare() throws Exception {
        Worker worker = new Worker();
        Xid xid = worker.branch(() -> send(worker.session, queue("out"), "a"));
        fails(XAException.XAER_PROTO, () -> worker.resource.commit(xid, false));
        expectRemaining(queue("out"));
    }

    @Case
    void forgettingAnUndecidedBranchRollsItBack() throws Exception {
        Worker worker = new Worker();
        Xid xid = worker.prepare(worker.branch(() -> send(worker.session, queue("out"), "a")));
        worker.resource.forget(xid);
        check(!worker.recovers(xid), "recover lists a forgotten branch");
        expectRemaining(queue("out"));
    }

    @Case
    void managerRollsBackWhileTheSessionStillWorks() throws Exception {
        Worker worker = new Worker();
        Xid xid = xid();
        worker.resource.start(xid, XAResource.TMNOFLAGS);
        send(worker.session, queue("out"), "timed out");
        worker.resource.rollback(xid);
        worker.resource.end(xid, XAResource.TMFAIL);
        worker.resource.commit(worker.branch(() -> send(worker.session, queue("out"), "next")), true);
        expectRemaining(queue("out"), "next");
    }

    @Case
    void brokerTimesAreSet() throws Exception {
        Session session = session();
        Message message = roundTrip(session, session.createMessage());
        long in = message.getLongProperty("JMSActiveMQBrokerInTime");
        long out = message.getLongProperty("JMSActiveMQBrokerOutTime");
        check(in <= out && Math.abs(message.getJMSTimestamp() - in) < WAIT_MS, "in " + in + ", out " + out);
    }
}
