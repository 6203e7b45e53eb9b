/* Turns a snapshot into a reply's text, a piece at a time. One thread has a writer at a time. */
#ifndef MR_ADMIN_WRITER_H
#define MR_ADMIN_WRITER_H

#include "admin/snapshot.h"

/* Zero has nothing to write. */
struct mr_writer {
    struct mr_snapshot snapshot;
    /* The format. It appends about one item's text, and returns false once the text is whole. */
    bool (*step)(struct mr_writer *writer, struct mr_buffer *to);
    size_t section, index; /* how far the format has come */
};

/* Appends the next piece, and frees the writer after the last. False if memory ran out. */
bool mr_writer_fill(struct mr_writer *writer, struct mr_buffer *to);

void mr_writer_free(struct mr_writer *writer);

/* The format of the API: one object, with a member for each part. */
bool mr_writer_json_step(struct mr_writer *writer, struct mr_buffer *to);

#endif
