/*
 * One bridge. Both its links put their events in a mailbox, and its thread does all the rest, so
 * only the mailbox and the report are shared.
 *
 * A session is one pair of links. A route is one pattern's subscription at the source, and a flow
 * is one destination's messages within a route. Whatever leaves the outcome of a request in doubt
 * ends the session. The next one starts from what the two brokers have committed, as after a kill.
 */
#ifndef MR_BRIDGE_BRIDGE_H
#define MR_BRIDGE_BRIDGE_H

#include <pthread.h>

#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "bridge/bridges.h"
#include "bridge/ledger.h"
#include "message/trail.h"

enum {
    MR_BRIDGE_ID_SIZE = MR_TRAIL_MARK_SIZE + 1
};

enum mr_crossing {
    MR_CROSSES,
    MR_CROSSING_ECHO,   /* a topic's message that the target has had */
    MR_CROSSING_CIRCLE, /* a queue's message that would go round for ever */
    MR_CROSSING_LOSSY   /* the other broker's STOMP would lose part of it */
};

/* One of a session's two links. */
struct mr_bridge_end {
    struct mr_bridge *bridge;        /* fixed */
    struct mr_link *link;            /* or NULL */
    char id[MR_BRIDGE_ID_SIZE];      /* of its broker; empty until the end is ready */
    char told_id[MR_BRIDGE_ID_SIZE]; /* that id, before the broker has confirmed it */
    bool is_millrace;                /* it keeps records, and can skip a destination */
    bool is_paused;                  /* it takes no sends for now */
    uint64_t left_in;                /* the transaction of what is left behind in ActiveMQ; or 0 */
    size_t left;                     /* how many deliveries that has */
    struct mr_map flows;             /* that lead to this end, by their names here */
    struct mr_list due;              /* those among them that may have a batch to send */
};

struct mr_bridge_route {
    struct mr_list node;
    uint64_t number; /* also of its subscription */
    struct mr_bridge_end *from, *to;
    bool is_topic;
    bool is_subscribed; /* or about to be */
    bool is_confirmed;
    bool is_flushing;
    unsigned refusals;   /* in a row */
    int64_t retry_at;    /* while it is refused */
    int64_t prefetch;    /* as last requested */
    size_t message_size; /* the largest lately */
    struct mr_list flows;
    struct mr_bridge_flow *latest; /* to have had a delivery; or NULL */
    char *pattern;                 /* as the source spells it */
};

/* Whether the source passes a flow's destination over. */
enum mr_bridge_skip {
    MR_BRIDGE_DELIVERS,
    MR_BRIDGE_SKIP_ASKED, /* deliveries may still be on their way */
    MR_BRIDGE_SKIPS
};

/* See flow.c and batch.c. */
struct mr_bridge_flow {
    struct mr_list node, due_node;
    uint64_t number;
    struct mr_bridge_route *route;
    struct mr_text source, target; /* its names at the two ends; in `names`, as is the next */
    struct mr_text key;            /* of its record */
    char source_mark[MR_BRIDGE_ID_SIZE], target_mark[MR_BRIDGE_ID_SIZE]; /* see crossing.c */

    struct mr_buffer messages; /* in order; the first `sending` are the batch */
    size_t sending, sending_bytes, unanswered;
    size_t limit;      /* of the next batch */
    bool grows_slowly; /* a batch has failed */

    struct mr_ledger ledger;
    bool is_recalling, has_record;
    bool is_flushing;       /* the route's flush will bring all that is inherited */
    bool has_had_inherited; /* it has done so */

    bool is_stalled; /* it counts as blocked until a batch crosses */
    bool is_parked;  /* its batch waits, and no longer counts against the prefetch */
    size_t parked_bytes;
    enum mr_bridge_skip skip;
    unsigned failures;  /* in a row */
    int64_t retry_at;   /* after a failure; otherwise 0 */
    int64_t full_since; /* while its target has no room; otherwise 0 */
    int64_t active_at;  /* when a batch was last sent or answered */
    char *reason;       /* why its target is full, or its batch has failed; or NULL */
    char names[];
};

