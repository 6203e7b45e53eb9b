/*
 * The store's one thread. It commits whatever has gathered since the last commit as one batch,
 * in order, and then tells each write how it went. Reads run on it too, between batches, so a read
 * sees exactly the writes that have been told of their commit.
 *
 * A large write is committed in slices instead, and others overtake it (slicer.h).
 *
 * A batch that fails is taken apart, so a write fails only for its own fault, or because it must
 * follow one that has failed (conflicts.h).
 */
#ifndef MR_BROKER_JOURNAL_JOURNAL_H
#define MR_BROKER_JOURNAL_JOURNAL_H

#include <pthread.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"
#include "broker/journal/conflicts.h"
#include "broker/journal/dedup.h"
#include "broker/journal/memory.h"
#include "broker/journal/sequence.h"
#include "broker/journal/slicer.h"
#include "store/store.h"

/* Callbacks run on the store's thread with wakes held, and with mr_last_error set on a failure. */
struct mr_write {
    struct mr_list node;      /* the journal's until `finish` */
    struct mr_buffer changes; /* of struct mr_change; with none, it only keeps its place in order */
    size_t bytes;             /* of the messages that it adds */
    uint64_t id_hash;         /* of a send that may be repeated, see dedup.h; or 0 */
    /*
     * The write records what has happened in memory and cannot be undone there, such as an
     * acknowledgement. After a failure it is answered, but kept, and tried again until it succeeds.
     */
    bool must_commit;
    /* Fails the write while `barrier_queue` awaits its definition or drop; 0: any definition. */
    bool barrier;
    int64_t barrier_queue;
    bool defines;    /* a queue: see mr_journal_lag_for */
    bool unhurried;  /* no client waits for its commit */
    bool may_linger; /* nor does a message, so it may wait a moment to share a commit */
    bool may_slice;  /* if it is large: see slicer.h */
    void (*answer)(struct mr_write *write, mr_status status); /* once; may be NULL */
    void (*finish)(struct mr_write *write, bool committed);   /* last */
    const void *owner; /* writes that have the same are answered in order; may be NULL */
    /*
     * May be NULL. Once all slices of the write are committed, it is called until it returns false,
     * to do in short steps what `answer` and `finish` would at once.
     */
    bool (*settle)(struct mr_write *write);

    /* The journal's; they start as zero. */
    uint64_t number;     /* rises in the order of submission */
    int64_t rests_until; /* by mr_steady_ms: it was slow to fail, and is not tried before then */
    bool answered;
    bool left_out; /* of the commits of this pass */
    bool had_turn; /* it has failed alone since all kept writes last had a try */
};

struct mr_journal_task {
    struct mr_list node; /* the journal's until `run` */
    /* `store` is NULL if it has been lost. */
    void (*run)(struct mr_journal_task *task, struct mr_store *store);
    bool follows_purges; /* even those that wait for a sliced write */
};

struct mr_journal {
    /* Fixed after the start. */
    struct mr_store *store;
    struct mr_memory *memory;
    struct mr_sequence *sequence;
    void (*on_lost)(void *context, const char *reason);
    void *context;
    pthread_t thread;

    pthread_mutex_t lock;         /* innermost */
    pthread_cond_t wake;          /* with lock: a write or a task came, or `stopping` was set */
    struct mr_list writes, tasks; /* guarded by lock */
    bool urgent;                  /* guarded by lock: one of those must not linger */
    bool stopping;                /* guarded by lock */

    /* Written by the thread, and read by any. */
    atomic_size_t queued_bytes;       /* submitters add to it */
    atomic_size_t queued_definitions; /* likewise */
    _Atomic int64_t size;
    _Atomic int64_t held_until;   /* see struct mr_store; 0 once the store is lost */
    _Atomic int64_t failed_until; /* by mr_steady_ms: until then, a send is expected to fail */
    atomic_bool failing;          /* a write is kept, or a send or a read has just failed */
    atomic_size_t kept_count;
    _Atomic uint64_t commits, failed_commits;
    _Atomic uint64_t damaged; /* messages: see struct mr_store */

