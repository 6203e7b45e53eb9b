/*
 * Bridges carry messages between this broker and others. Each has a thread, the broker's own link,
 * and a client's link to the far side. This is the set of them that one active broker runs.
 */
#ifndef MR_BRIDGE_BRIDGES_H
#define MR_BRIDGE_BRIDGES_H

#include "base/error.h"
#include "broker/core.h"

struct mr_bridges;

enum mr_bridge_state {
    MR_BRIDGE_CONNECTING,
    MR_BRIDGE_RUNNING,
    MR_BRIDGE_BLOCKED,   /* connected, but some messages do not cross */
    MR_BRIDGE_UNATTENDED /* no bridge, but a client id whose durable subscriptions nothing drains */
};

struct mr_bridge_report {
    const char *name, *remote; /* the second has no password */
    enum mr_bridge_state state;
    bool exactly_once; /* as of the latest connection */
    uint64_t backlog;  /* messages here that are still to be pushed */
    uint64_t in_flight, pushed, pulled;
    int64_t last_transfer, last_error_at; /* by the wall clock; 0: never */
    char last_error[MR_ERROR_SIZE];
};

/* All that can be found wrong with the settings' bridges without dialling. */
mr_status mr_bridges_check(const mr_settings *settings);

/* An empty set, or NULL without memory. */
struct mr_bridges *mr_bridges_create(void);

/*
 * Runs the settings' bridges on the core, and leaves alone those that have not changed. On return
 * the topics that they push are being collected. NULL for both stops them all. Calls must not
 * overlap, and they wait for threads.
 */
mr_status mr_bridges_configure(struct mr_bridges *bridges, struct mr_core *core,
                               const mr_settings *settings);

/* The running bridges, and then what is unattended. The visitor runs under the set's lock. */
mr_status mr_bridges_each(struct mr_bridges *bridges,
                          void (*visit)(const struct mr_bridge_report *, void *), void *context);

/* For a set that runs none. Takes NULL too. */
void mr_bridges_destroy(struct mr_bridges *bridges);

#endif
