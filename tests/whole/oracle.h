/*
 * The model: what has been promised about each message, and so what may be delivered and what must.
 *
 * The broker's lives are numbered, and the number changes as a restart begins and as it ends. A
 * connection is steady while the life that it was made in lasts, and then all is certain. After
 * that only what the broker confirmed is.
 *
 * Every call is thread-safe. The first violation is kept, for the test's thread to report.
 */
#ifndef TESTS_WHOLE_ORACLE_H
#define TESTS_WHOLE_ORACLE_H

#include <stdbool.h>
#include <stddef.h>

enum {
    ACTORS = 4
};

/* Each actor consumes from the shared queue, its durable subscription to the topic, and its queue.
 */
enum target {
    SHARED,
    TOPIC,
    OWN, /* plus the actor's number */
    TARGETS = OWN + ACTORS
};

/* One connection of one actor. */
struct visit {
    int actor;
    unsigned life;
    bool fails_over;
};

enum fate {
    STAGED, /* in an open transaction */
    POSTED, /* on its way, with no confirmation yet */
    CONFIRMED,
    CANCELLED
};

enum settling {
    RETURNING, /* say this before the call that gives it back */
    CONSUMING, /* say this before the call that consumes it */
    REFUSED,   /* that call has failed for certain */
    CONSUMED   /* the broker has confirmed that */
};

unsigned oracle_life(void);
void oracle_next_life(void);
bool oracle_is_steady(const struct visit *visit);

/* Returns the number of a message that is about to be sent. */
int oracle_send(const struct visit *visit, int target, bool persistent, enum fate fate);
void oracle_decide(const struct visit *visit, int number, enum fate fate);

/* A new consumer must be given the target's messages in order. */
void oracle_subscribe(const struct visit *visit, int target);

void oracle_deliver(const struct visit *visit, int target, int number, bool in_order);
void oracle_settle(const struct visit *visit, int number, enum settling settling);

/* The connection has closed; `confirmed` unless it reported that the outcome is unknown. */
void oracle_leave(const struct visit *visit, bool confirmed);

/* Once all is drained: looks for losses, and returns how many messages were consumed. */
size_t oracle_conclude(void);

__attribute__((format(printf, 1, 2))) void oracle_object(const char *format, ...);

/* NULL if there has been none. */
const char *oracle_violation(void);

/* Call before any thread starts. */
void oracle_reset(void);

#endif
