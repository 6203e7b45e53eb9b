/*
 * Moves dead letters back to the queues where they failed. It is an ordinary client of the broker,
 * which consumes and sends in transactions, so paging, flow control and durability need nothing
 * new. Its subscription takes only the letters that it moves, so other messages never leave their
 * place in the queue.
 */
#include "broker/inspect.h"
#include "broker/state.h"
#include "broker/sync_link.h"

enum {
    TRANSACTION = 1,
    PER_TRANSACTION = 256
};

static mr_status original_of(struct mr_payload *letter, struct mr_payload **out)
{
    struct mr_buffer properties = {0};
    mr_dead_letter_own_properties(&properties, letter);
    struct mr_draft draft;
    mr_payload_to_draft(letter, &draft);
    draft.fields[MR_FIELD_DESTINATION] = draft.fields[MR_FIELD_ORIGINAL_DESTINATION];
    draft.fields[MR_FIELD_ORIGINAL_DESTINATION] = (struct mr_text){0};
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&properties);
    mr_status status =
        properties.failed ? mr_out_of_memory() : mr_payload_derive(&draft, letter, out);
    mr_buffer_free(&properties);
    return status;
}

static mr_status move(struct mr_sync_link *link, const struct mr_delivery *delivery)
{
    struct mr_request send = {MR_REQUEST_SEND, .transaction = TRANSACTION};
    struct mr_request settle = {MR_REQUEST_SETTLE, .transaction = TRANSACTION,
                                .subscription = MR_SYNC_SUBSCRIPTION,
                                .settlement = {delivery->tag, delivery->tag, MR_CONSUMED}};
    mr_status status = original_of(delivery->payload, &send.payload);
    if (status == MR_OK)
        status = mr_sync_link_ask(link, send, 0);
    return status == MR_OK ? mr_sync_link_ask(link, settle, 0) : status;
}

/*
 * Resending a subscriber's dead letter to its topic would repeat it for every other subscriber.
 * Letters numbered from `started_at` on may have been moved already, and failed anew.
 * No selector can do this, since a sender may give any message a dead letter's properties.
 */
static bool can_go_back(void *consumer, const struct mr_payload *payload)
{
    uint64_t started_at = *(const uint64_t *)consumer;
    return mr_payload_is(payload, MR_TRAIT_DEAD_LETTER) && payload->sequence < started_at &&
           mr_text_starts(mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION),
                          MR_TEXT("/queue/"));
}

/* Moves up to `most` in one transaction, which ends early once it holds `most_bytes`. */
static mr_status move_batch(struct mr_sync_link *link, uint64_t most, size_t most_bytes,
                            uint64_t *count)
{
    struct mr_request begin = {MR_REQUEST_BEGIN, .transaction = TRANSACTION};
    struct mr_request pull = {MR_REQUEST_PULL, .subscription = MR_SYNC_SUBSCRIPTION};
    struct mr_request commit = {MR_REQUEST_COMMIT, .transaction = TRANSACTION};
    mr_status status = mr_sync_link_ask(link, begin, 0);
    for (size_t bytes = 0; status == MR_OK && *count < most && bytes < most_bytes; ++*count) {
        status = mr_sync_link_ask(link, pull, 1);
        if (status != MR_OK || link->deliveries.size == 0)
            break;
        const struct mr_delivery *letter = mr_buffer_items(&link->deliveries, struct mr_delivery);
        bytes += mr_memory_cost(letter->payload);
        status = move(link, letter);
    }
    return status == MR_OK ? mr_sync_link_ask(link, commit, 0) : status;
}

mr_status mr_core_retry_dead_letters(struct mr_core *core, const char *name, uint64_t limit,
                                     uint64_t *moved)
{
    static const struct mr_link_origin origin = {
        .protocol = "vm", .address = "an operator's retry", .trusted = true};
    uint64_t started_at = (uint64_t)mr_sequence_peek(&core->shared.sequence);
    struct mr_subscribe_options options = {.consumer = &started_at,
                                           .accepts = can_go_back,
                                           .destination = name,
                                           .label = "retry",
                                           .lock_duration = MR_NEVER};
    struct mr_sync_link link = {.timeout = -1};
    mr_status status = mr_sync_link_open(&link, core, &origin, NULL, &options);
    *moved = 0;
    /* So little that no transaction of the replay is refused for memory. */
    size_t most_bytes = mr_memory_reserve(&core->shared.memory) / 32;
    for (uint64_t count = 1; status == MR_OK && count > 0 && *moved < limit;) {
        uint64_t most = limit - *moved < PER_TRANSACTION ? limit - *moved : PER_TRANSACTION;
        count = 0;
        status = move_batch(&link, most, most_bytes, &count);
        *moved += status == MR_OK ? count : 0;
    }
    mr_sync_link_close(&link);
    return status;
}
