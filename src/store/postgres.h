/* What the files of the PostgreSQL store share. */
#ifndef MR_STORE_POSTGRES_H
#define MR_STORE_POSTGRES_H

#include "store/open.h"
#include "store/parts.h"
#include "store/postgres_session.h"

/* The rows of queue $2 with a lower serial are hidden. */
#define MR_PG_PURGED_BELOW                                                                         \
    "(SELECT CASE kind WHEN 2 THEN 9223372036854775807 ELSE purged_below END"                      \
    " FROM millrace_shelves WHERE broker = $1 AND id = $2)"

/* Used by one thread at a time, as store.h says. */
struct mr_postgres {
    struct mr_store store;
    struct mr_pg_session session;
    int64_t broker; /* the number of this broker's name, which each of its rows carries */
    int64_t epoch;  /* of this broker's hold; 0 before it has one */
    int64_t renew_at;
    int64_t high_water, bytes; /* as of the last commit */
    int64_t next_body;
    int64_t version; /* of the format, as it was found */
    bool was_killed; /* the holder before this one did not give its lease back */

    int64_t swept_queue;      /* whose hidden rows upkeep is deleting, or 0 */
    struct mr_key sweep_from; /* how far it has got */
    int purges_left;          /* that the open transaction may start on, and not only record */

    struct mr_buffer uploads; /* see parts.h */
    bool may_have_loose;      /* a commit may have left parts loose since upkeep last looked */
};

/* postgres_schema.c */

/* Sets the session up, makes the tables if asked to, and checks their version. */
mr_status mr_postgres_check_schema(struct mr_postgres *self, bool create);

/* Brings an older format up to date. Only a holder does, so a standby disturbs no older broker. */
mr_status mr_postgres_upgrade(struct mr_postgres *self);

/* postgres_lease.c */

mr_status mr_postgres_acquire(struct mr_postgres *self, const struct mr_store_place *place);

/* Ends the open transaction, unless another broker has taken over, and renews the lease. */
mr_status mr_postgres_commit_fenced(struct mr_postgres *self, int64_t high_water);

/* Renews the lease if that is due. */
mr_status mr_postgres_keep_lease(struct mr_postgres *self);

/* Like mr_pg_finish, and ends the lease if the store is lost. */
mr_status mr_postgres_finish(struct mr_postgres *self, PGresult **rows);

/* Lets a standby take over without waiting for the lease to run out. */
void mr_postgres_release(struct mr_postgres *self);

/* postgres_read.c */

void mr_postgres_prepare_read(struct mr_postgres *self);
mr_status mr_postgres_read(struct mr_store *store, const struct mr_page_request *request,
                           struct mr_row *rows, size_t *count, bool *more);

mr_status mr_postgres_find_expired(struct mr_store *store, struct mr_expiry_search *search);

/* Tells the inspector of the messages that were set aside earlier. */
mr_status mr_postgres_report_set_aside(struct mr_postgres *self);

/* postgres_parts.c */

mr_status mr_postgres_prepare_parts(struct mr_postgres *self);
mr_status mr_postgres_upload(struct mr_store *store, struct mr_payload *payload, bool *was_done);

/* Once the body's row has been sent: sends its parts from `first` on, and gives it them all. */
void mr_postgres_send_parts(struct mr_postgres *self, int64_t body,
                            const struct mr_payload *payload, int64_t first);

/* Gives a body whose parts are loose and no longer being uploaded, or 0. */
mr_status mr_postgres_find_loose(struct mr_postgres *self, int64_t *body);

/* Commits the deletion of a few of that body's parts. */
mr_status mr_postgres_delete_parts(struct mr_postgres *self, int64_t body);

/* postgres_change.c */

void mr_postgres_prepare_changes(struct mr_postgres *self);
void mr_postgres_send_changes(struct mr_postgres *self, const struct mr_change *changes,
                              size_t count);

/* Commits the deletion of a slice of `swept_queue`, and moves `sweep_from` on. */
mr_status mr_postgres_sweep(struct mr_postgres *self);

#endif
