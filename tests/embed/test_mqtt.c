/* An embedded broker between a device on a socket and a C program on vm://. */
#include <arpa/inet.h>
#include <millrace.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/latch.h"
#include "support/runner.h"

/* Packets are literals, in which a byte is octal so that a letter may follow it. */
#define WRITE(bytes)  ck_assert_int_eq(write(device, bytes, sizeof(bytes) - 1), sizeof(bytes) - 1)
#define EXPECT(bytes) expect(bytes, sizeof(bytes) - 1)

static const char *const modes[] = {
    "vm://gateway",
    "vm://gateway?async=false&dispatchAsync=false&optimizedDispatch=true",
    "vm://gateway?async=false&dispatchAsync=auto&optimizedDispatch=auto",
};

static mr_broker *broker;
static mr_connection *connection;
static mr_session *session;
static int device;

static void expect(const char *bytes, size_t size)
{
    char got[128];
    ck_assert_int_eq(recv(device, got, size, MSG_WAITALL), size);
    ck_assert_mem_eq(got, bytes, size);
}

static void connect_device(void)
{
    char uri[64], connack[128];
    assert_ok(mr_broker_uri(broker, 0, uri, sizeof uri));
    struct sockaddr_in address = {AF_INET, htons((uint16_t)strtol(strrchr(uri, ':') + 1, NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    device = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_ge(device, 0);
    ck_assert_int_eq(connect(device, (struct sockaddr *)&address, sizeof address), 0);
    WRITE("\20\16\0\4MQTT\5\2\0\0\0\0\1d");
    EXPECT("\40");
    ck_assert_int_eq(recv(device, connack, 1, 0), 1);
    size_t size = (unsigned char)connack[0] & 127U;
    ck_assert_int_eq(recv(device, connack, size, MSG_WAITALL), size);
    ck_assert_int_eq(connack[1], 0);
}

static void start(const char *uri)
{
    mr_settings *settings;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "persistent", "false"));
    assert_ok(mr_settings_add_listener(settings, "mqtt://127.0.0.1:0"));
    assert_ok(mr_broker_start("gateway", settings, &broker));
    mr_settings_destroy(settings);
    assert_ok(mr_connect(uri, &connection));
    assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
    connect_device();
}

static void stop(void)
{
    close(device);
    mr_connection_close(connection);
    mr_broker_stop(broker);
}

struct probe {
    struct latch answered;
    mr_message *request;
    mr_status status;
};

static mr_status answer(mr_message *request, void *context)
{
    struct probe *probe = context;
    mr_message *reply = NULL;
    probe->status = mr_message_retain(request, &probe->request);
    if (probe->status == MR_OK)
        probe->status = mr_message_create(&reply);
    if (probe->status == MR_OK)
        probe->status = mr_message_set_text(reply, "ok");
    if (probe->status == MR_OK)
        probe->status = mr_send_reply(session, request, reply);
    mr_message_release(reply);
    latch_open(&probe->answered);
    return MR_OK;
}

START_TEST(listener_answers_a_device)
{
    struct probe probe = {.answered = LATCH_INIT};
    start(modes[_i]);
    assert_ok(mr_listen(session, "/topic/plant.>", answer, &probe, NULL));
    WRITE("\202\11\0\1\0\0\3r/d\0");
    EXPECT("\220\4\0\1\0\0");
    /* QoS 0, with a response topic, correlation data and a user property */
    WRITE("\60\36\0\7plant/7\22\10\0\3r/d\11\0\2\0\377\46\0\1k\0\1v21");
    EXPECT("\60\17\0\3r/d\7\1\1\11\0\2\0\377ok");

    const char *value;
    ck_assert(latch_wait(&probe.answered));
    assert_ok(probe.status);
    ck_assert_str_eq(mr_message_body(probe.request, &(size_t){0}), "21");
    ck_assert_str_eq(mr_message_header(probe.request, MR_HEADER_DESTINATION), "/topic/plant.7");
    assert_ok(mr_message_get_string(probe.request, "k", &value));
    ck_assert_str_eq(value, "v");
    ck_assert(!mr_message_is_persistent(probe.request));
    mr_message_release(probe.request);
    stop();
}
END_TEST

START_TEST(persistence_and_retained_messages_cross_both_ways)
{
    mr_message *message;
    mr_consumer *consumer;
    start(modes[_i]);
    WRITE("\63\13\0\4up/1\0\1\0on"); /* QoS 1, retained */
    EXPECT("\100\2\0\1");
    assert_ok(mr_consumer_open(session, "/topic/up.*", NULL, &consumer));
    assert_ok(mr_receive(consumer, 10000, &message));
    ck_assert_str_eq(mr_message_body(message, &(size_t){0}), "on");
    ck_assert(mr_message_is_persistent(message));
    mr_message_release(message);

    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_text(message, "go"));
    assert_ok(mr_message_set_int(message, "n", 7));
    assert_ok(mr_message_set_bool(message, "ActiveMQ.Retain", true));
    mr_message_set_persistent(message, true);
    assert_ok(mr_send(session, "/topic/down.1", message));
    mr_message_release(message);
    WRITE("\202\14\0\2\0\0\6down/+\2");
    EXPECT("\220\4\0\2\0\2");
    EXPECT("\63\26\0\6down/1\0\1\11\1\1\46\0\1n\0\0017go");
    stop();
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("mqtt");
    TCase *tests = test_case(suite, "mqtt");
    int count = sizeof modes / sizeof *modes;
    tcase_add_loop_test(tests, listener_answers_a_device, 0, count);
    tcase_add_loop_test(tests, persistence_and_retained_messages_cross_both_ways, 0, count);
    return suite;
}
