#include "admin/json.h"

#include <stdlib.h>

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

json_t *mr_json_name_bytes(const char *shown)
{
    static const struct mr_text mark = {"\uFFFD", sizeof "\uFFFD" - 1};
    struct mr_buffer name = {0};
    for (struct mr_text rest = mr_text_of(shown); rest.size > 0;) {
        const char *digits = mr_text_starts(rest, mark) ? rest.data + mark.size : "";
        bool is_escaped = digits[0] && strchr("89ABCDEF", digits[0]) && digits[1] &&
                          strchr("0123456789ABCDEF", digits[1]);
        char byte = rest.data[0];
        if (is_escaped)
            byte = (char)strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
        mr_buffer_append(&name, &byte, 1);
        rest = mr_text_after(rest, is_escaped ? mark.size + 2 : 1);
    }
    json_t *string =
        name.failed ? NULL : json_stringn_nocheck(name.size ? name.data : "", name.size);
    mr_buffer_free(&name);
    return string;
}

bool mr_json_to_number(const json_t *value, int64_t *out)
{
    if (!json_is_integer(value) && !json_is_boolean(value))
        return false;
    *out = json_is_true(value) ? 1 : json_integer_value(value);
    return true;
}

bool mr_json_append(const json_t *value, struct mr_buffer *to)
{
    return mr_json_dump(value, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15), to);
}

bool mr_json_write(const json_t *value, struct mr_buffer *to)
{
    return mr_json_append(value, to) && mr_buffer_printf(to, "\n");
}
