/*
 * SUBSCRIBE and UNSUBSCRIBE, a filter at a time. Each filter is one subscription of the broker's.
 * It starts with no prefetch, so that no message, not even a retained one, comes before SUBACK.
 */
#include <stdlib.h>

#include "base/log.h"
#include "mqtt/codec/topic.h"
#include "mqtt/server/peer.h"

struct mr_mqtt_job {
    enum mr_mqtt_type type;
    uint16_t id;
    uint32_t identifier;
    struct mr_text rest;           /* of the filters, in `bytes` */
    struct mr_mqtt_filter *filter; /* the one in progress, in the session; NULL if refused */
    struct mr_mqtt_filter
        *replaced; /* by that one; in no session, but known to the link. Or NULL */
    struct mr_buffer codes;
    struct mr_buffer openings; /* of struct opening */
    char *reason;              /* for the first refusal, or NULL */
    char bytes[];
};

/* What a filter needs after SUBACK. */
struct opening {
    uint64_t number;
    bool replays; /* it was subscribed already, and is due the retained messages again */
};

static void submit(struct mr_mqtt_peer *peer, enum mr_request_kind kind, uint64_t subscription,
                   int64_t amount)
{
    struct mr_request request = {kind, .subscription = subscription, .amount = amount};
    mr_status status = mr_server_submit(&peer->server, &request, (struct mr_note){0});
    if (status != MR_OK)
        mr_server_on_fail(peer, 0, status, mr_last_error());
}

void mr_mqtt_open_filter(struct mr_mqtt_peer *peer, uint64_t number)
{
    submit(peer, MR_REQUEST_PREFETCH, number, peer->window);
}

static void unsubscribe(struct mr_mqtt_peer *peer, const struct mr_mqtt_filter *filter)
{
    submit(peer, MR_REQUEST_UNSUBSCRIBE, filter->number, 0);
}

/* This is no option of the subscription, since a durable one starts empty when those change. */
static void set_no_local(struct mr_mqtt_peer *peer, const struct mr_mqtt_filter *filter)
{
    submit(peer, MR_REQUEST_NO_LOCAL, filter->number, filter->options & MR_MQTT_NO_LOCAL);
}

void mr_mqtt_drop_filter(struct mr_mqtt_peer *peer, struct mr_mqtt_filter *filter)
{
    unsubscribe(peer, filter);
    pthread_mutex_lock(&peer->table->lock);
    mr_mqtt_filter_remove_locked(peer->session, filter);
    pthread_mutex_unlock(&peer->table->lock);
}

void mr_mqtt_subscribe_filter(struct mr_mqtt_peer *peer, struct mr_mqtt_filter *filter,
                              bool wants_retained)
{
    struct mr_buffer pattern = {0}, name = {0};
    struct mr_mqtt_note note = mr_mqtt_await(peer);
    note.filter = filter;
    if (mr_mqtt_append_pattern(&pattern, mr_text_of(filter->text)) &&
        (filter->source < MR_MQTT_DURABLE || mr_mqtt_append_durable_name(&name, filter->text))) {
        struct mr_subscribe_options options = {
            .consumer = filter,
            .destination = pattern.data,
            .durable_name = name.data,
            .shared = filter->source == MR_MQTT_SHARED,
            .dispatch_inline = peer->dispatch_async == MR_SWITCH_OFF,
            .dispatch_auto = peer->dispatch_async == MR_SWITCH_AUTO,
            .auto_settle = filter->source == MR_MQTT_PRESETTLED,
            .retained = wants_retained ? MR_RETAINED_ALWAYS : MR_RETAINED_NEVER};
        mr_mqtt_submit(peer,
                       (struct mr_request){MR_REQUEST_SUBSCRIBE, .subscription = filter->number,
                                           .options = &options},
                       note);
        if (filter->options & MR_MQTT_NO_LOCAL && filter->refusal == MR_OK)
            set_no_local(peer, filter);
    } else {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory"));
    }
    mr_buffer_free(&pattern);
    mr_buffer_free(&name);
}

void mr_mqtt_free_job(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    if (!job)
        return;
    mr_buffer_free(&job->codes);
    mr_buffer_free(&job->openings);
    free(job->replaced);
    free(job->reason);
    free(job);
    peer->job = NULL;
}

static void add_code(struct mr_mqtt_job *job, unsigned code)
{
    mr_buffer_append(&job->codes, &(uint8_t){(uint8_t)code}, 1);
}

static void add_refusal(struct mr_mqtt_peer *peer, mr_status status)
{
    static struct mr_log_gate gate;
    struct mr_mqtt_job *job = peer->job;
    add_code(job, status == MR_EINVAL ? MR_MQTT_BAD_FILTER : mr_mqtt_code_of(status));
    if (!job->reason)
        job->reason = strdup(mr_last_error());
    mr_log(mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
           "a subscription of the MQTT client %s is refused: %s", peer->session->client_id,
           mr_last_error());
}

