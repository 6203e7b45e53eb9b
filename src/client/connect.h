/* Makes a connection over any link. Whoever knows the URI's scheme calls this. */
#ifndef MR_CLIENT_CONNECT_H
#define MR_CLIENT_CONNECT_H

#include <millrace/client.h>

#include "exec/timers.h"
#include "message/link.h"
#include "settings/settings.h"

/* Everything is borrowed for the length of the call, except where it says otherwise. */
struct mr_connection_parts {
    struct mr_hello hello;             /* the client sets obeys_pauses itself */
    enum mr_switch dispatch_async;     /* hop 2: each consumer's default */
    enum mr_switch optimized_dispatch; /* hop 3 is removed */
    int64_t inline_budget;             /* microseconds */
    bool repeats_sends;      /* after a reconnect, the link repeats what went unanswered */
    int64_t prefetch;        /* each consumer's default, or MR_DEFAULT_PREFETCH */
    int64_t request_timeout; /* for the link's answers after the login; 0: none */
    /* An embedded broker's, valid until on_gone. NULL: the connection starts its own if need be. */
    struct mr_timers *timers;

    /* Called once. The client then submits MR_REQUEST_CONNECT and waits for the answer. */
    mr_status (*open_link)(void *context, const struct mr_link_events *events, void *events_context,
                           struct mr_link **out);
    /*
     * Runs exactly once, also when mr_connection_open fails, after the link is closed. It may wait,
     * as to stop a broker: it runs with no lock held, on the thread that called open or close, or,
     * after a close inside a callback, on a thread that is neither the broker's nor the link's.
     * May be NULL.
     */
    void (*on_gone)(void *context);
    void *context; /* for both; valid until on_gone */
};

mr_status mr_connection_open(const struct mr_connection_parts *parts, mr_connection **out);

/* Keeps a connection's memory past its close, after which mr_connection_drain gives MR_ECLOSED. */
mr_connection *mr_connection_retain(mr_connection *connection);
void mr_connection_release(mr_connection *connection);

#endif
