#include "broker/failure.h"

#include <stdio.h>
#include <stdlib.h>

#include "broker/call.h"
#include "broker/registry.h"
#include "broker/route.h"
#include "exec/redelivery.h"
#include "message/property.h"

enum {
    UNBURIED_DELAY_MS = 60 * 1000,
    CAUSE_SIZE = 1200
};

#define CAUSE_PROPERTY  MR_TEXT("dlqDeliveryFailureCause")
#define EXPIRY_PROPERTY MR_TEXT("originalExpiration")

struct failure {
    struct mr_entry entry;
    struct mr_destination *destination; /* kept alive by the loan */
    enum mr_outcome outcome;
};

/* Failures that wait for a user's strategy. */
struct referral {
    struct mr_task task;
    struct mr_work work; /* retains its core */
};

bool mr_failures_add(struct mr_work *work, struct mr_destination *destination,
                     const struct mr_entry *lent, enum mr_outcome outcome)
{
    struct failure failure = {*lent, destination, outcome};
    if (mr_buffer_append(&work->failures, &failure, sizeof failure))
        return true;
    work->fell_short = true;
    mr_log(MR_LOG_ERROR, "out of memory: a failure on %s goes unrecorded", destination->name->text);
    return false;
}

void mr_failures_expire_locked(struct mr_work *work, struct mr_destination *destination,
                               const struct mr_entry *entry)
{
    struct mr_entry lent;
    mr_destination_lend_locked(destination, entry, &lent);
    if (mr_failures_add(work, destination, &lent, MR_EXPIRED))
        return;
    destination->counts.expired++;
    mr_destination_write_off_locked(destination, &lent, NULL); /* its row expires after a restart */
}

void mr_failures_copy_own_properties(struct mr_buffer *packed, const struct mr_payload *payload)
{
    struct mr_text rest = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!mr_text_equal(property.name, CAUSE_PROPERTY) &&
            !mr_text_equal(property.name, EXPIRY_PROPERTY))
            mr_property_append(packed, &property);
}

static void pack_properties(struct mr_buffer *packed, const struct mr_payload *payload,
                            const char *cause)
{
    mr_failures_copy_own_properties(packed, payload);
    mr_property_append(packed, &(struct mr_property){CAUSE_PROPERTY,
                                                     {MR_VALUE_STRING, .text = mr_text_of(cause)}});
    mr_property_append(
        packed, &(struct mr_property){EXPIRY_PROPERTY,
                                      {MR_VALUE_LONG, .integer = payload->envelope.expires}});
}

static struct mr_payload *make_dead_letter(const struct mr_destination *from,
                                           const struct mr_payload *payload, struct mr_text queue,
                                           const char *cause)
{
    struct mr_buffer properties = {0};
    pack_properties(&properties, payload, cause);

    char id[MR_ID_SIZE];
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.fields[MR_FIELD_ID] = mr_payload_id(payload, id);
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = from->kind == MR_KIND_QUEUE
                                                      ? mr_destination_name(from)
                                                      : draft.fields[MR_FIELD_DESTINATION];
    draft.fields[MR_FIELD_DESTINATION] = queue;
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    draft.envelope.expires = 0;
    draft.envelope.traits |= MR_TRAIT_DEAD_LETTER;

    struct mr_payload *letter = NULL;
    if (!properties.failed && mr_payload_create(&draft, &letter) != MR_OK)
        letter = NULL;
    mr_buffer_free(&properties);
    return letter;
}

/* Returns it pinned, or NULL if it is `destination` itself or cannot be had. */
static struct mr_destination *dead_letter_queue_of(struct mr_work *work,
                                                   struct mr_destination *destination)
{
    struct mr_core *core = destination->core;
    struct mr_destination_options options;
    struct mr_destination *queue = NULL;
    struct mr_name name;

