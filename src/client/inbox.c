/* An array and not a ring, so that a session can swap a whole inbox for an empty one. */
#include "client/inbox.h"

/* Moves the parcels down once half the array is spent, which costs each of them one move. */
static void compact(struct mr_inbox *inbox)
{
    struct mr_buffer *parcels = &inbox->parcels;
    size_t spent = inbox->taken * sizeof(struct mr_parcel);
    if (spent == 0 || spent < parcels->size / 2)
        return;
    parcels->size -= spent;
    memmove(parcels->data, parcels->data + spent, parcels->size);
    inbox->taken = 0;
}

bool mr_inbox_add(struct mr_inbox *inbox, mr_consumer *consumer,
                  const struct mr_delivery *deliveries, size_t count)
{
    compact(inbox);
    struct mr_parcel *parcels = (void *)mr_buffer_reserve(&inbox->parcels, count * sizeof *parcels);
    if (!parcels)
        return false;
    for (size_t i = 0; i < count; i++) {
        mr_delivery_retain(&deliveries[i]);
        parcels[i] = (struct mr_parcel){consumer, deliveries[i]};
    }
    inbox->parcels.size += count * sizeof *parcels;
    return true;
}

void mr_inbox_discard(struct mr_inbox *inbox, bool (*unwanted)(const mr_consumer *consumer))
{
    struct mr_parcel *parcels = mr_buffer_items(&inbox->parcels, struct mr_parcel);
    size_t kept = 0;
    for (size_t i = inbox->taken; i < mr_buffer_count(&inbox->parcels, struct mr_parcel); i++) {
        if (unwanted(parcels[i].consumer))
            mr_delivery_release(&parcels[i].delivery);
        else
            parcels[kept++] = parcels[i];
    }
    inbox->parcels.size = kept * sizeof *parcels;
    inbox->taken = 0;
}

void mr_inbox_free(struct mr_inbox *inbox)
{
    mr_buffer_free(&inbox->parcels);
}
