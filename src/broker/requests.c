/* The broker's side of mr_link_submit: each request is one work, done under its peer's lock. */
#include <stdio.h>

#include "broker/durable.h"
#include "broker/identity.h"
#include "broker/peer.h"
#include "broker/send.h"
#include "broker/settle.h"
#include "broker/temporary.h"
#include "broker/transaction.h"

static mr_status settle(struct mr_work *work, struct mr_subscription *subscription,
                        const struct mr_request *request)
{
    struct mr_transaction *transaction = NULL;
    mr_status status = request->transaction
                           ? mr_transaction_find(work->peer, request->transaction, &transaction)
                           : MR_OK;
    if (status == MR_OK)
        status = mr_settle_locked(work, subscription, &request->settlement, transaction);
    /* If its lock has passed, someone else has the message, so this work must not count. */
    if (status != MR_OK && transaction && subscription->lock_duration)
        transaction->spoilt = true;
    return status;
}

static mr_status on_subscription(struct mr_work *work, const struct mr_request *request)
{
    struct mr_subscription *subscription =
        mr_idmap_get(&work->peer->subscriptions, request->subscription);
    if (!subscription)
        return mr_fail(MR_ENOTFOUND, "that subscription does not exist, or no longer");
    if (request->kind == MR_REQUEST_SETTLE)
        return settle(work, subscription, request);
    if (request->kind == MR_REQUEST_UNSUBSCRIBE)
        mr_unsubscribe_locked(work, subscription, request->last_seen);
    else if (request->kind == MR_REQUEST_PULL)
        mr_subscription_pull(subscription, request->amount);
    else
        mr_subscription_set_prefetch(subscription,
                                     request->amount > 0 ? (size_t)request->amount : 0);
    return MR_OK;
}

static mr_status on_transaction(struct mr_work *work, const struct mr_request *request)
{
    struct mr_transaction *transaction;
    mr_status status = mr_transaction_find(work->peer, request->transaction, &transaction);
    if (status != MR_OK)
        return status;
    if (request->kind == MR_REQUEST_ROLLBACK) {
        mr_transaction_abort(transaction, work);
    } else if (request->kind == MR_REQUEST_ROLLBACK_ONLY) {
        transaction->spoilt = true;
        if (!transaction->rollback_cause) /* without memory, a general cause stands in */
            transaction->rollback_cause = strdup(request->name);
    } else {
        mr_transaction_commit(transaction, work->token);
        work->token = 0;
    }
    return MR_OK;
}

static mr_status on_registry(struct mr_work *work, const struct mr_request *request)
{
    struct mr_peer *peer = work->peer;
    mr_status status = MR_OK;
    pthread_mutex_lock(&peer->core->lock);
    if (request->kind == MR_REQUEST_DELETE_DURABLE)
        status = mr_durable_delete_locked(peer, request->name, &work->barrier_shelf);
    else if (request->kind == MR_REQUEST_CREATE_TEMPORARY)
        status = mr_temporary_create_locked(peer, request->name);
    else if (request->kind == MR_REQUEST_DELETE_TEMPORARY)
        status = mr_temporary_delete_locked(peer, request->name);
    else
        mr_temporary_watch_locked(peer, request->amount != 0);
    pthread_mutex_unlock(&peer->core->lock);
    work->barrier = request->kind == MR_REQUEST_DELETE_DURABLE;
    return status;
}

static mr_status resume(struct mr_peer *peer)
{
    size_t cursor = 0;
    for (struct mr_subscription *subscription;
         (subscription = mr_idmap_next(&peer->subscriptions, &cursor));)
        mr_subscription_resume(subscription);
    return MR_OK;
}

static mr_status disconnect(struct mr_work *work)
{
    work->peer->disconnect_token = work->token;
    work->token = 0;
    mr_peer_end_locked(work);
    return MR_OK;
}

