/* A settings file in the making: keys, list items and comments, in the order that they print. */
#ifndef MR_CMD_ACTIVEMQ_OUTLINE_H
#define MR_CMD_ACTIVEMQ_OUTLINE_H

#include "base/buffer.h"
#include "base/map.h"

/* Its strings are borrowed. Zero is an empty outline. */
struct mr_outline {
    const char *key;   /* NULL for a list's item or a comment */
    const char *value; /* NULL for a mapping or a list */
    bool is_comment;
    unsigned origins; /* for the caller: of enum mr_origin */
    struct mr_outline *first, *last, *next;
    struct mr_map by_key;
};

/* Each of these takes a NULL parent, and returns NULL for one or if there is no memory. */
struct mr_outline *mr_outline_find(const struct mr_outline *parent, const char *key);
struct mr_outline *mr_outline_open(struct mr_outline *parent, const char *key);
struct mr_outline *mr_outline_append(struct mr_outline *parent, const char *value, bool is_comment);

void mr_outline_print(const struct mr_outline *root, struct mr_buffer *to);
void mr_outline_clear(struct mr_outline *root);

/* The size of a character at the start that a line of YAML or a terminal cannot hold, or 0. */
size_t mr_outline_unprintable_size(const char *text);

#endif
