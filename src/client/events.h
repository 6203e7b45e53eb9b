/*
 * The link's events arrive under the other side's locks, so each only records what happened and
 * wakes whoever acts on it: a session's lane, a waiting call, or the lane that calls the
 * application's handler.
 */
#ifndef MR_CLIENT_EVENTS_H
#define MR_CLIENT_EVENTS_H

#include "message/link.h"

extern const struct mr_link_events mr_connection_events;

#endif
