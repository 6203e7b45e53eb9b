/* A store behind an embedded broker, across a restart. */
#include <millrace.h>

#include "fixture.h"

static mr_broker *broker;
static mr_connection *connection;
static mr_session *session;

static void start(void)
{
    mr_settings *settings;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "data", location));
    assert_ok(mr_broker_start("embedded", settings, &broker));
    mr_settings_destroy(settings);
    assert_ok(mr_connect("vm://embedded?create=false", &connection));
    assert_ok(mr_session_open(connection, MR_ACK_INDIVIDUAL, &session));
}

static void restart(void)
{
    mr_connection_close(connection);
    mr_broker_stop(broker);
    start();
}

static mr_message *receive(const char *selector)
{
    mr_consumer *consumer;
    mr_message *message;
    assert_ok(mr_consumer_open(session, "/queue/orders", selector, &consumer));
    assert_ok(mr_receive(consumer, MR_FOREVER, &message));
    return message;
}

START_TEST(a_restart_keeps_typed_properties_and_delivery_counts)
{
    mr_message *message;
    close_store();
    start();
    assert_ok(mr_message_create(&message));
    assert_ok(mr_message_set_persistent(message, true));
    assert_ok(mr_message_set_text(message, "order"));
    assert_ok(mr_message_set_int(message, "count", INT64_MIN + 1));
    assert_ok(mr_message_set_double(message, "price", 0.1));
    assert_ok(mr_message_set_bool(message, "urgent", true));
    assert_ok(mr_message_set_string(message, "code", "7"));
    assert_ok(mr_send_confirmed(session, "/queue/orders", message));
    mr_message_release(message);

    for (unsigned deliveries = 1; deliveries <= 3; deliveries++) {
        restart();
        /* A selector matches only values of the right type. */
        message = receive("count < 0 AND price = 0.1 AND urgent AND code = '7'");
        int64_t count;
        assert_ok(mr_message_get_int(message, "count", &count));
        ck_assert_int_eq(count, INT64_MIN + 1);
        ck_assert(mr_message_is_text(message) && mr_message_is_persistent(message));
        ck_assert_uint_eq(mr_message_delivery_count(message), deliveries);
        if (deliveries == 3)
            assert_ok(mr_acknowledge(message));
        mr_message_release(message);
    }
    mr_connection_close(connection);
    mr_broker_stop(broker);
}
END_TEST

void add_embedded_tests(Suite *suite)
{
    tcase_add_test(store_case(suite, "embedded"),
                   a_restart_keeps_typed_properties_and_delivery_counts);
}
