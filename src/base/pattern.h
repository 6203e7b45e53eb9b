/* Dotted names with wildcards: `*` is one segment, and `>` is all that remain, even none. */
#ifndef MR_BASE_PATTERN_H
#define MR_BASE_PATTERN_H

#include <stdbool.h>

#include "base/text.h"

bool mr_pattern_has_wildcard(struct mr_text pattern);

/* Whether `pattern` matches every name that `name` does. `name` may be plain or a pattern. */
bool mr_pattern_covers(struct mr_text pattern, struct mr_text name);

#endif
