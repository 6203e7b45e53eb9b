/*
 * How the store's thread commits writes, and what it makes of a failure: which write is to blame,
 * which are kept for another try, and whether the store is lost. Only that thread calls these.
 */
#ifndef MR_BROKER_JOURNAL_COMMITS_H
#define MR_BROKER_JOURNAL_COMMITS_H

#include "broker/journal/journal.h"

enum {
    MR_COMMITS_RETRY_MS = 250 /* after a failure */
};

/* Commits and answers the writes, after any kept ones that are due. `last`: no pass will follow. */
void mr_commits_write_batch(struct mr_journal *journal, struct mr_list *writes, bool last);

/* Commits the slicer's next slice, and then whatever the end of its write sets free. */
void mr_commits_write_slice(struct mr_journal *journal, bool last);

/* Finishes the kept writes as failed. */
void mr_commits_abandon_kept(struct mr_journal *journal);

void mr_commits_maintain_if_due(struct mr_journal *journal, bool idle);

/* Each brings the journal's figures up to date after a call of the store. */
void mr_commits_note_result(struct mr_journal *journal, mr_status status);
mr_status mr_commits_note_read(struct mr_journal *journal, mr_status status);

#endif
