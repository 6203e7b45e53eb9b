/*
 * An actor has one connection and one session at a time, and replaces them to change its mode.
 * While its connection is steady every call must succeed; after a restart any may fail.
 */
#include "whole/actor.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "whole/auto_ack.h"
#include "whole/body.h"
#include "whole/slow.h"

enum {
    STEPS = 500,
    SOURCES = OWN + 1,
    MOST_HELD = 4096,
    LARGEST_BATCH = 4
};

struct source {
    struct actor *actor;
    int target;
    mr_consumer *consumer;
    bool paused;
    bool closing; /* guarded by the actor's lock */
};

/* A delivery that is not settled yet. */
struct held {
    mr_message *message;
    const struct source *source;
    int number;
};

struct actor {
    struct role role;
    unsigned dice;
    mr_connection *connection;
    mr_session *session;
    int staged[STEPS * 8], staged_count;
    atomic_bool lost, in_doubt;
    int started_sends; /* that do not wait */
    atomic_int completed_sends;
    int descriptor; /* of a session that the actor dispatches itself, or -1 */

    /* Listeners read these, so they change only while there are none. */
    struct visit visit;
    mr_ack_mode mode;
    bool listens, has_workers;
    struct source sources[SOURCES];

    pthread_mutex_t lock; /* guards the rest */
    unsigned listener_dice;
    struct held held[MOST_HELD]; /* in order of delivery */
    int held_count;
};

static bool succeeded(struct actor *actor, mr_status status, const char *call)
{
    if (status != MR_OK && oracle_is_steady(&actor->visit))
        oracle_object("actor %d: %s gave %s: %s", actor->role.number, call, mr_status_name(status),
                      mr_last_error());
    return status == MR_OK;
}

#define TRY(call) succeeded(actor, (call), #call)

static bool chance(struct actor *actor, int one_in)
{
    return roll(&actor->dice, one_in) == 0;
}

static const char *either(struct actor *actor)
{
    return chance(actor, 2) ? "true" : "false";
}

static const char *any_switch(struct actor *actor)
{
    return chance(actor, 3) ? "auto" : either(actor);
}

static int number_of(const struct source *source, const mr_message *message)
{
    size_t size;
    const void *body = mr_message_body(message, &size);
    return body_number(body, size, source->target);
}

/* Sending */

struct async_send {
    struct actor *actor;
    struct numbers numbers;
    int turn;
};

static void on_sent(mr_status status, const char *message_id, void *context)
{
    (void)message_id;
    struct async_send *send = context;
    struct actor *actor = send->actor;
    if (send->turn != actor->completed_sends)
        oracle_object("actor %d: completion %d came out of turn", actor->role.number, send->turn);
    if (status == MR_EUNKNOWN)
        actor->in_doubt = true; /* a close may leave it waiting for room */
    else if (succeeded(actor, status, "a send's completion"))
        for (int i = 0; i < TARGETS; i++)
            if (send->numbers.in[i])
                oracle_decide(&actor->visit, send->numbers.in[i], CONFIRMED);
    free(send);
    actor->completed_sends++;
}

static mr_status send_async(struct actor *actor, const char *names, const mr_message *message,
                            struct numbers numbers)
{
    struct async_send *send = malloc(sizeof *send);
    if (!send)
        abort();
    *send = (struct async_send){actor, numbers, actor->started_sends};
    mr_status status = mr_send_async(actor->session, names, message, on_sent, send);
    if (status == MR_OK)
        actor->started_sends++;
    else
        free(send);
    return status;
}

static void check_completions(struct actor *actor, const char *after)
{
    if (actor->completed_sends != actor->started_sends)
        oracle_object("actor %d: completions were missing after %s", actor->role.number, after);
}

enum confirmation {
    IF_PERSISTENT,
    AWAITED,
    LATER
};

