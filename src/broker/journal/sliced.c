#include "broker/journal/sliced.h"

#include <stdlib.h>

enum {
    SLICE_BYTES = 4 << 20
};

static const struct mr_change *changes_of(const struct mr_write *write, size_t *count)
{
    *count = mr_buffer_count(&write->changes, struct mr_change);
    return mr_buffer_items(&write->changes, struct mr_change);
}

/* Neighbours that share a payload store it once. */
static size_t new_bytes(const struct mr_change *changes, size_t i)
{
    if (changes[i].kind != MR_CHANGE_ADD || (i > 0 && changes[i - 1].kind == MR_CHANGE_ADD &&
                                             changes[i - 1].row.payload == changes[i].row.payload))
        return 0;
    return mr_payload_size(changes[i].row.payload);
}

/* Where a slice of the first phase ends. */
static size_t end_of_slice(const struct mr_write *write, size_t first)
{
    size_t count, end = first;
    const struct mr_change *changes = changes_of(write, &count);
    for (size_t bytes = 0; end < count && end - first < MR_SLICE_ROWS; end++) {
        size_t more = new_bytes(changes, end);
        if (more > 0 && bytes >= SLICE_BYTES)
            break;
        bytes += more;
    }
    return end;
}

/* Slices cost commits of their own, so a write that would make only two stays whole. */
static bool has_many_slices(const struct mr_write *write)
{
    size_t count = mr_buffer_count(&write->changes, struct mr_change);
    return count > 2 && (count > MR_SLICE_ROWS || write->bytes > SLICE_BYTES) &&
           end_of_slice(write, end_of_slice(write, 0)) < count;
}

/* The first change from `i` on that adds a body in parts, or else `end`. */
static size_t next_in_parts(const struct mr_write *write, size_t i, size_t end)
{
    const struct mr_change *changes = mr_buffer_items(&write->changes, struct mr_change);
    while (i < end &&
           !(changes[i].kind == MR_CHANGE_ADD && mr_is_stored_in_parts(changes[i].row.payload)))
        i++;
    return i;
}

bool mr_sliced_is_needed(const struct mr_write *write)
{
    size_t count = mr_buffer_count(&write->changes, struct mr_change);
    return write->may_slice && (has_many_slices(write) || (write->bytes > MR_HUGE_SIZE &&
                                                           next_in_parts(write, 0, count) < count));
}

mr_status mr_sliced_upload(const struct mr_sliced *sliced, struct mr_store *store, bool *was_ready)
{
    *was_ready = true;
    if (sliced->phase != MR_SLICED_STAGING)
        return MR_OK;
    size_t count, end = end_of_slice(sliced->write, sliced->next);
    const struct mr_change *changes = changes_of(sliced->write, &count);
    mr_status status = MR_OK;
    for (size_t i = sliced->next;
         status == MR_OK && *was_ready && (i = next_in_parts(sliced->write, i, end)) < end; i++)
        status = store->ops->upload(store, changes[i].row.payload, was_ready);
    return status;
}

void mr_sliced_cancel_uploads(const struct mr_write *write, struct mr_store *store)
{
    size_t count;
    const struct mr_change *changes = changes_of(write, &count);
    for (size_t i = 0; (i = next_in_parts(write, i, count)) < count; i++)
        store->ops->cancel_upload(store, changes[i].row.payload);
}

struct mr_sliced *mr_sliced_create(struct mr_write *write, struct mr_sequence *sequence)
{
    struct mr_sliced *sliced = calloc(1, sizeof *sliced);
    if (!sliced)
        return NULL;
    mr_list_init(&sliced->node);
    sliced->write = write;
    sliced->is_for_body = !has_many_slices(write);
    /* Acknowledgements outside a transaction stand each on its own. */
    if (write->must_commit && write->bytes == 0)
        sliced->phase = MR_SLICED_APPLYING;
    else
        sliced->stage = (struct mr_stored_queue){.id = mr_sequence_take(sequence, 1),
                                                 .destination = MR_STAGE_OPEN};
    return sliced;
}

