#include "broker/core.h"

#include <millrace/executor.h>
#include <millrace/settings.h>
#include <stdlib.h>

#include "broker/durable.h"
#include "broker/identity.h"
#include "broker/registry.h"
#include "broker/watermark.h"

mr_status mr_core_refuse(struct mr_core *core, mr_status status)
{
    core->refused_by_limit++;
    if (mr_log_gate_pass(&core->limit_gate))
        mr_log(MR_LOG_WARNING, "a request is refused: %s", mr_last_error());
    return status;
}

static mr_status restore_shelf_locked(struct mr_core *core, const struct mr_shelf *shelf,
                                      struct mr_destination **out)
{
    struct mr_name name;
    if (shelf->client_id && shelf->durable_name)
        return mr_durable_add_locked(core, shelf, out);
    if (!mr_name_split(mr_text_of(shelf->destination), &name) || name.scope != MR_SCOPE_PUBLIC)
        return mr_fail(MR_ESTORE, "the store is damaged: it lists a destination named %s",
                       shelf->destination);
    *out = mr_map_get(&core->named, name.whole); /* a topic may have come with its subscriber */
    return *out ? MR_OK : mr_registry_add_locked(core, &name, MR_BEYOND_LIMIT, NULL, out);
}

static mr_status restore_shelf(const struct mr_shelf *shelf, void *context)
{
    struct mr_core *core = context;
    if (mr_audit_adopt(&core->journal.audit, shelf))
        return MR_OK;
    struct mr_destination *destination;
    pthread_mutex_lock(&core->lock);
    mr_status status = restore_shelf_locked(core, shelf, &destination);
    if (status == MR_OK)
        mr_registry_take_shelf(destination, shelf);
    pthread_mutex_unlock(&core->lock);
    return status;
}

static mr_status restore(struct mr_store *store, const void *argument)
{
    struct mr_core *core = (struct mr_core *)argument;
    int64_t high_water = 0;
    mr_status status = store->ops->list(store, restore_shelf, core, &high_water);
    if (high_water > core->sequence.first) /* the clock has gone back */
        core->sequence.first = high_water;
    if (status != MR_OK)
        return status;
    return mr_audit_load(&core->journal.audit, store, mr_core_next_number(core));
}

static mr_status open_store(struct mr_core *core, const struct mr_core_parts *parts)
{
    core->journal = (struct mr_journal){parts->store, &core->memory, &core->sequence,
                                        parts->on_store_lost, .context = parts->context};
    core->has_store = true;
    mr_status status = mr_journal_start(&core->journal);
    return status == MR_OK ? mr_journal_call(&core->journal, restore, core) : status;
}

static mr_status declare_queue_locked(struct mr_core *core, const char *id)
{
    struct mr_buffer text = {0};
    struct mr_name name;
    struct mr_destination *queue;
    mr_status status =
        mr_buffer_printf(&text, "/queue/%s", id + strlen("queue."))
            ? mr_name_parse(mr_buffer_text(&text), (size_t)core->options.max_name_length, &name)
            : mr_out_of_memory();
    if (status == MR_OK)
        status = mr_registry_open_locked(core, &name, MR_BEYOND_LIMIT, &queue);
    if (status == MR_OK)
        queue->permanent = true;
    mr_buffer_free(&text);
    return status;
}

static mr_status declare_queues(struct mr_core *core, const mr_settings *settings)
{
    mr_status status = MR_OK;
    mr_wakes_hold();
    pthread_mutex_lock(&core->lock);
    const char *id;
    for (size_t i = 0; status == MR_OK && (id = mr_settings_declared_queue(settings, i)); i++)
        status = declare_queue_locked(core, id);
    pthread_mutex_unlock(&core->lock);
    mr_wakes_release();
    return status;
}

/* Starting from the clock keeps message ids unique across restarts even with no store. */
static int64_t first_number(void)
{
    return mr_wall_ms() * 1000000;
}

