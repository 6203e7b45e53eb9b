/*
 * Whether a producer may send now. The answer is not a reservation: senders who ask together may
 * each pass a limit by what they bring, and in return asking takes no lock while there is room.
 */
#ifndef MR_BROKER_ROOM_H
#define MR_BROKER_ROOM_H

#include "broker/destination.h"

struct mr_obstacle {
    int64_t retry_at; /* when time alone may remove it, or MR_NEVER */
    int64_t timeout;  /* the destination's sendTimeout */
    char reason[MR_ERROR_SIZE];
};

/*
 * If there is no room, fills in the obstacle and sees to it that the memory's waiters are woken
 * when that may have changed. On the way it applies `slowConsumer` to subscribers that are past
 * maxLag.
 */
bool mr_room_for(struct mr_destination *destination, const struct mr_payload *payload,
                 bool scheduled, const struct mr_peer *sender, struct mr_obstacle *obstacle);

/* Whether the store can take that many more bytes of messages that are not persistent. */
bool mr_room_in_store(const struct mr_core *core, size_t size);

/* Whether memory alone has room for messages of this cost in all, wherever they may go. */
bool mr_room_is_ample(struct mr_destination *destination, size_t cost);

#endif
