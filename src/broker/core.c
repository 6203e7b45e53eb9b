#include "broker/core.h"

#include <millrace/executor.h>
#include <millrace/settings.h>
#include <stdlib.h>

#include "broker/state.h"
#include "message/recycle.h"

enum {
    DEPOT_SHARE = 32 /* payloads that are kept for reuse get this part of memoryLimit */
};

static struct mr_branches *branches_of(struct mr_shared *shared)
{
    return mr_conn_table_branches(mr_container_of(shared, struct mr_core, shared)->connections);
}

static mr_status restore_one(const struct mr_stored_queue *stored, void *context)
{
    struct mr_shared *shared = context;
    return mr_dedup_adopt(&shared->journal.dedup, stored) ||
                   mr_branches_adopt(branches_of(shared), stored) ||
                   mr_records_adopt(&shared->retained, stored) ||
                   mr_records_adopt(&shared->records, stored) ||
                   mr_records_adopt(&shared->arrivals.records, stored)
               ? MR_OK
               : mr_registry_restore(shared->registry, stored);
}

static mr_status restore(struct mr_store *store, const void *argument)
{
    struct mr_shared *shared = (struct mr_shared *)argument;
    int64_t high_water = 0;
    mr_status status = store->ops->list(store, restore_one, shared, &high_water);
    if (high_water > shared->sequence.first) /* the clock has gone back */
        shared->sequence.first = high_water;
    if (status == MR_OK)
        status = mr_records_load(&shared->retained, &shared->journal);
    if (status == MR_OK)
        status = mr_records_load(&shared->records, &shared->journal);
    if (status == MR_OK)
        status = mr_records_load(&shared->arrivals.records, &shared->journal);
    if (status == MR_OK)
        status = mr_arrivals_restore(&shared->arrivals);
    if (status == MR_OK)
        status = mr_registry_restore_retained(shared->registry);
    if (status == MR_OK)
        status = mr_branches_load(branches_of(shared), store);
    if (status != MR_OK)
        return status;
    return mr_dedup_load(&shared->journal.dedup, store, mr_shared_next_number(shared));
}

static mr_status open_store(struct mr_shared *shared, const struct mr_core_parts *parts)
{
    shared->journal = (struct mr_journal){parts->store, &shared->memory, &shared->sequence,
                                          parts->on_store_lost, .context = parts->context};
    shared->has_store = true;
    mr_status status = mr_journal_start(&shared->journal);
    return status == MR_OK ? mr_journal_call(&shared->journal, restore, shared) : status;
}

static mr_status declare_queues(struct mr_core *core, const mr_settings *settings, bool only_new)
{
    mr_wakes_hold();
    return mr_wakes_release_with(mr_registry_declare(core->shared.registry, settings, only_new));
}

mr_status mr_core_declare_queues(struct mr_core *core, const mr_settings *settings)
{
    return declare_queues(core, settings, false);
}

static enum mr_drained sweep(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_core *core = mr_container_of(lane, struct mr_core, sweep);
    mr_conn_table_forget_targets(core->connections);
    mr_registry_sweep(core->shared.registry);
    return MR_DRAINED;
}

static const struct mr_lane_kind sweep_kind = {.drain = sweep, .holds_wakes = true};

static void destroy(struct mr_shared *shared)
{
    struct mr_core *core = mr_container_of(shared, struct mr_core, shared);
    for (struct mr_guest *guest = core->guests, *next; guest; guest = next) {
        next = guest->next;
        guest->destroy(guest);
    }
    mr_job_table_destroy(&core->jobs);
    mr_conn_table_destroy(core->connections);
    mr_registry_destroy(shared->registry);
    mr_advisories_destroy(shared);
    if (shared->has_store)
        mr_journal_destroy(&shared->journal);
    if (shared->timers)
        mr_timers_destroy(shared->timers);
    mr_executor_release(shared->scheduler_pool);
    mr_executor_release(shared->advisory_pool);
    mr_executor_release(shared->retry_pool);
    mr_executor_release(shared->login_pool);
    mr_executor_release(shared->housekeeper);
    mr_pools_release(shared->pools);
    mr_records_destroy(&shared->retained);
    mr_records_destroy(&shared->records);
    mr_arrivals_destroy(&shared->arrivals);
    mr_memory_destroy(&shared->memory);
    pthread_mutex_destroy(&shared->reclaimer.lock);
    free(core->name);
    free(core);
}

