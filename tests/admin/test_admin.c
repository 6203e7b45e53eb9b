/* The operator's C API, and the parts of src/admin that need no socket. */
#include <millrace.h>
#include <stdio.h>
#include <stdlib.h>

#include "admin/json.h"
#include "admin/rates.h"
#include "admin/writer.h"
#include "support/latch.h"
#include "support/runner.h"

enum {
    PRODUCERS = 3,
    EACH = 5000
};

static mr_broker *broker;
static mr_connection *connection;
static mr_session *session;

static void set_up(void)
{
    assert_ok(mr_broker_start("operated", NULL, &broker));
    assert_ok(mr_connect("vm://operated?async=false&optimizedDispatch=true", &connection));
    assert_ok(mr_session_open(connection, MR_ACK_INDIVIDUAL, &session));
}

static void tear_down(void)
{
    mr_connection_close(connection);
    mr_broker_stop(broker);
}

static struct latch arrived = LATCH_INIT, flipped = LATCH_INIT;
static int expected[PRODUCERS], out_of_order; /* one session's listeners never overlap */

static mr_status check_order(mr_message *message, void *context)
{
    (void)context;
    int stamp[2];
    memcpy(stamp, mr_message_body(message, NULL), sizeof stamp);
    out_of_order += stamp[1] != expected[stamp[0]]++;
    latch_open(&arrived);
    return MR_OK;
}

/* -1 if the destination does not exist. */
static int64_t figure(const char *destination, const char *key)
{
    mr_report *report;
    int64_t value = -1;
    assert_ok(mr_broker_report(broker, &report));
    for (size_t i = 0; i < mr_report_count(report, "destinations"); i++) {
        if (strcmp(mr_report_text(report, "destinations", i, "name"), destination) == 0)
            assert_ok(mr_report_number(report, "destinations", i, key, &value));
    }
    mr_report_destroy(report);
    return value;
}

START_TEST(a_report_is_read_by_name)
{
    mr_report *report;
    int64_t value = 0;
    assert_ok(mr_broker_report(broker, &report));
    ck_assert_uint_eq(mr_report_count(report, "broker"), 1);
    ck_assert_uint_eq(mr_report_count(report, "nothing"), 0);
    ck_assert_str_eq(mr_report_text(report, "broker", 0, "name"), "operated");
    assert_ok(mr_report_number(report, "broker", 0, "active", &value));
    ck_assert_int_eq(value, 1);
    assert_status(mr_report_number(report, "broker", 0, "name", &value), MR_ENOTFOUND);
    assert_status(mr_report_number(report, "connections", 1, "id", &value), MR_ENOTFOUND);

    assert_ok(mr_report_number(report, "connections", 0, "id", &value));
    assert_ok(mr_broker_disconnect(broker, (uint64_t)value));
    assert_status(mr_broker_disconnect(broker, (uint64_t)value + 1), MR_ENOTFOUND);
    mr_report_destroy(report);
}
END_TEST

START_TEST(dead_letters_are_moved_back_purged_and_deleted)
{
    mr_consumer *consumer;
    mr_message *message;
    uint64_t count = 0;
    assert_ok(mr_consumer_open(session, "/queue/a", NULL, &consumer));
    assert_ok(mr_send_bytes(session, "/queue/a", "x", 1));
    assert_ok(mr_receive(consumer, MR_FOREVER, &message));
    assert_ok(mr_message_reject(message, "no good"));
    mr_message_release(message);
    assert_status(mr_broker_delete(broker, "/queue/a"), MR_EBUSY);
    mr_consumer_close(consumer);
    assert_ok(mr_consumer_open(session, "/queue/ActiveMQ.DLQ", NULL, &consumer));
    assert_ok(mr_receive(consumer, MR_FOREVER, &message));
    mr_message_release(message);
    mr_consumer_close(consumer);
    ck_assert_int_eq(figure("/queue/a", "deadLettered"), 1);

    assert_ok(mr_broker_retry(broker, "/queue/ActiveMQ.DLQ", UINT64_MAX, &count));
    ck_assert_uint_eq(count, 1);
    ck_assert_int_eq(figure("/queue/a", "depth"), 1);
    assert_ok(mr_broker_purge(broker, "/queue/a", NULL));
    ck_assert_int_eq(figure("/queue/a", "depth"), 0);
    assert_ok(mr_broker_delete(broker, "/queue/a"));
    ck_assert_int_eq(figure("/queue/a", "depth"), -1);
    assert_status(mr_broker_backup(broker, "/nowhere"), MR_ESTORE);
}
END_TEST

