/* What the files of an actor share. */
#ifndef TESTS_WHOLE_ACTOR_STATE_H
#define TESTS_WHOLE_ACTOR_STATE_H

#include <stdatomic.h>

#include "whole/actor.h"
#include "whole/body.h"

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
    int steps; /* that it has taken */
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

static inline bool succeeded(struct actor *actor, mr_status status, const char *call)
{
    if (status != MR_OK && oracle_is_steady(&actor->visit))
        oracle_object("actor %d: %s gave %s: %s", actor->role.number, call, mr_status_name(status),
                      mr_last_error());
    return status == MR_OK;
}

#define TRY(call) succeeded(actor, (call), #call)

static inline bool chance(struct actor *actor, int one_in)
{
    return roll(&actor->dice, one_in) == 0;
}

/* ---- actor_send.c */

enum confirmation {
    IF_PERSISTENT,
    AWAITED,
    LATER
};

/* Several numbers make it a composite send. */
bool send_numbers(struct actor *actor, struct numbers numbers, size_t size, bool persistent,
                  enum confirmation confirmation);
void send_one(struct actor *actor, int target, bool persistent);
void send_some(struct actor *actor);
void check_completions(struct actor *actor, const char *after);

/* ---- actor_consume.c */

void subscribe(struct source *source);
void toggle_consumer(struct actor *actor);
void toggle_pause(struct actor *actor);

/* Returns the last message's number, or 0 if none came. */
int receive(struct source *source, int64_t timeout, size_t most);
void receive_some(struct actor *actor);

void settle_some(struct actor *actor);
void decide_staged(struct actor *actor, enum fate fate);
void end_transaction(struct actor *actor, bool commits);

/* Precedes any close that ends the consumer. */
void give_back(struct source *source);

#endif
