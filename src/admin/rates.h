/* Messages a second, from the counts in successive reports. Thread-safe. */
#ifndef MR_ADMIN_RATES_H
#define MR_ADMIN_RATES_H

#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct mr_rate_sample {
    int64_t time;   /* on the steady clock */
    json_t *counts; /* [enqueued, consumed] by destination; NULL at the start */
};

struct mr_rates {
    pthread_mutex_t lock;
    struct mr_rate_sample older, newer; /* guarded by lock */
};

void mr_rates_init(struct mr_rates *rates, int64_t now);
void mr_rates_free(struct mr_rates *rates);

/* Gives each destination of a report its enqueueRate, consumeRate and rateWindow. */
bool mr_rates_add(struct mr_rates *rates, json_t *destinations, int64_t now);

#endif
