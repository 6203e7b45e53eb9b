import java.io.File;
import java.util.List;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;

/** Debian's ActiveMQ on loopback: ActiveMQPeer STOMP_PORT OPENWIRE_PORT DIR tuned|plain */
public class ActiveMQPeer {
    public static void main(String[] args) throws Exception {
        boolean tuned = args[3].equals("tuned");

        BrokerService broker = new BrokerService();
        broker.setBrokerName("peer");
        broker.setUseJmx(false);
        broker.setDataDirectoryFile(new File(args[2]));
        broker.getSystemUsage().getMemoryUsage().setLimit(512L << 20);
        broker.getSystemUsage().getStoreUsage().setLimit(8L << 30);
        broker.getSystemUsage().getTempUsage().setLimit(8L << 30);
        if (tuned) {
            PolicyEntry policy = new PolicyEntry();
            policy.setOptimizedDispatch(true);
            policy.setEnableAudit(false);
            PolicyMap policies = new PolicyMap();
            policies.setDefaultEntry(policy);
            broker.setDestinationPolicy(policies);
            broker.setAdvisorySupport(false);
        }
        String options = "?transport.tcpNoDelay=true&transport.reuseAddress=true";
        for (String uri : List.of("stomp://127.0.0.1:" + args[0], "tcp://127.0.0.1:" + args[1])) {
            broker.addConnector(uri + options);
        }
        broker.start();
        broker.waitUntilStopped();
    }
}
