#include "broker/queue/markers.h"

enum {
    MARKER_COST = 112,
    BATCH = 16, /* charged at a time, which spares most markers an atomic */
    BATCH_COST = BATCH * MARKER_COST
};

static struct mr_key marker_key(int64_t number, struct mr_key key)
{
    return (struct mr_key){number * MR_FIRST_DUE_RANK + key.rank, key.serial};
}

bool mr_markers_add(struct mr_entries *markers, struct mr_memory *memory, int64_t number,
                    struct mr_key key)
{
    if (!mr_entries_insert(markers, &(struct mr_entry){.row.key = marker_key(number, key)}))
        return false;
    if (markers->count % BATCH == 0)
        memory->used += BATCH_COST;
    return true;
}

bool mr_markers_remove(struct mr_entries *markers, struct mr_memory *memory, int64_t number,
                       struct mr_key key)
{
    const struct mr_entry *marker = mr_entries_find(markers, marker_key(number, key));
    if (!marker)
        return false;
    if (markers->count % BATCH == 0)
        mr_memory_refund(memory, BATCH_COST);
    mr_entries_remove(markers, marker);
    return true;
}

struct mr_key mr_markers_from(const struct mr_entries *markers, int64_t number, struct mr_key key)
{
    const struct mr_entry *marker = mr_entries_from(markers, marker_key(number, key));
    if (!marker || marker->row.key.rank / MR_FIRST_DUE_RANK != number)
        return MR_LAST_KEY;
    return (struct mr_key){marker->row.key.rank % MR_FIRST_DUE_RANK, marker->row.key.serial};
}

void mr_markers_free(struct mr_entries *markers, struct mr_memory *memory)
{
    mr_memory_refund(memory, markers->count / BATCH * BATCH_COST);
    mr_entries_free(markers);
}
