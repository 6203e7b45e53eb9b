/* STOMP 1.0, 1.1 and 1.2, as the rest of the library sees it: a server side and a client side. */
#ifndef MR_STOMP_STOMP_H
#define MR_STOMP_STOMP_H

#include "message/link.h"
#include "net/stream.h"
#include "settings/settings.h"

/* For a listener whose `service` is a struct mr_core. */
extern const struct mr_protocol mr_stomp_server;

/*
 * Opens a client's link to "stomp://", "stomp+ssl://" or a "failover:" list of those, and reads the
 * login and the transport's options from the URI. It does not wait: a broker that cannot be reached
 * fails MR_REQUEST_CONNECT. Close the link on a thread other than its own.
 */
mr_status mr_stomp_open_link(const char *uri, const struct mr_link_events *events, void *context,
                             struct mr_link **out);

/* The same, with the URI's options laid over `defaults`, whose strings must outlive the link. */
mr_status mr_stomp_open_link_with(const char *uri, const struct mr_connection_options *defaults,
                                  const struct mr_link_events *events, void *context,
                                  struct mr_link **out);

/* Whether the broker that such a link has logged in to is ActiveMQ Classic. */
bool mr_stomp_link_is_activemq(struct mr_link *link);

#endif
