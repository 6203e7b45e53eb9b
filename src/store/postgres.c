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

static const char list_sql[] =
    "SELECT id, destination, client_id, durable_name, selector, no_local, ready_rows, due_rows,"
    " kind, delivered_below FROM millrace_shelves WHERE broker = $1 AND kind < 2 ORDER BY id";

/* A large payload is fetched only if it is sent: its length is known without reading it. */
static const char read_sql[] =
    "SELECT rank, serial, arrived, deliveries, failures, payload, more FROM ("
    " SELECT *, sum(octet_length(payload)) OVER w - octet_length(payload) AS bytes_before,"
    " lead(1::bigint) OVER w AS more FROM ("
    "  SELECT rank, serial, arrived, deliveries, failures, coalesce(payload,"
    "  (SELECT b.payload FROM millrace_bodies b WHERE b.broker = $1 AND b.id = body), '') AS "
    "payload"
    "  FROM millrace_entries WHERE broker = $1 AND shelf = $2 AND (rank, serial) >= ($3, $4)"
    "  AND rank < $5 ORDER BY rank, serial LIMIT $6::bigint + 1) AS page"
    " WINDOW w AS (ORDER BY rank, serial ROWS UNBOUNDED PRECEDING)) AS sized"
    " WHERE bytes_before <= $7::bigint ORDER BY rank, serial LIMIT $6";

static struct mr_postgres *postgres_of(struct mr_store *store)
{
    return mr_container_of(store, struct mr_postgres, store);
}

/* libpq ends even binary values with a NUL. */
static const char *get_string(const PGresult *rows, int row, int column)
{
    return mr_libpq.PQgetisnull(rows, row, column) ? NULL : mr_libpq.PQgetvalue(rows, row, column);
}