    struct mr_dedup dedup;
    struct mr_slicer slicer;

    /* The thread's own. */
    struct mr_list kept;           /* must_commit writes that have failed, in order */
    struct mr_conflicts conflicts; /* of the kept writes */
    int64_t retry_at;              /* of the kept writes */
    bool turns_remain;             /* the last retry gave up before it had tried them all */
    int64_t refused_until, unreadable_until; /* when those failures stop counting as `failing` */
    const char *failing_to;                  /* "commit" or "read", for the log */
    uint64_t last_number;
    struct mr_list due_tasks;         /* taken from `tasks`, and not run yet */
    struct mr_journal_task *running;  /* the latest task, which its run may have freed */
    bool has_deferred;                /* that task will run again: see mr_journal_read */
    struct mr_body_download download; /* one at a time, so that each is admitted against the last */
    const struct mr_journal_task *downloader; /* whose that is, or NULL */
    struct mr_buffer batch;
    int64_t maintain_at;
    bool lost;
    struct mr_error failure; /* the latest */
};

/* The caller fills in the first five fields of a zeroed journal. */
mr_status mr_journal_start(struct mr_journal *journal);

/* Commits what has been submitted, and joins the thread. */
void mr_journal_stop(struct mr_journal *journal);
void mr_journal_destroy(struct mr_journal *journal);

/* These fail with MR_ECLOSED, and call nothing, once the journal is stopping. */
mr_status mr_journal_write(struct mr_journal *journal, struct mr_write *write);
mr_status mr_journal_submit(struct mr_journal *journal, struct mr_journal_task *task);

/*
 * Runs `function` on the store's thread, again after each deferred read, and waits for it. It
 * overtakes only sliced writes.
 */
mr_status mr_journal_call(struct mr_journal *journal,
                          mr_status (*function)(struct mr_store *, const void *),
                          const void *argument);

/* Waits for earlier writes, and fails if one that defines, purges or drops the queue is kept. */
mr_status mr_journal_await_queue(struct mr_journal *journal, int64_t queue);

/*
 * For tasks: reads a page, and notices if the store turns out to be lost. A huge body is read a few
 * parts at a time: the call then fails, sets `has_deferred`, and submits the task again. The task
 * must return at once, and repeat the call when it next runs.
 */
mr_status mr_journal_read(struct mr_journal *journal, struct mr_store *store,
                          const struct mr_page_request *request, struct mr_row *rows, size_t *count,
                          bool *more);

/* For tasks: likewise, takes a step of a search for expired rows. */
mr_status mr_journal_find_expired(struct mr_journal *journal, struct mr_store *store,
                                  struct mr_expiry_search *search);

/* The bytes that wait for the next commits. A write of many slices is left out. */
static inline size_t mr_journal_lag(const struct mr_journal *journal)
{
    size_t sliced = journal->slicer.bytes, queued = journal->queued_bytes;
    return queued > sliced ? queued - sliced : 0;
}

/*
 * The lag that a send of that size must heed. A huge body holds up only other huge ones. A queue's
 * definition has few bytes, but takes statements of its own, where many rows share one.
 */
static inline size_t mr_journal_lag_for(const struct mr_journal *journal, size_t size)
{
    enum {
        DEFINITION_WEIGHT = 32 << 10
    };
    size_t huge = size > MR_HUGE_SIZE ? 0 : journal->slicer.huge_bytes,
           lag = mr_journal_lag(journal);
    return (lag > huge ? lag - huge : 0) + journal->queued_definitions * DEFINITION_WEIGHT;
}

/* A write's part of `queued_bytes`. For one small message, most of it is the write itself. */
static inline size_t mr_write_weight(const struct mr_write *write)
{
    enum {
        OVERHEAD = 768
    };
    return write->bytes > 0 ? write->bytes + OVERHEAD : 0;
}

#endif
