/*
 * The Java client sends and acknowledges one message in each frame. Where one read brings several
 * that need no answer, the link gets them as one run or one range. What is gathered goes ahead of
 * any other request, so their order holds.
 */
#include "base/error.h"
#include "openwire/peer.h"

static void submit_range(struct mr_ow_peer *peer)
{
    struct mr_request *range = &peer->gathered.range;
    if (!range->subscription)
        return;
    mr_status status = mr_link_submit(peer->link, range);
    range->subscription = 0;
    if (status != MR_OK)
        mr_ow_on_fail(peer, 0, status, mr_last_error());
}

void mr_ow_submit_gathered(struct mr_ow_peer *peer)
{
    submit_range(peer);
    mr_core_send_run(peer->link, &peer->gathered.run);
}

/* The first send to a name goes alone, so that a refusal of the name gets its own exception. */
static bool gather_send(struct mr_ow_peer *peer, struct mr_payload *payload)
{
    struct mr_ow_gathered *gathered = &peer->gathered;
    struct mr_text name = mr_payload_field(payload, MR_FIELD_DESTINATION);
    if (!mr_text_equal(name, mr_buffer_text(&gathered->destination))) {
        gathered->destination.size = 0;
        mr_buffer_append(&gathered->destination, name.data, name.size);
        return false;
    }
    submit_range(peer);
    mr_core_add_to_run(peer->link, &gathered->run, payload);
    return true;
}

static void gather_acknowledgement(struct mr_ow_peer *peer, const struct mr_request *request)
{
    struct mr_request *range = &peer->gathered.range;
    if (range->subscription == request->subscription &&
        range->settlement.last + 1 == request->settlement.first) {
        range->settlement.last = request->settlement.last;
        return;
    }
    mr_ow_submit_gathered(peer);
    *range = *request;
}

bool mr_ow_gather(struct mr_ow_peer *peer, const struct mr_request *request)
{
    if (request->token || request->transaction)
        return false;
    if (request->kind == MR_REQUEST_SEND)
        return gather_send(peer, request->payload);
    if (request->kind != MR_REQUEST_SETTLE || request->settlement.outcome != MR_CONSUMED)
        return false;
    gather_acknowledgement(peer, request);
    return true;
}
