/*
 * A flow's life: the messages that it holds, the answers to its batches, and its stalls.
 *
 * A flow that cannot go on has its source skip the destination, and gives back what it holds. So it
 * takes neither memory nor the credit that the route's other flows need.
 */
#include <stdlib.h>

#include "bridge/flow.h"
#include "exec/delay.h"

enum {
    MOST_BATCH = 2048,
    GROWTH = 8,
    MOST_PARKED_BYTES = 32 << 20,
    /* The rest are in ms. */
    FIRST_RETRY = 100,
    LONGEST_RETRY = 10000,
    FULL_FOR = 500,     /* a target that has no room for so long stalls the flow */
    SILENT_FOR = 30000, /* as does a session with no answer to anything */
    IN_DOUBT_FOR = 60000,
    IDLE_FOR = 10000
};

void mr_flow_note_activity(struct mr_bridge_flow *flow)
{
    flow->active_at = mr_flow_bridge(flow)->now;
    mr_bridge_review_by(mr_flow_bridge(flow), flow->active_at + IDLE_FOR);
}

static void set_stalled(struct mr_bridge_flow *flow, bool is_stalled)
{
    mr_flow_bridge(flow)->blockages += (size_t)is_stalled - flow->is_stalled;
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
    bridge->in_doubt_until = mr_time_earlier(bridge->in_doubt_until, bridge->now + IN_DOUBT_FOR);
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
    mr_flow_note_activity(flow);
    flow->is_recalling = mr_bridge_is_exact(bridge);
    if (flow->is_recalling)
        mr_bridge_submit(route->to, (struct mr_request){MR_REQUEST_RECALL,
                                                        mr_flow_token(flow, MR_ASK_RECALL, 0),
                                                        .name = flow->key.data});
    return flow;
}

/* The target may have committed a batch whose answer is lost. Without memory, it goes uncounted. */
static void note_doubts(const struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = mr_flow_bridge(flow);
    const struct mr_flow_message *batch = mr_buffer_items(&flow->messages, struct mr_flow_message);
    for (size_t i = 0; i < flow->sending; i++)
        if (batch[i].is_sent && mr_idmap_put(&bridge->in_doubt, batch[i].hash, bridge))
            bridge->in_doubt_until = MR_NEVER;
}

void mr_bridge_flow_free(struct mr_bridge_flow *flow)
{
    note_doubts(flow);
    size_t count;
    const struct mr_flow_message *messages = mr_flow_messages(flow, &count);
    for (size_t i = 0; i < count; i++)
        mr_delivery_release(&messages[i].delivery);
    mr_buffer_free(&flow->messages);
    mr_ledger_free(&flow->ledger);
    set_stalled(flow, false);
    if (flow->route->latest == flow)
        flow->route->latest = NULL;
    mr_map_remove(&flow->route->to->flows, flow->target);
    mr_idmap_remove(&mr_flow_bridge(flow)->numbered, flow->number);
    mr_list_remove(&flow->node);
    mr_list_remove(&flow->due_node);
    free(flow->reason);
    free(flow);
}

/* Settles the messages by runs of tags. A run that is consumed stays in the ledger until its
 * answer. */
static void settle(struct mr_bridge_flow *flow, const struct mr_flow_message *messages,
                   size_t count, enum mr_outcome outcome)
{
    for (size_t first = 0, end = 1; first < count; first = end++) {
        while (end < count && messages[end].delivery.tag == messages[end - 1].delivery.tag + 1)
            end++;
        for (size_t i = first; outcome == MR_CONSUMED && i < end; i++)
            if (!mr_ledger_append(&flow->ledger.unsettled, messages[i].hash))
                mr_bridge_check(mr_flow_bridge(flow), mr_out_of_memory());
        mr_bridge_settle(
            flow->route, messages[first].delivery.tag, messages[end - 1].delivery.tag, outcome,
            outcome == MR_CONSUMED ? mr_flow_token(flow, MR_ASK_SETTLE, end - first) : 0);
    }
}

/* Settles the messages, and lets go of them. The consumed are in flight until their answer. */
static void finish(struct mr_bridge_flow *flow, const struct mr_flow_message *messages,
                   size_t count, enum mr_outcome outcome)
{
    settle(flow, messages, count, outcome);
    for (size_t i = 0; i < count; i++)
        mr_delivery_release(&messages[i].delivery);
    if (outcome != MR_CONSUMED)
        mr_flow_bridge(flow)->in_flight -= count;
}

/* Gives back all but the batch. */
static void release_waiting(struct mr_bridge_flow *flow)
{
    size_t count;
    const struct mr_flow_message *messages = mr_flow_messages(flow, &count);
    if (count > flow->sending)
        finish(flow, messages + flow->sending, count - flow->sending, MR_RELEASED);
    flow->messages.size = flow->sending * sizeof *messages;
}

void mr_bridge_flow_add(struct mr_bridge_flow *flow, const struct mr_delivery *delivery,
                        enum mr_crossing crossing)
{
    struct mr_flow_message message = {*delivery, mr_crossing_hash(delivery->payload),
                                      .crossing = crossing};
    if (!mr_buffer_append(&flow->messages, &message, sizeof message)) {
        mr_bridge_check(mr_flow_bridge(flow), mr_out_of_memory());
        return;
    }
    mr_delivery_retain(delivery);
    mr_flow_bridge(flow)->in_flight++;
    if (flow->skip != MR_BRIDGE_DELIVERS)
        release_waiting(flow);
    else
        mr_flow_make_due(flow);
}

void mr_flow_ask_source(struct mr_bridge_flow *flow, enum mr_request_kind kind, uint64_t token)
{
    mr_bridge_submit(flow->route->from,
                     (struct mr_request){kind, token, .subscription = flow->route->number,
                                         .name = flow->source.data});
}

