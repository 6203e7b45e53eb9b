/* Reads a page of a queue from PostgreSQL, and moves damaged messages to millrace_damaged. */
#include "base/error.h"
#include "base/list.h"
#include "store/damage.h"
#include "store/expiry.h"
#include "store/postgres.h"

#define PAYLOAD_OF_ENTRY                                                                           \
    "coalesce(payload, (SELECT b.payload FROM millrace_bodies b WHERE b.broker = $1 AND b.id = "   \
    "body), '')"

/* The bytes of the payload that are in millrace_parts. */
#define IN_PARTS                                                                                   \
    "CASE WHEN body IS NULL THEN 0 ELSE least(greatest((SELECT in_parts FROM millrace_bodies b"    \
    " WHERE b.broker = $1 AND b.id = body), 0), 1000000000) END"

#define PARTS_OF_ENTRY "millrace_parts p WHERE p.broker = $1 AND p.body = e.body"

/* The rows from the key ($3, $4) on. The search starts past the hidden rows of the first rank. */
#define FROM_KEY(purged_below)                                                                     \
    " FROM millrace_entries WHERE broker = $1 AND shelf = $2 AND serial >= " purged_below          \
    " AND (rank, serial) >= ($3, greatest($4, " purged_below "))"

/* A large payload is fetched only if it is sent: its length is known without reading it. */
#define READ_SQL(checksum, purged_below, in_parts)                                                 \
    "SELECT rank, serial, arrived, deliveries, failures,"                                          \
    " CASE WHEN octet_length(payload) + in_parts <= $8::bigint THEN payload END, more, checksum,"  \
    " octet_length(payload) + in_parts, in_parts FROM ("                                           \
    " SELECT *, sum((octet_length(payload) + in_parts)::int) OVER w"                               \
    " - octet_length(payload) - in_parts AS bytes_before,"                                         \
    " lead(1::bigint) OVER w AS more FROM ("                                                       \
    "  SELECT rank, serial, arrived, deliveries, failures, " PAYLOAD_OF_ENTRY                      \
    " AS payload, " in_parts " AS in_parts, " checksum " AS checksum" FROM_KEY(                    \
        purged_below) " AND rank < $5 ORDER BY rank, serial LIMIT $6::bigint + 1) AS page"         \
                      " WINDOW w AS (ORDER BY rank, serial ROWS UNBOUNDED PRECEDING)) AS sized"    \
                      " WHERE bytes_before <= $7::bigint ORDER BY rank, serial LIMIT $6"

static const char part_sql[] =
    "SELECT (SELECT bytes FROM " PARTS_OF_ENTRY " AND number = $5)"
    " FROM millrace_entries e WHERE broker = $1 AND shelf = $2 AND rank = $3 AND serial = $4";

static const char substring_sql[] =
    "SELECT substring(" PAYLOAD_OF_ENTRY " FROM $5::bigint::int + 1 FOR $6::bigint::int)"
    " FROM millrace_entries WHERE broker = $1 AND shelf = $2 AND rank = $3 AND serial = $4";

static const char expiries_sql[] =
    "SELECT rank, serial, expires" FROM_KEY(MR_PG_PURGED_BELOW) " AND rank < $5"
                                                                " ORDER BY rank, serial LIMIT $6";

static const char name_sql[] =
    "SELECT destination || coalesce(' for '::bytea || client_id || ':'::bytea || durable_name, '')"
    " FROM millrace_shelves WHERE broker = $1 AND id = $2";

static const char set_aside_sql[] =
    "INSERT INTO millrace_damaged (broker, shelf, rank, serial, payload_checksum, payload,"
    " destination, reason) SELECT broker, shelf, rank, serial, payload_checksum, " PAYLOAD_OF_ENTRY
    " || coalesce((SELECT string_agg(bytes, '' ORDER BY number) FROM " PARTS_OF_ENTRY "), ''),"
    " $5::bytea, $6::text FROM millrace_entries e WHERE broker = $1 AND shelf = $2 AND rank = $3"
    " AND serial = $4";

void mr_postgres_prepare_read(struct mr_postgres *self)
{
    mr_pg_prepare(&self->session, "read",
                  self->version == 1 ? READ_SQL("0::bigint", "0::bigint", "0::bigint")
                                     : READ_SQL("payload_checksum", MR_PG_PURGED_BELOW, IN_PARTS));
}

