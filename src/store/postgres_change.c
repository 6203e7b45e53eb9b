/*
 * Sends a batch to PostgreSQL as one statement for each kind of change in a round, with an array
 * for each column. Rows are looked up one by one in a subquery and then changed by their ctid,
 * which leaves the planner no join to get wrong. $1 is always the broker.
 *
 * An entry holds its own payload, unless it shares one that is in millrace_bodies. A payload whose
 * body is in parts is always there, with only its headers: see postgres_parts.c.
 */
#include <stdlib.h>

#include "base/error.h"
#include "store/postgres.h"
#include "store/round.h"

enum {
    PURGES_IN_A_COMMIT = 8
};

_Static_assert(MR_FIRST_DUE_RANK == 10, "COUNT_MOVED spells this rank out");

#define QUEUE_PLACE "(SELECT ctid FROM millrace_shelves s WHERE s.broker = $1 AND s.id = k.shelf)"
#define ENTRY_PLACE                                                                                \
    "(SELECT ctid FROM millrace_entries e WHERE e.broker = $1 AND e.shelf = k.shelf"               \
    " AND e.rank = k.rank AND e.serial = k.serial)"

/* What an entry counts for in the store's size: its payload, its row and its index item. */
#define ENTRY_BYTES "coalesce(octet_length(payload), 0) + 150 AS bytes"

/* Brings the queues' counts up to date with `moved (shelf, rank, change, expires)`. */
#define COUNT_MOVED                                                                                \
    "tallies AS MATERIALIZED (SELECT " QUEUE_PLACE " AS place, min(nullif(expires, 0)) AS expiry," \
    " sum(change * (rank < 10)::int) AS ready, sum(change * (rank >= 10)::int) AS due"             \
    " FROM moved k GROUP BY shelf),"                                                               \
    " counted AS (UPDATE millrace_shelves s SET ready_rows = ready_rows + ready,"                  \
    " due_rows = due_rows + due, next_expiry = least(expiry, CASE ready_rows + due_rows WHEN 0"    \
    " THEN 9223372036854775807 ELSE next_expiry END) FROM tallies WHERE s.ctid = place)"

#define DELETE_ENTRIES(condition)                                                                  \
    "WITH moved AS (DELETE FROM millrace_entries WHERE " condition                                 \
    " RETURNING shelf, rank, -1 AS change, 0::bigint AS expires, body, " ENTRY_BYTES               \
    "), " COUNT_MOVED ","                                                                          \
    " released AS MATERIALIZED (SELECT count(*) AS entries, (SELECT ctid FROM millrace_bodies b"   \
    " WHERE b.broker = $1 AND b.id = moved.body) AS place FROM moved WHERE body IS NOT NULL"       \
    " GROUP BY body),"                                                                             \
    " kept AS (UPDATE millrace_bodies b SET uses = uses - entries FROM released"                   \
    " WHERE b.ctid = place AND uses > entries),"                                                   \
    " freed AS (DELETE FROM millrace_bodies b USING released"                                      \
    " WHERE b.ctid = place AND uses <= entries"                                                    \
    " RETURNING b.id, in_parts, octet_length(payload) AS bytes),"                                  \
    " loosened AS (INSERT INTO millrace_loose (broker, body) SELECT $1, id FROM freed"             \
    " WHERE in_parts > 0)"                                                                         \
    " UPDATE millrace_brokers SET bytes = bytes - (SELECT coalesce(sum(bytes), 0) FROM moved)"     \
    " - (SELECT coalesce(sum(bytes), 0) FROM freed) WHERE id = $1"

