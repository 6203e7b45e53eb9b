#include "admin/json.h"

json_t *mr_json_name(const char *name)
{
    struct mr_text text = mr_text_of(name);
    if (!name || (mr_text_is_utf8(text) && !strstr(name, "\uFFFD")))
        return mr_json_text(text);

    struct mr_buffer escaped = {0};
    while (text.size > 0) {
        size_t size = mr_text_starts(text, MR_TEXT("\uFFFD")) ? 0 : mr_text_character_size(text);
        if (size)
            mr_buffer_append(&escaped, text.data, size);
        else
            mr_buffer_printf(&escaped, "\uFFFD%02X", (unsigned char)text.data[0]);
        text = mr_text_after(text, size ? size : 1);
    }
    json_t *string = escaped.failed ? NULL : json_stringn_nocheck(escaped.data, escaped.size);
    mr_buffer_free(&escaped);
    return string;
}

bool mr_json_to_number(const json_t *value, int64_t *out)
{
    if (!json_is_integer(value) && !json_is_boolean(value))
        return false;
    *out = json_is_true(value) ? 1 : json_integer_value(value);
    return true;
}

bool mr_json_write(const json_t *value, struct mr_buffer *to)
{
    size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
    return mr_json_dump(value, flags, to) && mr_buffer_printf(to, "\n");
}