static void equip_records(struct mr_shared *shared, struct mr_records *records, const char *name,
                          const char *setting, int64_t limit)
{
    *records = (struct mr_records){
        &shared->memory, &shared->sequence,         setting,
        (size_t)limit,   .queue.destination = name, .lock = PTHREAD_MUTEX_INITIALIZER};
}

/* Returns the account's limit. A broker that has the process to itself answers for all of it. */
static size_t divide_memory(const mr_settings *settings)
{
    struct mr_broker_options options;
    mr_settings_broker_options(settings, &options);
    size_t limit = (size_t)options.memory_limit;
    if (!mr_settings_are_standalone(settings))
        return limit;
    mr_recycle_limit_depot(limit / DEPOT_SHARE);
    return mr_memory_budget_of_process(limit);
}

static mr_status equip(struct mr_core *core, const struct mr_core_parts *parts)
{
    struct mr_shared *shared = &core->shared;
    *core = (struct mr_core){
        .name = strdup(parts->name),
        .shared =
            {.references = 1,
             .destroy = destroy,
             .pools = mr_pools_retain(parts->pools),
             .journal.held_until = MR_NEVER,
             /* Starting from the clock keeps ids unique across restarts even with no store. */
             .sequence.first = mr_wall_ms() * 1000000},
    };
    *mr_write_decimal(stpcpy(core->id, "ID:mr-"), mr_unique_number()) = '\0';
    shared->name = core->name;
    mr_settings_broker_options(parts->settings, &shared->options);
    mr_memory_init(&shared->memory, divide_memory(parts->settings));
    pthread_mutex_init(&shared->reclaimer.lock, NULL);
    mr_list_init(&shared->reclaimer.destinations);
    mr_list_init(&shared->pace.waiters);
    equip_records(shared, &shared->retained, "the retained messages", "maxRetainedSize",
                  shared->options.max_retained_size);
    equip_records(shared, &shared->records, "the records", "maxRecordsSize",
                  shared->options.max_records_size);
    shared->records.has_owners = shared->records.may_take_half = true;
    equip_records(shared, &shared->arrivals.records, "the arrivals", "memoryLimit", INT64_MAX);
    pthread_mutex_init(&shared->arrivals.lock, NULL);
    mr_job_table_init(&core->jobs);
    core->connections = mr_conn_table_create(shared);

    struct mr_access *access;
    mr_status status = core->name && core->connections ? mr_access_create(parts->settings, &access)
                                                       : mr_out_of_memory();
    if (status != MR_OK)
        return status;
    mr_conn_table_set_access(core->connections, access);
    status = mr_registry_create(shared, parts->settings, &core->sweep_timer);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-housekeeper", &shared->housekeeper);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-login", &shared->login_pool);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-retry", &shared->retry_pool);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-scheduler", &shared->scheduler_pool);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-advisory", &shared->advisory_pool);
    if (status == MR_OK)
        status = mr_advisories_create(shared);
    if (status == MR_OK)
        status = mr_job_table_open(&core->jobs);
    if (status == MR_OK)
        status = mr_timers_create("mr-timers", &shared->timers);
    if (status == MR_OK && parts->injected_clock)
        mr_timers_set_clock(shared->timers, parts->injected_clock);
    mr_lane_init(&core->sweep, &sweep_kind, shared->housekeeper);
    mr_timer_init(&core->sweep_timer, &core->sweep);
    mr_relief_init(shared);
    return status;
}

mr_status mr_core_check_settings(const mr_settings *settings)
{
    mr_status status = mr_settings_check(settings);
    return status == MR_OK ? mr_registry_check_settings(settings) : status;
}

mr_status mr_core_start(const struct mr_core_parts *parts, struct mr_core **out)
{
    struct mr_core *core = malloc(sizeof *core);
    if (!core)
        return mr_out_of_memory();
    mr_status status = equip(core, parts);
    bool equipped = status == MR_OK;
    if (equipped && parts->store)
        status = open_store(&core->shared, parts);
    if (status == MR_OK)
        status = mr_core_declare_queues(core, parts->settings);
    if (status == MR_OK) {
        *out = core;
        return MR_OK;
    }
    if (equipped)
        mr_core_stop(core);
    mr_core_release(core);
    return status;
}

