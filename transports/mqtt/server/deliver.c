/*
 * Messages to the client. The broker's credit belongs to a subscription, and MQTT's window to the
 * connection, so a delivery may find the window full. It then waits here, and its subscription is
 * stopped until none waits. So does a QoS 2 message of a kept session, until the store has its
 * packet identifier: with another one after a crash, the client would take it for a new message.
 */
#include <stdlib.h>

#include "base/log.h"
#include "mqtt/server/peer.h"

struct alias {
    uint16_t number;
    char destination[];
};

/* Deliveries that need no acknowledgement from the client. */
struct settlement {
    uint64_t subscription, first, last;
};

void mr_mqtt_free_aliases(struct mr_mqtt_peer *peer)
{
    void *alias;
    for (size_t cursor = 0; (alias = mr_map_next(&peer->aliases_out, &cursor));)
        free(alias);
    mr_map_free(&peer->aliases_out);
}

static inline bool write_publish(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                                 struct mr_payload *payload, const struct mr_mqtt_sending *sending)
{
    size_t left_out;
    bool fits = mr_mqtt_write_publish(outbox, &peer->dialect, payload, sending, &left_out);
    if (fits && left_out)
        mr_stream_attach_rendering(peer->server.stream, payload, mr_mqtt_render_properties(payload),
                                   left_out);
    return fits;
}

/* The first topics that a client is sent get its aliases. */
static bool write_with_alias(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                             struct mr_payload *payload, struct mr_mqtt_sending sending)
{
    struct mr_text destination = mr_payload_field(payload, MR_FIELD_DESTINATION);
    struct alias *alias = mr_map_get(&peer->aliases_out, destination);
    sending.omits_topic = alias != NULL;
    if (alias)
        sending.alias = alias->number;
    else if (peer->aliases_out.count < peer->max_aliases_out)
        sending.alias = (uint16_t)(peer->aliases_out.count + 1);
    if (!sending.alias || !write_publish(peer, outbox, payload, &sending))
        return false;
    if (!alias && destination.size && (alias = malloc(sizeof *alias + destination.size))) {
        alias->number = sending.alias;
        destination.data = memcpy(alias->destination, destination.data, destination.size);
        if (!mr_map_put(&peer->aliases_out, destination, alias))
            free(alias);
    }
    return true;
}

/* Hold the outbox's lock. False if the message is too large for the client, and so is skipped. */
static inline bool write_head(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                              struct mr_payload *payload, const struct mr_mqtt_sending *sending)
{
    static struct mr_log_gate gate;
    /* Without memory the stream closes, and the message must not count as skipped. */
    if ((peer->max_aliases_out && write_with_alias(peer, outbox, payload, *sending)) ||
        write_publish(peer, outbox, payload, sending) || outbox->failed)
        return true;
    peer->table->skipped++;
    if (mr_log_gate_pass(&gate))
        mr_log(MR_LOG_WARNING,
               "a message is skipped for the MQTT client %s, which takes packets of up to %u bytes",
               peer->session->client_id, peer->dialect.max_packet_size);
    return false;
}

static inline void write_body(struct mr_stream *stream, struct mr_payload *payload)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    if (body.size)
        mr_stream_attach(stream, payload, body);
    mr_stream_end_frame(stream);
}

static inline bool write_message(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                                 struct mr_payload *payload, const struct mr_mqtt_sending *sending)
{
    bool fits = write_head(peer, outbox, payload, sending);
    if (fits)
        write_body(peer->server.stream, payload);
    return fits;
}

static inline bool is_in_range(const struct mr_mqtt_filter *filter,
                               const struct mr_payload *payload)
{
    return payload->sequence >= filter->first_sequence &&
           payload->sequence <= filter->last_sequence;
}

/* Says how the filter's subscriber gets a message. False if it does not. */
static inline bool prepare(const struct mr_mqtt_filter *filter, const struct mr_payload *payload,
                           struct mr_mqtt_sending *out)
{
    struct mr_mqtt_origin origin = mr_mqtt_origin_of(payload);
    uint8_t granted = filter->options & MR_MQTT_QOS_BITS;
    *out = (struct mr_mqtt_sending){.subscription_id = filter->identifier,
                                    .qos = origin.qos < granted ? origin.qos : granted,
                                    .retain = origin.is_replay ||
                                              (filter->options & MR_MQTT_RETAIN_AS_PUBLISHED &&
                                               mr_payload_is(payload, MR_TRAIT_RETAIN))};
    if (filter->skips_dollar_topics &&
        mr_text_starts(mr_payload_field(payload, MR_FIELD_DESTINATION), MR_TEXT("/topic/$")))
        return false;
    return origin.is_replay || is_in_range(filter, payload);
}

