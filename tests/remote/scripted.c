/* The client against a socket that plays a broker without the extension, and misbehaves on cue. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "remote/fixture.h"

#define WELCOME      "CONNECTED\nversion:1.2\n\n"
#define MESSAGE(ack) "MESSAGE\nsubscription:2\ndestination:/queue/a\nack:" ack "\n\n" ack

/*
 * Waits for a frame that holds `awaited`, and answers. "\n" is a heart-beat, and NULL the end.
 * "CONNECT" drops the socket that there is, and takes the next.
 */
struct cue {
    const char *awaited;
    const char *answer; /* or NULL for none */
};

static int listener;
static pthread_t player;
static struct latch played = LATCH_INIT; /* opened for each cue that came */

static bool await(FILE *input, const char *awaited)
{
    if (strcmp(awaited, "\n") == 0)
        return getc(input) == '\n';
    char *frame = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&frame, &capacity, '\0', input) > 0) {
        found = strstr(frame, awaited) != NULL;
        (void)getc(input); /* the line feed that follows each frame */
    }
    free(frame);
    return found;
}

static void *play(void *script)
{
    FILE *input = NULL;
    for (const struct cue *cue = script; cue->awaited; cue++) {
        if (input && strcmp(cue->awaited, "CONNECT") == 0) {
            (void)fclose(input);
            input = NULL;
        }
        if (!input && !(input = fdopen(accept(listener, NULL, NULL), "r")))
            return NULL;
        if (*cue->awaited && !await(input, cue->awaited))
            break;
        if (cue->answer)
            send(fileno(input), cue->answer, strlen(cue->answer) + 1, MSG_NOSIGNAL);
        latch_open(&played);
    }
    if (input)
        (void)fclose(input);
    return NULL;
}

static void start_playing(const struct cue *script)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(listen(listener, 4), 0);
    ck_assert_int_eq(getsockname(listener, (struct sockaddr *)&address, &size), 0);
    (void)snprintf(broker_uri, sizeof broker_uri, "stomp://127.0.0.1:%d", ntohs(address.sin_port));
    ck_assert_int_eq(pthread_create(&player, NULL, play, (void *)script), 0);
}

static void stop_playing(void)
{
    mr_connection_close(connection);
    pthread_join(player, NULL);
    close(listener);
}

START_TEST(send_without_a_receipt_has_an_unknown_outcome)
{
    static const struct cue script[] = {{"CONNECT", WELCOME}, {"SEND", NULL}, {0}};
    start_playing(script);
    assert_ok(connect_with(_i ? "failover:(" : "", _i ? ")" : ""));
    assert_status(send_text(open_session(MR_ACK_AUTO), "/queue/a", "one"), MR_EUNKNOWN);
}
END_TEST

static mr_status hold_until_three_beats(mr_message *message, void *context)
{
    (void)message, (void)context;
    return latch_wait_for(&played, 6) ? MR_OK : MR_EFAILED;
}

START_TEST(heart_beats_flow_during_a_long_listener)
{
    static const struct cue script[] = {
        {"heart-beat:20,20", "CONNECTED\nversion:1.2\nheart-beat:0,20\n\n"},
        {"SUBSCRIBE", "RECEIPT\nreceipt-id:1\n\n"},
        {"", MESSAGE("a")},
        {"\n", NULL},
        {"\n", NULL},
        {"\n", NULL},
        {"\nid:a\n", NULL},
        {0}};
    start_playing(script);
    assert_ok(connect_with("", "?heartBeat=20ms"));
    assert_ok(mr_listen(open_session(MR_ACK_AUTO), "/queue/a", hold_until_three_beats, NULL, NULL));
    ck_assert(latch_wait_for(&played, 7));
}
END_TEST

START_TEST(silent_broker_is_given_up)
{
    static const struct cue script[] = {
        {"CONNECT", "CONNECTED\nversion:1.2\nheart-beat:10,0\n\n"}, {"never", NULL}, {0}};
    start_playing(script);
    assert_ok(connect_with("", "?heartBeat=10ms"));
    ck_assert(latch_wait(&events[MR_EVENT_LOST]));
}
END_TEST

START_TEST(cumulative_acknowledgement_names_each_message)
{
    static const struct cue script[] = {{"CONNECT", WELCOME},
                                        {"SUBSCRIBE", "RECEIPT\nreceipt-id:1\n\n"},
                                        {"", MESSAGE("a")},
                                        {"", MESSAGE("b")},
                                        {"ACK\nid:a\n\n", NULL},
                                        {"ACK\nid:b\nreceipt:2\n", "RECEIPT\nreceipt-id:2\n\n"},
                                        {"UNSUBSCRIBE\nid:2\n", NULL},
                                        {0}};
    start_playing(script);
    assert_ok(connect_with("", ""));
    mr_session *session = open_session(MR_ACK_CLIENT);
    mr_consumer *consumer = open_consumer(session, "/queue/a"), *refused;
    mr_message *first = take_text(consumer, "a"), *second = take_text(consumer, "b");
    assert_ok(mr_acknowledge(second));
    assert_status(mr_acknowledge(first), MR_ESTALE);
    assert_status(mr_consumer_open(session, "/queue/a?prefetchSize=0", NULL, &refused),
                  MR_EUNSUPPORTED);
    mr_message_release(first);
    mr_message_release(second);
}
END_TEST

