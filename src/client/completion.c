#include "client/completion.h"

#include <stdlib.h>

#include "client/answer.h"
#include "client/flow.h"
#include "client/message.h"
#include "client/poller.h"

enum {
    WINDOW = 1000,
    WINDOW_WITHOUT_WAITING = 4 * WINDOW /* for a thread that cannot wait for it to open */
};

struct operation {
    struct mr_list node;
    struct mr_completions *owner;
    struct mr_operation_spec spec; /* its message_id lies below */
    uint64_t token;
    uint64_t interruptions; /* the connection's count when it began */
    int64_t deadline;       /* on the timers' clock */
    bool answered;
    mr_status status;
    char *reason;      /* or NULL */
    mr_message *reply; /* or NULL */
    char message_id[];
};

static _Thread_local bool in_completion;

static struct operation *first_of(struct mr_list *list)
{
    return mr_list_first(list, struct operation, node);
}

static void make_ready_locked(struct mr_completions *completions, struct operation *operation)
{
    mr_list_remove(&operation->node);
    mr_list_append(&completions->ready, &operation->node);
    struct mr_poller *poller = completions->session->poller;
    if (poller && !poller->abandoned)
        mr_poller_signal_locked(completions->session);
    else
        mr_lane_wake(&completions->lane, MR_WAKE_POOL);
}

/* A send or an acknowledgement keeps its place until those before it are answered too. */
static void end_locked(struct operation *operation, mr_status status, const char *reason)
{
    struct mr_completions *completions = operation->owner;
    mr_idmap_remove(&completions->session->connection->operations, operation->token);
    operation->answered = true;
    operation->status = status;
    operation->reason = reason ? strdup(reason) : NULL;
    if (operation->spec.on_reply)
        make_ready_locked(completions, operation);
}

static void advance_locked(struct mr_completions *completions)
{
    for (struct operation *first; (first = first_of(&completions->ordered)) && first->answered;)
        make_ready_locked(completions, first);
}

bool mr_operation_answer(mr_connection *connection, uint64_t token, mr_status status,
                         const char *reason)
{
    pthread_mutex_lock(&connection->lock);
    struct operation *operation = mr_idmap_get(&connection->operations, token);
    if (operation && (status != MR_OK || !operation->spec.on_reply)) {
        end_locked(operation, status, reason);
        advance_locked(operation->owner);
    }
    pthread_mutex_unlock(&connection->lock);
    return operation != NULL;
}

bool mr_operation_give_reply(mr_connection *connection, uint64_t token, mr_message *reply)
{
    pthread_mutex_lock(&connection->lock);
    struct operation *operation = mr_idmap_get(&connection->operations, token);
    bool wanted = operation && operation->spec.on_reply;
    if (wanted) {
        operation->reply = reply;
        end_locked(operation, MR_OK, NULL);
    }
    pthread_mutex_unlock(&connection->lock);
    return wanted;
}

/* MR_OK while the operation's answer is still worth waiting for. */
static mr_status check_locked(struct operation *operation, int64_t now)
{
    const mr_session *session = operation->owner->session;
    const mr_connection *connection = session->connection;
    if (connection->lost)
        return mr_fail(MR_EUNKNOWN, "the outcome is unknown, since the connection is lost: %s",
                       connection->loss.reason);
    if (operation->spec.on_reply) {
        if (session->closing)
            return mr_fail(MR_ECLOSED, "the session closed before the reply came");
        if (operation->interruptions != connection->interruptions)
            return mr_fail(MR_EUNKNOWN, "no reply can come, since the connection was interrupted");
        return now < operation->deadline ? MR_OK : mr_fail(MR_ETIMEDOUT, "no reply came in time");
    }
    if (session->closing) {
        int64_t patience = connection->interrupted              ? 0
                           : mr_flow_is_full_locked(connection) ? MR_CLOSE_TIMEOUT_IF_FULL
                                                                : MR_CLOSE_TIMEOUT;
        if (now + patience < operation->deadline)
            operation->deadline = now + patience;
    }
    if (now < operation->deadline)
        return MR_OK;
    return mr_fail(MR_EUNKNOWN, "the outcome is unknown, since the broker did not answer %s",
                   session->closing ? "before the session closed" : "within requestTimeout");
}

