/* SUBSCRIBE and UNSUBSCRIBE. A client names a subscription by text, and the broker by number. */
#include <stdlib.h>

#include "base/error.h"
#include "base/uri.h"
#include "message/advisory.h"
#include "stomp/server/peer.h"

#define DURABLE_NAME "activemq.subscriptionName"

enum {
    LEAST_RECORD = 65536 /* above every default prefetch */
};

/* The headers that set a consumer's options, which the settings table then reads and checks. */
static const struct {
    const char *header, *option;
} option_headers[] = {
    {"activemq.prefetchSize", "prefetch"},
    {"activemq.prefetchSize", "prefetchSize"},
    {"activemq.dispatchAsync", "dispatchAsync"},
    {"activemq.exclusive", "exclusive"},
    {"activemq.priority", "priority"},
    {"activemq.noLocal", "noLocal"},
    {"activemq.retroactive", "retroactive"},
    {"activemq.maximumPendingMessageLimit", "maximumPendingMessageLimit"},
    {DURABLE_NAME, "subscriptionName"},
    {DURABLE_NAME, "durableName"},
    {"activemq.maximumRedeliveries", "maximumRedeliveries"},
    {"activemq.initialRedeliveryDelay", "initialRedeliveryDelay"},
    {"activemq.redeliveryDelay", "redeliveryDelay"},
    {"lockDuration", "lockDuration"},
    {"activemq.browser", "browser"},
    {"browser", "browser"},
    {"millrace-label", "label"},
};

static const char *query_value(const struct mr_uri *query, const char *name)
{
    for (size_t i = 0; query && i < query->option_count; i++)
        if (strcmp(query->options[i].name, name) == 0)
            return query->options[i].value;
    return NULL;
}

/* A header wins over the same option after the destination. Unknown ones of either are ignored. */
static mr_status read_options(const struct mr_stomp_frame *frame, const struct mr_uri *query,
                              struct mr_consumer_options *options)
{
    struct mr_connection_options defaults;
    mr_connection_options_init(&defaults);
    mr_consumer_options_init(options, &defaults);
    size_t count = sizeof option_headers / sizeof *option_headers;
    /* The first round reads the options after the destination, and the second the headers. */
    for (size_t i = 0; i < 2 * count; i++) {
        const char *header = option_headers[i % count].header;
        const char *option = option_headers[i % count].option;
        const char *value =
            i < count ? query_value(query, option) : mr_stomp_find(frame, header).data;
        if (value && mr_consumer_options_set(options, option, value) != MR_OK)
            return mr_fail(MR_EINVAL, "the %s header is not valid: %s", header, mr_last_error());
    }
    options->selector = mr_stomp_find(frame, "selector").data;
    if (!options->selector)
        options->selector = mr_stomp_find(frame, "activemq.selector").data;
    if (!options->selector)
        options->selector = query_value(query, "selector");
    return MR_OK;
}

/* *out stays NULL if the destination has no options. */
static mr_status parse_query(struct mr_text destination, struct mr_uri **out)
{
    if (!destination.size || !memchr(destination.data, '?', destination.size))
        return MR_OK;
    char *text = strndup(destination.data, destination.size);
    if (!text)
        return mr_out_of_memory();
    mr_status status = mr_uri_parse_destination(text, out);
    free(text);
    return status;
}

static mr_status read_ack_mode(const struct mr_stomp_frame *frame, enum mr_stomp_ack_mode *out)
{
    struct mr_text mode = mr_stomp_get(frame, MR_STOMP_HEADER_ACK);
    if (!mode.size || mr_text_equal(mode, MR_TEXT("auto")))
        *out = MR_STOMP_ACK_AUTO;
    else if (mr_text_equal(mode, MR_TEXT("client")))
        *out = MR_STOMP_ACK_CUMULATIVE;
    else if (mr_text_equal(mode, MR_TEXT("client-individual")))
        *out = MR_STOMP_ACK_INDIVIDUAL;
    else
        return mr_fail(MR_EINVAL,
                       "the ack header must be auto, client or client-individual, not '%.*s'",
                       MR_TEXT_ARGS(mode));
    return MR_OK;
}

static void free_subscription_locked(struct mr_stomp_subscription *subscription)
{
    mr_server_subscription_free_locked(&subscription->base);
    mr_buffer_free(&subscription->template.text);
    free(subscription);
}

void mr_stomp_remove_subscription(struct mr_stomp_peer *peer,
                                  struct mr_stomp_subscription *subscription)
{
    if (subscription->id.size)
        mr_map_remove(&peer->by_id, subscription->id);
    pthread_mutex_lock(&peer->server.lock);
    mr_idmap_remove(&peer->subscriptions, subscription->base.number);
    free_subscription_locked(subscription);
    pthread_mutex_unlock(&peer->server.lock);
}

