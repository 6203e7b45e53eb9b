/*
 * An embedded broker against a client that needs no JVM: what the Java client cannot be made to
 * send, the C API's side of things, and the adapter's threads under the sanitizers.
 */
#include <millrace.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "broker/auth/password.h"
#include "client.h"
#include "topics.h"

enum {
    WINDOW_OVERHEAD = 1024,
    QUEUE_LIMIT = 64 * 1024
};

static const char filler[QUEUE_LIMIT] = {0};
static mr_broker *broker;
static int port;
static struct client alice, bob;

static mr_settings *make_settings(void)
{
    mr_settings *settings;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_add_listener(settings, "tcp://127.0.0.1:0"));
    assert_ok(mr_settings_set(settings, "maxWaitingSize", "128KiB"));
    assert_ok(mr_settings_set_destination(settings, "queue.small", "memoryLimit", "64KiB"));
    return settings;
}

static void set_up(void)
{
    mr_settings *settings = make_settings();
    assert_ok(mr_broker_start("openwire", settings, &broker));
    mr_settings_destroy(settings);

    char uri[100];
    assert_ok(mr_broker_uri(broker, 0, uri, sizeof uri));
    port = (int)strtol(strrchr(uri, ':') + 1, NULL, 10);
    client_open(&alice, port, "ID:alice");
    client_open(&bob, port, "ID:bob");
    client_log_in(&bob);
}

static void tear_down(void)
{
    mr_broker_stop(broker);
    client_close(&alice);
    client_close(&bob);
}

static void send_text(struct client *client, const char *queue, struct mr_text text)
{
    struct mr_ow_message message = client_text(client, queue, text);
    client_write(client, &message.head);
}

/* Returns once the broker has acted on all that the client wrote before. */
static void synchronize(struct client *client)
{
    client_request(client, &(struct mr_ow_head){.type = MR_OW_SESSION_INFO});
}

static void expect_hang_up(struct client *client, const char *words)
{
    assert_mentions(client_expect(client, MR_OW_CONNECTION_ERROR)->response.error.message, words);
    client_expect_end(client);
}

START_TEST(emoji_pass_between_jms_and_the_c_api)
{
    mr_connection *connection;
    mr_session *session;
    mr_consumer *consumer;
    mr_message *message;
    assert_ok(mr_connect("vm://openwire", &connection));
    assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
    assert_ok(mr_consumer_open(session, "/queue/to-c", NULL, &consumer));

    struct mr_ow_message sent = client_text(&bob, "to-c", MR_TEXT("\xC0\x80" MODIFIED_GRIN));
    sent.properties = MR_TEXT("\0\0\0\1\0\1p\x09\0\6" MODIFIED_GRIN);
    client_write(&bob, &sent.head);
    assert_ok(mr_receive(consumer, -1, &message));
    struct mr_text body;
    body.data = mr_message_body(message, &body.size);
    assert_text(body, MR_TEXT("\0" GRIN));
    const char *property;
    assert_ok(mr_message_get_string(message, "p", &property));
    ck_assert_str_eq(property, GRIN);
    ck_assert_str_eq(mr_message_header(message, MR_HEADER_ID), "ID:bob:1:1:1");
    mr_message_release(message);

    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_text(message, GRIN));
    assert_ok(mr_message_set_header(message, MR_HEADER_CORRELATION_ID, GRIN));
    assert_ok(mr_send(session, "/queue/to-jms", message));
    mr_message_release(message);
    client_subscribe(&bob, "to-jms", 1);
    assert_text(client_receive(&bob), MR_TEXT(MODIFIED_GRIN));
    assert_text(bob.got.message_dispatch.message.correlation_id, MR_TEXT(GRIN));
    mr_connection_close(connection);
}
END_TEST

START_TEST(other_protocol_is_told_so)
{
    client_write_bytes(&alice, MR_TEXT("CONNECT\n\n\0"));
    expect_hang_up(&alice, "speaks OpenWire");
    synchronize(&bob);
}
END_TEST

START_TEST(old_version_is_refused_by_number)
{
    client_offer(&alice, 8, (struct mr_text){0});
    expect_hang_up(&alice, "version 8");
}
END_TEST

START_TEST(nothing_is_served_before_the_login)
{
    client_offer(&alice, 13, (struct mr_text){0});
    client_expect(&alice, MR_OW_BROKER_INFO);
    send_text(&alice, "q", MR_TEXT("early"));
    assert_mentions(client_expect(&alice, MR_OW_CONNECTION_ERROR)->response.error.message,
                    "not logged in");
    client_write_bytes(&alice, MR_TEXT("\0\x10\0\0"));
    expect_hang_up(&alice, "maxLoginFrameSize");

    client_subscribe(&bob, "q", 1);
    send_text(&bob, "q", MR_TEXT("first"));
    assert_text(client_receive(&bob), MR_TEXT("first"));
}
END_TEST

