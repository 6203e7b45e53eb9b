/* The items of the two lists that say where else a message goes: forwardTo and virtualTopics. */
#include "base/error.h"
#include "base/pattern.h"
#include "settings/table.h"

#define WHERE MR_TEXT(" where ")

static bool is_at_where(struct mr_text text, size_t place)
{
    return text.size - place >= WHERE.size &&
           mr_text_equal_any_case((struct mr_text){text.data + place, WHERE.size}, WHERE);
}

/* A selector may have commas too, but only in quotes or parentheses. */
static size_t end_of_selector(struct mr_text text, size_t place)
{
    char quote = '\0';
    for (int depth = 0; place < text.size; place++) {
        char c = text.data[place];
        if (c == quote)
            quote = '\0';
        else if (!quote && (c == '\'' || c == '"'))
            quote = c;
        else if (!quote && c == ',' && depth <= 0)
            break;
        else if (!quote)
            depth += (c == '(') - (c == ')');
    }
    return place;
}

bool mr_forward_item_next(struct mr_text *list, struct mr_forward_item *out)
{
    struct mr_text text = *list;
    if (!text.data)
        return false;
    size_t end = 0;
    while (end < text.size && text.data[end] != ',' && !is_at_where(text, end))
        end++;
    *out = (struct mr_forward_item){.id = mr_text_trim((struct mr_text){text.data, end})};
    if (is_at_where(text, end)) {
        size_t start = end + WHERE.size;
        end = end_of_selector(text, start);
        out->selector = (struct mr_text){text.data + start, end - start};
    }
    out->whole = (struct mr_text){text.data, end};
    *list = end < text.size ? mr_text_after(text, end + 1) : (struct mr_text){0};
    return true;
}

mr_status mr_setting_append_forward(struct mr_buffer *to, struct mr_text text)
{
    struct mr_forward_item item = {0};
    size_t start = to->size;
    mr_forward_item_next(&text, &item);
    mr_status status = mr_setting_append_pattern(to, item.id);
    if (status != MR_OK)
        return status;
    if (mr_pattern_has_wildcard(mr_text_after(mr_buffer_text(to), start)))
        return mr_fail(MR_EINVAL, "forwardTo takes names, and '%.*s' has a wildcard",
                       MR_TEXT_ARGS(item.id));
    if (item.selector.data)
        mr_buffer_printf(to, " where %.*s", (int)item.selector.size, item.selector.data);
    return MR_OK;
}

bool mr_virtual_topic_form(struct mr_text item, struct mr_text *prefix, struct mr_text *topics)
{
    const char *open = memmem(item.data, item.size, ".(", 2);
    if (!open || open == item.data || item.data[item.size - 1] != ')')
        return false;
    *prefix = (struct mr_text){item.data, (size_t)(open - item.data)};
    *topics = (struct mr_text){open + 2, item.size - prefix->size - 3};
    return topics->size > 0;
}

mr_status mr_setting_append_virtual_topic(struct mr_buffer *to, struct mr_text item)
{
    struct mr_text prefix, topics;
    if (!mr_virtual_topic_form(item, &prefix, &topics) || memchr(prefix.data, '/', prefix.size))
        return mr_fail(MR_EINVAL,
                       "an item of virtualTopics is a queue's pattern that ends with the topic's "
                       "in parentheses, like Consumer.*.(VirtualTopic.>), and not '%.*s'",
                       MR_TEXT_ARGS(item));
    struct mr_buffer whole = {0}, checked = {0};
    mr_status status = mr_buffer_printf(&whole, "queue.%.*s.%.*s", (int)prefix.size, prefix.data,
                                        (int)topics.size, topics.data)
                           ? mr_setting_append_pattern(&checked, mr_buffer_text(&whole))
                           : mr_out_of_memory();
    mr_buffer_free(&checked);
    mr_buffer_free(&whole);
    mr_buffer_append(to, item.data, item.size);
    return status;
}
