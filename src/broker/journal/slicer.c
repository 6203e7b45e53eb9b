#include "broker/journal/slicer.h"

#include "broker/journal/sliced.h"

enum subject {
    OWNER,
    QUEUE, /* a purge waits, or it would leave rows behind */
    ROWS   /* of a queue: later changes may name the same rows */
};

static uint64_t key_of(enum subject subject, uint64_t number)
{
    return number << 2 | subject;
}

void mr_slicer_init(struct mr_slicer *slicer, struct mr_sequence *sequence)
{
    slicer->sequence = sequence;
    mr_list_init(&slicer->running);
    mr_list_init(&slicer->unsliced);
    mr_list_init(&slicer->waiting);
}

static void hold_key(struct mr_slicer *slicer, enum subject subject, uint64_t number)
{
    slicer->holds_all |= !mr_idmap_put(&slicer->held, key_of(subject, number), slicer);
}

/* Nobody can name a row that is being removed, or one that a refusable write adds. */
static void hold(struct mr_slicer *slicer, const struct mr_write *write)
{
    if (write->owner)
        hold_key(slicer, OWNER, (uintptr_t)write->owner);
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++) {
        enum mr_change_kind kind = changes[i].kind;
        if (i > 0 && kind == changes[i - 1].kind && changes[i].queue == changes[i - 1].queue)
            continue;
        hold_key(slicer, QUEUE, (uint64_t)changes[i].queue);
        if (kind == MR_CHANGE_UPDATE || kind == MR_CHANGE_DELIVERED ||
            (kind == MR_CHANGE_ADD && write->must_commit))
            hold_key(slicer, ROWS, (uint64_t)changes[i].queue);
        slicer->purge_waits |= kind == MR_CHANGE_PURGE;
    }
}

static bool is_held(const struct mr_slicer *slicer, enum subject subject, uint64_t number)
{
    return mr_idmap_get(&slicer->held, key_of(subject, number));
}

/* A drop waits for nothing, since later changes to a dropped queue do nothing. */
static bool must_wait(const struct mr_slicer *slicer, const struct mr_write *write)
{
    if (slicer->holds_all || (write->owner && is_held(slicer, OWNER, (uintptr_t)write->owner)))
        return true;
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    for (size_t i = 0; i < mr_buffer_count(&write->changes, struct mr_change); i++) {
        enum mr_change_kind kind = changes[i].kind;
        if (kind != MR_CHANGE_ADD && kind != MR_CHANGE_DEFINE && kind != MR_CHANGE_DROP &&
            is_held(slicer, kind == MR_CHANGE_PURGE ? QUEUE : ROWS, (uint64_t)changes[i].queue))
            return true;
    }
    return false;
}

/* The changes of a write that only counts deliveries, and that no request waits for; or else 0. */
static size_t count_deferrable(const struct mr_write *write)
{
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    size_t count = mr_buffer_count(&write->changes, struct mr_change);
    for (size_t i = 0; i < count; i++)
        if (changes[i].kind != MR_CHANGE_DELIVERED &&
            (changes[i].kind != MR_CHANGE_UPDATE || !write->unhurried))
            return 0;
    return count;
}

void mr_slicer_admit(struct mr_slicer *slicer, struct mr_list *writes)
{
    size_t deferrable = 0;
    mr_list_each (write, writes, struct mr_write, node) {
        bool waits = mr_slicer_is_busy(slicer) && must_wait(slicer, write);
        size_t count = waits ? 0 : count_deferrable(write);
        if (count > 0 && deferrable >= MR_SLICE_ROWS)
            waits = slicer->awaits_turn = true;
        deferrable += count;
        /* Without memory, a large write stays whole. */
        struct mr_sliced *sliced =
            !waits && mr_sliced_is_needed(write) ? mr_sliced_create(write, slicer->sequence) : NULL;
        if (!waits && !sliced)
            continue;
        mr_list_remove(&write->node);
        hold(slicer, write);
        if (sliced) {
            mr_list_append(&slicer->running, &sliced->node);
            *(sliced->is_for_body ? &slicer->huge_bytes : &slicer->bytes) += write->bytes;
        } else {
            mr_list_append(&slicer->waiting, &write->node);
        }
    }
}

struct mr_sliced *mr_slicer_next(struct mr_slicer *slicer)
{
    struct mr_sliced *sliced = mr_list_first(&slicer->running, struct mr_sliced, node);
    if (!sliced)
        return NULL;
    mr_list_remove(&sliced->node);
    mr_list_append(&slicer->running, &sliced->node);
    return sliced;
}

void mr_slicer_release(struct mr_slicer *slicer, struct mr_list *writes)
{
    mr_idmap_free(&slicer->held);
    slicer->held = (struct mr_idmap){0};
    slicer->holds_all = slicer->purge_waits = slicer->awaits_turn = false;
    size_t bytes = 0, huge_bytes = 0;
    mr_list_each (sliced, &slicer->running, struct mr_sliced, node) {
        if (sliced->write) {
            hold(slicer, sliced->write);
            *(sliced->is_for_body ? &huge_bytes : &bytes) += sliced->write->bytes;
        }
    }
    slicer->bytes = bytes;
    slicer->huge_bytes = huge_bytes;

    struct mr_list waiting;
    mr_list_init(&waiting);
    mr_list_take_all(&waiting, &slicer->waiting);
    mr_slicer_admit(slicer, &waiting);
    mr_list_take_all(writes, &waiting);
}

size_t mr_slicer_filter(struct mr_slicer *slicer, int64_t queue, struct mr_row *rows, size_t count)
{
    struct mr_list *lists[] = {&slicer->running, &slicer->unsliced};
    for (size_t i = 0; i < sizeof lists / sizeof(struct mr_list *); i++)
        mr_list_each (sliced, lists[i], struct mr_sliced, node)
            count = mr_row_names_filter(&sliced->void_rows, queue, rows, count);
    return count;
}