START_TEST(damaged_frame_ends_the_connection_and_returns_its_messages)
{
    client_log_in(&alice);
    client_subscribe(&alice, "q", 1);
    send_text(&bob, "q", MR_TEXT("held"));
    client_receive(&alice);
    client_write_bytes(&alice, MR_TEXT("\0\0\0\3\x16\0\0"));
    expect_hang_up(&alice, "past the end");

    client_subscribe(&bob, "q", 1);
    assert_text(client_receive(&bob), MR_TEXT("held"));
    ck_assert_int_eq(bob.got.message_dispatch.redelivery_counter, 1);
}
END_TEST

START_TEST(frame_may_arrive_a_byte_at_a_time)
{
    client_subscribe(&bob, "q", 1);
    client_log_in(&alice);
    struct mr_buffer frame = {0};
    struct mr_ow_message message = client_text(&alice, "q", MR_TEXT("slow"));
    mr_ow_encode(&message.head, MR_OW_NEWEST_VERSION, &frame, NULL);
    for (size_t i = 0; i < frame.size; i++) {
        synchronize(&bob);
        client_write_bytes(&alice, (struct mr_text){frame.data + i, 1});
    }
    mr_buffer_free(&frame);
    assert_text(client_receive(&bob), MR_TEXT("slow"));
}
END_TEST

START_TEST(keep_alives_are_sent_and_answered)
{
    client_write(&bob, &(struct mr_ow_head){MR_OW_KEEP_ALIVE_INFO, .response_required = true});
    ck_assert(!client_expect(&bob, MR_OW_KEEP_ALIVE_INFO)->head.response_required);
    synchronize(&bob);

    /* 30 ms, of which the first check waits 10 s. */
    client_offer(&alice, 12,
                 MR_TEXT("\0\0\0\2\0\x15MaxInactivityDuration\6\0\0\0\0\0\0\0\x1E"
                         "\0\x20MaxInactivityDurationInitalDelay\6\0\0\0\0\0\0\x27\x10"));
    client_expect(&alice, MR_OW_BROKER_INFO);
    for (int i = 0; i < 10; i++)
        client_expect(&alice, MR_OW_KEEP_ALIVE_INFO);
}
END_TEST

START_TEST(silent_client_is_dropped)
{
    client_offer(&alice, 12, MR_TEXT("\0\0\0\1\0\x15MaxInactivityDuration\6\0\0\0\0\0\0\0\x1E"));
    client_expect(&alice, MR_OW_BROKER_INFO);
    while (client_read(&alice) == MR_OW_KEEP_ALIVE_INFO)
        continue;
    ck_assert_int_eq(alice.got.head.type, MR_OW_CONNECTION_ERROR);
    client_expect_end(&alice);
}
END_TEST

START_TEST(full_queue_holds_the_window_back)
{
    struct mr_ow_producer_info info = {.head.type = MR_OW_PRODUCER_INFO,
                                       .producer = client_id(&bob, MR_OW_PRODUCER_ID),
                                       .window_size = 1};
    client_request(&bob, &info.head);
    struct mr_ow_message message =
        client_text(&bob, "small", (struct mr_text){filler, QUEUE_LIMIT});
    message.head.type = MR_OW_BYTES_MESSAGE;
    message.content.counted = false;
    client_write(&bob, &message.head);
    ck_assert_int_eq(client_expect(&bob, MR_OW_PRODUCER_ACK)->producer_ack.size,
                     WINDOW_OVERHEAD + QUEUE_LIMIT);
    send_text(&bob, "small", MR_TEXT("waits"));
    synchronize(&bob); /* and no ProducerAck comes first */

    client_log_in(&alice);
    client_subscribe(&alice, "small", 1);
    client_expect(&alice, MR_OW_MESSAGE_DISPATCH);
    struct mr_ow_message_ack ack = client_ack(&alice, MR_OW_ACK_STANDARD);
    client_write(&alice, &ack.head);
    ck_assert_int_eq(client_expect(&bob, MR_OW_PRODUCER_ACK)->producer_ack.size,
                     WINDOW_OVERHEAD + 4 + 5);
}
END_TEST

static void *write_flood(void *frames)
{
    struct mr_text bytes = mr_buffer_text(frames);
    send(bob.socket, bytes.data, bytes.size, MSG_NOSIGNAL);
    return NULL;
}

