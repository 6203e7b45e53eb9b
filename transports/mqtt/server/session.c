/* The table of sessions, and a session's life once its client has left. */
#include "mqtt/server/session.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "mqtt/mqtt.h"

static void log_lost_will(void *context, uint64_t token, mr_status status, const char *reason)
{
    (void)token, (void)status;
    static struct mr_log_gate gate;
    const struct mr_mqtt_session *session = context;
    mr_log(mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
           "the will of the MQTT client %s is refused: %s", session->client_id, reason);
}

static void ignore_pause(void *context, const struct mr_pause *pause)
{
    (void)context, (void)pause;
}

static void log_lost_link(void *context, enum mr_link_state state, mr_status status,
                          const char *reason)
{
    (void)state;
    log_lost_will(context, 0, status, reason);
}

static mr_status submit_will(struct mr_link *link, const struct mr_mqtt_session *session)
{
    struct mr_hello hello = {.certified_user = session->user};
    struct mr_request send = {.kind = MR_REQUEST_SEND};
    struct mr_draft draft;
    mr_payload_to_draft(session->will, &draft);
    if (draft.envelope.expires)
        draft.envelope.expires += mr_wall_ms() - MR_MQTT_WILL_EPOCH;
    mr_status status =
        mr_link_submit(link, &(struct mr_request){MR_REQUEST_CONNECT, .hello = &hello});
    if (status == MR_OK)
        status = mr_payload_create(&draft, &send.payload);
    return status == MR_OK ? mr_link_submit(link, &send) : status;
}

/* The client's own link has gone, so the will takes a new one, with the rights of the same user. */
static void send_will_locked(struct mr_mqtt_session *session)
{
    static const struct mr_link_events events = {
        .fail = log_lost_will, .pause = ignore_pause, .state = log_lost_link};
    static const struct mr_link_origin origin = {.protocol = "mqtt", .address = "a will"};
    struct mr_link *link = NULL;
    mr_status status = mr_core_open_link(session->table->core, &origin, &events, session, &link);
    if (status == MR_OK)
        status = submit_will(link, session);
    if (status != MR_OK)
        log_lost_will(session, 0, status, mr_last_error());
    if (link)
        mr_link_close(link);
    mr_payload_release(session->will);
    session->will = NULL;
}

void mr_mqtt_session_save_locked(struct mr_mqtt_session *session, bool exists)
{
    if (!session->has_record)
        return;
    struct mr_mqtt_record record = {0};
    mr_mqtt_record_session(&record, session, exists);
    mr_mqtt_record_post(&record, session->table->core);
}

void mr_mqtt_session_release_locked(struct mr_mqtt_session *session)
{
    session->ended = session->is_removed = true;
    session->table->remembered -= session->remembered; /* it has no peer to change that */
    mr_timer_cancel(mr_core_timers(session->table->core), &session->timer);
    mr_lane_release(&session->lane);
}

void mr_mqtt_session_end_locked(struct mr_mqtt_session *session)
{
    if (session->will)
        send_will_locked(session);
    session->ended = true;
    session->table->kept_count -= session->kept;
    mr_mqtt_remove_session_locked(session);
}

/* Does what is due, and sets the timer for the rest. */
static void review_locked(struct mr_mqtt_session *session, bool has_changed)
{
    static struct mr_log_gate gate;
    struct mr_core *core = session->table->core;
    struct mr_timers *timers = mr_core_timers(core);
    int64_t now = mr_timers_now(timers);
    if (mr_core_is_stopping(core)) /* the next start does it, from the records */
        return;
    if (session->ends_at <= now) {
        bool has_expired = session->expiry && !session->deleted;
        session->table->expired += has_expired;
        if (has_expired)
            mr_log(mr_log_gate_pass(&gate) ? MR_LOG_INFO : MR_LOG_DEBUG,
                   "the MQTT session of %s has expired, after %u s without its client",
                   session->client_id, session->expiry);
        mr_mqtt_session_end_locked(session);
        return;
    }
    if (session->will && session->will_at <= now) {
        send_will_locked(session);
        has_changed = true;
    }
    if (has_changed)
        mr_mqtt_session_save_locked(session, true);
    int64_t due =
        session->will && session->will_at < session->ends_at ? session->will_at : session->ends_at;
    if (due != MR_NEVER)
        mr_timer_set(timers, &session->timer, due);
    mr_mqtt_watch_backlogs_locked(session->table);
}

uint32_t mr_mqtt_limit_expiry(const struct mr_mqtt_sessions *table, uint32_t asked)
{
    int64_t most = (mr_core_options(table->core)->mqtt_max_session_expiry + 999) / 1000;
    return most && asked > most ? (uint32_t)most : asked;
}

