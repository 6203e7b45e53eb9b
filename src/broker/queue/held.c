/* Deliveries that an XA branch holds, and that so outlive their transaction and their broker. */
#include "broker/queue/backlog.h"
#include "broker/queue/subscription.h"

void mr_held_announce_end(struct mr_subscription *subscription, uint64_t transaction, bool returned)
{
    const struct mr_sink *sink = subscription->sink;
    pthread_mutex_lock(&subscription->lock);
    if (!subscription->stopped && sink->events->branch_ended)
        sink->events->branch_ended(sink->context, transaction, returned);
    pthread_mutex_unlock(&subscription->lock);
}

static mr_status hold_locked(struct mr_destination *queue, struct mr_row *row,
                             struct mr_unacked *out)
{
    if (!mr_paging_is_paged_locked(queue, row))
        return MR_ENOTFOUND;
    if (!mr_paging_take_locked(queue, row))
        return mr_out_of_memory();
    *out = (struct mr_unacked){.destination = queue, .deadline = MR_NEVER};
    mr_in_flight_take_locked(
        queue, mr_entries_find(&mr_destination_backlog(queue, row->key)->resident, row->key),
        &out->entry);
    if (out->entry.row.deliveries == 0)
        out->entry.row.deliveries = 1;
    return MR_OK;
}

mr_status mr_held_restore(struct mr_destination *queue, struct mr_store *store, struct mr_key key,
                          struct mr_unacked *out)
{
    struct mr_page_request request = {queue->definition.stored.id, key, key.rank + 1, 1,
                                      .max_bytes = SIZE_MAX};
    struct mr_row row;
    size_t count;
    bool more;
    mr_status status = store->ops->read(store, &request, &row, &count, &more);
    if (status != MR_OK || count == 0)
        return status == MR_OK ? MR_ENOTFOUND : status;
    pthread_mutex_lock(&queue->lock);
    status = row.key.serial == key.serial ? hold_locked(queue, &row, out) : MR_ENOTFOUND;
    pthread_mutex_unlock(&queue->lock);
    mr_payload_release(row.payload);
    return status;
}
