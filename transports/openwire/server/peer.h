/*
 * One OpenWire client, between its stream and its link. The stream's loop turns commands into
 * requests. The link's events come on any thread, and write their frames straight to the outbox.
 */
#ifndef MR_OPENWIRE_SERVER_PEER_H
#define MR_OPENWIRE_SERVER_PEER_H

#include "openwire/codec/codec.h"
#include "openwire/codec/convert.h"
#include "openwire/server/parts.h"
#include "server/server.h"

enum {
    MR_OW_SCRATCH_KEPT = 64 * 1024 /* the most that a reused buffer holds on to */
};

/* What is owed for one command. It is the note of that command's request. */
struct mr_ow_answer {
    struct mr_ow_head command;
    struct mr_ow_key part; /* the consumer that subscribes, or the producer with a window */
    int32_t window;        /* not 0: the size for a ProducerAck */
    bool is_commit;
    bool is_xa; /* with the next two: the operation, and the answer to a prepare */
    uint8_t xa_operation, vote;
    bool bad_destination; /* is why the command failed */
    bool deferred;        /* the link's reply will give the answer */
};

static inline struct mr_note mr_ow_note(const struct mr_ow_answer *answer)
{
    return (struct mr_note){answer, sizeof *answer};
}

struct mr_ow_peer {
    struct mr_server server;

    /* Fixed while a link is open. */
    int version;
    enum mr_ow_client client;
    size_t frame_limit; /* the largest frame that the client reads */
    struct mr_buffer connection_id, client_id;
    bool fault_tolerant; /* the client reconnects by itself, and repeats what went unanswered */
    bool has_reconnected;

    /* Only for the stream's loop. */
    bool negotiated;          /* the wire format is agreed */
    size_t to_discard;        /* of a frame that is too large */
    int64_t max_inactivity;   /* the agreed MaxInactivityDuration */
    int64_t grace_ends;       /* until then the client sends no keep-alives; 0: that has passed */
    struct mr_buffer strings; /* of the command in hand */
    struct mr_buffer words;   /* texts on their way to the link */
    struct mr_ow_scratch incoming;
    size_t inflated;                   /* bytes, in the current read */
    struct mr_buffer last_destination; /* of the latest send that could join a batch */
    struct mr_ow_parts producers;      /* only those with a window */
    struct mr_ow_parts announced;      /* the producers that the link knows, for advisories */
    uint64_t last_subscription;
    struct mr_map associations; /* by xid: the XA branches that it is working on */
    uint64_t last_association;
    struct mr_ow_replay {
        int64_t ends;    /* by mr_steady_ms, a transaction that begins later is no replay */
        int32_t last_id; /* of a command */
        uint64_t gaps;   /* in those ids */
        struct mr_idmap suspects; /* open transactions that may be replays */
    } replay;

    atomic_bool has_unfit; /* so that the loop need not lock to see that `unfit` is empty */

    /* Guarded by the server's lock. */
    struct mr_ow_parts consumers;
    int64_t last_dispatch; /* numbers the dispatches: the client's brokerSequenceId */
    struct mr_ow_scratch outgoing;
    struct mr_buffer dispatch_key, dispatch_frame;
    struct mr_buffer unfit; /* the deliveries that mr_ow_reject_unfit is to reject */
    struct mr_ow_watcher {
        struct mr_ow_key key;
        bool queues, topics; /* neither: there is no advisory consumer */
        int64_t backlog;     /* advisories written since the outbox filled */
    } watcher;
};

/* Serves one kind of command. Unless it defers the answer, its result is the answer. */
typedef mr_status mr_ow_handler(struct mr_ow_peer *peer, const union mr_ow_command *command,
                                struct mr_ow_answer *answer);

/* ---- peer.c */

mr_status mr_ow_on_open(struct mr_stream *stream, void **context);

static inline struct mr_ow_id mr_ow_id_of(const struct mr_ow_peer *peer, uint8_t type,
                                          struct mr_ow_key key)
{
    return (struct mr_ow_id){type, mr_buffer_text(&peer->connection_id), key.session, key.value};
}

uint64_t mr_ow_xa_number(const struct mr_ow_peer *peer, const struct mr_ow_transaction_id *id);

/* The link's number for a transaction, which unlike a client's is never 0; 0 for none. */
static inline uint64_t mr_ow_transaction_of(const struct mr_ow_peer *peer,
                                            const struct mr_ow_transaction_id *id)
{
    if (id->type == MR_OW_XA_TRANSACTION_ID)
        return mr_ow_xa_number(peer, id);
    return id->type == MR_OW_LOCAL_TRANSACTION_ID ? ((uint64_t)id->value & INT64_MAX) + 1 : 0;
}