static void clear_slice(struct mr_sliced *sliced)
{
    for (int i = 0; i < MR_STAGE_LISTS; i++) {
        mr_payload_release(sliced->lists[i]);
        sliced->lists[i] = NULL;
    }
    mr_buffer_free(&sliced->slice.changes);
    sliced->slice.id_hash = 0;
}

void mr_sliced_free(struct mr_sliced *sliced)
{
    mr_list_remove(&sliced->node);
    clear_slice(sliced);
    mr_buffer_free(&sliced->rest.changes);
    mr_buffer_free(&sliced->void_rows);
    free(sliced);
}

static void append(struct mr_buffer *changes, struct mr_change change)
{
    mr_buffer_append(changes, &change, sizeof change);
}

static void change_stage(struct mr_sliced *sliced, struct mr_buffer *to, enum mr_change_kind kind)
{
    if (sliced->stage.id)
        append(to, (struct mr_change){kind, sliced->stage.id, .definition = &sliced->stage});
}

static void add_list(struct mr_sliced *sliced, enum mr_stage_list rank, struct mr_buffer *list)
{
    struct mr_buffer *slice = &sliced->slice.changes;
    if (list->size > 0 || list->failed) {
        sliced->lists[rank] = mr_stage_list_payload(list);
        slice->failed |= !sliced->lists[rank];
        append(slice,
               (struct mr_change){MR_CHANGE_ADD, sliced->stage.id,
                                  .row = {{rank, (int64_t)sliced->next}, sliced->lists[rank]}});
    }
    mr_buffer_free(list);
}

static void cut_for_stage(struct mr_sliced *sliced)
{
    size_t count;
    const struct mr_change *changes = changes_of(sliced->write, &count);
    struct mr_buffer *slice = &sliced->slice.changes, added = {0}, to_remove = {0};
    sliced->end = end_of_slice(sliced->write, sliced->next);
    bool decides = sliced->end == count;
    sliced->stage.destination = decides ? MR_STAGE_DECIDED : MR_STAGE_OPEN;
    sliced->slice.id_hash = decides ? sliced->write->id_hash : 0;
    if (sliced->next == 0 || decides)
        change_stage(sliced, slice, MR_CHANGE_DEFINE);
    for (size_t i = sliced->next; i < sliced->end; i++) {
        if (changes[i].kind == MR_CHANGE_ADD) {
            append(slice, changes[i]);
            mr_stage_list_row(&added, changes[i].queue, changes[i].row.key);
        } else if (changes[i].kind == MR_CHANGE_REMOVE) {
            mr_stage_list_row(&to_remove, changes[i].queue, changes[i].old_key);
        }
    }
    add_list(sliced, MR_STAGE_ADDED, &added);
    add_list(sliced, MR_STAGE_TO_REMOVE, &to_remove);
    /* Should the write be refused, it must not then run out of memory. */
    if (sliced->next == 0 && !sliced->write->must_commit &&
        !mr_buffer_reserve(&sliced->void_rows, count * sizeof(struct mr_row_name)))
        slice->failed = true;
}

/* Takes up to `most` of the changes that are not additions, and ends with the stage's drop. */
static void cut_others(struct mr_sliced *sliced, struct mr_buffer *to, size_t first, size_t most)
{
    size_t count, taken = 0, i = first;
    const struct mr_change *changes = changes_of(sliced->write, &count);
    for (; i < count && taken < most; i++) {
        if (changes[i].kind != MR_CHANGE_ADD) {
            append(to, changes[i]);
            taken++;
        }
    }
    sliced->end = i;
    if (i == count)
        change_stage(sliced, to, MR_CHANGE_DROP);
}

static void cut_undoing(struct mr_sliced *sliced, struct mr_buffer *to, size_t most)
{
    const struct mr_row_name *names = mr_buffer_items(&sliced->void_rows, struct mr_row_name);
    size_t count = mr_buffer_count(&sliced->void_rows, struct mr_row_name), i = sliced->next;
    for (; i < count && i - sliced->next < most; i++)
        append(to, (struct mr_change){MR_CHANGE_REMOVE, names[i].queue, .old_key = names[i].key});
    sliced->end = i;
    if (i == count)
        change_stage(sliced, to, MR_CHANGE_DROP);
}

