#include "remote/fixture.h"

#include <stdio.h>

#include "support/folder.h"

mr_settings *settings;
char broker_uri[64];
mr_connection *connection;
struct latch events[] = {LATCH_INIT, LATCH_INIT, LATCH_INIT, LATCH_INIT};

static mr_broker *broker;
static char *folder;

void set_up(void)
{
    folder = folder_create();
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "data", folder));
    assert_ok(mr_settings_set_destination(settings, "queue.>", "redeliveryStrategy", "fixed"));
    assert_ok(mr_settings_set_destination(settings, "queue.>", "redeliveryDelay", "0"));
    strcpy(broker_uri, "stomp://127.0.0.1:0"); /* NOLINT(clang-analyzer-security.*) */
}

void tear_down(void)
{
    mr_connection_close(connection);
    stop_broker();
    mr_settings_destroy(settings);
    folder_remove(folder);
}

void start_broker(void)
{
    assert_ok(mr_settings_set(settings, "listen", broker_uri));
    assert_ok(mr_broker_start("remote", settings, &broker));
    assert_ok(mr_broker_uri(broker, 0, broker_uri, sizeof broker_uri));
}

void stop_broker(void)
{
    mr_broker_stop(broker);
    broker = NULL;
}

static void count_event(mr_event event, mr_status status, const char *reason, void *context)
{
    (void)status, (void)reason, (void)context;
    latch_open(&events[event]);
}

mr_status connect_with(const char *before, const char *after)
{
    char uri[256];
    (void)snprintf(uri, sizeof uri, "%s%s%s", before, broker_uri, after);
    mr_status status = mr_connect(uri, &connection);
    if (status == MR_OK)
        mr_connection_set_handler(connection, count_event, NULL);
    return status;
}

mr_session *open_session(mr_ack_mode mode)
{
    mr_session *session;
    assert_ok(mr_session_open(connection, mode, &session));
    return session;
}

mr_consumer *open_consumer(mr_session *session, const char *destination)
{
    mr_consumer *consumer;
    assert_ok(mr_consumer_open(session, destination, NULL, &consumer));
    return consumer;
}

mr_status send_text(mr_session *session, const char *destination, const char *text)
{
    mr_message *message;
    mr_status status = mr_message_create(&message);
    if (status != MR_OK)
        return status;
    mr_message_set_text(message, text);
    mr_message_set_persistent(message, true);
    status = mr_send(session, destination, message);
    mr_message_release(message);
    return status;
}

mr_message *take_text(mr_consumer *consumer, const char *text)
{
    mr_message *message;
    assert_ok(mr_receive(consumer, MR_FOREVER, &message));
    ck_assert_str_eq(mr_message_body(message, NULL), text);
    return message;
}

void expect_text(mr_consumer *consumer, const char *text)
{
    mr_message_release(take_text(consumer, text));
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("remote");
    add_feature_tests(suite);
    add_failover_tests(suite);
    add_scripted_tests(suite);
    return suite;
}
