/*
 * Messages from the client. MQTT wants acknowledgements in the order of their packets, whereas the
 * broker lets a send overtake one that waits for room. So each packet reserves its place in `acks`.
 *
 * In a kept session a QoS 2 message and the record of its identifier are one transaction, so after
 * any crash a repeat is known for one exactly if the message was taken.
 */
#include <stdlib.h>

#include "broker/sockets.h"
#include "mqtt/server/peer.h"

enum {
    MOST_OWED = 2 * UINT16_MAX /* a client has no more identifiers than half of this */
};

struct ack {
    uint16_t id;
    uint8_t type, code;
    bool is_decided;
    bool takes_id; /* the outcome decides whether the identifier stays in `received` */
    char *reason;  /* or NULL */
};

struct mr_mqtt_converter mr_mqtt_converter_for(const struct mr_core *core)
{
    return (struct mr_mqtt_converter){.max_properties = (size_t)mr_core_options(core)->max_headers,
                                      .may_persist = mr_core_takes_persistent(core)};
}

/* False if the client is given up on. */
static bool owe_ack(struct mr_mqtt_peer *peer, struct ack ack, struct mr_mqtt_note *note)
{
    pthread_mutex_lock(&peer->server.lock);
    size_t count = mr_buffer_count(&peer->acks, struct ack);
    *note = (struct mr_mqtt_note){MR_MQTT_FOR_ACK, .ack = peer->acks_dropped + count};
    bool has_room = count - peer->acks_written < MOST_OWED;
    bool is_owed = has_room && mr_buffer_append(&peer->acks, &ack, sizeof ack);
    pthread_mutex_unlock(&peer->server.lock);
    if (!is_owed)
        mr_mqtt_give_up(peer, has_room ? mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory")
                                       : mr_mqtt_fail(MR_MQTT_RECEIVE_MAXIMUM_EXCEEDED,
                                                      "it has too many messages in flight"));
    return is_owed;
}

/* Moves the rest to the front once it is the smaller part, so the cost for each is constant. */
static void drop_written_locked(struct mr_mqtt_peer *peer)
{
    size_t written = peer->acks_written * sizeof(struct ack);
    if (written < peer->acks.size - written)
        return;
    peer->acks.size -= written;
    memmove(peer->acks.data, peer->acks.data + written, peer->acks.size);
    peer->acks_dropped += peer->acks_written;
    peer->acks_written = 0;
}

/* Before version 5 the only way to refuse a message is to close, and PUBCOMP never refuses. */
static bool must_close(const struct mr_mqtt_peer *peer, const struct ack *ack)
{
    return ack->code >= MR_MQTT_FAILURE && ack->code != MR_MQTT_UNKNOWN_ID &&
           (peer->dialect.version != MR_MQTT_5 || ack->type == MR_MQTT_PUBCOMP);
}

static void write_acks_locked(struct mr_mqtt_peer *peer)
{
    struct ack *acks = mr_buffer_items(&peer->acks, struct ack), *ack = &acks[peer->acks_written];
    const struct ack *end = acks + mr_buffer_count(&peer->acks, struct ack);
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    for (; ack < end && ack->is_decided && !must_close(peer, ack); ack++) {
        mr_mqtt_write_ack(outbox, &peer->dialect, ack->type, ack->id,
                          (struct mr_mqtt_outcome){ack->code, ack->reason});
        free(ack->reason);
    }
    mr_stream_unlock(peer->server.stream);
    if (ack < end && ack->is_decided) {
        mr_server_log_closing(&peer->server, ack->reason ? ack->reason : "a message is refused");
        mr_mqtt_close(peer, ack->code, ack->reason);
    }
    peer->acks_written = (size_t)(ack - acks);
    drop_written_locked(peer);
}

static void decide_id(struct mr_mqtt_session *session, uint16_t id, bool is_taken)
{
    pthread_mutex_lock(&session->lock);
    if (is_taken && mr_idmap_get(&session->received, id))
        mr_idmap_put(&session->received, id,
                     mr_mqtt_receipt(id, true)); /* replacing takes no memory */
    else
        mr_idmap_remove(&session->received, id);
    pthread_mutex_unlock(&session->lock);
}

