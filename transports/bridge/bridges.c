/* Starts and stops bridges as the settings change, and reports on them. */
#include <stdio.h>
#include <stdlib.h>

#include "base/pattern.h"
#include "base/thread.h"
#include "bridge/bridge.h"
#include "broker/inspect.h"

struct mr_bridges {
    pthread_mutex_t lock;   /* outside the broker's locks, and a bridge's */
    struct mr_list running; /* changed under lock, by mr_bridges_configure alone */
    struct mr_core *core;   /* likewise; retained, or NULL while the broker is not active */
};

/* What a report finds among the destinations. */
struct survey {
    struct mr_bridges *bridges;
    struct mr_map unattended; /* by client id */
    bool lacks_memory;
};

struct unattended {
    struct mr_bridge_report report;
    char client_id[];
};

static void destroy(struct mr_bridge *bridge)
{
    mr_buffer_free(&bridge->mailbox);
    mr_buffer_free(&bridge->shown_remote);
    mr_buffer_free(&bridge->local_client_id);
    mr_settings_destroy(bridge->settings);
    mr_core_release(bridge->core);
    pthread_cond_destroy(&bridge->signalled);
    pthread_mutex_destroy(&bridge->lock);
    free(bridge);
}

static mr_status equip(struct mr_bridge *bridge, const mr_settings *settings, size_t index)
{
    mr_status status = mr_settings_copy(settings, &bridge->settings);
    if (status != MR_OK)
        return status;
    mr_settings_bridge(bridge->settings, index, &bridge->options);
    if (!mr_uri_append_redacted(&bridge->shown_remote, bridge->options.remote) ||
        !mr_buffer_printf(&bridge->local_client_id, MR_BRIDGE_CLIENT_ID_PREFIX "%s",
                          bridge->options.name))
        return mr_out_of_memory();
    bridge->report.name = bridge->options.name;
    bridge->report.remote = bridge->shown_remote.data;
    return mr_bridge_read_pace(&bridge->options, &bridge->pace);
}

