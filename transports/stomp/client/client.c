/* The link's state: what is set up, what is deferred, and what a lost socket does to each. */
#include "stomp/client/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "exec/lane.h"
#include "exec/takeover.h"
#include "net/tls.h"
#include "stomp/codec/extension.h"
#include "stomp/stomp.h"

enum {
    STOMP_PORT = 61613,
    STOMP_TLS_PORT = 61612
};

void mr_stomp_client_answer_locked(struct mr_stomp_client *client, uint64_t token, mr_status status,
                                   const char *reason)
{
    if (status != MR_OK)
        client->events->fail(client->context, token, status, reason);
    else if (token)
        client->events->confirm(client->context, token);
}

void mr_stomp_client_pause_sends_locked(struct mr_stomp_client *client, const char *reason)
{
    int64_t timeout = client->members[0].options.request_timeout;
    struct mr_pause pause = {
        .paused = reason != NULL, .reason = reason, .timeout = timeout ? timeout : MR_UNLIMITED};
    client->events->pause(client->context, &pause);
}

static void free_subscription(struct mr_stomp_client_subscription *subscription)
{
    if (!subscription)
        return;
    mr_stomp_client_free_ack_ids(subscription);
    free(subscription->options);
    free(subscription);
}

static mr_status remember_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    struct mr_stomp_client_subscription *subscription = calloc(1, sizeof *subscription);
    if (!subscription)
        return mr_out_of_memory();
    subscription->number = request->subscription;
    mr_list_init(&subscription->retries);
    subscription->options = mr_subscribe_options_copy(request->options);
    if (subscription->options &&
        mr_idmap_put(&client->subscriptions, request->subscription, subscription))
        return MR_OK;
    free_subscription(subscription);
    return mr_out_of_memory();
}

void mr_stomp_client_forget_locked(struct mr_stomp_client *client, uint64_t subscription)
{
    free_subscription(mr_idmap_remove(&client->subscriptions, subscription));
}

static mr_status defer_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    const char *name = request->kind == MR_REQUEST_DELETE_DURABLE ? request->name : NULL;
    struct mr_stomp_client_request *pending = malloc(sizeof *pending + mr_text_of(name).size + 1);
    if (!pending)
        return mr_out_of_memory();
    *pending = (struct mr_stomp_client_request){.request = *request};
    if (name)
        pending->request.name = memcpy(pending->name, name, strlen(name) + 1);
    if (request->kind == MR_REQUEST_SEND)
        mr_payload_retain(request->payload);
    mr_list_append(&client->deferred, &pending->node);
    return MR_OK;
}

void mr_stomp_client_free_request(struct mr_stomp_client_request *pending)
{
    if (pending->request.kind == MR_REQUEST_SEND)
        mr_payload_release(pending->request.payload);
    mr_list_remove(&pending->node);
    free(pending);
}

static bool has_deferred_send_locked(struct mr_stomp_client *client)
{
    mr_list_each (pending, &client->deferred, struct mr_stomp_client_request, node)
        if (pending->request.kind == MR_REQUEST_SEND && !pending->request.transaction)
            return true;
    return false;
}

/* Defers a request. A close, and a pull that may not wait, are answered without a broker. */
static mr_status submit_offline_locked(struct mr_stomp_client *client,
                                       const struct mr_request *request)
{
    const struct mr_stomp_client_subscription *subscription;
    switch (request->kind) {
    case MR_REQUEST_SETTLE:
        return mr_fail(MR_ESTALE, "the connection was interrupted, so the message will come again");
    case MR_REQUEST_DISCONNECT:
        if (has_deferred_send_locked(client))
            return mr_fail(MR_ECLOSED, "no broker came to take the last sends");
        break;
    case MR_REQUEST_RECORD: /* these rest on what was learnt from the socket that is lost */
    case MR_REQUEST_RECALL:
    case MR_REQUEST_SKIP:
    case MR_REQUEST_UNSKIP:
        return mr_fail(MR_ECLOSED, "the connection to the broker is interrupted");
    case MR_REQUEST_UNSUBSCRIBE:
        break;
    case MR_REQUEST_PULL:
        subscription = mr_idmap_get(&client->subscriptions, request->subscription);
        if (!subscription || request->amount != 0)
            return defer_locked(client, request);
        client->events->end(client->context, subscription->options->consumer);
        break;
    default:
        return defer_locked(client, request);
    }
    mr_stomp_client_answer_locked(client, request->token, MR_OK, NULL);
    return MR_OK;
}

