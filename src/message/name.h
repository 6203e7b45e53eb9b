/*
 * Destination names. "/temp-queue/N" is a connection's own name for its temporary queue. The name
 * that others use starts with "/remote-temp-queue/", and where the broker made it from an own name
 * it ends with that name, so that its owner can be shown a suffix of the same text.
 */
#ifndef MR_MESSAGE_NAME_H
#define MR_MESSAGE_NAME_H

#include <millrace/status.h>
#include <stdbool.h>

#include "base/text.h"

enum mr_scope {
    MR_SCOPE_PUBLIC,
    MR_SCOPE_OWN_TEMPORARY,
    MR_SCOPE_REMOTE_TEMPORARY
};

struct mr_name {
    struct mr_text whole; /* with its prefix */
    struct mr_text path;  /* without it */
    enum mr_scope scope;
    bool topic;
    bool wildcard;
};

/*
 * Reads one name with its prefix; split a composite at its commas first. Refuses an unknown prefix,
 * an empty path, control characters, bad UTF-8, and a path longer than max_length (MR_ELIMIT).
 */
mr_status mr_name_parse(struct mr_text text, size_t max_length, struct mr_name *out);

/* Splits off a known prefix and checks nothing else; `wildcard` stays false. */
bool mr_name_split(struct mr_text text, struct mr_name *out);

/* "/queue/", "/temp-topic/" and so on. */
struct mr_text mr_name_prefix(enum mr_scope scope, bool topic);

/* The own name at the end of a remote temporary name, or the whole if it has none. */
struct mr_text mr_name_own(struct mr_text remote);

#endif