/* Several numbers make it a composite send. */
static bool send_numbers(struct actor *actor, struct numbers numbers, size_t size, bool persistent,
                         enum confirmation confirmation)
{
    char body[LARGE_BODY], names[128];
    size_t length = 0;
    for (int target = 0; target < TARGETS; target++)
        if (numbers.in[target])
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                       length ? "," : "", target_name(target));
    body_write(body, size, numbers);
    mr_message *message;
    if (!TRY(mr_message_create(&message)))
        return false;
    bool sent = TRY(mr_message_set_body(message, body, size)) &&
                TRY(mr_message_set_persistent(message, persistent)) &&
                TRY(confirmation == LATER ? send_async(actor, names, message, numbers)
                                          : (confirmation == AWAITED ? mr_send_confirmed : mr_send)(
                                                actor->session, names, message));
    mr_message_release(message);
    return sent;
}

static void end_transaction(struct actor *actor, bool commits);

static void send_one(struct actor *actor, int target, bool persistent)
{
    bool transacted = actor->mode == MR_ACK_TRANSACTED, confirmed = chance(actor, 6);
    bool waits = transacted || !chance(actor, 4);
    size_t size = chance(actor, 4) ? LARGE_BODY : SMALL_BODY;
    int second = chance(actor, 4) ? roll(&actor->dice, TARGETS) : target;
    struct numbers numbers = {0};
    for (int i = 0; i < TARGETS; i++)
        if (i == target || i == second)
            numbers.in[i] = oracle_send(&actor->visit, i, persistent, transacted ? STAGED : POSTED);

    bool sent = send_numbers(actor, numbers, size, persistent,
                             !waits      ? LATER
                             : confirmed ? AWAITED
                                         : IF_PERSISTENT);
    for (int i = 0; i < TARGETS && sent; i++) {
        if (numbers.in[i] && transacted)
            actor->staged[actor->staged_count++] = numbers.in[i];
        else if (numbers.in[i] && waits && (persistent || confirmed))
            oracle_decide(&actor->visit, numbers.in[i], CONFIRMED);
    }
    if (transacted && !sent)
        end_transaction(actor, false);
}

static void send_some(struct actor *actor)
{
    int target = roll(&actor->dice, TARGETS);
    for (int count = 1 + roll(&actor->dice, 4); count > 0; count--)
        send_one(actor, target, chance(actor, 3));
}

/* Consuming */

/* Takes over the handle. What cannot be held counts as given back, as it will be by a close. */
static void hold(struct source *source, mr_message *message)
{
    struct actor *actor = source->actor;
    int number = number_of(source, message);
    pthread_mutex_lock(&actor->lock);
    if (actor->held_count == MOST_HELD)
        oracle_object("actor %d was given more than any prefetch allows", actor->role.number);
    /* The two are one step, so that a close finds all that the oracle takes to be held. */
    oracle_deliver(&actor->visit, source->target, number, !actor->has_workers);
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
    oracle_deliver(&actor->visit, source->target, number, !actor->has_workers);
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
        oracle_deliver(&actor->visit, source->target, number, true);
        oracle_settle(&actor->visit, number, CONSUMING);
    }
    mr_message_release(message);
    return number;
}

/* Returns the last message's number, or 0 if none came. */
static int receive(struct source *source, int64_t timeout, size_t most)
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

static void receive_some(struct actor *actor)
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

static void decide_staged(struct actor *actor, enum fate fate)
{
    for (int i = 0; i < actor->staged_count; i++)
        oracle_decide(&actor->visit, actor->staged[i], fate);
}

static void end_transaction(struct actor *actor, bool commits)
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

static void settle_some(struct actor *actor)
{
    if (actor->mode == MR_ACK_TRANSACTED) {
        end_transaction(actor, !chance(actor, 4));
        return;
    }
    for (int count = 1 + roll(&actor->dice, 6); count > 0; count--)
        settle_one(actor);
}

/* Opening and closing */

static void subscribe(struct source *source)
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

/* Precedes any close that ends the consumer. */
static void give_back(struct source *source)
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

static void toggle_consumer(struct actor *actor)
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

static void toggle_pause(struct actor *actor)
{
    struct source *source = &actor->sources[roll(&actor->dice, SOURCES)];
    bool pauses = !source->paused;
    if (source->consumer &&
        TRY((pauses ? mr_consumer_pause : mr_consumer_resume)(source->consumer)))
        source->paused = pauses;
}

