/* The vm connections of this process, which a broker's drain must reach. */
#ifndef MR_EMBED_DRAIN_H
#define MR_EMBED_DRAIN_H

#include <millrace/client.h>

#include "base/list.h"
#include "broker/core.h"

struct mr_local_connection {
    struct mr_list node; /* an empty list until it is added */
    const struct mr_core *core;
    mr_connection *connection;
};

void mr_local_connection_add(struct mr_local_connection *local);

/* Call before the connection's last reference goes, whether or not it was added. */
void mr_local_connection_remove(struct mr_local_connection *local);

#endif
