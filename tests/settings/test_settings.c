/* URIs and the settings table. The settings file is tested through millraced --check. */
#include <stdlib.h>

#include "settings/table.h"
#include "support/runner.h"

static mr_settings *settings;

static void make_settings(void)
{
    assert_ok(mr_settings_create(&settings));
}

static void free_settings(void)
{
    mr_settings_destroy(settings);
}

START_TEST(failover_uri_is_taken_apart)
{
    struct mr_uri *uri;
    assert_ok(mr_uri_parse("failover:(STOMP://al:p%40ss@[::1]:7, stomp://b?heartBeat=2s)"
                           "?jms.alwaysSessionAsync=false&jms.prefetchPolicy.all=5",
                           &uri));
    ck_assert_uint_eq(uri->member_count, 2);
    ck_assert_str_eq(uri->members[0]->scheme, "stomp");
    ck_assert_str_eq(uri->members[0]->host, "::1");
    ck_assert_int_eq(uri->members[0]->port, 7);
    ck_assert_int_eq(uri->members[1]->port, MR_NO_PORT);

    struct mr_connection_options options;
    mr_connection_options_init(&options);
    assert_ok(mr_connection_options_read(&options, uri));
    assert_ok(mr_connection_options_read(&options, uri->members[0]));
    assert_ok(mr_connection_options_read(&options, uri->members[1]));
    ck_assert(options.optimized_dispatch && options.dispatch_async);
    ck_assert_int_eq(options.prefetch, 5);
    ck_assert_int_eq(options.heart_beat, 2000);
    ck_assert_str_eq(options.password, "p@ss");
    mr_uri_free(uri);
}
END_TEST

START_TEST(thread_switches_take_auto_and_a_budget_in_microseconds)
{
    struct mr_uri *uri;
    assert_ok(mr_uri_parse("vm://a?dispatchAsync=AUTO&alwaysSessionAsync=auto&inlineBudget=0.25ms",
                           &uri));
    struct mr_connection_options options;
    mr_connection_options_init(&options);
    ck_assert_int_eq(options.inline_budget, 100);
    assert_ok(mr_connection_options_read(&options, uri));
    ck_assert_int_eq(options.dispatch_async, MR_SWITCH_AUTO);
    ck_assert_int_eq(options.optimized_dispatch, MR_SWITCH_AUTO);
    ck_assert_int_eq(options.inline_budget, 250);
    mr_uri_free(uri);
}
END_TEST

START_TEST(bad_uris_are_refused)
{
    static const char *const bad[] = {
        "",
        "localhost:61613",
        "stomp://h:65536",
        "stomp://h:",
        "stomp://[::1",
        "vm://a?b",
        "vm://a?b=%4",
        "vm://a?b=%00",
        "failover:()",
        "failover:(vm://a",
        "failover:(failover:vm://a)",
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        struct mr_uri *uri;
        ck_assert_msg(mr_uri_parse(bad[i], &uri) == MR_EINVAL, "%s", bad[i]);
    }
}
END_TEST

START_TEST(passwords_are_redacted)
{
    static const char *const uris[] = {"postgresql://u:secret@h/db", "postgresql://u:a@secret@h",
                                       "postgresql://h:5/db?password=x@secret&user=u",
                                       "postgresql:///db?sslpassword=secret"};
    for (size_t i = 0; i < sizeof uris / sizeof *uris; i++) {
        struct mr_buffer safe = {0};
        ck_assert(mr_uri_append_redacted(&safe, uris[i]));
        ck_assert_msg(!strstr(safe.data, "secret") && strstr(safe.data, "***"), "%s", safe.data);
        mr_buffer_free(&safe);
    }
}
END_TEST

START_TEST(every_default_is_a_valid_value)
{
    for (enum mr_group group = 0; group < MR_GROUP_COUNT; group++) {
        void *options = malloc(mr_setting_groups[group].struct_size);
        for (size_t i = 0; i < mr_setting_groups[group].count; i++) {
            const struct mr_setting *setting = &mr_setting_groups[group].settings[i];
            if (setting->fallback)
                assert_ok(mr_setting_store(setting, setting->fallback, options));
        }
        free(options);
    }
}
END_TEST

START_TEST(most_specific_destination_wins_key_by_key)
{
    assert_ok(mr_settings_set_destination(settings, "/queue/a.b", "lockDuration", "1"));
    assert_ok(mr_settings_set_destination(settings, "queue.a.*", "lockDuration", "2"));
    assert_ok(mr_settings_set_destination(settings, "queue.a.*", "sendTimeout", "2"));
    assert_ok(mr_settings_set_destination(settings, ">", "sendTimeout", "4"));
    assert_ok(mr_settings_set_destination(settings, ">", "memoryLimit", "4"));
    assert_ok(mr_settings_set_destination(settings, "queue.a.>", "sendTimeout", "3"));

    struct mr_destination_options options;
    mr_settings_destination_options(settings, MR_TEXT("queue.a.b"), &options);
    ck_assert_int_eq(options.flow.lock_duration, 1);
    ck_assert_int_eq(options.flow.send_timeout, 2);
    ck_assert_int_eq(options.flow.memory_limit, 4);
    mr_settings_destination_options(settings, MR_TEXT("queue.a"), &options);
    ck_assert_int_eq(options.flow.send_timeout, 3);
    ck_assert_str_eq(mr_settings_declared_queue(settings, 0), "queue.a.b");
    ck_assert_ptr_null(mr_settings_declared_queue(settings, 1));
}
END_TEST