START_TEST(consumer_that_the_next_broker_cannot_serve_closes_alone)
{
    static const struct cue script[] = {{"CONNECT", "CONNECTED\nversion:1.2\nmillrace:1\n\n"},
                                        {"SUBSCRIBE", "RECEIPT\nreceipt-id:1\n\n"},
                                        {"SEND", NULL},
                                        {"CONNECT", WELCOME},
                                        {"SEND", "RECEIPT\nreceipt-id:3\n\n"},
                                        {"DISCONNECT", "RECEIPT\nreceipt-id:4\n\n"},
                                        {0}};
    start_playing(script);
    assert_ok(connect_with("failover:(", ")"));
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_consumer *consumer = open_consumer(session, "/queue/a?prefetchSize=0");
    assert_status(send_text(session, "/queue/a", "one"), MR_EUNKNOWN);
    ck_assert(latch_wait(&events[MR_EVENT_ERROR]));
    mr_consumer_close(consumer);
    assert_ok(send_text(session, "/queue/a", "two"));
}
END_TEST

#define LEVEL_2 "CONNECTED\nversion:1.2\nmillrace:1\nmillrace-level:2\n\n"

START_TEST(a_send_is_repeated_only_to_a_broker_that_would_know_it)
{
    static struct cue script[] = {{"CONNECT", LEVEL_2},
                                  {"message-id:ID", NULL},
                                  {"CONNECT", LEVEL_2},
                                  {"message-id:ID", "RECEIPT\nreceipt-id:2\n\n"},
                                  {"DISCONNECT", "RECEIPT\nreceipt-id:3\n\n"},
                                  {0}};
    if (_i)
        script[2].answer = WELCOME, script[3].awaited = "DISCONNECT";
    start_playing(script);
    assert_ok(connect_with("failover:(", ")"));
    assert_status(send_text(open_session(MR_ACK_AUTO), "/queue/a", "one"),
                  _i ? MR_EUNKNOWN : MR_OK);
}
END_TEST

START_TEST(all_that_a_polled_session_has_unconfirmed_is_repeated)
{
    static const struct cue script[] = {
        {"CONNECT", LEVEL_2},
        {"action:credit", "CONTROL\naction:grant\nlimit:99999999\nstanding:99999999\n\n"},
        {"", "RECEIPT\nreceipt-id:1\n\n"},
        {"the last", NULL},
        {"CONNECT", LEVEL_2},
        {"the first", NULL},
        {0}};
    start_playing(script);
    assert_ok(connect_with("failover:(", ")"));
    mr_session *session = open_session(MR_ACK_AUTO);
    int descriptor;
    assert_ok(mr_session_descriptor(session, &descriptor));
    mr_message *message = message_with(0);
    mr_message_set_persistent(message, true);
    static const char beyond_first_credit[5000];
    assert_ok(mr_send_bytes(session, "/queue/a", beyond_first_credit, sizeof beyond_first_credit));
    for (int i = 0; i < 4000; i++) {
        assert_ok(mr_message_set_text(message, i == 0 ? "the first" : i < 3999 ? "x" : "the last"));
        assert_ok(mr_send_async(session, "/queue/a", message, note_completion, &numbers[i]));
    }
    mr_message_release(message);
    ck_assert(latch_wait_for(&played, 6));
}
END_TEST

START_TEST(a_send_that_waits_for_credit_asks_the_next_broker_again)
{
    static const struct cue script[] = {
        {"CONNECT", LEVEL_2},
        {"name:/queue/a", NULL},
        {"CONNECT", LEVEL_2},
        {"name:/queue/a", "ERROR\nreceipt-id:2\nmillrace-status:MR_EFULL\nmessage:full\n\n"},
        {"DISCONNECT", "RECEIPT\nreceipt-id:3\n\n"},
        {0}};
    start_playing(script);
    assert_ok(connect_with("failover:(", ")"));
    static const char body[5000];
    assert_status(mr_send_bytes(open_session(MR_ACK_AUTO), "/queue/a", body, sizeof body),
                  MR_EFULL);
    ck_assert_str_eq(mr_last_error(), "full");
}
END_TEST

#define RUN(number)                                                                                \
    "CONNECTED\nversion:1.2\nmillrace:1\nmillrace-level:2\nmillrace-run:" number "\n\n"

