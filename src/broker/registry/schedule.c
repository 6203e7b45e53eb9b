/* Messages that are sent for later, with the AMQ_SCHEDULED_* properties. */
#include "broker/registry/registration.h"

#include "broker/registry/cron.h"
#include "message/property.h"

enum {
    MAX_REPEAT = 1000,
    UNSET = -1,
    RETRY_MS = 100,
    CLOCK_SLACK_MS = 1000 /* a job may fall due a little early by the wall clock */
};

static const int64_t MAX_DELAY = INT64_C(100) * 365 * 24 * 60 * 60 * 1000;

#define PREFIX "AMQ_SCHEDULED_"
/* Set on a job that has been delivered: how many repeats of the current series it has begun. */
#define ROUND_PROPERTY MR_TEXT(PREFIX "ROUND")

/* A series is a delivery after `delay`, and `repeat` more. Each time of a cron entry starts one. */
struct plan {
    int64_t delay, period, repeat, round;
    bool by_cron;
    struct mr_cron cron;
};

static mr_status read_number(const struct mr_property *property, int64_t most, int64_t *out)
{
    if (mr_value_to_int(&property->value, out) && *out >= 0 && *out <= most)
        return MR_OK;
    return mr_fail(MR_EINVAL, "%.*s must be a whole number from 0 to %lld",
                   MR_TEXT_ARGS(property->name), (long long)most);
}

static mr_status read_cron(const struct mr_value *value, struct plan *plan)
{
    if (value->type != MR_VALUE_STRING && value->type != MR_VALUE_UNTYPED)
        return mr_fail(MR_EINVAL, PREFIX "CRON must be a string");
    plan->by_cron = value->text.size > 0;
    return plan->by_cron ? mr_cron_parse(value->text, &plan->cron) : MR_OK;
}

/* As in ActiveMQ, a period alone is a delay, and a repeat alone schedules nothing. */
static void fill_in_plan(struct plan *plan)
{
    if (plan->delay == UNSET && !plan->by_cron) {
        if (plan->repeat == UNSET)
            plan->delay = plan->period;
        else if (plan->period == 0)
            plan->repeat = 0;
    }
    plan->delay = plan->delay == UNSET ? 0 : plan->delay;
    plan->repeat = plan->repeat == UNSET ? 0 : plan->repeat;
}

static mr_status read_plan(const struct mr_payload *payload, struct plan *plan)
{
    plan->delay = plan->repeat = UNSET;
    plan->period = plan->round = 0;
    plan->by_cron = false;
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    mr_status status = MR_OK;
    for (struct mr_property property; status == MR_OK && mr_property_next(&rest, &property);) {
        if (!mr_text_starts(property.name, MR_TEXT(PREFIX)))
            continue;
        if (mr_text_equal(property.name, MR_TEXT(PREFIX "DELAY")))
            status = read_number(&property, MAX_DELAY, &plan->delay);
        else if (mr_text_equal(property.name, MR_TEXT(PREFIX "PERIOD")))
            status = read_number(&property, MAX_DELAY, &plan->period);
        else if (mr_text_equal(property.name, MR_REPEAT_PROPERTY))
            status = read_number(&property, MAX_REPEAT, &plan->repeat);
        else if (mr_text_equal(property.name, ROUND_PROPERTY))
            status = read_number(&property, MAX_REPEAT, &plan->round);
        else if (mr_text_equal(property.name, MR_CRON_PROPERTY))
            status = read_cron(&property.value, plan);
    }
    fill_in_plan(plan);
    return status;
}

mr_status mr_schedule_delay_of(const struct mr_payload *payload, int64_t *delay)
{
    struct plan plan;
    mr_status status = read_plan(payload, &plan);
    *delay = plan.delay > 0 || plan.repeat > 0 || plan.by_cron ? plan.delay : -1;
    return status;
}

/* When the first series begins whose cron time is after `after`, which is by the wall clock. */
static int64_t next_series(const struct mr_timers *timers, const struct plan *plan, int64_t after)
{
    return mr_timers_from_wall(timers,
                               mr_time_after(mr_cron_next(&plan->cron, after), plan->delay));
}

int64_t mr_schedule_first_due(const struct mr_shared *shared, const struct mr_payload *payload)
{
    struct plan plan;
    (void)read_plan(payload, &plan); /* it was checked on arrival */
    return plan.by_cron ? next_series(shared->timers, &plan, mr_timers_wall(shared->timers))
                        : mr_timers_now(shared->timers) + plan.delay;
}