START_TEST(a_route_shows_which_hops_are_crossed)
{
    bool removed[] = {_i & 1, _i & 2, _i & 4};
    char uri[128], *text;
    snprintf(uri, sizeof uri, "vm://operated?async=%s&dispatchAsync=%s&optimizedDispatch=%s",
             removed[0] ? "false" : "true", removed[1] ? "false" : "true",
             removed[2] ? "true" : "false");
    mr_connection *other;
    mr_consumer *consumer;
    mr_report *report;
    assert_ok(mr_connect(uri, &other));
    assert_ok(mr_session_open(other, MR_ACK_AUTO, &session));
    assert_ok(mr_listen(session, "/queue/a", check_order, NULL, &consumer));
    assert_ok(mr_broker_report(broker, &report));
    assert_ok(mr_report_json(report, &text));

    json_t *whole = json_loads(text, 0, NULL);
    json_t *route =
        json_object_get(json_array_get(json_object_get(whole, "consumers"), 0), "route");
    for (size_t hop = 0; hop < 3; hop++) {
        json_t *crossed = json_object_get(json_array_get(route, hop), "crossed");
        ck_assert(json_equal(crossed, json_boolean(!removed[hop])));
    }
    json_decref(whole);
    free(text);
    mr_report_destroy(report);
    mr_connection_close(other);
}
END_TEST

static void produce(void *number)
{
    mr_session *own = NULL;
    mr_session_open(connection, MR_ACK_AUTO, &own);
    for (int i = 0; own && i < EACH; i++) {
        int stamp[] = {*(int *)number, i};
        mr_send_bytes(own, "/queue/hot", stamp, sizeof stamp);
        if (i % 250 == 249)
            latch_wait_for(&flipped, i / 250 + 1); /* so that the flips span the whole run */
    }
}

START_TEST(flipping_modes_and_pool_sizes_under_load_loses_and_reorders_nothing)
{
    static int numbers[PRODUCERS] = {0, 1, 2};
    mr_executor *producers;
    assert_ok(mr_session_open(connection, MR_ACK_AUTO, &session));
    assert_ok(mr_listen(session, "/queue/hot", check_order, NULL, NULL));
    assert_ok(mr_executor_create("producers", NULL, &producers));
    for (int i = 0; i < PRODUCERS; i++)
        assert_ok(mr_executor_submit(producers, produce, &numbers[i]));

    assert_ok(mr_broker_set_pool(broker, "default", "corePoolSize", "1"));
    for (int flip = 0; flip < EACH / 250; flip++) {
        ck_assert(latch_wait_for(&arrived, flip * 250L * PRODUCERS + 250));
        const char *mode = flip % 2 ? "false" : "true";
        assert_ok(mr_broker_set_destination(broker, "queue.>", "optimizedDispatch", mode));
        latch_open(&flipped);
        assert_ok(mr_broker_set_pool(broker, "queue", "maximumPoolSize", flip % 3 ? "1" : "8"));
        assert_ok(mr_broker_set_pool(broker, "queue", "queueSize", flip % 5 ? "0" : "16"));
        assert_ok(mr_broker_set_pool(broker, "queue", "dedicated", flip % 4 ? "false" : "true"));
    }
    mr_executor_close(producers);
    ck_assert(latch_wait_for(&arrived, (long)PRODUCERS * EACH));
    ck_assert_int_eq(out_of_order, 0);
    ck_assert_int_gt(figure("/queue/hot", "deliveredInline"), 0);
    ck_assert_int_gt(figure("/queue/hot", "deliveredPooled"), 0);
}
END_TEST

START_TEST(any_bytes_make_a_json_string)
{
    struct mr_buffer text = {0};
    json_t *list = json_pack("[o]", mr_json_text(MR_TEXT("a\0\xff\"\x1b\xc2\x9b")));
    ck_assert(mr_json_write(list, &text));
    json_decref(list);
    ck_assert_str_eq(text.data, "[\"a\\uFFFD\\uFFFD\\\"\\u001B\\u009B\"]\n");
    mr_buffer_free(&text);
}
END_TEST

struct reading {
    double rate;
    int64_t delay;
};

static struct reading read_at(struct mr_rate_meter *meter, int64_t now, int enqueued)
{
    json_t *destination = json_pack("{s:s, s:i}", "name", "/queue/a", "enqueued", enqueued);
    mr_rate_meter_begin(meter, now);
    ck_assert(mr_rate_meter_read_locked(meter, destination));
    struct reading reading = {json_real_value(json_object_get(destination, "enqueueRate")),
                              mr_rate_meter_delay_locked(meter)};
    mr_rate_meter_end(meter);
    json_decref(destination);
    return reading;
}