static void settle_later_locked(struct mr_mqtt_peer *peer, uint64_t subscription, uint64_t tag)
{
    struct settlement *all = mr_buffer_items(&peer->settlements, struct settlement);
    size_t count = mr_buffer_count(&peer->settlements, struct settlement);
    if (count && all[count - 1].subscription == subscription && all[count - 1].last + 1 == tag)
        all[count - 1].last = tag;
    else
        mr_buffer_append(&peer->settlements, &(struct settlement){subscription, tag, tag},
                         sizeof(struct settlement));
}

void mr_mqtt_forget_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing)
{
    if (outgoing->sending.id)
        mr_idmap_remove(&peer->session->sent, outgoing->sending.id);
    peer->in_window -= outgoing->sending.qos && outgoing->stage != MR_MQTT_QUEUED &&
                       outgoing->stage != MR_MQTT_INHERITED;
    mr_list_remove(&outgoing->node);
    mr_payload_release(outgoing->payload);
    free(outgoing);
}

static inline bool needs_record(const struct mr_mqtt_peer *peer,
                                const struct mr_mqtt_outgoing *outgoing)
{
    return outgoing->sending.qos == 2 && peer->session->kept && !outgoing->is_saved;
}

/* Gives a message its place in the window, and its packet identifier. False if there is no room. */
static bool admit_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing)
{
    struct mr_mqtt_session *session = peer->session;
    bool needs_id = !outgoing->sending.id;
    if (peer->in_window >= peer->window || (needs_id && session->sent.count == UINT16_MAX))
        return false;
    if (needs_id) {
        while (++session->last_id == 0 || mr_idmap_get(&session->sent, session->last_id))
            continue;
        if (!mr_idmap_put(&session->sent, session->last_id, outgoing)) {
            peer->settlements.failed = true;
            return false;
        }
        outgoing->sending.id = session->last_id;
    }
    peer->in_window++;
    outgoing->stage = needs_record(peer, outgoing) ? MR_MQTT_SAVING : MR_MQTT_READY;
    return true;
}

/*
 * Writes a message whose turn has come. If it is skipped and has a record, `skipped` gets a copy.
 */
static void send_locked(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                        struct mr_mqtt_outgoing *outgoing, struct mr_payload *payload,
                        struct mr_buffer *skipped)
{
    bool is_written = write_message(peer, outbox, payload, &outgoing->sending);
    if (is_written && outgoing->sending.qos) {
        outgoing->stage = MR_MQTT_SENT;
        mr_list_remove(&outgoing->node);
        mr_list_append(&peer->session->inflight, &outgoing->node);
        return;
    }
    if (skipped && peer->session->kept && mr_mqtt_has_record(outgoing))
        mr_buffer_append(skipped, outgoing, sizeof *outgoing);
    settle_later_locked(peer, outgoing->subscription, outgoing->tag);
    mr_mqtt_forget_locked(peer, outgoing);
}

/*
 * A message that an earlier connection has sent keeps its packet identifier and its QoS. One at
 * QoS 1 may have been sent though the session does not know it, since the store keeps no such
 * thing.
 */
static struct mr_mqtt_outgoing *start_locked(struct mr_mqtt_peer *peer, uint64_t subscription,
                                             const struct mr_delivery *delivery,
                                             struct mr_mqtt_sending sending)
{
    uint64_t sequence = delivery->payload->sequence;
    struct mr_mqtt_outgoing *outgoing =
        peer->inherited.count
            ? mr_idmap_remove(&peer->inherited, mr_mqtt_inherited_key(subscription, sequence))
            : NULL;
    sending.dup = outgoing ? outgoing->sending.id || outgoing->sending.dup
                           : sending.qos == 1 && delivery->count > 1;
    if (outgoing)
        mr_list_remove(&outgoing->node);
    if (outgoing && outgoing->sending.id) {
        sending.id = outgoing->sending.id;
        sending.qos = outgoing->sending.qos;
    }
    sending.dup &= sending.qos > 0;
    bool is_saved = outgoing && outgoing->is_saved;
    if (!outgoing && !(outgoing = malloc(sizeof *outgoing)))
        return NULL;
    *outgoing = (struct mr_mqtt_outgoing){.subscription = subscription,
                                          .tag = delivery->tag,
                                          .sequence = sequence,
                                          .sending = sending,
                                          .stage = sending.qos ? MR_MQTT_QUEUED : MR_MQTT_READY,
                                          .is_saved = is_saved};
    mr_list_init(&outgoing->node);
    return outgoing;
}

