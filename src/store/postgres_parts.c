/*
 * The parts of a huge body (see parts.h) are rows of millrace_parts. Its headers are a row of
 * millrace_bodies, and millrace_loose lists the bodies that have parts but no such row.
 */
#include "base/list.h"
#include "store/postgres.h"

static const char put_sql[] =
    "WITH put AS (INSERT INTO millrace_parts (broker, body, number, bytes) VALUES ($1, $2, $3, $4))"
    " UPDATE millrace_brokers SET bytes = bytes + octet_length($4::bytea) WHERE id = $1";

/* If the message's queue has gone, the body has no row, and its parts stay loose. */
static const char attach_sql[] =
    "WITH attached AS (UPDATE millrace_bodies SET in_parts = $3 WHERE broker = $1 AND id = $2"
    " RETURNING id) DELETE FROM millrace_loose WHERE broker = $1 AND body = $2"
    " AND EXISTS (SELECT FROM attached)";

static const char delete_sql[] =
    "WITH gone AS (DELETE FROM millrace_parts WHERE ctid = ANY (ARRAY(SELECT ctid"
    " FROM millrace_parts WHERE broker = $1 AND body = $2 ORDER BY number LIMIT 4))"
    " RETURNING octet_length(bytes) AS size),"
    " ended AS (DELETE FROM millrace_loose WHERE broker = $1 AND body = $2"
    " AND (SELECT count(*) FROM gone) < 4)"
    " UPDATE millrace_brokers SET bytes = bytes - (SELECT coalesce(sum(size), 0) FROM gone)"
    " WHERE id = $1";

mr_status mr_postgres_prepare_parts(struct mr_postgres *self)
{
    PGresult *rows;
    mr_pg_prepare(&self->session, "put part", put_sql);
    mr_pg_numbers(&self->session, self->broker);
    mr_pg_send(&self->session, "SELECT max(body) FROM millrace_loose WHERE broker = $1");
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    int64_t last = mr_pg_get_number(rows, 0, 0);
    mr_libpq.PQclear(rows);
    self->next_body = last < self->next_body ? self->next_body : last + 1;
    return MR_OK;
}

static void send_part(struct mr_postgres *self, int64_t body, const struct mr_payload *payload,
                      int64_t number)
{
    struct mr_pg_session *session = &self->session;
    if (number == 0) {
        mr_pg_numbers(session, self->broker, body);
        mr_pg_send(session, "INSERT INTO millrace_loose (broker, body) VALUES ($1, $2)");
    }
    mr_pg_numbers(session, self->broker, body, number);
    mr_pg_bytes(session, mr_part_of(payload, number));
    mr_pg_send_prepared(session, "put part");
    mr_pg_flush(session);
}

mr_status mr_postgres_upload(struct mr_store *store, struct mr_payload *payload, bool *was_done)
{
    struct mr_postgres *self = mr_container_of(store, struct mr_postgres, store);
    struct mr_body_upload *upload;
    mr_status status = mr_body_uploads_get(&self->uploads, payload, &upload);
    *was_done = status == MR_OK && upload->written == mr_part_count(payload);
    if (status != MR_OK || *was_done)
        return status;
    if (!upload->id)
        upload->id = self->next_body++;
    mr_pg_send_prepared(&self->session, "begin");
    send_part(self, upload->id, payload, upload->written);
    status = mr_postgres_commit_fenced(self, self->high_water);
    upload->written += status == MR_OK;
    return status == MR_OK && mr_postgres_keep_lease(self) == MR_EUNKNOWN ? MR_EUNKNOWN : status;
}

void mr_postgres_send_parts(struct mr_postgres *self, int64_t body,
                            const struct mr_payload *payload, int64_t first)
{
    for (int64_t number = first; number < mr_part_count(payload); number++)
        send_part(self, body, payload, number);
    mr_pg_numbers(&self->session, self->broker, body,
                  (int64_t)mr_payload_field(payload, MR_FIELD_BODY).size + 1);
    mr_pg_send(&self->session, attach_sql);
    self->may_have_loose = true;
}

mr_status mr_postgres_find_loose(struct mr_postgres *self, int64_t *body)
{
    PGresult *rows;
    mr_pg_numbers(&self->session, self->broker,
                  (int64_t)mr_buffer_count(&self->uploads, struct mr_body_upload) + 1);
    mr_pg_send(&self->session,
               "SELECT body FROM millrace_loose WHERE broker = $1 ORDER BY body LIMIT $2::bigint");
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    *body = 0;
    for (int i = 0; !*body && i < mr_libpq.PQntuples(rows); i++)
        if (!mr_body_uploads_have(&self->uploads, mr_pg_get_number(rows, i, 0)))
            *body = mr_pg_get_number(rows, i, 0);
    mr_libpq.PQclear(rows);
    self->may_have_loose = false;
    return MR_OK;
}

mr_status mr_postgres_delete_parts(struct mr_postgres *self, int64_t body)
{
    mr_pg_send_prepared(&self->session, "begin");
    mr_pg_numbers(&self->session, self->broker, body);
    mr_pg_send(&self->session, delete_sql);
    return mr_postgres_commit_fenced(self, self->high_water);
}