START_TEST(a_rate_spans_at_least_a_second_however_often_it_is_read)
{
    struct mr_rates rates;
    mr_rates_init(&rates, 0);
    struct mr_rate_meter *meter = &rates.destinations;
    ck_assert_double_eq(read_at(meter, 2000, 100).rate, 50);
    ck_assert_double_eq(read_at(meter, 3000, 160).rate, 60);
    ck_assert_double_eq(read_at(meter, 3250, 200).rate, 80);
    ck_assert_double_eq(read_at(meter, 5000, 4).rate, 2); /* it was deleted and made anew */
    mr_rates_free(&rates);
}
END_TEST

START_TEST(a_rate_does_not_reach_back_over_a_gap)
{
    struct mr_rates rates;
    mr_rates_init(&rates, 0);
    struct mr_rate_meter *meter = &rates.destinations;
    struct reading reading = read_at(meter, 1000, 100);
    ck_assert_double_eq(reading.rate, 100);
    ck_assert_int_eq(reading.delay, 0);
    ck_assert_int_eq(read_at(meter, 600000, 5000).delay, 250);
    reading = read_at(meter, 600250, 5500);
    ck_assert_double_eq(reading.rate, 2000);
    ck_assert_int_eq(reading.delay, 0);
    mr_rates_free(&rates);
}
END_TEST

START_TEST(a_snapshot_is_written_as_its_items_were)
{
    json_t *item =
        json_pack("{s:s, s:s, s:I, s:I, s:f, s:[b, b, n, {s:s}, [], {}], s:i}", "name", "\u00FC\"",
                  "empty", "", "least", (json_int_t)INT64_MIN, "most", (json_int_t)INT64_MAX,
                  "rate", 0.1, "route", true, false, "name", "name", "last", 128);
    json_t *whole = json_pack("{s:O, s:[], s:[]}", "one", item, "none", "many");
    struct mr_writer writer = {.step = mr_writer_json_step};
    mr_snapshot_begin(&writer.snapshot, "one", false);
    mr_snapshot_add(&writer.snapshot, json_incref(item));
    mr_snapshot_begin(&writer.snapshot, "none", true);
    mr_snapshot_begin(&writer.snapshot, "many", true);
    for (int i = 0; i < 1000; i++) {
        json_array_append(json_object_get(whole, "many"), item);
        mr_snapshot_add(&writer.snapshot, json_incref(item));
    }
    assert_ok(mr_snapshot_seal(&writer.snapshot));
    ck_assert_double_eq(mr_snapshot_cell(&writer.snapshot, 0, "last").number, 128);

    struct mr_buffer at_once = {0}, written = {0}, piece = {0};
    ck_assert(mr_json_write(whole, &at_once));
    for (; writer.step; piece.size = 0) {
        ck_assert(mr_writer_fill(&writer, &piece));
        ck_assert_uint_lt(piece.size, at_once.size / 2);
        mr_buffer_append(&written, piece.data, piece.size);
    }
    ck_assert(mr_text_equal(mr_buffer_text(&written), mr_buffer_text(&at_once)));
    mr_buffer_free(&piece);
    mr_buffer_free(&written);
    mr_buffer_free(&at_once);
    json_decref(whole);
    json_decref(item);
}
END_TEST

START_TEST(names_that_are_not_utf8_stay_distinct)
{
    static const char *const names[][2] = {{"m\xFCller", "m\uFFFDFCller"},
                                           {"m\xF6ller", "m\uFFFDF6ller"},
                                           {"m\uFFFDFCller", "m\uFFFDEF\uFFFDBF\uFFFDBDFCller"},
                                           {"m\u00FCller", "m\u00FCller"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        json_t *name = mr_json_name(names[i][0]);
        ck_assert_str_eq(json_string_value(name), names[i][1]);
        json_decref(name);
        name = mr_json_name_bytes(names[i][1]);
        ck_assert_str_eq(json_string_value(name), names[i][0]);
        json_decref(name);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("admin");
    TCase *parts = test_case(suite, "parts");
    tcase_add_test(parts, any_bytes_make_a_json_string);
    tcase_add_test(parts, a_rate_spans_at_least_a_second_however_often_it_is_read);
    tcase_add_test(parts, a_rate_does_not_reach_back_over_a_gap);
    tcase_add_test(parts, a_snapshot_is_written_as_its_items_were);
    tcase_add_test(parts, names_that_are_not_utf8_stay_distinct);

    TCase *tests = test_case(suite, "operate");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_report_is_read_by_name);
    tcase_add_test(tests, dead_letters_are_moved_back_purged_and_deleted);
    tcase_add_loop_test(tests, a_route_shows_which_hops_are_crossed, 0, 8);
    tcase_add_test(tests, flipping_modes_and_pool_sizes_under_load_loses_and_reorders_nothing);
    return suite;
}
