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

/* An actor's MQTT device and its sends through the edge count as actors with further numbers. */
enum {
    ACTORS = 4,
    SUBSCRIBERS = 2 * ACTORS, /* with the devices */
    SENDERS = 3 * ACTORS
};

/*
 * Each actor consumes from the shared queue, its durable subscription to the topic, and its queue.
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
    CONSUMED,  /* the broker has confirmed that */
    PREPARED,  /* a prepared XA branch has its acknowledgement */
    UNPREPARED /* say this before the call that rolls that branch back */
};

/* How a message was delivered. */
struct manner {
    bool in_order; /* the consumer reports its messages in the order that they came */
    bool marked;   /* as redelivered */
};

unsigned oracle_life(void);
void oracle_next_life(void);
bool oracle_is_steady(const struct visit *visit);

/* Returns the number of a message that is about to be sent. */
int oracle_send(const struct visit *visit, int target, bool persistent, enum fate fate);
void oracle_decide(const struct visit *visit, int number, enum fate fate);

/* A new consumer must be given the target's messages in order. */
void oracle_subscribe(const struct visit *visit, int target);

void oracle_deliver(const struct visit *visit, int target, int number, struct manner manner);
void oracle_settle(const struct visit *visit, int number, enum settling settling);

/* The connection has closed; `confirmed` unless it reported that the outcome is unknown. */
void oracle_leave(const struct visit *visit, bool confirmed);

/* What is not persistent and was sent so far may have been lost on its way to this subscriber. */
void oracle_excuse_transient(const struct visit *visit);

/* Once all is drained: looks for losses, and returns how many messages were consumed. */
size_t oracle_conclude(void);

__attribute__((format(printf, 1, 2))) void oracle_object(const char *format, ...);

/* NULL if there has been none. */
const char *oracle_violation(void);

/* Call before any thread starts, with the number of those that subscribe to the topic. */
void oracle_reset(int subscribers);

#endif
