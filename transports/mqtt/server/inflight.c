/*
 * Messages that the client has yet to acknowledge, within a connection and from one to the next.
 *
 * A session keeps no message. The broker takes back what a connection leaves, and delivers it again
 * to the next, which knows it by its sequence number and sends it under its old packet identifier.
 * One that does not come back, because it has expired or its PUBREC was stored, is released. Those
 * of a filter that was unsubscribed are the exception: see unfinished.c.
 */
#include <stdlib.h>

#include "mqtt/server/peer.h"

enum {
    LIMIT_FOR_ONE_REMEMBERED = 4096 /* bytes of memoryLimit, of which it takes a thirty-second */
};

static void write_pubrel(struct mr_mqtt_peer *peer, uint16_t id, enum mr_mqtt_code code)
{
    mr_mqtt_write_ack(mr_stream_lock(peer->server.stream), &peer->dialect, MR_MQTT_PUBREL, id,
                      (struct mr_mqtt_outcome){code, NULL});
    mr_stream_unlock(peer->server.stream);
}

static void release_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing)
{
    outgoing->stage = MR_MQTT_RELEASED;
    mr_list_remove(&outgoing->node);
    mr_list_append(&peer->session->inflight, &outgoing->node);
    write_pubrel(peer, outgoing->sending.id, MR_MQTT_SUCCESS);
}

void mr_mqtt_on_outgoing_saved(struct mr_mqtt_peer *peer, uint16_t id)
{
    pthread_mutex_lock(&peer->session->lock);
    struct mr_mqtt_outgoing *outgoing = mr_idmap_get(&peer->session->sent, id);
    if (outgoing->stage == MR_MQTT_RELEASING) {
        release_locked(peer, outgoing);
    } else {
        outgoing->stage = MR_MQTT_READY;
        mr_stream_wake(peer->server.stream);
    }
    pthread_mutex_unlock(&peer->session->lock);
}

enum effect {
    NO_EFFECT,
    ENDS,     /* PUBACK, or a PUBREC that refuses */
    RECEIVES, /* any other PUBREC */
    COMPLETES
};

/*
 * An answer that does not fit the message's stage is ignored, and the message is sent again later.
 */
static enum effect effect_of(const struct mr_mqtt_packet *packet,
                             const struct mr_mqtt_outgoing *outgoing)
{
    if (packet->type == MR_MQTT_PUBCOMP)
        return outgoing->stage == MR_MQTT_RELEASED ? COMPLETES : NO_EFFECT;
    if (outgoing->stage != MR_MQTT_SENT ||
        outgoing->sending.qos != (packet->type == MR_MQTT_PUBACK ? 1 : 2))
        return NO_EFFECT;
    return packet->type == MR_MQTT_PUBACK || packet->code >= MR_MQTT_FAILURE ? ENDS : RECEIVES;
}

/*
 * Once the client has PUBREL it would take the message for a new one, so that must be gone first.
 */
static void receive(struct mr_mqtt_peer *peer, const struct mr_mqtt_outgoing *outgoing,
                    struct mr_request *settle)
{
    struct mr_mqtt_note note = {.purpose = MR_MQTT_FOR_OUTGOING, .id = outgoing->sending.id};
    if (peer->session->kept) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_sent(&record, peer->session, outgoing, true);
        mr_mqtt_submit_record(peer, &record, settle, note);
    } else {
        mr_server_batch_ack(&peer->server, settle);
        mr_mqtt_on_outgoing_saved(peer, note.id);
    }
}

void mr_mqtt_on_ack(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    struct mr_mqtt_session *session = peer->session;
    struct mr_mqtt_outgoing copy = {0};
    pthread_mutex_lock(&session->lock);
    struct mr_mqtt_outgoing *outgoing = mr_idmap_get(&session->sent, packet->id);
    enum effect effect = outgoing ? effect_of(packet, outgoing) : NO_EFFECT;
    if (effect == RECEIVES)
        outgoing->stage = MR_MQTT_RELEASING;
    else if (packet->type == MR_MQTT_PUBREC && packet->code < MR_MQTT_FAILURE &&
             (!outgoing || outgoing->stage == MR_MQTT_RELEASED))
        write_pubrel(peer, packet->id, outgoing ? MR_MQTT_SUCCESS : MR_MQTT_UNKNOWN_ID);
    if (effect != NO_EFFECT)
        copy = *outgoing;
    if (effect == ENDS || effect == COMPLETES)
        mr_mqtt_forget_locked(peer, outgoing);
    pthread_mutex_unlock(&session->lock);

    struct mr_request settle = {MR_REQUEST_SETTLE, .subscription = copy.subscription,
                                .settlement = {copy.tag, copy.tag, MR_CONSUMED}};
    if (effect == ENDS)
        mr_server_batch_ack(&peer->server, &settle);
    if (effect == RECEIVES) {
        receive(peer, &copy, &settle);
    } else if (session->kept && mr_mqtt_has_record(&copy)) {
        struct mr_mqtt_record record = {0};
        mr_mqtt_record_sent(&record, session, &copy, false);
        mr_mqtt_record_post(&record, peer->server.core);
    }
}