static bool is_advice(const struct mr_request *request)
{
    return request->kind == MR_REQUEST_PAUSE ||
           (request->kind == MR_REQUEST_FLUSH && request->subscription) ||
           (request->kind == MR_REQUEST_SETTLE && request->settlement.outcome == MR_QUEUED);
}

/* The client does without these requests while no broker can take them. None has a token. */
static mr_status advise_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    struct mr_stomp_client_subscription *subscription =
        mr_idmap_get(&client->subscriptions, request->subscription);
    if (!subscription)
        return mr_fail(MR_ENOTFOUND, "the subscription has ended");
    if (request->kind == MR_REQUEST_PAUSE)
        subscription->paused = request->amount != 0;
    if (client->phase == MR_STOMP_CLIENT_OPEN && client->dialect.level_2 && !subscription->refused)
        return mr_stomp_client_write_locked(client, request);
    if (request->kind == MR_REQUEST_FLUSH)
        client->events->end(client->context, subscription->options->consumer);
    return MR_OK;
}

/* Without a broker that grants credit, only a full outbox holds sends back. */
static mr_status ask_for_credit_locked(struct mr_stomp_client *client,
                                       const struct mr_request *request)
{
    if (client->phase != MR_STOMP_CLIENT_OPEN)
        return mr_fail(MR_ESTALE, "the connection to the broker is interrupted");
    if (client->dialect.level_2)
        return mr_stomp_client_write_locked(client, request);
    struct mr_credit_amounts amounts = request->credit->amounts;
    struct mr_credit credit = {amounts.position + amounts.needed + amounts.wanted, amounts.wanted};
    client->events->credit(client->context, &credit);
    mr_stomp_client_answer_locked(client, request->token, MR_OK, NULL);
    return MR_OK;
}

static mr_status connect_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    char made[sizeof "ID:mr-0123456789abcdef"];
    const char *resume_id = request->hello->resume_id;
    if (!resume_id && client->uri->member_count > 0) {
        (void)snprintf(made, sizeof made, "ID:mr-%016" PRIx64, mr_unique_number());
        resume_id = made;
    }
    if (resume_id && !(client->resume_id = strdup(resume_id)))
        return mr_out_of_memory();
    client->login_token = request->token;
    client->obeys_pauses = request->hello->obeys_pauses;
    return mr_stomp_client_dial_locked(client);
}

static mr_status submit_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    if (client->phase == MR_STOMP_CLIENT_ENDED)
        return mr_fail(MR_ECLOSED, "the connection to the broker has ended");
    if (request->kind == MR_REQUEST_CONNECT)
        return connect_locked(client, request);
    if (request->kind == MR_REQUEST_CREDIT)
        return ask_for_credit_locked(client, request);
    if (request->kind != MR_REQUEST_SEND && is_advice(request))
        return advise_locked(client, request);
    if (request->kind == MR_REQUEST_SUBSCRIBE && remember_locked(client, request) != MR_OK)
        return MR_ENOMEM;
    client->last_socket |= request->kind == MR_REQUEST_DISCONNECT;

    mr_status status = client->phase == MR_STOMP_CLIENT_OPEN
                           ? mr_stomp_client_write_locked(client, request)
                           : submit_offline_locked(client, request);
    bool unsubscribed =
        request->kind == MR_REQUEST_UNSUBSCRIBE && (status == MR_OK || status == MR_ENOTFOUND);
    if (unsubscribed || (request->kind == MR_REQUEST_SUBSCRIBE && status != MR_OK))
        mr_stomp_client_forget_locked(client, request->subscription);
    return status;
}

