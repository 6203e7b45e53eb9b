/*
 * Lets a network loop or a pool's worker run listeners without being held up by one that blocks.
 *
 * Such a thread defers the lanes that are woken with MR_WAKE_AUTO, and drains them at a point where
 * another thread could go on with its work. Meanwhile it is "lent". One monitor thread looks at the
 * lent threads every few milliseconds, and has the work of any that stays away taken over. The
 * monitor sleeps while no thread is lent, and ends with the last thread that ever was.
 */
#ifndef MR_EXEC_TAKEOVER_H
#define MR_EXEC_TAKEOVER_H

#include <stdatomic.h>

#include "base/thread.h"
#include "exec/executor.h"

struct mr_takeover;

struct mr_takeover_kind {
    /* Has another thread do the owner's work. Runs under locks. After false it is tried again. */
    bool (*begin)(struct mr_takeover *takeover);
    /* Takes the work back, on the owner's thread. May wait. */
    void (*end)(struct mr_takeover *takeover);
};

/* One thread's state. That thread is the owner. */
struct mr_takeover {
    const struct mr_takeover_kind *kind;

    /* The owner's own. */
    bool watched, lent;
    bool has_deferred;

    _Atomic uint64_t spell; /* written by the owner; counts its comings and goings, odd if lent */

    /* Guarded by the monitor's lock. */
    struct mr_list node;
    uint64_t seen; /* `spell` at the monitor's last look */

    pthread_mutex_t lock;          /* after the monitor's, and before a pool's or a loop's */
    struct mr_task_queue deferred; /* guarded by lock */
    bool open, taken;              /* guarded by lock: it may be taken over, and it has been */
};

extern MR_THREAD_LOCAL struct mr_takeover *mr_this_takeover; /* NULL on most threads */

/* These two are for the owner, when it starts and when it ends. */
void mr_takeover_attach(struct mr_takeover *takeover, const struct mr_takeover_kind *kind);
void mr_takeover_detach(struct mr_takeover *takeover);

/* Keeps a claimed lane for mr_takeover_serve. False if the lane must go to its executor. */
bool mr_takeover_defer(struct mr_takeover *takeover, struct mr_task *lane);

/* Drains the deferred lanes. Hold no lock, and nothing that a substitute would need. */
void mr_takeover_serve(struct mr_takeover *takeover);

/* The owner is about to block: deferred lanes go to their executors, and a takeover begins now. */
void mr_takeover_hand_off(struct mr_takeover *takeover);

/* Whether this thread may block, because another would then do its work. */
static inline bool mr_takeover_covers_this_thread(void)
{
    return mr_this_takeover && mr_this_takeover->lent;
}

/* Takeovers in this process so far. */
uint64_t mr_takeover_count(void);

#endif
