#include "client/poller.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/completion.h"
#include "client/dispatch.h"

void mr_poller_signal_locked(mr_session *session)
{
    struct mr_poller *poller = session->poller;
    if (poller->signalled)
        return;
    poller->signalled = true;
    eventfd_write(poller->descriptor, 1);
    pthread_cond_broadcast(&session->connection->changed);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    mr_session *session = mr_container_of(lane, mr_session, lane);
    mr_connection *connection = session->connection;
    struct mr_poller *poller = session->poller;
    pthread_mutex_lock(&connection->lock);
    if (poller->turn != MR_TURN_FREE) { /* its end wakes the lane again */
        pthread_mutex_unlock(&connection->lock);
        return MR_DRAINED;
    }
    if (session->needs_attention) {
        poller->turn = MR_TURN_OF_LANE;
        pthread_mutex_unlock(&connection->lock);
        mr_session_attend(session);
        pthread_mutex_lock(&connection->lock);
        poller->turn = MR_TURN_FREE;
        pthread_cond_broadcast(&connection->changed);
    }
    if (session->has_mail || mr_inbox_first(&session->batch))
        mr_poller_signal_locked(session);
    if (poller->abandoned && mr_completions_are_due_locked(session))
        mr_lane_wake(&session->completions->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&connection->lock);
    return MR_DRAINED;
}

static bool take_turn(mr_session *session)
{
    mr_connection *connection = session->connection;
    struct mr_poller *poller = session->poller;
    pthread_mutex_lock(&connection->lock);
    while (poller->turn == MR_TURN_OF_LANE)
        pthread_cond_wait(&connection->changed, &connection->lock);
    bool taken = poller->turn == MR_TURN_FREE;
    if (taken) {
        poller->turn = MR_TURN_OF_CALLBACKS;
        poller->thread = pthread_self();
        if (poller->signalled)
            eventfd_read(poller->descriptor, &(eventfd_t){0});
        poller->signalled = false;
    }
    pthread_mutex_unlock(&connection->lock);
    return taken;
}

bool mr_poller_run(mr_session *session)
{
    if (!take_turn(session))
        return false;
    mr_connection *connection = session->connection;
    mr_lane_retain(&session->lane);
    if (session->needs_attention)
        mr_session_attend(session);
    mr_session_refill(session);
    mr_session_run_listeners(session);
    mr_completions_run(session);

    pthread_mutex_lock(&connection->lock);
    session->poller->turn = MR_TURN_FREE;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    mr_lane_wake(&session->lane, MR_WAKE_INLINE);
    mr_lane_release(&session->lane);
    return true;
}

bool mr_poller_serve_locked(mr_session *session)
{
    const struct mr_poller *poller = session->poller;
    if (!poller || !poller->signalled || poller->turn != MR_TURN_FREE)
        return false;
    mr_connection *connection = session->connection;
    mr_lane_retain(&session->lane);
    pthread_mutex_unlock(&connection->lock);
    mr_poller_run(session);
    mr_lane_release(&session->lane);
    pthread_mutex_lock(&connection->lock);
    return true;
}

mr_status mr_session_dispatch(mr_session *session)
{
    if (!session || session->closing)
        return mr_session_refusal(session);
    if (!session->poller)
        return mr_fail(MR_EINVAL, "only a session that has given its descriptor is dispatched");
    mr_connection *connection = session->connection;
    mr_lane_retain(&connection->lane); /* a callback may close it */
    mr_status status = MR_OK;
    bool lost = connection->lost;
    if (!mr_poller_run(session))
        status = mr_fail(MR_EBUSY, "the session's callbacks are running already");
    else if (lost)
        status = mr_connection_loss(connection);
    mr_lane_release(&connection->lane);
    return status;
}

static mr_status attach_locked(mr_session *session)
{
    static const struct mr_lane_kind kind = {drain, mr_session_destroy, .holds_wakes = true};
    if (session->had_consumer || session->worker || session->completions)
        return mr_fail(MR_EINVAL, "a session gives its descriptor before its first consumer or "
                                  "completion, and only if it has no executor");
    struct mr_poller *poller = malloc(sizeof *poller);
    if (!poller)
        return mr_out_of_memory();
    *poller = (struct mr_poller){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .thread = pthread_self()};
    if (poller->descriptor < 0) {
        mr_set_error("cannot make the session's descriptor: %s", strerror(errno));
        free(poller);
        return MR_EIO;
    }
    session->poller = poller;
    session->lane.kind = &kind; /* nothing has woken the lane yet */
    session->wake = MR_WAKE_INLINE;
    return MR_OK;
}

mr_status mr_session_descriptor(mr_session *session, int *out)
{
    if (!out)
        return mr_fail(MR_EINVAL, "there is no place for the descriptor");
    mr_status status = mr_session_enter(session);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&session->connection->lock);
    pthread_mutex_lock(&session->lock);
    status = session->poller ? MR_OK : attach_locked(session);
    if (status == MR_OK)
        *out = session->poller->descriptor;
    pthread_mutex_unlock(&session->lock);
    pthread_mutex_unlock(&session->connection->lock);
    return mr_session_leave(session, status);
}

void mr_poller_free(struct mr_poller *poller)
{
    if (poller)
        close(poller->descriptor);
    free(poller);
}