static mr_status submit(struct mr_link *link, const struct mr_request *request)
{
    struct mr_stomp_client *client = mr_container_of(link, struct mr_stomp_client, link);
    mr_wakes_hold();
    pthread_mutex_lock(&client->lock);
    mr_status status = submit_locked(client, request);
    pthread_mutex_unlock(&client->lock);
    if (request->kind == MR_REQUEST_SEND)
        mr_payload_release(request->payload);
    mr_wakes_release();
    return status;
}

/* A refusal goes to whoever asked. Only a lack of memory ends the connection. */
static mr_status replay_locked(struct mr_stomp_client *client, const struct mr_request *request)
{
    mr_status status = mr_stomp_client_write_locked(client, request);
    if (status == MR_OK || status == MR_ENOMEM)
        return status;
    if (status != MR_ENOTFOUND) /* its consumer has closed meanwhile */
        mr_stomp_client_answer_locked(client, request->token, status, mr_last_error());
    if (request->kind == MR_REQUEST_SUBSCRIBE && request->token)
        mr_stomp_client_forget_locked(client, request->subscription);
    return MR_OK;
}

void mr_stomp_client_refuse_again_locked(struct mr_stomp_client *client,
                                         struct mr_stomp_client_subscription *subscription,
                                         mr_status status, const char *reason)
{
    char sentence[MR_ERROR_SIZE];
    (void)snprintf(sentence, sizeof sentence, "cannot subscribe to %.200s again: %.280s",
                   subscription->options->destination, reason);
    subscription->refused = true;
    mr_stomp_client_answer_locked(client, 0, status, sentence);
    if (subscription->options->prefetch == 0 && !subscription->options->browse)
        client->events->end(client->context, subscription->options->consumer); /* of any pull */
}

void mr_stomp_client_check_restored_locked(struct mr_stomp_client *client)
{
    const struct mr_stomp_client_request *oldest =
        mr_list_first(&client->awaited, struct mr_stomp_client_request, node);
    if (!client->restoring || (oldest && oldest->receipt <= client->restored_at))
        return;
    client->restoring = false;
    const struct mr_stomp_client_member *member = &client->members[client->member];
    mr_set_error("connected to %.256s:%d", member->uri->host, member->port);
    client->events->state(client->context, MR_LINK_RESTORED, MR_OK, mr_last_error());
}

/* A broker remembers a persistent send in its store, and any other only for as long as it runs. */
static bool would_know_locked(const struct mr_stomp_client *client,
                              const struct mr_payload *payload)
{
    return client->dialect.level_2 &&
           (client->is_same_run || mr_payload_is(payload, MR_TRAIT_PERSISTENT));
}

mr_status mr_stomp_client_restore_locked(struct mr_stomp_client *client)
{
    struct mr_stomp_client_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&client->subscriptions, &cursor));) {
        struct mr_request again = {.kind = MR_REQUEST_SUBSCRIBE,
                                   .subscription = subscription->number};
        subscription->refused = false;
        mr_status status =
            subscription->confirmed ? mr_stomp_client_write_locked(client, &again) : MR_OK;
        again = (struct mr_request){MR_REQUEST_PAUSE, .subscription = subscription->number,
                                    .amount = 1};
        if (status == MR_OK && subscription->paused)
            status = advise_locked(client, &again);
        if (status == MR_ENOMEM)
            return status;
        if (status != MR_OK)
            mr_stomp_client_refuse_again_locked(client, subscription, status, mr_last_error());
    }
    client->restoring = true;
    client->restored_at = client->last_receipt;
    /* This ends the lost broker's credit, and tells the new one that the repeats had some. */
    struct mr_credit_request nothing = {.persistent = false};
    if (client->events->credit &&
        ask_for_credit_locked(client,
                              &(struct mr_request){MR_REQUEST_CREDIT, .credit = &nothing}) != MR_OK)
        return MR_ENOMEM;
    const struct mr_stomp_client_transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_idmap_next(&client->transactions, &cursor));) {
        struct mr_request again = {.kind = MR_REQUEST_BEGIN, .transaction = transaction->number};
        if (replay_locked(client, &again) != MR_OK)
            return MR_ENOMEM;
    }
    mr_list_each (pending, &client->deferred, struct mr_stomp_client_request, node) {
        if (pending->repeats && !would_know_locked(client, pending->request.payload))
            mr_stomp_client_answer_locked(
                client, pending->request.token, MR_EUNKNOWN,
                "the outcome is unknown, since the connection was interrupted, "
                "and the next broker would not know a repeat");
        else if (replay_locked(client, &pending->request) != MR_OK)
            return MR_ENOMEM;
        mr_stomp_client_free_request(pending);
    }
    mr_stomp_client_check_restored_locked(client);
    return MR_OK;
}

