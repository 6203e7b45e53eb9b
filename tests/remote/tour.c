/* Uses each feature that any STOMP broker offers, at the given URI, and prints what came. */
#include <millrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PATIENCE = 30000
};

static mr_connection *connection;

static void must(mr_status status)
{
    if (status == MR_OK)
        return;
    (void)fprintf(stderr, "%s: %s\n", mr_status_name(status), mr_last_error());
    _Exit(EXIT_FAILURE);
}

static mr_session *open_session(mr_ack_mode mode)
{
    mr_session *session;
    must(mr_session_open(connection, mode, &session));
    return session;
}

static mr_consumer *open_consumer(mr_session *session, const char *name, const char *selector)
{
    mr_consumer *consumer;
    must(mr_consumer_open(session, name, selector, &consumer));
    return consumer;
}

static void send_text(mr_session *session, const char *destination, const char *text)
{
    mr_message *message;
    must(mr_message_create(&message));
    must(mr_message_set_text(message, text));
    must(mr_message_set_string(message, "word", text));
    must(mr_message_set_persistent(message, true));
    must(mr_send(session, destination, message));
    mr_message_release(message);
}

static mr_status reject(mr_message *message)
{
    return mr_message_reject(message, "unwanted");
}

static void show(const char *step, mr_consumer *consumer, mr_status (*settle)(mr_message *))
{
    mr_message *message;
    must(mr_receive(consumer, PATIENCE, &message));
    printf("%s: %s\n", step, (const char *)mr_message_body(message, NULL));
    if (settle)
        must(settle(message));
    mr_message_release(message);
}

static void use_queues(void)
{
    mr_session *session = open_session(MR_ACK_CLIENT);
    send_text(session, "/queue/tour", "one");
    send_text(session, "/queue/tour", "two");
    send_text(session, "/queue/tour", "three");
    mr_consumer *consumer = open_consumer(session, "/queue/tour?browser=true", "word = 'two'");
    mr_message *none;
    show("browsed", consumer, NULL);
    printf("then: %s\n", mr_status_name(mr_receive(consumer, PATIENCE, &none)));

    consumer = open_consumer(session, "/queue/tour", NULL);
    show("received", consumer, NULL);
    show("acknowledged", consumer, mr_acknowledge);
    mr_consumer_close(consumer);
    show("rejected", open_consumer(session, "/queue/tour", NULL), reject);
    show("dead", open_consumer(session, "/queue/ActiveMQ.DLQ", NULL), mr_acknowledge);
    mr_session_close(session);
}

static void use_transactions(void)
{
    mr_session *session = open_session(MR_ACK_TRANSACTED);
    send_text(session, "/queue/tour", "dropped");
    must(mr_rollback(session));
    send_text(session, "/queue/tour", "kept");
    must(mr_commit(session));
    show("committed", open_consumer(session, "/queue/tour", NULL), NULL);
    must(mr_commit(session));
    mr_session_close(session);
}

/* ActiveMQ drops a message that is not persistent on a NACK. */
static void use_failures(void)
{
    mr_session *transacted = open_session(MR_ACK_TRANSACTED);
    mr_session *session = open_session(MR_ACK_INDIVIDUAL);
    must(mr_send_bytes(session, "/queue/tour", "fragile", strlen("fragile")));
    mr_consumer *consumer = open_consumer(transacted, "/queue/tour", NULL);
    show("rolled back", consumer, NULL);
    must(mr_rollback(transacted));
    show("retried", consumer, NULL);
    must(mr_commit(transacted));
    mr_session_close(transacted);

    must(mr_send_bytes(session, "/queue/tour", "unwanted", strlen("unwanted")));
    show("rejected", open_consumer(session, "/queue/tour", NULL), reject);
    show("dead", open_consumer(session, "/queue/ActiveMQ.DLQ", NULL), mr_acknowledge);
    mr_session_close(session);
}

static void use_a_durable_subscription(void)
{
    mr_session *session = open_session(MR_ACK_INDIVIDUAL);
    mr_consumer_close(open_consumer(session, "/topic/tour?durableName=d", NULL));
    send_text(session, "/topic/tour", "missed");
    mr_consumer *consumer = open_consumer(session, "/topic/tour?durableName=d", NULL);
    show("durable", consumer, mr_acknowledge);
    mr_consumer_close(consumer);
    must(mr_delete_durable(session, "d"));
}

int main(int argc, char **argv)
{
    must(mr_connect(argc > 1 ? argv[1] : NULL, &connection));
    use_queues();
    use_transactions();
    use_failures();
    use_a_durable_subscription();
    mr_connection_close(connection);
    return EXIT_SUCCESS;
}
