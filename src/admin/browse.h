/* Looks into a queue as any client would, so that a user's read rights hold here too. */
#ifndef MR_ADMIN_BROWSE_H
#define MR_ADMIN_BROWSE_H

#include <jansson.h>

#include "broker/core.h"

struct mr_browse {
    const char *destination;
    const char *selector; /* or NULL */
    const char *user;     /* who has logged in; NULL if the broker has no users */
    int64_t limit;        /* of messages; at least 1 */
    int64_t body_limit;   /* of each body's bytes */
};

/* Gives an array of messages. It waits for the broker, so it is not for a network thread. */
mr_status mr_browse(struct mr_core *core, const struct mr_browse *browse, json_t **out);

#endif
