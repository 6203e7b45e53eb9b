/*
 * Settling that the server does for a client. An auto_settle delivery is consumed once the stream
 * has sent it, so whatever ends the connection returns the rest to their queues. An orderly end
 * must not return what the stream is still going to send, or the message would come twice.
 */
#include "server/internal.h"

void mr_server_subscription_init(struct mr_server_subscription *subscription, uint64_t number)
{
    *subscription = (struct mr_server_subscription){.number = number};
    mr_list_init(&subscription->holder);
}

void mr_server_subscription_free_locked(struct mr_server_subscription *subscription)
{
    mr_list_remove(&subscription->holder);
    mr_unsettled_free(&subscription->unsettled);
}

void mr_server_settle_locked(struct mr_server *server, struct mr_server_subscription *subscription,
                             uint64_t first, uint64_t last, uint64_t transaction)
{
    mr_unsettled_settle(&subscription->unsettled, first, last, transaction);
    if (transaction && mr_list_is_empty(&subscription->holder))
        mr_list_append(&server->holders, &subscription->holder);
}

void mr_server_end_transaction(struct mr_server *server, uint64_t transaction, bool committed)
{
    pthread_mutex_lock(&server->lock);
    mr_list_each (subscription, &server->holders, struct mr_server_subscription, holder) {
        mr_unsettled_end_transaction(&subscription->unsettled, transaction, committed);
        if (subscription->unsettled.held == 0)
            mr_list_remove(&subscription->holder);
    }
    pthread_mutex_unlock(&server->lock);
}

void mr_server_on_branch_ended(void *context, uint64_t transaction, bool returned)
{
    mr_server_end_transaction(context, transaction, !returned);
}

static void stop_deliveries(struct mr_server *server, uint64_t subscription)
{
    struct mr_request no_prefetch = {MR_REQUEST_PREFETCH, .subscription = subscription};
    mr_link_submit(server->link, &no_prefetch);
}

static mr_status consume(struct mr_server *server, uint64_t subscription, uint64_t last,
                         uint64_t transaction)
{
    struct mr_request request = {MR_REQUEST_SETTLE, 0, transaction, subscription,
                                 .settlement = {1, last, MR_CONSUMED}};
    return mr_link_submit(server->link, &request);
}

/* A transaction outlives the subscription, whose number it takes. It commits when all are sent. */
void mr_server_hold_unsent(struct mr_server *server, uint64_t subscription)
{
    stop_deliveries(server, subscription);
    uint64_t last = mr_stream_last_mark(server->stream, subscription);
    struct mr_request begin = {MR_REQUEST_BEGIN, .transaction = subscription};
    if (last && mr_link_submit(server->link, &begin) == MR_OK)
        consume(server, subscription, last, subscription);
}

static void disconnect(struct mr_server *server)
{
    struct mr_request request = {MR_REQUEST_DISCONNECT, .token = (uintptr_t)server->goodbye};
    server->goodbye = NULL;
    mr_stream_clear_deadline(server->stream);
    if (mr_link_submit(server->link, &request) != MR_OK)
        mr_stream_close(server->stream);
}

void mr_server_disconnect_when_sent(struct mr_server *server)
{
    void *number;
    for (size_t cursor = 0; (number = mr_idmap_next(&server->auto_settled, &cursor));)
        stop_deliveries(server, (uintptr_t)number);
    mr_stream_expect_close(server->stream);
    if (!mr_stream_last_mark(server->stream, 0))
        disconnect(server);
}

void mr_server_on_sent(void *context, uint64_t subscription, uint64_t tag)
{
    struct mr_server *server = context;
    if (!server->link)
        return;
    if (consume(server, subscription, tag, 0) == MR_ENOTFOUND &&
        !mr_stream_last_mark(server->stream, subscription))
        mr_link_submit(server->link,
                       &(struct mr_request){MR_REQUEST_COMMIT, .transaction = subscription});
    if (server->goodbye && !mr_stream_last_mark(server->stream, 0))
        disconnect(server);
}
