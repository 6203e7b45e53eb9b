#include "broker/rig.h"

#include <limits.h>
#include <millrace.h>

#include "base/error.h"
#include "broker/state.h"
#include "support/folder.h"

struct mr_core *core;

static mr_settings *settings;
static mr_pools *pools;
static char *folder; /* NULL without a store */
static int64_t now;

/* Stands between the journal and a real store. */
static struct {
    struct mr_store store;
    struct mr_store_ops ops;
    struct mr_store *real;
    pthread_mutex_t held;
    atomic_bool broken;
    _Atomic(fault_test *) is_faulty;
    atomic_long rows_read, most_rows, uploads;
    atomic_size_t largest_commit;
} tap = {.held = PTHREAD_MUTEX_INITIALIZER};

static mr_status tap_list(struct mr_store *store, mr_stored_queue_visitor *visit, void *context,
                          int64_t *high_water)
{
    (void)store;
    return tap.real->ops->list(tap.real, visit, context, high_water);
}

static mr_status tap_commit(struct mr_store *store, const struct mr_change *changes, size_t count,
                            int64_t high_water)
{
    (void)store;
    pthread_mutex_lock(&tap.held);
    pthread_mutex_unlock(&tap.held);
    mr_memory_raise(&tap.largest_commit, count);
    fault_test *is_faulty = tap.is_faulty;
    for (size_t i = 0; is_faulty && i < count; i++)
        if (is_faulty(&changes[i]))
            return mr_fail(MR_ESTORE, "a page is damaged");
    return tap.broken ? mr_fail(MR_EFULL, "the disk is full")
                      : tap.real->ops->commit(tap.real, changes, count, high_water);
}

static mr_status tap_upload(struct mr_store *store, struct mr_payload *payload, bool *was_done)
{
    (void)store;
    tap.uploads++;
    pthread_mutex_lock(&tap.held);
    pthread_mutex_unlock(&tap.held);
    return tap.broken ? mr_fail(MR_EFULL, "the disk is full")
                      : tap.real->ops->upload(tap.real, payload, was_done);
}

static void tap_cancel_upload(struct mr_store *store, const struct mr_payload *payload)
{
    (void)store;
    tap.real->ops->cancel_upload(tap.real, payload);
}

static mr_status tap_read(struct mr_store *store, const struct mr_page_request *request,
                          struct mr_row *rows, size_t *count, bool *more)
{
    (void)store;
    if (tap.rows_read >= tap.most_rows)
        return mr_fail(MR_ESTORE, "the disk cannot be read");
    mr_status status = tap.real->ops->read(tap.real, request, rows, count, more);
    tap.rows_read += status == MR_OK ? (long)*count : 0;
    return status;
}

static mr_status tap_find_expired(struct mr_store *store, struct mr_expiry_search *search)
{
    (void)store;
    return tap.real->ops->find_expired(tap.real, search);
}

static int64_t tap_size(struct mr_store *store)
{
    (void)store;
    return tap.real->ops->size(tap.real);
}

static mr_status tap_maintain(struct mr_store *store, bool idle, int64_t *again_in)
{
    (void)store;
    return tap.real->ops->maintain(tap.real, idle, again_in);
}

void hold_store(bool held)
{
    if (held)
        pthread_mutex_lock(&tap.held);
    else
        pthread_mutex_unlock(&tap.held);
}

void break_store(bool broken)
{
    tap.broken = broken;
}

void fail_changes(fault_test *is_faulty)
{
    tap.is_faulty = is_faulty;
}

long rows_read(void)
{
    return tap.rows_read;
}

long parts_uploaded(void)
{
    return tap.uploads;
}

size_t largest_commit(void)
{
    return atomic_exchange(&tap.largest_commit, 0);
}

void fail_reads_from(long count)
{
    tap.most_rows = count;
}

void set_broker(const char *name, const char *value)
{
    assert_ok(mr_settings_set(settings, name, value));
}

void set_destination(const char *pattern, const char *name, const char *value)
{
    assert_ok(mr_settings_set_destination(settings, pattern, name, value));
}

void set_user(const char *user, const char *name, const char *value)
{
    assert_ok(mr_settings_set_user(settings, user, name, value));
}

void set_everywhere(const char *name, const char *value)
{
    set_destination(">", name, value);
}

void set_pool(const char *id, const char *name, const char *value)
{
    assert_ok(mr_settings_set_pool(settings, id, name, value));
}

static mr_executor *pool_of(const char *id)
{
    mr_executor *pool;
    assert_ok(mr_pools_get(pools, id, &pool));
    return pool;
}

static void pass_gate(void *gate)
{
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
}

bool passing_time(bool is_over)
{
    if (!is_over)
        advance(100);
    return is_over;
}

static void hold(mr_executor *executor, bool held)
{
    static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    if (!held) {
        pthread_mutex_unlock(&gate);
        return;
    }
    assert_ok(mr_executor_await(executor, 60000));
    pthread_mutex_lock(&gate);
    assert_ok(mr_executor_submit(executor, pass_gate, &gate));
}

void hold_pool(const char *id, bool held)
{
    hold(pool_of(id), held);
}

