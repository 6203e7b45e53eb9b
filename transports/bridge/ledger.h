/*
 * The messages of one flow that its target has committed, and that its source may deliver again.
 * Their hashes are a record at the target, which each batch rewrites in its own transaction. A new
 * session reads that record first, and only settles the messages that it finds there.
 */
#ifndef MR_BRIDGE_LEDGER_H
#define MR_BRIDGE_LEDGER_H

#include "base/buffer.h"
#include "base/map.h"

/* Zero is an empty ledger. Each buffer holds hashes as they are stored, oldest first. */
struct mr_ledger {
    struct mr_buffer inherited; /* from an earlier session */
    struct mr_idmap inherited_set;
    struct mr_buffer unsettled; /* this session's, until the source confirms their settlement */
};

/* False without memory. */
bool mr_ledger_inherit(struct mr_ledger *ledger, struct mr_text record);
void mr_ledger_forget_inherited(struct mr_ledger *ledger);

static inline bool mr_ledger_has_inherited(const struct mr_ledger *ledger, uint64_t hash)
{
    return ledger->inherited.size > 0 && mr_idmap_get(&ledger->inherited_set, hash);
}

/* Appends a hash to `unsettled`, or to a record. */
bool mr_ledger_append(struct mr_buffer *hashes, uint64_t hash);

/* The source has confirmed the oldest `count`. */
void mr_ledger_settle(struct mr_ledger *ledger, size_t count);

/* Whether the next batch must wait for the source, so that the record stays bounded. */
bool mr_ledger_is_full(const struct mr_ledger *ledger);

/* Appends the record, but for the hashes of a new batch. */
void mr_ledger_write(const struct mr_ledger *ledger, struct mr_buffer *record);

void mr_ledger_free(struct mr_ledger *ledger);

#endif
