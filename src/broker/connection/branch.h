/*
 * XA branches. Connections work on a branch in parts, each an ordinary transaction that ends by
 * handing what it holds to the branch. From then on any connection may prepare or decide it.
 *
 * Unless a comment says otherwise, hold wakes and the lock of the connection that asks.
 */
#ifndef MR_BROKER_CONNECTION_BRANCH_H
#define MR_BROKER_CONNECTION_BRANCH_H

#include "broker/connection/branch_work.h"
#include "broker/connection/transaction.h"

/* A failover client replays its branches. These say how far each had got: see mr_login_note. */
#define MR_NOTE_PREPARED  "prepared"
#define MR_NOTE_COMMITTED "committed"

enum mr_branch_state {
    MR_BRANCH_ACTIVE,
    MR_BRANCH_PREPARED,
    MR_BRANCH_FORCED_COMMIT, /* an operator decided it, which its manager has yet to learn */
    MR_BRANCH_FORCED_ROLLBACK,
    MR_BRANCH_OVER /* only parts that have not ended refer to it */
};

struct mr_branch {
    struct mr_list node;
    char *user; /* of whoever started it, or NULL; fixed */

    /* Guarded by the lock of the branches, or while `busy`, changed only by whoever set that. */
    enum mr_branch_state state;
    bool busy;                /* a step is on its way to the store */
    size_t parts;             /* that have not ended */
    struct mr_buffer members; /* the numbers of the connections that had one; while active */
    char *rollback_cause;     /* it can only be rolled back; or NULL */
    bool rollback_only;
    struct mr_work work;
    size_t counted; /* its part of the branches' `bytes` */
    int64_t prepared_at;
    int64_t first_row, rows; /* serials in the store: see branch_store.c */

    char xid[];
};

struct mr_branches {
    struct mr_shared *shared;     /* fixed */
    struct mr_stored_queue queue; /* fixed after the start */

    pthread_mutex_t lock; /* after a connection's; only the journal's is taken under it */
    /* Guarded by lock. */
    struct mr_list all; /* oldest first */
    struct mr_map by_xid;
    size_t bytes; /* of all their sends */
    bool defined; /* the store has been told of `queue` */
    struct mr_write definition;
};

/* ---- branch.c */

/* For the table of connections. The first gives NULL if memory ran out. */
struct mr_branches *mr_branches_create(struct mr_shared *shared);
void mr_branches_destroy(struct mr_branches *branches);

/* Lists a new, active branch. NULL if memory ran out. */
struct mr_branch *mr_branch_add_locked(struct mr_branches *branches, const char *xid,
                                       const char *user);

/* Brings the branches' `bytes` up to date with the branch's work. */
void mr_branch_recount_locked(struct mr_branches *branches, struct mr_branch *branch);

/* Moves the work out, for mr_work_end. */
struct mr_work mr_branch_take_work_locked(struct mr_branches *branches, struct mr_branch *branch);

/* Unlists a branch that holds no work, and frees it once it has no parts. */
void mr_branch_remove_locked(struct mr_branches *branches, struct mr_branch *branch);

/* A branch is for the user who started it, and for admins. */
bool mr_branch_is_open_to(const struct mr_branch *branch, const struct mr_conn *conn);

mr_status mr_branch_start(struct mr_conn *conn, uint64_t transaction, const char *xid);

/* Ends a part none of whose sends waits for room, and answers its token. */
void mr_branch_end_part(struct mr_transaction *part);

/* A part is being rolled back, and so its branch must be. */
void mr_branch_lose_part(struct mr_transaction *part);

/* The connection has ended, which rolls back the branches that depend on it. */
void mr_branches_leave(struct mr_conn *conn);

/* ---- branch_steps.c */

mr_status mr_branch_request(struct mr_operation *operation, const struct mr_request *request);

/* ---- branch_store.c */

/* A branch's record in the store, as an update is to write it. */
struct mr_branch_rows {
    int64_t first, count;
    struct mr_payload *head; /* release it once the update has its result */
};

/* Has the update record a busy branch in that state, with its work if that is `prepared`. */
mr_status mr_branch_write(struct mr_branches *branches, const struct mr_branch *branch,
                          enum mr_branch_state state, struct mr_update *update,
                          struct mr_branch_rows *out);

/* Has the update remove what the store has of a busy branch. */
void mr_branch_erase(struct mr_branches *branches, const struct mr_branch *branch,
                     struct mr_update *update);

#endif
