/*
 * The destinations that one connection has sent to, pinned, so that sending there again needs no
 * parsing, no check of rights and no broker-wide lock. Guarded by the connection's lock. Zero is
 * empty.
 */
#ifndef MR_BROKER_CONNECTION_TARGETS_H
#define MR_BROKER_CONNECTION_TARGETS_H

#include "broker/queue/queue.h"

struct mr_conn;

enum {
    MR_MAX_COMPOSITE = 128
};

#define mr_composite_too_long()                                                                    \
    mr_fail(MR_ELIMIT, "a composite destination can list at most %d names", MR_MAX_COMPOSITE)

struct mr_targets {
    struct mr_destination *latest;
    struct mr_text latest_name;
    struct mr_map by_name;
    size_t made; /* destinations that the connection's sends have made, by their weight */
};

/* The open target of that name, or NULL. The latest one is found without a hash. */
static inline struct mr_destination *mr_targets_find(struct mr_targets *targets,
                                                     struct mr_text name)
{
    if (!targets->latest || !mr_text_equal(name, targets->latest_name)) {
        targets->latest = mr_map_get(&targets->by_name, name);
        if (targets->latest)
            targets->latest_name = mr_destination_name(targets->latest);
    }
    if (targets->latest && mr_destination_is_closed(targets->latest))
        targets->latest = NULL;
    return targets->latest;
}

/* Finds or makes the destination of one name. It stays pinned until mr_targets_forget. */
mr_status mr_targets_resolve(struct mr_conn *conn, struct mr_text text,
                             struct mr_destination **out);

/* The same for a send's names, each destination once. Those of earlier calls may be unpinned. */
mr_status mr_targets_resolve_all(struct mr_conn *conn, struct mr_text names,
                                 struct mr_destination *to[MR_MAX_COMPOSITE], size_t *count);

void mr_targets_forget(struct mr_targets *targets);

/* Keeps a connection that invents names from pinning them all. Call between sends. */
void mr_targets_trim(struct mr_targets *targets);

#endif
