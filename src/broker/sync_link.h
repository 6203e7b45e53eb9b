/* A link with one subscription, for the broker's own clients. Its caller waits for each answer. */
#ifndef MR_BROKER_SYNC_LINK_H
#define MR_BROKER_SYNC_LINK_H

#include <pthread.h>

#include "base/error.h"
#include "broker/core.h"

enum {
    MR_SYNC_SUBSCRIPTION = 1
};

struct mr_sync_link {
    int64_t timeout; /* for each answer, or -1. The caller sets it, and zeroes the rest */
    struct mr_link *link;
    pthread_mutex_t lock;   /* innermost; guards the rest */
    pthread_cond_t changed; /* with lock: `answered` was set */
    bool answered;
    struct mr_error error; /* the first failure, which fails every later request too */
    size_t wanted;
    struct mr_buffer deliveries; /* of struct mr_delivery, retained; readable after MR_OK */
};

/*
 * Logs in, subscribes to a queue that exists, and waits for as many deliveries as the prefetch.
 * With no options it only logs in. Close the link even if this fails.
 */
mr_status mr_sync_link_open(struct mr_sync_link *self, struct mr_core *core,
                            const struct mr_link_origin *origin, const char *user,
                            const struct mr_subscribe_options *options);

/* Waits for the confirmation or, if any are `wanted`, for that many new deliveries or an `end`. */
mr_status mr_sync_link_ask(struct mr_sync_link *self, struct mr_request request, size_t wanted);

void mr_sync_link_close(struct mr_sync_link *self);

#endif