static struct mr_core *create(const struct mr_core_parts *parts)
{
    struct mr_core *core = malloc(sizeof *core);
    if (!core)
        return NULL;
    *core = (struct mr_core){
        .references = 1,
        .pools = mr_pools_retain(parts->pools),
        .journal.held_until = MR_NEVER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sequence = {.first = first_number()},
    };
    mr_settings_broker_options(parts->settings, &core->options);
    mr_memory_init(&core->memory, (size_t)core->options.memory_limit);
    mr_list_init(&core->destinations);
    mr_list_init(&core->wildcards);
    mr_list_init(&core->peers);
    mr_list_init(&core->watchers);
    mr_list_init(&core->resumables_left);
    return core;
}

static mr_status equip(struct mr_core *core, const struct mr_core_parts *parts)
{
    core->name = strdup(parts->name);
    mr_status status =
        core->name ? mr_settings_copy(parts->settings, &core->settings) : mr_out_of_memory();
    if (status == MR_OK)
        status = mr_access_create(parts->settings, &core->access);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-attendant", &core->attendant);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-login", &core->porter);
    if (status == MR_OK)
        status = mr_executor_open_service("mr-retry", &core->retrier);
    if (status == MR_OK)
        status = mr_timers_create("mr-timers", &core->timers);
    mr_lane_init(&core->sweep, &mr_sweep_lane_kind, core->attendant);
    mr_timer_init(&core->sweep_timer, &core->sweep);
    return status;
}

mr_status mr_core_start(const struct mr_core_parts *parts, struct mr_core **out)
{
    struct mr_core *core = create(parts);
    if (!core)
        return mr_out_of_memory();
    mr_status status = equip(core, parts);
    bool equipped = status == MR_OK;
    if (equipped && parts->store)
        status = open_store(core, parts);
    if (status == MR_OK)
        status = declare_queues(core, parts->settings);
    if (status == MR_OK) {
        *out = core;
        return MR_OK;
    }
    if (equipped)
        mr_core_stop(core);
    mr_core_release(core);
    return status;
}

/* A peer leaves the list only when its writes are done, so this sets each aside as it goes. */
static void lose_peers(struct mr_core *core)
{
    struct mr_list lost;
    mr_list_init(&lost);
    pthread_mutex_lock(&core->lock);
    for (struct mr_peer *peer; (peer = mr_list_first(&core->peers, struct mr_peer, node));) {
        mr_list_remove(&peer->node);
        mr_list_append(&lost, &peer->node);
        mr_lane_retain(&peer->lane);
        pthread_mutex_unlock(&core->lock);
        mr_peer_lose(peer, MR_ECLOSED, "the broker is stopping");
        mr_lane_release(&peer->lane);
        pthread_mutex_lock(&core->lock);
    }
    mr_list_take_all(&core->peers, &lost);
    pthread_mutex_unlock(&core->lock);
}

static void stop_dispatching(struct mr_core *core)
{
    pthread_mutex_lock(&core->lock);
    core->stopping = true;
    pthread_mutex_unlock(&core->lock);
}

static void announce_stop(struct mr_peer *peer, void *reason)
{
    if (peer->trusted) {
        mr_peer_lose(peer, MR_ECLOSED, reason);
        return;
    }
    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    if (!peer->silent)
        peer->events->state(peer->context, MR_LINK_LOST, MR_ECLOSED, reason);
    pthread_mutex_unlock(&peer->lock);
    mr_wakes_release();
}

void mr_core_announce_stop(struct mr_core *core)
{
    stop_dispatching(core);
    mr_peers_each(core, announce_stop, (char[]){"the broker is stopping"});
}