static void answer(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    mr_status status = mr_mqtt_take_refusal(peer);
    if (job->codes.failed || job->openings.failed)
        status = mr_out_of_memory();
    if (status != MR_OK) {
        mr_mqtt_give_up(peer, mr_mqtt_code_of(status));
        return;
    }
    mr_mqtt_write_codes(mr_stream_lock(peer->server.stream), &peer->dialect,
                        job->type == MR_MQTT_SUBSCRIBE ? MR_MQTT_SUBACK : MR_MQTT_UNSUBACK, job->id,
                        mr_buffer_text(&job->codes), job->reason);
    mr_stream_unlock(peer->server.stream);
    const struct opening *openings = mr_buffer_items(&job->openings, struct opening);
    for (size_t i = 0; i < mr_buffer_count(&job->openings, struct opening); i++) {
        if (openings[i].replays)
            submit(peer, MR_REQUEST_REPLAY, openings[i].number, 0);
        else
            mr_mqtt_open_filter(peer, openings[i].number);
    }
    mr_mqtt_free_job(peer);
}

static void save_filter(struct mr_mqtt_peer *peer, const struct mr_mqtt_filter *filter)
{
    if (!peer->session->kept)
        return;
    struct mr_mqtt_record record = {0};
    mr_mqtt_record_filter(&record, peer->session, filter, true);
    mr_mqtt_submit_record(peer, &record, NULL, mr_mqtt_await(peer));
}

static void lock_deliveries(struct mr_mqtt_peer *peer)
{
    pthread_mutex_lock(&peer->session->lock);
    mr_stream_lock(peer->server.stream);
}

static void unlock_deliveries(struct mr_mqtt_peer *peer)
{
    mr_stream_unlock(peer->server.stream);
    pthread_mutex_unlock(&peer->session->lock);
}

static mr_mqtt_step take_next_filter;

static void retire_replaced(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    if (job->replaced)
        unsubscribe(peer, job->replaced);
    free(job->replaced);
    job->replaced = NULL;
    peer->step = take_next_filter;
}

/*
 * Both subscriptions get the messages that come now. The old one delivers those up to a sequence
 * number and the new one the rest, so none is lost and none comes twice.
 */
static void hand_over(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    lock_deliveries(peer);
    job->replaced->last_sequence = mr_core_next_sequence(peer->server.core);
    job->filter->first_sequence = job->replaced->last_sequence + 1;
    unlock_deliveries(peer);
    mr_mqtt_await(peer);
    mr_mqtt_open_filter(peer, job->replaced->number);
    submit(peer, MR_REQUEST_FLUSH, job->replaced->number, 0);
}

static void conclude_new_filter(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    mr_status status = mr_mqtt_take_refusal(peer);
    peer->step = retire_replaced;
    if (status != MR_OK || !job->filter) {
        add_refusal(peer, status);
        if (job->filter)
            mr_mqtt_drop_filter(peer, job->filter);
        return;
    }
    add_code(job, job->filter->options & MR_MQTT_QOS_BITS);
    mr_buffer_append(&job->openings, &(struct opening){job->filter->number, false},
                     sizeof(struct opening));
    if (job->replaced)
        hand_over(peer);
}

/* The record goes first, so that no durable subscription is stored without one. */
static void add_filter(struct mr_mqtt_peer *peer, struct mr_text text, enum mr_mqtt_source source,
                       uint8_t options, bool wants_retained)
{
    struct mr_mqtt_session *session = peer->session;
    struct mr_mqtt_job *job = peer->job;
    pthread_mutex_lock(&peer->table->lock);
    job->replaced = mr_map_remove(&session->filters, text);
    job->filter =
        mr_mqtt_filter_create(text, ++session->last_number, source, options, job->identifier);
    bool added = job->filter && mr_mqtt_filter_add_locked(session, job->filter);
    pthread_mutex_unlock(&peer->table->lock);
    if (!added) {
        free(job->filter);
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory"));
        return;
    }
    peer->step = conclude_new_filter;
    save_filter(peer, job->filter);
    mr_mqtt_subscribe_filter(peer, job->filter, wants_retained);
    if (job->filter->refusal != MR_OK) { /* now, lest the session be left with it and not resume */
        mr_mqtt_drop_filter(peer, job->filter);
        job->filter = NULL;
    }
}

