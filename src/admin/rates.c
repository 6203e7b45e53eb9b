/*
 * Counts are sampled only when someone asks, so an idle broker stays idle. A rate is the average
 * since an earlier request, and two samples are kept so that this is at least a second ago however
 * many people are watching.
 */
#include "admin/rates.h"

#include "base/buffer.h"

enum {
    LEAST_WINDOW = 1000
};

static const struct {
    const char *count, *rate;
} figures[] = {{"enqueued", "enqueueRate"}, {"consumed", "consumeRate"}};

void mr_rates_init(struct mr_rates *rates, int64_t now)
{
    *rates = (struct mr_rates){.older.time = now, .newer.time = now};
    pthread_mutex_init(&rates->lock, NULL);
}

void mr_rates_free(struct mr_rates *rates)
{
    json_decref(rates->older.counts);
    json_decref(rates->newer.counts);
    pthread_mutex_destroy(&rates->lock);
}

/* A durable subscription has its topic's name, so the key holds all three. */
static bool write_key(struct mr_buffer *key, const json_t *destination)
{
    static const char *const parts[] = {"name", "clientId", "durableName"};
    key->size = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const char *part = json_string_value(json_object_get(destination, parts[i]));
        mr_buffer_printf(key, "%s\n", part ? part : "");
    }
    return !key->failed;
}

/* Also appends the present counts to `after`, unless that is NULL. */
static bool add_to(json_t *destination, const json_t *before, json_t *after, int64_t window)
{
    int failed = json_object_set_new(destination, "rateWindow", json_integer(window));
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++) {
        json_int_t count = json_integer_value(json_object_get(destination, figures[i].count));
        json_int_t earlier = json_integer_value(json_array_get(before, i));
        json_int_t gain = count >= earlier ? count - earlier : count; /* it was made anew */
        json_int_t tenths = window > 0 ? (json_int_t)((double)gain * 10000 / (double)window) : 0;
        failed |= json_object_set_new(destination, figures[i].rate, json_real((double)tenths / 10));
        if (after)
            failed |= json_array_append_new(after, json_integer(count));
    }
    return !failed;
}

bool mr_rates_add(struct mr_rates *rates, json_t *destinations, int64_t now)
{
    pthread_mutex_lock(&rates->lock);
    bool sampling = now - rates->newer.time >= LEAST_WINDOW;
    if (sampling) {
        json_decref(rates->older.counts);
        rates->older = rates->newer;
        rates->newer = (struct mr_rate_sample){now, json_object()};
    }
    struct mr_buffer key = {0};
    bool added = true;
    for (size_t i = 0; added && i < json_array_size(destinations); i++) {
        json_t *destination = json_array_get(destinations, i);
        added =
            write_key(&key, destination) &&
            (!sampling || json_object_set_new(rates->newer.counts, key.data, json_array()) == 0) &&
            add_to(destination, json_object_get(rates->older.counts, key.data),
                   sampling ? json_object_get(rates->newer.counts, key.data) : NULL,
                   now - rates->older.time);
    }
    pthread_mutex_unlock(&rates->lock);
    mr_buffer_free(&key);
    return added;
}
