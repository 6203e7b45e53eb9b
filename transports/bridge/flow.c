/*
 * A flow sends one destination's messages in batches, one batch at a time, so a refusal cannot
 * change their order. A batch is whatever has gathered, and for Millrace it is one transaction with
 * the flow's record (ledger.h). Another broker confirms each send instead, since its commit may
 * succeed without a send that it has refused.
 *
 * A flow that cannot go on has its source skip the destination, and gives back what it holds. So it
 * takes neither memory nor the credit that the route's other flows need.
 */
#include <stdlib.h>

#include "bridge/bridge.h"
#include "exec/delay.h"

enum {
    MOST_BATCH = 2048,
    BATCH_BYTES = 2 << 20,
    GROWTH = 8,
    MOST_PARKED_BYTES = 32 << 20,
    /* The rest are in ms. */
    FIRST_RETRY = 100,
    LONGEST_RETRY = 10000,
    FULL_FOR = 500,     /* a target that has no room for so long stalls the flow */
    SILENT_FOR = 30000, /* as does a session with no answer to anything */
    IDLE_FOR = 10000,
    SUSPECT_FOR = 60000
};

struct message {
    struct mr_delivery delivery; /* retained */
    uint64_t hash;
    enum mr_crossing crossing;
    bool is_sent; /* in the current batch; otherwise it is only to be settled */
    bool has_failed;
};

static struct mr_bridge *bridge_of(const struct mr_bridge_flow *flow)
{
    return flow->route->to->bridge;
}

static struct message *messages_of(const struct mr_bridge_flow *flow, size_t *count)
{
    *count = mr_buffer_count(&flow->messages, struct message);
    return mr_buffer_items(&flow->messages, struct message);
}

static uint64_t token_of(const struct mr_bridge_flow *flow, enum mr_bridge_ask ask, size_t amount)
{
    return mr_bridge_token(ask, flow->number, amount);
}

static void make_due(struct mr_bridge_flow *flow)
{
    if (mr_list_is_empty(&flow->due_node))
        mr_list_append(&flow->route->to->due, &flow->due_node);
}

static void note_activity(struct mr_bridge_flow *flow)
{
    flow->active_at = bridge_of(flow)->now;
    mr_bridge_review_by(bridge_of(flow), flow->active_at + IDLE_FOR);
}

static void set_stalled(struct mr_bridge_flow *flow, bool is_stalled)
{
    bridge_of(flow)->blockages += (size_t)is_stalled - flow->is_stalled;
    flow->is_stalled = is_stalled;
}

static void set_reason(struct mr_bridge_flow *flow, const char *reason)
{
    free(flow->reason);
    flow->reason = reason ? strdup(reason) : NULL;
}

int64_t mr_bridge_retry_delay(unsigned failures)
{
    return mr_delay_exponential(FIRST_RETRY, 2, LONGEST_RETRY, failures);
}

struct mr_bridge_flow *mr_bridge_flow_open(struct mr_bridge_route *route, struct mr_text source,
                                           struct mr_text target)
{
    struct mr_bridge *bridge = route->to->bridge;
    struct mr_text prefix = mr_buffer_text(&bridge->remote_client_id);
    struct mr_bridge_flow *flow =
        calloc(1, sizeof *flow + source.size + prefix.size + target.size + 2);
    if (!flow)
        return NULL;
    *flow = (struct mr_bridge_flow){.number = ++bridge->last_number, route, .limit = 1};
    char *key = flow->names + source.size + 1;
    flow->source = (struct mr_text){memcpy(flow->names, source.data, source.size), source.size};
    flow->key = (struct mr_text){memcpy(key, prefix.data, prefix.size), prefix.size + target.size};
    flow->target =
        (struct mr_text){memcpy(key + prefix.size, target.data, target.size), target.size};
    flow->names[source.size] = key[flow->key.size] = '\0';
    mr_crossing_write_id(flow->source_mark, route->from->id, source);
    mr_crossing_write_id(flow->target_mark, route->to->id, target);
    mr_list_init(&flow->due_node);
    mr_list_append(&route->flows, &flow->node);
    if (!mr_map_put(&route->to->flows, flow->target, flow) ||
        !mr_idmap_put(&bridge->numbered, flow->number, flow)) {
        mr_bridge_flow_free(flow);
        return NULL;
    }
    note_activity(flow);
    flow->is_recalling = mr_bridge_is_exact(bridge);
    if (flow->is_recalling)
        mr_bridge_submit(route->to,
                         (struct mr_request){MR_REQUEST_RECALL, token_of(flow, MR_ASK_RECALL, 0),
                                             .name = flow->key.data});
    return flow;
}