/* It may well run out of time, as when the actor holds a whole prefetch unacknowledged. */
static void drain_briefly(struct actor *actor)
{
    mr_status status = mr_connection_drain(actor->connection, 20);
    if (status != MR_ETIMEDOUT && succeeded(actor, status, "mr_connection_drain"))
        check_completions(actor, "a drain");
}

static void abandon_session(struct actor *actor)
{
    for (int i = 0; i < SOURCES; i++) {
        give_back(&actor->sources[i]);
        actor->sources[i].consumer = NULL;
    }
    decide_staged(actor, CANCELLED);
    actor->staged_count = 0;
}

static void close_session(struct actor *actor)
{
    abandon_session(actor);
    mr_session_close(actor->session);
    check_completions(actor, "its session's close");
    actor->session = NULL;
}

static void open_session(struct actor *actor)
{
    static const mr_ack_mode modes[] = {MR_ACK_AUTO, MR_ACK_AUTO, MR_ACK_CLIENT, MR_ACK_INDIVIDUAL,
                                        MR_ACK_TRANSACTED};
    actor->mode = modes[roll(&actor->dice, sizeof modes / sizeof *modes)];
    /* Nobody could tell whether a delivery to a listener came before this thread's commit. */
    actor->listens = actor->mode != MR_ACK_TRANSACTED && !chance(actor, 3);
    actor->has_workers = actor->listens && actor->mode != MR_ACK_CLIENT && chance(actor, 4);
    if (!TRY(mr_session_open(actor->connection, actor->mode, &actor->session))) {
        actor->lost = true;
        return;
    }
    if (actor->has_workers)
        TRY(mr_session_set_threads(actor->session, 3));
    actor->descriptor = -1;
    if (!actor->has_workers && chance(actor, 4))
        TRY(mr_session_descriptor(actor->session, &actor->descriptor));
    for (int i = 0; i < SOURCES; i++)
        if (chance(actor, 2))
            subscribe(&actor->sources[i]);
}

static void on_event(mr_event event, mr_status status, const char *reason, void *context)
{
    struct actor *actor = context;
    if (event == MR_EVENT_LOST)
        actor->lost = true;
    if (event == MR_EVENT_ERROR && status == MR_EUNKNOWN)
        actor->in_doubt = true; /* a close may leave sends waiting for room */
    else if (oracle_is_steady(&actor->visit))
        oracle_object("actor %d heard event %d: %s", actor->role.number, event, reason);
}

static void connect_by(struct actor *actor, enum transport transport)
{
    struct stage *stage = actor->role.stage;
    char place[96], uri[256];
    if (transport == VM)
        (void)snprintf(place, sizeof place, "vm://" STAGE_NAME "?create=false&async=%s&",
                       either(actor));
    else if (transport == STOMP)
        (void)snprintf(place, sizeof place, "stomp://127.0.0.1:%d?", stage->port);
    else
        (void)snprintf(place, sizeof place,
                       "failover:(stomp://127.0.0.1:%d)?maxReconnectDelay=10ms&", stage->port);
    const char *hop_2 = any_switch(actor), *no_hop_3 = any_switch(actor);
    /* Nearly every call is slow by the first budget, some by the second, and none by the third. */
    static const char *const budgets[] = {"1us", "20us", "1s"};
    (void)snprintf(uri, sizeof uri,
                   "%sclientId=actor%d&dispatchAsync=%s&optimizedDispatch=%s&inlineBudget=%s",
                   place, actor->role.number, hop_2, no_hop_3, budgets[roll(&actor->dice, 3)]);

    actor->visit = (struct visit){actor->role.number, stage_await(stage), transport == FAILOVER};
    actor->lost = actor->in_doubt = false;
    if (TRY(mr_connect(uri, &actor->connection)))
        mr_connection_set_handler(actor->connection, on_event, actor);
}

static void disconnect(struct actor *actor)
{
    abandon_session(actor);
    mr_connection_close(actor->connection);
    check_completions(actor, "its connection's close");
    oracle_leave(&actor->visit, !actor->in_doubt);
    actor->connection = NULL;
    actor->session = NULL;
}

