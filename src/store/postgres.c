/*
 * The shared store. It never reconnects: the lock ends with the session, so a broker that loses
 * its connection must close the store and compete for it again like any standby.
 */
#include "store/postgres.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/list.h"

enum {
    RETRY_MS = 100,
    SWEEP_PAUSE_MS = 5
};

/* The stored counts include the rows that a purge has hidden. */
static const char list_sql[] =
    "SELECT id, destination, client_id, durable_name, selector, no_local,"
    " CASE purged_below WHEN 0 THEN ready_rows ELSE (SELECT sum((SELECT count(*)"
    "  FROM millrace_entries WHERE broker = $1 AND shelf = s.id AND rank = r"
    "  AND serial >= purged_below))::bigint FROM generate_series(0::bigint, 9) r) END,"
    " CASE purged_below WHEN 0 THEN due_rows ELSE (SELECT count(*) FROM millrace_entries"
    "  WHERE broker = $1 AND shelf = s.id AND rank >= 10 AND serial >= purged_below) END,"
    " kind, delivered_below, next_expiry FROM millrace_shelves s WHERE broker = $1 AND kind < 2"
    " ORDER BY id";

static const char list_version_1_sql[] =
    "SELECT id, destination, client_id, durable_name, selector, no_local, ready_rows, due_rows,"
    " 0::bigint, 0::bigint, 0::bigint FROM millrace_shelves WHERE broker = $1 ORDER BY id";

static struct mr_postgres *postgres_of(struct mr_store *store)
{
    return mr_container_of(store, struct mr_postgres, store);
}

/* libpq ends even binary values with a NUL. */
static const char *get_string(const PGresult *rows, int row, int column)
{
    return mr_libpq.PQgetisnull(rows, row, column) ? NULL : mr_libpq.PQgetvalue(rows, row, column);
}

static mr_status list_queues(struct mr_store *store, mr_stored_queue_visitor *visit, void *context,
                             int64_t *high_water)
{
    struct mr_postgres *self = postgres_of(store);
    PGresult *rows;
    mr_pg_numbers(&self->session, self->broker);
    mr_pg_send(&self->session, self->version == 1 ? list_version_1_sql : list_sql);
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;

    *high_water = self->high_water;
    for (int i = 0; status == MR_OK && i < mr_libpq.PQntuples(rows); i++) {
        struct mr_stored_queue queue = {
            .id = mr_pg_get_number(rows, i, 0),
            .destination = mr_libpq.PQgetvalue(rows, i, 1),
            .client_id = get_string(rows, i, 2),
            .durable_name = get_string(rows, i, 3),
            .selector = get_string(rows, i, 4),
            .no_local = mr_pg_get_number(rows, i, 5),
            .ready_rows = mr_pg_get_number(rows, i, 6),
            .due_rows = mr_pg_get_number(rows, i, 7),
            .transient = mr_pg_get_number(rows, i, 8),
            .delivered_below = self->version == 1 && self->was_killed
                                   ? self->high_water
                                   : mr_pg_get_number(rows, i, 9),
            .next_expiry = mr_pg_get_number(rows, i, 10),
        };
        status = visit(&queue, context);
    }
    mr_libpq.PQclear(rows);
    return status;
}

static mr_status commit(struct mr_store *store, const struct mr_change *changes, size_t count,
                        int64_t high_water)
{
    struct mr_postgres *self = postgres_of(store);
    mr_pg_send_prepared(&self->session, "begin");
    mr_postgres_send_changes(self, changes, count);
    mr_status status = mr_postgres_commit_fenced(self, high_water);
    mr_body_uploads_conclude(&self->uploads, status == MR_OK);
    /* A slow commit has used its own lease up. It stands whether or not this renewal works. */
    if (status == MR_OK && mr_postgres_keep_lease(self) == MR_EUNKNOWN)
        return MR_EUNKNOWN;
    return status;
}

static void cancel_upload(struct mr_store *store, const struct mr_payload *payload)
{
    store->sweeping |= mr_body_uploads_cancel(&postgres_of(store)->uploads, payload);
}

static int64_t size_in_use(struct mr_store *store)
{
    return postgres_of(store)->bytes;
}

