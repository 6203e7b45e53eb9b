#include "message/name.h"

#include "base/error.h"
#include "base/pattern.h"

#define PREFIX(literal)                                                                            \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

/* By scope, and then queue before topic. */
static const struct mr_text prefixes[][2] = {
    [MR_SCOPE_PUBLIC] = {PREFIX("/queue/"), PREFIX("/topic/")},
    [MR_SCOPE_OWN_TEMPORARY] = {PREFIX("/temp-queue/"), PREFIX("/temp-topic/")},
    [MR_SCOPE_REMOTE_TEMPORARY] = {PREFIX("/remote-temp-queue/"), PREFIX("/remote-temp-topic/")},
};

struct mr_text mr_name_prefix(enum mr_scope scope, bool topic)
{
    return prefixes[scope][topic];
}

bool mr_name_split(struct mr_text text, struct mr_name *out)
{
    /* Unrolled over a constant table, this compiles to word compares. */
#pragma GCC unroll 3
    for (enum mr_scope scope = MR_SCOPE_PUBLIC; scope <= MR_SCOPE_REMOTE_TEMPORARY; scope++) {
#pragma GCC unroll 2
        for (int topic = 0; topic < 2; topic++) {
            struct mr_text prefix = prefixes[scope][topic];
            if (mr_text_starts(text, prefix)) {
                *out = (struct mr_name){.whole = text,
                                        .path = mr_text_after(text, prefix.size),
                                        .scope = scope,
                                        .topic = topic};
                return true;
            }
        }
    }
    return false;
}

mr_status mr_name_parse(struct mr_text text, size_t max_length, struct mr_name *out)
{
    struct mr_name name;
    if (!mr_name_split(text, &name))
        return mr_fail(MR_EINVAL,
                       "destination '%.*s' must start with /queue/, /topic/, /temp-queue/ or "
                       "/temp-topic/",
                       MR_TEXT_ARGS(text));
    if (name.path.size == 0)
        return mr_fail(MR_EINVAL, "destination '%.*s' has no name", MR_TEXT_ARGS(text));
    if (name.path.size > max_length)
        return mr_fail(MR_ELIMIT, "a destination name of %zu bytes is past maxNameLength (%zu)",
                       name.path.size, max_length);

    for (size_t i = 0; i < name.path.size; i++) {
        unsigned char byte = (unsigned char)name.path.data[i];
        if (byte < ' ' || byte == 0x7F)
            return mr_fail(MR_EINVAL, "a destination name may not hold control characters");
    }
    if (!mr_text_is_utf8(name.path))
        return mr_fail(MR_EINVAL, "a destination name must be valid UTF-8");

    name.wildcard = name.scope == MR_SCOPE_PUBLIC && mr_pattern_has_wildcard(name.path);
    *out = name;
    return MR_OK;
}

struct mr_text mr_name_own(struct mr_text remote)
{
    struct mr_name name;
    if (!mr_name_split(remote, &name) || name.scope != MR_SCOPE_REMOTE_TEMPORARY)
        return remote;
    struct mr_text prefix = prefixes[MR_SCOPE_OWN_TEMPORARY][name.topic];
    const char *own = memmem(remote.data, remote.size, prefix.data, prefix.size);
    return own ? mr_text_after(remote, (size_t)(own - remote.data)) : remote;
}
