/*
 * Tenants strain a small memoryLimit in random ways, and leave their mess behind. Throughout, a
 * bystander is served, the broker's account agrees with what it has really allocated, and that
 * stays within the promised bound. Each round has a seed, from MEMORY_SEED on, for MEMORY_ROUNDS;
 * odd seeds have a store. A seed fixes the dice, but not the threads' timing.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/folder.h"
#include "support/runner.h"
#include "whole/heap.h"
#include "whole/tenant.h"

enum {
    MIB = 1 << 20,
    LIMIT = 16 * MIB,
    PER_DESTINATION = 4096,
    STORE_BUFFERS = 3 * LARGEST_BODY, /* copies of what it writes and reads */
    STEPS = 10,
    FAN = 100,
    TRANSACTION = 1,
    NAME_SIZE = 48
};

static struct mr_core *core;
static unsigned dice;
static bool has_store;
static int64_t heap_at_start;
static struct tenant bystander;

/* One step's abuse. */
struct abuse {
    struct tenant tenant;
    struct shipment shipment; /* to `queue` */
    char queue[NAME_SIZE], topic[NAME_SIZE];
};

static unsigned roll(unsigned sides)
{
    return ((unsigned)rand_r(&dice) >> 8) % sides;
}

static struct mr_core_report report(void)
{
    struct mr_core_report out;
    mr_core_report(core, &out);
    return out;
}

/* Sends until one is refused, or a broker that kept `copies` of each would be past its bound. */
static void flood(struct abuse *abuse, struct shipment shipment, size_t copies)
{
    size_t each = (shipment.size + 256) * copies, window = 1 + MIB / each;
    for (size_t sent = 1; sent <= 1 + (size_t)3 * LIMIT / 2 / each && sent <= 20000; sent++) {
        tenant_send(&abuse->tenant, shipment);
        if (sent % window == 0 && tenant_wait(&abuse->tenant) != MR_OK)
            return;
    }
    tenant_wait(&abuse->tenant);
}

static void leave_a_backlog(struct abuse *abuse)
{
    flood(abuse, abuse->shipment, 1);
}

static void send_one_to_each_of_many_queues(struct abuse *abuse)
{
    char name[2 * NAME_SIZE];
    struct shipment shipment = abuse->shipment;
    shipment.to = name;
    for (int i = 0; i < FAN && tenant_wait(&abuse->tenant) == MR_OK; i++) {
        snprintf(name, sizeof name, "%s.%d", abuse->queue, i);
        tenant_send(&abuse->tenant, shipment);
    }
}

static void send_to_a_wide_composite(struct abuse *abuse)
{
    struct mr_buffer names = {0};
    for (int i = 0; i < FAN; i++)
        mr_buffer_printf(&names, "%s%s.%d", i ? "," : "", abuse->queue, i);
    abuse->shipment.to = names.data;
    flood(abuse, abuse->shipment, (size_t)FAN * 8);
    mr_buffer_free(&names);
}

static void send_to_offline_durables(struct abuse *abuse)
{
    for (int i = 0; i < FAN; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%d", i);
        tenant_subscribe(&abuse->tenant, (struct mr_subscribe_options){.destination = abuse->topic,
                                                                       .durable_name = name});
        tenant_post(&abuse->tenant,
                    (struct mr_request){MR_REQUEST_UNSUBSCRIBE,
                                        .subscription = abuse->tenant.last_subscription});
    }
    abuse->shipment.to = abuse->topic;
    abuse->shipment.size = 4;
    flood(abuse, abuse->shipment, (size_t)FAN * 2);
}

static void send_to_a_subscriber_that_never_acknowledges(struct abuse *abuse)
{
    tenant_subscribe(&abuse->tenant, (struct mr_subscribe_options){.destination = abuse->topic,
                                                                   .prefetch = 1 + roll(30000)});
    abuse->shipment.to = abuse->topic;
    flood(abuse, abuse->shipment, 1);
}

