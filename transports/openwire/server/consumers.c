/*
 * Consumers: dispatches out, acknowledgements in. OpenWire names a delivery by its message id and
 * the link by a tag, so each consumer keeps a record from one to the other.
 *
 * A subscription that fails is freed by the event that says so, on any thread. So the loop holds a
 * consumer only under the lock, and otherwise goes by the subscription's number.
 */
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "message/advisory.h"
#include "message/map_body.h"
#include "openwire/codec/advisory.h"
#include "openwire/codec/names.h"
#include "openwire/server/peer.h"

enum {
    LARGE_BODY = 4096 /* from here on it is sent from the payload, and not copied */
};

/* Guarded by the server's lock. */
struct consumer {
    struct mr_ow_part part;
    struct mr_server_subscription base;
    uint64_t last_received; /* the tag up to which the link was told MR_RECEIVED */
    bool pulls;             /* its prefetch is 0 */
    int64_t pull_timeout;   /* of its latest pull */
};

static void free_consumer_locked(struct consumer *consumer)
{
    mr_server_subscription_free_locked(&consumer->base);
    free(consumer);
}

/* Gives NULL, and MR_OK, if the consumer exists: a client that reconnects may say so twice. */
static mr_status create_consumer_locked(struct mr_ow_peer *peer,
                                        const struct mr_ow_consumer_info *info,
                                        struct consumer **out)
{
    struct mr_ow_key key = mr_ow_key_of(&info->consumer);
    *out = NULL;
    if (mr_ow_parts_find(&peer->consumers, key))
        return MR_OK;
    struct consumer *consumer = malloc(sizeof *consumer);
    if (!consumer)
        return mr_out_of_memory();
    *consumer = (struct consumer){.part.key = key, .pulls = info->prefetch <= 0};
    mr_server_subscription_init(&consumer->base, ++peer->last_subscription);
    if (!mr_ow_parts_add(&peer->consumers, &consumer->part)) {
        free(consumer);
        return mr_out_of_memory();
    }
    *out = consumer;
    return MR_OK;
}

mr_status mr_ow_add_consumer(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    const struct mr_ow_consumer_info *info = &command->consumer_info;
    if (!info->destination.name.data)
        return mr_fail(MR_EINVAL, "the consumer has no destination");
    if (info->network)
        return mr_fail(MR_EUNSUPPORTED,
                       "networkSubscription is not supported, since networks of brokers are not");
    if (mr_ow_is_for_watcher(peer, info))
        return mr_ow_add_watcher(peer, command, answer);

    struct mr_buffer *name = &peer->incoming.fields[MR_FIELD_DESTINATION];
    const struct mr_text texts[] = {mr_ow_destination_import(&info->destination, name),
                                    info->selector, info->subscription_name};
    const char *strings[3];
    mr_status status =
        name->failed ? mr_out_of_memory() : mr_ow_to_strings(peer, 3, texts, strings);
    if (status != MR_OK)
        return status;

    struct consumer *consumer;
    pthread_mutex_lock(&peer->server.lock);
    status = create_consumer_locked(peer, info, &consumer);
    pthread_mutex_unlock(&peer->server.lock);
    if (!consumer)
        return status;

    struct mr_subscribe_options options = {.consumer = consumer,
                                           .destination = strings[0],
                                           .selector = strings[1],
                                           .durable_name = strings[2],
                                           .prefetch = info->prefetch > 0 ? info->prefetch : 0,
                                           .id = {info->consumer.session, info->consumer.value},
                                           .priority = info->priority,
                                           .dispatch_inline = !info->dispatch_async,
                                           .exclusive = info->exclusive,
                                           .no_local = info->no_local,
                                           .retroactive = info->retroactive,
                                           .pending_message_limit = info->max_pending,
                                           .browse = info->browser};
    answer->part = mr_ow_key_of(&info->consumer);
    struct mr_request request = {MR_REQUEST_SUBSCRIBE, .subscription = peer->last_subscription,
                                 .options = &options};
    status = mr_ow_submit(peer, request, answer);
    if (status != MR_OK)
        mr_ow_cancel_subscribe(peer, answer->part, request.subscription);
    return status;
}

void mr_ow_cancel_subscribe(struct mr_ow_peer *peer, struct mr_ow_key key, uint64_t subscription)
{
    pthread_mutex_lock(&peer->server.lock);
    struct consumer *consumer = mr_ow_parts_find(&peer->consumers, key);
    if (consumer && consumer->base.number == subscription) {
        mr_ow_parts_remove(&peer->consumers, &consumer->part);
        free_consumer_locked(consumer);
    }
    pthread_mutex_unlock(&peer->server.lock);
}

