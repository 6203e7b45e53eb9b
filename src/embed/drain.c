/*
 * Draining a broker. Its vm connections are drained, since their mailboxes hold sends that it has
 * not seen. Remote clients raise no event when they finish, so the reports are read until two in a
 * row are idle and nothing has moved between them.
 */
#include "embed/drain.h"

#include <poll.h>

#include "base/error.h"
#include "broker/inspect.h"
#include "client/connect.h"
#include "client/notify.h"
#include "embed/broker.h"

enum {
    RECHECK_MS = 5
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* innermost */
static struct mr_list locals = {&locals, &locals};       /* guarded by lock */

struct survey {
    uint64_t moves; /* sends and deliveries so far */
    uint64_t busy_consumers, unacknowledged, waiting_sends;
    char destination[200]; /* of the first busy consumer */
};

void mr_local_connection_add(struct mr_local_connection *local)
{
    pthread_mutex_lock(&lock);
    mr_list_append(&locals, &local->node);
    pthread_mutex_unlock(&lock);
}

void mr_local_connection_remove(struct mr_local_connection *local)
{
    pthread_mutex_lock(&lock);
    mr_list_remove(&local->node);
    pthread_mutex_unlock(&lock);
}

static mr_status drain_locals(const struct mr_core *core, int64_t deadline)
{
    struct mr_buffer chosen = {0};
    pthread_mutex_lock(&lock);
    mr_list_each (local, &locals, struct mr_local_connection, node)
        if (local->core == core &&
            mr_buffer_append(&chosen, (void *)&local->connection, sizeof(mr_connection *)))
            mr_connection_retain(local->connection);
    pthread_mutex_unlock(&lock);

    mr_status status = chosen.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; i < mr_buffer_count(&chosen, mr_connection *); i++) {
        mr_connection *connection = mr_buffer_items(&chosen, mr_connection *)[i];
        int64_t now = mr_steady_ms(), left = deadline > now ? deadline - now : 0;
        if (status == MR_OK)
            status = mr_connection_drain(connection, deadline == MR_NEVER ? MR_FOREVER : left);
        if (status == MR_ECLOSED)
            status = MR_OK;
        mr_connection_release(connection);
    }
    mr_buffer_free(&chosen);
    return status;
}

static void survey_consumer(const struct mr_consumer_report *report, void *context)
{
    struct survey *survey = context;
    survey->moves += report->delivered;
    if (report->paused || report->browser || !(report->has_ready || report->in_flight > 0))
        return;
    if (survey->busy_consumers++ == 0)
        (void)snprintf(survey->destination, sizeof survey->destination, "%s", report->destination);
    survey->unacknowledged += report->in_flight;
}

static void survey_connection(const struct mr_connection_report *report, void *context)
{
    struct survey *survey = context;
    survey->moves += report->sent;
    survey->waiting_sends += report->waiting_sends;
}

static mr_status describe(const struct survey *survey)
{
    return mr_fail(MR_ETIMEDOUT,
                   "the drain's time is up; consumers that have not finished: %llu%s%s; "
                   "unacknowledged messages: %llu; sends that wait for room: %llu",
                   (unsigned long long)survey->busy_consumers,
                   survey->busy_consumers ? ", such as that of " : "", survey->destination,
                   (unsigned long long)survey->unacknowledged,
                   (unsigned long long)survey->waiting_sends);
}

static mr_status drain_core(struct mr_core *core, int64_t deadline)
{
    struct survey previous = {.moves = UINT64_MAX};
    for (bool was_idle = false;;) {
        struct survey survey = {0};
        mr_status status = drain_locals(core, deadline);
        if (status == MR_ETIMEDOUT && previous.busy_consumers + previous.waiting_sends > 0)
            return describe(&previous);
        if (status == MR_OK)
            status = mr_core_each_connection(core, survey_connection, &survey);
        if (status == MR_OK)
            status = mr_core_each_consumer(core, survey_consumer, &survey);
        bool idle = survey.busy_consumers + survey.waiting_sends == 0;
        if (status != MR_OK || (idle && was_idle && survey.moves == previous.moves))
            return status;
        if (mr_steady_ms() >= deadline)
            return describe(&survey);
        if (!idle || was_idle)
            poll(NULL, 0, RECHECK_MS);
        was_idle = idle;
        previous = survey;
    }
}

mr_status mr_broker_drain(mr_broker *broker, int64_t timeout_ms)
{
    if (!broker)
        return mr_fail(MR_EINVAL, "the broker is NULL");
    if (mr_callback_depth > 0)
        return mr_fail(MR_EDEADLOCK, "a drain inside a callback could wait for that callback");
    struct mr_core *core = mr_broker_retain_core(broker);
    if (!core)
        return MR_OK; /* a standby holds nothing */
    mr_status status = drain_core(core, mr_deadline_after(timeout_ms));
    mr_core_release(core);
    return status;
}
