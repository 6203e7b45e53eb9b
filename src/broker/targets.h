/*
 * The destinations that one peer has sent to, pinned, so that sending there again needs no parsing,
 * no check of rights and no broker-wide lock. Guarded by the peer's lock. Zero is empty.
 */
#ifndef MR_BROKER_TARGETS_H
#define MR_BROKER_TARGETS_H

#include "broker/destination.h"

struct mr_targets {
    struct mr_destination *latest;
    struct mr_map by_name;
};

/* Finds or makes the destination of one name. It stays pinned until mr_targets_forget. */
mr_status mr_targets_resolve(struct mr_peer *peer, struct mr_text name,
                             struct mr_destination **out);

void mr_targets_forget(struct mr_targets *targets);

/* Keeps a peer that invents names from pinning them all. Call between sends. */
void mr_targets_trim(struct mr_targets *targets);

#endif