void mr_mqtt_answer_ack(struct mr_mqtt_peer *peer, uint64_t place, struct mr_mqtt_outcome outcome)
{
    pthread_mutex_lock(&peer->server.lock);
    size_t index = (size_t)(place - peer->acks_dropped);
    struct ack *ack = &mr_buffer_items(&peer->acks, struct ack)[index];
    ack->is_decided = true;
    ack->code = (uint8_t)outcome.code;
    ack->reason = outcome.reason ? strdup(outcome.reason) : NULL;
    if (ack->takes_id)
        decide_id(peer->session, ack->id, outcome.code == MR_MQTT_SUCCESS);
    if (index == peer->acks_written)
        write_acks_locked(peer);
    pthread_mutex_unlock(&peer->server.lock);
}

static enum mr_mqtt_code resolve_alias(struct mr_mqtt_peer *peer, struct mr_mqtt_message *message)
{
    uint32_t alias = mr_mqtt_number(message->properties, MR_MQTT_TOPIC_ALIAS, UINT32_MAX);
    if (alias == UINT32_MAX)
        return MR_MQTT_SUCCESS;
    if (alias == 0 || alias > MR_MQTT_MAX_ALIASES)
        return mr_mqtt_fail(MR_MQTT_BAD_ALIAS, "a topic alias must be from 1 to %d, not %u",
                            MR_MQTT_MAX_ALIASES, alias);
    char *known = mr_idmap_get(&peer->aliases_in, alias);
    if (message->topic.size == 0) {
        message->topic = mr_text_of(known);
        return known ? MR_MQTT_SUCCESS
                     : mr_mqtt_fail(MR_MQTT_PROTOCOL_ERROR, "the topic alias %u is not set", alias);
    }
    /* A topic that is longer than this is refused as a name, and so is the start of it. */
    size_t longest = (size_t)peer->server.options->max_name_length * 2;
    struct mr_text kept = mr_text_cut(message->topic, longest + sizeof "$reply/remote-temp-queue/");
    char *topic = strndup(kept.data, kept.size);
    if (!topic || !mr_idmap_put(&peer->aliases_in, alias, topic)) {
        free(topic);
        return mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory");
    }
    free(known);
    return MR_MQTT_SUCCESS;
}

/* Enters a QoS 2 identifier, and gives what it was before. False if memory ran out. */
static bool claim_id(struct mr_mqtt_session *session, uint16_t id, const void **before)
{
    pthread_mutex_lock(&session->lock);
    *before = mr_idmap_get(&session->received, id);
    bool claimed = *before || mr_idmap_put(&session->received, id, mr_mqtt_receipt(id, false));
    pthread_mutex_unlock(&session->lock);
    return claimed;
}

static enum mr_mqtt_code convert(struct mr_mqtt_peer *peer, struct mr_mqtt_converter *converter,
                                 const struct mr_mqtt_message *message, struct mr_payload **out)
{
    if (mr_core_check_headers(peer->server.core, message->properties.size) != MR_OK)
        return MR_MQTT_QUOTA_EXCEEDED;
    return mr_mqtt_to_payload(converter, message, message->properties.size ? mr_wall_ms() : 0, out);
}

static void publish_with_ack(struct mr_mqtt_peer *peer, struct mr_mqtt_converter *converter,
                             const struct mr_mqtt_packet *packet)
{
    bool is_exact = packet->message.qos == 2;
    const void *before = NULL;
    if (is_exact && !claim_id(peer->session, packet->id, &before)) {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_FAILURE, "out of memory"));
        return;
    }
    struct ack ack = {packet->id, is_exact ? MR_MQTT_PUBREC : MR_MQTT_PUBACK,
                      .takes_id = is_exact && !before};
    struct mr_mqtt_note note;
    /* The PUBREC that is on its way answers a repeat that comes before it. */
    if (mr_mqtt_is_being_taken(before) || !owe_ack(peer, ack, &note))
        return;

    struct mr_request send = {.kind = MR_REQUEST_SEND};
    enum mr_mqtt_code code =
        before ? MR_MQTT_SUCCESS : convert(peer, converter, &packet->message, &send.payload);
    if (!send.payload) {
        mr_mqtt_answer_ack(peer, note.ack,
                           (struct mr_mqtt_outcome){code, before ? NULL : mr_last_error()});
    } else if (is_exact && peer->session->kept) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_received(&record, peer->session, packet->id, true);
        mr_mqtt_submit_record(peer, &record, &send, note);
    } else {
        mr_mqtt_submit(peer, send, note);
    }
}