static void never_acknowledge_any_queue(struct abuse *abuse)
{
    flood(abuse, abuse->shipment, 1);
    tenant_subscribe(&abuse->tenant, (struct mr_subscribe_options){.destination = "/queue/abused.>",
                                                                   .prefetch = 30000,
                                                                   .browse = roll(3) == 0});
}

static void send_in_a_transaction(struct abuse *abuse)
{
    tenant_post(&abuse->tenant, (struct mr_request){MR_REQUEST_BEGIN, .transaction = TRANSACTION});
    abuse->shipment.transaction = TRANSACTION;
    flood(abuse, abuse->shipment, 1 + roll(8));
    if (roll(2))
        tenant_post(&abuse->tenant,
                    (struct mr_request){MR_REQUEST_COMMIT, .transaction = TRANSACTION});
}

static void settle_a_backlog(struct abuse *abuse, enum mr_outcome outcome, uint64_t transaction)
{
    abuse->shipment.size += abuse->shipment.size < LARGEST_BODY ? 50000 : 0;
    flood(abuse, abuse->shipment, 1);
    tenant_subscribe(&abuse->tenant, (struct mr_subscribe_options){.destination = abuse->queue});
    for (uint32_t mark; tenant_pull(&abuse->tenant, 0, &mark);)
        tenant_settle(&abuse->tenant, outcome, transaction);
}

static void acknowledge_in_an_open_transaction(struct abuse *abuse)
{
    tenant_post(&abuse->tenant, (struct mr_request){MR_REQUEST_BEGIN, .transaction = TRANSACTION});
    settle_a_backlog(abuse, MR_CONSUMED, TRANSACTION);
}

static void reject_everything(struct abuse *abuse)
{
    settle_a_backlog(abuse, MR_REJECTED, 0);
}

static void schedule_repeats(struct abuse *abuse)
{
    abuse->shipment.size = 12000;
    abuse->shipment.repeat = 200;
    flood(abuse, abuse->shipment, 200);
}

static void (*const abuses[])(struct abuse *) = {
    leave_a_backlog,
    send_one_to_each_of_many_queues,
    send_to_a_wide_composite,
    send_to_offline_durables,
    send_to_a_subscriber_that_never_acknowledges,
    never_acknowledge_any_queue,
    send_in_a_transaction,
    acknowledge_in_an_open_transaction,
    reject_everything,
    schedule_repeats,
};

static void play(struct abuse *abuse, int step)
{
    static const size_t sizes[] = {4, 900, 40000, LARGEST_BODY};
    snprintf(abuse->queue, sizeof abuse->queue, "/queue/abused.%d", step);
    snprintf(abuse->topic, sizeof abuse->topic, "/topic/abused.%d", step);
    abuse->shipment =
        (struct shipment){abuse->queue, .size = sizes[roll(sizeof sizes / sizeof *sizes)]};
    abuse->shipment.persistent = has_store && roll(4) > 0;
    tenant_open(&abuse->tenant, core, abuse->queue);
    abuses[roll(sizeof abuses / sizeof *abuses)](abuse);
    tenant_wait(&abuse->tenant);
}

static void serve_the_bystander(void)
{
    static uint32_t sent;
    for (int i = 0; i < 4; i++) {
        tenant_send(&bystander, (struct shipment){"/queue/bystander", 200, ++sent,
                                                  .persistent = has_store && i % 2});
        assert_ok(tenant_wait(&bystander));
        uint32_t mark;
        ck_assert(tenant_pull(&bystander, -1, &mark));
        ck_assert_uint_eq(mark, sent);
        tenant_settle(&bystander, MR_CONSUMED, 0);
        assert_ok(tenant_wait(&bystander));
    }
}

static int64_t uncounted(struct mr_core_report now)
{
    return (int64_t)now.destinations * PER_DESTINATION + (has_store ? STORE_BUFFERS : 0);
}

