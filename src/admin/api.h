/* What each path does. Nothing here knows of sockets: a route turns arguments into a reply. */
#ifndef MR_ADMIN_API_H
#define MR_ADMIN_API_H

#include "admin/admin.h"
#include "admin/download.h"
#include "admin/json.h"
#include "admin/rates.h"
#include "broker/messages.h"

struct mr_admin_call {
    const struct mr_admin_subject *subject;
    struct mr_rates *rates;
    const struct mr_admin_route *route;
    json_t *arguments;    /* an object: a POST's body, or a GET's query with each value a string */
    const char *user;     /* NULL if the broker has no users */
    struct mr_core *core; /* for a route that has MR_ADMIN_ROUTE_NEEDS_CORE */
    int code;             /* HTTP's; 200 unless the route changes it */
    struct mr_buffer reply;
    struct mr_writer writer;         /* of the rest of the reply, as that is sent */
    struct mr_attachment attachment; /* a body that goes into the reply as that is sent */
    struct mr_text large_body;       /* of the arguments: see struct mr_post */
    struct mr_operator by;           /* that user, until the route returns */
    int64_t next_body_limit; /* a route may let the connection's later requests be this large */

    /* The reply is sent once every hold is released. A job that the reply awaits has one. */
    atomic_int holds;
    void (*release)(struct mr_admin_call *call);
    mr_status (*conclude)(struct mr_admin_call *call); /* makes the reply then; may be NULL */
    struct mr_job_report job;
};

enum mr_admin_route_flag {
    MR_ADMIN_ROUTE_CHANGES = 1,    /* it takes a POST, and is logged */
    MR_ADMIN_ROUTE_NEEDS_CORE = 2, /* a standby refuses it */
    MR_ADMIN_ROUTE_OPEN = 4,       /* it needs no login and never waits, so the loop answers it */
    MR_ADMIN_ROUTE_DOWNLOAD = 8,   /* a browser saves the reply, and never shows it */
    MR_ADMIN_ROUTE_MESSAGES = 16,  /* it takes messages, so it must mind NULs and `large_body` */
    MR_ADMIN_ROUTE_LIST = 32,      /* its reply grows with the broker, so it waits for a turn */
    MR_ADMIN_ROUTE_PAGE = 64 /* its reply is large but has a limit, so it waits in another line */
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

/* For routes. */

/* Takes the value, which may be NULL for want of memory. */
mr_status mr_admin_reply(struct mr_admin_call *call, json_t *value);

/* Replies in JSON with the snapshot in the call's writer. A single list takes the query. */
mr_status mr_admin_reply_with_snapshot(struct mr_admin_call *call);

/* Reads the arguments as json_unpack would. `usage` shows what was expected. */
mr_status mr_admin_unpack(struct mr_admin_call *call, const char *usage, const char *format, ...);

/* Reads a number from 1 to `most`. Leaves *number as it is if there is no text. */
mr_status mr_admin_read_number(const char *name, const char *text, int64_t most, int64_t *number);

/* HTTP's code for a failure. */
int mr_admin_code_for(mr_status status);

#endif
