/* The broker's end of a link: one connection, whatever its protocol, and all that it owns. */
#ifndef MR_BROKER_CONNECTION_CONN_H
#define MR_BROKER_CONNECTION_CONN_H

#include "base/fair_queue.h"
#include "broker/connection/blocked.h"
#include "broker/connection/connection.h"
#include "broker/connection/credit.h"
#include "broker/connection/targets.h"

/* Starts the id that the broker makes for each connection. */
#define MR_MADE_ID_PREFIX "ID:mr-"

enum mr_conn_state {
    MR_CONN_NEW,
    MR_CONN_CHECKING, /* its password is being checked */
    MR_CONN_CLAIMING, /* it waits for its client id or resume id */
    MR_CONN_OPEN,
    MR_CONN_ENDED /* it gives up what it owns, though its sends may still be on their way */
};

struct mr_conn_table {
    struct mr_shared *shared;     /* fixed */
    struct mr_branches *branches; /* fixed */
    _Atomic uint64_t opened, refused_logins;
    _Atomic uint64_t sent; /* see mr_conn_total_sent_locked */
    struct mr_log_gate login_gate;

    pthread_mutex_t lock; /* after a connection's, and before the registry's */
    /* Guarded by lock. */
    struct mr_access *access;
    struct mr_list all;
    atomic_size_t count;      /* also read without it */
    struct mr_list watchers;  /* connections that follow temporary destinations */
    struct mr_map client_ids; /* to the connection that holds each */
    struct mr_map resumables;
    struct mr_list resumables_left; /* resumables without a connection, oldest first */
    size_t resumables_left_count;
    struct mr_list owners;               /* connections that have had a temporary destination */
    struct mr_fair_node password_checks; /* by the client's network, and then by user */
    struct mr_task checker;              /* works them off on mr-login; `run` is NULL while idle */

    atomic_size_t transaction_bytes; /* of open transactions: see budget.h */
    atomic_size_t transacting;       /* the connections that hold some of those */
    struct mr_credit_pool credit;
};

struct mr_conn {
    struct mr_link link;
    struct mr_sink sink; /* its lane retries whatever the connection waits for */
    struct mr_timer timer;
    struct mr_waiter waiter;   /* waits for another connection's ids, or for its ration to end */
    struct mr_list id_waiters; /* who waits for this one's; guarded by the memory's lock */

    /* Fixed from the start. */
    struct mr_conn_table *table;
    uint64_t serial; /* what operators see: short, and exact in JavaScript */
    const char *protocol;
    bool trusted, transport_inline;
    int64_t connected_at;   /* by the wall clock, for reports */
    int64_t login_deadline; /* by the steady clock */

    /* Fixed once the connection is open. */
    char *resume_id; /* or NULL */
    bool gave_password, is_anonymous, needs_no_login, obeys_pauses, takes_over;

    struct mr_list node, watcher_node, owner_node; /* guarded by the table's lock */
    struct mr_map temporaries; /* pinned, by name; changed under that lock and `lock` */

    pthread_mutex_t turnstile; /* before `lock`; held by the store's thread while it waits */
    atomic_bool store_waits;   /* changed under turnstile */

    pthread_mutex_t lock;
    /* Guarded by lock. */
    enum mr_conn_state state;
    struct mr_access *access; /* retained; holds the sink's user */
    bool silent;              /* closed or lost: no event is called any more */
    bool listed;              /* the table holds a reference */
    bool has_branches;        /* it has worked on an XA branch */
    uint64_t connect_token, disconnect_token;
    int64_t claim_deadline;
    struct mr_resumable *resumable;
    struct mr_idmap consumers;    /* of struct mr_conn_consumer, by subscription id */
    struct mr_idmap producers;    /* see producers.c */
    size_t leaving_cursor;        /* into those two, and the temporaries: see mr_conn_end_locked */
    atomic_bool is_returning;     /* it has ended, but keeps its client id; read without the lock */
    struct mr_party *party;       /* while it is open */
    struct mr_idmap transactions; /* by id, until their commit is asked for */
    struct mr_list open_transactions; /* also those whose commit waits for room */
    size_t transaction_bytes;         /* its part of the table's */
    struct mr_targets targets;
    struct mr_blocked_sends blocked;
    struct mr_loan loan;
    size_t unfinished;        /* operations that wait for the store */
    size_t job_request_bytes; /* of those that wait for the scheduler, and so are unfinished */
    uint64_t sent, sent_totalled;

    atomic_uint queries; /* for statistics, that wait for their answers */

    char texts[]; /* fixed: the address and the protocol */
};

/*
 * A thread that unlocks a mutex can take it again before a waiter has woken. A stream of costly
 * requests would so keep the store's thread out, and with it every client's commits. These two let
 * the store's thread go first.
 */
void mr_conn_lock_for_store(struct mr_conn *conn);

static inline void mr_conn_lock_for_request(struct mr_conn *conn)
{
    if (atomic_load_explicit(&conn->store_waits, memory_order_relaxed)) {
        pthread_mutex_lock(&conn->turnstile);
        pthread_mutex_unlock(&conn->turnstile);
    }
    pthread_mutex_lock(&conn->lock);
}

/* Confirms the token, or fails it with mr_last_error. A failure is told even without a token. */
void mr_conn_answer_locked(struct mr_conn *conn, uint64_t token, mr_status status);

/* Confirms the disconnection of an ended connection, and unlists it, once nothing is pending. */
void mr_conn_check_finished_locked(struct mr_conn *conn);

/* Ends the connection now, and tells the client why unless `reason` is NULL. Hold no lock. */
void mr_conn_lose(struct mr_conn *conn, mr_status status, const char *reason);

/* Likewise, with a line in the log, unless it is closed already. */
void mr_conn_close_now_locked(struct mr_conn *conn, mr_status status, const char *reason);

/*
 * Stops the connection's deliveries, returns its messages, and gives up all that it owns. If that
 * is much, its lane does the rest in slices. Its blocked sends, and their commits, go on.
 */
void mr_conn_end_locked(struct mr_conn *conn, struct mr_update *update);

/* Visits the connections that there are now, with no lock held. */
mr_status mr_conn_table_each(struct mr_conn_table *table, void (*visit)(struct mr_conn *, void *),
                             void *context);

/* The link's operations. They are in requests.c. */
mr_status mr_requests_submit(struct mr_link *link, const struct mr_request *request);
void mr_requests_send(struct mr_link *link, struct mr_payload *const *payloads, size_t count);

/* The table's count catches up only for a report and at the end, so sends share no counter. */
static inline void mr_conn_total_sent_locked(struct mr_conn *conn)
{
    conn->table->sent += conn->sent - conn->sent_totalled;
    conn->sent_totalled = conn->sent;
}

#endif
