/* What an operator can see of sessions, and do to them. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "mqtt/mqtt.h"
#include "mqtt/server/peer.h"

enum {
    STOP_CHECK_MS = 100
};

struct mr_mqtt_counts mr_mqtt_count(struct mr_core *core)
{
    struct mr_mqtt_sessions *table = mr_mqtt_sessions_of(core);
    if (!table)
        return (struct mr_mqtt_counts){0};
    pthread_mutex_lock(&table->lock);
    struct mr_mqtt_counts counts = {table->kept_count, table->kept_count - table->kept_connected,
                                    table->expired, table->overflowed, table->skipped};
    pthread_mutex_unlock(&table->lock);
    return counts;
}

static struct mr_mqtt_session_report report_locked(struct mr_mqtt_session *session)
{
    bool expires = !session->peer && session->expiry != MR_MQTT_FOR_EVER;
    pthread_mutex_lock(&session->lock);
    size_t inflight = session->sent.count;
    pthread_mutex_unlock(&session->lock);
    return (struct mr_mqtt_session_report){
        .client_id = session->client_id,
        .connected = session->peer != NULL,
        .has_will = session->will != NULL,
        .absence = session->peer ? 0 : mr_wall_ms() - session->left_at,
        .expires_at = expires ? session->left_at + (int64_t)session->expiry * 1000 : MR_NEVER,
        .subscriptions = session->filters.count,
        .inflight = inflight};
}

/* False if memory ran out. */
static bool visit_session(struct mr_mqtt_session *session,
                          void (*visit)(const struct mr_mqtt_session_report *, void *),
                          void *context)
{
    pthread_mutex_lock(&session->table->lock);
    struct mr_mqtt_session_report report = report_locked(session);
    char *user = session->user ? strdup(session->user) : NULL;
    bool has_memory = user || !session->user, ended = session->ended;
    pthread_mutex_unlock(&session->table->lock);
    report.user = user;
    if (has_memory && !ended)
        visit(&report, context);
    free(user);
    return has_memory;
}

mr_status mr_mqtt_each_session(struct mr_core *core,
                               void (*visit)(const struct mr_mqtt_session_report *, void *),
                               void *context)
{
    struct mr_buffer all = {0};
    mr_mqtt_retain_kept_sessions(mr_mqtt_sessions_of(core), &all);
    bool has_memory = !all.failed;
    for (size_t i = 0; i < mr_buffer_count(&all, void *); i++) {
        struct mr_mqtt_session *session = mr_buffer_items(&all, void *)[i];
        has_memory = has_memory && visit_session(session, visit, context);
        mr_lane_release(&session->lane);
    }
    mr_buffer_free(&all);
    return has_memory ? MR_OK : mr_out_of_memory();
}

/* Retains the session. */
static mr_status delete_locked(struct mr_mqtt_sessions *table, const char *client_id,
                               struct mr_mqtt_session **out)
{
    struct mr_mqtt_session *session = mr_map_get(&table->by_client_id, mr_text_of(client_id));
    if (mr_core_is_stopping(table->core))
        return mr_fail(MR_ECLOSED, "the broker is stopping");
    if (!session || session->ended)
        return mr_fail(MR_ENOTFOUND, "the client id %.200s has no MQTT session", client_id);
    mr_lane_retain(&session->lane);
    *out = session;
    session->deleted = true;
    if (session->peer)
        mr_mqtt_close(session->peer, MR_MQTT_ADMINISTRATIVE_ACTION,
                      "an operator has deleted this session");
    else
        mr_mqtt_session_end_locked(session);
    return MR_OK;
}

/* A connected session ends on its network thread. Nothing signals that the broker is stopping. */
static mr_status await_end(struct mr_mqtt_session *session)
{
    struct mr_mqtt_sessions *table = session->table;
    pthread_mutex_lock(&table->lock);
    while (!session->is_removed && !mr_core_is_stopping(table->core))
        mr_cond_wait_until(&table->removed, &table->lock, mr_steady_ms() + STOP_CHECK_MS);
    bool has_ended = session->ended;
    pthread_mutex_unlock(&table->lock);
    return has_ended ? MR_OK : mr_fail(MR_ECLOSED, "the broker is stopping");
}

mr_status mr_mqtt_delete_session(struct mr_core *core, const char *client_id)
{
    struct mr_mqtt_sessions *table = mr_mqtt_sessions_of(core);
    struct mr_mqtt_session *session = NULL;
    mr_wakes_hold();
    pthread_mutex_lock(&table->lock);
    mr_status status = delete_locked(table, client_id, &session);
    pthread_mutex_unlock(&table->lock);
    status = mr_wakes_release_with(status);
    if (!session)
        return status;
    status = await_end(session);
    mr_lane_release(&session->lane);
    return status == MR_OK ? mr_core_await_store(core) : status;
}