static mr_status refuse_unless_open(struct mr_work *work, const struct mr_request *request)
{
    const struct mr_peer *peer = work->peer;
    if (request->kind == MR_REQUEST_CONNECT)
        return mr_identity_connect(work, request->hello);
    if (request->kind == MR_REQUEST_DISCONNECT && !peer->silent && !peer->disconnect_token)
        return disconnect(work);
    if (request->kind == MR_REQUEST_SEND)
        mr_payload_release(request->payload);
    return peer->state == MR_PEER_ENDED
               ? mr_fail(MR_ECLOSED, "the connection has ended")
               : mr_fail(MR_EPROTOCOL, "the connection has not logged in yet");
}

static mr_status handle(struct mr_work *work, const struct mr_request *request)
{
    if (work->peer->state != MR_PEER_OPEN)
        return refuse_unless_open(work, request);
    switch (request->kind) {
    case MR_REQUEST_SEND:
        return mr_send_locked(work, request);
    case MR_REQUEST_SETTLE:
    case MR_REQUEST_UNSUBSCRIBE:
    case MR_REQUEST_PREFETCH:
    case MR_REQUEST_PULL:
        return on_subscription(work, request);
    case MR_REQUEST_SUBSCRIBE:
        return mr_subscribe_locked(work, request->subscription, request->options);
    case MR_REQUEST_RESUME:
        return resume(work->peer);
    case MR_REQUEST_BEGIN:
        return mr_transaction_begin(work->peer, request->transaction);
    case MR_REQUEST_COMMIT:
    case MR_REQUEST_ROLLBACK:
    case MR_REQUEST_ROLLBACK_ONLY:
        return on_transaction(work, request);
    case MR_REQUEST_DELETE_DURABLE:
    case MR_REQUEST_CREATE_TEMPORARY:
    case MR_REQUEST_DELETE_TEMPORARY:
    case MR_REQUEST_WATCH_TEMPORARIES:
        return on_registry(work, request);
    case MR_REQUEST_CONNECT:
        return mr_identity_connect(work, request->hello);
    case MR_REQUEST_DISCONNECT:
        return disconnect(work);
    }
    return mr_fail(MR_EINVAL, "unknown request");
}

static mr_status submit_locked(struct mr_peer *peer, const struct mr_request *request)
{
    struct mr_work work = {.core = peer->core, .peer = peer, .token = request->token};
    mr_status status = handle(&work, request);
    if (status == MR_OK)
        mr_work_finish(&work);
    else
        mr_work_abandon(&work);
    if (peer->state == MR_PEER_ENDED)
        mr_peer_check_finished_locked(peer);
    return status;
}

mr_status mr_requests_submit(struct mr_link *link, const struct mr_request *request)
{
    struct mr_peer *peer = mr_container_of(link, struct mr_peer, link);
    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    bool called =
        mr_request_is_bare_send(request) && mr_send_as_call_locked(peer, request->payload);
    mr_status status = called ? MR_OK : submit_locked(peer, request);
    pthread_mutex_unlock(&peer->lock);
    if (status == MR_OK) {
        mr_wakes_release();
        return MR_OK;
    }

    /* Lanes that run now may leave errors of their own. */
    char reason[MR_ERROR_SIZE];
    (void)snprintf(reason, sizeof reason, "%s", mr_last_error());
    mr_wakes_release();
    return mr_fail(status, "%s", reason);
}

void mr_core_send_run(struct mr_link *link, struct mr_run *run)
{
    if (run->count == 0)
        return;
    struct mr_peer *peer = mr_container_of(link, struct mr_peer, link);
    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    for (size_t next = 0; next < run->count;) {
        size_t sent = mr_send_followers_locked(peer, run->payloads + next, run->count - next);
        if (sent == 0) {
            struct mr_request request = {.kind = MR_REQUEST_SEND, .payload = run->payloads[next++]};
            mr_peer_answer_locked(peer, 0, submit_locked(peer, &request));
        }
        next += sent;
    }
    pthread_mutex_unlock(&peer->lock);
    run->count = 0;
    mr_wakes_release();
}
