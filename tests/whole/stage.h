/* The broker that the actors share: it has a store, and keeps its port over restarts. */
#ifndef TESTS_WHOLE_STAGE_H
#define TESTS_WHOLE_STAGE_H

#include <millrace.h>
#include <pthread.h>

#define STAGE_NAME  "stage"
#define SLOW_TOPICS "/topic/slow." /* these have a small pendingLimit */

enum {
    PATIENCE_MS = 60000 /* only there to end a hang */
};

struct stage {
    char *folder;
    int port, port_holder;
    mr_settings *settings;
    pthread_mutex_t lock; /* held throughout a restart */
    mr_broker *broker;    /* guarded by lock */
};

/* These two assert, so they are for the test's thread. */
void stage_open(struct stage *stage);
void stage_close(struct stage *stage);

/* Waits for the end of any restart, and returns the broker's life. */
unsigned stage_await(struct stage *stage);

/* Stops the broker under its clients' feet, and starts it again. */
void stage_restart(struct stage *stage);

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
