/*
 * Each value of a record has a row of its own, under a rising serial. A write adds that row and
 * removes the two that may precede it: the committed one, and that of the last open change. If
 * writes fail or overtake each other a row can be left over. It is removed as soon as that is
 * known, and after a kill the highest serial counts.
 */
#include "broker/journal/records.h"

#include <stdlib.h>

#include "base/log.h"
#include "store/rows.h"

enum {
    SHARE_RATIO = 7 /* of an owner's bytes to those that are still free */
};

/* It lasts as long as the table, since owners are as few as users. */
struct owner {
    size_t bytes;
    char name[];
};

/* One key's state. It lasts while the key has a record or an open change. */
struct slot {
    struct mr_payload *committed; /* held; or NULL */
    int64_t serial;               /* of the latest change that stood */
    struct mr_list open;          /* changes, oldest first */
    size_t key_size;
    char key[];
};

struct mr_record_change {
    struct mr_record_change *next; /* in its chain */
    struct mr_list node;           /* in its slot */
    struct mr_records *records;
    struct slot *slot;
    struct mr_payload *payload; /* held; NULL for a removal */
    int64_t serial;
    int64_t removes[2]; /* the serials of rows, or 0 */
    bool is_stored;
};

struct own_write {
    struct mr_write write;
    struct mr_record_change *chain;
};

static struct mr_text key_of(const struct slot *slot)
{
    return (struct mr_text){slot->key, slot->key_size};
}

/* The open change that shows in place of the committed record, or NULL. */
static struct mr_record_change *latest_change(const struct slot *slot)
{
    if (!slot || mr_list_is_empty(&slot->open))
        return NULL;
    struct mr_record_change *last =
        mr_container_of(slot->open.previous, struct mr_record_change, node);
    return last->serial > slot->serial ? last : NULL;
}

static struct mr_payload *shown(const struct slot *slot)
{
    const struct mr_record_change *change = latest_change(slot);
    if (change)
        return change->payload;
    return slot ? slot->committed : NULL;
}

static size_t slot_cost(size_t key_size)
{
    return sizeof(struct slot) + key_size + MR_ENTRY_COST / 2; /* with its share of the map */
}

static size_t cost_of(const struct mr_payload *payload)
{
    if (!payload)
        return 0;
    return mr_memory_cost(payload) +
           slot_cost(mr_payload_field(payload, MR_FIELD_DESTINATION).size);
}

static struct owner *owner_of(const struct mr_records *records, const struct mr_payload *payload)
{
    if (!records->has_owners || !payload)
        return NULL;
    struct mr_text name = mr_payload_field(payload, MR_FIELD_RECORD_OWNER);
    return name.data ? mr_map_get(&records->owners, name) : NULL;
}

/* False without memory. */
static bool enrol_owner_locked(struct mr_records *records, const struct mr_payload *payload)
{
    struct mr_text name = mr_payload_field(payload, MR_FIELD_RECORD_OWNER);
    if (!records->has_owners || !name.data || mr_map_get(&records->owners, name))
        return true;
    struct owner *owner = calloc(1, sizeof *owner + name.size);
    if (!owner)
        return false;
    name.data = memcpy(owner->name, name.data, name.size);
    if (mr_map_put(&records->owners, name, owner))
        return true;
    free(owner);
    return false;
}

static struct slot *open_slot_locked(struct mr_records *records, struct mr_text key)
{
    struct slot *slot = mr_map_get(&records->slots, key);
    if (slot || !(slot = malloc(sizeof *slot + key.size)))
        return slot;
    *slot = (struct slot){.key_size = key.size};
    if (key.size)
        memcpy(slot->key, key.data, key.size);
    mr_list_init(&slot->open);
    if (!mr_map_put(&records->slots, key_of(slot), slot)) {
        free(slot);
        return NULL;
    }
    records->memory->used += slot_cost(key.size);
    return slot;
}

