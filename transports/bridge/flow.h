/* What flow.c and batch.c share. All of it runs on the bridge's thread. */
#ifndef MR_BRIDGE_FLOW_H
#define MR_BRIDGE_FLOW_H

#include "bridge/bridge.h"

struct mr_flow_message {
    struct mr_delivery delivery; /* retained */
    uint64_t hash;
    enum mr_crossing crossing;
    bool is_sent; /* in the current batch; otherwise it is only to be settled */
    bool has_failed;
};

static inline struct mr_bridge *mr_flow_bridge(const struct mr_bridge_flow *flow)
{
    return flow->route->to->bridge;
}

static inline struct mr_flow_message *mr_flow_messages(const struct mr_bridge_flow *flow,
                                                       size_t *count)
{
    *count = mr_buffer_count(&flow->messages, struct mr_flow_message);
    return mr_buffer_items(&flow->messages, struct mr_flow_message);
}

static inline uint64_t mr_flow_token(const struct mr_bridge_flow *flow, enum mr_bridge_ask ask,
                                     size_t amount)
{
    return mr_bridge_token(ask, flow->number, amount);
}

static inline void mr_flow_make_due(struct mr_bridge_flow *flow)
{
    if (mr_list_is_empty(&flow->due_node))
        mr_list_append(&flow->route->to->due, &flow->due_node);
}

/* Puts off the flow's end for being idle. */
void mr_flow_note_activity(struct mr_bridge_flow *flow);

/* Submits a request that names the flow's destination at its source. */
void mr_flow_ask_source(struct mr_bridge_flow *flow, enum mr_request_kind kind, uint64_t token);

/* Stalls the flow, for longer after each failure in a row. */
void mr_flow_retry_later(struct mr_bridge_flow *flow, const char *reason);

/* Settles what has crossed, once the whole batch is answered. */
void mr_flow_end_batch(struct mr_bridge_flow *flow);

#endif
