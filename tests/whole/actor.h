/* One application that does random things, and tells the oracle of each. */
#ifndef TESTS_WHOLE_ACTOR_H
#define TESTS_WHOLE_ACTOR_H

#include "whole/device.h"

enum transport {
    VM,
    STOMP,
    FAILOVER,
    TRANSPORTS
};

struct role {
    struct stage *stage;
    int number;
    unsigned seed;
    int transports; /* it uses those below this, and makes trips unless that leaves only VM */
    struct device *device; /* or NULL */
};

/* Makes its durable subscription. */
void actor_prepare(const struct role *role);

/* A thread's main; takes a struct role. */
void *actor_play(void *role);

/* Leaves a persistent message in each target. */
void actor_stock(const struct role *role);

/* Consumes all that is left for it. Nobody else may be playing. */
void actor_drain(const struct role *role);

#endif
