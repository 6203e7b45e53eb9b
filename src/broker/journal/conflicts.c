/* Waiting without need is safe, so a hash may stand for what is held. */
#include "broker/journal/conflicts.h"

#include "broker/journal/journal.h"

enum subject {
    ROW,        /* its changes go in order */
    QUEUE,      /* it is to be defined or dropped: until then, the store ignores or loses a row */
    NAME,       /* a store must not hold two queues for one destination */
    ADDITION,   /* to a queue: a purge that overtook it would leave the row behind */
    PURGE,      /* of a queue: it names its rows by serial, so nothing waits for it */
    DEFINITION, /* of any queue */
};

static uint64_t key_of(enum subject subject, int64_t queue, int64_t serial)
{
    const int64_t parts[] = {subject, queue, serial};
    return mr_hash((struct mr_text){(const char *)parts, sizeof parts});
}

static uint64_t row_key(const struct mr_change *change)
{
    struct mr_key key = change->kind == MR_CHANGE_ADD ? change->row.key : change->old_key;
    return key_of(ROW, change->queue, key.serial);
}

static uint64_t name_key(const struct mr_stored_queue *queue)
{
    if (!queue->durable_name)
        return key_of(NAME, 0, (int64_t)mr_hash(mr_text_of(queue->destination)));
    return key_of(NAME, (int64_t)mr_hash(mr_text_of(queue->client_id)),
                  (int64_t)mr_hash(mr_text_of(queue->durable_name)));
}

static void hold(struct mr_conflicts *conflicts, struct mr_write *write, uint64_t key)
{
    const struct mr_write *first = mr_idmap_get(&conflicts->first, key);
    if ((first && first->number <= write->number) || mr_idmap_put(&conflicts->first, key, write))
        return;
    if (!conflicts->all_after || write->number < conflicts->all_after)
        conflicts->all_after = write->number;
}

void mr_conflicts_add(struct mr_conflicts *conflicts, struct mr_write *write)
{
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++) {
        const struct mr_change *change = &changes[i];
        if (change->kind == MR_CHANGE_DEFINE || change->kind == MR_CHANGE_DROP) {
            hold(conflicts, write, key_of(QUEUE, change->queue, 0));
            hold(conflicts, write, name_key(change->definition));
        } else if (change->kind == MR_CHANGE_PURGE) {
            hold(conflicts, write, key_of(PURGE, change->queue, 0));
        } else {
            hold(conflicts, write, row_key(change));
        }
        if (change->kind == MR_CHANGE_ADD)
            hold(conflicts, write, key_of(ADDITION, change->queue, 0));
        if (change->kind == MR_CHANGE_DEFINE)
            hold(conflicts, write, key_of(DEFINITION, 0, 0));
    }
}

static bool is_held(const struct mr_conflicts *conflicts, const struct mr_write *write,
                    uint64_t key)
{
    const struct mr_write *first = mr_idmap_get(&conflicts->first, key);
    return first && first->number < write->number;
}

static bool blocks_change(const struct mr_conflicts *conflicts, const struct mr_write *write,
                          const struct mr_change *change)
{
    if (is_held(conflicts, write, key_of(QUEUE, change->queue, 0)))
        return true;
    if (change->kind == MR_CHANGE_DEFINE || change->kind == MR_CHANGE_DROP)
        return is_held(conflicts, write, name_key(change->definition));
    if (change->kind == MR_CHANGE_PURGE)
        return is_held(conflicts, write, key_of(ADDITION, change->queue, 0));
    return is_held(conflicts, write, row_key(change));
}

bool mr_conflicts_block(const struct mr_conflicts *conflicts, const struct mr_write *write)
{
    if (conflicts->all_after && write->number > conflicts->all_after)
        return write->barrier || write->changes.size > 0;
    if (conflicts->first.count == 0)
        return false;
    if (write->barrier && is_held(conflicts, write,
                                  write->barrier_queue ? key_of(QUEUE, write->barrier_queue, 0)
                                                       : key_of(DEFINITION, 0, 0)))
        return true;
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++)
        if (blocks_change(conflicts, write, &changes[i]))
            return true;
    return false;
}

bool mr_conflicts_change_queue(const struct mr_conflicts *conflicts, int64_t queue)
{
    return conflicts->all_after || mr_idmap_get(&conflicts->first, key_of(QUEUE, queue, 0)) ||
           mr_idmap_get(&conflicts->first, key_of(PURGE, queue, 0));
}

void mr_conflicts_clear(struct mr_conflicts *conflicts)
{
    mr_idmap_free(&conflicts->first);
    *conflicts = (struct mr_conflicts){0};
}
