/* The way in: a queue takes a message itself, and a topic passes it along each of its routes. */
#ifndef MR_BROKER_QUEUE_ROUTE_H
#define MR_BROKER_QUEUE_ROUTE_H

#include "broker/queue/destination.h"

struct mr_route {
    struct mr_list node;                  /* guarded by the topic's lock */
    struct mr_selector_item item;         /* likewise */
    struct mr_destination *topic, *queue; /* fixed */
};

/* Whether a topic's message passes the queue's filter. `client_id` is the sender's, or NULL. */
bool mr_route_leads_to(const struct mr_destination *queue, const struct mr_payload *payload,
                       const char *client_id);

/* Whether the route leads to a plain subscriber of this topic, whose counts are the topic's too. */
bool mr_route_counts_for_topic(const struct mr_route *route);

/* Adds a subscriber's counts to its topic's. */
void mr_counts_add_subscriber(struct mr_destination_counts *topic,
                              const struct mr_destination_counts *subscriber);

#endif
