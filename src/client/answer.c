/*
 * Calls that wait for the link's answer. Each waits on its own stack and its own condition, so
 * expecting an answer cannot fail for memory and an answer wakes one thread. The list of
 * answers is only as long as the number of waiting threads.
 */
#include "client/answer.h"

#include "client/flow.h"
#include "client/session.h"

bool mr_connection_needs_this_thread(mr_connection *connection)
{
    struct mr_link *link = connection->link;
    return link->ops->needs_this_thread && link->ops->needs_this_thread(link);
}

bool mr_connection_catch_up(mr_connection *connection)
{
    struct mr_link *link = connection->link;
    return (link->ops->catch_up && link->ops->catch_up(link)) ||
           mr_connection_needs_this_thread(connection);
}

mr_status mr_would_deadlock(void)
{
    return mr_fail(MR_EDEADLOCK,
                   "this call would wait for the connection's transport thread, which "
                   "is running the caller because of optimizedDispatch=true");
}

mr_status mr_answer_expect(struct mr_answer *answer)
{
    mr_connection *connection = answer->connection;
    if (connection->lost)
        return mr_connection_loss(connection);
    if (mr_connection_needs_this_thread(connection))
        return mr_would_deadlock();

    answer->token = mr_connection_number(connection);
    mr_steady_cond_init(&answer->arrived);
    pthread_mutex_lock(&connection->lock);
    mr_list_append(&connection->answers, &answer->node);
    pthread_mutex_unlock(&connection->lock);
    return MR_OK;
}

/* Closing lets a callback have an answer that is on its way, so that it can commit its work. */
static bool is_cut_short_locked(const struct mr_answer *answer)
{
    const mr_connection *connection = answer->connection;
    bool may_take_long =
        answer->wants_reply || connection->interrupted || connection->pauses.count > 0;
    if (answer->ends_with_connection)
        return connection->closing;
    return answer->session && answer->session->closing && (mr_callback_depth == 0 || may_take_long);
}

static mr_status wait_locked(struct mr_answer *answer, int64_t deadline)
{
    mr_connection *connection = answer->connection;
    for (bool in_time = true; !answer->answered;) {
        if (connection->lost)
            return mr_fail(MR_EUNKNOWN, "the outcome is unknown, since the connection is lost: %s",
                           connection->loss.reason);
        if (is_cut_short_locked(answer))
            return mr_fail(MR_ECLOSED, "the session closed before the broker answered, so the "
                                       "outcome is unknown");
        if (!in_time && answer->wants_reply)
            return mr_fail(MR_ETIMEDOUT, "no reply came in time");
        if (!in_time)
            return mr_fail(MR_EUNKNOWN, "the outcome is unknown, since the broker did not answer "
                                        "within requestTimeout");
        bool full = answer->deadline_if_full != 0 && mr_flow_is_full_locked(connection);
        in_time = mr_cond_wait_until(&answer->arrived, &connection->lock,
                                     full ? answer->deadline_if_full : deadline);
    }
    if (answer->failure.status != MR_OK)
        return mr_error_restore(&answer->failure);
    return MR_OK;
}

int64_t mr_connection_request_deadline(const mr_connection *connection)
{
    return connection->request_timeout ? mr_deadline_after(connection->request_timeout) : MR_NEVER;
}

mr_status mr_answer_await(struct mr_answer *answer, mr_status submitted, int64_t deadline)
{
    mr_connection *connection = answer->connection;
    if (deadline == MR_NEVER && !answer->wants_reply)
        deadline = mr_connection_request_deadline(connection);
    pthread_mutex_lock(&connection->lock);
    if (submitted == MR_OK && !answer->answered) {
        pthread_mutex_unlock(&connection->lock);
        mr_wakes_hand_off();
        pthread_mutex_lock(&connection->lock);
    }
    mr_status status = submitted == MR_OK ? wait_locked(answer, deadline) : submitted;
    mr_list_remove(&answer->node);
    pthread_mutex_unlock(&connection->lock);
    pthread_cond_destroy(&answer->arrived);
    return status;
}

mr_status mr_connection_ask(mr_connection *connection, mr_session *session,
                            struct mr_request request)
{
    struct mr_answer answer = {.connection = connection, .session = session};
    mr_status status = mr_answer_expect(&answer);
    if (status != MR_OK)
        return status;
    request.token = answer.token;
    return mr_answer_await(&answer, mr_link_submit(connection->link, &request), MR_NEVER);
}

mr_status mr_connection_ask_if_able(mr_connection *connection, mr_session *session,
                                    struct mr_request request)
{
    if (mr_connection_needs_this_thread(connection))
        return mr_link_submit(connection->link, &request);
    return mr_connection_ask(connection, session, request);
}

static struct mr_answer *find_locked(mr_connection *connection, uint64_t token)
{
    mr_list_each (answer, &connection->answers, struct mr_answer, node) {
        if (answer->token == token)
            return answer;
    }
    return NULL;
}

static void complete_locked(struct mr_answer *answer)
{
    answer->answered = true;
    mr_list_remove(&answer->node);
    pthread_cond_signal(&answer->arrived);
}

bool mr_answer_give(mr_connection *connection, uint64_t token, mr_status status, const char *reason)
{
    pthread_mutex_lock(&connection->lock);
    struct mr_answer *answer = find_locked(connection, token);
    if (answer && status != MR_OK)
        mr_error_set(&answer->failure, status, reason);
    if (answer && (status != MR_OK || !answer->wants_reply))
        complete_locked(answer);
    pthread_mutex_unlock(&connection->lock);
    return answer != NULL;
}

bool mr_answer_give_reply(mr_connection *connection, uint64_t token, mr_message *reply)
{
    pthread_mutex_lock(&connection->lock);
    struct mr_answer *answer = find_locked(connection, token);
    bool wanted = answer && answer->wants_reply;
    if (wanted) {
        answer->reply = reply;
        complete_locked(answer);
    }
    pthread_mutex_unlock(&connection->lock);
    return wanted;
}

void mr_answers_abandon_replies_locked(mr_connection *connection)
{
    mr_list_each (answer, &connection->answers, struct mr_answer, node) {
        if (!answer->wants_reply)
            continue;
        mr_error_set(&answer->failure, MR_EUNKNOWN,
                     "no reply can come, since the connection was interrupted");
        complete_locked(answer);
    }
}
