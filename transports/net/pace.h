/*
 * Decides when a loop stops interrupting other threads. A client that streams with one write for
 * each frame wakes the loop for every few, and a wake-up costs more than those frames do. If the
 * loop waits its turn for a busy processor instead, it finds more of them at once. An idle
 * processor is still its own at once, so no timer is involved.
 *
 * That would be ruin for a client that waits for answers. So the loop defers only to clients that
 * run ahead of it, and only for as long as their frames keep coming about as fast.
 */
#ifndef MR_NET_PACE_H
#define MR_NET_PACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zero is a loop that does not defer. Times are in milliseconds. */
struct mr_pace {
    bool defers;
    int64_t period_began, reads, frames; /* of the period that is being counted */
    int64_t rate_before;                 /* frames a millisecond, before it began to defer */
    bool has_paid;                       /* it has deferred for a whole period without harm */
    int64_t rest, rests_until;           /* after a try that did harm */
};

/* Each sees to `defers`. The loop tells the time whenever it wakes while that is set. */
void mr_pace_note_read(struct mr_pace *pace, size_t frames, int64_t now);
void mr_pace_note_time(struct mr_pace *pace, int64_t now);

#endif