void mr_bridge_flow_free(struct mr_bridge_flow *flow)
{
    size_t count;
    const struct message *messages = messages_of(flow, &count);
    for (size_t i = 0; i < count; i++)
        mr_delivery_release(&messages[i].delivery);
    mr_buffer_free(&flow->messages);
    mr_ledger_free(&flow->ledger);
    set_stalled(flow, false);
    if (flow->route->latest == flow)
        flow->route->latest = NULL;
    mr_map_remove(&flow->route->to->flows, flow->target);
    mr_idmap_remove(&bridge_of(flow)->numbered, flow->number);
    mr_list_remove(&flow->node);
    mr_list_remove(&flow->due_node);
    free(flow->reason);
    free(flow);
}

/* Settles the messages by runs of tags. A run that is consumed stays in the ledger until its
 * answer. */
static void settle(struct mr_bridge_flow *flow, const struct message *messages, size_t count,
                   enum mr_outcome outcome)
{
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && messages[end].delivery.tag == messages[end - 1].delivery.tag + 1)
            end++;
        for (size_t i = first; outcome == MR_CONSUMED && i < end; i++)
            if (!mr_ledger_append(&flow->ledger.unsettled, messages[i].hash))
                mr_bridge_check(bridge_of(flow), mr_out_of_memory());
        mr_bridge_settle(flow->route, messages[first].delivery.tag, messages[end - 1].delivery.tag,
                         outcome,
                         outcome == MR_CONSUMED ? token_of(flow, MR_ASK_SETTLE, end - first) : 0);
    }
}

/* Settles the messages, and lets go of them. The consumed are in flight until their answer. */
static void finish(struct mr_bridge_flow *flow, const struct message *messages, size_t count,
                   enum mr_outcome outcome)
{
    settle(flow, messages, count, outcome);
    for (size_t i = 0; i < count; i++)
        mr_delivery_release(&messages[i].delivery);
    if (outcome != MR_CONSUMED)
        bridge_of(flow)->in_flight -= count;
}

/* Gives back all but the batch. */
static void release_waiting(struct mr_bridge_flow *flow)
{
    size_t count;
    const struct message *messages = messages_of(flow, &count);
    if (count > flow->sending)
        finish(flow, messages + flow->sending, count - flow->sending, MR_RELEASED);
    flow->messages.size = flow->sending * sizeof *messages;
}

void mr_bridge_flow_add(struct mr_bridge_flow *flow, const struct mr_delivery *delivery,
                        enum mr_crossing crossing)
{
    struct message message = {*delivery, mr_crossing_hash(delivery->payload), .crossing = crossing};
    if (!mr_buffer_append(&flow->messages, &message, sizeof message)) {
        mr_bridge_check(bridge_of(flow), mr_out_of_memory());
        return;
    }
    mr_delivery_retain(delivery);
    bridge_of(flow)->in_flight++;
    if (flow->skip != MR_BRIDGE_DELIVERS)
        release_waiting(flow);
    else
        make_due(flow);
}

static void ask_source(struct mr_bridge_flow *flow, enum mr_request_kind kind, uint64_t token)
{
    mr_bridge_submit(flow->route->from,
                     (struct mr_request){kind, token, .subscription = flow->route->number,
                                         .name = flow->source.data});
}

static void stall(struct mr_bridge_flow *flow, const char *reason)
{
    set_stalled(flow, true);
    mr_set_error("%.150s is held up: %.340s", flow->source.data, reason);
    mr_bridge_complain(bridge_of(flow));
    if (!flow->route->from->is_millrace || flow->skip != MR_BRIDGE_DELIVERS)
        return;
    flow->skip = MR_BRIDGE_SKIP_ASKED;
    flow->is_flushing = false;
    ask_source(flow, MR_REQUEST_SKIP, token_of(flow, MR_ASK_SKIP, 0));
    release_waiting(flow);
}

