/* The broker's end of a link: one connection, whatever its protocol, and all that it owns. */
#ifndef MR_BROKER_PEER_H
#define MR_BROKER_PEER_H

#include "broker/stall.h"
#include "broker/targets.h"

/* Starts the id that the broker makes for each peer. */
#define MR_MADE_ID_PREFIX "ID:mr-"

enum {
    MR_MAX_COMPOSITE = 128
};

#define mr_composite_too_long()                                                                    \
    mr_fail(MR_ELIMIT, "a composite destination can list at most %d names", MR_MAX_COMPOSITE)

enum mr_peer_state {
    MR_PEER_NEW,
    MR_PEER_CHECKING, /* its password */
    MR_PEER_CLAIMING, /* its ids */
    MR_PEER_OPEN,
    MR_PEER_ENDED /* it owns nothing, though its sends may still be on their way */
};

struct mr_peer {
    struct mr_link link;
    struct mr_lane lane; /* sees to whatever it waits for; counts the references */
    struct mr_timer timer;
    struct mr_waiter waiter;

    /* Fixed from the start. */
    struct mr_core *core; /* retained */
    const struct mr_link_events *events;
    void *context;
    uint64_t number;
    uint64_t serial; /* what operators see: short, and exact in JavaScript, unlike `number` */
    char made_id[MR_ID_SIZE];
    const char *protocol;
    bool trusted, transport_inline;
    int64_t connected_at;   /* by the wall clock, for reports */
    int64_t login_deadline; /* by the steady clock */

    /* Fixed once it is open. */
    char *user_name, *client_id, *resume_id; /* or NULL */
    bool gave_password, needs_no_login;
    bool obeys_pauses;

    /* A reload changes `user` under both `lock` and this one, so either is enough to read it. */
    pthread_mutex_t user_lock;  /* innermost */
    const struct mr_user *user; /* NULL: it may do anything */

    /* Guarded by the registry's lock. */
    struct mr_list node, watcher_node;
    struct mr_list temporaries;

    /* The first to evict it leaves its reason here for the lane. */
    _Atomic(struct mr_eviction *) eviction;

    pthread_mutex_t lock;
    /* Guarded by lock. */
    enum mr_peer_state state;
    struct mr_access *access; /* retained; holds `user` */
    bool silent;              /* closed or lost: no event is called any more */
    bool listed;              /* the core's list of peers holds a reference */
    uint64_t connect_token, disconnect_token;
    int64_t claim_deadline;
    struct mr_resumable *resumable;
    struct mr_idmap subscriptions;
    struct mr_idmap transactions;     /* those that can be named */
    struct mr_list open_transactions; /* and those whose commit waits for room */
    struct mr_targets targets;
    struct mr_stalls stalls;
    size_t unfinished; /* works that are still to be answered */
    uint64_t sent;

    char address[]; /* fixed */
};

/* Confirms the token, or fails it with mr_last_error. A failure is told even without a token. */
void mr_peer_answer_locked(struct mr_peer *peer, uint64_t token, mr_status status);

/* If it has ended and nothing of its is on the way, confirms its disconnection and lets it go. */
void mr_peer_check_finished_locked(struct mr_peer *peer);

/* Has its lane end it and tell it why. Any lock may be held. */
void mr_peer_evict(struct mr_peer *peer, mr_status status, const char *reason);

/* Ends it now and tells it why. Hold no lock. */
void mr_peer_lose(struct mr_peer *peer, mr_status status, const char *reason);

/* Likewise, with a line in the log, unless it is closed already. */
void mr_peer_close_now_locked(struct mr_peer *peer, mr_status status, const char *reason);

/* Gives up all that it owns. Its sends that wait for room, and their commits, go on. */
void mr_peer_end_locked(struct mr_work *work);

/* Reads one name or pattern, and checks that the peer has the right on it. */
mr_status mr_peer_parse_name(const struct mr_peer *peer, struct mr_text text, enum mr_right right,
                             struct mr_name *out);

/* Whether the broker made this remote name from one of the peer's own names. */
bool mr_peer_made_name(const struct mr_peer *peer, struct mr_text name);

static inline const char *mr_peer_client_id(const struct mr_peer *peer)
{
    return peer->client_id ? peer->client_id : peer->made_id;
}

/* Visits those that there are now, with no lock held. */
mr_status mr_peers_each(struct mr_core *core, void (*visit)(struct mr_peer *, void *),
                        void *context);

/* Its link's `submit`. */
mr_status mr_requests_submit(struct mr_link *link, const struct mr_request *request);

#endif