void mr_mqtt_session_leave_locked(struct mr_mqtt_session *session)
{
    struct mr_timers *timers = mr_core_timers(session->table->core);
    int64_t wall = mr_timers_wall(timers);
    bool is_leaving = session->left_at == 0;
    if (is_leaving || session->left_at > wall)
        session->left_at = wall;
    session->absent_since = mr_timers_now(timers);
    int64_t left_at = session->absent_since - (wall - session->left_at);
    uint32_t expiry = session->deleted ? 0 : session->expiry;
    session->will_at = left_at + (int64_t)session->will_delay * 1000;
    session->ends_at = expiry == MR_MQTT_FOR_EVER ? MR_NEVER : left_at + (int64_t)expiry * 1000;
    review_locked(session, is_leaving);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_mqtt_session *session = mr_container_of(lane, struct mr_mqtt_session, lane);
    pthread_mutex_lock(&session->table->lock);
    if (!session->ended && !session->peer)
        review_locked(session, false);
    else if (session->ended && !session->is_removed && mr_list_is_empty(&session->removal_node))
        mr_mqtt_remove_session_locked(session);
    pthread_mutex_unlock(&session->table->lock);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_mqtt_session *session = mr_container_of(lane, struct mr_mqtt_session, lane);
    void *filter;
    for (size_t cursor = 0; (filter = mr_map_next(&session->filters, &cursor));)
        free(filter);
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        free(outgoing);
    mr_map_free(&session->filters);
    mr_idmap_free(&session->received);
    mr_idmap_free(&session->sent);
    mr_payload_release(session->will);
    pthread_mutex_destroy(&session->lock);
    free(session->user);
    free(session);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};

struct mr_mqtt_session *mr_mqtt_session_add_locked(struct mr_mqtt_sessions *table,
                                                   struct mr_text client_id, bool kept)
{
    struct mr_mqtt_session *session = malloc(sizeof *session + client_id.size + 1);
    if (!session)
        return NULL;
    *session =
        (struct mr_mqtt_session){.table = table, .kept = kept, .lock = PTHREAD_MUTEX_INITIALIZER};
    *(char *)mempcpy(session->client_id, client_id.data, client_id.size) = '\0';
    if (!mr_map_put(&table->by_client_id, mr_text_of(session->client_id), session)) {
        free(session);
        return NULL;
    }
    table->kept_count += kept;
    mr_lane_init(&session->lane, &lane_kind, mr_core_housekeeper(table->core));
    mr_timer_init(&session->timer, &session->lane);
    mr_list_init(&session->inflight);
    mr_list_init(&session->removal_node);
    return session;
}

void mr_mqtt_retain_kept_sessions(struct mr_mqtt_sessions *table, struct mr_buffer *to)
{
    struct mr_mqtt_session *session;
    pthread_mutex_lock(&table->lock);
    for (size_t cursor = 0; (session = mr_map_next(&table->by_client_id, &cursor));)
        if (session->kept && mr_buffer_append(to, &(void *){session}, sizeof(void *)))
            mr_lane_retain(&session->lane);
    pthread_mutex_unlock(&table->lock);
}

static enum mr_drained drain_table(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_mqtt_sessions *table = mr_container_of(lane, struct mr_mqtt_sessions, lane);
    pthread_mutex_lock(&table->lock);
    mr_mqtt_go_on_removing_locked(table);
    bool is_review_due = table->review_at <= mr_timers_now(mr_core_timers(table->core));
    pthread_mutex_unlock(&table->lock);
    if (is_review_due)
        mr_mqtt_review_backlogs(table);
    return MR_DRAINED;
}

static void free_table(struct mr_lane *lane)
{
    struct mr_mqtt_sessions *table = mr_container_of(lane, struct mr_mqtt_sessions, lane);
    pthread_cond_destroy(&table->removed);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static const struct mr_lane_kind table_lane_kind = {drain_table, free_table, .holds_wakes = true};

static void destroy_table(struct mr_guest *guest)
{
    struct mr_mqtt_sessions *table = mr_container_of(guest, struct mr_mqtt_sessions, guest);
    void *item;
    for (size_t cursor = 0; (item = mr_map_next(&table->by_client_id, &cursor));)
        mr_mqtt_session_release_locked(item);
    for (size_t cursor = 0; (item = mr_map_next(&table->shares, &cursor));)
        free(item);
    mr_map_free(&table->by_client_id);
    mr_map_free(&table->shares);
    mr_timer_cancel(mr_core_timers(table->core), &table->timer);
    mr_lane_release(&table->lane);
}

struct mr_mqtt_sessions *mr_mqtt_sessions_of(struct mr_core *core)
{
    struct mr_guest *guest = mr_core_find_guest(core, destroy_table);
    return guest ? mr_container_of(guest, struct mr_mqtt_sessions, guest) : NULL;
}

mr_status mr_mqtt_start(struct mr_core *core)
{
    struct mr_mqtt_sessions *table = malloc(sizeof *table);
    if (!table)
        return mr_out_of_memory();
    *table = (struct mr_mqtt_sessions){.guest.destroy = destroy_table,
                                       .core = core,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .review_at = MR_NEVER};
    mr_steady_cond_init(&table->removed);
    mr_list_init(&table->ended);
    mr_lane_init(&table->lane, &table_lane_kind, mr_core_housekeeper(core));
    mr_timer_init(&table->timer, &table->lane);
    mr_core_add_guest(core, &table->guest);

    mr_wakes_hold();
    pthread_mutex_lock(&table->lock);
    mr_status status = mr_mqtt_sessions_restore_locked(table);
    pthread_mutex_unlock(&table->lock);
    return mr_wakes_release_with(status);
}