bool mr_sliced_cut(struct mr_sliced *sliced)
{
    clear_slice(sliced);
    if (sliced->phase == MR_SLICED_STAGING)
        cut_for_stage(sliced);
    else if (sliced->phase == MR_SLICED_APPLYING)
        cut_others(sliced, &sliced->slice.changes, sliced->next, MR_SLICE_ROWS);
    else if (sliced->phase == MR_SLICED_UNDOING)
        cut_undoing(sliced, &sliced->slice.changes, MR_SLICE_ROWS);
    return !sliced->slice.changes.failed;
}

bool mr_sliced_advance(struct mr_sliced *sliced)
{
    sliced->next = sliced->end;
    if (sliced->phase == MR_SLICED_UNDOING)
        return sliced->next == mr_buffer_count(&sliced->void_rows, struct mr_row_name);
    if (sliced->phase == MR_SLICED_SETTLING)
        return !sliced->write->settle || !sliced->write->settle(sliced->write);
    if (sliced->next == mr_buffer_count(&sliced->write->changes, struct mr_change)) {
        sliced->phase =
            sliced->phase == MR_SLICED_STAGING ? MR_SLICED_APPLYING : MR_SLICED_SETTLING;
        sliced->next = 0;
    }
    return false;
}

bool mr_sliced_can_refuse(const struct mr_sliced *sliced)
{
    return sliced->phase == MR_SLICED_STAGING && !sliced->write->must_commit;
}

bool mr_sliced_refuse(struct mr_sliced *sliced)
{
    size_t count, staged = sliced->next;
    const struct mr_change *changes = changes_of(sliced->write, &count);
    for (size_t i = 0; i < staged; i++) {
        struct mr_row_name name = {changes[i].queue, changes[i].row.key};
        if (changes[i].kind == MR_CHANGE_ADD)
            mr_buffer_append(&sliced->void_rows, &name, sizeof name);
    }
    mr_row_names_sort(&sliced->void_rows);
    sliced->write = NULL;
    sliced->phase = MR_SLICED_UNDOING;
    sliced->next = 0;
    return staged > 0;
}

/* A transaction that is decided has succeeded, whenever its removals may reach the store. */
static void answer_rest(struct mr_write *rest, mr_status status)
{
    struct mr_write *write = mr_container_of(rest, struct mr_sliced, rest)->write;
    if (write && write->answer)
        write->answer(write, write->must_commit || status == MR_EUNKNOWN ? status : MR_OK);
}

static void finish_rest(struct mr_write *rest, bool committed)
{
    struct mr_sliced *sliced = mr_container_of(rest, struct mr_sliced, rest);
    if (sliced->write)
        sliced->write->finish(sliced->write, committed);
    mr_sliced_free(sliced);
}

struct mr_write *mr_sliced_unslice(struct mr_sliced *sliced)
{
    struct mr_write *rest = &sliced->rest;
    if (sliced->phase == MR_SLICED_UNDOING) {
        cut_undoing(sliced, &rest->changes, SIZE_MAX);
    } else if (sliced->phase == MR_SLICED_APPLYING) {
        cut_others(sliced, &rest->changes, sliced->next, SIZE_MAX);
    } else {
        size_t count;
        const struct mr_change *changes = changes_of(sliced->write, &count);
        for (size_t i = sliced->next; i < count; i++)
            if (changes[i].kind == MR_CHANGE_ADD)
                append(&rest->changes, changes[i]);
        cut_others(sliced, &rest->changes, 0, SIZE_MAX);
    }
    if (rest->changes.failed) {
        mr_buffer_free(&rest->changes);
        return NULL;
    }
    sliced->phase = MR_SLICED_UNSLICED;
    rest->must_commit = true;
    rest->bytes = sliced->write ? sliced->write->bytes : 0;
    rest->number = sliced->write ? sliced->write->number : 0;
    rest->answer = answer_rest;
    rest->finish = finish_rest;
    return rest;
}