/* Copies texts to `words` as C strings; an empty one gives NULL. One with a NUL is refused. */
mr_status mr_ow_to_strings(struct mr_ow_peer *peer, size_t count, const struct mr_text texts[],
                           const char *out[]);

/* ---- replies.c */

void mr_ow_send(struct mr_ow_peer *peer, const struct mr_ow_head *command);

/* Submits a request. On MR_OK the link's event gives the answer, if one is owed. */
mr_status mr_ow_submit(struct mr_ow_peer *peer, struct mr_request request,
                       struct mr_ow_answer *answer);

void mr_ow_give_answer(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                       const char *reason);

void mr_ow_reply(struct mr_server *server, const struct mr_reply *reply);

/* Tells the client's exception listener. */
void mr_ow_last_error(struct mr_server *server, mr_status status, const char *reason,
                      struct mr_note unused);

/* ---- login.c */

extern const struct mr_link_events mr_ow_events;

void mr_ow_offer(struct mr_ow_peer *peer);
mr_ow_handler mr_ow_negotiate, mr_ow_log_in;
void mr_ow_end_grace_if_due(struct mr_ow_peer *peer);

/* ---- producers.c */

mr_ow_handler mr_ow_add_producer, mr_ow_send_message, mr_ow_transact;
void mr_ow_remove_producers(struct mr_ow_peer *peer, const struct mr_ow_id *owner);

/* Gives back the window of a refused message of that size, and fails its transaction. */
void mr_ow_refuse_message(struct mr_ow_peer *peer, const struct mr_ow_message *message, size_t size,
                          struct mr_ow_answer *answer);

/* ---- xa.c */

mr_ow_handler mr_ow_xa_transact;
void mr_ow_xa_respond(struct mr_ow_peer *peer, const struct mr_ow_answer *answer, mr_status status,
                      const char *reason);
void mr_ow_xa_forget_all(struct mr_ow_peer *peer);

/* ---- replay.c */

/* After the link has begun a transaction. */
void mr_ow_replay_watch(struct mr_ow_peer *peer, uint64_t transaction);

/* Before its commit, which then fails if it may be a replay that has lost acknowledgements. */
void mr_ow_replay_judge(struct mr_ow_peer *peer, uint64_t transaction);
void mr_ow_replay_forget(struct mr_ow_peer *peer, uint64_t transaction);
void mr_ow_replay_free(struct mr_ow_replay *replay);

/* Commands that the client's transport makes by itself have no id. */
static inline void mr_ow_note_command(struct mr_ow_replay *replay, int32_t id)
{
    if (id == 0)
        return;
    replay->gaps += (uint32_t)id != (uint32_t)replay->last_id + 1;
    replay->last_id = id;
}

/* ---- consumers.c */

mr_ow_handler mr_ow_add_consumer, mr_ow_acknowledge, mr_ow_pull, mr_ow_set_prefetch,
    mr_ow_delete_durable;

/* `last_delivered` is RemoveInfo's. With no link, the consumers are only freed. */
void mr_ow_remove_consumers(struct mr_ow_peer *peer, const struct mr_ow_id *owner,
                            int64_t last_delivered);

/* Forgets a consumer whose subscription was refused. From any thread. */
void mr_ow_cancel_subscribe(struct mr_ow_peer *peer, struct mr_ow_key key, uint64_t subscription);

bool mr_ow_on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                      size_t count);
void mr_ow_on_end(void *context, void *consumer);

/* ---- unfit.c */

/*
 * Lists a delivery for the dead-letter queue, with mr_last_error as the cause. `pull_timeout` is
 * that of the pull which it answered, or NULL. Wake the stream afterwards. False: out of memory.
 */
bool mr_ow_note_unfit_locked(struct mr_ow_peer *peer, uint64_t subscription, uint64_t tag,
                             const int64_t *pull_timeout);

/* Call before reading commands too, or an acknowledged range would consume a listed delivery. */
void mr_ow_reject_unfit(struct mr_ow_peer *peer);

/* ---- temporaries.c */

/* Whether this is the consumer by which the client itself follows temporary destinations. */
bool mr_ow_is_for_watcher(struct mr_ow_peer *peer, const struct mr_ow_consumer_info *info);
mr_ow_handler mr_ow_change_destination, mr_ow_add_watcher;
void mr_ow_remove_watcher(struct mr_ow_peer *peer, const struct mr_ow_id *owner);
bool mr_ow_is_watcher_locked(const struct mr_ow_peer *peer, const struct mr_ow_id *consumer);
void mr_ow_on_temporary(void *context, const char *name, bool exists);

#endif
