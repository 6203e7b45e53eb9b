/* What a name means, and who may use it. */
#include "base/pattern.h"
#include "broker/registry/registry.h"

/* Takes the prefix off the path. A * in the prefix stands for any segment but a wildcard. */
static bool take_prefix(struct mr_text prefix, struct mr_text *path)
{
    for (struct mr_text wanted, given; mr_text_split(&prefix, '.', &wanted);)
        if (!mr_text_split(path, '.', &given) || mr_pattern_has_wildcard(given) ||
            !mr_pattern_covers(wanted, given))
            return false;
    return path->size > 0;
}

bool mr_virtual_topic_of(const struct mr_shared *shared, const struct mr_name *queue,
                         struct mr_text *path)
{
    if (queue->topic || queue->scope != MR_SCOPE_PUBLIC)
        return false;
    struct mr_text forms = mr_text_of(shared->options.virtual_topics);
    for (struct mr_text form, prefix, topics; mr_text_split(&forms, ',', &form);) {
        *path = queue->path;
        if (mr_virtual_topic_form(form, &prefix, &topics) && take_prefix(prefix, path) &&
            mr_pattern_covers(topics, *path))
            return true;
    }
    return false;
}

mr_status mr_names_parse(const struct mr_sink *sink, struct mr_text text, enum mr_right right,
                         struct mr_name *out)
{
    /* A remote name that the broker made is longer than the own name that was held to the limit. */
    enum {
        MADE_NAME_EXTRA = MR_ID_SIZE + sizeof "/temp-queue/"
    };
    size_t longest = (size_t)sink->shared->options.max_name_length;
    mr_status status = mr_name_parse(
        text, mr_text_starts(text, MR_TEXT("/remote-")) ? longest + MADE_NAME_EXTRA : longest, out);
    if (status == MR_ELIMIT)
        return mr_shared_refuse(sink->shared, status);
    if (status != MR_OK || !sink->user || out->scope != MR_SCOPE_PUBLIC)
        return status;

    /* Reading a virtual topic's queue is reading the topic. */
    struct mr_name topic = {.scope = MR_SCOPE_PUBLIC, .topic = true, .wildcard = out->wildcard};
    bool reads_topic =
        right == MR_RIGHT_READ && mr_virtual_topic_of(sink->shared, out, &topic.path);
    const char *verb = right == MR_RIGHT_READ    ? "read from"
                       : right == MR_RIGHT_WRITE ? "write to"
                                                 : "delete";
    if (!mr_user_may(sink->user, right, out))
        return mr_fail(MR_EDENIED, "the user %s may not %s %.*s", mr_user_name(sink->user), verb,
                       MR_TEXT_ARGS(text));
    if (reads_topic && !mr_user_may(sink->user, right, &topic))
        return mr_fail(MR_EDENIED, "the user %s may not %s /topic/%.*s", mr_user_name(sink->user),
                       verb, MR_TEXT_ARGS(topic.path));
    return MR_OK;
}

mr_status mr_names_check(const struct mr_sink *sink, struct mr_text names, enum mr_right right)
{
    struct mr_name name;
    mr_status status = MR_OK;
    for (struct mr_text part; status == MR_OK && mr_text_split(&names, ',', &part);)
        status = mr_names_parse(sink, part, right, &name);
    return status;
}
