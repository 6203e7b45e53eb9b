/*
 * Destinations in settings. They have three notations, queue.NAME, /queue/NAME and queue://NAME,
 * and whatever looks like a wildcard or a prefix but would be read as plain letters is refused.
 */
#include "base/pattern.h"

#include "base/error.h"
#include "settings/table.h"

/* Returns "queue", "topic" or "*" and leaves the rest in *path, or returns NULL. */
static const char *take_kind(struct mr_text *path)
{
    static const char *const prefixes[][2] = {
        {"queue.", "queue"},  {"/queue/", "queue"},  {"queue://", "queue"}, {"topic.", "topic"},
        {"/topic/", "topic"}, {"topic://", "topic"}, {"*.", "*"},
    };
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        struct mr_text prefix = mr_text_of(prefixes[i][0]);
        if (path->size >= prefix.size &&
            mr_text_equal_any_case((struct mr_text){path->data, prefix.size}, prefix)) {
            *path = mr_text_after(*path, prefix.size);
            return prefixes[i][1];
        }
    }
    return NULL;
}

static bool holds(struct mr_text text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* What is wrong with the part of a pattern after its kind, or NULL. */
static const char *find_mistake(struct mr_text path)
{
    if (holds(path, "/queue/") || holds(path, "/topic/") || holds(path, "://") ||
        holds(path, " queue.") || holds(path, " topic."))
        return "there is a second destination or prefix";
    if (holds(path, "?"))
        return "? is no wildcard, and options have no place";
    if (path.data[path.size - 1] == '.')
        return "the last segment is missing; > stands for all that remain";

    struct mr_text segment;
    while (mr_text_split(&path, '.', &segment)) {
        if (segment.size > 1 && (holds(segment, "*") || holds(segment, ">")))
            return "a wildcard must be a whole segment, as in queue.orders.* or queue.orders.>";
        if (mr_text_equal(segment, MR_TEXT("#")))
            return "# is no wildcard; > stands for all segments that remain";
        if (mr_text_equal(segment, MR_TEXT(">")) && path.data)
            return "> must come last";
    }
    return NULL;
}

mr_status mr_setting_append_pattern(struct mr_buffer *to, struct mr_text pattern)
{
    if (mr_text_equal(pattern, MR_TEXT(">")))
        return mr_buffer_printf(to, ">") ? MR_OK : mr_out_of_memory();

    struct mr_text path = pattern;
    const char *kind = take_kind(&path);
    if (!kind || path.size == 0 || holds(path, ","))
        return mr_fail(MR_EINVAL, "the pattern '%.*s' must be queue.NAME, topic.NAME or >",
                       MR_TEXT_ARGS(pattern));
    const char *mistake = find_mistake(path);
    if (mistake)
        return mr_fail(MR_EINVAL, "in the pattern '%.*s', %s", MR_TEXT_ARGS(pattern), mistake);
    mr_buffer_printf(to, "%s.%.*s", kind, (int)path.size, path.data);
    return to->failed ? mr_out_of_memory() : MR_OK;
}

/* Whether it is a queue's name once its first * is replaced by another. */
static bool is_name_template(struct mr_text path)
{
    char name[MR_SETTING_TEXT_SIZE];
    struct mr_text filled = {name, path.size < sizeof name ? path.size : sizeof name};
    memcpy(name, path.data, filled.size);
    char *star = memchr(name, '*', filled.size);
    if (star)
        *star = 'x';
    return !mr_pattern_has_wildcard(filled) && !find_mistake(filled);
}

mr_status mr_setting_read_queue(const char *what, const char *text, const char **name)
{
    struct mr_text path = mr_text_of(text);
    const char *kind = take_kind(&path);
    if (kind && strcmp(kind, "queue") == 0 && path.data[-1] == '.')
        return mr_fail(MR_EINVAL,
                       "%s is a queue's name and no pattern, so write /queue/%.64s, or "
                       "/queue/%.64s if that is meant",
                       what, path.data, text);
    if ((kind && strcmp(kind, "queue") != 0) || path.size == 0 || *path.data == '/' ||
        holds(path, ",") || !is_name_template(path) || mr_text_equal(path, MR_TEXT("*")))
        return mr_fail(MR_EINVAL,
                       "%s must name one queue, as /queue/NAME, or one for each destination, as "
                       "/queue/DLQ.*, not '%.64s'",
                       what, text);
    *name = path.data;
    return MR_OK;
}