void mr_ow_remove_consumers(struct mr_ow_peer *peer, const struct mr_ow_id *owner,
                            int64_t last_delivered)
{
    struct mr_list gone;
    pthread_mutex_lock(&peer->server.lock);
    mr_ow_parts_take(&peer->consumers, owner, &gone);
    mr_list_each (consumer, &gone, struct consumer, part.node) {
        struct mr_request request = {MR_REQUEST_UNSUBSCRIBE, .subscription = consumer->base.number,
                                     .last_seen = MR_ALL_SEEN};
        if (last_delivered != MR_OW_LAST_DELIVERED_UNKNOWN)
            request.last_seen =
                mr_unsettled_last_stamped(&consumer->base.unsettled, last_delivered);
        pthread_mutex_unlock(&peer->server.lock);
        if (peer->server.link)
            mr_link_submit(peer->server.link, &request); /* refused only if it has ended already */
        pthread_mutex_lock(&peer->server.lock);
        free_consumer_locked(consumer);
    }
    pthread_mutex_unlock(&peer->server.lock);
}

mr_status mr_ow_delete_durable(struct mr_ow_peer *peer, const union mr_ow_command *command,
                               struct mr_ow_answer *answer)
{
    struct mr_text owner = command->remove_subscription_info.client_id;
    if (owner.size && !mr_text_equal(owner, mr_buffer_text(&peer->client_id)))
        return mr_fail(
            MR_EDENIED,
            "a connection can delete only the durable subscriptions of its own clientId");
    struct mr_request request = {.kind = MR_REQUEST_DELETE_DURABLE};
    mr_status status =
        mr_ow_to_strings(peer, 1, &command->remove_subscription_info.name, &request.name);
    if (status != MR_OK)
        return status;
    if (!request.name)
        return mr_fail(MR_ENOTFOUND, "a durable subscription needs a name");
    return mr_ow_submit(peer, request, answer);
}

/* ---- Dispatches */

static mr_status check_size(const struct mr_ow_peer *peer, size_t size_with_prefix)
{
    size_t size = size_with_prefix - MR_OW_PREFIX_SIZE;
    if (size <= peer->frame_limit)
        return MR_OK;
    return mr_fail(
        MR_ELIMIT,
        "its frame of %zu bytes is larger than the consumer's wireFormat.maxFrameSize (%zu)", size,
        peer->frame_limit);
}

/*
 * Encodes the frame around gaps, into which the outbox takes the body and any `later` properties by
 * reference.
 */
static mr_status write_around_gaps_locked(struct mr_ow_peer *peer, struct mr_buffer *outbox,
                                          const struct mr_ow_message_dispatch *dispatch,
                                          struct mr_payload *payload,
                                          const struct mr_rendering *later)
{
    struct mr_stream *stream = peer->server.stream;
    struct mr_buffer *frame = &peer->dispatch_frame;
    struct mr_text body = dispatch->message.content.bytes;
    size_t growth = dispatch->message.content.growth, body_at = 0;
    frame->size = 0;
    struct mr_ow_gap gap = {&dispatch->message.properties,
                            .size = later ? mr_rendering_size(*later, frame) : 0};
    mr_ow_encode_around(&dispatch->head, peer->version, frame, &body_at, &gap);
    mr_status status = frame->failed
                           ? mr_out_of_memory()
                           : check_size(peer, frame->size + body.size + growth + gap.size);
    if (status != MR_OK)
        return status;
    mr_buffer_append(outbox, frame->data, body_at);
    if (growth > 0)
        mr_stream_attach_rendering(stream, payload, mr_java_render_text(payload, body),
                                   body.size + growth);
    else
        mr_stream_attach(stream, payload, body);
    size_t written = body_at;
    if (later) {
        mr_buffer_append(outbox, frame->data + written, gap.at - written);
        mr_stream_attach_rendering(stream, payload, *later, gap.size);
        written = gap.at;
    }
    mr_buffer_append(outbox, frame->data + written, frame->size - written);
    return MR_OK;
}

static mr_status write_dispatch_locked(struct mr_ow_peer *peer, struct mr_buffer *outbox,
                                       const struct mr_ow_message_dispatch *dispatch,
                                       struct mr_payload *payload, const struct mr_rendering *later)
{
    if (later || dispatch->message.content.bytes.size >= LARGE_BODY)
        return write_around_gaps_locked(peer, outbox, dispatch, payload, later);

