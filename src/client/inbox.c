/* An array and not a ring, so that a session can swap a whole inbox for an empty one. */
#include "client/inbox.h"

/* Moves the items down once half the array is spent, which costs each of them one move. */
static void compact(struct mr_inbox *inbox)
{
    struct mr_buffer *items = &inbox->items;
    size_t spent = inbox->taken * sizeof(struct mr_pending_delivery);
    if (spent == 0 || spent < items->size / 2)
        return;
    items->size -= spent;
    memmove(items->data, items->data + spent, items->size);
    inbox->taken = 0;
}

bool mr_inbox_add(struct mr_inbox *inbox, mr_consumer *consumer,
                  const struct mr_delivery *deliveries, size_t count)
{
    compact(inbox);
    struct mr_pending_delivery *items =
        (void *)mr_buffer_reserve(&inbox->items, count * sizeof *items);
    if (!items)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (i + MR_READ_AHEAD < count)
            mr_payload_prefetch(deliveries[i + MR_READ_AHEAD].payload);
        mr_delivery_retain(&deliveries[i]);
        items[i] = (struct mr_pending_delivery){consumer, deliveries[i]};
    }
    inbox->items.size += count * sizeof *items;
    return true;
}

bool mr_inbox_add_marker(struct mr_inbox *inbox, mr_consumer *consumer)
{
    struct mr_pending_delivery marker = {.consumer = consumer};
    return mr_buffer_append(&inbox->items, &marker, sizeof marker);
}

bool mr_inbox_move(struct mr_inbox *to, struct mr_inbox *from, const mr_consumer *consumer)
{
    if (from->items.size > 0 && !mr_buffer_reserve(&to->items, from->items.size))
        return false;
    struct mr_pending_delivery *items = mr_buffer_items(&from->items, struct mr_pending_delivery);
    size_t kept = 0;
    for (size_t i = from->taken; i < mr_buffer_count(&from->items, struct mr_pending_delivery);
         i++) {
        if (items[i].consumer == consumer && items[i].delivery.payload)
            mr_buffer_append(&to->items, &items[i], sizeof *items);
        else
            items[kept++] = items[i];
    }
    from->items.size = kept * sizeof *items;
    from->taken = 0;
    return true;
}

void mr_inbox_discard(struct mr_inbox *inbox, bool (*unwanted)(const mr_consumer *consumer))
{
    struct mr_pending_delivery *items = mr_buffer_items(&inbox->items, struct mr_pending_delivery);
    size_t kept = 0;
    for (size_t i = inbox->taken; i < mr_buffer_count(&inbox->items, struct mr_pending_delivery);
         i++) {
        if (unwanted(items[i].consumer))
            mr_delivery_release(&items[i].delivery);
        else
            items[kept++] = items[i];
    }
    inbox->items.size = kept * sizeof *items;
    inbox->taken = 0;
}
