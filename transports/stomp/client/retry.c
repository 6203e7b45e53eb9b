/*
 * Failures, with a broker that lacks Millrace's extension. STOMP lets a broker discard a message
 * on a NACK, and ActiveMQ does unless it is persistent. So the link keeps a failed message
 * unacknowledged and delivers it again itself, as often as ActiveMQ's Java client would. In the end
 * it sends the dead letter, and acknowledges the original only once the broker has confirmed that.
 */
#include <stdlib.h>

#include "message/property.h"
#include "stomp/client/client.h"

#define DEAD_LETTER_QUEUE MR_TEXT("/queue/ActiveMQ.DLQ")

enum {
    RETRY_DELAY = 1000,
    MOST_RETRIES = 6
};

struct mr_stomp_retrier {
    struct mr_lane lane;
    struct mr_timer timer;
    struct mr_stomp_client *client; /* this and the rest: fixed */
    struct mr_timers *timers;
    mr_executor *executor;
};

static void redeliver_locked(struct mr_stomp_client *client,
                             struct mr_stomp_client_subscription *subscription, int64_t now)
{
    struct mr_stomp_retrier *retrier = client->retrier;
    mr_list_each (unacked, &subscription->retries, struct mr_stomp_client_unacked, node) {
        if (unacked->due > now ||
            !mr_idmap_put(&subscription->ack_ids, subscription->last_tag + 1, unacked)) {
            mr_timer_set(retrier->timers, &retrier->timer,
                         unacked->due > now ? unacked->due : now + RETRY_DELAY);
            return;
        }
        mr_list_remove(&unacked->node);
        unacked->delivery.tag = ++subscription->last_tag;
        unacked->delivery.count++;
        client->events->deliver(client->context, subscription->options->consumer,
                                &unacked->delivery, 1);
    }
}

static enum mr_drained drain(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_stomp_retrier *retrier = mr_container_of(lane, struct mr_stomp_retrier, lane);
    struct mr_stomp_client *client = retrier->client;
    pthread_mutex_lock(&client->lock);
    struct mr_stomp_client_subscription *subscription;
    for (size_t cursor = 0; client->phase == MR_STOMP_CLIENT_OPEN &&
                            (subscription = mr_idmap_next(&client->subscriptions, &cursor));)
        redeliver_locked(client, subscription, mr_timers_now(retrier->timers));
    pthread_mutex_unlock(&client->lock);
    return MR_DRAINED;
}

static void destroy(struct mr_lane *lane)
{
    struct mr_stomp_retrier *retrier = mr_container_of(lane, struct mr_stomp_retrier, lane);
    mr_executor_release(retrier->executor);
    free(retrier);
}

static mr_status open_retrier_locked(struct mr_stomp_client *client)
{
    static const struct mr_lane_kind kind = {drain, destroy, .holds_wakes = true};
    struct mr_stomp_retrier *retrier = calloc(1, sizeof *retrier);
    if (!retrier || mr_executor_open_service("mr-client-retry", &retrier->executor) != MR_OK ||
        mr_timers_create("mr-client-timer", &retrier->timers) != MR_OK) {
        if (retrier)
            destroy(&retrier->lane);
        return mr_out_of_memory();
    }
    retrier->client = client;
    mr_lane_init(&retrier->lane, &kind, retrier->executor);
    mr_timer_init(&retrier->timer, &retrier->lane);
    client->retrier = retrier;
    return MR_OK;
}

void mr_stomp_retrier_close(struct mr_stomp_retrier *retrier)
{
    if (!retrier)
        return;
    mr_timers_destroy(retrier->timers);
    mr_executor_shutdown(retrier->executor);
    mr_lane_release(&retrier->lane);
}

static mr_status retry_later_locked(struct mr_stomp_client *client,
                                    struct mr_stomp_client_subscription *subscription,
                                    struct mr_stomp_client_unacked *unacked, uint64_t token)
{
    if (!client->retrier && open_retrier_locked(client) != MR_OK)
        return MR_ENOMEM;
    struct mr_stomp_retrier *retrier = client->retrier;
    unacked->due = mr_timers_now(retrier->timers) + RETRY_DELAY;
    mr_idmap_remove(&subscription->ack_ids, unacked->delivery.tag);
    mr_list_append(&subscription->retries, &unacked->node);
    mr_timer_set(retrier->timers, &retrier->timer, unacked->due);
    mr_stomp_client_answer_locked(client, token, MR_OK, NULL);
    return MR_OK;
}

