import java.util.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ScheduledMessage;

/**
 * Histories, pending limits, scheduled jobs, and the rules for browsers, groups and noLocal.
 *
 * <p>These cases need the settings in stomp_cases_policies.py, and also pass on ActiveMQ 5.17.2 with
 * the same policies.
 */
class Policies extends Fixture {
    @Case
    void retroactiveConsumerStartsWithTheLatest() throws Exception {
        Session session = session("jms.useRetroactiveConsumer=true", "jms.alwaysSyncSend=true");
        Topic topic = session.createTopic("latest." + unique("t"));
        send(session, topic, "a", "b", "c", "d");
        expect(session.createConsumer(topic), "b", "c", "d");
    }

    @Case
    void consumerLowersItsPendingLimit() throws Exception {
        Session session = session(Session.CLIENT_ACKNOWLEDGE, "jms.prefetchPolicy.topicPrefetch=1",
                "jms.prefetchPolicy.maximumPendingMessageLimit=1", "jms.dispatchAsync=false");
        Topic topic = session.createTopic("prices." + unique("t"));
        MessageConsumer consumer = session.createConsumer(topic);
        send(session("jms.alwaysSyncSend=true"), topic, "a", "b", "c", "d", "e");
        expect(consumer, "a", "e");
    }

    @Case
    void browserListsPrefetchedMessages() throws Exception {
        Session session = session();
        session().createConsumer(queue("q"));
        send(session, queue("q"), numbered(20));
        equal("browsed", numbered(20), browse(session.createBrowser(queue("q"))));
    }

    @Case
    void newGroupsGoToTheConsumerWithTheFewest() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(queue("q"));
        for (List<String> groups : List.of(List.of("a", "b", "c"), List.of("d", "e", "f"))) {
            MessageConsumer consumer = session.createConsumer(queue("q"));
            for (String group : groups) {
                producer.send(message(session, group, Map.of("JMSXGroupID", group)));
            }
            expect(consumer, groups);
        }
    }

    @Case
    void durableNoLocalIsByConnection() throws Exception {
        for (String step : List.of("subscribe", "publish", "resume")) {
            Connection connection = connect("jms.clientID=" + unique("client"));
            Session session = session(connection, Session.AUTO_ACKNOWLEDGE);
            MessageConsumer consumer = step.equals("publish") ? null : session.createDurableSubscriber(topic("t"), "all", null, true);
            send(session, topic("t"), step);
            if (step.equals("resume")) {
                expect(consumer, "publish");
            }
            connection.close();
        }
    }

    @Case
    void selectorConvertsStringsOnRequest() throws Exception {
        Session session = session();
        MessageConsumer consumer = session.createConsumer(topic("t"), "convert_string_expressions:size > 9 AND code = '7'");
        MessageProducer producer = session.createProducer(topic("t"));
        producer.send(message(session, "small", Map.of("size", "9", "code", 7)));
        producer.send(message(session, "large", Map.of("size", "10", "code", 7)));
        expect(consumer, "large");
    }

    @Case
    void cronJobIsListedAndRemoved() throws Exception {
        Session session = session();
        session.createProducer(queue("q")).send(message(session, "yearly",
                Map.of(ScheduledMessage.AMQ_SCHEDULED_CRON, "0 0 1 7 *", "scene", unique("job"))));
        MessageProducer scheduler = session.createProducer(session.createTopic(ScheduledMessage.AMQ_SCHEDULER_MANAGEMENT_DESTINATION));
        Queue replyTo = session.createTemporaryQueue();
        MessageConsumer replies = session.createConsumer(replyTo, "scene = '" + unique("job") + "'");
        Message browse = message(session, "", Map.of(ScheduledMessage.AMQ_SCHEDULER_ACTION, ScheduledMessage.AMQ_SCHEDULER_ACTION_BROWSE));
        browse.setJMSReplyTo(replyTo);
        scheduler.send(browse);
        String job = expect(replies, "yearly").getStringProperty(ScheduledMessage.AMQ_SCHEDULED_ID);

        scheduler.send(message(session, "", Map.of(ScheduledMessage.AMQ_SCHEDULER_ACTION,
                ScheduledMessage.AMQ_SCHEDULER_ACTION_REMOVE, ScheduledMessage.AMQ_SCHEDULED_ID, job)));
        scheduler.send(browse);
        expectNothing(replies);
    }
}
