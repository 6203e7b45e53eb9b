/* The link's state: what is set up, what is deferred, and what a lost socket does to each. */
#include "stomp/remote.h"

#include <stdio.h>
#include <stdlib.h>

#include "exec/lane.h"
#include "net/tls.h"
#include "stomp/stomp.h"

enum {
    STOMP_PORT = 61613,
    STOMP_TLS_PORT = 61612
};

void mr_remote_answer_locked(struct mr_remote *remote, uint64_t token, mr_status status,
                             const char *reason)
{
    if (status != MR_OK)
        remote->events->fail(remote->context, token, status, reason);
    else if (token)
        remote->events->confirm(remote->context, token);
}

void mr_remote_obstruct_locked(struct mr_remote *remote, const char *reason)
{
    int64_t timeout = remote->members[0].options.request_timeout;
    struct mr_pause pause = {
        .paused = reason != NULL, .reason = reason, .timeout = timeout ? timeout : MR_UNLIMITED};
    remote->events->pause(remote->context, &pause);
}

static void free_subscription(struct mr_remote_subscription *subscription)
{
    if (!subscription)
        return;
    mr_remote_free_ack_ids(subscription);
    free(subscription->options);
    free(subscription);
}

static mr_status remember_locked(struct mr_remote *remote, const struct mr_request *request)
{
    struct mr_remote_subscription *subscription = calloc(1, sizeof *subscription);
    if (!subscription)
        return mr_out_of_memory();
    subscription->number = request->subscription;
    subscription->options = mr_subscribe_options_copy(request->options);
    if (subscription->options &&
        mr_idmap_put(&remote->subscriptions, request->subscription, subscription))
        return MR_OK;
    free_subscription(subscription);
    return mr_out_of_memory();
}

void mr_remote_forget_locked(struct mr_remote *remote, uint64_t subscription)
{
    free_subscription(mr_idmap_remove(&remote->subscriptions, subscription));
}

static mr_status defer_locked(struct mr_remote *remote, const struct mr_request *request)
{
    const char *name = request->kind == MR_REQUEST_DELETE_DURABLE ? request->name : NULL;
    struct mr_remote_errand *errand = malloc(sizeof *errand + mr_text_of(name).size + 1);
    if (!errand)
        return mr_out_of_memory();
    *errand = (struct mr_remote_errand){.request = *request};
    if (name)
        errand->request.name = memcpy(errand->name, name, strlen(name) + 1);
    if (request->kind == MR_REQUEST_SEND)
        mr_payload_retain(request->payload);
    mr_list_append(&remote->deferred, &errand->node);
    return MR_OK;
}

static void free_deferred(struct mr_remote_errand *errand)
{
    if (errand->request.kind == MR_REQUEST_SEND)
        mr_payload_release(errand->request.payload);
    mr_list_remove(&errand->node);
    free(errand);
}

static bool has_deferred_send_locked(struct mr_remote *remote)
{
    mr_list_each (errand, &remote->deferred, struct mr_remote_errand, node)
        if (errand->request.kind == MR_REQUEST_SEND && !errand->request.transaction)
            return true;
    return false;
}

/* Closing, and a pull that may not wait, do not wait for a broker that may never come. */
static mr_status submit_offline_locked(struct mr_remote *remote, const struct mr_request *request)
{
    const struct mr_remote_subscription *subscription;
    switch (request->kind) {
    case MR_REQUEST_SETTLE:
        return mr_fail(MR_ESTALE, "the connection was interrupted, so the message will come again");
    case MR_REQUEST_DISCONNECT:
        if (has_deferred_send_locked(remote))
            return mr_fail(MR_ECLOSED, "no broker came to take the last sends");
        break;
    case MR_REQUEST_UNSUBSCRIBE:
        break;
    case MR_REQUEST_PULL:
        subscription = mr_idmap_get(&remote->subscriptions, request->subscription);
        if (!subscription || request->amount != 0)
            return defer_locked(remote, request);
        remote->events->end(remote->context, subscription->options->consumer);
        break;
    default:
        return defer_locked(remote, request);
    }
    mr_remote_answer_locked(remote, request->token, MR_OK, NULL);
    return MR_OK;
}

static mr_status submit_locked(struct mr_remote *remote, const struct mr_request *request)
{
    if (remote->phase == MR_REMOTE_ENDED)
        return mr_fail(MR_ECLOSED, "the connection to the broker has ended");
    if (request->kind == MR_REQUEST_CONNECT) {
        remote->login_token = request->token;
        remote->obeys_pauses = request->hello->obeys_pauses;
        return mr_remote_dial_locked(remote);
    }
    if (request->kind == MR_REQUEST_SUBSCRIBE && remember_locked(remote, request) != MR_OK)
        return MR_ENOMEM;
    remote->last_socket |= request->kind == MR_REQUEST_DISCONNECT;

    mr_status status = remote->phase == MR_REMOTE_OPEN ? mr_remote_write_locked(remote, request)
                                                       : submit_offline_locked(remote, request);
    bool unsubscribed =
        request->kind == MR_REQUEST_UNSUBSCRIBE && (status == MR_OK || status == MR_ENOTFOUND);
    if (unsubscribed || (request->kind == MR_REQUEST_SUBSCRIBE && status != MR_OK))
        mr_remote_forget_locked(remote, request->subscription);
    return status;
}

