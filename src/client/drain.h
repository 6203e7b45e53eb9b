/* What the link's events and the sessions' lanes tell a drain. */
#ifndef MR_CLIENT_DRAIN_H
#define MR_CLIENT_DRAIN_H

#include "client/consumer.h"

/* All that the flush covers has been delivered, so a marker goes behind it. Hold wakes. */
void mr_drain_end_flush(mr_consumer *consumer);

/* The listener has finished all that stood ahead of a marker. Hold no lock. */
void mr_drain_pass_marker(mr_consumer *consumer);

#endif
