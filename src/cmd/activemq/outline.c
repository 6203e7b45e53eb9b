/* libyaml's emitter writes no comments, and they are half of what a conversion has to say. */
#include "cmd/activemq/outline.h"

#include <stdlib.h>

#include "settings/table.h"

struct mr_outline *mr_outline_find(const struct mr_outline *parent, const char *key)
{
    return parent ? mr_map_get(&parent->by_key, mr_text_of(key)) : NULL;
}

struct mr_outline *mr_outline_append(struct mr_outline *parent, const char *value, bool is_comment)
{
    struct mr_outline *item = parent ? calloc(1, sizeof *item) : NULL;
    if (!item)
        return NULL;
    item->value = value;
    item->is_comment = is_comment;
    *(parent->last ? &parent->last->next : &parent->first) = item;
    parent->last = item;
    return item;
}

struct mr_outline *mr_outline_open(struct mr_outline *parent, const char *key)
{
    struct mr_outline *item = mr_outline_find(parent, key);
    if (item || !(item = mr_outline_append(parent, NULL, false)))
        return item;
    item->key = key;
    return mr_map_put(&parent->by_key, mr_text_of(key), item) ? item : NULL;
}

void mr_outline_clear(struct mr_outline *root)
{
    for (struct mr_outline *item = root->first, *next; item; item = next) {
        next = item->next;
        mr_outline_clear(item);
        free(item);
    }
    mr_map_free(&root->by_key);
    *root = (struct mr_outline){0};
}

size_t mr_outline_unprintable_size(const char *text)
{
    struct mr_text rest = {text, strnlen(text, 4)};
    uint32_t character = (unsigned char)*text;
    size_t size = character < 0x80 ? 1 : mr_text_decode(rest, &character);
    if (size == 0)
        return 1;
    bool is_control = character < ' ' || (character >= 0x7F && character < 0xA0);
    bool is_line_end = character == 0x2028 || character == 0x2029;
    bool is_special = character == 0xFEFF || character == 0xFFFE || character == 0xFFFF;
    return is_control || is_line_end || is_special ? size : 0;
}

static void print_items(const struct mr_outline *parent, int indent, struct mr_buffer *to)
{
    for (const struct mr_outline *item = parent->first; item; item = item->next) {
        mr_buffer_printf(to, "%s%*s", indent == 0 && item->first ? "\n" : "", indent, "");
        if (item->is_comment) {
            mr_buffer_printf(to, "#%s\n", item->value);
            continue;
        }
        if (item->key)
            mr_setting_print_text(to, mr_text_of(item->key));
        mr_buffer_printf(to, "%s%s", item->key ? ":" : "-", item->value ? " " : "");
        if (item->value)
            mr_setting_print_text(to, mr_text_of(item->value));
        mr_buffer_printf(to, "\n");
        print_items(item, indent + 2, to);
        if (indent == 0 && item->first && item->next && !item->next->first)
            mr_buffer_printf(to, "\n");
    }
}

void mr_outline_print(const struct mr_outline *root, struct mr_buffer *to)
{
    print_items(root, 0, to);
}
