/* `>` ends a pattern, so matching never backtracks: one pass over both sides decides. */
#include "base/pattern.h"

static bool is(struct mr_text segment, char wildcard)
{
    return segment.size == 1 && segment.data[0] == wildcard;
}

bool mr_pattern_has_wildcard(struct mr_text pattern)
{
    struct mr_text segment;
    while (mr_text_split(&pattern, '.', &segment))
        if (is(segment, '*') || is(segment, '>'))
            return true;
    return false;
}

bool mr_pattern_covers(struct mr_text pattern, struct mr_text name)
{
    if (is(name, '>'))
        name = MR_TEXT("*.>"); /* the same names, since each has at least one segment */

    struct mr_text wanted, given;
    while (mr_text_split(&pattern, '.', &wanted)) {
        if (is(wanted, '>'))
            return true;
        if (!mr_text_split(&name, '.', &given) || is(given, '>'))
            return false;
        if (!is(wanted, '*') && !mr_text_equal(wanted, given))
            return false;
    }
    return !mr_text_split(&name, '.', &given);
}
