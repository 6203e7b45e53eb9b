/* The socket never blocks: libpq's own waits have no time limit once it has connected. */
#include "store/postgres_session.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "store/damage.h"
#include "store/parts.h"

enum {
    SILENCE_MS = 10000,
    SLOWEST_BYTES_PER_MS = 4096,
    KEPT_ARGUMENT_BYTES = 4 << 20,
    OLDEST_SERVER = 140000
};

#define DISK_FULL          "53100"
#define NOT_NULL_VIOLATION "23502" /* how a fenced statement fails: see postgres_lease.c */

/* For "%.*s": libpq's messages go on with lines of advice. */
#define FIRST_LINE(text) (int)strcspn(text, "\n"), text

static void lose(struct mr_pg_session *session, const char *reason)
{
    if (!session->lost)
        mr_set_error("lost the PostgreSQL store: %.*s", FIRST_LINE(reason));
    session->lost = true;
    session->status = MR_EUNKNOWN;
}

/*
 * When its wait for a replica is cancelled, a commit succeeds with a warning. It can then be
 * neither confirmed nor taken back, so the store is given up. Whoever takes it next reads what is
 * there, after a commit of its own that waits for the replica to have it all. The warning has no
 * code of its own and its text is translated, so it is known by where it comes from.
 */
static void take_notice(void *context, const PGresult *notice)
{
    const char *severity = mr_libpq.PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *source = mr_libpq.PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
    const char *message = mr_libpq.PQresultErrorMessage(notice);
    mr_log(MR_LOG_DEBUG, "PostgreSQL says: %.*s", FIRST_LINE(message));
    if (severity && source && strcmp(severity, "WARNING") == 0 &&
        strcmp(source, "SyncRepWaitForLSN") == 0)
        lose(context, "a commit may not have been replicated, as the wait for that was cancelled");
}

/*
 * This file's time limits stand in for the role's, under which a large purge could never finish.
 * The role must not hide the warning above, either. Older servers lack transaction_timeout.
 */
static mr_status override_role(struct mr_pg_session *session)
{
    mr_pg_send(session, "SET statement_timeout = 0");
    mr_pg_send(session, "SELECT set_config(name, value, false) FROM (VALUES"
                        " ('lock_timeout', '0'), ('transaction_timeout', '0'),"
                        " ('idle_in_transaction_session_timeout', '0'),"
                        " ('idle_session_timeout', '0'), ('client_min_messages', 'notice')"
                        ") AS wanted (name, value) WHERE current_setting(name, true) IS NOT NULL");
    mr_status status = mr_pg_finish(session, NULL);
    return status == MR_EUNKNOWN ? MR_EIO : status;
}

/*
 * libpq quotes a URI that it cannot parse, and reads an unescaped '@' or '/' in a password as the
 * start of a host or a database, which it then names in errors.
 */
mr_status mr_pg_check_uri(const char *uri)
{
    const char *authority = strstr(uri, "://") + 3;
    const char *last_at = strrchr(authority, '@');
    PQconninfoOption *options = mr_libpq.PQconninfoParse(uri, NULL);
    bool valid = options && (!last_at || last_at == strpbrk(authority, "@/"));
    mr_libpq.PQconninfoFree(options);
    return valid ? MR_OK
                 : mr_fail(MR_EINVAL, "the PostgreSQL URI is not valid; check its options, and "
                                      "write @, / and %% in a value as %%40, %%2F and %%25");
}

mr_status mr_pg_connect(struct mr_pg_session *session, const char *uri)
{
    mr_status status = mr_pg_check_uri(uri);
    if (status != MR_OK)
        return status;

    /* What the URI says wins over what comes before it. */
    const char *const keys[] = {"connect_timeout", "target_session_attrs",
                                "fallback_application_name", "dbname", NULL};
    const char *const values[] = {"5", "read-write", "millrace", uri, NULL};
    PGconn *connection = session->connection = mr_libpq.PQconnectdbParams(keys, values, true);
    if (!connection)
        return mr_out_of_memory();
    if (mr_libpq.PQstatus(connection) != CONNECTION_OK) {
        /* Only a server that was up can have asked for a password. */
        bool refused = mr_libpq.PQconnectionNeedsPassword(connection) ||
                       (mr_libpq.PQconnectionUsedPassword(connection) &&
                        strstr(mr_libpq.PQerrorMessage(connection), "authentication failed"));
        return mr_fail(refused ? MR_EDENIED : MR_EIO, "cannot connect to PostgreSQL: %.*s",
                       FIRST_LINE(mr_libpq.PQerrorMessage(connection)));
    }
    if (mr_libpq.PQserverVersion(connection) < OLDEST_SERVER)
        return mr_fail(MR_EUNSUPPORTED, "the store needs PostgreSQL 14 or later");
    mr_libpq.PQsetNoticeReceiver(connection, take_notice, session);
    if (mr_libpq.PQsetnonblocking(connection, true) != 0 ||
        !mr_libpq.PQenterPipelineMode(connection))
        return mr_fail(MR_EIO, "cannot use the connection to PostgreSQL: %.*s",
                       FIRST_LINE(mr_libpq.PQerrorMessage(connection)));
    return override_role(session);
}