START_TEST(producer_without_a_window_is_slowed_and_loses_nothing)
{
    static char text[8000];
    memset(text, 'x', sizeof text);
    struct mr_buffer frames = {0};
    while (bob.last_message < 400) {
        struct mr_ow_message message =
            client_text(&bob, "small", (struct mr_text){text, sizeof text});
        mr_ow_encode(&message.head, MR_OW_NEWEST_VERSION, &frames, NULL);
    }
    pthread_t producer;
    ck_assert_int_eq(pthread_create(&producer, NULL, write_flood, &frames), 0);

    client_log_in(&alice);
    client_subscribe(&alice, "small", 2);
    for (int64_t i = 1; i <= bob.last_message; i++) {
        assert_text(client_receive(&alice), ((struct mr_text){text, sizeof text}));
        ck_assert_int_eq(alice.got.message_dispatch.message.id.sequence, i);
        struct mr_ow_message_ack ack = client_ack(&alice, MR_OW_ACK_STANDARD);
        client_write(&alice, &ack.head);
    }
    pthread_join(producer, NULL);
    mr_buffer_free(&frames);
    synchronize(&bob);
}
END_TEST

static void transact(uint8_t operation, bool waits)
{
    struct mr_ow_transaction_info info = {.head = {MR_OW_TRANSACTION_INFO, waits},
                                          .transaction.type = MR_OW_LOCAL_TRANSACTION_ID,
                                          .operation = operation};
    client_write(&bob, &info.head);
}

START_TEST(stale_acknowledgement_fails_only_a_commit)
{
    client_subscribe(&bob, "q", 1);
    struct mr_ow_message_ack ack = {.head.type = MR_OW_MESSAGE_ACK,
                                    .consumer = client_id(&bob, MR_OW_CONSUMER_ID),
                                    .last = client_text(&bob, "q", MR_TEXT("unsent")).id,
                                    .ack_type = MR_OW_ACK_STANDARD};
    client_write(&bob, &ack.head);
    synchronize(&bob);

    transact(MR_OW_BEGIN, false);
    struct mr_ow_message message = client_text(&bob, "q", MR_TEXT("dropped"));
    message.transaction.type = ack.transaction.type = MR_OW_LOCAL_TRANSACTION_ID;
    client_write(&bob, &message.head);
    client_write(&bob, &ack.head);
    transact(MR_OW_COMMIT, true);
    assert_text(client_expect(&bob, MR_OW_EXCEPTION_RESPONSE)->response.error.class_name,
                MR_TEXT("javax.jms.TransactionRolledBackException"));
    send_text(&bob, "q", MR_TEXT("next"));
    assert_text(client_receive(&bob), MR_TEXT("next"));
}
END_TEST

static void reconnect_bob(void)
{
    int32_t last_command = bob.last_command;
    client_close(&bob);
    client_open(&bob, port, "ID:bob");
    client_offer(&bob, MR_OW_NEWEST_VERSION, (struct mr_text){0});
    client_expect(&bob, MR_OW_BROKER_INFO);
    bob.last_command = last_command;
    union mr_ow_command login = {
        .connection_info = {.head.type = MR_OW_CONNECTION_INFO,
                            .connection = client_id(&bob, MR_OW_CONNECTION_ID),
                            .reconnects = true}};
    client_request(&bob, &login.head);
}

/* The client numbers an acknowledgement that it drops while it is away, which leaves a gap. */
START_TEST(replayed_transaction_commits_only_with_its_acknowledgement)
{
    bool loses_acknowledgement = _i;
    reconnect_bob();
    client_subscribe(&bob, "orders", 1);
    send_text(&bob, "orders", MR_TEXT("order"));
    assert_text(client_receive(&bob), MR_TEXT("order"));
    struct mr_ow_message_ack ack = client_ack(&bob, MR_OW_ACK_STANDARD);

    transact(MR_OW_BEGIN, false);
    struct mr_ow_message invoice = client_text(&bob, "invoices", MR_TEXT("invoice"));
    invoice.transaction.type = ack.transaction.type = MR_OW_LOCAL_TRANSACTION_ID;
    client_write(&bob, &invoice.head);
    bob.last_command++;
    if (!loses_acknowledgement)
        client_write(&bob, &ack.head);
    transact(MR_OW_COMMIT, true);
    client_expect(&bob, loses_acknowledgement ? MR_OW_EXCEPTION_RESPONSE : MR_OW_RESPONSE);

    client_log_in(&alice);
    send_text(&alice, "invoices", MR_TEXT("end"));
    client_subscribe(&alice, "invoices", 1);
    assert_text(client_receive(&alice),
                loses_acknowledgement ? MR_TEXT("end") : MR_TEXT("invoice"));
}
END_TEST