START_TEST(a_send_that_is_not_persistent_is_repeated_only_to_the_same_run)
{
    static struct cue script[] = {{"CONNECT", RUN("1")},
                                  {"message-id:ID", NULL},
                                  {"CONNECT", RUN("1")},
                                  {"message-id:ID", "RECEIPT\nreceipt-id:2\n\n"},
                                  {"DISCONNECT", "RECEIPT\nreceipt-id:3\n\n"},
                                  {0}};
    if (_i)
        script[2].answer = RUN("2"), script[3].awaited = "DISCONNECT";
    start_playing(script);
    assert_ok(connect_with("failover:(", ")"));
    mr_message *message = message_with(1);
    assert_status(mr_send_confirmed(open_session(MR_ACK_AUTO), "/queue/a", message),
                  _i ? MR_EUNKNOWN : MR_OK);
    mr_message_release(message);
}
END_TEST

static mr_status always_fail(mr_message *message, void *counts)
{
    *(unsigned *)counts = *(unsigned *)counts * 10 + mr_message_delivery_count(message);
    return MR_EFAILED;
}

START_TEST(a_failed_message_is_retried_and_then_moved_before_it_is_acknowledged)
{
    static const struct cue script[] = {
        {"CONNECT", WELCOME},
        {"SUBSCRIBE", "RECEIPT\nreceipt-id:1\n\n"},
        {"", "MESSAGE\nsubscription:2\ndestination:/queue/a\ndelivery-count:6\nack:a\n\nbody"},
        {"SEND\ndestination:/queue/ActiveMQ.DLQ\nreceipt:2\noriginal-destination:/queue/a\n",
         "RECEIPT\nreceipt-id:2\n\n"},
        {"ACK\nid:a\n", NULL},
        {0}};
    static unsigned counts;
    start_playing(script);
    assert_ok(connect_with("", ""));
    assert_ok(mr_listen(open_session(MR_ACK_AUTO), "/queue/a", always_fail, &counts, NULL));
    ck_assert(latch_wait_for(&played, 5));
    mr_connection_close(connection);
    connection = NULL;
    ck_assert_uint_eq(counts, 67);
}
END_TEST

START_TEST(request_timeout_bounds_a_consumers_close)
{
    static const struct cue script[] = {
        {"CONNECT", WELCOME}, {"SUBSCRIBE", "RECEIPT\nreceipt-id:1\n\n"}, {"SEND", NULL}, {0}};
    start_playing(script);
    assert_ok(connect_with("", "?requestTimeout=1s"));
    mr_session *session = open_session(MR_ACK_AUTO);
    mr_consumer_close(open_consumer(session, "/queue/a"));
    assert_ok(mr_send_bytes(session, "/queue/a", "", 0));
    ck_assert(latch_wait_for(&played, 3));
}
END_TEST

static const struct {
    const char *answer;
    mr_status status;
    const char *cause;
} bad_welcomes[] = {
    {NULL, MR_ETIMEDOUT, "connectTimeout"},
    {"CONNECTED\n\n", MR_EUNSUPPORTED, "STOMP 1.2"},
    {"ERROR\nmessage:go away\n\n", MR_EFAILED, "go away"},
    {"RECEIPT\n\n", MR_EPROTOCOL, "RECEIPT"},
    {"HTTP/1.1 400 Bad Request\r\n\r\n", MR_EPROTOCOL, "HTTP"},
};

START_TEST(failed_login_names_its_cause)
{
    static struct cue script[] = {{"CONNECT", NULL}, {"never", NULL}, {0}};
    script[0].answer = bad_welcomes[_i].answer;
    start_playing(script);
    assert_status(connect_with("", script[0].answer ? "" : "?connectTimeout=300ms"),
                  bad_welcomes[_i].status);
    ck_assert_msg(strstr(mr_last_error(), bad_welcomes[_i].cause), "%s", mr_last_error());
}
END_TEST

void add_scripted_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "scripted");
    tcase_add_checked_fixture(tests, NULL, stop_playing);
    tcase_add_loop_test(tests, send_without_a_receipt_has_an_unknown_outcome, 0, 2);
    tcase_add_test(tests, heart_beats_flow_during_a_long_listener);
    tcase_add_test(tests, silent_broker_is_given_up);
    tcase_add_test(tests, cumulative_acknowledgement_names_each_message);
    tcase_add_test(tests, consumer_that_the_next_broker_cannot_serve_closes_alone);
    tcase_add_loop_test(tests, a_send_is_repeated_only_to_a_broker_that_would_know_it, 0, 2);
    tcase_add_loop_test(tests, a_send_that_is_not_persistent_is_repeated_only_to_the_same_run, 0,
                        2);
    tcase_add_test(tests, all_that_a_polled_session_has_unconfirmed_is_repeated);
    tcase_add_test(tests, a_send_that_waits_for_credit_asks_the_next_broker_again);
    tcase_add_test(tests, a_failed_message_is_retried_and_then_moved_before_it_is_acknowledged);
    tcase_add_test(tests, request_timeout_bounds_a_consumers_close);
    tcase_add_loop_test(tests, failed_login_names_its_cause, 0,
                        sizeof bad_welcomes / sizeof *bad_welcomes);
}