static mr_status submit(struct mr_link *link, const struct mr_request *request)
{
    struct mr_remote *remote = mr_container_of(link, struct mr_remote, link);
    mr_wakes_hold();
    pthread_mutex_lock(&remote->lock);
    mr_status status = submit_locked(remote, request);
    pthread_mutex_unlock(&remote->lock);
    if (request->kind == MR_REQUEST_SEND)
        mr_payload_release(request->payload);
    mr_wakes_release();
    return status;
}

/* A refusal goes to whoever asked. Only a lack of memory is the socket's affair. */
static mr_status replay_locked(struct mr_remote *remote, const struct mr_request *request)
{
    mr_status status = mr_remote_write_locked(remote, request);
    if (status == MR_OK || status == MR_ENOMEM)
        return status;
    if (status != MR_ENOTFOUND) /* its consumer has closed meanwhile */
        mr_remote_answer_locked(remote, request->token, status, mr_last_error());
    if (request->kind == MR_REQUEST_SUBSCRIBE && request->token)
        mr_remote_forget_locked(remote, request->subscription);
    return MR_OK;
}

void mr_remote_refuse_again_locked(struct mr_remote *remote,
                                   struct mr_remote_subscription *subscription, mr_status status,
                                   const char *reason)
{
    char sentence[MR_ERROR_SIZE];
    (void)snprintf(sentence, sizeof sentence, "cannot subscribe to %.200s again: %.280s",
                   subscription->options->destination, reason);
    subscription->refused = true;
    mr_remote_answer_locked(remote, 0, status, sentence);
    if (subscription->options->prefetch == 0 && !subscription->options->browse)
        remote->events->end(remote->context, subscription->options->consumer); /* of any pull */
}

void mr_remote_check_restored_locked(struct mr_remote *remote)
{
    const struct mr_remote_errand *oldest =
        mr_list_first(&remote->awaited, struct mr_remote_errand, node);
    if (!remote->restoring || (oldest && oldest->receipt <= remote->restored_at))
        return;
    remote->restoring = false;
    const struct mr_member *member = &remote->members[remote->member];
    mr_set_error("connected to %.256s:%d", member->uri->host, member->port);
    remote->events->state(remote->context, MR_LINK_RESTORED, MR_OK, mr_last_error());
}

mr_status mr_remote_restore_locked(struct mr_remote *remote)
{
    struct mr_remote_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&remote->subscriptions, &cursor));) {
        struct mr_request again = {.kind = MR_REQUEST_SUBSCRIBE,
                                   .subscription = subscription->number};
        subscription->refused = false;
        mr_status status = subscription->confirmed ? mr_remote_write_locked(remote, &again) : MR_OK;
        if (status == MR_ENOMEM)
            return status;
        if (status != MR_OK)
            mr_remote_refuse_again_locked(remote, subscription, status, mr_last_error());
    }
    remote->restoring = true;
    remote->restored_at = remote->last_receipt;
    const struct mr_remote_transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_idmap_next(&remote->transactions, &cursor));) {
        struct mr_request again = {.kind = MR_REQUEST_BEGIN, .transaction = transaction->number};
        if (replay_locked(remote, &again) != MR_OK)
            return MR_ENOMEM;
    }
    mr_list_each (errand, &remote->deferred, struct mr_remote_errand, node) {
        if (replay_locked(remote, &errand->request) != MR_OK)
            return MR_ENOMEM;
        free_deferred(errand);
    }
    mr_remote_check_restored_locked(remote);
    return MR_OK;
}

/* Subscribing twice does no harm, and a lost socket has ended its subscriptions. */
static void abandon_locked(struct mr_remote *remote, struct mr_remote_errand *errand,
                           const char *reason)
{
    const struct mr_request *request = &errand->request;
    mr_list_remove(&errand->node);
    if (request->kind == MR_REQUEST_SUBSCRIBE) {
        const struct mr_remote_subscription *subscription =
            mr_idmap_get(&remote->subscriptions, request->subscription);
        if (subscription && !subscription->confirmed) {
            mr_list_append(&remote->deferred, &errand->node);
            return;
        }
    } else if (request->kind == MR_REQUEST_UNSUBSCRIBE) {
        mr_remote_answer_locked(remote, request->token, MR_OK, NULL);
    } else {
        mr_set_error("the outcome is unknown, since the connection was interrupted: %s", reason);
        mr_remote_answer_locked(remote, request->token, MR_EUNKNOWN, mr_last_error());
    }
    free(errand);
}