/* Only the first of the entries that share a body brings the payload. */
static const char add_sql[] =
    "WITH given AS MATERIALIZED (SELECT *, (SELECT kind < 2 FROM millrace_shelves s"
    " WHERE s.broker = $1 AND s.id = k.shelf) AS has_queue"
    " FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[],"
    " $7::bigint[], $8::bigint[], $9::bytea[], $10::bigint[], $11::bigint[])"
    " AS k (shelf, rank, serial, deliveries, failures, arrived, body, payload, checksum, expires)),"
    " moved AS (INSERT INTO millrace_entries"
    " (broker, shelf, rank, serial, deliveries, failures, arrived, body, payload,"
    " payload_checksum, expires) SELECT $1, shelf, rank, serial, deliveries, failures, arrived, "
    "nullif(body, 0),"
    " CASE WHEN body = 0 THEN payload END, checksum, expires FROM given WHERE has_queue"
    " RETURNING shelf, rank, 1 AS change, expires, " ENTRY_BYTES "), " COUNT_MOVED ","
    " shared AS (INSERT INTO millrace_bodies (broker, id, uses, payload)"
    " SELECT $1, body, uses, payload FROM (SELECT body, payload,"
    " count(*) FILTER (WHERE has_queue) OVER (PARTITION BY body) AS uses FROM given WHERE body > "
    "0) g"
    " WHERE payload IS NOT NULL AND uses > 0 RETURNING octet_length(payload) AS bytes)"
    " UPDATE millrace_brokers SET bytes = bytes + (SELECT coalesce(sum(bytes), 0) FROM moved)"
    " + (SELECT coalesce(sum(bytes), 0) FROM shared) WHERE id = $1";

/* A hidden row stays where it is, or the sweep could miss it. */
static const char update_sql[] =
    "WITH given AS MATERIALIZED (SELECT *, CASE WHEN (SELECT kind < 2 AND purged_below <= k.serial"
    " FROM millrace_shelves s WHERE s.broker = $1 AND s.id = k.shelf) THEN " ENTRY_PLACE
    " END AS place"
    " FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[],"
    " $7::bigint[], $8::bigint[])"
    " AS k (shelf, rank, serial, deliveries, failures, new_rank, new_serial)),"
    " updated AS (UPDATE millrace_entries e SET rank = new_rank, serial = new_serial,"
    " deliveries = g.deliveries, failures = g.failures FROM given g WHERE e.ctid = place"
    " RETURNING g.shelf, g.rank, new_rank),"
    " moved AS (SELECT shelf, rank, -1 AS change, 0::bigint AS expires FROM updated"
    " UNION ALL SELECT shelf, new_rank, 1, 0 FROM updated), " COUNT_MOVED " SELECT";

static const char remove_sql[] = DELETE_ENTRIES(
    "ctid = ANY (ARRAY(SELECT " ENTRY_PLACE
    " FROM unnest($2::bigint[], $3::bigint[], $4::bigint[]) AS k (shelf, rank, serial)))");

/* A purge or a drop hides its rows. They go a slice at a time, the first in the same commit. */
static const char hide_sql[] =
    "UPDATE millrace_shelves SET purged_below = greatest(purged_below, $3),"
    " kind = greatest(kind, $4) WHERE broker = $1 AND id = $2";

#define NEXT_ROWS                                                                                  \
    "(SELECT ctid AS place, rank, serial, coalesce(octet_length(payload), 0) AS size"              \
    " FROM millrace_entries WHERE broker = $1 AND shelf = $2 AND (rank, serial) >= ($3, $4)"       \
    " ORDER BY rank, serial LIMIT 1024) AS next"
#define SLICE                                                                                      \
    "(SELECT *, sum(size) OVER (ORDER BY rank, serial ROWS UNBOUNDED PRECEDING) - size AS before"  \
    " FROM " NEXT_ROWS ") AS sized WHERE before < 8388608"
#define IS_HIDDEN "least(serial, 9223372036854775806) < " MR_PG_PURGED_BELOW

static const char slice_sql[] = "SELECT rank, serial FROM " SLICE " ORDER BY rank, serial";

static const char sweep_sql[] =
    DELETE_ENTRIES("ctid = ANY (ARRAY(SELECT place FROM " SLICE " AND " IS_HIDDEN "))");

/* Ends the purge or the drop, if no hidden row is left from the slice's start on. */
static const char swept_sql[] =
    "WITH rest AS MATERIALIZED (SELECT count(*) < 1024 AND count(*) FILTER (WHERE " IS_HIDDEN
    ") = 0 AS is_clear FROM " NEXT_ROWS "),"
    " dropped AS (DELETE FROM millrace_shelves WHERE broker = $1 AND id = $2 AND kind = 2"
    " AND (SELECT is_clear FROM rest))"
    " UPDATE millrace_shelves SET purged_below = 0 WHERE broker = $1 AND id = $2 AND kind < 2"
    " AND (SELECT is_clear FROM rest)";

static const char define_sql[] =
    "INSERT INTO millrace_shelves"
    " (broker, id, no_local, destination, client_id, durable_name, selector, kind)"
    " VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (broker, id) DO UPDATE SET no_local = $3,"
    " destination = $4, client_id = $5, durable_name = $6, selector = $7";