void mr_stomp_free_subscriptions(struct mr_stomp_peer *peer)
{
    struct mr_stomp_subscription *subscription;
    for (size_t cursor = 0; (subscription = mr_idmap_next(&peer->subscriptions, &cursor));)
        free_subscription_locked(subscription); /* the link is closed, so nothing else runs */
    mr_idmap_free(&peer->subscriptions);
    mr_map_free(&peer->by_id);
}

static struct mr_stomp_subscription *with_id(struct mr_stomp_peer *peer, struct mr_text id)
{
    struct mr_stomp_subscription *subscription = id.size ? mr_map_get(&peer->by_id, id) : NULL;
    if (subscription && atomic_load(&subscription->refused)) {
        mr_stomp_remove_subscription(peer, subscription);
        return NULL;
    }
    return subscription;
}

mr_status mr_stomp_find_subscription(struct mr_stomp_peer *peer, struct mr_text id,
                                     struct mr_stomp_subscription **out)
{
    *out = with_id(peer, id);
    return *out ? MR_OK
                : mr_fail(MR_ENOTFOUND, "no subscription has the id '%.*s'", MR_TEXT_ARGS(id));
}

/* Copies the text and a NUL to *at, unless it is absent. */
static struct mr_text keep(char **at, struct mr_text text)
{
    if (!text.data)
        return text;
    struct mr_text copy = {*at, text.size};
    *at = mr_stomp_copy(*at, text) + 1;
    return copy;
}

static struct mr_stomp_subscription *remember(struct mr_stomp_peer *peer, struct mr_text id,
                                              struct mr_text destination,
                                              enum mr_stomp_ack_mode ack,
                                              const struct mr_consumer_options *options)
{
    struct mr_text durable_name = mr_text_of(options->durable_name);
    struct mr_stomp_subscription *subscription =
        calloc(1, sizeof *subscription + id.size + destination.size + durable_name.size + 3);
    if (!subscription)
        return NULL;
    char *at = subscription->texts;
    subscription->id = keep(&at, id);
    subscription->destination = keep(&at, destination);
    subscription->durable_name = keep(&at, durable_name);
    mr_server_subscription_init(&subscription->base, ++peer->last_number);
    subscription->ack = ack;
    if (ack != MR_STOMP_ACK_AUTO && peer->dialect.version != MR_STOMP_1_2)
        subscription->max_unsettled =
            LEAST_RECORD + (size_t)(options->prefetch > 0 ? options->prefetch : 0);

    pthread_mutex_lock(&peer->server.lock);
    bool listed = mr_idmap_put(&peer->subscriptions, subscription->base.number, subscription);
    pthread_mutex_unlock(&peer->server.lock);
    if (listed && (!id.size || mr_map_put(&peer->by_id, subscription->id, subscription)) &&
        mr_stomp_template_init(&subscription->template, peer->dialect, id,
                               subscription->base.number, ack != MR_STOMP_ACK_AUTO))
        return subscription;
    mr_stomp_remove_subscription(peer, subscription);
    return NULL;
}

static mr_status start(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                       struct mr_text destination, const struct mr_consumer_options *options)
{
    struct mr_text id = mr_stomp_find(frame, "id");
    if (!id.data && peer->dialect.version != MR_STOMP_1_0)
        return mr_fail(MR_EINVAL, "the id header is missing");
    if (with_id(peer, id))
        return mr_fail(MR_EBUSY, "the subscription id '%.*s' is in use", MR_TEXT_ARGS(id));
    enum mr_stomp_ack_mode ack;
    mr_status status = read_ack_mode(frame, &ack);
    if (status != MR_OK)
        return status;
    struct mr_stomp_subscription *subscription = remember(peer, id, destination, ack, options);
    if (!subscription)
        return mr_out_of_memory();
    subscription->form = mr_stomp_form_named(mr_stomp_find(frame, MR_STOMP_TRANSFORMATION));
    subscription->has_advisories = strstr(subscription->destination.data, MR_ADVISORY_PREFIX);

    struct mr_subscribe_options wanted = {
        .consumer = subscription,
        .destination = subscription->destination.data,
        .selector = options->selector,
        .durable_name = options->durable_name,
        .label = options->label || !id.size ? options->label : subscription->id.data,
        .transport_size = 2 * id.size, /* also in its template */
        .prefetch = options->prefetch,
        .lock_duration = options->lock_duration,
        .retry = mr_retry_override_of(options->maximum_redeliveries, options->redelivery_delay),
        .priority = (int)options->priority,
        .dispatch_inline = options->dispatch_async == MR_SWITCH_OFF,
        .dispatch_auto = options->dispatch_async == MR_SWITCH_AUTO,
        .listener_inline = mr_stomp_find(frame, "millrace-listener-inline").data != NULL,
        .auto_settle = ack == MR_STOMP_ACK_AUTO,
        .exclusive = options->exclusive,
        .no_local = options->no_local,
        .retroactive = options->retroactive,
        .pending_message_limit = options->pending_message_limit,
        .browse = options->browse,
    };
    struct mr_request request = {.kind = MR_REQUEST_SUBSCRIBE,
                                 .subscription = subscription->base.number,
                                 .options = &wanted};
    status = mr_server_submit(&peer->server, &request, mr_stomp_receipt(frame));
    if (status != MR_OK || atomic_load(&subscription->refused))
        mr_stomp_remove_subscription(peer, subscription);
    return status;
}

