/* The slow half of a buffer: growth, by doubling so that appends cost linear time. */
#include "base/buffer.h"

#include <stdarg.h>
#include <stdlib.h>

enum {
    LEAST_CAPACITY = 64,
    READ_SIZE = 64 * 1024
};

static bool fail(struct mr_buffer *buffer)
{
    buffer->failed = true;
    return false;
}

bool mr_buffer_grow(struct mr_buffer *buffer, size_t extra)
{
    if (extra > PTRDIFF_MAX / 2 - buffer->size)
        return fail(buffer);
    size_t needed = buffer->size + extra;
    if (buffer->data && needed <= buffer->capacity)
        return true;

    size_t doubled = buffer->capacity ? buffer->capacity * 2 : LEAST_CAPACITY;
    size_t capacity = needed > doubled ? needed : doubled;
    char *data = realloc(buffer->data, capacity);
    if (!data)
        return fail(buffer);
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void mr_buffer_shrink(struct mr_buffer *buffer)
{
    char *data = buffer->size > 0 ? realloc(buffer->data, buffer->size) : NULL;
    if (!data)
        return;
    buffer->data = data;
    buffer->capacity = buffer->size;
}

void mr_buffer_free(struct mr_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct mr_buffer){0};
}

void mr_buffer_append_file(struct mr_buffer *buffer, FILE *file, size_t most)
{
    while (mr_buffer_reserve(buffer, READ_SIZE) && buffer->size <= most && !feof(file) &&
           !ferror(file))
        buffer->size += fread(buffer->data + buffer->size, 1, READ_SIZE, file);
}

bool mr_buffer_printf(struct mr_buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = size < 0 ? NULL : mr_buffer_reserve(buffer, (size_t)size + 1);
    if (!room)
        return fail(buffer);
    va_start(arguments, format);
    vsnprintf(room, (size_t)size + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)size;
    return true;
}