void mr_pg_close(struct mr_pg_session *session)
{
    mr_libpq.PQfinish(session->connection);
    mr_buffer_free(&session->arguments);
}

static void append_word(struct mr_pg_session *session, uint32_t value)
{
    value = htobe32(value);
    mr_buffer_append(&session->arguments, &value, sizeof value);
}

static void append_number(struct mr_pg_session *session, int64_t value)
{
    uint64_t bytes = htobe64((uint64_t)value);
    mr_buffer_append(&session->arguments, &bytes, sizeof bytes);
}

static void start_argument(struct mr_pg_session *session, bool absent)
{
    session->starts[session->argument_count] = session->arguments.size;
    session->absent[session->argument_count++] = absent;
}

void mr_pg_add_numbers(struct mr_pg_session *session, const int64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        start_argument(session, false);
        append_number(session, values[i]);
    }
}

void mr_pg_bytes(struct mr_pg_session *session, struct mr_text bytes)
{
    start_argument(session, !bytes.data);
    mr_buffer_append(&session->arguments, bytes.data, bytes.size);
}

void mr_pg_string(struct mr_pg_session *session, const char *string)
{
    mr_pg_bytes(session, mr_text_of(string));
}

void mr_pg_array(struct mr_pg_session *session, enum mr_pg_type type, size_t count)
{
    start_argument(session, false);
    append_word(session, 1); /* dimensions */
    append_word(session, 1); /* it may hold NULLs */
    append_word(session, type);
    append_word(session, (uint32_t)count);
    append_word(session, 1); /* the first index */
}

void mr_pg_number_item(struct mr_pg_session *session, int64_t value)
{
    append_word(session, sizeof value);
    append_number(session, value);
}

int32_t mr_pg_payload_item(struct mr_pg_session *session, const struct mr_payload *payload,
                           struct mr_text *rest)
{
    struct mr_buffer *arguments = &session->arguments;
    append_word(session, UINT32_MAX); /* the length that means NULL */
    size_t start = arguments->size;
    if (!payload)
        return MR_NO_CHECKSUM;
    bool is_huge = mr_is_stored_in_parts(payload);
    if (is_huge)
        mr_payload_encode_headers(payload, arguments, rest);
    else
        mr_payload_encode(payload, arguments);
    if (arguments->failed)
        return MR_NO_CHECKSUM;
    uint32_t length = htobe32((uint32_t)(arguments->size - start));
    memcpy(arguments->data + start - sizeof length, &length, sizeof length);
    struct mr_text item = mr_text_after(mr_buffer_text(arguments), start);
    int32_t checksum = is_huge ? mr_checksum_of_parts(item, *rest) : mr_checksum(item, 0);
    arguments->failed = checksum == MR_NO_CHECKSUM;
    if (session->status == MR_OK)
        session->status = mr_check_stored_size(payload);
    return checksum;
}

static void check_call(struct mr_pg_session *session, bool succeeded)
{
    if (!succeeded)
        lose(session, mr_libpq.PQerrorMessage(session->connection));
}

static bool may_send(struct mr_pg_session *session)
{
    if (session->status != MR_OK)
        return false;
    if (session->lost)
        session->status = mr_fail(MR_EUNKNOWN, "this broker no longer holds the PostgreSQL store");
    else if (session->arguments.failed)
        session->status = mr_out_of_memory();
    return session->status == MR_OK;
}

void mr_pg_prepare(struct mr_pg_session *session, const char *name, const char *sql)
{
    if (may_send(session))
        check_call(session, mr_libpq.PQsendPrepare(session->connection, name, sql, 0, NULL));
}

static void send_statement(struct mr_pg_session *session, const char *text, bool prepared)
{
    const char *values[MR_PG_MAX_ARGUMENTS];
    int lengths[MR_PG_MAX_ARGUMENTS], formats[MR_PG_MAX_ARGUMENTS];
    int count = session->argument_count, binary = 1;
    if (may_send(session)) {
        session->starts[count] = session->arguments.size;
        for (int i = 0; i < count; i++) {
            values[i] = session->absent[i] ? NULL : session->arguments.data + session->starts[i];
            lengths[i] = (int)(session->starts[i + 1] - session->starts[i]);
            formats[i] = binary;
        }
        PGconn *connection = session->connection;
        check_call(session, prepared
                                ? mr_libpq.PQsendQueryPrepared(connection, text, count, values,
                                                               lengths, formats, binary)
                                : mr_libpq.PQsendQueryParams(connection, text, count, NULL, values,
                                                             lengths, formats, binary));
    }
    session->extra_ms += (int64_t)session->arguments.size / SLOWEST_BYTES_PER_MS;
    session->argument_count = 0;
    session->arguments.size = 0;
    if (session->arguments.failed || session->arguments.capacity > KEPT_ARGUMENT_BYTES)
        mr_buffer_free(&session->arguments);
}

