/*
 * What an operator can read and do, for a broker in this process: the same as over the admin
 * listener, but with no login. Pools and dispatch modes change through <millrace/broker.h>, and a
 * queue is browsed by a consumer with browser=true.
 *
 * Every call is thread-safe. The actions wait for the store, and give MR_ECLOSED on a standby.
 * Strings that are passed in are borrowed for the length of the call.
 */
#ifndef MILLRACE_OPERATE_H
#define MILLRACE_OPERATE_H

#include <millrace/broker.h>
#include <millrace/status.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A copy of a broker's statistics, which never changes. Its parts are "broker", with one item,
 * "destinations", "consumers", "connections" and "pools". Keys are named as in /api/status.
 */
typedef struct mr_report mr_report;

/**
 * Takes a report, without pausing dispatch.
 *
 * Ownership: the caller passes *out to mr_report_destroy. It may outlive the broker.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_broker_report(mr_broker *broker, mr_report **out);

/** Frees a report that no other call is using. NULL is ignored. */
MR_API void mr_report_destroy(mr_report *report);

/** Returns how many items a part has; 0 if there is no such part. */
MR_API size_t mr_report_count(const mr_report *report, const char *part);

/**
 * Reads a number, or a truth value as 0 or 1, such as the "depth" of one of the "destinations".
 *
 * Returns:   MR_OK, or MR_ENOTFOUND if there is no such item, or it has no such number.
 */
MR_API mr_status mr_report_number(const mr_report *report, const char *part, size_t index,
                                  const char *key, int64_t *out);

/**
 * Returns a text, such as an item's "name", or NULL if there is none.
 *
 * Ownership: the report's.
 */
MR_API const char *mr_report_text(const mr_report *report, const char *part, size_t index,
                                  const char *key);

/**
 * Writes the whole report as JSON, each consumer's route included.
 *
 * Ownership: the caller passes *out to free.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_report_json(const mr_report *report, char **out);

/**
 * Drops a queue's messages and counts them in `purged`, which may be NULL. Those in flight count
 * too, once: their consumers may still settle them, but they never come back.
 *
 * Returns:   MR_OK, MR_ENOTFOUND or MR_ESTORE.
 */
MR_API mr_status mr_broker_purge(mr_broker *broker, const char *destination, uint64_t *purged);

/**
 * Removes a destination with its messages.
 *
 * Returns:   MR_OK, MR_ENOTFOUND, MR_ESTORE, or MR_EBUSY while it has consumers.
 */
MR_API mr_status mr_broker_delete(mr_broker *broker, const char *destination);

/**
 * Moves up to `limit` dead letters from a queue back to where they failed. `moved` may be NULL.
 *
 * Returns:   MR_OK, MR_ENOTFOUND or MR_ESTORE.
 */
MR_API mr_status mr_broker_retry(mr_broker *broker, const char *destination, uint64_t limit,
                                 uint64_t *moved);

/**
 * Closes the connection that has this "id" in a report. What it holds is redelivered.
 *
 * Returns:   MR_OK or MR_ENOTFOUND.
 */
MR_API mr_status mr_broker_disconnect(mr_broker *broker, uint64_t connection);

/**
 * Writes a consistent copy of the store to a folder, from which a broker can start.
 *
 * Returns:   MR_OK, MR_ESTORE, MR_EIO, or MR_EUNSUPPORTED for PostgreSQL.
 */
MR_API mr_status mr_broker_backup(mr_broker *broker, const char *folder);

#ifdef __cplusplus
}
#endif

#endif
