/* The PostgreSQL store's tables. Names are bytea, so the database's encoding does not matter. */
#include <stdio.h>

#include "base/error.h"
#include "store/postgres.h"

enum {
    FORMAT_VERSION = 2
};

/*
 * A queue goes from empty to millions of rows faster than statistics follow, so plans may not
 * depend on them: the statements are written so that an index is the only way left.
 * Without backend_flush_after, what the session writes piles up in the server's page cache, and
 * every commit's sync waits while a checkpoint writes all that out.
 */
static const char session_settings[] =
    "SELECT set_config(name, value, false) FROM (VALUES"
    " ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_sort', 'off'),"
    " ('jit', 'off'), ('plan_cache_mode', 'force_generic_plan'), ('work_mem', '32MB'),"
    " ('default_transaction_isolation', 'read committed'),"
    " ('client_connection_check_interval', '1s'), ('backend_flush_after', '1MB'),"
    " ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))"
    ") AS wanted (name, value)";

#define HAS_TABLES                                                                                 \
    "EXISTS (SELECT FROM pg_tables WHERE tablename = 'millrace_format'"                            \
    " AND schemaname = ANY (current_schemas(false)))"

/* Makes brokers that start together take turns. */
#define TAKE_TURNS " PERFORM pg_advisory_xact_lock(x'4d696c6c72616365'::bigint);"

/* No row is read or rewritten. A queue's `kind` is as in sqlite.h. */
#define FROM_1_TO_2                                                                                \
    " ALTER TABLE millrace_entries ADD expires bigint, ADD batch bigint,"                          \
    "  ADD payload_checksum bigint, ADD head bytea;"                                               \
    " ALTER TABLE millrace_shelves ADD kind bigint DEFAULT 0, ADD delivered_below bigint DEFAULT " \
    "0,"                                                                                           \
    "  ADD purged_below bigint DEFAULT 0, ADD next_expiry bigint DEFAULT 0;"                       \
    " CREATE TABLE millrace_damaged (broker bigint, shelf bigint, rank bigint, serial bigint,"     \
    "  payload_checksum bigint, payload bytea, found timestamptz DEFAULT now(),"                   \
    "  destination bytea, reason text);"                                                           \
    " ALTER TABLE millrace_bodies ADD in_parts bigint;"                                            \
    " CREATE TABLE millrace_parts (broker bigint, body bigint, number bigint, bytes bytea,"        \
    "  PRIMARY KEY (broker, body, number));"                                                       \
    " ALTER TABLE millrace_parts ALTER bytes SET STORAGE EXTERNAL;"                                \
    " CREATE TABLE millrace_loose (broker bigint, body bigint, PRIMARY KEY (broker, body));"       \
    " UPDATE millrace_format SET version = 2;"

/*
 * Version 1 kept no record of deliveries, so after a kill any message may have had one. A broker
 * that stopped cleanly gave its lease back. The number is that of one whose lease proves nothing.
 */
#define UPGRADE                                                                                    \
    "DO $$ BEGIN" TAKE_TURNS                                                                       \
    " IF (SELECT max(version) FROM millrace_format) > 1 THEN RETURN; END IF;" FROM_1_TO_2          \
    " UPDATE millrace_shelves s SET delivered_below = b.high_water FROM millrace_brokers b"        \
    "  WHERE s.broker = b.id AND isfinite(b.lease_end) AND b.id <> %lld; END $$"

static const char schema[] =
    "DO $$ BEGIN" TAKE_TURNS " IF " HAS_TABLES " THEN RETURN; END IF;"
    " CREATE TABLE millrace_format (version bigint NOT NULL);"
    " INSERT INTO millrace_format VALUES (1);"
    " CREATE TABLE millrace_brokers (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
    "  name text NOT NULL UNIQUE, epoch bigint NOT NULL DEFAULT 0,"
    "  lease_end timestamptz NOT NULL DEFAULT '-infinity',"
    "  high_water bigint NOT NULL DEFAULT 0, bytes bigint NOT NULL DEFAULT 0);"
    " CREATE TABLE millrace_shelves (broker bigint, id bigint, destination bytea, client_id bytea,"
    "  durable_name bytea, selector bytea, no_local bigint, ready_rows bigint DEFAULT 0,"
    "  due_rows bigint DEFAULT 0, PRIMARY KEY (broker, id));"
    " CREATE TABLE millrace_entries (broker bigint, shelf bigint, rank bigint, serial bigint,"
    "  arrived bigint, deliveries bigint, failures bigint, body bigint, payload bytea,"
    "  PRIMARY KEY (broker, shelf, rank, serial))"
    "  WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 0);"
    " CREATE TABLE millrace_bodies (broker bigint, id bigint, uses bigint, payload bytea,"
    "  PRIMARY KEY (broker, id));"
    " ALTER TABLE millrace_entries ALTER payload SET STORAGE EXTERNAL;"
    " ALTER TABLE millrace_bodies ALTER payload SET STORAGE EXTERNAL;" FROM_1_TO_2 " END $$";

static mr_status check_version(struct mr_postgres *self)
{
    struct mr_pg_session *session = &self->session;
    PGresult *rows;
    mr_pg_send(session, "SELECT max(version)::bigint FROM millrace_format");
    mr_status status = mr_pg_finish(session, &rows);
    if (status != MR_OK)
        return status;
    long long version = self->version = mr_pg_get_number(rows, 0, 0);
    mr_libpq.PQclear(rows);
    if (version < 1)
        return mr_fail(MR_ESTORE, "the PostgreSQL store is damaged: it has no format version");
    if (version > FORMAT_VERSION)
        return mr_fail(MR_ESTORE,
                       "the PostgreSQL store has format version %lld, newer than this Millrace "
                       "reads (%d)",
                       version, FORMAT_VERSION);
    return MR_OK;
}

mr_status mr_postgres_check_schema(struct mr_postgres *self, bool create)
{
    struct mr_pg_session *session = &self->session;
    mr_pg_send(session, session_settings);
    mr_status status = mr_pg_finish(session, NULL);
    if (status != MR_OK)
        return status;

    PGresult *rows;
    if (create)
        mr_pg_send(session, schema);
    mr_pg_send(session, "SELECT (" HAS_TABLES ")::int::bigint");
    status = mr_pg_finish(session, &rows);
    if (status != MR_OK)
        return status;
    bool has_tables = mr_pg_get_number(rows, 0, 0);
    mr_libpq.PQclear(rows);
    return has_tables ? check_version(self)
                      : mr_fail(MR_ENOTFOUND, "there is no store in that PostgreSQL database");
}

mr_status mr_postgres_upgrade(struct mr_postgres *self)
{
    if (self->version == FORMAT_VERSION)
        return MR_OK;
    char upgrade[sizeof UPGRADE + 20];
    (void)snprintf(upgrade, sizeof upgrade, UPGRADE,
                   self->was_killed ? 0 : (long long)self->broker);
    mr_pg_send(&self->session, upgrade);
    mr_status status = mr_postgres_finish(self, NULL);
    if (status == MR_OK)
        self->version = FORMAT_VERSION;
    return status;
}
