/*
 * A topic's retained message: the last that was sent with ActiveMQ.Retain. It is a record under the
 * topic's name, in the form in which it is replayed, and it changes under the topic's lock.
 */
#ifndef MR_BROKER_QUEUE_RETAINED_H
#define MR_BROKER_QUEUE_RETAINED_H

#include "broker/queue/destination.h"

/* Makes a stamped message the topic's retained one. An empty body removes that instead. */
mr_status mr_retained_set_locked(struct mr_update *update, struct mr_destination *topic,
                                 struct mr_payload *payload);

/* A reference to the message, or NULL. One that has expired is removed. See mr_records_get. */
struct mr_payload *mr_retained_get_locked(struct mr_destination *topic, bool *is_open);

#endif
