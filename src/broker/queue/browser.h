/*
 * Shows a subscription what is ready in some queues, without taking it. It copies a page at a time,
 * merged from memory and the store, so it neither holds dispatch up nor pulls a backlog into
 * memory.
 */
#ifndef MR_BROKER_QUEUE_BROWSER_H
#define MR_BROKER_QUEUE_BROWSER_H

#include "broker/queue/subscription.h"

/* Shows as much as the credit allows. Call from the subscription's lane. */
enum mr_drained mr_browser_advance(struct mr_browser *browser);

/* Takes NULL too. */
void mr_browser_free(struct mr_browser *browser);

#endif
