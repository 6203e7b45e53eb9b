/* Messages a second, from the counts in successive reports. Thread-safe. */
#ifndef MR_ADMIN_RATES_H
#define MR_ADMIN_RATES_H

#include <jansson.h>
#include <pthread.h>
#include <stdint.h>

#include "base/buffer.h"

struct mr_rate_sample {
    int64_t time;            /* on the steady clock */
    struct mr_buffer counts; /* of each item, in the order of their keys */
};

/* For one part of the report. */
struct mr_rate_meter {
    pthread_mutex_t lock;
    /* Guarded by lock. */
    struct mr_rate_sample older, newer;
    bool is_sampling; /* the reading in hand fills `newer` */
    int64_t now;      /* of that reading */
    int64_t ready_at; /* until then, the window is too short to mean anything */
};

struct mr_rates {
    struct mr_rate_meter broker, destinations;
};

void mr_rates_init(struct mr_rates *rates, int64_t now);
void mr_rates_free(struct mr_rates *rates);

/* A reading holds the meter's lock from its beginning to its end, outside any of the broker's. */
void mr_rate_meter_begin(struct mr_rate_meter *meter, int64_t now);
void mr_rate_meter_end(struct mr_rate_meter *meter);

/* Gives an item of that reading its rates and its rateWindow. False if memory ran out. */
bool mr_rate_meter_read_locked(struct mr_rate_meter *meter, json_t *item);

/* 0 if that reading is good, or else the ms to wait for one that is. */
int64_t mr_rate_meter_delay_locked(const struct mr_rate_meter *meter);

#endif
