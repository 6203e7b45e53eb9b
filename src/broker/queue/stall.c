/*
 * Subscriptions whose transport was full wait in their sink's line. So making room costs nothing
 * for the connection's other subscriptions, and those that have waited longest go first.
 */
#include "broker/queue/direct.h"

enum {
    RESUMED_AT_ONCE = 256
};

void mr_subscription_stall_locked(struct mr_subscription *subscription, unsigned resumes)
{
    struct mr_sink *sink = subscription->sink;
    pthread_mutex_lock(&sink->lock);
    if (sink->resumes == resumes) {
        subscription->stalled = true;
        mr_list_remove(&subscription->stalled_node);
        mr_list_append(&sink->stalled, &subscription->stalled_node);
    }
    pthread_mutex_unlock(&sink->lock);
}

void mr_subscription_end_stall_locked(struct mr_subscription *subscription)
{
    if (!subscription->stalled)
        return;
    subscription->stalled = false;
    pthread_mutex_lock(&subscription->sink->lock);
    mr_list_remove(&subscription->stalled_node);
    pthread_mutex_unlock(&subscription->sink->lock);
}

void mr_subscription_resume(struct mr_subscription *subscription)
{
    mr_subscription_lock(subscription);
    mr_subscription_end_stall_locked(subscription);
    mr_subscription_feed_locked(subscription);
    pthread_mutex_unlock(&subscription->lock);
}

static struct mr_subscription *next_to_resume(struct mr_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    struct mr_subscription *next =
        mr_list_first(&sink->resuming, struct mr_subscription, stalled_node);
    pthread_mutex_unlock(&sink->lock);
    return next;
}

void mr_sink_resume_some(struct mr_sink *sink)
{
    int resumed = 0;
    for (struct mr_subscription *next; (next = next_to_resume(sink));) {
        if (resumed++ == RESUMED_AT_ONCE) {
            mr_lane_wake(&sink->lane, MR_WAKE_POOL);
            return;
        }
        mr_subscription_resume(next);
    }
}

void mr_sink_resume(struct mr_sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    sink->resumes++;
    mr_list_take_all(&sink->resuming, &sink->stalled);
    pthread_mutex_unlock(&sink->lock);
    mr_sink_resume_some(sink);
}
