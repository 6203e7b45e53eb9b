/*
 * What an operator can read and do. Each item is copied under its own lock, held for no longer than
 * a send holds it, and visitors run with no lock held. Strings are valid during the visit.
 */
#ifndef MR_BROKER_INSPECT_H
#define MR_BROKER_INSPECT_H

#include <stdbool.h>
#include <stdint.h>

#include "broker/core.h"
#include "broker/shared/reports.h"

struct mr_core_report {
    uint64_t memory_used, memory_limit;
    uint64_t memory_waiting; /* in sends that wait for room */
    bool has_store, store_failing;
    int64_t store_size, store_limit;
    uint64_t commits, failed_commits, damaged_messages;
    uint64_t kept_writes; /* that the store has failed, and that are tried again */
    uint64_t connections, destinations;
    uint64_t retained_messages, retained_size, records_size;
    uint64_t refused_logins, refused_by_limit, slow_consumers_disconnected;
};

/* The report's `store_failing`, with no lock taken. */
bool mr_core_store_is_failing(const struct mr_core *core);

void mr_core_report(struct mr_core *core, struct mr_core_report *out);
mr_status mr_core_each_destination(struct mr_core *core,
                                   void (*visit)(const struct mr_destination_report *, void *),
                                   void *context);
mr_status mr_core_each_consumer(struct mr_core *core,
                                void (*visit)(const struct mr_consumer_report *, void *),
                                void *context);
mr_status mr_core_each_connection(struct mr_core *core,
                                  void (*visit)(const struct mr_connection_report *, void *),
                                  void *context);

/* Visits the retained message of each topic that the names or patterns cover. */
mr_status mr_core_each_retained(struct mr_core *core, const char *names,
                                void (*visit)(const struct mr_payload *, void *), void *context);

/* Visits the XA branches that are prepared, or that an operator has decided. */
mr_status mr_core_each_branch(struct mr_core *core,
                              void (*visit)(const struct mr_branch_report *, void *),
                              void *context);

/* What replies to operators may hold while they are sent, before another must wait to be made. */
size_t mr_core_share_for_replies(const struct mr_core *core);

/* Counts and logs a reader that is closed for holding that share too long. */
void mr_core_count_slow_reader(struct mr_core *core);

/* These wait for the store, so they are not for a network thread. */

/* Drops and counts a queue's messages. Those in flight can be settled, but never come back. */
mr_status mr_core_purge(struct mr_core *core, const char *name, uint64_t *purged);

/* Removes and counts the retained messages of the topics that the names or patterns cover. */
mr_status mr_core_remove_retained(struct mr_core *core, const char *names, uint64_t *removed);

/* Removes a destination with its messages. MR_EBUSY while a consumer names it. */
mr_status mr_core_delete(struct mr_core *core, const char *name);

/* Moves up to `limit` ready dead letters back to where they failed, each in one atomic step. */
mr_status mr_core_retry_dead_letters(struct mr_core *core, const char *name, uint64_t limit,
                                     uint64_t *moved);

/* Commits, rolls back or forgets an XA branch in place of its transaction manager. */
mr_status mr_core_resolve_branch(struct mr_core *core, const char *xid, enum mr_branch_step step);

mr_status mr_core_backup(struct mr_core *core, const char *folder);

mr_status mr_core_close_connection(struct mr_core *core, uint64_t id);

#endif
