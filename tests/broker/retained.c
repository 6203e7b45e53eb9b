/* Retained messages, and the records that keep them and adapters' state. */
#include <stdio.h>

#include "broker/rig.h"
#include "message/property.h"

#define RETAIN .properties = "ActiveMQ.Retain=true"

/* A new subscriber to `pattern` is given exactly these bodies. */
static void expect_replay(const char *pattern, const char *bodies)
{
    struct probe *probe = connect_probe();
    char names[64];
    (void)snprintf(names, sizeof names, "%s,/topic/end", pattern);
    struct inbox *inbox = subscribe(probe, 100, names);
    put(probe, "/topic/end", "end");
    if (*bodies)
        expect(inbox, bodies);
    expect(inbox, "end");
    close_probe(probe);
}

static bool is_replay(struct mr_delivery delivery)
{
    struct mr_value value;
    return mr_property_find(mr_payload_field(delivery.payload, MR_FIELD_PROPERTIES),
                            MR_RETAINED_PROPERTY, &value) &&
           value.type == MR_VALUE_BOOL && value.integer;
}

static struct mr_request deletion(const char *topic)
{
    struct mr_request marked = sending(topic, "", RETAIN);
    struct mr_payload *model = marked.payload;
    struct mr_draft draft;
    mr_payload_to_draft(model, &draft);
    draft.fields[MR_FIELD_BODY] = MR_TEXT("");
    assert_ok(mr_payload_create(&draft, &marked.payload));
    mr_payload_release(model);
    return marked;
}

START_TEST(new_subscriber_gets_the_last_retained_message_of_each_topic)
{
    start(_i);
    struct probe *probe = connect_probe();
    struct inbox *early = subscribe(probe, 10, "/topic/a.x");
    put(probe, "/topic/a.x", "old", RETAIN);
    put(probe, "/topic/a.y", "y", RETAIN);
    put(probe, "/topic/a.x", "x", RETAIN);
    put(probe, "/topic/a.x", "plain");
    put(probe, "/topic/a.x", "off", .properties = "ActiveMQ.Retain=false");
    put(probe, "/topic/b", "b", RETAIN);
    ck_assert(!is_replay(expect(early, "old x")));

    expect_replay("/topic/a.*", "y x");
    struct mr_delivery replay = expect(subscribe(probe, 10, "/topic/b"), "b");
    ck_assert(is_replay(replay));
    ck_assert(!mr_payload_is(replay.payload, MR_TRAIT_RETAIN));

    struct inbox *picky = subscribe(probe, 10, "/topic/>", .selector = "n = 1");
    struct inbox *live = subscribe(probe, 10, "/topic/b", .retained = MR_RETAINED_NEVER);
    put(probe, "/topic/b", "live", .properties = "n=1");
    expect(picky, "live");
    expect(live, "live");

    assert_ok(ask(probe, deletion("/topic/a.x")));
    expect_replay("/topic/a.*", "y");
    ck_assert_uint_eq(core_report().retained_messages, 2);
}
END_TEST

START_TEST(durable_subscription_gets_a_replay_when_new_or_on_request)
{
    start_with_store(_i);
    struct probe *probe = connect_probe(.client_id = "c");
    put(probe, T, "kept", RETAIN, .persistent = true);
    struct inbox *inbox = subscribe(probe, 10, T, .durable_name = "d");
    assert_ok(settle(inbox, expect(inbox, "kept"), MR_CONSUMED));
    unsubscribe(inbox, MR_ALL_SEEN);

    put(probe, T, "missed", .persistent = true);
    inbox = subscribe(probe, 10, T, .durable_name = "d");
    expect(inbox, "missed");
    unsubscribe(inbox, 0);
    expect(subscribe(probe, 10, T, .durable_name = "d", .retained = MR_RETAINED_ALWAYS),
           "missed kept");
}
END_TEST

START_TEST(retained_messages_outlast_a_restart_and_the_idle_sweep_until_they_expire)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    hold_store(true);
    post(probe, sending(T, "first", RETAIN));
    post(probe, sending(T, "second", RETAIN, .persistent = true));
    post(probe, sending("/topic/gone", "gone", RETAIN));
    post(probe, deletion("/topic/gone"));
    post(probe, sending("/temp-topic/x", "temporary", RETAIN));
    uint64_t last = post(probe, sending(T, "third", RETAIN));
    hold_store(false);
    assert_ok(answer(probe, last));
    put(probe, "/topic/brief", "brief", RETAIN, .expires = clock_now() + 3600000);
    restart();
    ck_assert_uint_eq(core_report().retained_messages, 2);

    for (int i = 0; i < 3; i++) {
        advance(60000);
        housekeeping_tasks_run();
    }
    expect_replay("/topic/>", "third brief");
    advance(3600000);
    expect_replay("/topic/>", "third");

    uint64_t removed = 0;
    assert_ok(mr_core_remove_retained(core, "/topic/*", &removed));
    ck_assert_uint_eq(removed, 1);
    restart();
    ck_assert_uint_eq(core_report().retained_messages, 0);
    ck_assert_uint_eq(core_report().retained_size, 0);
}
END_TEST

