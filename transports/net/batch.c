/* A failed addition leaves its mark in the buffer, so a whole batch needs one check. */
#include "net/batch.h"

void mr_batch_attach(struct mr_batch *batch, struct mr_payload *payload, struct mr_text bytes)
{
    struct mr_insert insert = {batch->bytes.size, payload, bytes};
    if (!mr_buffer_append(&batch->inserts, &insert, sizeof insert))
        return;
    mr_payload_retain(payload);
    batch->attached += bytes.size;
}

static bool frame_is_empty(const struct mr_batch *batch)
{
    size_t count = mr_buffer_count(&batch->inserts, struct mr_insert);
    if (count == 0)
        return batch->bytes.size == 0;
    const struct mr_insert *last = &mr_buffer_items(&batch->inserts, struct mr_insert)[count - 1];
    return !last->payload && last->offset == batch->bytes.size;
}

void mr_batch_end_frame(struct mr_batch *batch)
{
    struct mr_insert end = {.offset = batch->bytes.size};
    if (!frame_is_empty(batch))
        mr_buffer_append(&batch->inserts, &end, sizeof end);
}

void mr_batch_clear(struct mr_batch *batch)
{
    for (size_t i = 0; i < mr_buffer_count(&batch->inserts, struct mr_insert); i++)
        mr_payload_release(mr_buffer_items(&batch->inserts, struct mr_insert)[i].payload);
    batch->bytes.size = batch->inserts.size = batch->attached = 0;
}

void mr_batch_free(struct mr_batch *batch)
{
    mr_batch_clear(batch);
    mr_buffer_free(&batch->bytes);
    mr_buffer_free(&batch->inserts);
}

bool mr_batch_next(const struct mr_batch *batch, struct mr_batch_cursor *cursor,
                   struct mr_insert *piece)
{
    const struct mr_insert *insert = NULL;
    if (cursor->insert < mr_buffer_count(&batch->inserts, struct mr_insert))
        insert = &mr_buffer_items(&batch->inserts, struct mr_insert)[cursor->insert];

    size_t end = insert ? insert->offset : batch->bytes.size;
    if (cursor->offset < end) {
        struct mr_text copied = {batch->bytes.data + cursor->offset, end - cursor->offset};
        *piece = (struct mr_insert){.offset = cursor->offset, .bytes = copied};
        cursor->offset = end;
        return true;
    }
    if (!insert)
        return false;
    *piece = *insert;
    cursor->insert++;
    return true;
}
