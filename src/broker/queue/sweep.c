#include "broker/queue/sweep.h"

#include "broker/queue/owner_index.h"
#include "broker/queue/parking.h"

enum {
    INDEXED_AT_ONCE = 128
};

enum mr_sweep mr_sweep_locked(struct mr_destination *queue, int *budget)
{
    for (int swept = 1; mr_sweep_is_in_use_locked(queue); swept++) {
        const struct mr_entry *entry = mr_entries_from(&queue->ready.resident, queue->frontier);
        bool has_parked = mr_destination_has_parked_locked(queue);
        bool indexes = queue->owner_index.is_in_use;
        bool is_wanted = entry && has_parked && mr_parking_unpark_for_locked(queue, entry);
        if (!entry || (entry->pending && (is_wanted || indexes)))
            break;
        queue->frontier = mr_key_next(entry->row.key);
        if (has_parked)
            mr_bindings_note_cursor_locked(queue, queue->frontier);
        if (indexes)
            mr_owner_index_add_locked(queue, entry);
        if (--*budget <= 0)
            return MR_SWEEP_CUT_SHORT;
        if (is_wanted || (indexes && swept == INDEXED_AT_ONCE))
            return MR_SWEEP_PAUSED;
    }
    return MR_SWEEP_ENDED;
}
