/*
 * Each body opens with a stamp, from which a receiver proves order and the two ends prove that
 * every message arrived once. The checks take constant space, and are cheap enough to be always on.
 */
#ifndef MR_BENCH_STAMP_H
#define MR_BENCH_STAMP_H

#include <inttypes.h>

#include "bench.h"

struct stamp {
    uint64_t flow;     /* one producer's messages to one destination */
    uint64_t sequence; /* within the flow, from 0 */
    int64_t due;       /* when it was meant to be sent */
};

/* A set of stamps, in any order. The checksum tells when a duplicate stands in for a loss. */
struct tally {
    int64_t count;
    uint64_t checksum;
};

static inline void tally_add(struct tally *tally, const struct stamp *stamp, int64_t copies)
{
    uint64_t mixed = (stamp->sequence ^ (stamp->flow << 40)) * UINT64_C(0x9e3779b97f4a7c15);
    tally->checksum += (mixed ^ (mixed >> 29)) * (uint64_t)copies;
    tally->count += copies;
}

static inline bool tally_check(const struct tally *owed, const struct tally *arrived)
{
    if (arrived->count < owed->count)
        return mr_bench_fail("%" PRId64 " of %" PRId64 " messages were lost",
                             owed->count - arrived->count, owed->count);
    if (arrived->count > owed->count || arrived->checksum != owed->checksum)
        return mr_bench_fail("the messages that arrived are not those sent: one came twice");
    return true;
}

/* `next` is one receiver's place in the flow. Only one that shares a queue may see gaps. */
static inline bool stamp_check_order(const struct stamp *stamp, uint64_t *next, bool shared)
{
    if (stamp->sequence < *next)
        return mr_bench_fail("message %" PRIu64
                             " was reordered or repeated: it came after %" PRIu64,
                             stamp->sequence, *next - 1);
    if (stamp->sequence > *next && !shared)
        return mr_bench_fail("message %" PRIu64 " was lost or reordered: %" PRIu64 " came instead",
                             *next, stamp->sequence);
    *next = stamp->sequence + 1;
    return true;
}

#endif