/* Playing */

/* In some rounds the broker has one life, and so nothing at all may be lost. */
static bool may_restart(const struct actor *actor)
{
    return actor->role.seed % 4 != 0;
}

static void take_step_between_connections(struct actor *actor)
{
    const struct role *role = &actor->role;
    enum transport transport = (enum transport)roll(&actor->dice, role->transports);
    int choice = roll(&actor->dice, 12),
        target = actor->sources[roll(&actor->dice, SOURCES)].target;
    if (choice == 0)
        slow_subscribe(role->stage, role->number, transport != VM, &actor->dice);
    else if (choice < 7 && transport != VM)
        auto_ack_consume(role->stage, role->number, target, choice == 1 && may_restart(actor),
                         &actor->dice);
    else
        connect_by(actor, transport);
}

static void take_step(struct actor *actor)
{
    struct stage *stage = actor->role.stage;
    int choice = roll(&actor->dice, 1000);
    if (!actor->connection)
        take_step_between_connections(actor);
    else if (actor->lost || choice < 15)
        disconnect(actor);
    else if (!actor->session)
        open_session(actor);
    else if (choice < 35)
        close_session(actor);
    else if (choice < 38 && may_restart(actor))
        stage_restart(stage);
    else if (choice < 55)
        stage_resize_pool(stage, &actor->dice);
    else if (choice < 75)
        stage_change_destinations(stage, &actor->dice);
    else if (choice < 90)
        drain_briefly(actor);
    else if (choice < 115)
        toggle_pause(actor);
    else if (choice < 200)
        toggle_consumer(actor);
    else if (choice < 480)
        send_some(actor);
    else if (choice < 760)
        receive_some(actor);
    else
        settle_some(actor);
}

static struct actor *enter(const struct role *role)
{
    struct actor *actor = calloc(1, sizeof *actor);
    if (!actor)
        abort();
    actor->role = *role;
    actor->dice = role->seed * ACTORS + (unsigned)role->number;
    actor->listener_dice = ~actor->dice;
    pthread_mutex_init(&actor->lock, NULL);
    for (int i = 0; i < SOURCES; i++)
        actor->sources[i] =
            (struct source){.actor = actor, .target = i == OWN ? i + role->number : i};
    return actor;
}

static void leave(struct actor *actor)
{
    if (actor->connection)
        disconnect(actor);
    pthread_mutex_destroy(&actor->lock);
    free(actor);
}

void *actor_play(void *role)
{
    struct actor *actor = enter(role);
    for (int step = 0; step < STEPS && !oracle_violation(); step++)
        take_step(actor);
    leave(actor);
    return NULL;
}

static bool open_plainly(struct actor *actor)
{
    connect_by(actor, VM);
    return actor->connection &&
           TRY(mr_session_open(actor->connection, MR_ACK_AUTO, &actor->session));
}

void actor_prepare(const struct role *role)
{
    struct actor *actor = enter(role);
    if (open_plainly(actor))
        subscribe(&actor->sources[TOPIC]);
    leave(actor);
}

void actor_stock(const struct role *role)
{
    struct actor *actor = enter(role);
    for (int i = open_plainly(actor) ? 0 : TARGETS; i < TARGETS; i++)
        send_one(actor, i, true);
    leave(actor);
}

/* The first actor's marker on the topic serves them all. */
static void drain(struct source *source)
{
    struct actor *actor = source->actor;
    struct numbers marker = {0};
    marker.in[source->target] = MARKER;
    if (source->target != TOPIC || actor->role.number == 0)
        send_numbers(actor, marker, SMALL_BODY, false, AWAITED);
    subscribe(source);
    int number;
    do
        number = receive(source, PATIENCE_MS, 1);
    while (number > 0);
    if (number != MARKER)
        oracle_object("the end of target %d never came", source->target);
}

void actor_drain(const struct role *role)
{
    struct actor *actor = enter(role);
    for (int i = open_plainly(actor) ? 0 : SOURCES; i < SOURCES && !oracle_violation(); i++)
        drain(&actor->sources[i]);
    leave(actor);
}
