/*
 * A flow sends one destination's messages in batches, one batch at a time, so a refusal cannot
 * change their order. A batch is whatever has gathered, and for Millrace it is one transaction with
 * the flow's record (ledger.h). Another broker confirms each send instead, since its commit may
 * succeed without a send that it has refused.
 */
#include "bridge/flow.h"

enum {
    BATCH_BYTES = 2 << 20,
    SUSPECT_FOR = 60000 /* ms */
};

/* Whatever is inherited and does not come before the end of a flush was settled after all. */
static void review_inherited(struct mr_bridge_flow *flow)
{
    struct mr_bridge_route *route = flow->route;
    if (flow->has_had_inherited)
        mr_ledger_forget_inherited(&flow->ledger);
    if (flow->ledger.inherited.size == 0 || route->is_flushing)
        return;
    route->is_flushing = true;
    mr_list_each (each, &route->flows, struct mr_bridge_flow, node)
        each->is_flushing = !each->is_recalling && each->skip == MR_BRIDGE_DELIVERS;
    mr_bridge_submit(route->from,
                     (struct mr_request){MR_REQUEST_FLUSH, .subscription = route->number});
}

/* Whether the message must wait, with all behind it. If so, mr_last_error says why. */
static bool holds_up(const struct mr_bridge_flow *flow, const struct mr_flow_message *message)
{
    const struct mr_bridge *bridge = mr_flow_bridge(flow);
    char id[MR_ID_SIZE];
    if (message->crossing == MR_CROSSING_CIRCLE)
        return mr_crossing_judge(flow, message->delivery.payload) == MR_CROSSING_CIRCLE;
    if (bridge->suspects.count == 0 || !mr_idmap_get(&bridge->suspects, message->hash))
        return false;
    mr_set_error("the other side hung up over the message %.100s: %.200s",
                 mr_payload_id(message->delivery.payload, id).data, bridge->suspicion.reason);
    return true;
}

/* Returns how many of the batch are to be sent. */
static size_t choose_batch(struct mr_bridge_flow *flow)
{
    size_t count, sent = 0;
    struct mr_flow_message *messages = mr_flow_messages(flow, &count);
    while (flow->sending < count && flow->sending < flow->limit &&
           flow->sending_bytes < BATCH_BYTES) {
        struct mr_flow_message *message = &messages[flow->sending];
        message->has_failed = false;
        message->is_sent = message->crossing != MR_CROSSING_ECHO &&
                           !mr_ledger_has_inherited(&flow->ledger, message->hash);
        if (message->is_sent && holds_up(flow, message))
            break;
        sent += message->is_sent;
        flow->sending++;
        flow->sending_bytes += mr_payload_size(message->delivery.payload);
    }
    return sent;
}

static mr_status send_message(struct mr_bridge_flow *flow, const struct mr_flow_message *message,
                              uint64_t token, uint64_t transaction)
{
    struct mr_request request = {MR_REQUEST_SEND, token, .transaction = transaction};
    mr_status status = mr_crossing_copy(flow, &message->delivery, &request.payload);
    return status == MR_OK ? mr_link_submit(flow->route->to->link, &request) : status;
}

static mr_status send_record(struct mr_bridge_flow *flow, uint64_t transaction)
{
    struct mr_buffer hashes = {0};
    mr_ledger_write(&flow->ledger, &hashes);
    for (size_t i = 0; i < flow->sending; i++)
        mr_ledger_append(&hashes, mr_buffer_items(&flow->messages, struct mr_flow_message)[i].hash);
    struct mr_record record = {flow->key, mr_buffer_text(&hashes), .is_private = true};
    struct mr_request request = {MR_REQUEST_RECORD, .transaction = transaction, .record = &record};
    mr_status status =
        hashes.failed ? mr_out_of_memory() : mr_link_submit(flow->route->to->link, &request);
    mr_buffer_free(&hashes);
    flow->has_record = true;
    return status;
}