/* The account runs ahead for a transaction, by what its commit will need. */
static bool account_agrees(void)
{
    struct mr_core_report now = report();
    int64_t used = (int64_t)now.memory_used, real = heap_now() - heap_at_start;
    return real <= used + LIMIT / 16 + uncounted(now) && used <= 4 * real + MIB;
}

/* For a state that no event announces. The deadline only ends a hang. */
static void await(bool (*condition)(void), const char *what)
{
    for (int64_t deadline = mr_steady_ms() + 30000; !condition(); sched_yield())
        if (mr_steady_ms() > deadline)
            ck_abort_msg("%s: it counts %llu bytes, and has allocated %lld", what,
                         (unsigned long long)report().memory_used,
                         (long long)(heap_now() - heap_at_start));
}

static void note_destination(const struct mr_destination_report *destination, void *names)
{
    if (!destination->durable_name)
        mr_buffer_append(names, destination->name, strlen(destination->name) + 1);
}

static void for_each_destination(void (*act)(const char *name))
{
    struct mr_buffer names = {0};
    assert_ok(mr_core_each_destination(core, note_destination, &names));
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1)
        act(names.data + at);
    mr_buffer_free(&names);
}

static void purge(const char *name)
{
    mr_core_purge(core, name, &(uint64_t){0});
}

static void delete_destination(const char *name)
{
    mr_core_delete(core, name);
}

/* Enough empty destinations pass their allowance, and then count too. */
static bool is_empty_without_destinations(void)
{
    for_each_destination(purge);
    for_each_destination(delete_destination);
    return report().memory_used == 0;
}

static void clear_up(struct abuse *abuse)
{
    tenant_close(&abuse->tenant);
    tenant_open(&abuse->tenant, core, abuse->queue);
    for (int i = 0; i < FAN; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%d", i);
        tenant_post(&abuse->tenant, (struct mr_request){MR_REQUEST_DELETE_DURABLE, .name = name});
    }
    tenant_wait(&abuse->tenant);
    tenant_close(&abuse->tenant);
}

static void play_round(void)
{
    static struct abuse played[STEPS];
    tenant_open(&bystander, core, NULL);
    tenant_subscribe(&bystander, (struct mr_subscribe_options){.destination = "/queue/bystander"});
    for (int step = 0; step < STEPS; step++) {
        play(&played[step], step);
        serve_the_bystander();
        await(account_agrees, "the account is off");
        ck_assert_int_le(heap_peak() - heap_at_start,
                         LIMIT + LIMIT / 4 + LARGEST_BODY + uncounted(report()));
        if (roll(3) == 0)
            tenant_close(&played[roll((unsigned)step + 1)].tenant);
        if (roll(4) == 0)
            for_each_destination(purge);
    }
    ck_assert_int_gt(heap_peak() - heap_at_start, LIMIT / 2);

    tenant_close(&bystander);
    for (int step = 0; step < STEPS; step++)
        clear_up(&played[step]);
    await(is_empty_without_destinations, "an empty broker is still charged");
    await(account_agrees, "an empty broker keeps memory");
}

static void run_broker(void (*scenario)(void))
{
    mr_settings *settings;
    assert_ok(mr_settings_create(&settings));
    assert_ok(mr_settings_set(settings, "memoryLimit", "16MiB"));
    assert_ok(mr_settings_set_destination(settings, "queue.abused.>", "sendTimeout", "200ms"));
    assert_ok(mr_settings_set_destination(settings, "topic.abused.>", "sendTimeout", "200ms"));
    struct mr_core_parts parts = {.name = "memory", .settings = settings};
    assert_ok(mr_pools_create(settings, &parts.pools));
    char *folder = has_store ? folder_create() : NULL;
    if (folder)
        assert_ok(mr_store_open(folder, parts.name, &parts.store));
    assert_ok(mr_core_start(&parts, &core));

    heap_at_start = heap_now();
    scenario();

    mr_core_stop(core);
    mr_core_release(core);
    if (folder) {
        parts.store->ops->close(parts.store);
        folder_remove(folder);
    }
    mr_pools_close(parts.pools);
    mr_settings_destroy(settings);
}