static mr_status start(struct mr_bridges *bridges, struct mr_core *core,
                       const mr_settings *settings, size_t index)
{
    struct mr_bridge *bridge = malloc(sizeof *bridge);
    if (!bridge)
        return mr_out_of_memory();
    *bridge = (struct mr_bridge){.core = mr_core_retain(core), .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_steady_cond_init(&bridge->signalled);
    mr_status status = equip(bridge, settings, index);
    if (status == MR_OK)
        status =
            mr_thread_start(&bridge->thread, "mr-bridge", MR_THREAD_SERVICE, mr_bridge_run, bridge);
    if (status != MR_OK) {
        destroy(bridge);
        return status;
    }
    pthread_mutex_lock(&bridge->lock);
    while (!bridge->has_begun)
        pthread_cond_wait(&bridge->signalled, &bridge->lock);
    pthread_mutex_unlock(&bridge->lock);

    pthread_mutex_lock(&bridges->lock);
    mr_list_append(&bridges->running, &bridge->node);
    pthread_mutex_unlock(&bridges->lock);
    return MR_OK;
}

static void stop(struct mr_bridges *bridges, struct mr_bridge *bridge)
{
    pthread_mutex_lock(&bridges->lock);
    mr_list_remove(&bridge->node);
    pthread_mutex_unlock(&bridges->lock);

    pthread_mutex_lock(&bridge->lock);
    bridge->is_stopping = true;
    pthread_cond_broadcast(&bridge->signalled);
    pthread_mutex_unlock(&bridge->lock);
    pthread_join(bridge->thread, NULL);
    destroy(bridge);
}

static bool is_same(const struct mr_bridge_options *a, const struct mr_bridge_options *b)
{
#define SAME(FIELD) mr_text_equal(mr_text_of(a->FIELD), mr_text_of(b->FIELD))
    return SAME(name) && SAME(remote) && SAME(push) && SAME(pull) && SAME(user) && SAME(password) &&
           SAME(ca) && SAME(certificate) && SAME(key) && SAME(selector) && SAME(remote_prefix) &&
           a->pull_empty == b->pull_empty;
#undef SAME
}

static bool is_wanted(const struct mr_bridge *bridge, const mr_settings *settings)
{
    struct mr_bridge_options wanted;
    for (size_t i = 0; settings && mr_settings_bridge(settings, i, &wanted); i++)
        if (is_same(&bridge->options, &wanted))
            return true;
    return false;
}

static bool is_running(struct mr_bridges *bridges, const struct mr_bridge_options *wanted)
{
    mr_list_each (bridge, &bridges->running, struct mr_bridge, node)
        if (is_same(&bridge->options, wanted))
            return true;
    return false;
}

/* Whether the bridge pushes that queue, or has that durable subscription for a topic. */
static bool pushes(const struct mr_bridge *bridge, const struct mr_destination_report *destination)
{
    struct mr_name name;
    bool is_durable = destination->client_id != NULL;
    if (!mr_name_split(mr_text_of(destination->name), &name) || name.scope != MR_SCOPE_PUBLIC ||
        name.topic != is_durable ||
        (is_durable && strcmp(destination->client_id, bridge->local_client_id.data) != 0))
        return false;
    struct mr_text rest = mr_text_of(bridge->options.push), path;
    for (bool is_topic; mr_bridge_next_pattern(&rest, &is_topic, &path);)
        if (is_topic == is_durable &&
            (is_durable ? mr_text_equal(path, name.path) : mr_pattern_covers(path, name.path)))
            return true;
    return false;
}

struct mr_bridges *mr_bridges_create(void)
{
    struct mr_bridges *bridges = calloc(1, sizeof *bridges);
    if (bridges) {
        pthread_mutex_init(&bridges->lock, NULL);
        mr_list_init(&bridges->running);
    }
    return bridges;
}

/* A far broker's bridge has a client id that ends in that broker's id. */
static bool is_own_client_id(const char *id)
{
    if (!mr_is_bridge_client_id(id))
        return false;
    const char *last = strrchr(id, '.') + 1;
    return strspn(last, "0123456789abcdef") != MR_BRIDGE_ID_SIZE - 1;
}

/* Its messages were confirmed, so a mistake in the settings must not discard them. */
static void warn_if_abandoned(const struct mr_destination_report *destination, void *context)
{
    struct mr_bridges *bridges = context;
    if (!is_own_client_id(destination->client_id))
        return;
    mr_list_each (bridge, &bridges->running, struct mr_bridge, node)
        if (pushes(bridge, destination))
            return;
    mr_log(MR_LOG_WARNING,
           "no bridge pushes %s any more, but the durable subscription of %s collects until it is "
           "deleted",
           destination->name, destination->client_id);
}

static bool pulls_topic(const mr_settings *settings, const struct mr_bridge_options *bridge,
                        struct mr_text topic)
{
    struct mr_bridge_options wanted;
    for (size_t i = 0; mr_settings_bridge(settings, i, &wanted); i++) {
        if (strcmp(wanted.name, bridge->name) != 0 ||
            !mr_text_equal(mr_text_of(wanted.remote_prefix), mr_text_of(bridge->remote_prefix)))
            continue;
        struct mr_text rest = mr_text_of(wanted.pull), path;
        for (bool is_topic; mr_bridge_next_pattern(&rest, &is_topic, &path);)
            if (is_topic && mr_text_equal(path, topic))
                return true;
    }
    return false;
}

static void warn_of_ended_pulls(const struct mr_bridge *bridge, const mr_settings *settings)
{
    struct mr_text rest = mr_text_of(bridge->options.pull), path;
    for (bool is_topic; mr_bridge_next_pattern(&rest, &is_topic, &path);)
        if (is_topic && !pulls_topic(settings, &bridge->options, path))
            mr_log(MR_LOG_WARNING,
                   "bridge %s no longer pulls /topic/%.*s, but its durable subscription on %s "
                   "collects until it is deleted there",
                   bridge->options.name, MR_TEXT_ARGS(path), bridge->shown_remote.data);
}

static void set_core(struct mr_bridges *bridges, struct mr_core *core)
{
    pthread_mutex_lock(&bridges->lock);
    struct mr_core *old = bridges->core;
    bridges->core = core ? mr_core_retain(core) : NULL;
    pthread_mutex_unlock(&bridges->lock);
    if (old)
        mr_core_release(old);
}

mr_status mr_bridges_configure(struct mr_bridges *bridges, struct mr_core *core,
                               const mr_settings *settings)
{
    set_core(bridges, core);
    mr_list_each (bridge, &bridges->running, struct mr_bridge, node) {
        if (is_wanted(bridge, settings))
            continue;
        if (settings)
            warn_of_ended_pulls(bridge, settings);
        stop(bridges, bridge);
    }
    if (!settings)
        return MR_OK;
    mr_status status = MR_OK;
    struct mr_bridge_options wanted;
    for (size_t i = 0; status == MR_OK && mr_settings_bridge(settings, i, &wanted); i++)
        if (!is_running(bridges, &wanted))
            status = start(bridges, core, settings, i);
    return status == MR_OK ? mr_core_each_destination(core, warn_if_abandoned, bridges) : status;
}

/* NULL without memory. */
static struct unattended *open_unattended(struct mr_map *all,
                                          const struct mr_destination_report *destination)
{
    struct mr_text id = mr_text_of(destination->client_id);
    struct unattended *found = mr_map_get(all, id);
    if (found || !(found = calloc(1, sizeof *found + id.size + 1)))
        return found;
    id.data = memcpy(found->client_id, id.data, id.size);
    found->report = (struct mr_bridge_report){found->client_id, "", MR_BRIDGE_UNATTENDED,
                                              .last_error_at = mr_wall_ms()};
    (void)snprintf(
        found->report.last_error, sizeof found->report.last_error,
        "the durable subscription %.300s collects until %s, or it is deleted", destination->name,
        is_own_client_id(id.data) ? "a bridge pushes it again" : "the other broker pulls it again");
    if (mr_map_put(all, id, found))
        return found;
    free(found);
    return NULL;
}

static void add_to_backlogs(const struct mr_destination_report *destination, void *context)
{
    struct survey *survey = context;
    uint64_t backlog = destination->depth + destination->in_flight;
    bool is_attended = destination->consumers > 0;
    mr_list_each (bridge, &survey->bridges->running, struct mr_bridge, node) {
        if (pushes(bridge, destination)) {
            bridge->backlog += backlog;
            is_attended = true;
        }
    }
    if (is_attended || !mr_is_bridge_client_id(destination->client_id) ||
        strcmp(destination->durable_name, destination->name) != 0)
        return;
    struct unattended *unattended = open_unattended(&survey->unattended, destination);
    if (unattended)
        unattended->report.backlog += backlog;
    survey->lacks_memory |= !unattended;
}

mr_status mr_bridges_each(struct mr_bridges *bridges,
                          void (*visit)(const struct mr_bridge_report *, void *), void *context)
{
    pthread_mutex_lock(&bridges->lock);
    struct survey survey = {.bridges = bridges};
    mr_status status =
        bridges->core ? mr_core_each_destination(bridges->core, add_to_backlogs, &survey) : MR_OK;
    mr_list_each (bridge, &bridges->running, struct mr_bridge, node) {
        pthread_mutex_lock(&bridge->lock);
        struct mr_bridge_report report = bridge->report;
        pthread_mutex_unlock(&bridge->lock);
        report.backlog = bridge->backlog;
        bridge->backlog = 0;
        visit(&report, context);
    }
    struct unattended *unattended;
    for (size_t cursor = 0; (unattended = mr_map_next(&survey.unattended, &cursor));) {
        visit(&unattended->report, context);
        free(unattended);
    }
    pthread_mutex_unlock(&bridges->lock);
    mr_map_free(&survey.unattended);
    return survey.lacks_memory ? mr_out_of_memory() : status;
}

void mr_bridges_destroy(struct mr_bridges *bridges)
{
    if (bridges)
        pthread_mutex_destroy(&bridges->lock);
    free(bridges);
}