void mr_core_stop(struct mr_core *core)
{
    stop_dispatching(core);
    lose_peers(core);
    mr_timers_stop(core->timers);
    mr_timer_cancel(core->timers, &core->sweep_timer);
    mr_executor_shutdown(core->porter);
    mr_executor_shutdown(core->attendant);
    mr_executor_shutdown(core->retrier);
    pthread_mutex_lock(&core->lock);
    mr_list_each (destination, &core->destinations, struct mr_destination, node)
        mr_watermark_close(destination);
    pthread_mutex_unlock(&core->lock);
    if (core->has_store)
        mr_journal_stop(&core->journal);

    mr_wakes_hold();
    pthread_mutex_lock(&core->lock);
    for (struct mr_destination *destination;
         (destination = mr_list_first(&core->destinations, struct mr_destination, node));)
        mr_registry_remove_locked(destination);
    pthread_mutex_unlock(&core->lock);
    mr_wakes_release();
}

struct mr_core *mr_core_retain(struct mr_core *core)
{
    core->references++;
    return core;
}

void mr_core_release(struct mr_core *core)
{
    if (--core->references > 0)
        return;
    mr_identity_forget_all_locked(core);
    mr_map_free(&core->named);
    mr_map_free(&core->durables);
    mr_map_free(&core->client_ids);
    mr_map_free(&core->resumables);
    if (core->has_store)
        mr_journal_destroy(&core->journal);
    if (core->timers)
        mr_timers_destroy(core->timers);
    if (core->retrier)
        mr_executor_release(core->retrier);
    if (core->porter)
        mr_executor_release(core->porter);
    if (core->attendant)
        mr_executor_release(core->attendant);
    if (core->access)
        mr_access_release(core->access);
    mr_settings_destroy(core->settings);
    mr_pools_release(core->pools);
    mr_memory_destroy(&core->memory);
    pthread_mutex_destroy(&core->lock);
    free(core->name);
    free(core);
}

static void configure_destinations_locked(struct mr_core *core)
{
    mr_list_each (destination, &core->destinations, struct mr_destination, node)
        if (mr_destination_configure(destination) != MR_OK)
            mr_log(MR_LOG_WARNING, "%s keeps its old pool: %s", destination->name->text,
                   mr_last_error());
}

mr_status mr_core_reconfigure(struct mr_core *core, const mr_settings *settings)
{
    mr_settings *copy = NULL;
    struct mr_access *access = NULL;
    mr_status status = mr_settings_copy(settings, &copy);
    if (status == MR_OK)
        status = mr_access_create(settings, &access);
    if (status == MR_OK)
        status = declare_queues(core, settings);
    if (status == MR_OK) {
        struct mr_broker_options options;
        mr_settings_broker_options(settings, &options);
        core->memory.limit = (size_t)options.memory_limit;

        pthread_mutex_lock(&core->lock);
        mr_settings *old_settings = core->settings;
        struct mr_access *old_access = core->access;
        core->settings = copy;
        core->access = access;
        configure_destinations_locked(core);
        pthread_mutex_unlock(&core->lock);

        mr_memory_wake_waiters(&core->memory);
        copy = old_settings;
        access = old_access;
    }
    mr_settings_destroy(copy);
    if (access)
        mr_access_release(access);
    return status;
}

const struct mr_broker_options *mr_core_options(const struct mr_core *core)
{
    return &core->options;
}

const char *mr_core_name(const struct mr_core *core)
{
    return core->name;
}

bool mr_core_is_serving(const struct mr_core *core)
{
    return mr_core_holds_store(core);
}

struct mr_timers *mr_core_timers(struct mr_core *core)
{
    return core->timers;
}

mr_status mr_core_charge(struct mr_core *core, size_t bytes)
{
    struct mr_memory *memory = &core->memory;
    if (atomic_fetch_add(&memory->in_transports, bytes) + bytes > memory->limit) {
        memory->in_transports -= bytes;
        return mr_core_refuse(
            core,
            mr_fail(MR_EFULL, "partly read frames would pass the broker's memoryLimit (%zu bytes)",
                    (size_t)memory->limit));
    }
    memory->used += bytes;
    return MR_OK;
}

void mr_core_refund(struct mr_core *core, size_t bytes)
{
    core->memory.in_transports -= bytes;
    mr_memory_refund(&core->memory, bytes);
}
