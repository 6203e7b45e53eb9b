/* How an operator's messages enter destinations: in batches, each of which is one atomic update. */
#ifndef MR_BROKER_DEPOSIT_H
#define MR_BROKER_DEPOSIT_H

#include "broker/messages.h"

enum {
    MR_DEPOSIT_RETRY_MS = 10 /* between asking for room, and asking again */
};

struct mr_deposit {
    struct mr_payload *payload; /* the only reference; NULL if there is nothing to place */
    struct mr_destination *to;  /* the caller keeps it alive */
    int64_t due;                /* by the steady clock, or 0 */
    bool returns;               /* it has been there before, so forwardTo has seen it already */
};

/* Opens one queue or topic that the operator may write to, and gives it pinned. */
mr_status mr_deposit_open(struct mr_shared *shared, const struct mr_operator *by, const char *name,
                          struct mr_destination **out);

/*
 * Addresses a draft to a destination. A dead letter stays one only in the dead-letter queue of its
 * origin: anywhere else it is work again, which must be able to fail anew.
 */
void mr_deposit_address(struct mr_shared *shared, struct mr_draft *draft,
                        const struct mr_destination *to);

/* How many of the first deposits there is room for now. If none, the limit says why. */
size_t mr_deposit_count_fitting(const struct mr_deposit *deposits, size_t count, bool is_move,
                                struct mr_limit *limit);

/*
 * Places the deposits and removes the rows of the claims on `from` that are taken, all or nothing,
 * and waits for the commit. `from` is NULL if there are no claims. Takes the payloads in any case.
 */
mr_status mr_deposit_commit(struct mr_shared *shared, struct mr_deposit *deposits,
                            struct mr_destination *from, const struct mr_claim *claims,
                            size_t count);

#endif