static void retry_later(struct mr_bridge_flow *flow, const char *reason)
{
    flow->retry_at = bridge_of(flow)->now + mr_bridge_retry_delay(++flow->failures);
    mr_bridge_review_by(bridge_of(flow), flow->retry_at);
    stall(flow, reason);
}

/*
 * The batch waits on at the target, which takes it as soon as there is room. If too much waits, a
 * new session starts each flow again with one message.
 */
static void park(struct mr_bridge_flow *flow, const char *reason)
{
    struct mr_bridge *bridge = bridge_of(flow);
    flow->is_parked = true;
    stall(flow, reason);
    if (!flow->route->from->is_millrace)
        return;
    settle(flow, mr_buffer_items(&flow->messages, struct message), flow->sending, MR_RECEIVED);
    flow->parked_bytes = flow->sending > 1 ? flow->sending_bytes : 0;
    bridge->parked_bytes += flow->parked_bytes;
    if (bridge->parked_bytes > MOST_PARKED_BYTES)
        mr_bridge_check(bridge, mr_fail(MR_EFULL, "many destinations are full: %s", reason));
}

static void adjust_limit(struct mr_bridge_flow *flow, size_t count, bool has_failed)
{
    flow->grows_slowly |= has_failed && count > 1;
    if (has_failed)
        flow->limit = (count + 1) / 2;
    else if (count == flow->limit)
        flow->limit = flow->grows_slowly ? count + count / 4 + 1 : count * GROWTH;
    if (flow->limit > MOST_BATCH)
        flow->limit = MOST_BATCH;
}

/* What has failed stays at the front. A batch may fail for its size, so only a lone message waits.
 */
static void end_batch(struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = bridge_of(flow);
    size_t count, batch = flow->sending, kept = 0;
    struct message *messages = messages_of(flow, &count);
    uint64_t *crossed = flow->route->to == &bridge->remote ? &bridge->pushed : &bridge->pulled;
    for (size_t first = 0, end = 0; first < batch; first = ++end) {
        for (; end < batch && !messages[end].has_failed; end++)
            *crossed += messages[end].is_sent;
        finish(flow, messages + first, end - first, MR_CONSUMED);
        if (end < batch)
            messages[kept++] = messages[end];
    }
    memmove(messages + kept, messages + batch, (count - batch) * sizeof *messages);
    flow->messages.size = (kept + count - batch) * sizeof *messages;
    bridge->parked_bytes -= flow->parked_bytes;
    flow->sending = flow->sending_bytes = flow->parked_bytes = 0;
    flow->is_parked = false;
    if (flow->skip != MR_BRIDGE_DELIVERS)
        release_waiting(flow);

    adjust_limit(flow, batch, kept > 0);
    if (kept > 0 && batch == 1) {
        retry_later(flow, flow->reason ? flow->reason : "the other side has refused a message");
    } else if (kept == 0) {
        flow->failures = 0;
        set_stalled(flow, false);
    }
    set_reason(flow, NULL);
    note_activity(flow);
    make_due(flow);
}

static void on_result(struct mr_bridge_flow *flow, size_t first, size_t end, mr_status status,
                      const char *reason)
{
    for (size_t i = first; i < end; i++)
        mr_buffer_items(&flow->messages, struct message)[i].has_failed = status != MR_OK;
    if (status != MR_OK)
        set_reason(flow, reason);
    if (--flow->unanswered == 0)
        end_batch(flow);
}

void mr_bridge_flow_on_answer(struct mr_bridge_flow *flow, uint64_t token, mr_status status,
                              const char *reason)
{
    size_t amount = mr_bridge_token_amount(token);
    enum mr_bridge_ask ask = mr_bridge_token_ask(token);
    if (ask == MR_ASK_COMMIT || ask == MR_ASK_SEND) {
        on_result(flow, amount, ask == MR_ASK_SEND ? amount + 1 : flow->sending, status, reason);
        return;
    }
    mr_bridge_check(bridge_of(flow), status);
    if (ask == MR_ASK_SETTLE) {
        mr_ledger_settle(&flow->ledger, amount);
        bridge_of(flow)->in_flight -= amount;
    } else if (ask == MR_ASK_SKIP) {
        flow->skip = MR_BRIDGE_SKIPS;
    } else {
        flow->is_recalling = false;
    }
    make_due(flow);
}