START_TEST(memory_is_bounded_and_counted_whatever_tenants_do)
{
    dice = (unsigned)_i * 2654435761U;
    has_store = _i % 2;
    run_broker(play_round);
}
END_TEST

static void subscribe_with_a_wildcard(struct tenant *tenant, int number)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "/topic/device.%d.>", number);
    tenant_subscribe(tenant, (struct mr_subscribe_options){.destination = name});
}

static void send_to_a_new_topic(struct tenant *tenant, int number)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "/topic/device.%d.state", number);
    tenant_send(tenant, (struct shipment){name, .size = 4});
}

static void make_until_refused(void (*make)(struct tenant *, int))
{
    struct tenant tenant;
    tenant_open(&tenant, core, NULL);
    mr_status status = MR_OK;
    for (int i = 0; i < 20000 && status == MR_OK; i++) {
        make(&tenant, i);
        status = tenant_wait(&tenant);
    }
    ck_assert_int_eq(status, MR_ELIMIT);
    int64_t real = heap_now() - heap_at_start, counted = (int64_t)report().memory_used + LIMIT / 16;
    ck_assert_int_le(real, counted);
    ck_assert_int_le(counted, 2 * real);

    tenant_open(&bystander, core, NULL);
    tenant_subscribe(&bystander, (struct mr_subscribe_options){.destination = "/queue/bystander"});
    serve_the_bystander();
    tenant_close(&bystander);
    tenant_close(&tenant);
}

static bool counts_nothing(void)
{
    return report().memory_used == 0;
}

static void make_subscriptions(void)
{
    make_until_refused(subscribe_with_a_wildcard);
    await(counts_nothing, "subscriptions that have ended are still charged");
}

static void make_topics(void)
{
    make_until_refused(send_to_a_new_topic);
}

START_TEST(whoever_makes_too_many_subscriptions_or_destinations_is_refused)
{
    has_store = false;
    run_broker(_i ? make_topics : make_subscriptions);
}
END_TEST

/* The subscriber's deliveries are shed to the store, which holds them until it has committed. */
static void hoard_small_messages(void)
{
    struct abuse abuse = {.shipment = {"/topic/hoarded", .size = 4}};
    struct tenant subscriber;
    tenant_open(&subscriber, core, NULL);
    tenant_subscribe(&subscriber, (struct mr_subscribe_options){.destination = abuse.shipment.to,
                                                                .prefetch = 10000000});
    assert_ok(tenant_wait(&subscriber));
    tenant_open(&abuse.tenant, core, NULL);
    for (int i = 0; i < 6 && report().slow_consumers_disconnected == 0; i++)
        flood(&abuse, abuse.shipment, 1);
    tenant_close(&abuse.tenant);
    tenant_close(&subscriber);
    await(counts_nothing, "a subscriber that has gone is still charged");
    ck_assert_int_gt(heap_peak() - heap_at_start, LIMIT / 2);
    ck_assert_int_le(heap_peak() - heap_at_start, LIMIT + LIMIT / 4);
}

START_TEST(a_subscriber_that_never_acknowledges_leaves_a_store_within_the_bound)
{
    has_store = true;
    run_broker(hoard_small_messages);
}
END_TEST

static int from_environment(const char *name, int fallback)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

Suite *test_suite(void)
{
    int first = from_environment("MEMORY_SEED", 1);
    Suite *suite = suite_create("memory");
    TCase *tests = test_case(suite, "memory");
    tcase_add_loop_test(tests, whoever_makes_too_many_subscriptions_or_destinations_is_refused, 0,
                        2);
    tcase_add_test(tests, a_subscriber_that_never_acknowledges_leaves_a_store_within_the_bound);
    tcase_add_loop_test(tests, memory_is_bounded_and_counted_whatever_tenants_do, first,
                        first + from_environment("MEMORY_ROUNDS", 2));
    return suite;
}
