#include "broker/connection/conn.h"

#include <stdlib.h>

#include "broker/connection/branch.h"
#include "broker/connection/login.h"
#include "broker/connection/requests.h"
#include "broker/connection/transaction.h"

enum {
    LEAVING_SLICE = 1024 /* consumers, their destinations, producers and temporary destinations */
};

void mr_conn_lock_for_store(struct mr_conn *conn)
{
    if (pthread_mutex_trylock(&conn->lock) == 0)
        return;
    pthread_mutex_lock(&conn->turnstile);
    conn->store_waits = true;
    pthread_mutex_lock(&conn->lock);
    conn->store_waits = false;
    pthread_mutex_unlock(&conn->turnstile);
}

void mr_conn_answer_locked(struct mr_conn *conn, uint64_t token, mr_status status)
{
    if (conn->silent)
        return;
    if (status != MR_OK)
        conn->sink.events->fail(conn->sink.context, token, status, mr_last_error());
    else if (token)
        conn->sink.events->confirm(conn->sink.context, token);
}

static bool owns_parts(const struct mr_conn *conn)
{
    return conn->consumers.count + conn->producers.count + conn->temporaries.count > 0;
}

static bool is_leaving(const struct mr_conn *conn)
{
    return conn->state == MR_CONN_ENDED && (conn->is_returning || owns_parts(conn));
}

void mr_conn_check_finished_locked(struct mr_conn *conn)
{
    struct mr_shared *shared = conn->sink.shared;
    if (conn->state != MR_CONN_ENDED || !mr_list_is_empty(&conn->blocked.all) ||
        conn->unfinished > 0 || is_leaving(conn))
        return;
    mr_login_release_resumable(conn);
    mr_targets_forget(&conn->targets);
    mr_waiter_delist(&shared->memory, &conn->waiter);
    mr_timer_cancel(shared->timers, &conn->timer);
    mr_conn_answer_locked(conn, conn->disconnect_token, MR_OK);
    conn->disconnect_token = 0;
    if (!conn->silent || !conn->listed)
        return;

    conn->listed = false;
    mr_conn_total_sent_locked(conn);
    pthread_mutex_lock(&conn->table->lock);
    mr_list_remove(&conn->node);
    conn->table->count--;
    pthread_mutex_unlock(&conn->table->lock);
    mr_lane_release(&conn->sink.lane); /* never the last: whoever holds the lock has a reference */
}

static void leave_some_locked(struct mr_conn *conn, struct mr_update *update)
{
    if (conn->is_returning && mr_subscriptions_return_some_locked(conn, update)) {
        mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);
        return;
    }
    /* After a stop the lane may never run again. */
    size_t most = conn->sink.shared->stopping ? SIZE_MAX : LEAVING_SLICE, done = 0;
    while (done < most && conn->consumers.count > 0)
        done += 1 + mr_unsubscribe_locked(conn, update,
                                          mr_idmap_any(&conn->consumers, &conn->leaving_cursor),
                                          MR_ALL_SEEN);
    for (; done < most && conn->producers.count > 0; done++)
        mr_producer_remove_any_locked(conn);
    for (; done < most && conn->temporaries.count > 0; done++)
        mr_temporary_delete_any_locked(conn);
    if (owns_parts(conn)) {
        mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);
    } else {
        mr_temporary_leave_locked(conn);
        mr_party_leave(conn->sink.shared, conn->party);
        conn->party = NULL;
    }
    if (conn->is_returning)
        mr_login_release_client_id(conn);
    conn->is_returning = false;
}

void mr_conn_end_locked(struct mr_conn *conn, struct mr_update *update)
{
    bool had_ended = conn->state == MR_CONN_ENDED;
    conn->state = MR_CONN_ENDED;
    conn->is_returning |= !had_ended;
    mr_transactions_abort(conn, update, conn->silent);
    if (conn->has_branches)
        mr_branches_leave(conn);
    if (!had_ended)
        mr_subscriptions_stop_locked(conn);
    mr_credit_leave_locked(conn);
    mr_temporary_watch_locked(conn, false);
    leave_some_locked(conn, update);
}

/* With a reason, the link hears it as its last event. */
static void silence_locked(struct mr_conn *conn, mr_status status, const char *reason)
{
    bool was_heard = !conn->silent;
    conn->silent = true;
    if (status == MR_EFULL)
        mr_login_note_loss(conn, reason);
    struct mr_operation operation = mr_operation_start(conn, 0);
    mr_conn_end_locked(conn, &operation.update);
    mr_blocked_orphan(conn);
    if (was_heard && reason)
        conn->sink.events->state(conn->sink.context, MR_LINK_LOST, status, reason);
    mr_operation_finish(&operation);
    mr_conn_check_finished_locked(conn);
}

void mr_conn_lose(struct mr_conn *conn, mr_status status, const char *reason)
{
    mr_wakes_hold();
    pthread_mutex_lock(&conn->lock);
    silence_locked(conn, status, reason);
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
}