static void free_slot(struct mr_records *records, struct slot *slot)
{
    if (slot->committed)
        mr_memory_drop(records->memory, slot->committed);
    mr_memory_refund(records->memory, slot_cost(slot->key_size));
    free(slot);
}

/* Each change of a slot lies between a count of -1 and one of 1. */
static void count_locked(struct mr_records *records, const struct slot *slot, int sign)
{
    const struct mr_payload *payload = shown(slot);
    records->count += payload ? (size_t)sign : 0;
    records->bytes += (size_t)sign * cost_of(payload);
    struct owner *owner = owner_of(records, payload);
    if (owner)
        owner->bytes += (size_t)sign * cost_of(payload);
}

static void finish_own(struct mr_write *write, bool committed)
{
    struct own_write *own = mr_container_of(write, struct own_write, write);
    mr_records_conclude(own->chain, committed);
    mr_buffer_free(&write->changes);
    free(own);
}

static struct own_write *make_own(void)
{
    struct own_write *own = malloc(sizeof *own);
    if (!own)
        return NULL;
    *own = (struct own_write){.write = {.must_commit = true, .finish = finish_own}};
    if (mr_buffer_reserve(&own->write.changes, MR_ROWS_PER_RECORD * sizeof(struct mr_change)))
        return own;
    free(own);
    return NULL;
}

static void append(struct mr_write *write, struct mr_change change)
{
    mr_buffer_append(&write->changes, &change, sizeof change);
}

static mr_status post(struct mr_records *records, struct mr_change change)
{
    struct own_write *own = make_own();
    if (!own)
        return mr_out_of_memory();
    append(&own->write, change);
    mr_status status = mr_journal_write(records->journal, &own->write);
    if (status != MR_OK) {
        mr_buffer_free(&own->write.changes);
        free(own);
    }
    return status;
}

static struct mr_change removal_of(const struct mr_records *records, int64_t serial)
{
    return (struct mr_change){MR_CHANGE_REMOVE, records->queue.id, .old_key.serial = serial};
}

static void remove_leftover(struct mr_records *records, int64_t serial)
{
    if (post(records, removal_of(records, serial)) == MR_ENOMEM)
        mr_log(MR_LOG_ERROR, "out of memory: an old value stays in %s", records->queue.destination);
}

bool mr_records_adopt(struct mr_records *records, const struct mr_stored_queue *queue)
{
    if (strcmp(queue->destination, records->queue.destination) != 0)
        return false;
    records->queue.id = queue->id;
    records->defined = true;
    return true;
}

/* Rows come in rising order. */
static bool inherit_locked(struct mr_records *records, const struct mr_row *row)
{
    struct mr_text key = mr_payload_field(row->payload, MR_FIELD_DESTINATION);
    struct slot *slot =
        enrol_owner_locked(records, row->payload) ? open_slot_locked(records, key) : NULL;
    if (!slot)
        return false;
    count_locked(records, slot, -1);
    if (slot->committed) {
        remove_leftover(records, slot->serial);
        mr_memory_drop(records->memory, slot->committed);
    }
    mr_memory_hold(records->memory, mr_payload_retain(row->payload));
    slot->committed = row->payload;
    slot->serial = row->key.serial;
    count_locked(records, slot, 1);
    return true;
}

static mr_status inherit(const struct mr_row *row, void *context)
{
    struct mr_records *records = context;
    pthread_mutex_lock(&records->lock);
    bool inherited = inherit_locked(records, row);
    pthread_mutex_unlock(&records->lock);
    return inherited ? MR_OK : mr_out_of_memory();
}

mr_status mr_records_load(struct mr_records *records, struct mr_journal *journal)
{
    records->journal = journal;
    if (records->defined)
        return mr_store_each_row(journal->store, records->queue.id, 0, inherit, records);
    records->queue.id = mr_sequence_take(records->sequence, 1);
    return MR_OK;
}