/* A sweep stays with its queue until that has no hidden rows. */
static mr_status find_sweep(struct mr_postgres *self)
{
    PGresult *rows;
    mr_pg_numbers(&self->session, self->broker, self->swept_queue);
    mr_pg_send(&self->session,
               "SELECT coalesce((SELECT id FROM millrace_shelves WHERE broker = $1 AND id = $2"
               " AND (kind = 2 OR purged_below > 0)), (SELECT min(id) FROM millrace_shelves"
               " WHERE broker = $1 AND (kind = 2 OR purged_below > 0)))");
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    int64_t queue = mr_pg_get_number(rows, 0, 0);
    mr_libpq.PQclear(rows);
    if (queue != self->swept_queue)
        self->sweep_from = (struct mr_key){0, 0};
    self->swept_queue = queue;
    self->store.sweeping = queue != 0;
    return MR_OK;
}

/* Loose parts go first, so that a long purge of huge messages makes room as it goes. */
static mr_status sweep(struct mr_postgres *self)
{
    int64_t body = 0;
    mr_status status = mr_postgres_find_loose(self, &body);
    self->store.sweeping |= body != 0;
    if (body)
        return mr_postgres_delete_parts(self, body);
    if (status == MR_OK && self->store.sweeping)
        status = find_sweep(self);
    return status == MR_OK && self->swept_queue ? mr_postgres_sweep(self) : status;
}

/* Giving space back is autovacuum's job. */
static mr_status maintain(struct mr_store *store, bool idle, int64_t *again_in)
{
    (void)idle;
    struct mr_postgres *self = postgres_of(store);
    mr_status status = mr_postgres_keep_lease(self);
    if (status == MR_OK && (store->sweeping || self->may_have_loose))
        status = sweep(self);
    int64_t left = store->sweeping ? SWEEP_PAUSE_MS : self->renew_at - mr_steady_ms();
    *again_in = status != MR_OK ? RETRY_MS : left > 0 ? left : 0;
    return status;
}

static mr_status back_up(struct mr_store *store, struct mr_backup *backup)
{
    (void)store;
    (void)backup;
    return mr_fail(MR_EUNSUPPORTED, "a PostgreSQL store is backed up by pg_dump or pg_basebackup");
}

static void close_store(struct mr_store *store)
{
    struct mr_postgres *self = postgres_of(store);
    mr_postgres_release(self);
    mr_pg_close(&self->session);
    mr_body_uploads_free(&self->uploads);
    free(self);
}

static const struct mr_store_ops postgres_ops = {
    .list = list_queues,
    .commit = commit,
    .upload = mr_postgres_upload,
    .cancel_upload = cancel_upload,
    .read = mr_postgres_read,
    .find_expired = mr_postgres_find_expired,
    .size = size_in_use,
    .maintain = maintain,
    .backup = back_up,
    .close = close_store,
};

static mr_status start_serving(struct mr_postgres *self)
{
    mr_status status = mr_postgres_upgrade(self);
    if (status == MR_OK)
        status = mr_postgres_prepare_parts(self);
    if (status != MR_OK)
        return status;
    self->may_have_loose = true;
    mr_postgres_prepare_changes(self);
    mr_pg_numbers(&self->session, self->broker);
    mr_pg_send(&self->session,
               "UPDATE millrace_shelves SET kind = 2 WHERE broker = $1 AND kind = 1");
    return find_sweep(self);
}

mr_status mr_postgres_try(const char *uri)
{
    mr_status status = mr_libpq_load();
    return status == MR_OK ? mr_pg_check_uri(uri) : status;
}

mr_status mr_postgres_open(const struct mr_store_place *place, struct mr_store **out)
{
    mr_status status = mr_libpq_load();
    if (status != MR_OK)
        return status;
    struct mr_postgres *self = calloc(1, sizeof *self);
    if (!self)
        return mr_out_of_memory();
    self->store.ops = &postgres_ops;
    self->store.inspector = place->inspector;

    status = mr_pg_connect(&self->session, place->location);
    if (status == MR_OK)
        status = mr_postgres_check_schema(self, place->create);
    if (status == MR_OK)
        status = mr_postgres_acquire(self, place);
    if (status == MR_OK)
        status = place->inspector ? mr_postgres_report_set_aside(self) : start_serving(self);
    if (status == MR_OK) {
        mr_postgres_prepare_read(self);
        status = mr_postgres_finish(self, NULL);
    }
    if (status != MR_OK) {
        close_store(&self->store);
        return status == MR_EUNKNOWN ? MR_EIO : status;
    }
    *out = &self->store;
    return MR_OK;
}
