#include "admin/writer.h"

#include "admin/json.h"

enum {
    LEAST_PIECE = 32 << 10
};

bool mr_writer_fill(struct mr_writer *writer, struct mr_buffer *to)
{
    while (writer->step && to->size < LEAST_PIECE && !to->failed)
        if (!writer->step(writer, to))
            mr_writer_free(writer);
    return !to->failed;
}

void mr_writer_free(struct mr_writer *writer)
{
    mr_snapshot_free(&writer->snapshot);
    *writer = (struct mr_writer){0};
}

bool mr_writer_json_step(struct mr_writer *writer, struct mr_buffer *to)
{
    const struct mr_snapshot *snapshot = &writer->snapshot;
    if (writer->section == snapshot->part_count) {
        if (snapshot->is_paged)
            mr_buffer_printf(to, ",\"total\":%zu,\"matched\":%zu", snapshot->total,
                             snapshot->matched);
        mr_buffer_printf(to, "}\n");
        return false;
    }
    const struct mr_snapshot_part *part = &snapshot->parts[writer->section];
    size_t index = writer->index++;
    if (index == 0)
        mr_buffer_printf(to, "%s\"%s\":%s", writer->section ? "," : "{", part->name,
                         part->is_list ? "[" : "");
    if (index < mr_snapshot_count(part)) {
        json_t *item = mr_snapshot_unpack(snapshot, mr_snapshot_items(part)[index], NULL);
        mr_buffer_printf(to, "%s", index ? "," : "");
        to->failed |= !item || !mr_json_append(item, to);
        json_decref(item);
        return true;
    }
    mr_buffer_printf(to, "%s", part->is_list ? "]" : "");
    writer->section++;
    writer->index = 0;
    return true;
}
