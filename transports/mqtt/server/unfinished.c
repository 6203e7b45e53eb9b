/*
 * Messages that are unacknowledged when their filter is unsubscribed. MQTT has their delivery
 * completed, on a later connection if need be, but their durable subscription is about to go. So
 * the broker is asked to deliver them once more, and each is saved in the record of its packet
 * identifier. A session that is not kept needs none of this, since it never sends a message again.
 */
#include <stdlib.h>

#include "mqtt/server/peer.h"

enum {
    SESSIONS_TO_FILL_RECORDS = 64 /* so that one session's messages leave room for the others */
};

struct unfinished {
    uint16_t id;
    bool has_come;
    struct mr_payload *payload; /* retained, if it has come again and there is room to save it */
};

/* Guarded by the session's lock. */
struct mr_mqtt_leaving {
    uint64_t subscription;
    struct mr_idmap by_sequence; /* of struct unfinished */
    size_t missing;              /* those that have not come yet */
    size_t room;                 /* what the session may still save */
    bool has_left_out;           /* a message, for lack of that */
    bool is_awaited;             /* by the next step */
};

static bool is_unfinished(const struct mr_mqtt_outgoing *outgoing, uint64_t subscription)
{
    return outgoing && outgoing->subscription == subscription &&
           outgoing->stage != MR_MQTT_RELEASING && outgoing->stage != MR_MQTT_RELEASED;
}

/* A message that has no packet identifier has not begun, and ends with its filter. */
static void drop_unbegun_locked(struct mr_mqtt_peer *peer, uint64_t subscription)
{
    mr_list_each (outgoing, &peer->waiting, struct mr_mqtt_outgoing, node)
        if (outgoing->subscription == subscription && !outgoing->sending.id)
            mr_mqtt_forget_locked(peer, outgoing);
}

/* Also finds the last tag that this connection has for any of them. False if memory ran out. */
static bool list_unfinished_locked(struct mr_mqtt_session *session, struct mr_mqtt_leaving *leaving,
                                   uint64_t *last_tag)
{
    const struct mr_mqtt_outgoing *outgoing;
    for (size_t cursor = 0; (outgoing = mr_idmap_next(&session->sent, &cursor));) {
        if (!is_unfinished(outgoing, leaving->subscription) ||
            mr_idmap_get(&leaving->by_sequence, outgoing->sequence))
            continue;
        struct unfinished *each = malloc(sizeof *each);
        if (!each || !mr_idmap_put(&leaving->by_sequence, outgoing->sequence, each)) {
            free(each);
            return false;
        }
        *each = (struct unfinished){.id = outgoing->sending.id};
        leaving->missing++;
        if (outgoing->stage != MR_MQTT_INHERITED && outgoing->tag > *last_tag)
            *last_tag = outgoing->tag;
    }
    return true;
}

/* Appends the packet identifiers of one subscription's saved messages, or with 0 of all. */
static void list_saved(struct mr_mqtt_session *session, uint64_t subscription,
                       struct mr_buffer *ids)
{
    pthread_mutex_lock(&session->lock);
    mr_list_each (outgoing, &session->inflight, struct mr_mqtt_outgoing, node)
        if (outgoing->is_saved && (!subscription || is_unfinished(outgoing, subscription)))
            mr_buffer_append(ids, &outgoing->sending.id, sizeof(uint16_t));
    pthread_mutex_unlock(&session->lock);
}

/* What the session has saved for earlier filters. */
static size_t saved_size(struct mr_mqtt_session *session)
{
    struct mr_buffer ids = {0};
    size_t size = 0;
    list_saved(session, 0, &ids);
    for (size_t i = 0; i < mr_buffer_count(&ids, uint16_t); i++) {
        struct mr_payload *payload = NULL;
        if (mr_mqtt_read_unfinished(session, mr_buffer_items(&ids, uint16_t)[i], &payload) ==
                MR_OK &&
            payload)
            size += mr_payload_size(payload);
        mr_payload_release(payload);
    }
    mr_buffer_free(&ids);
    return size;
}

static size_t most_saved(const struct mr_mqtt_peer *peer)
{
    return (size_t)peer->server.options->max_records_size / SESSIONS_TO_FILL_RECORDS;
}

static void submit(struct mr_mqtt_peer *peer, struct mr_request request)
{
    mr_server_submit(&peer->server, &request, (struct mr_note){0});
}

/* The flush ends the wait if a message does not come again, as when it has expired. */
static void ask_again(struct mr_mqtt_peer *peer, uint64_t number, size_t count, uint64_t last_tag)
{
    if (last_tag)
        submit(peer, (struct mr_request){MR_REQUEST_SETTLE, .subscription = number,
                                         .settlement = {1, last_tag, MR_RELEASED}});
    submit(peer, (struct mr_request){MR_REQUEST_PREFETCH, .subscription = number,
                                     .amount = (int64_t)(count + peer->window)});
    submit(peer, (struct mr_request){MR_REQUEST_RESUME, .subscription = number});

    pthread_mutex_lock(&peer->session->lock);
    bool waits = peer->leaving->is_awaited = peer->leaving->missing > 0;
    if (waits)
        mr_mqtt_await(peer);
    pthread_mutex_unlock(&peer->session->lock);
    if (waits)
        submit(peer, (struct mr_request){MR_REQUEST_FLUSH, .subscription = number});
}

