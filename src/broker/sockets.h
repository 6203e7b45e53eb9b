/* What network connections take of memoryLimit. Any thread may call these. */
#ifndef MR_BROKER_SOCKETS_H
#define MR_BROKER_SOCKETS_H

#include "broker/core.h"

/* Refuses a login if the connections, destinations and subscriptions leave no room for it. */
mr_status mr_core_check_connection(struct mr_core *core);

/* Counts what a connection that has logged in costs while it is idle. It starts and ends as 0. */
void mr_core_resize_connection(struct mr_core *core, size_t from, size_t to);

/* Counts a socket's buffers likewise. Empty ones are kept for reuse only while there is room. */
void mr_core_resize_buffers(struct mr_core *core, size_t from, size_t to);
bool mr_core_may_keep_buffers(const struct mr_core *core);

/* Counts what they have grown by since then, so that dispatch does not outrun it. Takes no lock. */
void mr_core_resize_unseen(struct mr_core *core, size_t from, size_t to);

/*
 * Fails if one must close, of the sockets that are stuck with about `stuck` bytes in all. They wait
 * for their peers, or else for the broker.
 */
mr_status mr_core_check_sockets(struct mr_core *core, size_t stuck, bool by_peers);

/*
 * Counts a partly read frame, whose size starts and ends as 0, against memoryLimit. Fails with
 * MR_EFULL if the frame alone would pass that.
 */
mr_status mr_core_resize_frame(struct mr_core *core, size_t from, size_t to);

/* The most that a frame's headers and properties may take, and the error for one that has more. */
size_t mr_core_header_limit(const struct mr_core *core);
mr_status mr_core_refuse_headers(struct mr_core *core, size_t size);

/* Call it before they are copied out of the frame. */
static inline mr_status mr_core_check_headers(struct mr_core *core, size_t size)
{
    return size <= MR_HUGE_SIZE || size <= mr_core_header_limit(core)
               ? MR_OK
               : mr_core_refuse_headers(core, size);
}

/* Whether a frame of that size, of which `held` bytes have come, could be whole in memory now. */
bool mr_core_frame_fits(struct mr_core *core, size_t size, size_t held);

/* Whether a partly read frame of that size may grow, and if not, whether one at a time may. */
bool mr_core_has_room_for_frame(const struct mr_core *core, size_t size);
bool mr_core_lets_a_frame_overdraw(const struct mr_core *core, bool is_relayed);

/* Whether a send may go ahead of frames that are held back because many sends wait elsewhere. */
bool mr_core_lets_a_frame_pass(struct mr_core *core, struct mr_text destination);

/* Whether a link's connection holds a delivery, so that its next send may be passing that on. */
bool mr_core_is_relaying(struct mr_link *link);

/* Whether connections should read only a little at a time, since their sends may have to wait. */
bool mr_core_is_crowded_by_input(const struct mr_core *core);

/* Keeps a payload counted while an outbox refers to it. Holding takes no lock. */
void mr_core_hold_output(struct mr_core *core, struct mr_payload *payload);
void mr_core_let_output_go(struct mr_core *core, struct mr_payload *payload);

/* One such hold's part of the payload's cost, or 0 if the broker holds the payload as well. */
size_t mr_core_part_of_output(const struct mr_payload *payload);

/* Counts those parts for an outbox that has stalled. The check fails if that outbox must close. */
void mr_core_resize_stalled_output(struct mr_core *core, size_t from, size_t to);
mr_status mr_core_check_stalled_output(struct mr_core *core);

/*
 * Counts the room that one outbox was given, which starts and ends as 0. Neither call takes a lock.
 */
void mr_core_resize_outbox(struct mr_core *core, size_t from, size_t to);
size_t mr_core_outbox_room(const struct mr_core *core, size_t counted); /* the most it may hold */

#endif
