/*
 * Draining a connection, in rounds. A round has the broker flush each listener's subscription, puts
 * a marker behind what that delivers, and waits until the listeners have passed the markers and
 * every send is confirmed. It is quiet if the connection sent, committed and failed nothing
 * meanwhile.
 *
 * The drain ends after two quiet rounds in a row. One is not enough, since a send that was counted
 * before a round began may reach the broker only after that round's flush. Sends are counted on the
 * path that they take while a destination is full, so this costs nothing outside a drain.
 */
#include "client/drain.h"

#include "client/answer.h"
#include "client/completion.h"
#include "client/poller.h"

enum {
    QUIET_ROUNDS = 2
};

struct leftovers {
    size_t listeners, completions;
    size_t unflushed; /* listeners whose subscription the broker has not emptied */
    uint64_t fetched;
    const char *destination; /* of the first such listener; valid under the connection's lock */
};

void mr_drain_end_flush(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    bool kept = true;
    pthread_mutex_lock(&session->lock);
    if (consumer->flushing && !consumer->closing) {
        kept = mr_inbox_add_marker(&session->mailbox, consumer);
        consumer->markers += kept;
        session->has_mail = true;
        mr_lane_wake(&session->lane, session->poller ? MR_WAKE_INLINE : MR_WAKE_POOL);
    }
    consumer->flushing = false;
    pthread_mutex_unlock(&session->lock);
    if (!kept)
        mr_connection_lose(session->connection, MR_ENOMEM, "the client has no memory for a drain");
}

void mr_drain_pass_marker(mr_consumer *consumer)
{
    mr_session *session = consumer->session;
    pthread_mutex_lock(&session->connection->lock);
    pthread_mutex_lock(&session->lock);
    consumer->markers--;
    pthread_mutex_unlock(&session->lock);
    pthread_cond_broadcast(&session->connection->changed);
    pthread_mutex_unlock(&session->connection->lock);
}

static struct leftovers leftovers_locked(mr_connection *connection)
{
    struct leftovers left = {0};
    mr_list_each (session, &connection->sessions, mr_session, node) {
        left.completions += mr_completions_left_locked(session);
        pthread_mutex_lock(&session->lock);
        mr_list_each (consumer, &session->consumers, mr_consumer, node) {
            if (!consumer->listener ||
                !(consumer->flushing || consumer->markers > 0 || consumer->closing))
                continue;
            if (left.listeners++ == 0)
                left.destination = consumer->destination;
            left.unflushed += consumer->flushing;
            uint64_t seen = consumer->last_seen;
            left.fetched += consumer->last_delivered > seen ? consumer->last_delivered - seen : 0;
        }
        pthread_mutex_unlock(&session->lock);
    }
    return left;
}

static mr_status describe_locked(mr_connection *connection)
{
    struct leftovers left = leftovers_locked(connection);
    struct mr_buffer text = {0};
    if (left.listeners > 0)
        mr_buffer_printf(&text,
                         "; listeners that have not finished: %zu, such as that of %.200s, with "
                         "%llu messages fetched and not begun",
                         left.listeners, left.destination, (unsigned long long)left.fetched);
    if (left.unflushed > 0)
        mr_buffer_printf(&text, "; listeners whose further messages are still at the broker: %zu",
                         left.unflushed);
    if (left.completions > 0)
        mr_buffer_printf(&text, "; completions that have not run: %zu", left.completions);
    if (connection->interrupted)
        mr_buffer_printf(&text, "; the connection is interrupted");
    else if (connection->pauses.count > 0)
        mr_buffer_printf(&text, "; destinations where sends wait for room: %zu",
                         connection->pauses.count);
    mr_set_error("the drain's time is up%s",
                 text.data ? text.data
                           : "; the broker has not confirmed that the last sends are done");
    mr_buffer_free(&text);
    return MR_ETIMEDOUT;
}

static mr_status check_locked(mr_connection *connection, int64_t deadline)
{
    if (connection->lost)
        return mr_connection_loss(connection);
    if (connection->closing)
        return mr_fail(MR_ECLOSED, "the connection is closed");
    return mr_steady_ms() < deadline ? MR_OK : describe_locked(connection);
}

/* Nobody else would run the polled sessions of this thread's own loop. */
static bool serve_own_loop_locked(mr_connection *connection)
{
    mr_list_each (session, &connection->sessions, mr_session, node) {
        if (session->poller && pthread_equal(session->poller->thread, pthread_self()) &&
            mr_poller_serve_locked(session)) {
            return true; /* the list may have changed */
        }
    }
    return false;
}

static mr_status await_idle_locked(mr_connection *connection, int64_t deadline)
{
    for (;;) {
        mr_status status = check_locked(connection, deadline);
        if (status != MR_OK)
            return status;
        struct leftovers left = leftovers_locked(connection);
        if (left.listeners + left.completions + connection->pauses.count == 0 &&
            !connection->interrupted)
            return MR_OK;
        if (!serve_own_loop_locked(connection))
            mr_cond_wait_until(&connection->changed, &connection->lock, deadline);
    }
}

