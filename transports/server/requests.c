/*
 * Requests on their way to the link, and their replies. A token is the address of a pending reply.
 * Those with short notes are reused, so that confirming a send allocates nothing. What is batched
 * goes ahead of any other request, so order holds.
 */
#include <stdlib.h>

#include "base/error.h"
#include "server/internal.h"

enum {
    SHORT_NOTE = 64,
    MOST_SPARE = 256
};

struct mr_pending {
    struct mr_list node;
    enum mr_request_kind kind;
    uint64_t subscription, transaction;
    struct mr_note note; /* in `bytes`, or absent */
    char bytes[];
};

struct mr_pending *mr_server_keep_pending(struct mr_server *server,
                                          const struct mr_request *request, struct mr_note note)
{
    bool is_short = note.size <= SHORT_NOTE;
    pthread_mutex_lock(&server->lock);
    struct mr_pending *pending =
        is_short ? mr_list_first(&server->spare, struct mr_pending, node) : NULL;
    if (pending) {
        mr_list_remove(&pending->node);
        server->spare_count--;
    } else {
        pending = malloc(sizeof *pending + (is_short ? SHORT_NOTE : note.size));
    }
    if (pending) {
        *pending = (struct mr_pending){.kind = request->kind,
                                       .subscription = request->subscription,
                                       .transaction = request->transaction};
        if (note.data)
            pending->note =
                (struct mr_note){memcpy(pending->bytes, note.data, note.size), note.size};
        mr_list_append(&server->pending, &pending->node);
    }
    pthread_mutex_unlock(&server->lock);
    return pending;
}

static void release(struct mr_server *server, struct mr_pending *pending)
{
    pthread_mutex_lock(&server->lock);
    mr_list_remove(&pending->node);
    bool kept = pending->note.size <= SHORT_NOTE && server->spare_count < MOST_SPARE;
    if (kept) {
        mr_list_append(&server->spare, &pending->node);
        server->spare_count++;
    }
    pthread_mutex_unlock(&server->lock);
    if (!kept)
        free(pending);
}

/* With the link closed, no other thread is left to lock against. */
void mr_server_free_pending(struct mr_server *server)
{
    mr_list_take_all(&server->spare, &server->pending);
    mr_list_each (pending, &server->spare, struct mr_pending, node)
        free(pending);
    mr_list_init(&server->spare);
    server->spare_count = 0;
}

void mr_server_on_fail(void *context, uint64_t token, mr_status status, const char *reason)
{
    struct mr_server *server = context;
    struct mr_pending *pending =
        (struct mr_pending *)(uintptr_t)token; /* NOLINT(performance-no-int-to-ptr) */
    struct mr_reply reply = {MR_REQUEST_SEND, .status = status, .reason = reason};
    if (!pending) {
        server->ops->reply(server, &reply);
        return;
    }
    /*
     * The client's next frame may depend on the record, whereas a new phase may close the stream.
     */
    if (pending->kind == MR_REQUEST_COMMIT)
        mr_server_end_transaction(server, pending->transaction, status == MR_OK);
    reply = (struct mr_reply){pending->kind, pending->subscription, pending->note, status, reason};
    if (pending->note.data || status != MR_OK)
        server->ops->reply(server, &reply);
    release(server, pending);
    if (reply.kind == MR_REQUEST_CONNECT || reply.kind == MR_REQUEST_DISCONNECT) {
        atomic_store(&server->link_status, (int)status);
        mr_stream_wake(server->stream);
    }
}

void mr_server_on_confirm(void *context, uint64_t token)
{
    mr_server_on_fail(context, token, MR_OK, NULL);
}

/* Whether something here depends on the result, even if the client wants no reply. */
static bool is_followed_up(enum mr_request_kind kind)
{
    return kind == MR_REQUEST_CONNECT || kind == MR_REQUEST_DISCONNECT ||
           kind == MR_REQUEST_SUBSCRIBE || kind == MR_REQUEST_COMMIT;
}

