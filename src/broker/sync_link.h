/* A link for one request of the broker's own, whose caller waits for the answer. */
#ifndef MR_BROKER_SYNC_LINK_H
#define MR_BROKER_SYNC_LINK_H

#include "broker/core.h"

/* Opens a link, logs in, makes the request and closes the link. Not for a subscription. */
mr_status mr_sync_link_request(struct mr_core *core, const struct mr_link_origin *origin,
                               struct mr_request request);

#endif
