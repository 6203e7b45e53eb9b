/* Orders a test's threads without sleeping. A wait gives up, with false, only to end a hang. */
#ifndef TESTS_LATCH_H
#define TESTS_LATCH_H

#include <pthread.h>
#include <stdbool.h>

struct latch {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    long count; /* guarded by lock: how often it was opened */
};

#define LATCH_INIT                                                                                 \
    {                                                                                              \
        PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0                                     \
    }

void latch_open(struct latch *latch);
long latch_count(struct latch *latch);

/* Waits until it has been opened that many times. */
bool latch_wait_for(struct latch *latch, long count);
bool latch_wait(struct latch *latch);

#endif