/* Once this is answered, the broker has every earlier request, and has told of any that waits. */
static mr_status make_round_trip_locked(mr_connection *connection, int64_t deadline)
{
    uint64_t interruptions = connection->interruptions;
    pthread_mutex_unlock(&connection->lock);
    struct mr_answer answer = {.connection = connection, .ends_with_connection = true};
    mr_wakes_hold();
    mr_status status = mr_answer_expect(&answer);
    if (status == MR_OK) {
        struct mr_request request = {.kind = MR_REQUEST_FLUSH, .token = answer.token};
        status = mr_answer_await(&answer, mr_link_submit(connection->link, &request), deadline);
    }
    status = mr_wakes_release_with(status);
    pthread_mutex_lock(&connection->lock);
    if (status != MR_EUNKNOWN && status != MR_ECLOSED)
        return status;
    mr_status cause = check_locked(connection, deadline);
    /* An interruption counts as activity, so another round follows. */
    return cause != MR_OK || interruptions != connection->interruptions ? cause : status;
}

/* Takes a use of each consumer that is to be flushed. */
static void choose_locked(mr_session *session, bool is_foreign, struct mr_buffer *chosen)
{
    mr_connection *connection = session->connection;
    pthread_mutex_lock(&session->lock);
    mr_list_each (consumer, &session->consumers, mr_consumer, node) {
        if (!consumer->listener || consumer->closing)
            continue;
        /* Only the lack of new deliveries tells that such a broker has no more. */
        if (is_foreign || consumer->browses)
            connection->activity += consumer->flushed_from != consumer->last_delivered;
        consumer->flushed_from = consumer->last_delivered;
        if (consumer->flushing || !consumer->subscribed) {
            connection->activity++; /* an earlier flush does not cover what has come since */
        } else if (mr_buffer_append(chosen, (void *)&consumer, sizeof(mr_consumer *))) {
            consumer->flushing = true;
            consumer->use_count++;
        }
    }
    pthread_mutex_unlock(&session->lock);
}

static mr_status flush_listeners_locked(mr_connection *connection)
{
    struct mr_buffer chosen = {0};
    mr_list_each (session, &connection->sessions, mr_session, node)
        choose_locked(session, mr_link_is_foreign(connection->link), &chosen);
    pthread_mutex_unlock(&connection->lock);

    mr_wakes_hold();
    for (size_t i = 0; i < mr_buffer_count(&chosen, mr_consumer *); i++) {
        mr_consumer *consumer = mr_buffer_items(&chosen, mr_consumer *)[i];
        struct mr_request request = {.kind = MR_REQUEST_FLUSH, .subscription = consumer->id};
        if (consumer->browses)
            mr_drain_end_flush(consumer);
        else
            mr_connection_post(connection, &request);
        mr_consumer_end_use(consumer);
    }
    mr_wakes_release();
    mr_status status = chosen.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&chosen);
    pthread_mutex_lock(&connection->lock);
    return status;
}

static uint64_t changes_locked(const mr_connection *connection)
{
    return connection->activity + connection->pause_changes + connection->interruptions;
}

static mr_status drain_locked(mr_connection *connection, int64_t deadline)
{
    mr_status status = MR_OK;
    for (unsigned quiet = 0; status == MR_OK && quiet < QUIET_ROUNDS;) {
        uint64_t changes = changes_locked(connection);
        status = flush_listeners_locked(connection);
        if (status == MR_OK)
            status = await_idle_locked(connection, deadline);
        if (status == MR_OK)
            status = make_round_trip_locked(connection, deadline);
        quiet = changes == changes_locked(connection) ? quiet + 1 : 0;
    }
    if (status != MR_OK || connection->unreported.status == MR_OK)
        return status;
    status = mr_fail(connection->unreported.status, "an earlier request failed: %s",
                     connection->unreported.reason);
    connection->unreported.status = MR_OK;
    return status;
}

mr_status mr_connection_drain(mr_connection *connection, int64_t timeout_ms)
{
    if (!connection)
        return mr_fail(MR_EINVAL, "the connection is NULL");
    if (mr_callback_depth > 0)
        return mr_fail(MR_EDEADLOCK, "a drain inside a callback could wait for that callback");
    mr_lane_retain(&connection->lane);
    pthread_mutex_lock(&connection->lock);
    mr_status status = check_locked(connection, MR_NEVER);
    if (status == MR_OK) {
        connection->drains++;
        mr_connection_update_send_check_locked(connection);
        status = drain_locked(connection, mr_deadline_after(timeout_ms));
        connection->drains--;
        mr_connection_update_send_check_locked(connection);
        pthread_cond_broadcast(&connection->changed);
    }
    pthread_mutex_unlock(&connection->lock);
    mr_lane_release(&connection->lane);
    return status;
}