static void watch_deadline_locked(struct mr_completions *completions, int64_t deadline)
{
    if (deadline >= completions->next_deadline)
        return;
    completions->next_deadline = deadline;
    mr_timer_set(completions->session->connection->timers, &completions->timer, deadline);
}

static void review_list_locked(struct mr_completions *completions, struct mr_list *list,
                               int64_t now)
{
    mr_list_each (operation, list, struct operation, node) {
        if (operation->answered)
            continue;
        mr_status status = check_locked(operation, now);
        if (status == MR_OK)
            watch_deadline_locked(completions, operation->deadline);
        else
            end_locked(operation, status, mr_last_error());
    }
}

/* The timers outlast every operation, but not the lane. */
static void review_locked(struct mr_completions *completions)
{
    if (completions->count == 0) {
        completions->next_deadline = MR_NEVER;
        return;
    }
    int64_t now = mr_timers_now(completions->session->connection->timers);
    if (!completions->needs_review && now < completions->next_deadline) {
        mr_timer_set(completions->session->connection->timers, &completions->timer,
                     completions->next_deadline);
        return;
    }
    completions->needs_review = false;
    completions->next_deadline = MR_NEVER;
    review_list_locked(completions, &completions->requests, now);
    review_list_locked(completions, &completions->ordered, now);
    advance_locked(completions);
}

static void call_back(mr_connection *connection, const struct operation *operation)
{
    const struct mr_operation_spec *spec = &operation->spec;
    if (operation->status != MR_OK)
        mr_set_error("%s",
                     operation->reason ? operation->reason : mr_status_name(operation->status));
    if (spec->on_reply)
        spec->on_reply(operation->status, operation->reply, spec->context);
    else if (spec->on_done)
        spec->on_done(operation->status, spec->message_id.data, spec->context);
    else if (operation->status != MR_OK)
        mr_connection_report(connection, operation->status, mr_last_error());
}

static void call_back_all(mr_connection *connection, struct mr_list *due)
{
    bool outer = in_completion;
    in_completion = true;
    mr_callback_depth++;
    mr_list_each (operation, due, struct operation, node) {
        if (operation->reply)
            operation->reply->borrowed = true;
        call_back(connection, operation);
        if (operation->reply)
            operation->reply->borrowed = false;
        mr_message_release(operation->reply);
        free(operation->reason);
        free(operation);
    }
    mr_callback_depth--;
    in_completion = outer;
}

void mr_completions_run(mr_session *session)
{
    mr_connection *connection = session->connection;
    pthread_mutex_lock(&connection->lock);
    if (!mr_completions_are_due_locked(session)) {
        pthread_mutex_unlock(&connection->lock);
        return;
    }
    struct mr_completions *completions = session->completions;
    struct mr_list due;
    mr_list_init(&due);
    mr_list_take_all(&due, &completions->ready);
    for (struct mr_list *node = due.next; node != &due; node = node->next)
        completions->count--;
    completions->running = true;
    pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);

    call_back_all(connection, &due);

    pthread_mutex_lock(&connection->lock);
    completions->running = false;
    bool idle = completions->count == 0;
    if (idle)
        pthread_cond_broadcast(&connection->changed);
    pthread_mutex_unlock(&connection->lock);
    if (idle)
        mr_session_end_use(session);
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_completions *completions = mr_container_of(lane, struct mr_completions, lane);
    mr_session *session = completions->session;
    mr_wakes_hold();
    pthread_mutex_lock(&session->connection->lock);
    review_locked(completions);
    struct mr_poller *poller = session->poller;
    bool runs_here = mr_completions_are_due_locked(session) && (!poller || poller->abandoned);
    pthread_mutex_unlock(&session->connection->lock);
    mr_wakes_release();

    if (runs_here && poller)
        mr_poller_run(session);
    else if (runs_here)
        mr_completions_run(session);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_completions *completions = mr_container_of(lane, struct mr_completions, lane);
    mr_lane_release(&completions->session->lane);
}

