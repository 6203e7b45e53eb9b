/*
 * What the broker needs of a database. A store holds queues (`shelves` in SQL), one for each
 * destination or durable subscription, and each queue holds rows in key order. Calls block, and
 * come from one thread at a time; the broker's journal supplies that thread and the batching.
 */
#ifndef MR_STORE_STORE_H
#define MR_STORE_STORE_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "message/payload.h"

/* Rows sort by rank, then serial. Both are non-negative, and a serial is unique in its queue. */
struct mr_key {
    int64_t rank; /* below MR_FIRST_DUE_RANK: ready, 0 first. Otherwise the time when it is due */
    int64_t serial;
};

static inline struct mr_key mr_stored_key_after(struct mr_key key)
{
    if (key.serial < INT64_MAX)
        return (struct mr_key){key.rank, key.serial + 1};
    return key.rank < INT64_MAX ? (struct mr_key){key.rank + 1, 0} : key;
}

enum {
    MR_FIRST_DUE_RANK = MR_MAX_PRIORITY + 1
};

struct mr_row {
    struct mr_key key;
    struct mr_payload *payload;
    int64_t arrived;     /* ms since 1970 */
    uint32_t deliveries; /* so far */
    uint32_t failures;
};

/* Strings are NULL when absent. */
struct mr_stored_queue {
    int64_t id;              /* chosen by the broker, positive, and never used again */
    const char *destination; /* with its prefix; for a durable subscription, as subscribed */
    const char *client_id;   /* this and the next three: durable subscriptions only */
    const char *durable_name;
    const char *selector;
    bool no_local;
    /* Reported by `list`, without reading the rows, and ignored when defining. */
    int64_t ready_rows, due_rows;
    /* Rows with a lower serial may have been delivered. 0 at first, and ignored when defining. */
    int64_t delivered_below;
    /*
     * For the pages of a subscriber that is not durable. Once the store has been opened again the
     * queue is not listed, and upkeep deletes its rows. Fixed by the queue's first definition.
     */
    bool transient;
    /* Reported by `list`: no row expires earlier. 0 if that is not known, or MR_NEVER. */
    int64_t next_expiry;
};

/* The `destination` of the one queue that holds no messages: see broker/journal/dedup.h. */
#define MR_DEDUP_QUEUE "an audit of sends"

static inline bool mr_stored_queue_is_dedup(const struct mr_stored_queue *queue)
{
    return strcmp(queue->destination, MR_DEDUP_QUEUE) == 0;
}

/*
 * A change that names a row or queue which is not there does nothing, and is no error.
 *
 * A purge or a drop takes effect at once, but deletes only a slice of a long backlog. The rest is
 * hidden, and upkeep deletes it. While the store is `sweeping` in this way, a row that is added
 * below the purge's serial may be lost, and a dropped queue must not be defined again.
 */
enum mr_change_kind {
    MR_CHANGE_DEFINE,   /* `definition` */
    MR_CHANGE_DROP,     /* the queue and all its rows */
    MR_CHANGE_ADD,      /* `row`. Adds that follow one another with one payload store it once */
    MR_CHANGE_UPDATE,   /* the row at `old_key` takes the key and the counts of `row` */
    MR_CHANGE_REMOVE,   /* the row at `old_key` */
    MR_CHANGE_PURGE,    /* every row whose serial is below old_key.serial */
    MR_CHANGE_DELIVERED /* the queue's delivered_below becomes old_key.serial, higher or lower */
};

struct mr_change {
    enum mr_change_kind kind;
    int64_t queue;
    struct mr_key old_key;
    union {
        struct mr_row row;
        const struct mr_stored_queue *definition;
    };
};

/* Such a payload's body can be written ahead of the commit that adds it: see `upload`. */
static inline bool mr_is_stored_in_parts(const struct mr_payload *payload)
{
    return payload->starts[MR_FIELD_COUNT] - payload->starts[MR_FIELD_BODY] > MR_HUGE_SIZE;
}

/* A payload in parts that is being read over several calls. Zero is ready for use. */
struct mr_body_download {
    bool paused; /* the read gave no row yet. The caller resets this, and repeats the read */
    size_t size; /* of the whole payload, or 0 */
    int64_t serial, checksum; /* of its row */
    int64_t parts;            /* that have been read */
    struct mr_buffer bytes;
};

static inline void mr_body_download_clear(struct mr_body_download *download)
{
    mr_buffer_free(&download->bytes);
    *download = (struct mr_body_download){0};
}

struct mr_page_request {
    int64_t queue;
    struct mr_key from; /* inclusive */
    int64_t rank_limit; /* exclusive */
    size_t max_rows;
    size_t max_bytes; /* the row that passes it is the last */
    /*
     * NULL, or asked before a huge payload is read. False ends the page there, even if it is empty.
     */
    bool (*admits)(void *context, size_t size);
    void *context;
    /*
     * NULL, or a call reads only a few parts of a payload that has them. Such a payload then begins
     * a page. It is for one queue, and the caller clears it after a read that has not paused.
     */
    struct mr_body_download *download;
};