void hold_housekeeper(bool held)
{
    hold(core->shared.housekeeper, held);
}

static int64_t completed_when_idle(mr_executor *executor)
{
    int64_t count;
    assert_ok(mr_executor_await(executor, 60000));
    assert_ok(mr_executor_statistic(executor, "completed", &count));
    return count;
}

int64_t tasks_run(const char *pool_id)
{
    return completed_when_idle(pool_of(pool_id));
}

int64_t housekeeping_tasks_run(void)
{
    return completed_when_idle(core->shared.housekeeper);
}

static atomic_bool has_alarm_ended;

static enum mr_drained ring_alarm(struct mr_lane *lane, bool borrowed)
{
    (void)lane, (void)borrowed;
    return MR_DRAINED;
}

static void end_alarm(struct mr_lane *lane)
{
    (void)lane;
    has_alarm_ended = true;
}

/* Timers fire by their times, so an alarm for the next millisecond comes after all that are due. */
void advance_and_run(int64_t ms)
{
    static const struct mr_lane_kind kind = {.drain = ring_alarm, .destroy = end_alarm};
    struct mr_lane lane;
    struct mr_timer alarm;
    has_alarm_ended = false;
    mr_lane_init(&lane, &kind, core->shared.housekeeper);
    mr_timer_init(&alarm, &lane);
    housekeeping_tasks_run();
    mr_timer_set(mr_core_timers(core), &alarm, now + ms + 1);
    mr_lane_release(&lane);
    advance(ms + 1);
    await(has_alarm_ended);
    housekeeping_tasks_run();
}

static void start_core(void)
{
    struct mr_core_parts parts = {
        .name = "rig", .settings = settings, .pools = pools, .injected_clock = now};
    if (folder) {
        assert_ok(mr_store_open(folder, "rig", &tap.real));
        tap.ops =
            (struct mr_store_ops){tap_list, tap_commit,       tap_upload, tap_cancel_upload,
                                  tap_read, tap_find_expired, tap_size,   .maintain = tap_maintain};
        tap.store = (struct mr_store){.ops = &tap.ops, .held_until = MR_NEVER};
        parts.store = &tap.store;
    }
    assert_ok(mr_core_start(&parts, &core));
}

static void stop_core(void)
{
    mr_core_stop(core);
    close_all_probes();
    mr_core_release(core);
    core = NULL;
    if (folder)
        tap.real->ops->close(tap.real);
}

void start(int optimized)
{
    set_everywhere("optimizedDispatch", optimized ? "true" : "false");
    assert_ok(mr_pools_create(settings, &pools));
    start_core();
}

void start_with_store(int optimized)
{
    folder = folder_create();
    start(optimized);
}

void reload(void)
{
    assert_ok(mr_core_reconfigure(core, settings));
}

void restart(void)
{
    stop_core();
    start_core();
}

void restart_when_idle(void)
{
    tasks_run("default");
    restart();
}

int64_t clock_now(void)
{
    return now;
}

void advance(int64_t ms)
{
    now += ms;
    mr_timers_set_clock(mr_core_timers(core), now);
}

static void keep_if_named(const struct mr_destination_report *report, void *context)
{
    struct mr_destination_report *wanted = context;
    const char *name = wanted->pool;
    if (name && strcmp(report->durable_name ? report->durable_name : report->name, name) == 0) {
        *wanted = *report;
        wanted->name = name;
        wanted->pool = wanted->client_id = wanted->durable_name = NULL;
    }
}

struct mr_destination_report report_of(const char *name)
{
    struct mr_destination_report report = {.pool = name}; /* carries the name until it is found */
    if (mr_core_each_destination(core, keep_if_named, &report) != MR_OK)
        ck_abort_msg("%s", mr_last_error());
    report.pool = NULL;
    return report;
}

struct mr_core_report core_report(void)
{
    struct mr_core_report report;
    mr_core_report(core, &report);
    return report;
}

static void set_up(void)
{
    now = mr_wall_ms();
    folder = NULL;
    tap.most_rows = LONG_MAX;
    assert_ok(mr_settings_create(&settings));
}

static void tear_down(void)
{
    stop_core();
    mr_pools_close(pools);
    mr_settings_destroy(settings);
    if (folder)
        folder_remove(folder);
}

TCase *rig_case(Suite *suite, const char *name)
{
    TCase *tests = test_case(suite, name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    return tests;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("broker");
    add_container_tests(suite);
    add_queue_tests(suite);
    add_routing_tests(suite);
    add_retained_tests(suite);
    add_policy_tests(suite);
    add_history_tests(suite);
    add_job_tests(suite);
    add_batch_tests(suite);
    add_parking_tests(suite);
    add_group_tests(suite);
    add_time_tests(suite);
    add_pace_tests(suite);
    add_leaving_tests(suite);
    add_stall_tests(suite);
    add_flow_tests(suite);
    add_credit_tests(suite);
    add_slow_subscriber_tests(suite);
    add_shed_tests(suite);
    add_reclaim_tests(suite);
    add_store_tests(suite);
    add_figure_tests(suite);
    add_journal_tests(suite);
    add_transaction_tests(suite);
    return suite;
}