static mr_status create_locked(mr_session *session)
{
    static const struct mr_lane_kind kind = {.drain = drain, .destroy = destroy};
    struct mr_completions *completions = calloc(1, sizeof *completions);
    if (!completions || mr_executor_open_single("mr-completion", &completions->executor) != MR_OK) {
        free(completions);
        return mr_out_of_memory();
    }
    mr_lane_init(&completions->lane, &kind, completions->executor);
    mr_timer_init(&completions->timer, &completions->lane);
    mr_lane_retain(&session->lane);
    completions->session = session;
    completions->next_deadline = MR_NEVER;
    mr_list_init(&completions->ordered);
    mr_list_init(&completions->requests);
    mr_list_init(&completions->ready);
    session->completions = completions;
    return MR_OK;
}

/* Whether the window can open while this thread waits. Leaves the lock for a moment. */
static bool prepare_to_wait_locked(mr_session *session)
{
    mr_connection *connection = session->connection;
    if (in_completion || session->poller)
        return false;
    pthread_mutex_unlock(&connection->lock);
    bool holds_up_answers = mr_connection_needs_this_thread(connection);
    bool holds_up_replies = mr_connection_catch_up(connection);
    if (!holds_up_answers)
        mr_wakes_hand_off();
    pthread_mutex_lock(&connection->lock);
    return !holds_up_answers &&
           (!holds_up_replies || mr_list_is_empty(&session->completions->requests));
}

static mr_status await_window_locked(mr_session *session)
{
    mr_connection *connection = session->connection;
    const struct mr_completions *completions = session->completions;
    bool waits = completions->count >= WINDOW && prepare_to_wait_locked(session);
    for (;;) {
        if (connection->lost)
            return mr_connection_loss(connection);
        /* Completions that each send again would otherwise keep a close waiting for ever. */
        if (session->closing && (in_completion || mr_callback_depth == 0))
            return mr_session_refusal(session);
        if (completions->count < (waits ? WINDOW : WINDOW_WITHOUT_WAITING))
            return MR_OK;
        if (!waits)
            return mr_fail(MR_EFULL,
                           "the session has %d completions outstanding, and this thread "
                           "cannot wait for them",
                           WINDOW_WITHOUT_WAITING);
        pthread_cond_wait(&connection->changed, &connection->lock);
    }
}

static mr_status add_locked(mr_session *session, struct operation *operation)
{
    mr_connection *connection = session->connection;
    mr_status status = session->completions ? MR_OK : create_locked(session);
    if (status == MR_OK)
        status = await_window_locked(session);
    if (status != MR_OK)
        return status;
    if (!mr_idmap_put(&connection->operations, operation->token, operation))
        return mr_out_of_memory();

    struct mr_completions *completions = operation->owner = session->completions;
    if (mr_completions_left_locked(session) == 0)
        atomic_fetch_add(&session->use_count, 1);
    completions->count++;
    bool is_request = operation->spec.on_reply != NULL;
    mr_list_append(is_request ? &completions->requests : &completions->ordered, &operation->node);

    int64_t timeout = is_request                    ? operation->spec.timeout
                      : connection->request_timeout ? connection->request_timeout
                                                    : MR_FOREVER;
    operation->interruptions = connection->interruptions;
    operation->deadline =
        timeout < 0 ? MR_NEVER : mr_time_after(mr_timers_now(connection->timers), timeout);
    watch_deadline_locked(completions, operation->deadline);
    if (session->closing) {
        completions->needs_review = true;
        mr_lane_wake(&completions->lane, MR_WAKE_POOL);
    }
    return MR_OK;
}

mr_status mr_operation_begin(mr_session *session, const struct mr_operation_spec *spec,
                             uint64_t token)
{
    struct mr_text id = spec->message_id;
    struct operation *operation = malloc(sizeof *operation + id.size + 1);
    if (!operation)
        return mr_out_of_memory();
    *operation = (struct operation){.spec = *spec, .token = token};
    if (id.data) {
        operation->spec.message_id.data = memcpy(operation->message_id, id.data, id.size);
        operation->message_id[id.size] = '\0';
    }
    pthread_mutex_lock(&session->connection->lock);
    mr_status status = add_locked(session, operation);
    pthread_mutex_unlock(&session->connection->lock);
    if (status != MR_OK)
        free(operation);
    return status;
}