static void assert_strategy(const char *id, const char *wanted)
{
    struct mr_destination_options options;
    mr_settings_destination_options(settings, mr_text_of(id), &options);
    ck_assert_str_eq(options.retry.strategy, wanted);
}

START_TEST(a_delay_or_a_factor_selects_a_strategy_that_uses_it)
{
    assert_ok(mr_settings_set_destination(settings, ">", "redeliveryStrategy", "default"));
    assert_ok(mr_settings_set_destination(settings, "queue.a.>", "redeliveryDelay", "100ms"));
    assert_ok(mr_settings_set_destination(settings, "queue.a.b", "redeliveryFactor", "3"));
    assert_ok(
        mr_settings_set_destination(settings, "queue.c.>", "redeliveryStrategy", "loadAware"));
    assert_ok(mr_settings_set_destination(settings, "queue.c.d", "redeliveryDelay", "2s"));
    assert_strategy("queue.other", "default");
    assert_strategy("queue.a.a", "fixed");
    assert_strategy("queue.a.b", "exponential");
    assert_strategy("queue.c.d", "loadAware");
}
END_TEST

START_TEST(pools_inherit_by_whole_segments)
{
    assert_ok(mr_settings_set_pool(settings, "default", "queueSize", "-1"));
    assert_ok(mr_settings_set_pool(settings, "queue.orders", "corePoolSize", "10"));

    struct mr_pool_options pool;
    ck_assert_str_eq(mr_settings_pool_options(settings, MR_TEXT("queue.orders.eu"), &pool),
                     "queue.orders");
    ck_assert(pool.core_pool_size == 10 && pool.queue_size == MR_UNLIMITED);
    ck_assert_str_eq(mr_settings_pool_options(settings, MR_TEXT("queue.ordersx"), &pool),
                     "default");
    assert_ok(mr_settings_set_pool(settings, "queue", "maximumPoolSize", "9"));
    assert_status(mr_settings_check(settings), MR_EINVAL);
}
END_TEST

START_TEST(each_bridge_keeps_its_own_keys)
{
    char remote[] = "stomp://hub:61613";
    assert_ok(mr_settings_set_bridge(settings, "a", "remote", remote));
    remote[0] = '\0';
    assert_ok(mr_settings_set_bridge(settings, "b", "pull", "topic.down.>"));
    assert_ok(mr_settings_set_bridge(settings, "a", "push", "queue.up.>"));
    assert_status(mr_settings_set_bridge(settings, "a", "push", "up"), MR_EINVAL);
    assert_status(mr_settings_set_bridge(settings, "c", "shove", "queue.up"), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "shove"));

    struct mr_bridge_options a, b;
    ck_assert(mr_settings_bridge(settings, 0, &a) && mr_settings_bridge(settings, 1, &b));
    ck_assert_str_eq(a.name, "a");
    ck_assert_str_eq(a.remote, "stomp://hub:61613");
    ck_assert_str_eq(a.push, "queue.up.>");
    ck_assert_str_eq(b.pull, "topic.down.>");
    ck_assert(!a.pull && !b.remote && !b.push);
    ck_assert(!mr_settings_bridge(settings, 2, &a));
}
END_TEST

START_TEST(refused_value_changes_nothing)
{
    char *before, *after;
    assert_ok(mr_settings_describe(settings, &before));
    assert_status(mr_settings_set(settings, "memoryLimit", "9999999999 TiB"), MR_EINVAL);
    assert_status(mr_settings_set(settings, "memoryLimit", NULL), MR_EINVAL);
    assert_status(mr_settings_set_pool(settings, "new", "corePoolSize", "1.5"), MR_EINVAL);
    assert_status(mr_settings_set_destination(settings, "topic.>.a", "maxLag", "1"), MR_EINVAL);
    assert_status(mr_settings_set_user(settings, "al", "read", "queue.a, b"), MR_EINVAL);
    assert_ok(mr_settings_describe(settings, &after));
    ck_assert_str_eq(before, after);
    free(before);
    free(after);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("settings");
    TCase *tests = test_case(suite, "settings");
    tcase_add_checked_fixture(tests, make_settings, free_settings);
    tcase_add_test(tests, failover_uri_is_taken_apart);
    tcase_add_test(tests, thread_switches_take_auto_and_a_budget_in_microseconds);
    tcase_add_test(tests, bad_uris_are_refused);
    tcase_add_test(tests, passwords_are_redacted);
    tcase_add_test(tests, every_default_is_a_valid_value);
    tcase_add_test(tests, most_specific_destination_wins_key_by_key);
    tcase_add_test(tests, a_delay_or_a_factor_selects_a_strategy_that_uses_it);
    tcase_add_test(tests, pools_inherit_by_whole_segments);
    tcase_add_test(tests, each_bridge_keeps_its_own_keys);
    tcase_add_test(tests, refused_value_changes_nothing);
    return suite;
}
