/*
 * Counts are sampled only when someone asks, so an idle broker stays idle. A rate is the average
 * since an earlier request, and two samples are kept so that this is at least a second ago however
 * many people are watching. If nobody has asked lately, a short measurement is made on the spot.
 */
#include "admin/rates.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/map.h"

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

enum {
    FIGURES = sizeof figures / sizeof *figures
};

struct counts {
    uint64_t key;
    json_int_t of[FIGURES];
};

static void init_meter(struct mr_rate_meter *meter, int64_t now)
{
    *meter = (struct mr_rate_meter){.older.time = now, .newer.time = now};
    pthread_mutex_init(&meter->lock, NULL);
}

static void free_meter(struct mr_rate_meter *meter)
{
    mr_buffer_free(&meter->older.counts);
    mr_buffer_free(&meter->newer.counts);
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

/* A durable subscription has its topic's name, so the key is a hash of all three. */
static uint64_t key_of(const json_t *item)
{
    static const char *const parts[] = {"name", "clientId", "durableName"};
    uint64_t hashes[sizeof parts / sizeof *parts];
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        const char *part = json_string_value(json_object_get(item, parts[i]));
        hashes[i] = mr_hash(mr_text_of(part ? part : ""));
    }
    return mr_hash((struct mr_text){(const char *)hashes, sizeof hashes});
}

static int compare_keys(const void *left, const void *right)
{
    const struct counts *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static const struct counts *find_counts(const struct mr_buffer *all, const struct counts *wanted)
{
    size_t count = mr_buffer_count(all, struct counts);
    return count ? bsearch(wanted, all->data, count, sizeof *wanted, compare_keys) : NULL;
}

void mr_rate_meter_begin(struct mr_rate_meter *meter, int64_t now)
{
    pthread_mutex_lock(&meter->lock);
    int64_t gap = now - meter->newer.time;
    meter->now = now;
    meter->is_sampling = gap >= LEAST_WINDOW;
    if (meter->is_sampling) {
        mr_buffer_free(&meter->older.counts);
        meter->older = meter->newer;
        meter->newer = (struct mr_rate_sample){.time = now};
    }
    if (gap > LONGEST_GAP) {
        mr_buffer_free(&meter->older.counts);
        meter->older.time = now;
        meter->ready_at = now + FIRST_WINDOW;
    }
}

bool mr_rate_meter_read_locked(struct mr_rate_meter *meter, json_t *item)
{
    struct counts counts = {.key = key_of(item)};
    /* After a gap there is only one sample, which then stands for both. */
    bool is_single = meter->older.time == meter->newer.time;
    int64_t window = meter->now - meter->older.time;
    const struct counts *before =
        window > 0 ? find_counts(is_single ? &meter->newer.counts : &meter->older.counts, &counts)
                   : NULL;
    int failed = json_object_set_new(item, "rateWindow", json_integer(window));
    for (size_t i = 0; i < FIGURES; i++) {
        const json_t *figure = json_object_get(item, figures[i].count);
        json_int_t count = counts.of[i] = json_integer_value(figure);
        json_int_t earlier = before ? before->of[i] : 0;
        json_int_t gain = count >= earlier ? count - earlier : count; /* it was made anew */
        json_int_t tenths = window > 0 ? (json_int_t)((double)gain * 10000 / (double)window) : 0;
        if (figure)
            failed |= json_object_set_new(item, figures[i].rate, json_real((double)tenths / 10));
    }
    return !failed &&
           (!meter->is_sampling || mr_buffer_append(&meter->newer.counts, &counts, sizeof counts));
}

void mr_rate_meter_end(struct mr_rate_meter *meter)
{
    struct mr_buffer *counts = &meter->newer.counts;
    if (meter->is_sampling && counts->size > 0) {
        mr_buffer_shrink(counts);
        qsort(counts->data, mr_buffer_count(counts, struct counts), sizeof(struct counts),
              compare_keys);
    }
    pthread_mutex_unlock(&meter->lock);
}

int64_t mr_rate_meter_delay_locked(const struct mr_rate_meter *meter)
{
    return meter->ready_at > meter->now ? meter->ready_at - meter->now : 0;
}
