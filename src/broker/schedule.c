#include "broker/schedule.h"

#include "broker/failure.h"
#include "broker/paging.h"
#include "broker/route.h"
#include "message/property.h"

enum {
    BATCH = 512,
    MAX_REPEAT = 1000,
    RETRY_MS = 100
};

static const int64_t MAX_DELAY = INT64_C(100) * 365 * 24 * 60 * 60 * 1000;

#define PREFIX          "AMQ_SCHEDULED_"
#define REPEAT_PROPERTY MR_TEXT(PREFIX "REPEAT")
#define JOB_PROPERTY    MR_TEXT("scheduledJobId")

struct plan {
    int64_t delay, period, repeat;
};

/* A scheduled message whose time has come. */
struct released {
    struct mr_entry lent;
    int64_t due; /* by the steady clock */
};

static mr_status read_number(const struct mr_property *property, int64_t most, int64_t *out)
{
    if (mr_value_to_int(&property->value, out) && *out >= 0 && *out <= most)
        return MR_OK;
    return mr_fail(MR_EINVAL, "%.*s must be a whole number from 0 to %lld",
                   MR_TEXT_ARGS(property->name), (long long)most);
}

static mr_status read_plan(const struct mr_payload *payload, struct plan *plan)
{
    *plan = (struct plan){0};
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    mr_status status = MR_OK;
    for (struct mr_property property; status == MR_OK && mr_property_next(&rest, &property);) {
        if (!mr_text_starts(property.name, MR_TEXT(PREFIX)))
            continue;
        if (mr_text_equal(property.name, MR_TEXT(PREFIX "DELAY")))
            status = read_number(&property, MAX_DELAY, &plan->delay);
        else if (mr_text_equal(property.name, MR_TEXT(PREFIX "PERIOD")))
            status = read_number(&property, MAX_DELAY, &plan->period);
        else if (mr_text_equal(property.name, REPEAT_PROPERTY))
            status = read_number(&property, MAX_REPEAT, &plan->repeat);
        else if (mr_text_equal(property.name, MR_TEXT(PREFIX "CRON")))
            status = mr_fail(MR_EUNSUPPORTED, PREFIX "CRON is not supported: use " PREFIX
                                                     "DELAY, _PERIOD and _REPEAT");
    }
    if (plan->period == 0)
        plan->repeat = 0;
    return status;
}

mr_status mr_schedule_delay_of(const struct mr_payload *payload, int64_t *delay)
{
    struct plan plan;
    mr_status status = read_plan(payload, &plan);
    *delay = plan.delay > 0 || plan.repeat > 0 ? plan.delay : -1;
    return status;
}

/* These two return when they next have something to do. */
static int64_t expire_locked(struct mr_destination *destination, struct mr_work *work, int64_t now)
{
    const struct mr_timers *timers = destination->core->timers;
    int64_t wall = mr_timers_wall(timers);
    for (int budget = BATCH;; budget--) {
        const struct mr_entry *marker = mr_backlog_from(&destination->expiries, MR_FIRST_KEY);
        if (!marker)
            return MR_NEVER;
        if (marker->row.key.rank > wall || budget == 0)
            return mr_timers_from_wall(timers, marker->row.key.rank);
        struct mr_key key = {marker->row.arrived, marker->row.key.serial};
        const struct mr_entry *entry = mr_backlog_find(&destination->ready.resident, key);
        if (entry->pending)
            return now + RETRY_MS;
        mr_failures_expire_locked(work, destination, entry);
    }
}

static int64_t release_locked(struct mr_destination *destination, struct mr_work *work, int64_t now,
                              struct mr_buffer *due)
{
    struct mr_line *line = &destination->delayed;
    for (int budget = BATCH;; budget--) {
        const struct mr_entry *entry = mr_backlog_from(&line->resident, MR_FIRST_KEY);
        if (line->paged && (!entry || mr_key_before(line->boundary, entry->row.key))) {
            int64_t earliest = mr_destination_due_time_locked(destination, line->boundary.rank);
            if (earliest > now)
                return earliest;
            mr_paging_load_locked(destination, line, NULL);
            return MR_NEVER; /* the page brings the lane back */
        }
        if (!entry || entry->pending)
            return MR_NEVER; /* and so does a commit */
        struct released released = {
            .due = mr_destination_due_time_locked(destination, entry->row.key.rank)};
        if (released.due > now || budget == 0)
            return released.due;

        struct mr_entry *lent = &released.lent;
        bool is_retry = entry->row.failures > 0;
        if (!is_retry && !mr_buffer_reserve(due, sizeof released))
            return now + RETRY_MS;
        mr_destination_lend_locked(destination, entry, lent);
        if (is_retry)
            mr_work_return_locked(work, destination, lent,
                                  mr_destination_rank_locked(destination, lent->row.payload));
        else
            mr_buffer_append(due, &released, sizeof released);
    }
}

