/* An actor's consumers, and how it settles what they are given. */
#include <stdio.h>

#include "whole/actor_state.h"

static int number_of(const struct source *source, const mr_message *message)
{
    size_t size;
    const void *body = mr_message_body(message, &size);
    return body_number(body, size, source->target);
}

static struct manner manner_of(const struct actor *actor, const mr_message *message)
{
    return (struct manner){.in_order = !actor->has_workers,
                           .marked = mr_message_delivery_count(message) > 1};
}

/* Takes over the handle. What cannot be held counts as given back, as it will be by a close. */
static void hold(struct source *source, mr_message *message)
{
    struct actor *actor = source->actor;
    int number = number_of(source, message);
    pthread_mutex_lock(&actor->lock);
    if (actor->held_count == MOST_HELD)
        oracle_object("actor %d was given more than any prefetch allows", actor->role.number);
    /* The two are one step, so that a close finds all that the oracle takes to be held. */
    oracle_deliver(&actor->visit, source->target, number, manner_of(actor, message));
    if (source->closing || actor->held_count == MOST_HELD) {
        oracle_settle(&actor->visit, number, RETURNING);
        mr_message_release(message);
    } else {
        actor->held[actor->held_count++] = (struct held){message, source, number};
    }
    pthread_mutex_unlock(&actor->lock);
}

static mr_status on_message(mr_message *message, void *context)
{
    struct source *source = context;
    struct actor *actor = source->actor;
    if (actor->mode != MR_ACK_AUTO) {
        mr_message *kept;
        if (TRY(mr_message_retain(message, &kept)))
            hold(source, kept);
        return MR_OK;
    }
    int number = number_of(source, message);
    oracle_deliver(&actor->visit, source->target, number, manner_of(actor, message));
    pthread_mutex_lock(&actor->lock);
    int choice = roll(&actor->listener_dice, 10);
    pthread_mutex_unlock(&actor->lock);

    if (choice == 1) { /* the shared queue promises no order, so a listener can send to it too */
        int forwarded = oracle_send(&actor->visit, SHARED, false, POSTED);
        char body[SMALL_BODY];
        body_write(body, sizeof body, (struct numbers){.in[SHARED] = forwarded});
        mr_status status = mr_send_bytes(actor->session, target_name(SHARED), body, sizeof body);
        /* It may not wait for room on a network thread, or while its session closes. */
        if (status == MR_EDEADLOCK || status == MR_ECLOSED)
            oracle_decide(&actor->visit, forwarded, CANCELLED);
        else
            succeeded(actor, status, "a listener's send");
    }
    oracle_settle(&actor->visit, number, choice == 0 ? RETURNING : CONSUMING);
    return choice == 0 ? MR_EFAILED : MR_OK;
}

/* Takes over the handle, and returns the message's number. */
static int take(struct source *source, mr_message *message)
{
    struct actor *actor = source->actor;
    int number = number_of(source, message);
    if (actor->mode != MR_ACK_AUTO) {
        hold(source, message);
        return number;
    }
    if (number != MARKER) {
        oracle_deliver(&actor->visit, source->target, number, manner_of(actor, message));
        oracle_settle(&actor->visit, number, CONSUMING);
    }
    mr_message_release(message);
    return number;
}

int receive(struct source *source, int64_t timeout, size_t most)
{
    struct actor *actor = source->actor;
    mr_message *batch[LARGEST_BATCH];
    size_t count;
    mr_status status = mr_receive_batch(source->consumer, timeout, batch, most, &count);
    if (status == MR_ETIMEDOUT || !succeeded(actor, status, "mr_receive_batch"))
        return 0;
    if (source->paused)
        oracle_object("actor %d received from a paused consumer", actor->role.number);
    int number = 0;
    for (size_t i = 0; i < count; i++)
        number = take(source, batch[i]);
    return number;
}

void receive_some(struct actor *actor)
{
    struct source *source = &actor->sources[roll(&actor->dice, SOURCES)];
    int count = 1 + roll(&actor->dice, 12);
    int64_t timeout = roll(&actor->dice, 2);
    size_t most = 1 + (size_t)roll(&actor->dice, LARGEST_BATCH);
    while (!actor->listens && source->consumer && count-- > 0 && receive(source, timeout, most))
        continue;
    if (actor->descriptor >= 0)
        TRY(mr_session_dispatch(actor->session));
}

/* Settling */

/* Moves to `taken` those held from `first` to `last` that came from `source`, or NULL for any. */
static int take_locked(struct actor *actor, const struct source *source, int first, int last,
                       struct held *taken)
{
    int count = 0, kept = 0;
    for (int i = 0; i < actor->held_count; i++) {
        if (i >= first && i <= last && (!source || actor->held[i].source == source))
            taken[count++] = actor->held[i];
        else
            actor->held[kept++] = actor->held[i];
    }
    actor->held_count = kept;
    return count;
}

static int take_all(struct actor *actor, const struct source *source, struct held *taken)
{
    pthread_mutex_lock(&actor->lock);
    int count = take_locked(actor, source, 0, MOST_HELD, taken);
    pthread_mutex_unlock(&actor->lock);
    return count;
}