static void send_transaction(struct mr_bridge_flow *flow)
{
    struct mr_bridge_end *to = flow->route->to;
    const struct mr_flow_message *messages =
        mr_buffer_items(&flow->messages, struct mr_flow_message);
    uint64_t transaction = ++to->bridge->last_number, token = mr_flow_token(flow, MR_ASK_COMMIT, 0);
    flow->unanswered = 1;
    mr_status status = mr_link_submit(
        to->link, &(struct mr_request){MR_REQUEST_BEGIN, .transaction = transaction});
    if (status == MR_OK && mr_bridge_is_exact(to->bridge))
        status = send_record(flow, transaction);
    for (size_t i = 0; status == MR_OK && i < flow->sending; i++)
        if (messages[i].is_sent)
            status = send_message(flow, &messages[i], 0, transaction);
    if (status == MR_OK) {
        mr_bridge_submit(to,
                         (struct mr_request){MR_REQUEST_COMMIT, token, .transaction = transaction});
        return;
    }
    mr_bridge_events.fail(to, token, status, mr_last_error());
    mr_bridge_submit(to, (struct mr_request){MR_REQUEST_ROLLBACK, .transaction = transaction});
}

static void send_each(struct mr_bridge_flow *flow)
{
    const struct mr_flow_message *messages =
        mr_buffer_items(&flow->messages, struct mr_flow_message);
    for (size_t i = 0; i < flow->sending; i++) {
        if (!messages[i].is_sent)
            continue;
        uint64_t token = mr_flow_token(flow, MR_ASK_SEND, i);
        flow->unanswered++;
        mr_status status = send_message(flow, &messages[i], token, 0);
        if (status != MR_OK)
            mr_bridge_events.fail(flow->route->to, token, status, mr_last_error());
    }
}

static void advance(struct mr_bridge_flow *flow)
{
    if (flow->sending > 0 || flow->retry_at || flow->is_recalling ||
        flow->skip == MR_BRIDGE_SKIP_ASKED || mr_ledger_is_full(&flow->ledger))
        return;
    if (flow->skip == MR_BRIDGE_SKIPS) {
        flow->skip = MR_BRIDGE_DELIVERS;
        flow->has_had_inherited = false; /* what it gave back is still to come */
        mr_flow_ask_source(flow, MR_REQUEST_UNSKIP, 0);
    }
    if (flow->messages.size == 0) {
        review_inherited(flow);
        return;
    }
    mr_flow_note_activity(flow);
    size_t sent = choose_batch(flow);
    if (flow->sending == 0) {
        struct mr_error reason;
        mr_error_save(&reason, MR_EFAILED);
        mr_flow_retry_later(flow, reason.reason);
    } else if (sent == 0) {
        mr_flow_end_batch(flow);
    } else if (flow->route->to->is_millrace) {
        send_transaction(flow);
    } else {
        send_each(flow);
    }
}

void mr_bridge_flows_send(struct mr_bridge_end *to)
{
    while (!to->is_paused && to->bridge->failure.status == MR_OK && !mr_list_is_empty(&to->due)) {
        struct mr_bridge_flow *flow = mr_list_first(&to->due, struct mr_bridge_flow, due_node);
        mr_list_remove(&flow->due_node);
        advance(flow);
    }
}

void mr_bridge_flows_blame(struct mr_bridge *bridge)
{
    bool by_headers = strstr(bridge->failure.reason, "maxHeader");
    size_t largest = 0;
    uint64_t suspect = 0;
    const struct mr_bridge_flow *flow;
    for (size_t cursor = 0; (flow = mr_map_next(&bridge->remote.flows, &cursor));) {
        for (size_t i = 0; i < flow->sending; i++) {
            const struct mr_flow_message *message =
                &mr_buffer_items(&flow->messages, struct mr_flow_message)[i];
            size_t size =
                message->delivery.payload->starts[by_headers ? MR_FIELD_BODY : MR_FIELD_COUNT];
            suspect = size > largest ? message->hash : suspect;
            largest = size > largest ? size : largest;
        }
    }
    if (bridge->suspects.count == 0)
        bridge->suspects_until = bridge->now + SUSPECT_FOR;
    if (suspect && mr_idmap_put(&bridge->suspects, suspect, bridge))
        bridge->suspicion = bridge->failure;
}