void mr_records_destroy(struct mr_records *records)
{
    struct slot *slot;
    for (size_t cursor = 0; (slot = mr_map_next(&records->slots, &cursor));)
        free_slot(records, slot);
    mr_map_free(&records->slots);
    struct owner *owner;
    for (size_t cursor = 0; (owner = mr_map_next(&records->owners, &cursor));)
        free(owner);
    mr_map_free(&records->owners);
    pthread_mutex_destroy(&records->lock);
}

/* Records are never paged, so they may not take the memory that messages need. */
static mr_status check_room_locked(const struct mr_records *records, const struct mr_payload *old,
                                   const struct mr_payload *payload)
{
    size_t before = cost_of(old), after = cost_of(payload);
    if (after <= before)
        return MR_OK;
    size_t bytes = records->bytes - before + after;
    size_t part = records->memory->limit / (records->may_take_half ? 2 : 4);
    size_t room = records->limit < part ? records->limit : part;
    if (bytes <= room) {
        const struct owner *owner = owner_of(records, payload);
        size_t own =
            owner ? owner->bytes + after - (owner == owner_of(records, old) ? before : 0) : 0;
        if (own / SHARE_RATIO <= room - bytes)
            return MR_OK;
        return mr_fail(MR_ELIMIT, "one user's records would pass their share of %s",
                       room < part ? records->setting : "the broker's memoryLimit");
    }
    if (bytes > records->limit)
        return mr_fail(MR_ELIMIT, "%s would pass %s (%zu bytes)", records->queue.destination,
                       records->setting, records->limit);
    return mr_fail(MR_ELIMIT, "%s would take more than %s of the broker's memoryLimit",
                   records->queue.destination, records->may_take_half ? "half" : "a quarter");
}

static mr_status define_locked(struct mr_records *records)
{
    if (records->defined)
        return MR_OK;
    mr_status status = post(records, (struct mr_change){MR_CHANGE_DEFINE, records->queue.id,
                                                        .definition = &records->queue});
    records->defined = status == MR_OK;
    return status;
}

static void write_rows(struct mr_record_change *change, struct mr_write *write)
{
    const struct slot *slot = change->slot;
    const struct mr_record_change *before = latest_change(slot);
    change->is_stored = true;
    change->removes[0] = slot->committed ? slot->serial : 0;
    change->removes[1] = before && before->payload ? before->serial : 0;
    for (size_t i = 0; i < 2; i++)
        if (change->removes[i])
            append(write, removal_of(change->records, change->removes[i]));
    if (!change->payload)
        return;
    append(write, (struct mr_change){MR_CHANGE_ADD, change->records->queue.id,
                                     .row = {{0, change->serial}, change->payload}});
    write->bytes += mr_memory_cost(change->payload);
}

static mr_status change_locked(struct mr_records *records, struct mr_text key,
                               struct mr_payload *payload, struct mr_write *write,
                               struct mr_record_change **chain)
{
    struct slot *slot = mr_map_get(&records->slots, key);
    if (!slot && !payload)
        return MR_OK;
    if (payload && !enrol_owner_locked(records, payload))
        return mr_out_of_memory();
    mr_status status = check_room_locked(records, shown(slot), payload);
    if (status == MR_OK && write)
        status = define_locked(records);
    if (status != MR_OK)
        return status;
    struct mr_record_change *change = malloc(sizeof *change);
    if (!change || !(slot = open_slot_locked(records, key))) {
        free(change);
        return mr_out_of_memory();
    }
    *change = (struct mr_record_change){*chain, .records = records, slot, payload};
    change->serial = payload && payload->sequence ? (int64_t)payload->sequence
                                                  : mr_sequence_take(records->sequence, 1);
    if (payload) {
        payload->sequence = (uint64_t)change->serial;
        mr_memory_hold(records->memory, mr_payload_retain(payload));
    }
    if (write)
        write_rows(change, write);
    count_locked(records, slot, -1);
    mr_list_append(&slot->open, &change->node);
    count_locked(records, slot, 1);
    *chain = change;
    return MR_OK;
}

