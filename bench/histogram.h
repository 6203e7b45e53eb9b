/* Counts times in 128 buckets for each power of two, so a percentile is right to within 0.4 %. */
#ifndef MR_BENCH_HISTOGRAM_H
#define MR_BENCH_HISTOGRAM_H

#include <math.h>
#include <stdint.h>

enum {
    HISTOGRAM_BITS = 7,
    HISTOGRAM_STEPS = 1 << HISTOGRAM_BITS,
    HISTOGRAM_BUCKETS = (64 - HISTOGRAM_BITS) * HISTOGRAM_STEPS
};

struct histogram {
    uint64_t total;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, int64_t time)
{
    uint64_t value = time > 0 ? (uint64_t)time : 0;
    uint64_t shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value | HISTOGRAM_STEPS);
    histogram->buckets[shift * HISTOGRAM_STEPS + (value >> shift)]++;
    histogram->total++;
}

/* The middle of the bucket that holds the given share of the times; NAN if there are none. */
static inline double histogram_percentile(const struct histogram *histogram, double share)
{
    uint64_t seen = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen > 0 && (double)seen >= share * (double)histogram->total) {
            int shift = i < HISTOGRAM_STEPS ? 0 : i / HISTOGRAM_STEPS - 1;
            return ldexp(i - shift * HISTOGRAM_STEPS + 0.5, shift) - 0.5;
        }
    }
    return NAN;
}

#endif
