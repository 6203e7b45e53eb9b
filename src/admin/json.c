/* Jansson refuses text that is not UTF-8, and one bad header must not hide a whole report. */
#include "admin/json.h"

json_t *mr_json_text(struct mr_text text)
{
    if (!text.data)
        return json_null();
    if (mr_text_is_utf8(text) && !memchr(text.data, '\0', text.size))
        return json_stringn_nocheck(text.data, text.size);

    struct mr_buffer mended = {0};
    while (text.size > 0) {
        size_t size = text.data[0] ? mr_text_character_size(text) : 0;
        struct mr_text character = size ? (struct mr_text){text.data, size} : MR_TEXT("\uFFFD");
        mr_buffer_append(&mended, character.data, character.size);
        text = mr_text_after(text, size ? size : 1);
    }
    json_t *string = mended.failed ? NULL : json_stringn_nocheck(mended.data, mended.size);
    mr_buffer_free(&mended);
    return string;
}

bool mr_json_to_number(const json_t *value, int64_t *out)
{
    if (!json_is_integer(value) && !json_is_boolean(value))
        return false;
    *out = json_is_true(value) ? 1 : json_integer_value(value);
    return true;
}

static int append(const char *bytes, size_t size, void *to)
{
    return mr_buffer_append(to, bytes, size) ? 0 : -1;
}

bool mr_json_write(const json_t *value, struct mr_buffer *to)
{
    size_t flags = JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
    return json_dump_callback(value, append, to, flags) == 0 && mr_buffer_printf(to, "\n");
}
