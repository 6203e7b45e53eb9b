/* Clients' bytes as JSON. Like Jansson's own constructors, these give NULL when memory runs out. */
#ifndef MR_BASE_JSON_H
#define MR_BASE_JSON_H

#include <jansson.h>
#include <millrace/status.h>

#include "base/buffer.h"

/* NULs and malformed UTF-8 become U+FFFD, so any bytes make a string. Absent text is null. */
json_t *mr_json_text(struct mr_text text);

static inline json_t *mr_json_string(const char *string)
{
    return mr_json_text(mr_text_of(string));
}

/* Absent if the value is NULL or no string. */
static inline struct mr_text mr_json_text_of(const json_t *value)
{
    return (struct mr_text){json_string_value(value), json_string_length(value)};
}

/* Reads a message's body, which must be an object or an array with no repeated member. */
mr_status mr_json_read(struct mr_text text, json_t **out);

/* Appends the value, with Jansson's flags. False if memory ran out. */
bool mr_json_dump(const json_t *value, size_t flags, struct mr_buffer *to);

#endif
