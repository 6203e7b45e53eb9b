/*
 * A subscription's unsettled deliveries, in tag order. Settling leaves a gap rather than moving
 * anything, and gaps are closed when the array would otherwise grow. Zero is an empty ledger.
 */
#ifndef MR_BROKER_LEDGER_H
#define MR_BROKER_LEDGER_H

#include "broker/backlog.h"

/* An entry that is out of its backlog, and that its destination counts as in flight. */
struct mr_loan {
    struct mr_entry entry;
    struct mr_destination *destination; /* NULL for what a browser was shown */
    uint64_t tag;
    int64_t deadline; /* of its lock, or MR_NEVER */
    bool received;    /* it does not count against the prefetch */
    bool extended;    /* its deadline may be out of tag order */
    bool gone;        /* a gap */
};

struct mr_ledger {
    struct mr_loan *loans;
    size_t begin, end, capacity;
    size_t count; /* without gaps */
    size_t held;  /* those of them that are not `received` */
};

/* Makes room for that many calls of mr_ledger_append. */
bool mr_ledger_reserve(struct mr_ledger *ledger, size_t extra);

/* The caller fills in a tag above all the others, and the rest. */
static inline struct mr_loan *mr_ledger_append(struct mr_ledger *ledger)
{
    ledger->count++;
    ledger->held++;
    return &ledger->loans[ledger->end++];
}

/* Puts back loans that were removed, as `received`. */
bool mr_ledger_restore(struct mr_ledger *ledger, const struct mr_loan *loans, size_t count);

/* The first loan with that tag or higher, or NULL. Pointers last until a reserve or restore. */
struct mr_loan *mr_ledger_from(const struct mr_ledger *ledger, uint64_t tag);

/* The one after `loan`, which may have been removed since, or NULL. */
struct mr_loan *mr_ledger_next(const struct mr_ledger *ledger, struct mr_loan *loan);

void mr_ledger_receive(struct mr_ledger *ledger, struct mr_loan *loan);
void mr_ledger_remove(struct mr_ledger *ledger, struct mr_loan *loan);
void mr_ledger_free(struct mr_ledger *ledger);

#endif
