/* Growable bytes, which also serve as an array of any one type. Zero is an empty buffer. */
#ifndef MR_BASE_BUFFER_H
#define MR_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/prefetch.h"
#include "base/text.h"

struct mr_buffer {
    char *data;
    size_t size, capacity;
    bool failed; /* an allocation failed; stays set, so many appends need one check */
};

#define mr_buffer_items(buffer, type) ((type *)(void *)(buffer)->data)
#define mr_buffer_count(buffer, type) ((buffer)->size / sizeof(type))

__attribute__((cold)) bool mr_buffer_grow(struct mr_buffer *buffer, size_t extra);

/* Gives back the room beyond the contents, if there are any. */
void mr_buffer_shrink(struct mr_buffer *buffer);

/* Frees the bytes and leaves an empty buffer. */
void mr_buffer_free(struct mr_buffer *buffer);

/* Returns room for `extra` bytes past the end, without counting them yet, or NULL. */
static inline char *mr_buffer_reserve(struct mr_buffer *buffer, size_t extra)
{
    if ((!buffer->data || buffer->capacity - buffer->size < extra) &&
        !mr_buffer_grow(buffer, extra))
        return NULL;
    return buffer->data + buffer->size;
}

static inline bool mr_buffer_append(struct mr_buffer *buffer, const void *bytes, size_t size)
{
    char *room = mr_buffer_reserve(buffer, size);
    if (!room)
        return false;
    if (size)
        memcpy(room, bytes, size);
    buffer->size += size;
    return true;
}

/* For a buffer that another thread empties: asks for `size` bytes that a later append will fill. */
static inline void mr_buffer_prefetch_room(const struct mr_buffer *buffer, size_t size)
{
    size_t ahead = buffer->size + (size_t)4 * MR_CACHE_LINE;
    for (size_t at = 0; at < size && ahead + at < buffer->capacity; at += MR_CACHE_LINE)
        mr_prefetch_to_write(buffer->data + ahead + at);
}

static inline struct mr_text mr_buffer_text(const struct mr_buffer *buffer)
{
    return (struct mr_text){buffer->data, buffer->size};
}

/* Appends formatted text, and keeps a NUL after it that `size` does not count. */
bool mr_buffer_printf(struct mr_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Appends the rest of the file, or stops once past `most` bytes. Check `failed` and ferror. */
void mr_buffer_append_file(struct mr_buffer *buffer, FILE *file, size_t most);

#endif