    size_t start = outbox->size;
    mr_ow_encode(&dispatch->head, peer->version, outbox, NULL);
    mr_status status = outbox->failed ? mr_out_of_memory() : check_size(peer, outbox->size - start);
    if (status != MR_OK)
        outbox->size = start;
    return status;
}

__attribute__((cold)) static mr_status
write_advisory_locked(struct mr_ow_peer *peer, struct mr_buffer *outbox,
                      struct mr_ow_message_dispatch *dispatch, struct mr_payload *payload)
{
    struct mr_ow_advisory advisory = {0};
    mr_status status = mr_ow_advisory_export(payload, peer->client, &advisory, &dispatch->message);
    if (status == MR_OK)
        status = write_dispatch_locked(peer, outbox, dispatch, payload, NULL);
    dispatch->message.structure = NULL;
    mr_ow_advisory_free(&advisory);
    return status;
}

static void set_broker_times(const struct mr_ow_peer *peer, const struct mr_delivery *delivery,
                             struct mr_ow_message *message)
{
    const struct mr_timers *timers = mr_core_timers(peer->server.core);
    int64_t waited = mr_timers_now_coarse(timers) - delivery->arrived;
    message->broker_out_time = mr_timers_wall_coarse(timers);
    message->broker_in_time = message->broker_out_time - (waited > 0 ? waited : 0);
}

/* An advisory may hold another message, whose content would be taken for its body. */
static bool has_long_properties(const struct mr_payload *payload)
{
    return mr_payload_has_long_headers(payload) &&
           mr_payload_field(payload, MR_FIELD_PROPERTIES).size > 0 &&
           !mr_payload_is_advisory(payload);
}

/* False if memory ran out. */
static bool dispatch_locked(struct mr_ow_peer *peer, struct consumer *consumer,
                            const struct mr_delivery *delivery, struct mr_buffer *outbox)
{
    struct mr_ow_message_dispatch dispatch;
    struct mr_ow_message *message = &dispatch.message;
    struct mr_rendering properties;
    struct mr_rendering *later = has_long_properties(delivery->payload) ? &properties : NULL;
    mr_status status =
        mr_ow_message_export(delivery, peer->client, &peer->outgoing, message, later);
    set_broker_times(peer, delivery, message);
    message->id.broker_sequence = ++peer->last_dispatch;
    dispatch.head = (struct mr_ow_head){.type = MR_OW_MESSAGE_DISPATCH};
    dispatch.consumer = mr_ow_id_of(peer, MR_OW_CONSUMER_ID, consumer->part.key);
    dispatch.destination = message->destination;
    dispatch.redelivery_counter = message->redelivery_counter;
    if (status == MR_OK && message->jms_type.size && mr_payload_is_advisory(delivery->payload))
        status = write_advisory_locked(peer, outbox, &dispatch, delivery->payload);
    else if (status == MR_OK)
        status = write_dispatch_locked(peer, outbox, &dispatch, delivery->payload, later);
    if (status != MR_OK)
        return status == MR_ELIMIT &&
               mr_ow_note_unfit_locked(peer, consumer->base.number, delivery->tag,
                                       consumer->pulls ? &consumer->pull_timeout : NULL);

    struct mr_text key =
        mr_ow_exported_id_key(&message->id, delivery->payload, &peer->dispatch_key);
    if (peer->dispatch_key.failed ||
        !mr_unsettled_add(&consumer->base.unsettled, key, delivery->tag))
        return false;
    mr_unsettled_stamp(&consumer->base.unsettled, peer->last_dispatch);
    return true;
}

bool mr_ow_on_deliver(void *context, void *consumer, const struct mr_delivery *deliveries,
                      size_t count)
{
    struct mr_ow_peer *peer = context;
    bool written = true;
    pthread_mutex_lock(&peer->server.lock);
    struct mr_buffer *outbox = mr_stream_lock(peer->server.stream);
    for (size_t i = 0; i < count && written; i++)
        written = dispatch_locked(peer, consumer, &deliveries[i], outbox);
    bool has_room = mr_stream_unlock_paced(peer->server.stream);
    if (peer->unfit.size > 0)
        mr_stream_wake(peer->server.stream);
    mr_ow_scratch_trim(&peer->outgoing, MR_OW_SCRATCH_KEPT);
    mr_ow_buffer_trim(&peer->dispatch_frame, MR_OW_SCRATCH_KEPT);
    /* Abort under the lock, so that no later dispatch leaves a gap in an acknowledged range. */
    if (!written)
        mr_stream_abort(peer->server.stream);
    pthread_mutex_unlock(&peer->server.lock);

    if (!written)
        mr_log(MR_LOG_ERROR, "closing the OpenWire connection from %s: out of memory",
               mr_stream_address(peer->server.stream));
    return written && has_room;
}

