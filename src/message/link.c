#include "message/link.h"

#include <stdlib.h>

#include "settings/settings.h"

struct mr_retry_override mr_retry_override_of(int64_t limit, int64_t delay)
{
    return (struct mr_retry_override){limit != MR_INHERITED, delay != MR_INHERITED, limit, delay};
}

struct mr_subscribe_options *mr_subscribe_options_copy(const struct mr_subscribe_options *given)
{
    struct mr_subscribe_options options = *given;
    const char **strings[] = {&options.destination, &options.selector, &options.durable_name,
                              &options.label};
    size_t size = sizeof options, count = sizeof strings / sizeof *strings;
    for (size_t i = 0; i < count; i++)
        size += mr_text_of(*strings[i]).size + 1;
    struct mr_subscribe_options *copy = malloc(size);
    if (!copy)
        return NULL;

    char *next = (char *)(copy + 1);
    for (size_t i = 0; i < count; i++) {
        struct mr_text text = mr_text_of(*strings[i]);
        if (text.data)
            *strings[i] = memcpy(next, text.data, text.size + 1);
        next += text.size + 1;
    }
    *copy = options;
    return copy;
}