static mr_status list_shelves(struct mr_store *store, mr_shelf_visitor *visit, void *context,
                              int64_t *high_water)
{
    struct mr_postgres *self = postgres_of(store);
    PGresult *rows;
    mr_pg_number(&self->session, self->broker);
    mr_pg_send(&self->session, list_sql);
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;

    *high_water = self->high_water;
    for (int i = 0; status == MR_OK && i < mr_libpq.PQntuples(rows); i++) {
        struct mr_shelf shelf = {
            .id = mr_pg_get_number(rows, i, 0),
            .destination = mr_libpq.PQgetvalue(rows, i, 1),
            .client_id = get_string(rows, i, 2),
            .durable_name = get_string(rows, i, 3),
            .selector = get_string(rows, i, 4),
            .no_local = mr_pg_get_number(rows, i, 5),
            .ready_rows = mr_pg_get_number(rows, i, 6),
            .due_rows = mr_pg_get_number(rows, i, 7),
            .transient = mr_pg_get_number(rows, i, 8),
            .delivered_below = mr_pg_get_number(rows, i, 9),
        };
        status = visit(&shelf, context);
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
    /* A slow commit has used its own lease up. It stands whether or not this renewal works. */
    if (status == MR_OK && mr_postgres_keep_lease(self) == MR_EUNKNOWN)
        return MR_EUNKNOWN;
    return status;
}

static mr_status decode_rows(const PGresult *result, struct mr_row *rows)
{
    for (int i = 0; i < mr_libpq.PQntuples(result); i++) {
        rows[i] = (struct mr_row){
            .key = {mr_pg_get_number(result, i, 0), mr_pg_get_number(result, i, 1)},
            .arrived = mr_pg_get_number(result, i, 2),
            .deliveries = (uint32_t)mr_pg_get_number(result, i, 3),
            .failures = (uint32_t)mr_pg_get_number(result, i, 4),
        };
        struct mr_text bytes = {mr_libpq.PQgetvalue(result, i, 5),
                                (size_t)mr_libpq.PQgetlength(result, i, 5)};
        mr_status status = mr_payload_decode(bytes, &rows[i].payload);
        if (status != MR_OK) {
            while (i > 0)
                mr_payload_release(rows[--i].payload);
            return status;
        }
    }
    return MR_OK;
}

static int64_t bounded(size_t limit)
{
    return limit < INT32_MAX ? (int64_t)limit : INT32_MAX;
}

static mr_status read_page(struct mr_store *store, const struct mr_page_request *request,
                           struct mr_row *rows, size_t *count, bool *more)
{
    struct mr_postgres *self = postgres_of(store);
    struct mr_pg_session *session = &self->session;
    mr_pg_number(session, self->broker);
    mr_pg_number(session, request->shelf);
    mr_pg_number(session, request->from.rank);
    mr_pg_number(session, request->from.serial);
    mr_pg_number(session, request->rank_limit);
    mr_pg_number(session, bounded(request->max_rows));
    mr_pg_number(session, bounded(request->max_bytes));
    mr_pg_send_prepared(session, "read");

    PGresult *result;
    *count = 0;
    mr_status status = mr_postgres_finish(self, &result);
    if (status != MR_OK)
        return status;
    status = decode_rows(result, rows);
    if (status == MR_OK) {
        int found = mr_libpq.PQntuples(result);
        *count = (size_t)found;
        *more = found > 0 ? mr_pg_get_number(result, found - 1, 6) != 0 : request->max_rows == 0;
    }
    mr_libpq.PQclear(result);
    return status;
}

static int64_t size_in_use(struct mr_store *store)
{
    return postgres_of(store)->bytes;
}

static mr_status find_dropped(struct mr_postgres *self)
{
    PGresult *rows;
    mr_pg_number(&self->session, self->broker);
    mr_pg_send(&self->session,
               "SELECT min(id) FROM millrace_shelves WHERE broker = $1 AND kind = 2");
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    self->dropped = mr_pg_get_number(rows, 0, 0);
    mr_libpq.PQclear(rows);
    return MR_OK;
}

static mr_status sweep(struct mr_postgres *self)
{
    mr_pg_send_prepared(&self->session, "begin");
    mr_postgres_send_sweep(self);
    mr_status status = mr_postgres_commit_fenced(self, self->high_water);
    return status == MR_OK ? find_dropped(self) : status;
}

/* Giving space back is autovacuum's job. */
static mr_status maintain(struct mr_store *store, bool idle, int64_t *again_in)
{
    (void)idle;
    struct mr_postgres *self = postgres_of(store);
    mr_status status = mr_postgres_keep_lease(self);
    if (status == MR_OK && self->dropped)
        status = sweep(self);
    int64_t left = self->dropped ? SWEEP_PAUSE_MS : self->renew_at - mr_steady_ms();
    *again_in = status != MR_OK ? RETRY_MS : left > 0 ? left : 0;
    return status;
}

static mr_status backup(struct mr_store *store, const char *folder)
{
    (void)store;
    (void)folder;
    return mr_fail(MR_EUNSUPPORTED, "a PostgreSQL store is backed up by pg_dump or pg_basebackup");
}

static void close_store(struct mr_store *store)
{
    struct mr_postgres *self = postgres_of(store);
    mr_postgres_release(self);
    mr_pg_close(&self->session);
    free(self);
}

static const struct mr_store_ops postgres_ops = {
    .list = list_shelves,
    .commit = commit,
    .read = read_page,
    .size = size_in_use,
    .maintain = maintain,
    .backup = backup,
    .close = close_store,
};

mr_status mr_postgres_open(const struct mr_store_place *place, struct mr_store **out)
{
    mr_status status = mr_libpq_load();
    if (status != MR_OK)
        return status;
    struct mr_postgres *self = calloc(1, sizeof *self);
    if (!self)
        return mr_out_of_memory();
    self->store.ops = &postgres_ops;

    status = mr_pg_connect(&self->session, place->location);
    if (status == MR_OK)
        status = mr_postgres_check_schema(self, place->create);
    if (status == MR_OK)
        status = mr_postgres_acquire(self, place);
    if (status == MR_OK)
        status = mr_postgres_upgrade(self);
    if (status == MR_OK) {
        mr_postgres_prepare_changes(self);
        mr_pg_prepare(&self->session, "read", read_sql);
        mr_pg_number(&self->session, self->broker);
        mr_pg_send(&self->session,
                   "UPDATE millrace_shelves SET kind = 2 WHERE broker = $1 AND kind = 1");
        status = find_dropped(self);
    }
    if (status != MR_OK) {
        close_store(&self->store);
        return status == MR_EUNKNOWN ? MR_EIO : status;
    }
    *out = &self->store;
    return MR_OK;
}