static void dispatch_nothing(struct mr_ow_peer *peer, struct mr_ow_key consumer)
{
    struct mr_ow_message_dispatch dispatch = {.head.type = MR_OW_MESSAGE_DISPATCH,
                                              .consumer =
                                                  mr_ow_id_of(peer, MR_OW_CONSUMER_ID, consumer)};
    mr_ow_send(peer, &dispatch.head);
}

void mr_ow_on_end(void *context, void *consumer)
{
    dispatch_nothing(context, ((struct consumer *)consumer)->part.key);
}

/* ---- Credit */

mr_status mr_ow_pull(struct mr_ow_peer *peer, const union mr_ow_command *command,
                     struct mr_ow_answer *answer)
{
    const struct mr_ow_message_pull *pull = &command->message_pull;
    /* OpenWire's 0 and -1 mean what the link's -1 and 0 do. */
    struct mr_request request = {MR_REQUEST_PULL, .amount = pull->timeout < 0   ? 0
                                                            : pull->timeout > 0 ? pull->timeout
                                                                                : -1};
    pthread_mutex_lock(&peer->server.lock);
    struct consumer *consumer = mr_ow_parts_find(&peer->consumers, mr_ow_key_of(&pull->consumer));
    if (consumer && consumer->pulls) {
        request.subscription = consumer->base.number;
        consumer->pull_timeout = request.amount;
    }
    pthread_mutex_unlock(&peer->server.lock);

    mr_status status = request.subscription ? mr_ow_submit(peer, request, answer) : MR_OK;
    if (status != MR_OK) /* the client has no timer of its own */
        dispatch_nothing(peer, mr_ow_key_of(&pull->consumer));
    return status;
}

mr_status mr_ow_set_prefetch(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    const struct mr_ow_consumer_control *control = &command->consumer_control;
    struct mr_request request = {MR_REQUEST_PREFETCH,
                                 .amount = control->prefetch > 0 ? control->prefetch : 0};
    pthread_mutex_lock(&peer->server.lock);
    struct consumer *consumer =
        mr_ow_parts_find(&peer->consumers, mr_ow_key_of(&control->consumer));
    if (consumer) {
        consumer->pulls = request.amount == 0;
        request.subscription = consumer->base.number;
    }
    pthread_mutex_unlock(&peer->server.lock);
    return request.subscription ? mr_ow_submit(peer, request, answer) : MR_OK;
}

/* ---- Acknowledgements */

static uint64_t find_tag_locked(struct mr_ow_peer *peer, struct consumer *consumer,
                                const struct mr_ow_message_id *id)
{
    struct mr_text key = mr_ow_message_id_key(id, &peer->words);
    if (mr_unsettled_is_oldest(&consumer->base.unsettled, key, id->broker_sequence))
        return mr_unsettled_oldest(&consumer->base.unsettled);
    uint64_t oldest = mr_unsettled_find(&consumer->base.unsettled, key);
    /* A consumer of several queues can hold two copies, which differ in their number alone. */
    uint64_t numbered = mr_unsettled_last_stamped(&consumer->base.unsettled, id->broker_sequence);
    return oldest && numbered > oldest ? numbered : oldest;
}

static uint64_t first_tag_locked(struct mr_ow_peer *peer, struct consumer *consumer,
                                 const struct mr_ow_message_ack *ack, uint64_t last)
{
    uint64_t oldest = mr_unsettled_oldest(&consumer->base.unsettled);
    if (ack->ack_type == MR_OW_ACK_INDIVIDUAL || last == oldest)
        return last;
    if (!ack->first.type)
        return oldest;
    uint64_t first = find_tag_locked(peer, consumer, &ack->first);
    if (!first) /* settled meanwhile; only a standard ack vouches for all before it */
        return ack->ack_type == MR_OW_ACK_STANDARD ? oldest : last;
    return first < last ? first : last;
}

/*
 * A reconnect can leave the client with a message that the broker has given out anew, or with its
 * messages in another order. A transaction's range then covers other messages than it received. The
 * client's count may also include those that its undecided transactions acknowledged before.
 */
