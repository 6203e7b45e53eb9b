#include "admin/json.h"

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
