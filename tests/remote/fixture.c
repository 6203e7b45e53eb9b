#include "remote/fixture.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "support/folder.h"
#include "support/port.h"

mr_settings *settings;
char broker_uri[64];
mr_connection *connection;
struct latch events[] = {LATCH_INIT, LATCH_INIT, LATCH_INIT, LATCH_INIT};

struct completions completions = {.came = LATCH_INIT};
int numbers[MOST_COMPLETIONS];

mr_broker *broker;
static char *folder;
static int port_holder;

void set_up(void)
{
    folder = folder_create();
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "data", folder));
    assert_ok(mr_settings_set_destination(settings, "queue.>", "redeliveryStrategy", "fixed"));
    assert_ok(mr_settings_set_destination(settings, "queue.>", "redeliveryDelay", "0"));
    int port;
    port_holder = port_reserve(&port);
    (void)snprintf(broker_uri, sizeof broker_uri, "stomp://127.0.0.1:%d", port);
    assert_ok(mr_settings_set(settings, "listen", broker_uri));
}

void tear_down(void)
{
    mr_connection_close(connection);
    stop_broker();
    close(port_holder);
    mr_settings_destroy(settings);
    folder_remove(folder);
}

void start_broker(void)
{
    assert_ok(mr_broker_start("remote", settings, &broker));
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

mr_connection *connect_again(int mode)
{
    char uri[256];
    if (mode < FIRST_NETWORK_MODE)
        (void)snprintf(
            uri, sizeof uri, "vm://remote?async=%s&dispatchAsync=%s&optimizedDispatch=%s",
            mode & 1 ? "false" : "true", mode & 2 ? "false" : "true", mode & 4 ? "true" : "false");
    else if (mode < CONNECTION_MODES - 1)
        (void)snprintf(uri, sizeof uri, "%s?optimizedDispatch=%s", broker_uri,
                       mode & 1 ? "true" : "false");
    else
        (void)snprintf(uri, sizeof uri, "failover:(%s)", broker_uri);
    mr_connection *made;
    assert_ok(mr_connect(uri, &made));
    return made;
}

void connect_in(int mode)
{
    start_broker();
    connection = connect_again(mode);
    mr_connection_set_handler(connection, count_event, NULL);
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

mr_message *message_with(int number)
{
    mr_message *message;
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_body(message, &number, sizeof number));
    return message;
}

int number_in(const mr_message *message)
{
    int number;
    memcpy(&number, mr_message_body(message, NULL), sizeof number);
    return number;
}

void send_numbers(mr_session *session, const char *destination, int first, int count)
{
    for (int number = first; number < first + count; number++)
        assert_ok(mr_send_bytes(session, destination, &number, sizeof number));
}

bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

void note_completion(mr_status status, const char *message_id, void *context)
{
    long index = latch_count(&completions.came);
    completions.contexts[index] = *(const int *)context;
    completions.statuses[index] = status;
    completions.thread = pthread_self();
    if (index == 0 && message_id)
        (void)snprintf(completions.first_id, sizeof completions.first_id, "%s", message_id);
    if (status != MR_OK)
        (void)snprintf(completions.last_error, sizeof completions.last_error, "%s",
                       mr_last_error());
    latch_open(&completions.came);
}

void expect_completions(int count, mr_status status)
{
    ck_assert_int_eq(latch_count(&completions.came), count);
    for (int i = 0; i < count; i++) {
        if (completions.contexts[i] != i || completions.statuses[i] != status)
            ck_abort_msg("completion %d was for %d, with %s (%s)", i, completions.contexts[i],
                         mr_status_name(completions.statuses[i]), completions.last_error);
    }
}

TCase *mode_case(Suite *suite, const char *name)
{
    TCase *tcase = test_case(suite, name);
    tcase_add_checked_fixture(tcase, set_up, tear_down);
    return tcase;
}

Suite *test_suite(void)
{
    for (int i = 0; i < MOST_COMPLETIONS; i++)
        numbers[i] = i;
    Suite *suite = suite_create("remote");
    add_feature_tests(suite);
    add_completion_tests(suite);
    add_drain_tests(suite);
    add_loop_tests(suite);
    add_failover_tests(suite);
    add_scripted_tests(suite);
    add_takeover_tests(suite);
    add_turn_tests(suite);
    add_crowd_tests(suite);
    return suite;
}