bool mr_schedule_has_repeated(const struct mr_payload *job)
{
    struct mr_value round;
    return mr_property_find(mr_payload_field(job, MR_FIELD_PROPERTIES), ROUND_PROPERTY, &round);
}

/* A copy of a waiting message, with `added` in place of the properties whose names start so. */
static struct mr_payload *derive(struct mr_payload *waiting, struct mr_draft *draft,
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
    if (!packed.failed && mr_payload_derive(draft, waiting, &copy) == MR_OK)
        copy->sender = waiting->sender;
    mr_buffer_free(&packed);
    return copy;
}

/* The message as its consumers see it: with an id of its own, and as if it were sent now. */
static struct mr_payload *make_delivery(struct mr_payload *waiting, struct mr_text job, int64_t now)
{
    struct mr_draft draft;
    mr_payload_to_draft(waiting, &draft);
    draft.fields[MR_FIELD_ID] = (struct mr_text){0};
    int64_t sent = draft.envelope.timestamp;
    if (draft.envelope.expires > 0 && sent > 0 && sent < now)
        draft.envelope.expires = mr_time_after(draft.envelope.expires, now - sent);
    draft.envelope.timestamp = now;
    return derive(waiting, &draft, MR_TEXT(PREFIX),
                  &(struct mr_property){MR_JOB_PROPERTY, {MR_VALUE_STRING, .text = job}});
}

static struct mr_payload *make_repeat(struct mr_payload *waiting, struct mr_text job, int64_t round)
{
    struct mr_draft draft;
    mr_payload_to_draft(waiting, &draft);
    draft.fields[MR_FIELD_ID] = job;
    return derive(waiting, &draft, ROUND_PROPERTY,
                  &(struct mr_property){ROUND_PROPERTY, {MR_VALUE_LONG, .integer = round}});
}

struct mr_payload *mr_schedule_describe(struct mr_payload *job, struct mr_text reply_to)
{
    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(job, &draft);
    draft.fields[MR_FIELD_ID] = (struct mr_text){0};
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = draft.fields[MR_FIELD_DESTINATION];
    draft.fields[MR_FIELD_DESTINATION] = reply_to;
    draft.fields[MR_FIELD_TYPE] = MR_TEXT("Advisory");
    draft.envelope.expires = 0;
    draft.envelope.traits &= (uint8_t)~MR_TRAIT_PERSISTENT;
    struct mr_payload *reply = derive(
        job, &draft, ROUND_PROPERTY,
        &(struct mr_property){MR_JOB_PROPERTY, {MR_VALUE_STRING, .text = mr_payload_id(job, id)}});
    if (reply) {
        reply->sender = 0;
        reply->envelope.traits &= (uint8_t)~MR_TRAIT_RETAIN;
    }
    return reply;
}

static bool route_new(struct mr_update *update, struct mr_destination *destination,
                      struct mr_payload *payload, int64_t due)
{
    if (!payload)
        return false;
    mr_memory_adopt(&update->shared->memory, &payload, 1);
    return mr_route_here(update, destination, &payload, 1, due) == MR_OK;
}

/* Times of the cron entry that have passed, during a series or a stop, are not made up for. */
static bool schedule_next(struct mr_update *update, const struct mr_undecided *due,
                          const struct plan *plan, struct mr_text job)
{
    const struct mr_timers *timers = update->shared->timers;
    struct mr_payload *waiting = due->entry.row.payload;
    if (plan->round < plan->repeat)
        return route_new(update, due->destination, make_repeat(waiting, job, plan->round + 1),
                         due->due + plan->period);
    return !plan->by_cron ||
           route_new(
               update, due->destination, make_repeat(waiting, job, 0),
               next_series(timers, plan, mr_timers_wall(timers) - plan->delay + CLOCK_SLACK_MS));
}

void mr_schedule_publish(struct mr_update *update, const struct mr_undecided *due)
{
    const struct mr_timers *timers = update->shared->timers;
    struct mr_destination *destination = due->destination;
    struct mr_payload *waiting = due->entry.row.payload;
    char id[MR_ID_SIZE];
    struct mr_text job = mr_payload_id(waiting, id);
    struct plan plan;
    (void)read_plan(waiting, &plan); /* it was checked on arrival */

    /* Short of memory it is tried again, which may repeat a delivery but loses none. */
    bool done =
        route_new(update, destination, make_delivery(waiting, job, mr_timers_wall(timers)), 0) &&
        schedule_next(update, due, &plan, job);
    if (done)
        mr_undecided_remove(update, due, false);
    else
        mr_undecided_requeue(update, due, mr_timers_now(timers) + RETRY_MS);
}
