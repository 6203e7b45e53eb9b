#include "broker/send.h"

#include "broker/call.h"
#include "broker/identity.h"
#include "broker/peer.h"
#include "broker/route.h"
#include "broker/schedule.h"
#include "broker/stall.h"
#include "broker/temporary.h"
#include "broker/transaction.h"

/* One message on its way to all the destinations that it names. */
struct send {
    struct mr_work *work;
    struct mr_transaction *transaction;
    int64_t delay; /* -1: none */
    bool as_named; /* it goes to one destination, whose name it spells as everyone knows it */
    size_t count;
    struct mr_destination *to[MR_MAX_COMPOSITE];
};

static mr_status resolve_each(struct send *send, struct mr_text names)
{
    struct mr_peer *peer = send->work->peer;
    mr_targets_trim(&peer->targets);
    for (struct mr_text part; mr_text_split(&names, ',', &part);) {
        if (send->count == MR_MAX_COMPOSITE)
            return mr_composite_too_long();
        struct mr_destination *destination;
        mr_status status = mr_targets_resolve(peer, part, &destination);
        if (status != MR_OK)
            return status;
        size_t index = 0;
        while (index < send->count && send->to[index] != destination)
            index++;
        send->to[index] = destination;
        send->count += index == send->count;
    }
    return send->count ? MR_OK : mr_fail(MR_EINVAL, "a message needs a destination");
}

static mr_status hand_over(struct send *send, struct mr_destination *destination,
                           struct mr_payload *payload)
{
    struct mr_work *work = send->work;
    payload->sender = work->peer->number;
    mr_memory_adopt(&work->core->memory, &payload, 1);
    if (send->transaction)
        return mr_transaction_add_send(send->transaction, destination, payload, send->delay);
    return mr_route(work, destination, &payload, 1, mr_schedule_due(work->core, send->delay));
}

static inline bool is_own_name(struct mr_text name)
{
    return mr_text_starts(name, MR_TEXT("/temp-queue/")) ||
           mr_text_starts(name, MR_TEXT("/temp-topic/"));
}

/* The text stays good under the peer's lock, since only its owner can remove the destination. */
static mr_status make_remote(struct mr_peer *peer, struct mr_text *reply_to)
{
    struct mr_name name;
    struct mr_destination *temporary;
    mr_status status = mr_peer_parse_name(peer, *reply_to, MR_RIGHT_READ, &name);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&peer->core->lock);
    status = mr_temporary_own_locked(peer, &name, &temporary);
    pthread_mutex_unlock(&peer->core->lock);
    if (status == MR_OK)
        *reply_to = mr_destination_name(temporary);
    return status;
}

/* For a message whose names are not as consumers should see them: each destination gets a copy. */
static mr_status hand_over_copies(struct send *send, const struct mr_payload *payload)
{
    struct mr_work *work = send->work;
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    mr_status status = MR_OK;
    if (is_own_name(draft.fields[MR_FIELD_REPLY_TO]))
        status = make_remote(work->peer, &draft.fields[MR_FIELD_REPLY_TO]);

    char id[MR_ID_SIZE];
    if (send->count > 1) {
        work->atomic = true;
        draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = draft.fields[MR_FIELD_DESTINATION];
        if (!draft.fields[MR_FIELD_ID].data) {
            char *end = mr_write_decimal(stpcpy(id, MR_ID_PREFIX),
                                         (uint64_t)mr_core_next_number(work->core));
            draft.fields[MR_FIELD_ID] = (struct mr_text){id, (size_t)(end - id)};
        }
    }
    for (size_t i = 0; status == MR_OK && i < send->count; i++) {
        struct mr_payload *copy;
        draft.fields[MR_FIELD_DESTINATION] = mr_destination_name(send->to[i]);
        status = mr_payload_create(&draft, &copy);
        if (status == MR_OK)
            status = hand_over(send, send->to[i], copy);
    }
    return status;
}

static mr_status prepare(struct send *send, struct mr_work *work, const struct mr_payload *payload,
                         struct mr_transaction *transaction)
{
    /* `to` is too large to clear for every message. */
    send->work = work;
    send->transaction = transaction;
    send->delay = -1;
    send->count = 0;
    if (mr_payload_is(payload, MR_TRAIT_PERSISTENT) && !work->core->has_store)
        return mr_fail(MR_ESTORE,
                       "this broker has no store, so it cannot take a persistent message");
    if (mr_payload_field(payload, MR_FIELD_PROPERTIES).size) {
        mr_status status = mr_schedule_delay_of(payload, &send->delay);
        if (status != MR_OK)
            return status;
    }
    struct mr_text names = mr_payload_field(payload, MR_FIELD_DESTINATION);
    struct mr_destination *known = mr_targets_find(&work->peer->targets, names);
    send->as_named = known != NULL;
    if (known) {
        send->to[send->count++] = known;
        return MR_OK;
    }
    mr_status status = resolve_each(send, names);
    send->as_named = status == MR_OK && mr_text_equal(names, mr_destination_name(send->to[0]));
    return status;
}

static bool has_room(const struct send *send, const struct mr_payload *payload,
                     struct mr_obstacle *obstacle)
{
    for (size_t i = 0; i < send->count; i++)
        if (!mr_room_for(send->to[i], payload, send->delay >= 0, send->work->peer, obstacle))
            return false;
    return true;
}