void mr_core_announce_stop(struct mr_core *core)
{
    core->shared.stopping = true;
    mr_conn_table_announce_stop(core->connections);
}

void mr_core_stop(struct mr_core *core)
{
    struct mr_shared *shared = &core->shared;
    shared->stopping = true;
    mr_core_end_jobs(core);
    mr_executor_shutdown(core->jobs.threads);
    mr_conn_table_lose_all(core->connections);
    mr_timers_stop(shared->timers);
    mr_executor_shutdown(shared->scheduler_pool);
    mr_executor_shutdown(shared->advisory_pool);
    mr_advisories_stop(shared);
    mr_executor_shutdown(shared->login_pool);
    mr_executor_shutdown(shared->housekeeper);
    mr_executor_shutdown(shared->retry_pool);

    mr_wakes_hold();
    mr_registry_prepare_stop(shared->registry);
    mr_wakes_release();
    mr_timer_cancel(shared->timers, &core->sweep_timer);
    if (shared->has_store)
        mr_journal_stop(&shared->journal);
    mr_wakes_hold();
    mr_branches_close(branches_of(shared));
    mr_registry_close_all(shared->registry);
    mr_wakes_release();
    if (shared->discarded_at_stop > 0)
        mr_log(MR_LOG_WARNING,
               "broker %s has stopped, and discarded %llu message%s that no store kept", core->name,
               (unsigned long long)shared->discarded_at_stop,
               shared->discarded_at_stop == 1 ? "" : "s");
}

struct mr_core *mr_core_retain(struct mr_core *core)
{
    mr_shared_retain(&core->shared);
    return core;
}

void mr_core_release(struct mr_core *core)
{
    mr_shared_release(&core->shared);
}

mr_status mr_core_reconfigure(struct mr_core *core, const mr_settings *settings)
{
    struct mr_memory *memory = &core->shared.memory;
    mr_settings *copy = NULL;
    struct mr_access *access = NULL;
    mr_status status = mr_settings_copy(settings, &copy);
    if (status == MR_OK)
        status = mr_access_create(settings, &access);
    if (status == MR_OK)
        status = declare_queues(core, settings, true);
    if (status != MR_OK) {
        mr_settings_destroy(copy);
        mr_access_release(access);
        return status;
    }
    memory->limit = divide_memory(settings);
    mr_conn_table_set_access(core->connections, access);
    mr_wakes_hold();
    mr_registry_configure(core->shared.registry, copy);
    mr_waiters_wake(memory, &memory->waiters);
    mr_waiters_wake(memory, &memory->level_waiters.list);
    mr_wakes_release();
    return MR_OK;
}

void mr_core_review_rights(struct mr_core *core)
{
    mr_conn_table_review_rights(core->connections);
}

mr_status mr_core_open_link(struct mr_core *core, const struct mr_link_origin *origin,
                            const struct mr_link_events *events, void *context,
                            struct mr_link **out)
{
    return mr_conn_table_open(core->connections, origin, events, context, out);
}

struct record_visit {
    void (*visit)(const struct mr_record *, void *);
    void *context;
};

static void visit_record(const struct mr_payload *payload, void *context)
{
    const struct record_visit *outer = context;
    outer->visit(&(struct mr_record){mr_payload_field(payload, MR_FIELD_DESTINATION),
                                     .value = mr_payload_field(payload, MR_FIELD_BODY)},
                 outer->context);
}

mr_status mr_core_each_record(struct mr_core *core, struct mr_text prefix,
                              void (*visit)(const struct mr_record *, void *), void *context)
{
    return mr_records_each(&core->shared.records, prefix, visit_record,
                           &(struct record_visit){visit, context});
}

const struct mr_broker_options *mr_core_options(const struct mr_core *core)
{
    return &core->shared.options;
}

uint64_t mr_core_run_id(const struct mr_core *core)
{
    return (uint64_t)core->shared.sequence.first;
}

const char *mr_core_id(const struct mr_core *core)
{
    return core->id;
}

const char *mr_core_name(const struct mr_core *core)
{
    return core->name;
}

bool mr_core_is_serving(const struct mr_core *core)
{
    return mr_shared_holds_store(&core->shared);
}

struct mr_timers *mr_core_timers(struct mr_core *core)
{
    return core->shared.timers;
}
