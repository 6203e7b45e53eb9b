/*
 * Three things keep two brokers from serving one store.
 *
 * The lock is a session's advisory lock. Whoever gets it knows that the last holder's session has
 * ended, and so that each of its commits has either happened or never will.
 *
 * The lease covers the time that a broker takes to learn of that end. A successor waits until
 * `lease_end` by the database's clock. The holder counts the same span from before it asked, by
 * its own clock, so it stops first.
 *
 * The epoch rises with each takeover, and a commit that carries an old one fails.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "store/postgres.h"

enum {
    HOLD_MS = 2900, /* a little short of the lease, as clocks differ in rate */
    RENEW_MS = 500
};

#define NEW_LEASE_END "clock_timestamp() + interval '3 s'"
#define LONG_AGO      "clock_timestamp() - interval '3 s'"

/* The table's number keeps stores in different schemas apart. */
#define LOCK_KEY "tableoid::int, id::int"

static const char enrol_sql[] =
    "INSERT INTO millrace_brokers (name) SELECT $1::text"
    " WHERE NOT EXISTS (SELECT FROM millrace_brokers WHERE name = $1) ON CONFLICT DO NOTHING";

static const char lock_sql[] =
    "SELECT id, pg_try_advisory_lock(" LOCK_KEY ")::int::bigint,"
    " isfinite(lease_end)::int::bigint FROM millrace_brokers WHERE name = $1";

/* A holder whose statement is merely slow is spared: the database is not waiting for it. */
static const char evict_sql[] =
    "SELECT pg_terminate_backend(a.pid) FROM millrace_brokers b, pg_locks l, pg_stat_activity a"
    " WHERE b.id = $1 AND b.lease_end < " LONG_AGO " AND l.locktype = 'advisory' AND l.granted"
    " AND l.database = a.datid AND a.datname = current_database() AND l.classid = b.tableoid"
    " AND l.objid = b.id::oid AND l.objsubid = 2 AND l.pid = a.pid"
    " AND a.wait_event_type = 'Client' AND a.backend_start < " LONG_AGO;

static const char take_sql[] =
    "UPDATE millrace_brokers SET epoch = epoch + 1, lease_end = " NEW_LEASE_END
    " WHERE id = $1 AND lease_end <= clock_timestamp() RETURNING epoch, high_water, bytes,"
    " (SELECT max(id) FROM millrace_bodies WHERE broker = $1),"
    " (current_setting('fsync') = 'off')::int::bigint";

/* With another epoch this breaks NOT NULL, which stops the COMMIT that is sent behind it. */
static const char fence_sql[] =
    "UPDATE millrace_brokers SET epoch = CASE WHEN epoch = $2 THEN epoch END, high_water = $3,"
    " lease_end = " NEW_LEASE_END " WHERE id = $1 RETURNING epoch, bytes";

/* A time in the past frees the store too, and keeps the sign of a kill for the upgrade. */
static const char release_sql[] =
    "UPDATE millrace_brokers SET lease_end = CASE WHEN $3::bigint = 1 THEN " LONG_AGO
    " ELSE '-infinity' END WHERE id = $1 AND epoch = $2"
    " RETURNING pg_advisory_unlock(" LOCK_KEY ")";

static void extend_lease(struct mr_postgres *self, int64_t asked_at)
{
    self->store.held_until = asked_at + HOLD_MS;
    self->renew_at = asked_at + RENEW_MS;
}

mr_status mr_postgres_finish(struct mr_postgres *self, PGresult **rows)
{
    mr_status status = mr_pg_finish(&self->session, rows);
    if (status == MR_EUNKNOWN)
        self->store.held_until = 0;
    return status;
}

static mr_status refuse_as_held(const struct mr_store_place *place)
{
    return mr_fail(MR_EBUSY, "another broker holds the PostgreSQL store under the name '%s'",
                   place->broker_name);
}