void mr_bridge_flow_on_pause(struct mr_bridge_flow *flow, const char *reason)
{
    set_reason(flow, reason);
    flow->full_since = reason ? bridge_of(flow)->now : 0;
    if (reason)
        mr_bridge_review_by(bridge_of(flow), flow->full_since + FULL_FOR);
}

void mr_bridge_flow_on_flushed(struct mr_bridge_flow *flow)
{
    flow->has_had_inherited |= flow->is_flushing;
    flow->is_flushing = false;
    if (flow->has_had_inherited)
        make_due(flow);
}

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
static bool holds_up(const struct mr_bridge_flow *flow, const struct message *message)
{
    const struct mr_bridge *bridge = bridge_of(flow);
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
    struct message *messages = messages_of(flow, &count);
    while (flow->sending < count && flow->sending < flow->limit &&
           flow->sending_bytes < BATCH_BYTES) {
        struct message *message = &messages[flow->sending];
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

static mr_status send_message(struct mr_bridge_flow *flow, const struct message *message,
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
        mr_ledger_append(&hashes, mr_buffer_items(&flow->messages, struct message)[i].hash);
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
    const struct message *messages = mr_buffer_items(&flow->messages, struct message);
    uint64_t transaction = ++to->bridge->last_number, token = token_of(flow, MR_ASK_COMMIT, 0);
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
    const struct message *messages = mr_buffer_items(&flow->messages, struct message);
    for (size_t i = 0; i < flow->sending; i++) {
        if (!messages[i].is_sent)
            continue;
        uint64_t token = token_of(flow, MR_ASK_SEND, i);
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
        ask_source(flow, MR_REQUEST_UNSKIP, 0);
    }
    if (flow->messages.size == 0) {
        review_inherited(flow);
        return;
    }
    note_activity(flow);
    size_t sent = choose_batch(flow);
    if (flow->sending == 0) {
        struct mr_error reason;
        mr_error_save(&reason, MR_EFAILED);
        retry_later(flow, reason.reason);
    } else if (sent == 0) {
        end_batch(flow);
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

bool mr_bridge_flows_await_answers(const struct mr_bridge_end *to)
{
    const struct mr_bridge_flow *flow;
    for (size_t cursor = 0; (flow = mr_map_next(&to->flows, &cursor));)
        if ((flow->sending > 0 && !flow->is_parked) || flow->ledger.unsettled.size > 0)
            return true;
    return false;
}

static void review_batch(struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = bridge_of(flow);
    int64_t heard_at =
        bridge->answered_at > flow->active_at ? bridge->answered_at : flow->active_at;
    int64_t stalls_at = flow->full_since ? flow->full_since + FULL_FOR : heard_at + SILENT_FOR;
    if (bridge->now < stalls_at)
        mr_bridge_review_by(bridge, stalls_at);
    else
        park(flow, flow->reason ? flow->reason : "the other side has confirmed nothing for 30s");
}

static bool is_at_rest(const struct mr_bridge_flow *flow)
{
    return flow->messages.size == 0 && flow->ledger.unsettled.size == 0 &&
           flow->ledger.inherited.size == 0 && flow->skip == MR_BRIDGE_DELIVERS &&
           !flow->is_recalling;
}

/* A flow that has lain idle takes its record with it. */
static void review_idle(struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = bridge_of(flow);
    if (bridge->now < flow->active_at + IDLE_FOR) {
        mr_bridge_review_by(bridge, flow->active_at + IDLE_FOR);
    } else if (!is_at_rest(flow)) {
        note_activity(flow);
        make_due(flow);
    } else {
        struct mr_record record = {flow->key, .is_private = true};
        if (flow->has_record)
            mr_bridge_submit(flow->route->to,
                             (struct mr_request){MR_REQUEST_RECORD, .record = &record});
        mr_bridge_flow_free(flow);
    }
}

void mr_bridge_flow_review(struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = bridge_of(flow);
    if (flow->sending > 0) {
        if (!flow->is_parked)
            review_batch(flow);
    } else if (flow->retry_at > bridge->now) {
        mr_bridge_review_by(bridge, flow->retry_at);
    } else if (flow->retry_at) {
        flow->retry_at = 0;
        note_activity(flow);
        make_due(flow);
    } else {
        review_idle(flow);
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
            const struct message *message = &mr_buffer_items(&flow->messages, struct message)[i];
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