/* Subscribing twice does no harm, and a lost socket has ended its subscriptions. */
static void abandon_locked(struct mr_stomp_client *client, struct mr_stomp_client_request *pending,
                           const char *reason)
{
    const struct mr_request *request = &pending->request;
    mr_list_remove(&pending->node);
    if (request->kind == MR_REQUEST_SUBSCRIBE) {
        const struct mr_stomp_client_subscription *subscription =
            mr_idmap_get(&client->subscriptions, request->subscription);
        if (subscription && !subscription->confirmed) {
            mr_list_append(&client->deferred, &pending->node);
            return;
        }
    } else if (request->kind == MR_REQUEST_UNSUBSCRIBE) {
        mr_stomp_client_answer_locked(client, request->token, MR_OK, NULL);
    } else if (request->kind == MR_REQUEST_CREDIT) {
        mr_stomp_client_answer_locked(client, request->token, MR_ESTALE, reason);
    } else if (request->token) {
        mr_set_error("the outcome is unknown, since the connection was interrupted: %s", reason);
        mr_stomp_client_answer_locked(client, request->token, MR_EUNKNOWN, mr_last_error());
    }
    mr_stomp_client_free_request(pending);
}

static bool can_repeat(const struct mr_stomp_client_request *pending)
{
    return pending->request.kind == MR_REQUEST_SEND && pending->request.payload;
}

/* A broker remembers only a client's latest sends, so only the newest are repeated. */
static void repeat_or_abandon_locked(struct mr_stomp_client *client, const char *reason)
{
    size_t left = 0;
    mr_list_each (pending, &client->awaited, struct mr_stomp_client_request, node)
        left += can_repeat(pending);
    mr_list_each (pending, &client->awaited, struct mr_stomp_client_request, node) {
        pending->repeats = can_repeat(pending) && left-- <= MR_STOMP_MOST_REPEATS;
        if (pending->repeats) {
            mr_list_remove(&pending->node);
            mr_list_append(&client->deferred, &pending->node);
        } else {
            abandon_locked(client, pending, reason);
        }
    }
}

void mr_stomp_client_interrupt_locked(struct mr_stomp_client *client, const char *reason)
{
    repeat_or_abandon_locked(client, reason);
    struct mr_stomp_client_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&client->subscriptions, &cursor));) {
        subscription->stale_through = subscription->last_tag;
        mr_stomp_client_free_ack_ids(subscription);
    }
    struct mr_stomp_client_transaction *transaction;
    for (size_t cursor = 0; (transaction = mr_idmap_next(&client->transactions, &cursor));)
        transaction->interrupted = true;
}

static bool needs_this_thread(struct mr_link *link)
{
    return mr_net_owns_this_thread(mr_container_of(link, struct mr_stomp_client, link)->net) &&
           !mr_takeover_covers_this_thread();
}

static bool is_foreign(struct mr_link *link)
{
    return mr_container_of(link, struct mr_stomp_client, link)->is_foreign;
}

bool mr_stomp_link_is_activemq(struct mr_link *link)
{
    struct mr_stomp_client *client = mr_container_of(link, struct mr_stomp_client, link);
    pthread_mutex_lock(&client->lock);
    bool is_activemq = client->is_activemq;
    pthread_mutex_unlock(&client->lock);
    return is_activemq;
}

static void free_state(struct mr_stomp_client *client)
{
    mr_list_each (pending, &client->deferred, struct mr_stomp_client_request, node)
        mr_stomp_client_free_request(pending);
    mr_list_each (pending, &client->awaited, struct mr_stomp_client_request, node)
        mr_stomp_client_free_request(pending);
    void *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&client->subscriptions, &cursor));)
        free_subscription(each);
    for (size_t cursor = 0; (each = mr_idmap_next(&client->transactions, &cursor));)
        mr_stomp_client_free_transaction(each);
    mr_idmap_free(&client->subscriptions);
    mr_idmap_free(&client->transactions);
}