static mr_status set_aside(struct mr_postgres *self, int64_t queue, const struct mr_row *row,
                           const char *flaw)
{
    struct mr_pg_session *session = &self->session;
    PGresult *names;
    mr_pg_numbers(session, self->broker, queue);
    mr_pg_send(session, name_sql);
    mr_status status = mr_postgres_finish(self, &names);
    if (status != MR_OK)
        return status;
    const char *name =
        mr_libpq.PQntuples(names) ? mr_libpq.PQgetvalue(names, 0, 0) : "an unknown destination";
    mr_report_damaged_row(&self->store, name, row, flaw);

    if (!self->store.inspector) {
        mr_pg_send_prepared(session, "begin");
        mr_pg_numbers(session, self->broker, queue, row->key.rank, row->key.serial);
        mr_pg_string(session, name);
        mr_pg_string(session, flaw);
        mr_pg_send(session, set_aside_sql);
        mr_postgres_send_changes(
            self, &(struct mr_change){MR_CHANGE_REMOVE, queue, .old_key = row->key}, 1);
        status = mr_postgres_commit_fenced(self, self->high_water);
    }
    mr_libpq.PQclear(names);
    /* If that fails, the reader goes on all the same, and a later one finds the damage again. */
    return status == MR_EUNKNOWN ? status : MR_OK;
}

static mr_status append_value(struct mr_postgres *self, const char *sql, struct mr_buffer *to)
{
    PGresult *value = NULL;
    mr_pg_send(&self->session, sql);
    mr_status status = mr_postgres_finish(self, &value);
    if (status == MR_OK && mr_libpq.PQntuples(value) > 0)
        mr_buffer_append(to, mr_libpq.PQgetvalue(value, 0, 0),
                         (size_t)mr_libpq.PQgetlength(value, 0, 0));
    mr_libpq.PQclear(value);
    return status;
}

/*
 * Reads up to `most` parts, after the rest of the payload. A part that is missing leaves the
 * payload short, which decoding then finds.
 */
static mr_status download_row(struct mr_postgres *self, const PGresult *result, int i,
                              int64_t queue, struct mr_body_download *download, int64_t most)
{
    struct mr_pg_session *session = &self->session;
    struct mr_key key = {mr_pg_get_number(result, i, 0), mr_pg_get_number(result, i, 1)};
    int64_t size = mr_pg_get_number(result, i, 8), in_parts = mr_pg_get_number(result, i, 9);
    mr_status status = MR_OK;
    if (mr_body_download_begin(download, key.serial, mr_pg_get_number(result, i, 7),
                               (size_t)size)) {
        status = mr_buffer_reserve(&download->bytes, (size_t)size) ? MR_OK : mr_out_of_memory();
        for (int64_t start = 0; status == MR_OK && start < size - in_parts;
             start += MR_PG_PART_SIZE) {
            mr_pg_numbers(session, self->broker, queue, key.rank, key.serial, start,
                          MR_PG_PART_SIZE);
            status = append_value(self, substring_sql, &download->bytes);
        }
    }
    for (; status == MR_OK && most > 0 && download->parts * MR_PART_SIZE < in_parts; most--) {
        mr_pg_numbers(session, self->broker, queue, key.rank, key.serial, download->parts);
        status = append_value(self, part_sql, &download->bytes);
        download->parts++;
    }
    download->paused = status == MR_OK && download->parts * MR_PART_SIZE < in_parts;
    return status;
}

/* Gives the row its payload, or sets it aside, or pauses the request's download. */
static mr_status decode_row(struct mr_postgres *self, const PGresult *result, int i,
                            const struct mr_page_request *request, struct mr_row *row)
{
    struct mr_body_download own = {0}, *download = request->download ? request->download : &own;
    struct mr_text bytes = {mr_libpq.PQgetvalue(result, i, 5),
                            (size_t)mr_pg_get_number(result, i, 8)};
    bool is_huge = bytes.size > MR_HUGE_SIZE;
    mr_status status = MR_OK;
    if (is_huge) {
        status = download_row(self, result, i, request->queue, download,
                              request->download ? MR_PARTS_IN_A_STEP : INT64_MAX);
        bytes = mr_buffer_text(&download->bytes);
    }
    const char *flaw = NULL;
    if (status == MR_OK && !download->paused)
        status = mr_decode_checked(bytes, is_huge ? &download->bytes : NULL,
                                   mr_pg_get_number(result, i, 7), &row->payload, &flaw);
    if (is_huge && !download->paused)
        mr_body_download_clear(download);
    return flaw ? set_aside(self, request->queue, row, flaw) : status;
}