/* A connection may end after it has written a message at QoS 0, and before that is settled. */
static inline bool may_be_repeat_locked(const struct mr_mqtt_peer *peer, uint64_t subscription,
                                        const struct mr_delivery *delivery)
{
    return delivery->count > 1 &&
           !mr_idmap_get(&peer->inherited,
                         mr_mqtt_inherited_key(subscription, delivery->payload->sequence));
}

static void deliver_locked(struct mr_mqtt_peer *peer, struct mr_buffer *outbox,
                           const struct mr_mqtt_filter *filter, const struct mr_delivery *delivery)
{
    struct mr_mqtt_sending sending;
    bool is_wanted = prepare(filter, delivery->payload, &sending) &&
                     (sending.qos || !may_be_repeat_locked(peer, filter->number, delivery));
    bool is_next = mr_list_is_empty(&peer->waiting);
    if (!is_wanted || (is_next && sending.qos == 0 && peer->inherited.count == 0)) {
        if (is_wanted)
            write_message(peer, outbox, delivery->payload, &sending);
        settle_later_locked(peer, filter->number, delivery->tag);
        return;
    }
    struct mr_mqtt_outgoing *outgoing = start_locked(peer, filter->number, delivery, sending);
    if (!outgoing) {
        peer->settlements.failed = true;
    } else if (is_next && !needs_record(peer, outgoing) &&
               (outgoing->stage == MR_MQTT_READY || admit_locked(peer, outgoing))) {
        send_locked(peer, outbox, outgoing, delivery->payload, NULL);
    } else {
        outgoing->payload = mr_payload_retain(delivery->payload);
        mr_list_append(&peer->waiting, &outgoing->node);
    }
}

/* A filter that is leaving sends only what an earlier connection began, and is never stopped. */
__attribute__((cold)) static void collect_locked(struct mr_mqtt_peer *peer,
                                                 struct mr_buffer *outbox,
                                                 const struct mr_mqtt_filter *filter,
                                                 const struct mr_delivery *delivery)
{
    struct mr_payload *payload = delivery->payload;
    bool is_kept;
    if (!mr_mqtt_collect_locked(peer, payload, &is_kept))
        settle_later_locked(peer, filter->number, delivery->tag);
    else if ((is_kept || mr_list_is_empty(&peer->waiting)) && /* nothing counts what waits */
             mr_idmap_get(&peer->inherited,
                          mr_mqtt_inherited_key(filter->number, payload->sequence)))
        deliver_locked(peer, outbox, filter, delivery);
}

/* QoS 0 needs nothing of the session, and so not its lock either. */
static bool deliver_presettled(struct mr_mqtt_peer *peer, const struct mr_mqtt_filter *filter,
                               const struct mr_delivery *deliveries, size_t count)
{
    struct mr_stream *stream = peer->server.stream;
    struct mr_buffer *outbox = mr_stream_lock(stream);
    struct mr_mqtt_head head = {0};
    for (size_t i = 0; i < count && !outbox->failed; i++) {
        struct mr_payload *payload = deliveries[i].payload;
        if (!is_in_range(filter, payload) ||
            !mr_mqtt_repeat_head(outbox, &peer->dialect, &head, payload)) {
            struct mr_mqtt_sending sending;
            size_t start = outbox->size;
            if (!prepare(filter, payload, &sending) || !write_head(peer, outbox, payload, &sending))
                continue;
            if (!peer->max_aliases_out && !mr_payload_has_long_headers(payload))
                head = (struct mr_mqtt_head){payload, start, outbox->size};
        }
        write_body(stream, payload);
    }
    return mr_stream_unlock_paced(stream);
}

