/*
 * An actor has one connection and one session at a time, and replaces them to change its mode.
 * While its connection is steady every call must succeed; after a restart any may fail.
 */
#include <stdio.h>
#include <stdlib.h>

#include "whole/actor_state.h"
#include "whole/auto_ack.h"
#include "whole/edge.h"
#include "whole/raw.h"
#include "whole/slow.h"
#include "whole/xa.h"

enum {
    LONGEST_TRIP = 24,
    STEPS_WITH_TRIPS = STEPS * 3 / 4 /* such a round has more subscribers and restarts to pay for */
};

static const char *either(struct actor *actor)
{
    return chance(actor, 2) ? "true" : "false";
}

static const char *any_switch(struct actor *actor)
{
    return chance(actor, 3) ? "auto" : either(actor);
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
        (void)snprintf(place, sizeof place, "stomp://127.0.0.1:%d?", stage->ports[STOMP_LISTENER]);
    else
        (void)snprintf(place, sizeof place,
                       "failover:(stomp://127.0.0.1:%d)?maxReconnectDelay=10ms&",
                       stage->ports[STOMP_LISTENER]);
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

static bool makes_trips(const struct role *role)
{
    return role->transports > VM + 1;
}

/* Speaks a protocol on a socket of its own, for some of the actor's steps. */
static void make_trip(struct actor *actor)
{
    struct trip trip = {actor->role.stage, actor->role.number, .dice = &actor->dice};
    trip.target = actor->sources[roll(&actor->dice, SOURCES)].target;
    trip.steps = 1 + roll(&actor->dice, LONGEST_TRIP);
    trip.may_restart = may_restart(actor);
    actor->steps += trip.steps;
    int choice = roll(&actor->dice, actor->role.device ? 13 : 10);
    if (choice < 2)
        auto_ack_consume(&trip);
    else if (choice < 4)
        raw_play(&trip, &raw_stomp);
    else if (choice < 6)
        raw_play(&trip, &raw_openwire);
    else if (choice < 9)
        xa_play(&trip);
    else if (choice < 10)
        edge_send(&trip);
    else
        device_play(actor->role.device, &trip);
}

static void take_step_between_connections(struct actor *actor)
{
    const struct role *role = &actor->role;
    enum transport transport = (enum transport)roll(&actor->dice, role->transports);
    if (makes_trips(role) && !chance(actor, 4))
        make_trip(actor);
    else if (chance(actor, 8))
        slow_subscribe(role->stage, role->number, transport != VM, &actor->dice);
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
    int steps = makes_trips(role) ? STEPS_WITH_TRIPS : STEPS;
    for (; actor->steps < steps && !oracle_violation(); actor->steps++)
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
    if (role->device && !oracle_violation())
        device_drain(role->device);
    leave(actor);
}