static void tell(struct actor *actor, const struct held *taken, int count, enum settling settling)
{
    for (int i = 0; i < count; i++)
        oracle_settle(&actor->visit, taken[i].number, settling);
}

static void release(const struct held *taken, int count)
{
    for (int i = 0; i < count; i++)
        mr_message_release(taken[i].message);
}

static void settle_one(struct actor *actor)
{
    struct held taken[MOST_HELD];
    bool fails = chance(actor, 6);
    int place = roll(&actor->dice, MOST_HELD), count = 0;
    pthread_mutex_lock(&actor->lock);
    if (actor->held_count > 0) {
        int last = place % actor->held_count;
        int first = actor->mode == MR_ACK_CLIENT && !fails ? 0 : last;
        count = take_locked(actor, actor->held[last].source, first, last, taken);
    }
    pthread_mutex_unlock(&actor->lock);
    if (count == 0)
        return;

    mr_message *message = taken[count - 1].message;
    tell(actor, taken, count, fails ? RETURNING : CONSUMING);
    mr_status status = fails ? mr_message_fail(message, "by the dice") : mr_acknowledge(message);
    if (succeeded(actor, status, "settling") && !fails) {
        /* After a failover, those before it may have been given back already. */
        int sure = oracle_is_steady(&actor->visit) ? count : 1;
        tell(actor, taken + count - sure, sure, CONSUMED);
    } else if (status == MR_ESTALE && !fails) {
        tell(actor, taken, count, REFUSED);
    }
    release(taken, count);
}

void decide_staged(struct actor *actor, enum fate fate)
{
    for (int i = 0; i < actor->staged_count; i++)
        oracle_decide(&actor->visit, actor->staged[i], fate);
}

void end_transaction(struct actor *actor, bool commits)
{
    struct held taken[MOST_HELD];
    int count = take_all(actor, NULL, taken);
    tell(actor, taken, count, commits ? CONSUMING : RETURNING);
    decide_staged(actor, commits ? POSTED : CANCELLED);
    mr_status status = commits ? mr_commit(actor->session) : mr_rollback(actor->session);
    if (succeeded(actor, status, "the end of a transaction") && commits) {
        tell(actor, taken, count, CONSUMED);
        decide_staged(actor, CONFIRMED);
    } else if (status != MR_EUNKNOWN && status != MR_ECLOSED) {
        decide_staged(actor, CANCELLED);
        tell(actor, taken, commits ? count : 0, REFUSED);
    }
    actor->staged_count = 0;
    release(taken, count);
}

void settle_some(struct actor *actor)
{
    if (actor->mode == MR_ACK_TRANSACTED) {
        end_transaction(actor, !chance(actor, 4));
        return;
    }
    for (int count = 1 + roll(&actor->dice, 6); count > 0; count--)
        settle_one(actor);
}

/* Consumers */

void subscribe(struct source *source)
{
    static const int prefetches[] = {0, 1, 3, 20, 1000};
    struct actor *actor = source->actor;
    int prefetch = prefetches[actor->listens + roll(&actor->dice, 5 - actor->listens)];
    char text[160];
    (void)snprintf(text, sizeof text, "%s?consumer.prefetchSize=%d%s%s",
                   target_name(source->target), prefetch,
                   source->target == TOPIC ? "&consumer.durableName=all" : "",
                   chance(actor, 4) ? "&consumer.dispatchAsync=false" : "");
    pthread_mutex_lock(&actor->lock);
    source->closing = source->paused = false;
    pthread_mutex_unlock(&actor->lock);
    oracle_subscribe(&actor->visit, source->target);
    if (actor->listens)
        TRY(mr_listen(actor->session, text, on_message, source, &source->consumer));
    else
        TRY(mr_consumer_open(actor->session, text, NULL, &source->consumer));
}

void give_back(struct source *source)
{
    struct actor *actor = source->actor;
    struct held taken[MOST_HELD];
    pthread_mutex_lock(&actor->lock);
    source->closing = true;
    int count = take_locked(actor, source, 0, MOST_HELD, taken);
    pthread_mutex_unlock(&actor->lock);
    tell(actor, taken, count, RETURNING);
    release(taken, count);
}

void toggle_consumer(struct actor *actor)
{
    struct source *source = &actor->sources[roll(&actor->dice, SOURCES)];
    if (!source->consumer) {
        subscribe(source);
    } else if (chance(actor, 2)) {
        if (actor->mode != MR_ACK_TRANSACTED) /* what that has received follows the transaction */
            give_back(source);
        mr_consumer_close(source->consumer);
        source->consumer = NULL;
    }
}

void toggle_pause(struct actor *actor)
{
    struct source *source = &actor->sources[roll(&actor->dice, SOURCES)];
    bool pauses = !source->paused;
    if (source->consumer &&
        TRY((pauses ? mr_consumer_pause : mr_consumer_resume)(source->consumer)))
        source->paused = pauses;
}