bool mr_mqtt_on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                        size_t count)
{
    struct mr_mqtt_peer *peer = context;
    struct mr_stream *stream = peer->server.stream;
    const struct mr_mqtt_filter *filter = consumer;
    if (filter->source == MR_MQTT_PRESETTLED)
        return deliver_presettled(peer, filter, deliveries, count);

    pthread_mutex_lock(&peer->session->lock);
    struct mr_buffer *outbox = mr_stream_lock(stream);
    bool is_leaving = mr_mqtt_is_leaving_locked(peer, filter->number);
    for (size_t i = 0; i < count && !peer->settlements.failed; i++) {
        if (is_leaving)
            collect_locked(peer, outbox, filter, &deliveries[i]);
        else
            deliver_locked(peer, outbox, filter, &deliveries[i]);
    }
    bool has_space = mr_stream_unlock_paced(stream), waits = !mr_list_is_empty(&peer->waiting);
    peer->stalled |= waits;
    if (is_leaving)
        mr_mqtt_review_collecting_locked(peer, false);
    if (waits || peer->settlements.size || peer->settlements.failed)
        mr_stream_wake(stream);
    pthread_mutex_unlock(&peer->session->lock);
    return is_leaving || (has_space && !waits);
}

/* What the loop submits once it has unlocked the session. */
struct chores {
    struct mr_buffer unsaved, skipped; /* copies of struct mr_mqtt_outgoing */
    struct mr_buffer settlements;
    bool resumes;
};

static void advance_locked(struct mr_mqtt_peer *peer, struct chores *chores)
{
    bool is_next = true;
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    mr_list_each (outgoing, &peer->waiting, struct mr_mqtt_outgoing, node) {
        if (outgoing->stage == MR_MQTT_QUEUED) {
            if (!admit_locked(peer, outgoing))
                break;
            if (outgoing->stage == MR_MQTT_SAVING)
                mr_buffer_append(&chores->unsaved, outgoing, sizeof *outgoing);
        }
        is_next &= outgoing->stage == MR_MQTT_READY;
        if (is_next) {
            struct mr_payload *payload = outgoing->payload;
            outgoing->payload = NULL;
            send_locked(peer, outbox, outgoing, payload, &chores->skipped);
            mr_payload_release(payload);
        }
    }
    bool has_space = mr_stream_unlock_paced(peer->server.stream);
    peer->stalled = !mr_list_is_empty(&peer->waiting);
    chores->resumes = has_space && !peer->stalled; /* without space, `drained` resumes */
}

static void submit_settlement(struct mr_server *server, const struct settlement *settlement)
{
    struct mr_request request = {MR_REQUEST_SETTLE, .subscription = settlement->subscription,
                                 .settlement = {settlement->first, settlement->last, MR_CONSUMED}};
    mr_server_submit(server, &request, (struct mr_note){0}); /* its subscription may have gone */
}

static void do_chores(struct mr_mqtt_peer *peer, const struct chores *chores)
{
    struct mr_server *server = &peer->server;
    struct mr_mqtt_record record = {0};
    for (size_t i = 0; i < mr_buffer_count(&chores->settlements, struct settlement); i++)
        submit_settlement(server, &mr_buffer_items(&chores->settlements, struct settlement)[i]);

    const struct mr_mqtt_outgoing *each =
        mr_buffer_items(&chores->skipped, struct mr_mqtt_outgoing);
    for (size_t i = 0; i < mr_buffer_count(&chores->skipped, struct mr_mqtt_outgoing); i++) {
        mr_mqtt_record_sent(&record, peer->session, &each[i], false);
        mr_mqtt_record_post(&record, server->core);
    }
    each = mr_buffer_items(&chores->unsaved, struct mr_mqtt_outgoing);
    for (size_t i = 0; i < mr_buffer_count(&chores->unsaved, struct mr_mqtt_outgoing); i++) {
        mr_mqtt_record_sent(&record, peer->session, &each[i], true);
        mr_mqtt_submit_record(
            peer, &record, NULL,
            (struct mr_mqtt_note){.purpose = MR_MQTT_FOR_OUTGOING, .id = each[i].sending.id});
    }
    if (chores->resumes) {
        mr_server_flush(server);
        mr_server_on_drained(server);
    }
}

void mr_mqtt_pump(struct mr_mqtt_peer *peer)
{
    if (!peer->session || !peer->server.link)
        return;
    struct chores chores = {0};
    pthread_mutex_lock(&peer->session->lock);
    if (peer->stalled && peer->server.phase == MR_SERVER_LOGGED_IN)
        advance_locked(peer, &chores);
    chores.settlements = peer->settlements;
    peer->settlements = (struct mr_buffer){.failed = chores.settlements.failed};
    pthread_mutex_unlock(&peer->session->lock);

    if (chores.settlements.failed || chores.unsaved.failed)
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory"));
    else
        do_chores(peer, &chores);
    mr_buffer_free(&chores.unsaved);
    mr_buffer_free(&chores.skipped);
    mr_buffer_free(&chores.settlements);
}