static mr_status write_ack_locked(struct mr_stomp_client *client, enum mr_stomp_command command,
                                  const char *id, uint64_t token)
{
    struct mr_request request = {.kind = MR_REQUEST_SETTLE, .token = token};
    const struct mr_stomp_client_request *pending =
        token ? mr_stomp_client_await_locked(client, &request, NULL) : NULL;
    if (token && !pending)
        return mr_out_of_memory();
    mr_stomp_client_add_ack(mr_stream_lock(client->stream), command, id, 0,
                            pending ? pending->receipt : 0);
    mr_stream_unlock(client->stream);
    return MR_OK;
}

static mr_status make_dead_letter(struct mr_payload *payload, const char *cause,
                                  struct mr_payload **out)
{
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    draft.envelope.expires = 0;
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = draft.fields[MR_FIELD_DESTINATION];
    draft.fields[MR_FIELD_DESTINATION] = DEAD_LETTER_QUEUE;

    struct mr_buffer properties = {0};
    struct mr_property why = {
        MR_TEXT("dlqDeliveryFailureCause"),
        {.type = MR_VALUE_STRING, .text = mr_text_of(cause ? cause : "failed")}};
    mr_property_append(&properties, &why); /* of two headers with one name, the first counts */
    mr_buffer_append(&properties, draft.fields[MR_FIELD_PROPERTIES].data,
                     draft.fields[MR_FIELD_PROPERTIES].size);
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    mr_status status =
        properties.failed ? mr_out_of_memory() : mr_payload_derive(&draft, payload, out);
    mr_buffer_free(&properties);
    return status;
}

static mr_status move_locked(struct mr_stomp_client *client,
                             const struct mr_stomp_client_unacked *unacked, const char *cause,
                             uint64_t token)
{
    struct mr_payload *payload = unacked->delivery.payload, *letter;
    /* ActiveMQ keeps a persistent message, and knows best which dead-letter queue it belongs in. */
    if (client->is_activemq && mr_payload_is(payload, MR_TRAIT_PERSISTENT))
        return write_ack_locked(client, MR_STOMP_NACK, unacked->id, token);
    mr_status status = make_dead_letter(payload, cause, &letter);
    if (status != MR_OK)
        return status;
    struct mr_request request = {.kind = MR_REQUEST_SETTLE, .token = token};
    struct mr_stomp_client_request *pending =
        mr_stomp_client_await_locked(client, &request, unacked->id);
    if (pending) {
        pending->moves_dead_letter = true;
        mr_stomp_client_write_send_locked(client, letter, pending->receipt, 0);
    }
    mr_payload_release(letter);
    return pending ? MR_OK : mr_out_of_memory();
}

void mr_stomp_client_end_move_locked(struct mr_stomp_client *client,
                                     const struct mr_stomp_client_request *moved)
{
    uint64_t token = moved->request.token;
    if (write_ack_locked(client, MR_STOMP_ACK, moved->name, token) != MR_OK)
        mr_stomp_client_answer_locked(client, token, MR_ENOMEM, mr_last_error());
}

/* The dead-letter queue never feeds itself. */
static bool is_retried(const struct mr_delivery *delivery, enum mr_outcome outcome)
{
    return (outcome == MR_FAILED && delivery->count <= MOST_RETRIES) ||
           mr_text_equal(mr_delivery_destination(delivery), DEAD_LETTER_QUEUE);
}

mr_status mr_stomp_client_fail_locked(struct mr_stomp_client *client,
                                      struct mr_stomp_client_subscription *subscription,
                                      const struct mr_request *request)
{
    const struct mr_settlement *settlement = &request->settlement;
    mr_status status = MR_OK;
    for (uint64_t tag = mr_stomp_client_first_tag(subscription, settlement);
         status == MR_OK && tag <= settlement->last; tag++) {
        struct mr_stomp_client_unacked *unacked = mr_idmap_get(&subscription->ack_ids, tag);
        uint64_t token = tag == settlement->last ? request->token : 0;
        if (!unacked)
            continue;
        if (is_retried(&unacked->delivery, settlement->outcome))
            status = retry_later_locked(client, subscription, unacked, token);
        else if ((status = move_locked(client, unacked, settlement->cause, token)) == MR_OK)
            mr_stomp_client_free_unacked(mr_idmap_remove(&subscription->ack_ids, tag));
    }
    return status;
}