void mr_mqtt_on_publish(struct mr_mqtt_peer *peer, struct mr_mqtt_converter *converter,
                        struct mr_mqtt_packet *packet)
{
    struct mr_mqtt_message *message = &packet->message;
    struct mr_payload *payload = NULL;
    enum mr_mqtt_code code =
        message->properties.size ? resolve_alias(peer, message) : MR_MQTT_SUCCESS;
    if (code == MR_MQTT_SUCCESS && message->qos == 0)
        code = convert(peer, converter, message, &payload);
    if (code != MR_MQTT_SUCCESS)
        mr_mqtt_give_up(peer, code);
    else if (payload)
        mr_server_batch_send(&peer->server, payload);
    else
        publish_with_ack(peer, converter, packet);
}

/*
 * After PUBCOMP the identifier may name a new message, so the store must have forgotten it first.
 */
void mr_mqtt_on_pubrel(struct mr_mqtt_peer *peer, uint16_t id)
{
    struct mr_mqtt_session *session = peer->session;
    pthread_mutex_lock(&session->lock);
    const void *state = mr_idmap_get(&session->received, id);
    if (!mr_mqtt_is_being_taken(state))
        mr_idmap_remove(&session->received, id);
    pthread_mutex_unlock(&session->lock);

    struct mr_mqtt_note note;
    if (mr_mqtt_is_being_taken(state)) {
        mr_mqtt_give_up(peer, mr_mqtt_fail(MR_MQTT_PROTOCOL_ERROR, "a PUBREL came before PUBREC"));
    } else if (!owe_ack(peer, (struct ack){id, .type = MR_MQTT_PUBCOMP}, &note)) {
        return;
    } else if (session->kept) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_received(&record, session, id, false);
        mr_mqtt_submit_record(peer, &record, NULL, note);
    } else {
        mr_mqtt_answer_ack(peer, note.ack,
                           (struct mr_mqtt_outcome){state ? 0 : MR_MQTT_UNKNOWN_ID, NULL});
    }
}

/* The session's own record has been committed since, so the earlier writes are over. */
mr_status mr_mqtt_resume_received(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session = peer->session;
    struct mr_buffer undecided = {0};
    const void *receipt;
    for (size_t cursor = 0; (receipt = mr_idmap_next(&session->received, &cursor));)
        if (mr_mqtt_is_being_taken(receipt))
            mr_buffer_append(&undecided, &(uint16_t){mr_mqtt_receipt_id(receipt)},
                             sizeof(uint16_t));
    bool failed = undecided.failed;
    for (size_t i = 0; !failed && i < mr_buffer_count(&undecided, uint16_t); i++) {
        struct mr_mqtt_record record = {0};
        uint16_t each = mr_buffer_items(&undecided, uint16_t)[i];
        mr_mqtt_record_received(&record, session, each, false);
        failed = record.key.failed;
        if (!failed) {
            struct mr_payload *kept =
                mr_core_get_record(peer->server.core, mr_buffer_text(&record.key));
            decide_id(session, each, kept != NULL);
            mr_payload_release(kept);
        }
        mr_mqtt_record_free(&record);
    }
    mr_buffer_free(&undecided);
    return failed ? mr_out_of_memory() : MR_OK;
}

void mr_mqtt_free_publishing(struct mr_mqtt_peer *peer)
{
    for (size_t i = peer->acks_written; i < mr_buffer_count(&peer->acks, struct ack); i++)
        free(mr_buffer_items(&peer->acks, struct ack)[i].reason);
    mr_buffer_free(&peer->acks);
    void *topic;
    for (size_t cursor = 0; (topic = mr_idmap_next(&peer->aliases_in, &cursor));)
        free(topic);
    mr_idmap_free(&peer->aliases_in);
}