    pthread_mutex_lock(&core->lock);
    mr_destination_options_for(core, mr_destination_name(destination), &options);
    mr_status status = mr_name_split(mr_text_of(options.retry.dead_letter_queue), &name)
                           ? mr_registry_open_locked(core, &name, MR_BEYOND_LIMIT, &queue)
                           : MR_EINVAL;
    work->fell_short |= status == MR_ENOMEM;
    if (status == MR_OK && queue != destination)
        mr_registry_pin(queue);
    else
        queue = NULL;
    pthread_mutex_unlock(&core->lock);
    return queue;
}

bool mr_failures_copy_to_dead_letters(struct mr_work *work, struct mr_destination *destination,
                                      const struct mr_entry *lent, const char *cause)
{
    const struct mr_payload *payload = lent->row.payload;
    struct mr_destination *queue = !payload || mr_payload_is(payload, MR_TRAIT_DEAD_LETTER)
                                       ? NULL
                                       : dead_letter_queue_of(work, destination);
    if (!queue)
        return false;
    struct mr_payload *letter =
        make_dead_letter(destination, payload, mr_destination_name(queue), cause);
    if (letter)
        mr_memory_adopt(&work->core->memory, &letter, 1);
    bool placed = letter && mr_route(work, queue, &letter, 1, 0) == MR_OK;
    mr_registry_unpin(queue);
    work->fell_short |= !placed;
    return placed;
}

static void retry(struct mr_work *work, const struct failure *failure, int64_t delay)
{
    struct mr_destination *destination = failure->destination;
    int64_t due = mr_time_after(mr_timers_now(work->core->timers), delay);
    pthread_mutex_lock(&destination->lock);
    destination->counts.retried++;
    mr_work_return_locked(work, destination, &failure->entry,
                          delay > 0 ? mr_destination_due_rank_locked(destination, due)
                                    : failure->entry.row.key.rank);
    pthread_mutex_unlock(&destination->lock);
}

static void write_off(struct mr_work *work, const struct failure *failure, bool buried)
{
    struct mr_destination *destination = failure->destination;
    pthread_mutex_lock(&destination->lock);
    destination->counts.expired += failure->outcome == MR_EXPIRED;
    destination->counts.dead_lettered += buried;
    mr_destination_write_off_locked(destination, &failure->entry, work);
    pthread_mutex_unlock(&destination->lock);
}

static void bury(struct mr_work *work, const struct failure *failure, const char *cause)
{
    struct mr_destination *destination = failure->destination;
    if (mr_failures_copy_to_dead_letters(work, destination, &failure->entry, cause)) {
        write_off(work, failure, true);
        return;
    }
    /* A dead-letter queue never feeds itself, and nothing is dropped. */
    if (mr_log_gate_pass(&destination->failure_gate))
        mr_log(MR_LOG_WARNING,
               "a message of %s is a dead letter already, or no memory is left to make it one, so "
               "it returns in a minute",
               destination->name->text);
    retry(work, failure, UNBURIED_DELAY_MS);
}

/* As in ActiveMQ, an expired message is worth a dead letter only if it was meant to last. */
static void expire(struct mr_work *work, const struct failure *failure,
                   const struct mr_destination_options *options)
{
    const struct mr_destination *destination = failure->destination;
    const struct mr_payload *payload = failure->entry.row.payload;
    bool lasting = mr_payload_is(payload, MR_TRAIT_PERSISTENT) && destination->shelf.id &&
                   !destination->shelf.transient;
    bool is_dead_already = mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) ||
                           strcmp(destination->name->text, options->retry.dead_letter_queue) == 0;
    if (lasting && !is_dead_already)
        bury(work, failure, "it expired before it was consumed");
    else
        write_off(work, failure, false);
}

/* The setting that ends a message's retries, or NULL if its strategy decides. */
static const char *end_of_retries(const struct mr_row *row,
                                  const struct mr_destination_options *options)
{
    int64_t most = options->flow.maximum_deliveries;
    if (most != MR_UNLIMITED && row->deliveries >= most)
        return "maximumDeliveries was reached";
    most = options->retry.maximum_redeliveries;
    return most != MR_UNLIMITED && row->failures > most ? "maximumRedeliveries was reached" : NULL;
}