void mr_pg_send(struct mr_pg_session *session, const char *sql)
{
    send_statement(session, sql, false);
}

void mr_pg_send_prepared(struct mr_pg_session *session, const char *name)
{
    send_statement(session, name, true);
}

/* Writes what it can, and says whether any is left. */
static bool write_some(struct mr_pg_session *session)
{
    int unsent = mr_libpq.PQflush(session->connection);
    check_call(session, unsent >= 0);
    return unsent > 0;
}

/* Waits until the socket can move more bytes, and reads. */
static void await_socket(struct mr_pg_session *session, bool unsent)
{
    struct pollfd socket = {mr_libpq.PQsocket(session->connection),
                            unsent ? POLLIN | POLLOUT : POLLIN, 0};
    int64_t deadline = mr_steady_ms() + SILENCE_MS + session->extra_ms;
    int ready;
    do {
        int64_t left = deadline - mr_steady_ms();
        ready = poll(&socket, 1, left > 0 ? (int)left : 0);
    } while (ready < 0 && errno == EINTR);

    if (ready <= 0)
        lose(session, "the database did not answer in time");
    else
        check_call(session, mr_libpq.PQconsumeInput(session->connection));
}

static void move_bytes(struct mr_pg_session *session)
{
    bool unsent = write_some(session);
    if (!session->lost && mr_libpq.PQisBusy(session->connection))
        await_socket(session, unsent);
}

void mr_pg_flush(struct mr_pg_session *session)
{
    while (!session->lost && write_some(session))
        await_socket(session, true);
}

static void note_error(struct mr_pg_session *session, const PGresult *result)
{
    const char *severity = mr_libpq.PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *code = mr_libpq.PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = mr_libpq.PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!severity || !code || !message)
        lose(session, mr_libpq.PQresultErrorMessage(result));
    else if (strcmp(severity, "ERROR") != 0)
        lose(session, message);
    else if (strcmp(code, NOT_NULL_VIOLATION) == 0)
        lose(session, "another broker has taken the store over");
    else if (session->status == MR_OK)
        session->status = mr_fail(strcmp(code, DISK_FULL) == 0 ? MR_EFULL : MR_ESTORE,
                                  "the PostgreSQL store failed: %s", message);
}

/* Returns the last result that has rows, or NULL. */
static PGresult *exchange(struct mr_pg_session *session)
{
    PGresult *rows = NULL;
    if (!session->lost)
        check_call(session, mr_libpq.PQpipelineSync(session->connection));
    for (bool done = false; !done && !session->lost;) {
        if (mr_libpq.PQisBusy(session->connection)) {
            move_bytes(session);
            continue;
        }
        PGresult *result = mr_libpq.PQgetResult(session->connection);
        if (!result) {
            check_call(session, mr_libpq.PQstatus(session->connection) == CONNECTION_OK);
        } else if (mr_libpq.PQresultStatus(result) == PGRES_TUPLES_OK) {
            mr_libpq.PQclear(rows);
            rows = result;
        } else {
            done = mr_libpq.PQresultStatus(result) == PGRES_PIPELINE_SYNC;
            if (mr_libpq.PQresultStatus(result) == PGRES_FATAL_ERROR)
                note_error(session, result);
            mr_libpq.PQclear(result);
        }
    }
    return rows;
}

mr_status mr_pg_finish(struct mr_pg_session *session, PGresult **rows)
{
    PGresult *result = exchange(session);
    if (session->status != MR_OK && !session->lost) {
        check_call(session, mr_libpq.PQsendQueryParams(session->connection, "ROLLBACK", 0, NULL,
                                                       NULL, NULL, NULL, 0));
        mr_libpq.PQclear(exchange(session));
    }
    mr_status status = session->status;
    session->status = MR_OK;
    session->extra_ms = 0;
    if (status == MR_OK && rows)
        *rows = result;
    else
        mr_libpq.PQclear(result);
    return status;
}

int64_t mr_pg_get_number(const PGresult *rows, int row, int column)
{
    uint64_t bytes = 0;
    if (row < mr_libpq.PQntuples(rows) && mr_libpq.PQgetlength(rows, row, column) == sizeof bytes)
        memcpy(&bytes, mr_libpq.PQgetvalue(rows, row, column), sizeof bytes);
    return (int64_t)be64toh(bytes);
}