mr_status mr_stomp_subscribe(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_text given = mr_stomp_get(frame, MR_STOMP_HEADER_DESTINATION), destination;
    struct mr_buffer scratch = {0};
    struct mr_uri *query = NULL;
    struct mr_consumer_options options;
    mr_status status = mr_stomp_destination(given, &scratch, &destination);
    if (status == MR_OK)
        status = parse_query(given, &query);
    if (status == MR_OK)
        status = read_options(frame, query, &options);
    if (status == MR_OK)
        status = start(peer, frame, destination, &options);
    mr_uri_free(query);
    mr_buffer_free(&scratch);
    return status;
}

/* Finds the first subscription with this durable name, or with this destination; the other is
 * absent. */
static struct mr_stomp_subscription *search(struct mr_stomp_peer *peer, struct mr_text durable_name,
                                            struct mr_text destination)
{
    struct mr_stomp_subscription *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&peer->subscriptions, &cursor));) {
        bool found = durable_name.data ? each->durable_name.data &&
                                             mr_text_equal(each->durable_name, durable_name)
                                       : mr_text_equal(each->destination, destination);
        if (found && !atomic_load(&each->refused))
            return each;
    }
    return NULL;
}

static mr_status find_by_destination(struct mr_stomp_peer *peer, struct mr_text given,
                                     struct mr_stomp_subscription **out)
{
    struct mr_buffer scratch = {0};
    struct mr_text destination;
    mr_status status = mr_stomp_destination(given, &scratch, &destination);
    if (status == MR_OK && !(*out = search(peer, (struct mr_text){0}, destination)))
        status = mr_fail(MR_ENOTFOUND, "no subscription has the destination '%.*s'",
                         MR_TEXT_ARGS(given));
    mr_buffer_free(&scratch);
    return status;
}

/* An empty id names no one subscription, so several may have it. */
static mr_status find_unnamed(struct mr_stomp_peer *peer, struct mr_stomp_subscription **out)
{
    for (size_t cursor = 0; (*out = mr_idmap_next(&peer->subscriptions, &cursor));)
        if (!(*out)->id.size && !atomic_load(&(*out)->refused))
            return MR_OK;
    return mr_fail(MR_ENOTFOUND, "no subscription has an empty id");
}

static mr_status find_named(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame,
                            struct mr_stomp_subscription **out)
{
    struct mr_text id = mr_stomp_find(frame, "id");
    struct mr_text destination = mr_stomp_get(frame, MR_STOMP_HEADER_DESTINATION);
    if (id.size)
        return mr_stomp_find_subscription(peer, id, out);
    if (!id.data && (peer->dialect.version != MR_STOMP_1_0 || !destination.data))
        return mr_fail(MR_EINVAL, "the id header is missing");
    return destination.size ? find_by_destination(peer, destination, out) : find_unnamed(peer, out);
}

static mr_status stop(struct mr_stomp_peer *peer, struct mr_stomp_subscription *subscription,
                      struct mr_note receipt)
{
    struct mr_request request = {.kind = MR_REQUEST_UNSUBSCRIBE,
                                 .subscription = subscription->base.number,
                                 .last_seen = MR_ALL_SEEN};
    mr_status status = mr_server_submit(&peer->server, &request, receipt);
    if (status != MR_OK)
        return status;
    peer->has_unsubscribed = true;
    mr_stomp_remove_subscription(peer, subscription);
    return MR_OK;
}

static mr_status delete_durable(struct mr_stomp_peer *peer, struct mr_text name,
                                struct mr_note receipt)
{
    struct mr_stomp_subscription *active = search(peer, name, (struct mr_text){0});
    mr_status status = active ? stop(peer, active, (struct mr_note){0}) : MR_OK;
    struct mr_request request = {.kind = MR_REQUEST_DELETE_DURABLE, .name = name.data};
    return status == MR_OK ? mr_server_submit(&peer->server, &request, receipt) : status;
}

mr_status mr_stomp_unsubscribe(struct mr_stomp_peer *peer, const struct mr_stomp_frame *frame)
{
    struct mr_note receipt = mr_stomp_receipt(frame);
    struct mr_text durable_name = mr_stomp_find(frame, DURABLE_NAME);
    if (durable_name.data)
        return delete_durable(peer, durable_name, receipt);

    struct mr_stomp_subscription *subscription;
    mr_status status = find_named(peer, frame, &subscription);
    return status == MR_OK ? stop(peer, subscription, receipt) : status;
}
