/*
 * What becomes of a message that failed or expired: a retry, or the dead-letter queue. A user's
 * redelivery strategy runs on the `mr-retry` thread, which holds no lock and which nobody waits
 * for.
 */

#include <stdio.h>
#include <stdlib.h>

#include "broker/registry/registration.h"
#include "exec/redelivery.h"

enum {
    DEAD_LETTER_RETRY_MS = 60 * 1000,
    CAUSE_SIZE = 1200
};

/* Failures that wait for a user's strategy. */
struct referral {
    struct mr_task task;
    struct mr_update update; /* retains its mr_shared */
};

static void retry(struct mr_update *update, const struct mr_undecided *failure, int64_t delay)
{
    int64_t now = mr_timers_now(update->shared->timers);
    mr_undecided_requeue(update, failure, delay > 0 ? mr_time_after(now, delay) : 0);
}

static void dead_letter(struct mr_update *update, const struct mr_undecided *failure,
                        const char *cause)
{
    if (mr_dead_letter_add(update, failure->destination, &failure->entry, cause)) {
        mr_undecided_remove(update, failure, true);
        return;
    }
    if (!failure->entry.row.payload) {
        mr_undecided_condemn(update, failure, cause);
        return;
    }
    /* A dead-letter queue never feeds itself, and nothing is dropped. */
    if (mr_log_gate_pass(&update->shared->registry->dead_letter_gate))
        mr_log(
            MR_LOG_WARNING,
            "a message of %s is a dead letter already, or memoryLimit or maxDestinations leaves no "
            "room to make it one, so it returns in a minute",
            mr_destination_name(failure->destination).data);
    retry(update, failure, DEAD_LETTER_RETRY_MS);
}

/*
 * As in ActiveMQ, an expired message is worth a dead letter only if it was meant to last, whether
 * or not the broker has a store.
 */
static void expire(struct mr_update *update, const struct mr_undecided *failure,
                   const struct mr_destination_options *options)
{
    const struct mr_definition *definition = mr_destination_definition(failure->destination);
    const struct mr_stored_queue *stored = &definition->stored;
    const struct mr_payload *payload = failure->entry.row.payload;
    bool lasting = mr_payload_is(payload, MR_TRAIT_PERSISTENT) && !definition->temporary &&
                   definition->kind != MR_KIND_SUBSCRIBER && definition->kind != MR_KIND_HISTORY;
    bool is_dead_already = mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) ||
                           strcmp(stored->destination, options->retry.dead_letter_queue) == 0;
    if (lasting && !is_dead_already && options->retry.discard == MR_DISCARD_NONE)
        dead_letter(update, failure, "it expired before it was consumed");
    else
        mr_undecided_remove(update, failure, false);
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
static bool ask_strategy(const struct mr_undecided *failure, const struct mr_retry_options *options,
                         int64_t *delay)
{
    mr_executor *pool;
    uint64_t outstanding = mr_destination_load(failure->destination, &pool);
    return mr_redelivery_delay(options, failure->entry.row.failures, outstanding, pool, delay);
}

/* Retries or dead-letters a failure. False if that needs user code, which may not run here. */
static bool decide(struct mr_update *update, struct mr_undecided failure,
                   const struct mr_destination_options *options, bool may_run_user_code)
{
    failure.entry.row.failures++;
    if (failure.outcome == MR_EXPIRED) {
        expire(update, &failure, options);
        return true;
    }
    if (failure.outcome == MR_REJECTED) {
        dead_letter(update, &failure, update->cause);
        return true;
    }
    const char *end = end_of_retries(&failure.entry.row, options);
    if (!end && !may_run_user_code && !mr_redelivery_is_built_in(options->retry.strategy))
        return false;
    int64_t delay = 0;
    if (!end && ask_strategy(&failure, &options->retry, &delay)) {
        retry(update, &failure, delay);
        return true;
    }
    const char *general = failure.outcome == MR_FAILED ? "its consumer failed"
                                                       : "its consumer left without settling it";
    char cause[CAUSE_SIZE];
    (void)snprintf(cause, sizeof cause, "%s; %s", update->cause ? update->cause : general,
                   end ? end : "its redeliveryStrategy gave up");
    dead_letter(update, &failure, cause);
    return true;
}

/* The options under a consumer's own rules, which lie in `room` if there are any. */
static const struct mr_destination_options *overridden(const struct mr_destination_options *options,
                                                       const struct mr_retry_override *rules,
                                                       struct mr_destination_options *room)
{
    if (!rules->has_limit && !rules->has_delay)
        return options;
    *room = *options;
    if (rules->has_limit)
        room->retry.maximum_redeliveries = rules->limit;
    if (rules->has_delay) {
        memcpy(room->retry.strategy, "fixed", sizeof "fixed");
        room->retry.delay = rules->delay;
    }
    return room;
}

/* Leaves in the update only the failures that it could not decide. */
static void decide_all(struct mr_update *update, bool may_run_user_code)
{
    struct mr_undecided *failures = mr_buffer_items(&update->undecided, struct mr_undecided);
    const struct mr_destination *previous = NULL;
    struct mr_destination_options options;
    size_t left = 0;
    for (size_t i = 0; i < mr_buffer_count(&update->undecided, struct mr_undecided); i++) {
        if (failures[i].is_due) {
            mr_schedule_publish(update, &failures[i]);
            continue;
        }
        if (!previous || failures[i].destination != previous) {
            previous = failures[i].destination;
            mr_registry_options(update->shared->registry, mr_destination_name(previous), &options);
        }
        struct mr_destination_options own;
        if (!decide(update, failures[i], overridden(&options, &failures[i].retry, &own),
                    may_run_user_code))
            failures[left++] = failures[i];
    }
    update->undecided.size = left * sizeof *failures;
}

static void forget_failures(struct mr_update *update)
{
    mr_buffer_free(&update->undecided);
    free(update->cause);
    update->cause = NULL;
}

static void run_referral(struct mr_task *task)
{
    struct referral *referral = mr_container_of(task, struct referral, task);
    mr_wakes_hold();
    decide_all(&referral->update, true);
    forget_failures(&referral->update);
    mr_update_finish(&referral->update);
    mr_wakes_release();
    mr_shared_release(referral->update.shared);
    free(referral);
}

static bool refer(struct mr_update *update)
{
    struct referral *referral = malloc(sizeof *referral);
    if (!referral)
        return false;
    *referral = (struct referral){
        .task.run = run_referral,
        .update = {.shared = mr_shared_retain(update->shared),
                   .undecided = update->undecided,
                   .cause = update->cause},
    };
    if (mr_executor_offer(update->shared->retry_pool, &referral->task, false)) {
        update->undecided = (struct mr_buffer){0};
        update->cause = NULL;
        return true;
    }
    mr_shared_release(update->shared);
    free(referral);
    return false;
}

void mr_redelivery_decide(struct mr_update *update)
{
    decide_all(update, false);
    if (update->undecided.size > 0 && !refer(update)) {
        const struct mr_undecided *failures =
            mr_buffer_items(&update->undecided, struct mr_undecided);
        for (size_t i = 0; i < mr_buffer_count(&update->undecided, struct mr_undecided); i++)
            retry(update, &failures[i], 0);
    }
    forget_failures(update);
}
