/*
 * Flow control as a producer meets it. The link never waits: it says that a destination is paused,
 * and sends to it wait here. While nothing is paused, a send reads only one flag.
 */
#include "client/flow.h"

#include <stdlib.h>

#include "client/answer.h"
#include "client/session.h"

#define WHOLE_LINK MR_TEXT("")

struct pause {
    int64_t timeout;
    struct mr_error failure; /* of a send that outlasts the timeout */
    char destination[];
};

static bool add_locked(mr_connection *connection, struct mr_text key, const struct mr_pause *event)
{
    struct pause *pause = malloc(sizeof *pause + key.size);
    if (!pause)
        return false;
    pause->timeout = event->timeout;
    mr_error_set(&pause->failure, MR_EFULL, event->reason);
    memcpy(pause->destination, key.data, key.size);
    if (mr_map_put(&connection->pauses, (struct mr_text){pause->destination, key.size}, pause))
        return true;
    free(pause);
    return false;
}

void mr_flow_pause(mr_connection *connection, const struct mr_pause *pause)
{
    struct mr_text key = pause->destination ? mr_text_of(pause->destination) : WHOLE_LINK;
    mr_wakes_hold();
    pthread_mutex_lock(&connection->lock);
    free(mr_map_remove(&connection->pauses, key));
    bool recorded = !pause->paused || add_locked(connection, key, pause);
    connection->pause_changes++;
    mr_connection_update_send_check_locked(connection);
    mr_connection_wake_waiters_locked(connection);
    pthread_mutex_unlock(&connection->lock);
    if (!recorded)
        mr_connection_lose(connection, MR_ENOMEM, "the client has no memory for flow control");
    mr_wakes_release();
}

void mr_flow_clear(mr_connection *connection)
{
    size_t cursor = 0;
    for (struct pause *pause; (pause = mr_map_next(&connection->pauses, &cursor));)
        free(pause);
    mr_map_free(&connection->pauses);
}

bool mr_flow_is_full_locked(const mr_connection *connection)
{
    return connection->pauses.count > 0 && !mr_map_get(&connection->pauses, WHOLE_LINK);
}

static const struct pause *find_locked(mr_connection *connection, struct mr_text destination)
{
    const struct pause *pause = mr_map_get(&connection->pauses, destination);
    return pause ? pause : mr_map_get(&connection->pauses, WHOLE_LINK);
}

static mr_status check_locked(mr_connection *connection)
{
    if (connection->lost)
        return mr_connection_loss(connection);
    mr_status status = connection->unreported.status;
    if (status == MR_OK)
        return MR_OK;
    connection->unreported.status = MR_OK;
    mr_connection_update_send_check_locked(connection);
    return mr_fail(status, "this was not sent, to report that an earlier request failed: %s",
                   connection->unreported.reason);
}

/* Returns once something may have changed. The pause may be one that only this thread can end. */
static void wait_locked(mr_session *session, int64_t deadline)
{
    mr_connection *connection = session->connection;
    uint64_t changes = connection->pause_changes;
    pthread_mutex_unlock(&connection->lock);
    mr_connection_catch_up(connection);
    mr_wakes_hand_off();
    pthread_mutex_lock(&connection->lock);
    if (changes == connection->pause_changes && !connection->lost && !session->closing)
        mr_cond_wait_until(&connection->changed, &connection->lock, deadline);
}

static mr_status admit_locked(mr_session *session, struct mr_text destination, int64_t deadline,
                              bool may_wait)
{
    mr_connection *connection = session->connection;
    for (int64_t began = mr_steady_ms(), now = began;; now = mr_steady_ms()) {
        mr_status status = check_locked(connection);
        const struct pause *pause = find_locked(connection, destination);
        if (status != MR_OK || !pause)
            return status;
        if (session->closing)
            return mr_session_refusal(session);
        if (!may_wait)
            return mr_would_deadlock();

        int64_t limit = pause->timeout < 0 ? MR_NEVER : mr_time_after(began, pause->timeout);
        if (deadline < limit)
            limit = deadline;
        if (now >= limit)
            return mr_error_restore(&pause->failure);
        wait_locked(session, limit);
    }
}

mr_status mr_flow_admit(mr_session *session, struct mr_text destination, int64_t deadline)
{
    mr_connection *connection = session->connection;
    bool may_wait = !mr_connection_needs_this_thread(connection);
    mr_connection_catch_up(connection);
    pthread_mutex_lock(&connection->lock);
    connection->activity++;
    mr_status status = admit_locked(session, destination, deadline, may_wait);
    pthread_mutex_unlock(&connection->lock);
    return status;
}