static void stall(struct mr_bridge_flow *flow, const char *reason)
{
    set_stalled(flow, true);
    mr_set_error("%.150s is held up: %.340s", flow->source.data, reason);
    mr_bridge_complain(mr_flow_bridge(flow));
    if (!flow->route->from->is_millrace || flow->skip != MR_BRIDGE_DELIVERS)
        return;
    flow->skip = MR_BRIDGE_SKIP_ASKED;
    flow->is_flushing = false;
    mr_flow_ask_source(flow, MR_REQUEST_SKIP, mr_flow_token(flow, MR_ASK_SKIP, 0));
    release_waiting(flow);
}

void mr_flow_retry_later(struct mr_bridge_flow *flow, const char *reason)
{
    flow->retry_at = mr_flow_bridge(flow)->now + mr_bridge_retry_delay(++flow->failures);
    mr_bridge_review_by(mr_flow_bridge(flow), flow->retry_at);
    stall(flow, reason);
}

/*
 * The batch waits on at the target, which takes it as soon as there is room. If too much waits, a
 * new session starts each flow again with one message.
 */
static void park(struct mr_bridge_flow *flow, const char *reason)
{
    struct mr_bridge *bridge = mr_flow_bridge(flow);
    flow->is_parked = true;
    stall(flow, reason);
    if (!flow->route->from->is_millrace)
        return;
    settle(flow, mr_buffer_items(&flow->messages, struct mr_flow_message), flow->sending,
           MR_RECEIVED);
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

/*
 * What has failed stays at the front. A batch may fail for its size, so only a lone message waits.
 */
void mr_flow_end_batch(struct mr_bridge_flow *flow)
{
    struct mr_bridge *bridge = mr_flow_bridge(flow);
    size_t count, batch = flow->sending, kept = 0;
    struct mr_flow_message *messages = mr_flow_messages(flow, &count);
    uint64_t *crossed = flow->route->to == &bridge->remote ? &bridge->pushed : &bridge->pulled;
    for (size_t first = 0, end = 0; first < batch; first = ++end) {
        for (; end < batch && !messages[end].has_failed; end++)
            *crossed +=
                mr_idmap_remove(&bridge->in_doubt, messages[end].hash) || messages[end].is_sent;
        finish(flow, messages + first, end - first, MR_CONSUMED);
        if (end < batch)
            messages[kept++] = messages[end];
    }
    if (bridge->now >= bridge->in_doubt_until) /* the rest has expired, or another has taken it */
        mr_idmap_free(&bridge->in_doubt);
    memmove(messages + kept, messages + batch, (count - batch) * sizeof *messages);
    flow->messages.size = (kept + count - batch) * sizeof *messages;
    bridge->parked_bytes -= flow->parked_bytes;
    flow->sending = flow->sending_bytes = flow->parked_bytes = 0;
    flow->is_parked = false;
    if (flow->skip != MR_BRIDGE_DELIVERS)
        release_waiting(flow);

    adjust_limit(flow, batch, kept > 0);
    if (kept > 0 && batch == 1) {
        mr_flow_retry_later(flow,
                            flow->reason ? flow->reason : "the other side has refused a message");
    } else if (kept == 0) {
        flow->failures = 0;
        set_stalled(flow, false);
    }
    set_reason(flow, NULL);
    mr_flow_note_activity(flow);
    mr_flow_make_due(flow);
}

static void on_result(struct mr_bridge_flow *flow, size_t first, size_t end, mr_status status,
                      const char *reason)
{
    for (size_t i = first; i < end; i++)
        mr_buffer_items(&flow->messages, struct mr_flow_message)[i].has_failed = status != MR_OK;
    if (status != MR_OK)
        set_reason(flow, reason);
    if (--flow->unanswered == 0)
        mr_flow_end_batch(flow);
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
    mr_bridge_check(mr_flow_bridge(flow), status);
    if (ask == MR_ASK_SETTLE) {
        mr_ledger_settle(&flow->ledger, amount);
        mr_flow_bridge(flow)->in_flight -= amount;
    } else if (ask == MR_ASK_SKIP) {
        flow->skip = MR_BRIDGE_SKIPS;
    } else {
        flow->is_recalling = false;
    }
    mr_flow_make_due(flow);
}

void mr_bridge_flow_on_pause(struct mr_bridge_flow *flow, const char *reason)
{
    set_reason(flow, reason);
    flow->full_since = reason ? mr_flow_bridge(flow)->now : 0;
    if (reason)
        mr_bridge_review_by(mr_flow_bridge(flow), flow->full_since + FULL_FOR);
}

void mr_bridge_flow_on_flushed(struct mr_bridge_flow *flow)
{
    flow->has_had_inherited |= flow->is_flushing;
    flow->is_flushing = false;
    if (flow->has_had_inherited)
        mr_flow_make_due(flow);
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
    struct mr_bridge *bridge = mr_flow_bridge(flow);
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
    struct mr_bridge *bridge = mr_flow_bridge(flow);
    if (bridge->now < flow->active_at + IDLE_FOR) {
        mr_bridge_review_by(bridge, flow->active_at + IDLE_FOR);
    } else if (!is_at_rest(flow)) {
        mr_flow_note_activity(flow);
        mr_flow_make_due(flow);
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
    struct mr_bridge *bridge = mr_flow_bridge(flow);
    if (flow->sending > 0) {
        if (!flow->is_parked)
            review_batch(flow);
    } else if (flow->retry_at > bridge->now) {
        mr_bridge_review_by(bridge, flow->retry_at);
    } else if (flow->retry_at) {
        flow->retry_at = 0;
        mr_flow_note_activity(flow);
        mr_flow_make_due(flow);
    } else {
        review_idle(flow);
    }
}
