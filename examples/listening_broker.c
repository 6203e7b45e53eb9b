/*
 * An embedded broker that network clients can reach too. It prints where it listens, and then each
 * message that arrives on /queue/inbox, until one says "stop".
 *
 *     listening_broker stomp://127.0.0.1:61613
 */
#include <millrace.h>
#include <stdio.h>
#include <string.h>

static mr_status start(const char *uri, mr_broker **broker)
{
    mr_settings *settings = NULL;
    mr_status status = mr_settings_create(&settings);
    if (status == MR_OK)
        status = mr_settings_set(settings, "memoryLimit", "64MiB");
    if (status == MR_OK)
        status = mr_settings_set_pool(settings, "default", "corePoolSize", "2");
    if (status == MR_OK)
        status = mr_settings_add_listener(settings, uri);
    if (status == MR_OK)
        status = mr_broker_start("office", settings, broker);
    mr_settings_destroy(settings);
    return status;
}

static mr_status print_inbox(mr_connection *connection)
{
    mr_session *session = NULL;
    mr_consumer *consumer = NULL;
    mr_status status = mr_session_open(connection, MR_ACK_AUTO, &session);
    if (status == MR_OK)
        status = mr_consumer_open(session, "/queue/inbox", NULL, &consumer);

    for (bool stop = false; status == MR_OK && !stop;) {
        mr_message *message;
        status = mr_receive(consumer, MR_FOREVER, &message);
        if (status == MR_OK) {
            const char *body = mr_message_body(message, NULL);
            printf("received %s\n", body);
            stop = strcmp(body, "stop") == 0;
            mr_message_release(message);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    mr_broker *broker = NULL;
    mr_connection *connection = NULL;
    char uri[256];
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    mr_status status = start(argc > 1 ? argv[1] : "stomp://127.0.0.1:0", &broker);
    if (status == MR_OK)
        status = mr_broker_uri(broker, 0, uri, sizeof uri);
    if (status == MR_OK) {
        printf("listening on %s\n", uri);
        status = mr_connect("vm://office?create=false", &connection);
    }
    if (status == MR_OK)
        status = print_inbox(connection);

    if (status != MR_OK)
        (void)fprintf(stderr, "listening_broker: %s\n", mr_last_error());
    mr_connection_close(connection);
    mr_broker_stop(broker);
    return status != MR_OK;
}
