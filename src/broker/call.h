/*
 * A call is a delivery whose listener the sending thread runs next, in an idle session that
 * acknowledges by itself. Nearly all end well before anyone has looked, so the loan is not written
 * in the ledger, nor charged, unless someone does.
 *
 * A flag of the consumer's stands for the loan meanwhile, and whoever clears it decides. The client
 * clears it to acknowledge. Anyone else who needs the ledger clears it first and writes the loan
 * down, and from then on it is a delivery like any other.
 */
#ifndef MR_BROKER_CALL_H
#define MR_BROKER_CALL_H

#include "broker/destination.h"

struct mr_subscription;

/*
 * A subscription's series of calls, of which all but the latest are consumed. Whatever lowers its
 * credit or adds to its ledger concludes the series first, so going on needs only the queue's lock.
 */
struct mr_call {
    struct mr_destination *queue; /* NULL: there is none. Changed under both locks */

    /* Guarded by the queue's lock. */
    uint64_t count; /* not yet in the queue's counts, nor in the subscription's tags */
    atomic_bool *unsettled;
    struct mr_payload *payload; /* whoever clears the flag has a reference to it */
    int64_t arrived;
};

/*
 * For a message that needs no commit and has no due time, of which the caller has the one
 * reference. Makes a call of it and takes that reference, if the queue's next consumer can have it
 * so. Otherwise it is still to be routed.
 */
bool mr_call_try(struct mr_destination *queue, struct mr_payload *payload);

/* Counts the series, and writes down the latest if it runs. Hold the queue's lock as well. */
void mr_call_conclude_locked(struct mr_subscription *subscription);

/* The same for each of the queue's consumers, so that its counts are whole. Hold only its lock. */
void mr_call_conclude_all_locked(struct mr_destination *queue);

/* Takes the subscription's lock, with its ledger complete. Hold no destination's lock. */
void mr_call_lock_ledger(struct mr_subscription *subscription);

#endif