void mr_schedule_take_due_locked(struct mr_destination *destination, struct mr_work *work,
                                 struct mr_buffer *due)
{
    struct mr_core *core = destination->core;
    int64_t now = mr_timers_now(core->timers);
    if (now < destination->wake_at || core->stopping)
        return;
    mr_timer_cancel(core->timers, &destination->timer);
    destination->wake_at = MR_NEVER;
    mr_destination_wake_at_locked(destination, release_locked(destination, work, now, due));
    mr_destination_wake_at_locked(destination, expire_locked(destination, work, now));
}

/* A copy of a waiting message, with `added` in place of the properties whose names start so. */
static struct mr_payload *derive(const struct mr_payload *waiting, struct mr_draft *draft,
                                 struct mr_text dropped, const struct mr_property *added)
{
    struct mr_buffer packed = {0};
    struct mr_text rest = mr_payload_field(waiting, MR_FIELD_PROPERTIES);
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!mr_text_starts(property.name, dropped) && !mr_text_equal(property.name, added->name))
            mr_property_append(&packed, &property);
    mr_property_append(&packed, added);
    draft->fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);

    struct mr_payload *copy = NULL;
    if (!packed.failed && mr_payload_create(draft, &copy) == MR_OK)
        copy->sender = waiting->sender;
    mr_buffer_free(&packed);
    return copy;
}

/* The message as its consumers see it: with an id of its own, and as if it were sent now. */
static struct mr_payload *make_delivery(const struct mr_payload *waiting, struct mr_text job,
                                        int64_t now)
{
    struct mr_draft draft;
    mr_payload_to_draft(waiting, &draft);
    draft.fields[MR_FIELD_ID] = (struct mr_text){0};
    int64_t sent = draft.envelope.timestamp;
    if (draft.envelope.expires > 0 && sent > 0 && sent < now)
        draft.envelope.expires = mr_time_after(draft.envelope.expires, now - sent);
    draft.envelope.timestamp = now;
    return derive(waiting, &draft, MR_TEXT(PREFIX),
                  &(struct mr_property){JOB_PROPERTY, {MR_VALUE_STRING, .text = job}});
}

static struct mr_payload *make_repeat(const struct mr_payload *waiting, struct mr_text job,
                                      int64_t repeat)
{
    struct mr_draft draft;
    mr_payload_to_draft(waiting, &draft);
    draft.fields[MR_FIELD_ID] = job;
    return derive(waiting, &draft, REPEAT_PROPERTY,
                  &(struct mr_property){REPEAT_PROPERTY, {MR_VALUE_LONG, .integer = repeat}});
}

static bool route_new(struct mr_work *work, struct mr_destination *destination,
                      struct mr_payload *payload, int64_t due)
{
    if (!payload)
        return false;
    mr_memory_adopt(&work->core->memory, &payload, 1);
    return mr_route(work, destination, &payload, 1, due) == MR_OK;
}

static void publish(struct mr_destination *destination, const struct released *released,
                    struct mr_work *work)
{
    const struct mr_timers *timers = work->core->timers;
    const struct mr_entry *lent = &released->lent;
    const struct mr_payload *waiting = lent->row.payload;
    char id[MR_ID_SIZE];
    struct mr_text job = mr_payload_id(waiting, id);
    struct plan plan;
    (void)read_plan(waiting, &plan); /* it was checked on arrival */

    /* Short of memory it is tried again, which may repeat a delivery but loses none. */
    bool done =
        route_new(work, destination, make_delivery(waiting, job, mr_timers_wall(timers)), 0) &&
        (plan.repeat == 0 ||
         route_new(work, destination, make_repeat(waiting, job, plan.repeat - 1),
                   released->due + plan.period));
    pthread_mutex_lock(&destination->lock);
    if (done)
        mr_destination_write_off_locked(destination, lent, work);
    else
        mr_work_return_locked(
            work, destination, lent,
            mr_destination_due_rank_locked(destination, mr_timers_now(timers) + RETRY_MS));
    pthread_mutex_unlock(&destination->lock);
}

void mr_schedule_publish(struct mr_destination *destination, struct mr_buffer *due,
                         struct mr_work *work)
{
    for (size_t i = 0; i < mr_buffer_count(due, struct released); i++)
        publish(destination, &mr_buffer_items(due, struct released)[i], work);
    mr_buffer_free(due);
}