struct mr_bridge {
    struct mr_list node; /* this and the next: guarded by the set's lock */
    uint64_t backlog;    /* while a report is being made */

    /* Fixed. */
    struct mr_core *core; /* retained */
    mr_settings *settings;
    struct mr_bridge_options options; /* borrowed from the settings */
    struct mr_buffer shown_remote, local_client_id;
    struct mr_failover_options pace;
    pthread_t thread;

    pthread_mutex_t lock;     /* innermost */
    pthread_cond_t signalled; /* with lock: one of the next four has changed */
    struct mr_buffer mailbox; /* guarded by lock, like the next four */
    bool lacks_memory;        /* an event is missing */
    bool has_begun, is_stopping;
    struct mr_bridge_report report;

    /* The thread's own. */
    struct mr_bridge_end local, remote;
    struct mr_buffer remote_client_id; /* also starts the keys of its flows' records */
    struct mr_list routes;
    struct mr_idmap numbered; /* routes and flows */
    uint64_t last_number;
    struct mr_error failure; /* that ends the session */
    bool is_winding_down;    /* it waits for events although it is stopping */
    int64_t now, review_at, answered_at;
    size_t blockages; /* stalled flows, refused routes and deliveries left behind */
    size_t parked_bytes;
    uint64_t in_flight, pushed, pulled;
    struct mr_idmap in_doubt; /* hashes of messages that may have crossed, but are not counted */
    int64_t in_doubt_until;   /* MR_NEVER until a session has had a chance to count them */
    struct mr_idmap suspects; /* hashes of messages over which the far side has hung up */
    int64_t suspects_until;
    struct mr_error suspicion;
    struct mr_log_gate gate;
    struct mr_buffer scratch;
};

static inline bool mr_bridge_is_exact(const struct mr_bridge *bridge)
{
    return bridge->remote.is_millrace;
}

/*
 * A token says what it answers: a kind, the number of a route or a flow, and a count or an index.
 */
enum mr_bridge_ask {
    MR_ASK_CONNECT = 1,
    MR_ASK_IDENTITY,
    MR_ASK_SUBSCRIBE,
    MR_ASK_RECALL,
    MR_ASK_SEND,
    MR_ASK_COMMIT,
    MR_ASK_SETTLE,
    MR_ASK_SKIP
};

static inline uint64_t mr_bridge_token(enum mr_bridge_ask ask, uint64_t number, size_t amount)
{
    return number << 20 | amount << 4 | ask;
}

static inline enum mr_bridge_ask mr_bridge_token_ask(uint64_t token)
{
    return token & 0xf;
}

static inline size_t mr_bridge_token_amount(uint64_t token)
{
    return token >> 4 & 0xffff;
}

static inline uint64_t mr_bridge_token_number(uint64_t token)
{
    return token >> 20;
}

/* ---- options.c */

/* The options that `remote` starts from. They borrow from the bridge's. */
void mr_bridge_connection_options(const struct mr_bridge_options *bridge,
                                  struct mr_connection_options *out);

/* The pauses between sessions, which `remote` may set. */
mr_status mr_bridge_read_pace(const struct mr_bridge_options *bridge,
                              struct mr_failover_options *out);

/* Takes the next of a list's patterns, such as "queue.a.>", apart. */
bool mr_bridge_next_pattern(struct mr_text *list, bool *is_topic, struct mr_text *path);

/* ---- mailbox.c */

enum mr_bridge_event_kind {
    MR_BRIDGE_DELIVERY,
    MR_BRIDGE_FLUSHED,
    MR_BRIDGE_ANSWER,
    MR_BRIDGE_RECORD,
    MR_BRIDGE_PAUSE,
    MR_BRIDGE_LOST
};

struct mr_bridge_event {
    enum mr_bridge_event_kind kind;
    mr_status status; /* for a pause, MR_OK is its end */
    struct mr_bridge_end *end;
    struct mr_bridge_route *route;
    uint64_t token;
    struct mr_delivery delivery; /* retained */
    struct mr_text name,
        text;    /* a key or a destination; a value or a reason. Either may be absent */
    char *texts; /* holds both */
};

