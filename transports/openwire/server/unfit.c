/*
 * Deliveries that a client could not read whole. They are never dispatched, and go to the
 * dead-letter queue with the reason, so that the messages behind them go on. An event may not call
 * the link, so it lists them for the stream's loop.
 */
#include "base/error.h"
#include "base/log.h"
#include "openwire/server/peer.h"

struct unfit {
    uint64_t subscription, tag;
    bool pulled;
    int64_t pull_timeout;
    char cause[MR_ERROR_SIZE];
};

bool mr_ow_note_unfit_locked(struct mr_ow_peer *peer, uint64_t subscription, uint64_t tag,
                             const int64_t *pull_timeout)
{
    struct unfit unfit = {subscription, tag, .pulled = pull_timeout != NULL,
                          .pull_timeout = pull_timeout ? *pull_timeout : 0};
    strncpy(unfit.cause, mr_last_error(), sizeof unfit.cause - 1);
    atomic_store(&peer->has_unfit, true);
    return mr_buffer_append(&peer->unfit, &unfit, sizeof unfit);
}

/* A request fails only if the consumer has ended, which has returned the message to its queue. */
static void reject(struct mr_ow_peer *peer, const struct unfit *unfit)
{
    static struct mr_log_gate gate;
    if (mr_log_gate_pass(&gate))
        mr_log(MR_LOG_WARNING, "a message cannot go to the OpenWire client at %s: %s",
               mr_stream_address(peer->server.stream), unfit->cause);
    struct mr_request request = {
        MR_REQUEST_SETTLE, .subscription = unfit->subscription,
        .settlement = {unfit->tag, unfit->tag, MR_REJECTED, .cause = unfit->cause}};
    mr_link_submit(peer->server.link, &request);
    if (unfit->pulled) /* the client still waits for its one message */
        mr_link_submit(peer->server.link,
                       &(struct mr_request){MR_REQUEST_PULL, .subscription = unfit->subscription,
                                            .amount = unfit->pull_timeout});
}

void mr_ow_reject_unfit(struct mr_ow_peer *peer)
{
    if (!atomic_load(&peer->has_unfit))
        return;
    pthread_mutex_lock(&peer->server.lock);
    struct mr_buffer list = peer->unfit;
    peer->unfit = (struct mr_buffer){0};
    atomic_store(&peer->has_unfit, false);
    pthread_mutex_unlock(&peer->server.lock);

    for (size_t i = 0; i < mr_buffer_count(&list, struct unfit); i++)
        reject(peer, &mr_buffer_items(&list, struct unfit)[i]);
    mr_buffer_free(&list);
}