static mr_status submit(struct mr_server *server, struct mr_request *request, struct mr_note note)
{
    if (!note.data && !is_followed_up(request->kind))
        return mr_link_submit(server->link, request);
    struct mr_pending *pending = mr_server_keep_pending(server, request, note);
    if (!pending) {
        if (request->kind == MR_REQUEST_SEND)
            mr_payload_release(request->payload);
        return mr_out_of_memory();
    }
    request->token = (uintptr_t)pending;
    mr_status status = mr_link_submit(server->link, request);
    if (status != MR_OK)
        release(server, pending);
    return status;
}

mr_status mr_server_submit(struct mr_server *server, struct mr_request *request,
                           struct mr_note note)
{
    enum mr_request_kind kind = request->kind;
    mr_server_flush(server);
    if (kind == MR_REQUEST_SUBSCRIBE && request->options->auto_settle &&
        !mr_idmap_put(&server->auto_settled, request->subscription,
                      (void *)(uintptr_t)request->subscription)) /* NOLINT(*-no-int-to-ptr) */
        return mr_out_of_memory();
    if (kind == MR_REQUEST_UNSUBSCRIBE &&
        mr_idmap_remove(&server->auto_settled, request->subscription))
        mr_server_hold_unsent(server, request->subscription);

    mr_status status = submit(server, request, note);
    /* A wildcard may cover thousands of destinations, so the next frame looks at the clock. */
    if (kind == MR_REQUEST_SUBSCRIBE || kind == MR_REQUEST_UNSUBSCRIBE)
        server->frames = MR_SERVER_UNTIMED_FRAMES - 1;
    if (kind == MR_REQUEST_SUBSCRIBE && status != MR_OK)
        mr_idmap_remove(&server->auto_settled, request->subscription);
    if (kind == MR_REQUEST_ROLLBACK || (kind == MR_REQUEST_COMMIT && status != MR_OK))
        mr_server_end_transaction(server, request->transaction, false);
    return status;
}

/* If the range is refused, each acknowledgement in it gets the result that it would have alone. */
static void flush_acks(struct mr_server *server)
{
    struct mr_request request = server->acks;
    struct mr_settlement *range = &request.settlement;
    server->acks.subscription = 0;
    if (range->joined && mr_link_submit(server->link, &request) == MR_OK)
        return;
    unsigned count = range->joined + 1;
    range->last -= range->joined;
    for (range->joined = 0; count > 0; count--, range->last++) {
        mr_status status = mr_link_submit(server->link, &request);
        if (status != MR_OK)
            mr_server_on_fail(server, 0, status, mr_last_error());
    }
}

void mr_server_flush(struct mr_server *server)
{
    if (server->sends.count)
        mr_link_send(server->link, &server->sends);
    if (server->acks.subscription)
        flush_acks(server);
}

void mr_server_batch_ack(struct mr_server *server, const struct mr_request *request)
{
    struct mr_request *range = &server->acks;
    struct mr_settlement *so_far = &range->settlement;
    const struct mr_settlement *next = &request->settlement;
    if (range->subscription == request->subscription && next->last == so_far->last + 1 &&
        (next->first == next->last || next->first == so_far->first) &&
        so_far->joined < MR_MAX_JOINED) {
        so_far->last++;
        so_far->joined++;
        return;
    }
    mr_server_flush(server);
    *range = *request;
}

void mr_server_set_rollback_only(struct mr_server *server, uint64_t transaction)
{
    if (!transaction || !server->link)
        return;
    struct mr_error cause;
    mr_error_save(&cause, MR_EROLLEDBACK);
    struct mr_request request = {MR_REQUEST_ROLLBACK_ONLY, .transaction = transaction,
                                 .name = cause.reason};
    mr_link_submit(server->link, &request); /* refused only if no commit could succeed anyway */
    (void)mr_error_restore(&cause);
}