START_TEST(reconnect_evicts_the_old_socket_and_a_repeated_send_is_dropped)
{
    struct mr_ow_message message = client_text(&bob, "q", MR_TEXT("once"));
    client_request(&bob, &message.head);
    alice.name = bob.name;
    alice.last_message = bob.last_message;
    client_log_in(&alice);
    client_expect_end(&bob);

    union mr_ow_command replayed = {.response.head.type = MR_OW_RESPONSE};
    client_write(&alice, &replayed.head);
    client_request(&alice, &message.head);
    send_text(&alice, "q", MR_TEXT("next"));
    client_subscribe(&alice, "q", 10);
    assert_text(client_receive(&alice), MR_TEXT("once"));
    assert_text(client_receive(&alice), MR_TEXT("next"));
}
END_TEST

START_TEST(failed_subscription_leaves_its_id_free)
{
    struct mr_ow_consumer_info info = {.head = {MR_OW_CONSUMER_INFO, .response_required = true},
                                       .consumer = client_id(&bob, MR_OW_CONSUMER_ID),
                                       .destination = {MR_OW_QUEUE, MR_TEXT("q")},
                                       .selector = MR_TEXT("size >")};
    client_write(&bob, &info.head);
    assert_text(client_expect(&bob, MR_OW_EXCEPTION_RESPONSE)->response.error.class_name,
                MR_TEXT("javax.jms.InvalidSelectorException"));
    client_subscribe(&bob, "q", 1);
    send_text(&bob, "q", MR_TEXT("a"));
    assert_text(client_receive(&bob), MR_TEXT("a"));
}
END_TEST

static void append_frame(struct mr_buffer *frames, const struct mr_ow_head *command)
{
    mr_ow_encode(command, MR_OW_NEWEST_VERSION, frames, NULL);
}

static void append_text(struct mr_buffer *frames, const char *queue, int number)
{
    char text = (char)('A' + number);
    struct mr_ow_message message = client_text(&bob, queue, (struct mr_text){&text, 1});
    append_frame(frames, &message.head);
}

static void write_at_once(struct mr_buffer *frames)
{
    client_write_bytes(&bob, mr_buffer_text(frames));
    mr_buffer_free(frames);
}

static void expect_text(struct client *client, int number)
{
    char text = (char)('A' + number);
    assert_text(client_receive(client), ((struct mr_text){&text, 1}));
}

START_TEST(sends_of_one_read_keep_their_order_and_their_exceptions)
{
    struct mr_buffer frames = {0};
    for (int number = 0; number < 40; number++) {
        append_text(&frames, number == 20 ? "q,other" : "q", number);
        for (int i = 0; number == 30 && i < 2; i++)
            append_text(&frames, "wild.*", number);
    }
    append_frame(&frames, &(struct mr_ow_head){.type = MR_OW_SHUTDOWN_INFO});
    write_at_once(&frames);
    for (int i = 0; i < 2; i++)
        assert_text(client_expect(&bob, MR_OW_CONNECTION_ERROR)->response.error.class_name,
                    MR_TEXT("javax.jms.InvalidDestinationException"));

    client_log_in(&alice);
    client_subscribe(&alice, "q", 100);
    for (int number = 0; number < 40; number++)
        expect_text(&alice, number);
}
END_TEST

START_TEST(acknowledgements_of_one_read_leave_their_gaps_and_precede_a_close)
{
    struct mr_buffer frames = {0};
    for (int number = 0; number < 8; number++)
        append_text(&frames, "q", number);
    write_at_once(&frames);
    client_subscribe(&bob, "q", 100);
    for (int number = 0; number < 8; number++) {
        expect_text(&bob, number);
        struct mr_ow_message_ack ack = client_ack(&bob, MR_OW_ACK_INDIVIDUAL);
        if (number != 3)
            append_frame(&frames, &ack.head);
    }
    struct mr_ow_remove_info close = {.head.type = MR_OW_REMOVE_INFO,
                                      .object = client_id(&bob, MR_OW_CONSUMER_ID)};
    append_frame(&frames, &close.head);
    append_text(&frames, "q", 8);
    write_at_once(&frames);
    synchronize(&bob);

    client_subscribe(&bob, "q", 100);
    expect_text(&bob, 3);
    expect_text(&bob, 8);
}
END_TEST

