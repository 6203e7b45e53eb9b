/*
 * A peer's sends that wait for room. They wait in line by destination, so that a full queue holds
 * up neither another queue nor the acknowledgements that would empty it. No thread waits with
 * them: the peer's lane tries again. Everything here is guarded by the peer's lock.
 */
#ifndef MR_BROKER_STALL_H
#define MR_BROKER_STALL_H

#include "broker/room.h"

struct mr_transaction;
struct mr_stall;

struct mr_stalls {
    struct mr_map by_name;
    struct mr_list all;
    size_t sends, bytes;
    bool link_paused;
};

/* The stall that a message must wait in, behind earlier ones, or NULL. */
struct mr_stall *mr_stall_find(struct mr_peer *peer, const struct mr_payload *payload);

/* These take the payload whatever the result, and on success the work's token too. */
mr_status mr_stall_start(struct mr_work *work, struct mr_payload *payload,
                         struct mr_transaction *transaction, struct mr_destination *blocked,
                         const struct mr_obstacle *obstacle);
mr_status mr_stall_join(struct mr_work *work, struct mr_stall *stall, struct mr_payload *payload,
                        struct mr_transaction *transaction);

/* Sends what has room now, and fails what has waited for sendTimeout. Enlist the peer first. */
void mr_stalls_retry(struct mr_peer *peer);

/* Fails the sends of a transaction that is rolled back. */
void mr_stalls_cancel(struct mr_peer *peer, struct mr_transaction *transaction);

/*
 * For a peer that can no longer be answered. Its client knows that a send which awaits an answer
 * may be lost, so those are dropped; the others wait on for sendTimeout, unless the broker stops.
 */
void mr_stalls_orphan(struct mr_peer *peer);

#endif