void mr_postgres_prepare_changes(struct mr_postgres *self)
{
    struct mr_pg_session *session = &self->session;
    mr_pg_prepare(session, "add", add_sql);
    mr_pg_prepare(session, "update", update_sql);
    mr_pg_prepare(session, "remove", remove_sql);
    mr_pg_prepare(session, "hide", hide_sql);
    mr_pg_prepare(session, "slice", slice_sql);
    mr_pg_prepare(session, "sweep", sweep_sql);
    mr_pg_prepare(session, "swept", swept_sql);
    mr_pg_prepare(session, "define", define_sql);
    mr_pg_prepare(session, "delivered",
                  "UPDATE millrace_shelves SET delivered_below = $3 WHERE broker = $1 AND id = $2");
}

/* Where the numbers of a statement's arrays are in a change. */
#define COLUMN(member)                                                                             \
    {                                                                                              \
        offsetof(struct mr_change, member), sizeof((struct mr_change *)0)->member                  \
    }

struct column {
    size_t offset, size; /* of an int64_t or a uint32_t */
};

static const struct column add_columns[] = {
    COLUMN(queue),
    COLUMN(row.key.rank),
    COLUMN(row.key.serial),
    COLUMN(row.deliveries),
    COLUMN(row.failures),
    COLUMN(row.arrived),
    {0},
};
static const struct column update_columns[] = {
    COLUMN(queue),        COLUMN(old_key.rank), COLUMN(old_key.serial), COLUMN(row.deliveries),
    COLUMN(row.failures), COLUMN(row.key.rank), COLUMN(row.key.serial), {0},
};
static const struct column remove_columns[] = {
    COLUMN(queue),
    COLUMN(old_key.rank),
    COLUMN(old_key.serial),
    {0},
};

static void put_columns(struct mr_postgres *self, struct mr_steps steps,
                        const struct column *columns)
{
    mr_pg_numbers(&self->session, self->broker);
    for (const struct column *column = columns; column->size; column++) {
        mr_pg_array(&self->session, MR_PG_BIGINT, steps.count);
        for (size_t i = 0; i < steps.count; i++) {
            const void *value = (const char *)steps.items[i].change + column->offset;
            mr_pg_number_item(&self->session, column->size == sizeof(int64_t)
                                                  ? *(const int64_t *)value
                                                  : *(const uint32_t *)value);
        }
    }
}

/* A payload that the round adds. */
struct body {
    uint32_t uses;
    int64_t id; /* in millrace_bodies, or 0 */
    int32_t checksum;
    const struct mr_change *first; /* which brings the payload */
    struct mr_text rest;           /* of one that is in parts */
    int64_t uploaded;              /* of those parts */
};

static void number_body(struct mr_postgres *self, struct body *body,
                        const struct mr_payload *payload)
{
    bool in_parts = mr_is_stored_in_parts(payload);
    if (in_parts) {
        struct mr_body_upload upload = mr_body_uploads_take(&self->uploads, payload);
        body->id = upload.id;
        body->uploaded = upload.written;
    }
    if (!body->id && (in_parts || body->uses > 1))
        body->id = self->next_body++;
}

static mr_status send_adds(struct mr_postgres *self, const struct mr_round *round)
{
    struct mr_pg_session *session = &self->session;
    struct mr_steps adds = round->adds;
    struct body *bodies = calloc(round->body_count, sizeof *bodies);
    if (!bodies)
        return mr_out_of_memory();
    for (size_t i = 0; i < adds.count; i++)
        bodies[adds.items[i].body].uses++;

    put_columns(self, adds, add_columns);
    mr_pg_array(session, MR_PG_BIGINT, adds.count);
    for (size_t i = 0; i < adds.count; i++) {
        struct body *body = &bodies[adds.items[i].body];
        if (!body->id)
            number_body(self, body, adds.items[i].change->row.payload);
        mr_pg_number_item(session, body->id);
    }

    mr_pg_array(session, MR_PG_BYTEA, adds.count);
    for (size_t i = 0; i < adds.count; i++) {
        struct body *body = &bodies[adds.items[i].body];
        if (body->first) {
            mr_pg_payload_item(session, NULL, NULL);
        } else {
            body->first = adds.items[i].change;
            body->checksum = mr_pg_payload_item(session, body->first->row.payload, &body->rest);
        }
    }
    mr_pg_array(session, MR_PG_BIGINT, adds.count);
    for (size_t i = 0; i < adds.count; i++)
        mr_pg_number_item(session, bodies[adds.items[i].body].checksum);
    mr_pg_array(session, MR_PG_BIGINT, adds.count);
    for (size_t i = 0; i < adds.count; i++)
        mr_pg_number_item(session, adds.items[i].change->row.payload->envelope.expires);
    mr_pg_send_prepared(session, "add");
    for (size_t i = 0; i < round->body_count; i++)
        if (bodies[i].rest.size > 0)
            mr_postgres_send_parts(self, bodies[i].id, bodies[i].first->row.payload,
                                   bodies[i].uploaded);
    free(bodies);
    return MR_OK;
}

