/* Clients' bytes as JSON. Like Jansson's own constructors, these give NULL when memory runs out. */
#ifndef MR_ADMIN_JSON_H
#define MR_ADMIN_JSON_H

#include <jansson.h>

#include "base/buffer.h"

/* NULs and malformed UTF-8 become U+FFFD, so any bytes make a string. Absent text is null. */
json_t *mr_json_text(struct mr_text text);

static inline json_t *mr_json_string(const char *string)
{
    return mr_json_text(mr_text_of(string));
}

/* Reads a whole number, or a truth value as 0 or 1. False if it is neither. */
bool mr_json_to_number(const json_t *value, int64_t *out);

/* Appends the value in ASCII, so that no control character reaches a terminal, and a line end. */
bool mr_json_write(const json_t *value, struct mr_buffer *to);

#endif
