/* Jansson refuses text that is not UTF-8, and one bad header must not hide a whole report. */
#include "base/json.h"

#include "base/error.h"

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

mr_status mr_json_read(struct mr_text text, json_t **out)
{
    json_error_t error;
    *out = json_loadb(text.data ? text.data : "", text.size, JSON_REJECT_DUPLICATES, &error);
    if (*out)
        return MR_OK;
    return json_error_code(&error) == json_error_out_of_memory
               ? mr_out_of_memory()
               : mr_fail(MR_EINVAL, "the body is not JSON: %s", error.text);
}

static int append(const char *bytes, size_t size, void *to)
{
    return mr_buffer_append(to, bytes, size) ? 0 : -1;
}

bool mr_json_dump(const json_t *value, size_t flags, struct mr_buffer *to)
{
    to->failed |= json_dump_callback(value, append, to, flags) != 0;
    return !to->failed;
}
