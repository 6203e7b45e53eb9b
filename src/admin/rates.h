/* Messages a second, from the counts in successive reports. Thread-safe. */
#ifndef MR_ADMIN_RATES_H
#define MR_ADMIN_RATES_H

#include <jansson.h>
#include <pthread.h>

#include "admin/admin.h"

struct mr_rate_sample {
    int64_t time;   /* on the steady clock */
    json_t *counts; /* an array of them for each item; NULL at the start */
};

/* For one part of the report. */
struct mr_rate_meter {
    pthread_mutex_t lock;
    /* Guarded by lock. */
    struct mr_rate_sample older, newer;
    int64_t ready_at; /* until then, the window is too short to mean anything */
};

struct mr_rates {
    struct mr_rate_meter broker, destinations;
};

void mr_rates_init(struct mr_rates *rates, int64_t now);
void mr_rates_free(struct mr_rates *rates);

/* mr_report_take, with rates. After a time without reports, it waits a moment to measure them. */
mr_status mr_rates_take_report(struct mr_rates *rates, const struct mr_admin_subject *subject,
                               const char *part, json_t **out);

/* Gives an item, or each of an array, its rates and its rateWindow. False if memory ran out. */
bool mr_rate_meter_read(struct mr_rate_meter *meter, json_t *items, int64_t now);

/* 0 if a reading at that time is good, or else the ms to wait for one that is. */
int64_t mr_rate_meter_delay(struct mr_rate_meter *meter, int64_t now);

#endif
