/*
 * One connection to PostgreSQL, always in pipeline mode: statements are sent one after another
 * with binary arguments, and mr_pg_finish waits for them all. No wait is without a time limit.
 *
 * The first failure is kept in `status`, and nothing more is sent until mr_pg_finish reports it.
 */
#ifndef MR_STORE_POSTGRES_SESSION_H
#define MR_STORE_POSTGRES_SESSION_H

#include "message/payload.h"
#include "store/libpq.h"

enum {
    MR_PG_MAX_ARGUMENTS = 12,
    MR_PG_PART_SIZE = 512 << 10 /* libpq's buffers never shrink, so a huge value is read in parts */
};

/* PostgreSQL's numbers for the types. */
enum mr_pg_type {
    MR_PG_BYTEA = 17,
    MR_PG_BIGINT = 20
};

struct mr_pg_session {
    PGconn *connection;
    mr_status status;
    bool lost;        /* for good: every later call gives MR_EUNKNOWN */
    int64_t extra_ms; /* of silence allowed in this exchange, for work that is known to be long */

    struct mr_buffer arguments; /* of the next statement, end to end */
    size_t starts[MR_PG_MAX_ARGUMENTS + 1];
    bool absent[MR_PG_MAX_ARGUMENTS];
    int argument_count;
};

/* MR_EINVAL if libpq cannot read the URI. It must have been loaded. */
mr_status mr_pg_check_uri(const char *uri);

/* MR_EIO if no server answers, MR_EDENIED if one refuses. Close the session in either case. */
mr_status mr_pg_connect(struct mr_pg_session *session, const char *uri);
void mr_pg_close(struct mr_pg_session *session);

/* These add arguments. An array's items follow it, and a NULL pointer is SQL's NULL. */
void mr_pg_add_numbers(struct mr_pg_session *session, const int64_t *values, size_t count);
#define mr_pg_numbers(session, ...)                                                                \
    mr_pg_add_numbers(session, (int64_t[]){__VA_ARGS__},                                           \
                      sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t))
void mr_pg_string(struct mr_pg_session *session, const char *string);
void mr_pg_bytes(struct mr_pg_session *session, struct mr_text bytes);
void mr_pg_array(struct mr_pg_session *session, enum mr_pg_type type, size_t count);
void mr_pg_number_item(struct mr_pg_session *session, int64_t value);

/* Returns the payload's checksum. A body that goes in parts is left out, and given as *rest. */
int32_t mr_pg_payload_item(struct mr_pg_session *session, const struct mr_payload *payload,
                           struct mr_text *rest);

void mr_pg_prepare(struct mr_pg_session *session, const char *name, const char *sql);

/* These two use up the arguments. */
void mr_pg_send(struct mr_pg_session *session, const char *sql);
void mr_pg_send_prepared(struct mr_pg_session *session, const char *name);

/* Waits until libpq has passed all that was sent to the socket. */
void mr_pg_flush(struct mr_pg_session *session);

/*
 * Waits for all that was sent. On success *rows, if asked for, is the result of the last statement
 * that gives rows, for the caller to clear. On failure an open transaction is rolled back; if that
 * is not certain, the status is MR_EUNKNOWN.
 */
mr_status mr_pg_finish(struct mr_pg_session *session, PGresult **rows);

/* Reads a bigint. A row that is not there, or NULL, reads as 0. */
int64_t mr_pg_get_number(const PGresult *rows, int row, int column);

#endif