static bool is_out_of_step_locked(const struct mr_ow_peer *peer, struct mr_unsettled *unsettled,
                                  const struct mr_ow_message_ack *ack,
                                  const struct mr_settlement *range)
{
    if (!peer->has_reconnected || ack->ack_type != MR_OW_ACK_STANDARD || !ack->first.type)
        return false;
    int64_t covered = mr_unsettled_count(unsettled, range->first, range->last);
    return ack->count < covered || ack->count > covered + unsettled->held;
}

/* Fills in the request's subscription, unless there is nothing to tell the link. */
static mr_status settle_locked(struct mr_ow_peer *peer, const struct mr_ow_message_ack *ack,
                               struct mr_request *request)
{
    struct mr_settlement *range = &request->settlement;
    struct consumer *consumer = mr_ow_parts_find(&peer->consumers, mr_ow_key_of(&ack->consumer));
    range->last = consumer ? find_tag_locked(peer, consumer, &ack->last) : 0;
    if (range->outcome == MR_RECEIVED) {
        if (consumer && range->last > consumer->last_received) {
            range->first = consumer->last_received + 1;
            consumer->last_received = range->last;
            request->subscription = consumer->base.number;
        }
        return MR_OK;
    }
    if (!consumer || !range->last)
        return mr_fail(MR_ESTALE, "an acknowledged message is no longer this consumer's");
    range->first = first_tag_locked(peer, consumer, ack, range->last);
    if (request->transaction &&
        is_out_of_step_locked(peer, &consumer->base.unsettled, ack, range)) {
        /* After a rollback alone the client would deliver the same again. A reconnect resets it. */
        mr_stream_abort(peer->server.stream);
        mr_log(MR_LOG_WARNING,
               "closing the OpenWire connection from %s: since its reconnect, it acknowledges "
               "other messages than it holds",
               mr_stream_address(peer->server.stream));
        return mr_fail(MR_ESTALE, "the acknowledgement does not match what was delivered");
    }

    peer->replay.ends = 0; /* only a client that has ended its replay can settle a new delivery */
    /* A local transaction acknowledges only as it commits, so this one has lost nothing. */
    if (ack->transaction.type == MR_OW_LOCAL_TRANSACTION_ID)
        mr_ow_replay_forget(peer, request->transaction);
    mr_server_settle_locked(&peer->server, &consumer->base, range->first, range->last,
                            request->transaction);
    request->subscription = consumer->base.number;
    return MR_OK;
}

static const char *describe(struct mr_buffer *to, const struct mr_ow_error *error)
{
    if (!error->class_name.data)
        return "the consumer gave up on it";
    to->size = 0;
    mr_buffer_append(to, error->class_name.data, error->class_name.size);
    if (error->message.data) {
        mr_buffer_append(to, ": ", 2);
        mr_buffer_append(to, error->message.data, error->message.size);
    }
    return mr_buffer_append(to, "", 1) ? to->data : NULL;
}

mr_status mr_ow_acknowledge(struct mr_ow_peer *peer, const union mr_ow_command *command,
                            struct mr_ow_answer *answer)
{
    const struct mr_ow_message_ack *ack = &command->message_ack;
    struct mr_request request = {MR_REQUEST_SETTLE, .settlement.outcome = MR_CONSUMED};
    switch (ack->ack_type) {
    case MR_OW_ACK_STANDARD:
    case MR_OW_ACK_INDIVIDUAL:
        request.transaction = mr_ow_transaction_of(peer, &ack->transaction);
        break;
    case MR_OW_ACK_DELIVERED:
    case MR_OW_ACK_REDELIVERED:
        request.settlement.outcome = MR_RECEIVED;
        break;
    case MR_OW_ACK_POISON:
        request.settlement.outcome = MR_REJECTED;
        break;
    case MR_OW_ACK_EXPIRED:
        request.settlement.outcome = MR_EXPIRED;
        break;
    default:
        return mr_fail(MR_EUNSUPPORTED, "acknowledgements of type %d are not supported",
                       ack->ack_type);
    }

    pthread_mutex_lock(&peer->server.lock);
    bool advisory = mr_ow_is_watcher_locked(peer, &ack->consumer);
    mr_status status = advisory ? MR_OK : settle_locked(peer, ack, &request);
    pthread_mutex_unlock(&peer->server.lock);

    if (ack->ack_type == MR_OW_ACK_POISON)
        request.settlement.cause = describe(&peer->words, &ack->poison_cause);
    if (request.subscription)
        status = mr_ow_submit(peer, request, answer);
    if (status != MR_OK) /* or its sends would be committed, and the message come again */
        mr_server_set_rollback_only(&peer->server, request.transaction);
    return status;
}
