/* What each path does. Nothing here knows of sockets: a route turns arguments into a reply. */
#ifndef MR_ADMIN_API_H
#define MR_ADMIN_API_H

#include "admin/admin.h"
#include "admin/json.h"
#include "admin/rates.h"

struct mr_admin_call {
    const struct mr_admin_subject *subject;
    struct mr_rates *rates;
    const struct mr_admin_route *route;
    json_t *arguments;    /* an object: a POST's body, or a GET's query with each value a string */
    const char *user;     /* NULL if the broker has no users */
    struct mr_core *core; /* for a route that has MR_ADMIN_ROUTE_NEEDS_CORE */
    int code;             /* HTTP's; 200 unless the route changes it */
    struct mr_buffer reply;
};

enum mr_admin_route_flag {
    MR_ADMIN_ROUTE_CHANGES = 1,    /* it takes a POST, and is logged */
    MR_ADMIN_ROUTE_NEEDS_CORE = 2, /* a standby refuses it */
    MR_ADMIN_ROUTE_OPEN = 4 /* it needs no login and never waits, so the loop answers it itself */
};

struct mr_admin_route {
    const char *path;
    mr_status (*answer)(struct mr_admin_call *call);
    unsigned flags;
    const char *type;   /* of the reply; NULL is JSON */
    const void *detail; /* for `answer` */
};

/* NULL if there is none. */
const struct mr_admin_route *mr_admin_route_find(const char *path);

mr_status mr_admin_route_answer(struct mr_admin_call *call);

/* Looks into a queue as any client would, so that a user's read rights hold here too. */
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