/* Moves the request past each row that is taken or set aside, and ends it at one not admitted. */
static mr_status decode_rows(struct mr_postgres *self, const PGresult *result,
                             struct mr_page_request *request, struct mr_row *rows, size_t *count)
{
    mr_status status = MR_OK;
    for (int i = 0; status == MR_OK && i < mr_libpq.PQntuples(result); i++) {
        bool downloads = request->download && mr_pg_get_number(result, i, 9) > 0;
        if ((downloads && *count > 0) ||
            !mr_page_admits(request, (size_t)mr_pg_get_number(result, i, 8))) {
            request->max_rows = 0;
            break;
        }
        struct mr_row row = {
            .key = {mr_pg_get_number(result, i, 0), mr_pg_get_number(result, i, 1)},
            .arrived = mr_pg_get_number(result, i, 2),
            .deliveries = (uint32_t)mr_pg_get_number(result, i, 3),
            .failures = (uint32_t)mr_pg_get_number(result, i, 4),
        };
        status = decode_row(self, result, i, request, &row);
        if (downloads && request->download->paused) {
            request->max_rows = 0;
            break;
        }
        if (row.payload)
            rows[(*count)++] = row;
        else /* if this row stays, a repeated call would download it again and again */
            request->download = NULL;
        request->from = mr_stored_key_after(row.key);
    }
    while (status != MR_OK && *count > 0)
        mr_payload_release(rows[--*count].payload);
    return status;
}

static int64_t bounded(size_t limit)
{
    return limit < INT32_MAX ? (int64_t)limit : INT32_MAX;
}

static mr_status read_once(struct mr_postgres *self, struct mr_page_request *request,
                           struct mr_row *rows, size_t *count, bool *more)
{
    struct mr_pg_session *session = &self->session;
    mr_pg_numbers(session, self->broker, request->queue, request->from.rank, request->from.serial,
                  request->rank_limit, bounded(request->max_rows), bounded(request->max_bytes),
                  MR_HUGE_SIZE);
    mr_pg_send_prepared(session, "read");

    PGresult *result;
    mr_status status = mr_postgres_finish(self, &result);
    if (status != MR_OK)
        return status;
    int found = mr_libpq.PQntuples(result);
    status = decode_rows(self, result, request, rows, count);
    *more = request->max_rows == 0 || (found > 0 && mr_pg_get_number(result, found - 1, 6) != 0);
    mr_libpq.PQclear(result);
    return status;
}

mr_status mr_postgres_read(struct mr_store *store, const struct mr_page_request *request,
                           struct mr_row *rows, size_t *count, bool *more)
{
    struct mr_postgres *self = mr_container_of(store, struct mr_postgres, store);
    struct mr_page_request rest = *request;
    mr_status status;
    *count = 0;
    do
        status = read_once(self, &rest, rows, count, more);
    while (status == MR_OK && *count == 0 && *more && rest.max_rows > 0);
    return status;
}

mr_status mr_postgres_find_expired(struct mr_store *store, struct mr_expiry_search *search)
{
    struct mr_postgres *self = mr_container_of(store, struct mr_postgres, store);
    struct mr_pg_session *session = &self->session;
    PGresult *rows;
    mr_pg_numbers(session, self->broker, search->queue, search->from.rank, search->from.serial,
                  MR_FIRST_DUE_RANK, MR_EXPIRY_STEP_ROWS);
    mr_pg_send(session, expiries_sql);
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    struct mr_expiry_step step = mr_expiry_step_start(search);
    for (int i = 0; i < mr_libpq.PQntuples(rows); i++) {
        struct mr_key key = {mr_pg_get_number(rows, i, 0), mr_pg_get_number(rows, i, 1)};
        int64_t expires =
            mr_libpq.PQgetisnull(rows, i, 2) ? MR_UNKNOWN_EXPIRY : mr_pg_get_number(rows, i, 2);
        if (!mr_expiry_step_take(&step, key, expires))
            break;
    }
    mr_libpq.PQclear(rows);
    return MR_OK;
}

mr_status mr_postgres_report_set_aside(struct mr_postgres *self)
{
    if (self->version == 1)
        return MR_OK;
    PGresult *rows;
    mr_pg_numbers(&self->session, self->broker);
    mr_pg_send(&self->session,
               "SELECT serial, destination, reason FROM millrace_damaged WHERE broker = $1");
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    for (int i = 0; i < mr_libpq.PQntuples(rows); i++)
        mr_report_damage(&self->store, 1, "message %lld of %s was set aside: %s",
                         (long long)mr_pg_get_number(rows, i, 0), mr_libpq.PQgetvalue(rows, i, 1),
                         mr_libpq.PQgetvalue(rows, i, 2));
    mr_libpq.PQclear(rows);
    return MR_OK;
}