static bool adds_refused(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD &&
           mr_text_starts(mr_payload_field(change->row.payload, MR_FIELD_BODY), MR_TEXT("refused"));
}

START_TEST(send_that_fails_or_is_rolled_back_retains_nothing)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    put(probe, T, "good", RETAIN);
    fail_changes(adds_refused);
    ck_assert_int_eq(ask(probe, sending(T, "refused", RETAIN)), MR_ESTORE);
    fail_changes(NULL);
    assert_ok(ask(probe, request_of(BEGIN, .transaction = 1)));
    put(probe, T, "undone", RETAIN, .transaction = 1);
    assert_ok(ask(probe, request_of(ROLLBACK, .transaction = 1)));
    expect_replay(T, "good");
    restart();
    expect_replay(T, "good");

    assert_ok(mr_core_delete(core, T));
    restart();
    expect_replay(T, "");
}
END_TEST

START_TEST(retained_messages_are_bounded)
{
    set_broker("maxRetainedSize", "10KiB");
    start(_i);
    struct probe *probe = connect_probe();
    put(probe, T, "large", RETAIN, .padding = 6000);
    ck_assert_int_eq(ask(probe, sending("/topic/u", "more", RETAIN, .padding = 6000)), MR_ELIMIT);
    ck_assert_uint_eq(core_report().refused_by_limit, 1);
    put(probe, T, "replaced", RETAIN, .padding = 6000);
    expect_replay("/topic/>", "replaced");
}
END_TEST

static struct mr_request recording(struct mr_record *record, const char *key, const char *value,
                                   uint64_t transaction)
{
    *record = (struct mr_record){.key = mr_text_of(key), .value = mr_text_of(value)};
    return request_of(RECORD, .transaction = transaction, .record = record);
}

static void add_to_listing(const struct mr_record *record, void *listing)
{
    mr_buffer_printf(listing, "%.*s=%.*s;", MR_TEXT_ARGS(record->key), MR_TEXT_ARGS(record->value));
}

static void expect_records(const char *prefix, const char *expected)
{
    struct mr_buffer listing = {0};
    assert_ok(mr_core_each_record(core, mr_text_of(prefix), add_to_listing, &listing));
    mr_buffer_append(&listing, "", 1);
    ck_assert_str_eq(listing.data, expected);
    mr_buffer_free(&listing);
}

START_TEST(record_commits_with_its_transaction_or_not_at_all)
{
    start_with_store(_i);
    struct probe *probe = connect_probe();
    struct mr_record record;
    assert_ok(ask(probe, recording(&record, "a/1", "one", 0)));
    assert_ok(ask(probe, recording(&record, "b/1", "other", 0)));
    fail_changes(adds_refused);
    for (uint64_t id = 1; id <= 2; id++) {
        assert_ok(ask(probe, request_of(BEGIN, .transaction = id)));
        put(probe, Q, id == 1 ? "taken" : "refused", .persistent = true, .transaction = id);
        assert_ok(ask(probe, recording(&record, "a/1", id == 1 ? "two" : "three", id)));
        ck_assert_int_eq(ask(probe, request_of(COMMIT, .transaction = id)),
                         id == 1 ? MR_OK : MR_ESTORE);
    }
    fail_changes(NULL);
    restart();
    expect_records("a/", "a/1=two;");

    assert_ok(ask(connect_probe(), recording(&record, "a/1", "", 0)));
    restart();
    expect_records("", "b/1=other;");
}
END_TEST

void add_retained_tests(Suite *suite)
{
    TCase *tests = rig_case(suite, "retained");
    add_in_both_modes(tests, new_subscriber_gets_the_last_retained_message_of_each_topic);
    add_in_both_modes(tests, durable_subscription_gets_a_replay_when_new_or_on_request);
    add_in_both_modes(tests,
                      retained_messages_outlast_a_restart_and_the_idle_sweep_until_they_expire);
    add_in_both_modes(tests, send_that_fails_or_is_rolled_back_retains_nothing);
    add_in_both_modes(tests, retained_messages_are_bounded);
    add_in_both_modes(tests, record_commits_with_its_transaction_or_not_at_all);
}
