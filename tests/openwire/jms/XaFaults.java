import java.util.concurrent.*;
import javax.jms.*;
import javax.transaction.xa.XAException;
import javax.transaction.xa.Xid;

/** XA when a send fails, a socket breaks or the broker is killed. These cases run one at a time. */
class XaFaults extends XaFixture {
    private Relay relay;

    private Worker failover() throws Exception {
        resources.push(relay = new Relay());
        return new Worker("failover:(tcp://" + HOST + ":" + relay.port() + ")?maxReconnectDelay=100&" + NO_REDELIVERY_DELAY);
    }

    @Case
    void refusedSendRollsTheBranchBack() throws Exception {
        Worker worker = new Worker(tcp("wireFormat.maxFrameSizeEnabled=false"));
        Xid xid = worker.branch(() -> send(worker.session, queue("out"), "small", "x".repeat(2 << 20)));
        fails(XAException.XA_RBROLLBACK, () -> worker.resource.prepare(xid));
        expectRemaining(queue("out"));
    }

    @Case
    void durableSubscriptionKeepsBothSidesOfAPreparedBranch() throws Exception {
        String uri = tcp("jms.clientID=" + unique("client"));
        Worker worker = new Worker(uri);
        MessageConsumer subscriber = worker.session.createDurableSubscriber(topic("t"), "sub");
        Session plain = session(connectDoomed(tcp()), Session.AUTO_ACKNOWLEDGE);
        send(plain, topic("t"), "taken", "left");
        Xid xid = worker.prepare(worker.branch(() -> {
            expect(subscriber, "taken");
            send(worker.session, topic("t"), "published");
        }));

        Runner.restartBroker();
        MessageConsumer again = session("jms.clientID=" + unique("client")).createDurableSubscriber(topic("t"), "sub");
        expect(again, "left");
        new Worker().resource.commit(xid, false);
        expect(again, "published");
    }

    @Case
    void replayOfAPreparedBranchAddsNothing() throws Exception {
        Worker worker = failover();
        worker.resource.commit(worker.branch(() -> send(worker.session, queue("in"), "a")), true);
        Xid xid = worker.prepare(worker.move(worker.session.createConsumer(queue("in")), "a"));
        Runner.restartBroker();
        worker.resource.commit(xid, false);
        worker.connection.close();
        expectRemaining(queue("in"));
        expectRemaining(queue("out"), "a");
    }

    @Case
    void replayWithoutItsAcknowledgementsIsRolledBack() throws Exception {
        Worker worker = failover();
        worker.resource.commit(worker.branch(() -> send(worker.session, queue("in"), "a")), true);
        Xid xid = worker.move(worker.session.createConsumer(queue("in")), "a");
        Runner.restartBroker();
        fails(XAException.XA_RBROLLBACK, () -> worker.resource.prepare(xid));
        worker.connection.close();
        expectRemaining(queue("in"), "a");
        expectRemaining(queue("out"));
    }

    @Case
    void replayOfSendsAloneCommits() throws Exception {
        Worker worker = failover();
        Xid xid = worker.branch(() -> send(worker.session, queue("out"), "a"));
        relay.cut();
        worker.resource.commit(worker.prepare(xid), false);
        expectRemaining(queue("out"), "a");
    }

    private void commitUnheard(Action interruption) throws Exception {
        Worker worker = failover();
        Xid xid = worker.prepare(worker.branch(() -> send(worker.session, queue("out"), "once")));
        relay.deafen();
        FutureTask<Void> commit = new FutureTask<>(() -> {
            worker.resource.commit(xid, false);
            return null;
        });
        new Thread(commit).start();
        Connection witness = connect();
        expect(session(witness, Session.CLIENT_ACKNOWLEDGE).createConsumer(queue("out")), "once");
        witness.close();
        interruption.run();
        commit.get(WAIT_MS, TimeUnit.MILLISECONDS);
        expectRemaining(queue("out"), "once");
    }

    @Case
    void commitRepeatedAfterAReconnectSucceedsOnce() throws Exception {
        commitUnheard(() -> relay.cut());
    }

    @Case
    void commitRepeatedAfterARestartSucceedsOnce() throws Exception {
        commitUnheard(Runner::restartBroker);
    }
}
