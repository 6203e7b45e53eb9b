/* The broker that the actors share: it has a store, and keeps its ports over restarts. */
#ifndef TESTS_WHOLE_STAGE_H
#define TESTS_WHOLE_STAGE_H

#include <millrace.h>
#include <pthread.h>

#include "whole/oracle.h"

#define STAGE_NAME  "stage"
#define SLOW_TOPICS "/topic/slow." /* these have a small pendingLimit */

enum {
    STEPS_PER_RESTART = 300,
    PATIENCE_MS = 60000 /* only there to end a hang */
};

enum listener {
    STOMP_LISTENER,
    OPENWIRE_LISTENER,
    MQTT_LISTENER,
    WEBSOCKET_LISTENER,
    LISTENERS
};

struct stage {
    char *folder;
    int ports[LISTENERS], port_holders[LISTENERS];
    mr_settings *settings;
    pthread_mutex_t lock; /* held throughout a restart */
    mr_broker *broker;    /* guarded by lock */
};

/* What an actor brings to a spell on a socket of its own, when it has no other connection. */
struct trip {
    struct stage *stage;
    int actor;
    unsigned *dice;
    int target; /* to consume from */
    int steps;
    bool may_restart;
};

/* Whether this build has the listener. */
bool stage_has(enum listener listener);

/* These two assert, so they are for the test's thread. */
void stage_open(struct stage *stage);
void stage_close(struct stage *stage);

/* Waits for the end of any restart, and returns the broker's life. */
unsigned stage_await(struct stage *stage);

/* Stops the broker under its clients' feet, and starts it again. */
void stage_restart(struct stage *stage);

/*
 * One time in `one_in`, if the trip allows it, begins a restart on a thread for the caller to join.
 */
bool stage_restart_by_chance(const struct trip *trip, int one_in, pthread_t *thread);

/* Waits until the broker has noticed that the actor's connection was cut. */
void stage_await_departure(const struct visit *visit);

/* The halves of a restart, for when nobody is playing. The broker may be given another folder. */
void stage_stop(struct stage *stage);
mr_status stage_start(struct stage *stage, const char *folder);

/* Each changes the running broker, as the dice say. */
void stage_resize_pool(struct stage *stage, unsigned *dice);
void stage_change_destinations(struct stage *stage, unsigned *dice);

const char *target_name(int target);

/* From 0 to `sides` - 1. */
int roll(unsigned *dice, int sides);

#endif