static void close_link(struct mr_link *link)
{
    struct mr_stomp_client *client = mr_container_of(link, struct mr_stomp_client, link);
    pthread_mutex_lock(&client->lock);
    client->phase = MR_STOMP_CLIENT_ENDED;
    pthread_mutex_unlock(&client->lock);
    mr_net_destroy(client->net);
    mr_stomp_retrier_close(client->retrier);

    free_state(client);
    for (size_t i = 0; i < client->member_count; i++)
        mr_tls_release(client->members[i].tls);
    free(client->members);
    free(client->resume_id);
    mr_uri_free(client->uri);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

/* Options written on a member win over those of the list. */
static mr_status read_member(const struct mr_uri *list, const struct mr_uri *uri,
                             struct mr_stomp_client_member *member)
{
    bool secure = strcmp(uri->scheme, "stomp+ssl") == 0;
    if (!secure && strcmp(uri->scheme, "stomp") != 0)
        return mr_fail(MR_EUNSUPPORTED, "failover takes stomp and stomp+ssl URIs, not %.64s://",
                       uri->scheme);
    if (!*uri->host)
        return mr_fail(MR_EINVAL, "the %s:// URI has no host", uri->scheme);
    member->uri = uri;
    member->port = uri->port != MR_NO_PORT ? uri->port : secure ? STOMP_TLS_PORT : STOMP_PORT;
    mr_status status = mr_connection_options_read(&member->options, list);
    if (status == MR_OK)
        status = mr_connection_options_read(&member->options, uri);
    return status == MR_OK && secure ? mr_tls_for_client(&member->options, &member->tls) : status;
}

static mr_status read_members(struct mr_stomp_client *client,
                              const struct mr_connection_options *defaults)
{
    const struct mr_uri *uri = client->uri;
    bool is_list = uri->member_count > 0;
    size_t count = is_list ? uri->member_count : 1;
    client->members = calloc(count, sizeof *client->members);
    if (!client->members)
        return mr_out_of_memory();
    client->member_count = count;
    for (size_t i = 0; i < count; i++) {
        client->members[i].options = *defaults;
        mr_status status = read_member(uri, is_list ? uri->members[i] : uri, &client->members[i]);
        if (status != MR_OK)
            return status;
    }
    if (is_list)
        client->failover = client->members[0].options.failover;
    if (client->failover.randomize)
        client->member = mr_hash(mr_text_of(uri->scheme)) % count; /* the hash's key is random */
    return MR_OK;
}

mr_status mr_stomp_open_link(const char *uri, const struct mr_link_events *events, void *context,
                             struct mr_link **out)
{
    struct mr_connection_options defaults;
    mr_connection_options_init(&defaults);
    return mr_stomp_open_link_with(uri, &defaults, events, context, out);
}

mr_status mr_stomp_open_link_with(const char *uri, const struct mr_connection_options *defaults,
                                  const struct mr_link_events *events, void *context,
                                  struct mr_link **out)
{
    static const struct mr_link_ops ops = {.submit = submit,
                                           .is_foreign = is_foreign,
                                           .needs_this_thread = needs_this_thread,
                                           .close = close_link,
                                           .needs_credit = true};
    struct mr_stomp_client *client = calloc(1, sizeof *client);
    if (!client)
        return mr_out_of_memory();
    client->link.ops = &ops;
    client->events = events;
    client->context = context;
    pthread_mutex_init(&client->lock, NULL);
    mr_list_init(&client->deferred);
    mr_list_init(&client->awaited);

    mr_status status = mr_uri_parse(uri, &client->uri);
    if (status == MR_OK)
        status = read_members(client, defaults);
    if (status == MR_OK)
        status = mr_net_create("mr-client", 1, &client->net);
    if (status != MR_OK) {
        close_link(&client->link);
        return status;
    }
    *out = &client->link;
    return MR_OK;
}
