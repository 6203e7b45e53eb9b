/* JSON as the API and the command read and write it. */
#ifndef MR_ADMIN_JSON_H
#define MR_ADMIN_JSON_H

#include "base/json.h"

/*
 * For a name that a client chose. Each malformed byte becomes U+FFFD and its two hex digits, as do
 * the bytes of U+FFFD itself, so different names stay different.
 */
json_t *mr_json_name(const char *name);

/* The reverse. The string that it makes may not be UTF-8, and so must not be written as JSON. */
json_t *mr_json_name_bytes(const char *shown);

/* Reads a whole number, or a truth value as 0 or 1. False if it is neither. */
bool mr_json_to_number(const json_t *value, int64_t *out);

/* Appends the value in ASCII, so that no control character reaches a terminal. */
bool mr_json_append(const json_t *value, struct mr_buffer *to);

/* The same, with a line end. */
bool mr_json_write(const json_t *value, struct mr_buffer *to);

#endif