/* False if the strategy gives up. */
static bool ask_strategy(const struct failure *failure, const struct mr_retry_options *options,
                         int64_t *delay)
{
    struct mr_destination *destination = failure->destination;
    pthread_mutex_lock(&destination->lock);
    mr_call_conclude_all_locked(destination);
    uint64_t outstanding = mr_line_length(&destination->ready) +
                           mr_line_length(&destination->delayed) + destination->in_flight;
    pthread_mutex_unlock(&destination->lock);
    return mr_redelivery_delay(options, failure->entry.row.failures, outstanding,
                               destination->lane.executor, delay);
}

/* False, with nothing done, if that takes user code and `may_run_user_code` is false. */
static bool judge(struct mr_work *work, struct failure failure,
                  const struct mr_destination_options *options, bool may_run_user_code)
{
    failure.entry.row.failures++;
    if (failure.outcome == MR_EXPIRED) {
        expire(work, &failure, options);
        return true;
    }
    if (failure.outcome == MR_REJECTED) {
        bury(work, &failure, work->cause ? work->cause : MR_REJECTED_CAUSE);
        return true;
    }
    const char *end = end_of_retries(&failure.entry.row, options);
    if (!end && !may_run_user_code && !mr_redelivery_is_built_in(options->retry.strategy))
        return false;
    int64_t delay = 0;
    if (!end && ask_strategy(&failure, &options->retry, &delay)) {
        retry(work, &failure, delay);
        return true;
    }
    const char *general = failure.outcome == MR_FAILED ? "its consumer failed"
                                                       : "its consumer left without settling it";
    char cause[CAUSE_SIZE];
    (void)snprintf(cause, sizeof cause, "%s; %s", work->cause ? work->cause : general,
                   end ? end : "its redeliveryStrategy gave up");
    bury(work, &failure, cause);
    return true;
}

/* Leaves in the work only the failures that it could not decide. */
static void judge_all(struct mr_work *work, bool may_run_user_code)
{
    struct mr_core *core = work->core;
    struct failure *failures = mr_buffer_items(&work->failures, struct failure);
    const struct mr_destination *previous = NULL;
    struct mr_destination_options options;
    size_t left = 0;
    for (size_t i = 0; i < mr_buffer_count(&work->failures, struct failure); i++) {
        if (failures[i].destination != previous) {
            previous = failures[i].destination;
            pthread_mutex_lock(&core->lock);
            mr_destination_options_for(core, mr_destination_name(previous), &options);
            pthread_mutex_unlock(&core->lock);
        }
        if (!judge(work, failures[i], &options, may_run_user_code))
            failures[left++] = failures[i];
    }
    work->failures.size = left * sizeof *failures;
}

static void forget_failures(struct mr_work *work)
{
    mr_buffer_free(&work->failures);
    free(work->cause);
    work->cause = NULL;
}

static void run_referral(struct mr_task *task)
{
    struct referral *referral = mr_container_of(task, struct referral, task);
    judge_all(&referral->work, true);
    forget_failures(&referral->work);
    mr_work_finish(&referral->work);
    mr_core_release(referral->work.core);
    free(referral);
}

static bool refer(struct mr_work *work)
{
    struct referral *referral = malloc(sizeof *referral);
    if (!referral)
        return false;
    *referral = (struct referral){
        .task.run = run_referral,
        .work = {.core = mr_core_retain(work->core),
                 .failures = work->failures,
                 .cause = work->cause},
    };
    if (mr_executor_offer(work->core->retrier, &referral->task, false)) {
        work->failures = (struct mr_buffer){0};
        work->cause = NULL;
        return true;
    }
    mr_core_release(work->core);
    free(referral);
    return false;
}

void mr_failures_judge(struct mr_work *work)
{
    judge_all(work, false);
    if (work->failures.size > 0 && !refer(work)) {
        const struct failure *failures = mr_buffer_items(&work->failures, struct failure);
        for (size_t i = 0; i < mr_buffer_count(&work->failures, struct failure); i++)
            retry(work, &failures[i], 0);
    }
    forget_failures(work);
}
