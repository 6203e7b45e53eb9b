/* Which pool a dotted id leads to, and with which options. */
#include "exec/pools.h"
#include "base/buffer.h"
#include "exec/fixture.h"

static mr_settings *settings;
static mr_pools *pools;

static void set_up(void)
{
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set_pool(settings, "default", "queueSize", "7"));
    assert_ok(mr_settings_set_pool(settings, "queue", "corePoolSize", "2"));
    assert_ok(mr_settings_set_pool(settings, "queue.orders", "maximumPoolSize", "5"));
    assert_ok(mr_settings_set_pool(settings, "topic", "dedicated", "true"));
    assert_ok(mr_pools_create(settings, &pools));
}

static void tear_down(void)
{
    mr_pools_close(pools);
    mr_settings_destroy(settings);
}

static mr_executor *pool_for(const char *id)
{
    mr_executor *pool = NULL;
    assert_ok(mr_pools_get(pools, id, &pool));
    return pool;
}

static void append_name(mr_executor *pool, void *names)
{
    mr_buffer_printf(names, "[%s]", mr_executor_name(pool));
}

static void assert_in_use(const char *expected)
{
    struct mr_buffer names = {0};
    assert_ok(mr_pools_each(pools, append_name, &names));
    ck_assert_str_eq(names.data, expected);
    mr_buffer_free(&names);
}

START_TEST(ids_share_the_pool_of_their_nearest_entry_and_inherit_key_by_key)
{
    mr_executor *orders = pool_for("queue.orders.eu");
    ck_assert_ptr_eq(orders, pool_for("queue.orders"));
    ck_assert_ptr_eq(pool_for("queue.ordersX"), pool_for("queue.other"));
    ck_assert_int_eq(figure(orders, "maximumPoolSize"), 5);
    ck_assert_int_eq(figure(orders, "corePoolSize"), 2);
    ck_assert_int_eq(figure(orders, "queueSize"), 7);
    ck_assert_int_eq(figure(pool_for("component.billing"), "corePoolSize"), 8);
    assert_in_use("[default][queue][queue.orders]");
}
END_TEST

START_TEST(a_dedicated_pool_leaves_with_its_last_user)
{
    mr_executor *first, *second, *shared;
    assert_ok(mr_pools_take(pools, MR_TEXT("topic.a"), &first));
    assert_ok(mr_pools_take(pools, MR_TEXT("topic.a"), &second));
    assert_ok(mr_pools_take(pools, MR_TEXT("queue.a"), &shared));
    ck_assert_ptr_eq(first, second);
    ck_assert_ptr_ne(first, pool_for("topic.b"));
    mr_pools_give_back(pools, first);
    assert_in_use("[queue][topic.a][topic.b]");
    mr_pools_give_back(pools, second);
    mr_pools_give_back(pools, shared);
    assert_in_use("[queue][topic.b]");
}
END_TEST

START_TEST(new_settings_resize_running_pools_and_redirect_look_ups)
{
    mr_executor *orders = pool_for("queue.orders.eu"), *topic = pool_for("topic.a");
    assert_ok(mr_settings_set_pool(settings, "default", "queueSize", "9"));
    assert_ok(mr_settings_set_pool(settings, "queue.orders.eu", "corePoolSize", "1"));
    assert_ok(mr_pools_reconfigure(pools, settings));
    ck_assert_int_eq(figure(orders, "queueSize"), 9);
    ck_assert_int_eq(figure(topic, "queueSize"), 9);
    ck_assert_int_eq(figure(orders, "corePoolSize"), 2);
    ck_assert_int_eq(figure(pool_for("queue.orders.eu"), "corePoolSize"), 1);
}
END_TEST

void add_pools_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "pools");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, ids_share_the_pool_of_their_nearest_entry_and_inherit_key_by_key);
    tcase_add_test(tests, a_dedicated_pool_leaves_with_its_last_user);
    tcase_add_test(tests, new_settings_resize_running_pools_and_redirect_look_ups);
}