/* Takes the payload whatever the result. */
static mr_status accept_send(struct send *send, struct mr_payload *payload)
{
    struct mr_work *work = send->work;
    work->refusable = true;
    work->peer->sent++;
    if (work->peer->resumable && !send->transaction)
        mr_identity_note_send(work, payload);
    if (send->as_named && !is_own_name(mr_payload_field(payload, MR_FIELD_REPLY_TO)))
        return hand_over(send, send->to[0], payload);
    mr_status status = hand_over_copies(send, payload);
    mr_payload_release(payload);
    return status;
}

mr_status mr_send_again_locked(struct mr_work *work, struct mr_payload *payload,
                               struct mr_transaction *transaction, bool *waits,
                               struct mr_obstacle *obstacle)
{
    struct send send;
    mr_status status = prepare(&send, work, payload, transaction);
    if (status != MR_OK) {
        mr_payload_release(payload);
        return status;
    }
    *waits = !has_room(&send, payload, obstacle);
    return *waits ? MR_OK : accept_send(&send, payload);
}

static mr_status send_or_wait(struct mr_work *work, struct mr_payload *payload,
                              struct mr_transaction *transaction)
{
    struct send send;
    mr_status status = prepare(&send, work, payload, transaction);
    if (status != MR_OK) {
        mr_payload_release(payload);
        return status;
    }
    struct mr_obstacle obstacle;
    const struct mr_obstacle *ahead = mr_stalls_ahead(&work->peer->stalls, send.to, send.count);
    if (!ahead && has_room(&send, payload, &obstacle))
        return accept_send(&send, payload);
    return mr_stalls_add_send(work, payload, transaction, send.to, send.count,
                              ahead ? ahead : &obstacle);
}

/* These are the broker's to say. */
static void take_in(const struct mr_peer *peer, struct mr_payload *payload)
{
    payload->envelope.traits &= (uint8_t)~MR_TRAIT_DEAD_LETTER;
    if (payload->envelope.priority > MR_MAX_PRIORITY)
        payload->envelope.priority = MR_MAX_PRIORITY;
    payload->sender = peer->number;
}

mr_status mr_send_locked(struct mr_work *work, const struct mr_request *request)
{
    struct mr_peer *peer = work->peer;
    struct mr_payload *payload = request->payload;
    struct mr_transaction *transaction = NULL;
    mr_status status = request->transaction
                           ? mr_transaction_find(peer, request->transaction, &transaction)
                           : MR_OK;
    if (status != MR_OK ||
        (peer->resumable && !transaction && mr_identity_is_repeat(peer, payload))) {
        mr_payload_release(payload);
        return status;
    }
    take_in(peer, payload);
    status = send_or_wait(work, payload, transaction);
    if (status != MR_OK && transaction)
        transaction->spoilt = true;
    return status;
}

/* Whether none of its sends can be a repeat, or has to keep its place behind one that waits. */
static bool sends_plainly(const struct mr_peer *peer)
{
    return peer->state == MR_PEER_OPEN && !peer->resumable && peer->stalls.lines.count == 0;
}

/* Whether it goes as it is: now, with no commit and no copy. */
static inline bool is_plain(const struct mr_payload *payload)
{
    int64_t delay;
    return !mr_payload_is(payload, MR_TRAIT_PERSISTENT) &&
           !is_own_name(mr_payload_field(payload, MR_FIELD_REPLY_TO)) &&
           (!mr_payload_field(payload, MR_FIELD_PROPERTIES).size ||
            (mr_schedule_delay_of(payload, &delay) == MR_OK && delay < 0));
}

bool mr_send_as_call_locked(struct mr_peer *peer, struct mr_payload *payload)
{
    struct mr_destination *queue =
        mr_targets_find(&peer->targets, mr_payload_field(payload, MR_FIELD_DESTINATION));
    if (!queue || queue->call_takers == 0 || !mr_destination_delivers_inline(queue) ||
        !sends_plainly(peer) || !is_plain(payload))
        return false;
    take_in(peer, payload);
    bool called = mr_call_try(queue, payload);
    peer->sent += called;
    return called;
}

static bool goes_plainly_to(const struct mr_destination *destination,
                            const struct mr_payload *payload)
{
    return mr_text_equal(mr_payload_field(payload, MR_FIELD_DESTINATION),
                         mr_destination_name(destination)) &&
           is_plain(payload);
}

size_t mr_send_followers_locked(struct mr_peer *peer, struct mr_payload *const *payloads,
                                size_t most)
{
    struct mr_destination *destination = peer->targets.latest;
    if (!destination || destination->removed || !sends_plainly(peer))
        return 0;
    size_t count = 0, cost = 0;
    while (count < most && goes_plainly_to(destination, payloads[count]))
        cost += mr_memory_cost(payloads[count++]);
    if (count == 0 || !mr_room_is_ample(destination, cost))
        return 0;

    for (size_t i = 0; i < count; i++)
        take_in(peer, payloads[i]);
    peer->sent += count;
    mr_memory_adopt(&peer->core->memory, payloads, count);
    struct mr_work work = {.core = peer->core, .peer = peer, .refusable = true};
    mr_peer_answer_locked(peer, 0, mr_route(&work, destination, payloads, count, 0));
    mr_work_finish(&work);
    return count;
}
