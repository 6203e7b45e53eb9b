#include "support/latch.h"

#include <time.h>

enum {
    PATIENCE_SECONDS = 60
};

void latch_open(struct latch *latch)
{
    pthread_mutex_lock(&latch->lock);
    latch->count++;
    pthread_cond_broadcast(&latch->changed);
    pthread_mutex_unlock(&latch->lock);
}

long latch_count(struct latch *latch)
{
    pthread_mutex_lock(&latch->lock);
    long count = latch->count;
    pthread_mutex_unlock(&latch->lock);
    return count;
}

bool latch_wait_for(struct latch *latch, long count)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;

    pthread_mutex_lock(&latch->lock);
    int error = 0;
    while (latch->count < count && error == 0)
        error = pthread_cond_timedwait(&latch->changed, &latch->lock, &deadline);
    bool reached = latch->count >= count;
    pthread_mutex_unlock(&latch->lock);
    return reached;
}

bool latch_wait(struct latch *latch)
{
    return latch_wait_for(latch, 1);
}