static mr_status take_lock(struct mr_postgres *self, const struct mr_store_place *place)
{
    struct mr_pg_session *session = &self->session;
    if (place->create) {
        mr_pg_string(session, place->broker_name);
        mr_pg_send(session, enrol_sql);
    }
    PGresult *rows;
    mr_pg_string(session, place->broker_name);
    mr_pg_send(session, lock_sql);
    mr_status status = mr_pg_finish(session, &rows);
    if (status != MR_OK)
        return status;
    self->broker = mr_pg_get_number(rows, 0, 0);
    self->was_killed = mr_pg_get_number(rows, 0, 2);
    bool locked = mr_pg_get_number(rows, 0, 1);
    mr_libpq.PQclear(rows);
    if (locked)
        return MR_OK;
    if (!self->broker)
        return mr_fail(MR_ENOTFOUND, "that PostgreSQL database has no store for the broker '%s'",
                       place->broker_name);

    mr_pg_numbers(session, self->broker);
    mr_pg_send(session, evict_sql);
    status = mr_pg_finish(session, NULL);
    return status == MR_OK ? refuse_as_held(place) : status;
}

mr_status mr_postgres_acquire(struct mr_postgres *self, const struct mr_store_place *place)
{
    struct mr_pg_session *session = &self->session;
    mr_status status = take_lock(self, place);
    if (status != MR_OK)
        return status;

    PGresult *rows;
    int64_t asked_at = mr_steady_ms();
    mr_pg_prepare(session, "begin", "BEGIN");
    mr_pg_prepare(session, "fence", fence_sql);
    mr_pg_prepare(session, "commit", "COMMIT");
    mr_pg_numbers(session, self->broker);
    mr_pg_send(session, take_sql);
    status = mr_pg_finish(session, &rows);
    if (status != MR_OK)
        return status;
    self->epoch = mr_pg_get_number(rows, 0, 0);
    self->high_water = mr_pg_get_number(rows, 0, 1);
    self->bytes = mr_pg_get_number(rows, 0, 2);
    self->next_body = mr_pg_get_number(rows, 0, 3) + 1;
    if (mr_pg_get_number(rows, 0, 4))
        mr_log(MR_LOG_WARNING, "PostgreSQL has fsync off, so a power cut can lose messages");
    mr_libpq.PQclear(rows);
    if (!self->epoch)
        return refuse_as_held(place);
    extend_lease(self, asked_at);
    return MR_OK;
}

mr_status mr_postgres_commit_fenced(struct mr_postgres *self, int64_t high_water)
{
    struct mr_pg_session *session = &self->session;
    int64_t asked_at = mr_steady_ms();
    mr_pg_numbers(session, self->broker, self->epoch, high_water);
    mr_pg_send_prepared(session, "fence");
    mr_pg_send_prepared(session, "commit");

    PGresult *rows;
    mr_status status = mr_postgres_finish(self, &rows);
    if (status != MR_OK)
        return status;
    bool enrolled = mr_pg_get_number(rows, 0, 0) == self->epoch;
    self->bytes = mr_pg_get_number(rows, 0, 1);
    mr_libpq.PQclear(rows);
    if (!enrolled) {
        session->lost = true;
        self->store.held_until = 0;
        return mr_fail(MR_EUNKNOWN, "this broker's store was deleted from PostgreSQL");
    }
    self->high_water = high_water;
    extend_lease(self, asked_at);
    return MR_OK;
}

mr_status mr_postgres_keep_lease(struct mr_postgres *self)
{
    if (mr_steady_ms() < self->renew_at && !self->session.lost)
        return MR_OK;
    mr_pg_send_prepared(&self->session, "begin");
    return mr_postgres_commit_fenced(self, self->high_water);
}

void mr_postgres_release(struct mr_postgres *self)
{
    if (!self->epoch || self->session.lost)
        return;
    self->store.held_until = 0;
    mr_pg_numbers(&self->session, self->broker, self->epoch,
                  self->was_killed && self->version == 1);
    mr_pg_send(&self->session, release_sql);
    mr_pg_finish(&self->session, NULL); /* if this fails, the lease just runs out */
}