/* Their context is an end, and their consumer a route. */
extern const struct mr_link_events mr_bridge_events;

/* Swaps the mailbox for the empty `events`, once it has some or by `deadline`. False: stop. */
bool mr_bridge_await_events(struct mr_bridge *bridge, int64_t deadline, struct mr_buffer *events);

/* Empties the buffer, and keeps its memory. */
void mr_bridge_release_events(struct mr_buffer *events);

/* ---- session.c */

/* The bridge's thread. */
void mr_bridge_run(void *context);

/* Ends the session, with mr_last_error as the reason, unless that is MR_OK or it has ended. */
void mr_bridge_check(struct mr_bridge *bridge, mr_status status);

/* A refusal on the spot comes as an answer, or for a request without a token ends the session. */
void mr_bridge_submit(struct mr_bridge_end *end, struct mr_request request);

/* Shows mr_last_error to operators. */
void mr_bridge_complain(struct mr_bridge *bridge);

/* Has the routes' and flows' times looked at by then. */
void mr_bridge_review_by(struct mr_bridge *bridge, int64_t time);

/* ---- route.c */

mr_status mr_bridge_add_routes(struct mr_bridge *bridge);
void mr_bridge_free_routes(struct mr_bridge *bridge);

/* Subscribes, and sets the prefetch, as far as the ends are ready. */
void mr_bridge_route_tend(struct mr_bridge_route *route);
void mr_bridge_route_on_answer(struct mr_bridge_route *route, mr_status status, const char *reason);
void mr_bridge_route_on_delivery(struct mr_bridge_route *route, const struct mr_delivery *delivery);
void mr_bridge_route_on_flushed(struct mr_bridge_route *route);
void mr_bridge_settle(const struct mr_bridge_route *route, uint64_t first, uint64_t last,
                      enum mr_outcome outcome, uint64_t token);

/* ---- flow.c */

/* The ms until what has been refused so often is tried again. */
int64_t mr_bridge_retry_delay(unsigned failures);

/* NULL without memory. */
struct mr_bridge_flow *mr_bridge_flow_open(struct mr_bridge_route *route, struct mr_text source,
                                           struct mr_text target);
void mr_bridge_flow_free(struct mr_bridge_flow *flow);

void mr_bridge_flow_add(struct mr_bridge_flow *flow, const struct mr_delivery *delivery,
                        enum mr_crossing crossing);
void mr_bridge_flow_on_flushed(struct mr_bridge_flow *flow);
void mr_bridge_flow_on_answer(struct mr_bridge_flow *flow, uint64_t token, mr_status status,
                              const char *reason);

/* `reason` is NULL once there is room again. */
void mr_bridge_flow_on_pause(struct mr_bridge_flow *flow, const char *reason);

/* Whether a batch or a settlement is on its way. */
bool mr_bridge_flows_await_answers(const struct mr_bridge_end *to);

/* Acts on the passing of time, which may free the flow. */
void mr_bridge_flow_review(struct mr_bridge_flow *flow);

/* ---- batch.c */

/* Sends the next batch of each flow that is due. */
void mr_bridge_flows_send(struct mr_bridge_end *to);

/* The far side has hung up over a frame that was too large, so one of the batches' is held back. */
void mr_bridge_flows_blame(struct mr_bridge *bridge);

/* ---- crossing.c */

/* The same in every process. Never 0. */
uint64_t mr_crossing_hash(const struct mr_payload *payload);

void mr_crossing_write_id(char id[MR_BRIDGE_ID_SIZE], const char *scope, struct mr_text name);

/* For the last two results, mr_last_error says why. */
enum mr_crossing mr_crossing_judge(const struct mr_bridge_flow *flow,
                                   const struct mr_payload *payload);

/* The message as the flow's target is to get it. */
mr_status mr_crossing_copy(const struct mr_bridge_flow *flow, const struct mr_delivery *delivery,
                           struct mr_payload **out);

#endif