static void send_definition(struct mr_postgres *self, const struct mr_stored_queue *queue)
{
    struct mr_pg_session *session = &self->session;
    mr_pg_numbers(session, self->broker, queue->id, queue->no_local);
    mr_pg_string(session, queue->destination);
    mr_pg_string(session, queue->client_id);
    mr_pg_string(session, queue->durable_name);
    mr_pg_string(session, queue->selector);
    mr_pg_numbers(session, queue->transient);
    mr_pg_send_prepared(session, "define");
}

static void send_for_slice(struct mr_postgres *self, const char *statement, int64_t queue,
                           struct mr_key from)
{
    mr_pg_numbers(&self->session, self->broker, queue, from.rank, from.serial);
    mr_pg_send_prepared(&self->session, statement);
}

static void send_sweep(struct mr_postgres *self, int64_t queue, struct mr_key from)
{
    send_for_slice(self, "sweep", queue, from);
    send_for_slice(self, "swept", queue, from);
}

static void send_purge_or_drop(struct mr_postgres *self, const struct mr_change *change)
{
    struct mr_pg_session *session = &self->session;
    bool drop = change->kind == MR_CHANGE_DROP;
    mr_pg_numbers(session, self->broker, change->queue, drop ? INT64_MAX : change->old_key.serial,
                  drop ? 2 : 0);
    mr_pg_send_prepared(session, "hide");
    if (self->purges_left-- > 0)
        send_sweep(self, change->queue, (struct mr_key){0, 0});
    if (self->swept_queue == change->queue)
        self->sweep_from = (struct mr_key){0, 0};
    self->store.sweeping = true;
}

static mr_status send_round(const struct mr_round *round, void *context)
{
    struct mr_postgres *self = context;
    if (round->removes.count) {
        put_columns(self, round->removes, remove_columns);
        mr_pg_send_prepared(&self->session, "remove");
        self->may_have_loose = true;
    }
    if (round->updates.count) {
        put_columns(self, round->updates, update_columns);
        mr_pg_send_prepared(&self->session, "update");
    }
    mr_status status = round->adds.count ? send_adds(self, round) : MR_OK;
    const struct mr_change *last = round->last;
    if (last && last->kind == MR_CHANGE_DEFINE) {
        send_definition(self, last->definition);
    } else if (last && last->kind == MR_CHANGE_DELIVERED) {
        mr_pg_numbers(&self->session, self->broker, last->queue, last->old_key.serial);
        mr_pg_send_prepared(&self->session, "delivered");
    } else if (last) {
        send_purge_or_drop(self, last);
    }
    return status;
}

void mr_postgres_send_changes(struct mr_postgres *self, const struct mr_change *changes,
                              size_t count)
{
    self->purges_left = PURGES_IN_A_COMMIT;
    mr_status status = mr_apply_rounds(changes, count, send_round, self);
    if (self->session.status == MR_OK)
        self->session.status = status;
}

mr_status mr_postgres_sweep(struct mr_postgres *self)
{
    PGresult *rows;
    send_for_slice(self, "slice", self->swept_queue, self->sweep_from);
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    int last = mr_libpq.PQntuples(rows) - 1;
    struct mr_key next =
        last < 0 ? self->sweep_from
                 : mr_stored_key_after((struct mr_key){mr_pg_get_number(rows, last, 0),
                                                       mr_pg_get_number(rows, last, 1)});
    mr_libpq.PQclear(rows);

    mr_pg_send_prepared(&self->session, "begin");
    send_sweep(self, self->swept_queue, self->sweep_from);
    status = mr_postgres_commit_fenced(self, self->high_water);
    if (status == MR_OK)
        self->sweep_from = next;
    return status;
}