static void change_filter(struct mr_mqtt_peer *peer, struct mr_mqtt_filter *filter, uint8_t options,
                          bool wants_retained)
{
    struct mr_mqtt_job *job = peer->job;
    if (filter->options != options || filter->identifier != job->identifier) {
        lock_deliveries(peer);
        filter->options = options;
        filter->identifier = job->identifier;
        unlock_deliveries(peer);
        set_no_local(peer, filter);
        save_filter(peer, filter);
    }
    add_code(job, options & MR_MQTT_QOS_BITS);
    if (wants_retained)
        mr_buffer_append(&job->openings, &(struct opening){filter->number, true},
                         sizeof(struct opening));
}

static void subscribe(struct mr_mqtt_peer *peer, struct mr_text text, uint8_t options)
{
    struct mr_mqtt_filter *known = mr_map_get(&peer->session->filters, text);
    enum mr_mqtt_source source = peer->session->kept ? MR_MQTT_DURABLE : MR_MQTT_PLAIN;
    if (mr_mqtt_is_shared(text))
        source = MR_MQTT_SHARED;
    else if (!(options & MR_MQTT_QOS_BITS))
        source = MR_MQTT_PRESETTLED;
    /* What a member leaves unacknowledged goes to another, so exactly once cannot be promised. */
    if (source == MR_MQTT_SHARED && (options & MR_MQTT_QOS_BITS) == 2)
        options--;
    bool wants_retained = source != MR_MQTT_SHARED && !(options & MR_MQTT_RETAINED_NEVER) &&
                          !(known && options & MR_MQTT_RETAINED_IF_NEW);

    if (known && known->source >= source)
        change_filter(peer, known, options, wants_retained);
    else
        add_filter(peer, text, source, options, wants_retained);
}

/* The client no longer wants these messages, so a failure to save them does not keep its filter. */
static void warn_if_unsaved(const struct mr_mqtt_peer *peer, mr_status status)
{
    static struct mr_log_gate gate;
    if (status != MR_OK)
        mr_log(
            mr_log_gate_pass(&gate) ? MR_LOG_WARNING : MR_LOG_DEBUG,
            "the MQTT client %s will not be sent again all that it left unacknowledged of %s: %s",
            peer->session->client_id, peer->job->filter->text, mr_last_error());
}

static void finish_leaving(struct mr_mqtt_peer *peer)
{
    uint64_t number = peer->job->filter->number;
    warn_if_unsaved(peer, mr_mqtt_take_refusal(peer));
    mr_mqtt_drop_filter(peer, peer->job->filter);
    mr_mqtt_end_inherited(peer, number);
    mr_mqtt_free_leaving(peer);
    peer->step = take_next_filter;
}

static void save_unfinished(struct mr_mqtt_peer *peer)
{
    peer->step = finish_leaving;
    warn_if_unsaved(peer, mr_mqtt_save_unfinished(peer));
}

static void remove_filter(struct mr_mqtt_peer *peer, struct mr_text text)
{
    struct mr_mqtt_filter *filter = mr_map_get(&peer->session->filters, text);
    add_code(peer->job, filter ? MR_MQTT_SUCCESS : MR_MQTT_NO_SUBSCRIPTION);
    if (filter && filter->source == MR_MQTT_DURABLE) {
        peer->job->filter = filter;
        peer->step = save_unfinished;
        if (mr_mqtt_collect_unfinished(peer, filter) != MR_OK)
            mr_mqtt_give_up(peer, MR_MQTT_FAILURE);
    } else if (filter) {
        mr_mqtt_drop_filter(peer, filter);
    }
}

static void take_next_filter(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_job *job = peer->job;
    struct mr_text text;
    uint8_t options;
    mr_status status = mr_mqtt_take_refusal(peer);
    peer->step = take_next_filter;
    if (status != MR_OK) {
        mr_mqtt_give_up(peer, mr_mqtt_code_of(status));
    } else if (!mr_mqtt_next_filter(&job->rest, job->type, &text, &options)) {
        peer->step = answer;
        if (job->type == MR_MQTT_UNSUBSCRIBE && peer->session->kept)
            mr_mqtt_await_saved(peer);
    } else if (job->type == MR_MQTT_SUBSCRIBE) {
        subscribe(peer, text, options);
    } else {
        remove_filter(peer, text);
    }
}

void mr_mqtt_on_filters(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    struct mr_mqtt_job *job = malloc(sizeof *job + packet->filters.size);
    if (!job) {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory"));
        return;
    }
    *job = (struct mr_mqtt_job){packet->type, packet->id,
                                mr_mqtt_number(packet->properties, MR_MQTT_SUBSCRIPTION_ID, 0),
                                .rest = {job->bytes, packet->filters.size}};
    memcpy(job->bytes, packet->filters.data, packet->filters.size);
    peer->job = job;
    peer->step = take_next_filter;
}