mr_status mr_mqtt_collect_unfinished(struct mr_mqtt_peer *peer, const struct mr_mqtt_filter *filter)
{
    struct mr_mqtt_leaving *leaving = malloc(sizeof *leaving);
    if (!leaving)
        return mr_out_of_memory();
    size_t saved = saved_size(peer->session), most = most_saved(peer);
    *leaving = (struct mr_mqtt_leaving){filter->number, .room = saved < most ? most - saved : 0};
    uint64_t last_tag = 0;
    pthread_mutex_lock(&peer->session->lock);
    peer->leaving = leaving;
    drop_unbegun_locked(peer, filter->number);
    bool has_memory = list_unfinished_locked(peer->session, leaving, &last_tag);
    size_t count = leaving->missing;
    pthread_mutex_unlock(&peer->session->lock);
    if (!has_memory)
        return mr_out_of_memory();
    if (count > 0)
        ask_again(peer, filter->number, count, last_tag);
    return MR_OK;
}

bool mr_mqtt_is_leaving_locked(const struct mr_mqtt_peer *peer, uint64_t subscription)
{
    return peer->leaving && peer->leaving->subscription == subscription;
}

void mr_mqtt_review_collecting_locked(struct mr_mqtt_peer *peer, bool is_flushed)
{
    struct mr_mqtt_leaving *leaving = peer->leaving;
    if (leaving->is_awaited && (is_flushed || leaving->missing == 0)) {
        leaving->is_awaited = false;
        mr_mqtt_end_wait(peer);
    }
}

bool mr_mqtt_collect_locked(struct mr_mqtt_peer *peer, struct mr_payload *payload, bool *is_kept)
{
    struct mr_mqtt_leaving *leaving = peer->leaving;
    struct unfinished *each = mr_idmap_get(&leaving->by_sequence, payload->sequence);
    if (each && !each->has_come) {
        bool fits = mr_payload_size(payload) <= leaving->room;
        each->has_come = true;
        each->payload = fits ? mr_payload_retain(payload) : NULL;
        leaving->room -= fits ? mr_payload_size(payload) : 0;
        leaving->has_left_out |= !fits;
        leaving->missing--;
    }
    *is_kept = each && each->payload;
    return each != NULL;
}

mr_status mr_mqtt_save_unfinished(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_session *session = peer->session;
    const struct mr_mqtt_leaving *leaving = peer->leaving;
    const struct unfinished *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&leaving->by_sequence, &cursor));) {
        struct mr_mqtt_record record = {0};
        pthread_mutex_lock(&session->lock);
        struct mr_mqtt_outgoing *outgoing = mr_idmap_get(&session->sent, each->id);
        bool saves = each->payload && is_unfinished(outgoing, leaving->subscription);
        if (saves) {
            outgoing->is_saved = true;
            mr_mqtt_record_unfinished(&record, session, outgoing, each->payload);
        }
        pthread_mutex_unlock(&session->lock);
        if (saves)
            mr_mqtt_submit_record(peer, &record, NULL, mr_mqtt_await(peer));
    }
    if (!leaving->has_left_out)
        return MR_OK;
    return mr_fail(MR_ELIMIT, "a session may save 1/%d of maxRecordsSize (%zu bytes)",
                   SESSIONS_TO_FILL_RECORDS, most_saved(peer));
}

void mr_mqtt_free_leaving(struct mr_mqtt_peer *peer)
{
    struct mr_mqtt_leaving *leaving = peer->leaving;
    if (!leaving)
        return;
    pthread_mutex_lock(&peer->session->lock);
    peer->leaving = NULL;
    pthread_mutex_unlock(&peer->session->lock);
    struct unfinished *each;
    for (size_t cursor = 0; (each = mr_idmap_next(&leaving->by_sequence, &cursor));) {
        mr_payload_release(each->payload);
        free(each);
    }
    mr_idmap_free(&leaving->by_sequence);
    free(leaving);
}

static void queue_again_locked(struct mr_mqtt_peer *peer, struct mr_mqtt_outgoing *outgoing,
                               struct mr_payload *payload)
{
    mr_idmap_remove(&peer->inherited,
                    mr_mqtt_inherited_key(outgoing->subscription, outgoing->sequence));
    outgoing->payload = payload;
    outgoing->stage = MR_MQTT_QUEUED;
    outgoing->sending.dup = true;
    mr_list_remove(&outgoing->node);
    mr_list_append(&peer->waiting, &outgoing->node);
    peer->stalled = true;
}

/* The records are read with the session unlocked, since the broker's locks come before its own. */
mr_status mr_mqtt_resume_unfinished(struct mr_mqtt_peer *peer, uint64_t subscription)
{
    struct mr_mqtt_session *session = peer->session;
    struct mr_buffer ids = {0};
    list_saved(session, subscription, &ids);
    mr_status status = ids.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&ids, uint16_t); i++) {
        uint16_t id = mr_buffer_items(&ids, uint16_t)[i];
        struct mr_payload *payload = NULL;
        status = mr_mqtt_read_unfinished(session, id, &payload);
        pthread_mutex_lock(&session->lock);
        if (payload)
            queue_again_locked(peer, mr_idmap_get(&session->sent, id), payload);
        pthread_mutex_unlock(&session->lock);
    }
    mr_buffer_free(&ids);
    return status;
}