static void give_up_on_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing)
{
    mr_idmap_remove(&peer->inherited,
                    mr_mqtt_inherited_key(outgoing->subscription, outgoing->sequence));
    if (outgoing->sending.qos == 2 && outgoing->sending.id) {
        peer->in_window++;
        release_locked(peer, outgoing);
    } else {
        mr_mqtt_forget_locked(peer, outgoing);
    }
}

void mr_mqtt_end_inherited(struct mr_mqtt_peer *peer, uint64_t subscription)
{
    struct mr_mqtt_session *session = peer->session;
    pthread_mutex_lock(&session->lock);
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        if (outgoing->stage == MR_MQTT_INHERITED && outgoing->subscription == subscription)
            give_up_on_locked(peer, outgoing);
    if (mr_mqtt_is_leaving_locked(peer, subscription))
        mr_mqtt_review_collecting_locked(peer, true);
    pthread_mutex_unlock(&session->lock);
}

/* Notes in `numbers` the subscriptions that have messages to send again. */
static bool inherit_locked(struct mr_mqtt_peer *peer, struct mr_idmap *numbers)
{
    bool has_memory = true;
    peer->table->remembered -= peer->session->remembered;
    peer->session->remembered = 0;
    mr_list_each (outgoing, &peer->session->inflight, struct mr_mqtt_outgoing, node) {
        uint64_t key = mr_mqtt_inherited_key(outgoing->subscription, outgoing->sequence);
        if (outgoing->stage == MR_MQTT_RELEASED) {
            peer->in_window++;
            write_pubrel(peer, outgoing->sending.id, MR_MQTT_SUCCESS);
        } else {
            has_memory =
                has_memory && mr_idmap_put(&peer->inherited, key, outgoing) &&
                mr_idmap_put(numbers, outgoing->subscription,
                             (void *)(uintptr_t)outgoing->subscription); /* NOLINT(*-to-ptr) */
        }
    }
    return has_memory;
}

/* The filters that have something to send again go first. A flush tells when they have done so. */
mr_status mr_mqtt_resume_inflight(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session = peer->session;
    struct mr_idmap numbers = {0};
    pthread_mutex_lock(&session->lock);
    bool has_memory = inherit_locked(peer, &numbers);
    pthread_mutex_unlock(&session->lock);

    const void *item;
    for (size_t cursor = 0; has_memory && (item = mr_idmap_next(&numbers, &cursor));) {
        uint64_t number = (uintptr_t)item;
        struct mr_request flush = {MR_REQUEST_FLUSH, .subscription = number};
        mr_mqtt_open_filter(peer, number);
        if (mr_server_submit(&peer->server, &flush, (struct mr_note){0}) != MR_ENOTFOUND)
            continue;
        has_memory = mr_mqtt_resume_unfinished(peer, number) == MR_OK;
        if (has_memory)
            mr_mqtt_end_inherited(peer, number);
    }
    mr_idmap_free(&numbers);
    const struct mr_mqtt_filter *filter;
    for (size_t cursor = 0; has_memory && (filter = mr_map_next(&session->filters, &cursor));)
        mr_mqtt_open_filter(peer, filter->number);
    return has_memory ? MR_OK : mr_out_of_memory();
}

/*
 * Any number of sessions may be away, so past a share of memory they forget what has no record, as
 * they would at a restart. Such a message is sent again under a new packet identifier.
 */
static void remember_or_forget_locked(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session = peer->session;
    size_t count = 0;
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        count += !mr_mqtt_has_record(outgoing);
    size_t most = (size_t)peer->server.options->memory_limit / LIMIT_FOR_ONE_REMEMBERED;
    peer->table->remembered -= session->remembered;
    session->remembered = peer->table->remembered + count <= most ? count : 0;
    peer->table->remembered += session->remembered;
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        if (session->remembered == 0 && !mr_mqtt_has_record(outgoing))
            mr_mqtt_forget_locked(peer, outgoing);
}

void mr_mqtt_suspend_inflight(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session = peer->session;
    pthread_mutex_lock(&session->lock);
    mr_list_take_all(&session->inflight, &peer->waiting);
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node) {
        mr_payload_release(outgoing->payload);
        outgoing->payload = NULL;
        if (outgoing->stage != MR_MQTT_RELEASED)
            outgoing->stage = MR_MQTT_INHERITED;
    }
    remember_or_forget_locked(peer);
    pthread_mutex_unlock(&session->lock);
    mr_idmap_free(&peer->inherited);
    mr_buffer_free(&peer->settlements);
}
