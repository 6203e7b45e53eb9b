/*
 * Counts are sampled only when someone asks, so an idle broker stays idle. A rate is the average
 * since an earlier request, and two samples are kept so that this is at least a second ago however
 * many people are watching. If nobody has asked lately, a short measurement is made on the spot.
 */
#include "admin/rates.h"

#include "admin/report.h"
#include "base/clock.h"
#include "base/error.h"

enum {
    LEAST_WINDOW = 1000,
    LONGEST_GAP = 3000,
    FIRST_WINDOW = 250
};

static const struct {
    const char *count, *rate;
} figures[] = {{"enqueued", "enqueueRate"},
               {"consumed", "consumeRate"},
               {"deliveredInline", "inlineRate"},
               {"deliveredPooled", "pooledRate"}};

static void init_meter(struct mr_rate_meter *meter, int64_t now)
{
    *meter = (struct mr_rate_meter){.older.time = now, .newer.time = now};
    pthread_mutex_init(&meter->lock, NULL);
}

static void free_meter(struct mr_rate_meter *meter)
{
    json_decref(meter->older.counts);
    json_decref(meter->newer.counts);
    pthread_mutex_destroy(&meter->lock);
}

void mr_rates_init(struct mr_rates *rates, int64_t now)
{
    init_meter(&rates->broker, now);
    init_meter(&rates->destinations, now);
}

void mr_rates_free(struct mr_rates *rates)
{
    free_meter(&rates->broker);
    free_meter(&rates->destinations);
}

/* A durable subscription has its topic's name, so the key holds all three. */
static bool write_key(struct mr_buffer *key, const json_t *item)
{
    static const char *const parts[] = {"name", "clientId", "durableName"};
    key->size = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const char *part = json_string_value(json_object_get(item, parts[i]));
        mr_buffer_printf(key, "%zu:%s", part ? strlen(part) : 0, part ? part : "");
    }
    return !key->failed;
}

/* Also appends the present counts to `after`, unless that is NULL. */
static bool add_to(json_t *item, const json_t *before, json_t *after, int64_t window)
{
    int failed = json_object_set_new(item, "rateWindow", json_integer(window));
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++) {
        const json_t *figure = json_object_get(item, figures[i].count);
        json_int_t count = json_integer_value(figure);
        json_int_t earlier = json_integer_value(json_array_get(before, i));
        json_int_t gain = count >= earlier ? count - earlier : count; /* it was made anew */
        json_int_t tenths = window > 0 ? (json_int_t)((double)gain * 10000 / (double)window) : 0;
        if (figure)
            failed |= json_object_set_new(item, figures[i].rate, json_real((double)tenths / 10));
        if (after)
            failed |= json_array_append_new(after, json_integer(count));
    }
    return !failed;
}

bool mr_rate_meter_read(struct mr_rate_meter *meter, json_t *items, int64_t now)
{
    pthread_mutex_lock(&meter->lock);
    int64_t gap = now - meter->newer.time;
    bool sampling = gap >= LEAST_WINDOW;
    if (sampling) {
        json_decref(meter->older.counts);
        meter->older = meter->newer;
        meter->newer = (struct mr_rate_sample){now, json_object()};
    }
    if (gap > LONGEST_GAP) {
        json_decref(meter->older.counts);
        meter->older = (struct mr_rate_sample){now, json_incref(meter->newer.counts)};
        meter->ready_at = now + FIRST_WINDOW;
    }

    struct mr_buffer key = {0};
    bool added = true;
    size_t count = json_is_array(items) ? json_array_size(items) : 1;
    for (size_t i = 0; added && i < count; i++) {
        json_t *item = json_is_array(items) ? json_array_get(items, i) : items;
        added =
            write_key(&key, item) &&
            (!sampling || json_object_set_new(meter->newer.counts, key.data, json_array()) == 0) &&
            add_to(item, json_object_get(meter->older.counts, key.data),
                   sampling ? json_object_get(meter->newer.counts, key.data) : NULL,
                   now - meter->older.time);
    }
    pthread_mutex_unlock(&meter->lock);
    mr_buffer_free(&key);
    return added;
}

int64_t mr_rate_meter_delay(struct mr_rate_meter *meter, int64_t now)
{
    pthread_mutex_lock(&meter->lock);
    int64_t delay = meter->ready_at - now;
    pthread_mutex_unlock(&meter->lock);
    return delay > 0 ? delay : 0;
}

/* Raises *delay to how long to wait for a report with good rates. */
static mr_status take_once(struct mr_rates *rates, const struct mr_admin_subject *subject,
                           const char *part, json_t **out, int64_t *delay)
{
    mr_status status = mr_report_take(subject, part, out);
    if (status != MR_OK)
        return status;
    int64_t now = mr_steady_ms();
    const struct {
        struct mr_rate_meter *meter;
        json_t *items;
    } parts[] = {{&rates->broker, json_object_get(*out, "broker")},
                 {&rates->destinations, json_object_get(*out, "destinations")}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (!parts[i].items)
            continue;
        if (!mr_rate_meter_read(parts[i].meter, parts[i].items, now)) {
            json_decref(*out);
            return mr_out_of_memory();
        }
        int64_t wanted = mr_rate_meter_delay(parts[i].meter, now);
        *delay = wanted > *delay ? wanted : *delay;
    }
    return MR_OK;
}

mr_status mr_rates_take_report(struct mr_rates *rates, const struct mr_admin_subject *subject,
                               const char *part, json_t **out)
{
    int64_t delay = 0;
    mr_status status = take_once(rates, subject, part, out, &delay);
    if (status != MR_OK || delay == 0)
        return status;
    json_decref(*out);
    struct timespec wait = mr_timespec_of(delay);
    nanosleep(&wait, NULL); /* a signal only shortens the window */
    return take_once(rates, subject, part, out, &delay);
}