mr_status mr_records_change(struct mr_records *records, struct mr_text key,
                            struct mr_payload *payload, struct mr_write *write,
                            struct mr_record_change **chain)
{
    pthread_mutex_lock(&records->lock);
    mr_status status = change_locked(records, key, payload, write, chain);
    pthread_mutex_unlock(&records->lock);
    return status;
}

/* Leaves in the change whichever payload the slot no longer needs. */
static void let_stand_locked(struct mr_record_change *change)
{
    struct slot *slot = change->slot;
    int64_t old_serial = change->serial;
    if (change->serial > slot->serial) {
        struct mr_payload *old = slot->committed;
        old_serial = slot->serial;
        slot->committed = change->payload;
        slot->serial = change->serial;
        change->payload = old;
    }
    if (change->is_stored && change->payload && old_serial != change->removes[0] &&
        old_serial != change->removes[1])
        remove_leftover(change->records, old_serial);
}

static void conclude(struct mr_record_change *change, bool stands)
{
    struct mr_records *records = change->records;
    struct slot *slot = change->slot;
    pthread_mutex_lock(&records->lock);
    count_locked(records, slot, -1);
    mr_list_remove(&change->node);
    if (stands)
        let_stand_locked(change);
    count_locked(records, slot, 1);
    if (!slot->committed && mr_list_is_empty(&slot->open))
        free_slot(records, mr_map_remove(&records->slots, key_of(slot)));
    pthread_mutex_unlock(&records->lock);
    if (change->payload)
        mr_memory_drop(records->memory, change->payload);
    free(change);
}

void mr_records_conclude(struct mr_record_change *chain, bool stands)
{
    struct mr_record_change *oldest = NULL, *next;
    for (; chain; chain = next) {
        next = chain->next;
        chain->next = oldest;
        oldest = chain;
    }
    for (; oldest; oldest = next) {
        next = oldest->next;
        conclude(oldest, stands);
    }
}

mr_status mr_records_remove(struct mr_records *records, struct mr_text key)
{
    struct own_write *own = make_own();
    if (!own)
        return mr_out_of_memory();
    struct mr_write *write = records->journal ? &own->write : NULL;
    mr_status status = mr_records_change(records, key, NULL, write, &own->chain);
    bool is_written = status == MR_OK && write && own->chain;
    if (is_written)
        status = mr_journal_write(records->journal, write);
    if (!is_written || status != MR_OK)
        finish_own(&own->write, status == MR_OK);
    return status;
}

struct mr_payload *mr_records_get(struct mr_records *records, struct mr_text key, bool *is_open)
{
    pthread_mutex_lock(&records->lock);
    const struct slot *slot = mr_map_get(&records->slots, key);
    struct mr_payload *payload = shown(slot);
    if (payload)
        mr_payload_retain(payload);
    if (is_open)
        *is_open = latest_change(slot) != NULL;
    pthread_mutex_unlock(&records->lock);
    return payload;
}

mr_status mr_records_each(struct mr_records *records, struct mr_text prefix,
                          void (*visit)(const struct mr_payload *, void *), void *context)
{
    struct mr_buffer found = {0};
    pthread_mutex_lock(&records->lock);
    const struct slot *slot;
    for (size_t cursor = 0; (slot = mr_map_next(&records->slots, &cursor));) {
        struct mr_payload *payload = shown(slot);
        if (payload && mr_text_starts(key_of(slot), prefix) &&
            mr_buffer_append(&found, &payload, sizeof(struct mr_payload *)))
            mr_payload_retain(payload);
    }
    pthread_mutex_unlock(&records->lock);

    for (size_t i = 0; i < mr_buffer_count(&found, struct mr_payload *); i++) {
        struct mr_payload *payload = mr_buffer_items(&found, struct mr_payload *)[i];
        visit(payload, context);
        mr_payload_release(payload);
    }
    mr_status status = found.failed ? mr_out_of_memory() : MR_OK;
    mr_buffer_free(&found);
    return status;
}
