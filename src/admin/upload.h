/*
 * libevent keeps a request in memory until all of it has come, so large requests take turns. The
 * others wait in their sockets. Only the listener's thread calls these functions.
 */
#ifndef MR_ADMIN_UPLOAD_H
#define MR_ADMIN_UPLOAD_H

#include <event2/bufferevent.h>

#include "admin/admin.h"
#include "base/list.h"

struct mr_uploads {
    const struct mr_admin_subject *subject;
    struct event *retry;
    struct mr_upload *current; /* whose turn it is, or NULL */
    struct mr_list waiting;
};

/* One connection's input. */
struct mr_upload {
    struct mr_uploads *uploads;
    struct bufferevent *stream;
    struct mr_list node; /* in `waiting`, while the stream is not read */
    size_t received;     /* for the next request */
    size_t body_limit;   /* 0 until a route has raised it */
    bool is_whole;       /* a request has come, and has no reply yet */
};

/* False if memory ran out. */
bool mr_uploads_init(struct mr_uploads *uploads, struct event_base *base,
                     const struct mr_admin_subject *subject);

/* Takes one that is all zero too. Call it once no connection is open. */
void mr_uploads_free(struct mr_uploads *uploads);

/* False if memory ran out. Close it even then. */
bool mr_upload_open(struct mr_upload *upload, struct mr_uploads *uploads,
                    struct bufferevent *stream);
void mr_upload_close(struct mr_upload *upload);

/* A request keeps its turn from when it is whole until it is answered. */
void mr_upload_set_whole(struct mr_upload *upload, bool is_whole);

#endif