static inline bool mr_page_admits(const struct mr_page_request *request, size_t size)
{
    return size <= MR_HUGE_SIZE || !request->admits || request->admits(request->context, size);
}

/* A walk over a queue's ready rows that reads no payload. */
struct mr_expiry_search {
    int64_t queue;
    int64_t now;        /* ms since 1970 */
    size_t max_span;    /* at least 1 */
    struct mr_key from; /* moves past the rows that have not expired */
    int64_t earliest;   /* falls to the earliest expiry among those */
    size_t passed;      /* rises by their number */
    size_t span; /* set: that many rows at `from` begin and end with one that may have expired */
    bool more;   /* set: false if no row is left at `from` */
};

/* A backup in progress. The caller sets `folder`, and -1 for `file`. */
struct mr_backup {
    const char *folder;
    int file; /* the copy, which the caller syncs between steps and closes in the end */
    bool done;
    bool cancelled; /* by the caller: the next step fails, and removes the copy */
    int64_t pages, copied_pages;
    void *job; /* the store's; it ends with a failure, or when the store is closed */
};

struct mr_store;

typedef mr_status mr_stored_queue_visitor(const struct mr_stored_queue *queue, void *context);

/*
 * A failure is MR_EFULL for lack of space or MR_ESTORE otherwise; nothing has changed, and a later
 * call may work. MR_EUNKNOWN means that this broker no longer holds the store, or cannot tell what
 * is in it: the only thing left to do is close it.
 */
struct mr_store_ops {
    /* Visits each queue, and reports the last `high_water` that was committed, or 0. */
    mr_status (*list)(struct mr_store *store, mr_stored_queue_visitor *visit, void *context,
                      int64_t *high_water);
    /* Applies all the changes in order, or none. On return they would survive a power cut. */
    mr_status (*commit)(struct mr_store *store, const struct mr_change *changes, size_t count,
                        int64_t high_water);
    /*
     * Commits the next part of a payload that mr_is_stored_in_parts, unless it *was_done. The next
     * commit that stores the payload takes those parts, and writes only what is missing. Until then
     * nothing can read them, and they are deleted after `cancel_upload` or when the store reopens.
     */
    mr_status (*upload)(struct mr_store *store, struct mr_payload *payload, bool *was_done);
    /* Does nothing if the payload has no upload, or if a commit has taken it. */
    void (*cancel_upload)(struct mr_store *store, const struct mr_payload *payload);
    /*
     * Fills `rows`, whose payloads pass to the caller. *more: rows may follow the last of them.
     * A damaged row is never among them: it is logged, counted in `damaged`, and leaves its queue.
     */
    mr_status (*read)(struct mr_store *store, const struct mr_page_request *request,
                      struct mr_row *rows, size_t *count, bool *more);
    /* Takes one short step of the search. */
    mr_status (*find_expired)(struct mr_store *store, struct mr_expiry_search *search);
    /* The bytes in use, which storeLimit is held against. Cheap: it is asked after every commit. */
    int64_t (*size)(struct mr_store *store);
    /*
     * Upkeep, such as giving space back or renewing a lease. Called at the start, soon after
     * commits, and by *again_in ms later, whether busy or idle; MR_NEVER asks for no call until a
     * commit.
     */
    mr_status (*maintain)(struct mr_store *store, bool idle, int64_t *again_in);
    /* Takes one short step of a copy into a new data folder. The copy is as of the last step. */
    mr_status (*backup)(struct mr_store *store, struct mr_backup *backup);
    void (*close)(struct mr_store *store);
};

enum {
    MR_UNCOUNTED = -1 /* a finding may cost messages, and no other finding will count them */
};

/* Hears of damage in place of the log. `messages` is what the finding costs, or MR_UNCOUNTED. */
struct mr_inspector {
    void (*report)(const char *finding, int64_t messages, void *context);
    void *context;
};

struct mr_store {
    const struct mr_store_ops *ops;
    /*
     * By mr_steady_ms, until when no other broker can have taken the store over; MR_NEVER if none
     * ever can. Past it the broker delivers and confirms nothing. Any thread may read it.
     */
    _Atomic int64_t held_until;
    uint64_t damaged;  /* messages found damaged or missing since it was opened */
    bool sweeping;     /* upkeep may have purged or dropped rows, or parts, left to delete */
    size_t cache_size; /* the most bytes to cache from the next commit on; 0 for the default */
    const struct mr_inspector *inspector; /* NULL for a broker's store: see open.h */
};

/*
 * Opens a folder, made if need be, or a postgresql:// URI, under a broker's name. It does not wait
 * for another broker that holds it: that is MR_EBUSY. A database that cannot be reached is MR_EIO.
 * The target of a copy or a backup that did not finish is MR_ESTORE. A transaction that a kill cut
 * short is undone or completed: see stage.h.
 */
mr_status mr_store_open(const char *location, const char *broker_name, struct mr_store **out);

/* Refuses a location at which no store could be opened. It opens and makes nothing. */
mr_status mr_store_try(const char *location);

/* True for a database, where a second broker waits as a standby instead of being refused. */
bool mr_store_is_shared(const char *location);

#endif