/* As one that a reconnecting client repeats might, if the two brokers' clocks differ. */
START_TEST(acknowledgement_with_the_number_of_another_message_settles_nothing)
{
    client_subscribe(&bob, "q", 1);
    send_text(&bob, "q", MR_TEXT("A"));
    expect_text(&bob, 0);
    struct mr_ow_message_ack ack = client_ack(&bob, MR_OW_ACK_STANDARD);
    ack.last.sequence++;
    client_write(&bob, &ack.head);
    client_write(&bob, &(struct mr_ow_head){.type = MR_OW_SHUTDOWN_INFO});

    client_log_in(&alice);
    client_subscribe(&alice, "q", 1);
    expect_text(&alice, 0);
}
END_TEST

static void add_user(mr_settings *settings, const char *name, const char *hash, const char *rights)
{
    assert_ok(mr_settings_set_user(settings, name, "password", hash));
    assert_ok(mr_settings_set_user(settings, name, "read", rights));
    assert_ok(mr_settings_set_user(settings, name, "write", rights));
}

/* With NULL there is no user alice. The hash is made once, since a new one would close logins. */
static void reload_users(const char *rights_of_alice, const char *rights_of_bob)
{
    static char hash[MR_PASSWORD_TEXT_SIZE];
    if (!*hash)
        assert_ok(mr_password_hash("secret", 10, hash));
    mr_settings *settings = make_settings();
    if (rights_of_alice)
        add_user(settings, "alice", hash, rights_of_alice);
    add_user(settings, "bob", hash, rights_of_bob);
    assert_ok(mr_broker_reload(broker, settings));
    mr_settings_destroy(settings);
}

/* Both have every right, and alice holds a message of the queue q. */
static void log_in_as_users(void)
{
    client_close(&bob);
    reload_users(">", ">");
    client_open(&bob, port, "ID:user-bob");
    client_log_in_as(&alice, MR_TEXT("alice"), MR_TEXT("secret"));
    client_log_in_as(&bob, MR_TEXT("bob"), MR_TEXT("secret"));
    client_subscribe(&alice, "q", 1);
    send_text(&bob, "q", MR_TEXT("held"));
    assert_text(client_receive(&alice), MR_TEXT("held"));
}

START_TEST(reload_closes_a_removed_user_and_returns_its_messages)
{
    log_in_as_users();
    reload_users(NULL, ">");
    expect_hang_up(&alice, "alice has been removed");
    client_subscribe(&bob, "q", 1);
    assert_text(client_receive(&bob), MR_TEXT("held"));
}
END_TEST

START_TEST(reload_ends_what_a_removed_right_allowed)
{
    log_in_as_users();
    reload_users("queue.other", "queue.other");
    expect_hang_up(&alice, "alice may not");

    struct mr_ow_message denied = client_text(&bob, "q", MR_TEXT("denied"));
    denied.head.response_required = true;
    client_write(&bob, &denied.head);
    assert_mentions(client_expect(&bob, MR_OW_EXCEPTION_RESPONSE)->response.error.message,
                    "bob may not");
    struct mr_ow_message allowed = client_text(&bob, "other", MR_TEXT("allowed"));
    client_request(&bob, &allowed.head);
}
END_TEST

void add_server_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "server");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, emoji_pass_between_jms_and_the_c_api);
    tcase_add_test(tests, other_protocol_is_told_so);
    tcase_add_test(tests, old_version_is_refused_by_number);
    tcase_add_test(tests, nothing_is_served_before_the_login);
    tcase_add_test(tests, damaged_frame_ends_the_connection_and_returns_its_messages);
    tcase_add_test(tests, frame_may_arrive_a_byte_at_a_time);
    tcase_add_test(tests, keep_alives_are_sent_and_answered);
    tcase_add_test(tests, silent_client_is_dropped);
    tcase_add_test(tests, full_queue_holds_the_window_back);
    tcase_add_test(tests, producer_without_a_window_is_slowed_and_loses_nothing);
    tcase_add_test(tests, stale_acknowledgement_fails_only_a_commit);
    tcase_add_loop_test(tests, replayed_transaction_commits_only_with_its_acknowledgement, 0, 2);
    tcase_add_test(tests, reconnect_evicts_the_old_socket_and_a_repeated_send_is_dropped);
    tcase_add_test(tests, failed_subscription_leaves_its_id_free);
    tcase_add_test(tests, sends_of_one_read_keep_their_order_and_their_exceptions);
    tcase_add_test(tests, acknowledgements_of_one_read_leave_their_gaps_and_precede_a_close);
    tcase_add_test(tests, acknowledgement_with_the_number_of_another_message_settles_nothing);
    tcase_add_test(tests, reload_closes_a_removed_user_and_returns_its_messages);
    tcase_add_test(tests, reload_ends_what_a_removed_right_allowed);
}