void mr_conn_close_now_locked(struct mr_conn *conn, mr_status status, const char *reason)
{
    if (conn->silent)
        return;
    struct mr_error error; /* `reason` may be mr_last_error, which closing can replace */
    mr_error_set(&error, status, reason);
    /* Two clients with one id take it from each other as fast as they can reconnect. */
    static struct mr_log_gate takeovers;
    bool is_notable = status != MR_EBUSY || mr_log_gate_pass(&takeovers);
    mr_log(is_notable ? MR_LOG_WARNING : MR_LOG_DEBUG, "the connection from %s is closed: %s",
           conn->sink.address, error.reason);
    silence_locked(conn, status, error.reason);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_conn *conn = mr_container_of(lane, struct mr_conn, sink.lane);
    mr_conn_lock_for_request(conn);
    pthread_mutex_lock(&conn->sink.lock);
    mr_status eviction = conn->sink.eviction;
    const char *reason = conn->sink.eviction_reason;
    pthread_mutex_unlock(&conn->sink.lock);
    if (eviction != MR_OK)
        mr_conn_close_now_locked(conn, eviction, reason ? reason : "out of memory");
    if (conn->state == MR_CONN_CLAIMING)
        mr_login_claim(conn);
    mr_blocked_retry(conn);
    mr_sink_resume_some(&conn->sink);
    if (is_leaving(conn)) {
        struct mr_operation operation = mr_operation_start(conn, 0);
        leave_some_locked(conn, &operation.update);
        mr_operation_finish(&operation);
    }
    mr_conn_check_finished_locked(conn);
    pthread_mutex_unlock(&conn->lock);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_conn *conn = mr_container_of(lane, struct mr_conn, sink.lane);
    struct mr_shared *shared = conn->sink.shared;
    mr_access_release(conn->access);
    mr_sink_destroy(&conn->sink);
    free(conn->resume_id);
    mr_idmap_free(&conn->consumers);
    mr_idmap_free(&conn->producers);
    mr_idmap_free(&conn->transactions);
    mr_blocked_free(&conn->blocked);
    pthread_mutex_destroy(&conn->turnstile);
    pthread_mutex_destroy(&conn->lock);
    free(conn);
    mr_shared_release(shared);
}

static void close_link(struct mr_link *link)
{
    struct mr_conn *conn = mr_container_of(link, struct mr_conn, link);
    mr_conn_lose(conn, MR_OK, NULL);
    mr_lane_release(&conn->sink.lane);
}

static const struct mr_lane_kind lane_kind = {drain, destroy, .holds_wakes = true};
static const struct mr_link_ops link_ops = {
    .submit = mr_requests_submit, .send = mr_requests_send, .close = close_link};

static bool enter_table(struct mr_conn *conn)
{
    struct mr_conn_table *table = conn->table;
    pthread_mutex_lock(&table->lock);
    conn->listed = !table->shared->stopping;
    bool entered = conn->listed;
    if (entered) {
        mr_lane_retain(&conn->sink.lane);
        mr_list_append(&table->all, &conn->node);
        table->count++;
    }
    pthread_mutex_unlock(&table->lock);
    return entered;
}

mr_status mr_conn_table_open(struct mr_conn_table *table, const struct mr_link_origin *origin,
                             const struct mr_link_events *events, void *context,
                             struct mr_link **out)
{
    struct mr_shared *shared = table->shared;
    const char *address = origin->address ? origin->address : origin->protocol;
    struct mr_conn *conn = malloc(sizeof *conn + strlen(address) + strlen(origin->protocol) + 2);
    if (!conn)
        return mr_out_of_memory();
    *conn = (struct mr_conn){
        .link.ops = &link_ops,
        .sink = {.shared = mr_shared_retain(shared),
                 .events = events,
                 .context = context,
                 .number = (uint64_t)mr_shared_next_number(shared),
                 .address = conn->texts,
                 .has_socket = !origin->trusted,
                 .lock = PTHREAD_MUTEX_INITIALIZER},
        .table = table,
        .serial = ++table->opened,
        .trusted = origin->trusted,
        .transport_inline = origin->transport_inline,
        .connected_at = mr_timers_wall(shared->timers),
        .login_deadline =
            mr_time_after(mr_timers_now(shared->timers), shared->options.login_timeout),
        .turnstile = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    char *protocol = stpcpy(conn->texts, address) + 1;
    conn->protocol = memcpy(protocol, origin->protocol, strlen(origin->protocol) + 1);
    *mr_write_decimal(stpcpy(conn->sink.made_id, MR_MADE_ID_PREFIX), conn->sink.number) = '\0';
    mr_lane_init(&conn->sink.lane, &lane_kind, shared->housekeeper);
    mr_timer_init(&conn->timer, &conn->sink.lane);
    mr_waiter_init(&conn->waiter, &conn->sink.lane);
    mr_waiter_init(&conn->loan.waiter, &conn->sink.lane);
    mr_list_init(&conn->sink.stalled);
    mr_list_init(&conn->sink.resuming);
    mr_list_init(&conn->id_waiters);
    mr_list_init(&conn->watcher_node);
    mr_list_init(&conn->owner_node);
    mr_list_init(&conn->open_transactions);
    mr_blocked_init(&conn->blocked);

    if (!enter_table(conn)) {
        mr_lane_release(&conn->sink.lane);
        return mr_fail(MR_ECLOSED, "the broker has stopped");
    }
    *out = &conn->link;
    return MR_OK;
}