void mr_remote_interrupt_locked(struct mr_remote *remote, const char *reason)
{
    mr_list_each (errand, &remote->awaited, struct mr_remote_errand, node)
        abandon_locked(remote, errand, reason);
    struct mr_remote_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&remote->subscriptions, &cursor));) {
        subscription->stale_through = subscription->last_tag;
        mr_remote_free_ack_ids(subscription);
    }
    struct mr_remote_transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_idmap_next(&remote->transactions, &cursor));)
        transaction->interrupted = true;
}

static bool needs_this_thread(struct mr_link *link)
{
    return mr_net_owns_this_thread(mr_container_of(link, struct mr_remote, link)->net);
}

static void free_state(struct mr_remote *remote)
{
    mr_list_each (errand, &remote->deferred, struct mr_remote_errand, node)
        free_deferred(errand);
    mr_list_each (errand, &remote->awaited, struct mr_remote_errand, node)
        free(errand);
    void *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&remote->subscriptions, &cursor));)
        free_subscription(each);
    for (size_t cursor = 0; (each = mr_idmap_next(&remote->transactions, &cursor));)
        mr_remote_free_transaction(each);
    mr_idmap_free(&remote->subscriptions);
    mr_idmap_free(&remote->transactions);
}

static void close_link(struct mr_link *link)
{
    struct mr_remote *remote = mr_container_of(link, struct mr_remote, link);
    pthread_mutex_lock(&remote->lock);
    remote->phase = MR_REMOTE_ENDED;
    pthread_mutex_unlock(&remote->lock);
    mr_net_destroy(remote->net);

    free_state(remote);
    for (size_t i = 0; i < remote->member_count; i++)
        mr_tls_release(remote->members[i].tls);
    free(remote->members);
    mr_uri_free(remote->uri);
    pthread_mutex_destroy(&remote->lock);
    free(remote);
}

/* Options written on a member win over those of the list. */
static mr_status read_member(const struct mr_uri *list, const struct mr_uri *uri,
                             struct mr_member *member)
{
    bool secure = strcmp(uri->scheme, "stomp+ssl") == 0;
    if (!secure && strcmp(uri->scheme, "stomp") != 0)
        return mr_fail(MR_EUNSUPPORTED, "failover takes stomp and stomp+ssl URIs, not %.64s://",
                       uri->scheme);
    if (!*uri->host)
        return mr_fail(MR_EINVAL, "the %s:// URI has no host", uri->scheme);
    member->uri = uri;
    member->port = uri->port != MR_NO_PORT ? uri->port : secure ? STOMP_TLS_PORT : STOMP_PORT;
    mr_connection_options_init(&member->options);
    mr_status status = mr_connection_options_read(&member->options, list);
    if (status == MR_OK)
        status = mr_connection_options_read(&member->options, uri);
    return status == MR_OK && secure ? mr_tls_for_client(&member->options, &member->tls) : status;
}

static mr_status read_members(struct mr_remote *remote)
{
    const struct mr_uri *uri = remote->uri;
    bool is_list = uri->member_count > 0;
    size_t count = is_list ? uri->member_count : 1;
    remote->members = calloc(count, sizeof *remote->members);
    if (!remote->members)
        return mr_out_of_memory();
    remote->member_count = count;
    for (size_t i = 0; i < count; i++) {
        mr_status status = read_member(uri, is_list ? uri->members[i] : uri, &remote->members[i]);
        if (status != MR_OK)
            return status;
    }
    if (is_list)
        remote->failover = remote->members[0].options.failover;
    if (remote->failover.randomize)
        remote->member = mr_hash(mr_text_of(uri->scheme)) % count; /* the hash's key is random */
    return MR_OK;
}

mr_status mr_stomp_open_link(const char *uri, const struct mr_link_events *events, void *context,
                             struct mr_link **out)
{
    static const struct mr_link_ops ops = {
        .submit = submit, .needs_this_thread = needs_this_thread, .close = close_link};
    struct mr_remote *remote = calloc(1, sizeof *remote);
    if (!remote)
        return mr_out_of_memory();
    remote->link.ops = &ops;
    remote->events = events;
    remote->context = context;
    pthread_mutex_init(&remote->lock, NULL);
    mr_list_init(&remote->deferred);
    mr_list_init(&remote->awaited);

    mr_status status = mr_uri_parse(uri, &remote->uri);
    if (status == MR_OK)
        status = read_members(remote);
    if (status == MR_OK)
        status = mr_net_create("mr-client", 1, &remote->net);
    if (status != MR_OK) {
        close_link(&remote->link);
        return status;
    }
    *out = &remote->link;
    return MR_OK;
}
