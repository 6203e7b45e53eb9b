/* What is particular to the shared store: who holds it, and what a holder that is gone can do. */
#include <libpq-fe.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "fixture.h"
#include "store/copy.h"

/* Runs a statement from another session, with the broker's name as $1. */
static void meddle(const char *sql)
{
    const char *name = broker_name;
    PGconn *connection = PQconnectdb(location);
    PGresult *result =
        PQexecParams(connection, sql, strstr(sql, "$1") != NULL, NULL, &name, NULL, NULL, 0);
    ck_assert_msg(PQresultStatus(result) != PGRES_FATAL_ERROR, "%s", PQerrorMessage(connection));
    PQclear(result);
    PQfinish(connection);
}

/* Polls as a standby does. Whenever it gets the store, the old holder's lease must have ended. */
static struct mr_store *take_over(void)
{
    struct mr_store *successor;
    mr_status status;
    while ((status = mr_store_open(location, broker_name, &successor)) == MR_EBUSY)
        poll(NULL, 0, 100);
    assert_ok(status);
    ck_assert_int_le(store->held_until, mr_steady_ms());
    return successor;
}

static void assert_store_is_lost(void)
{
    int64_t again_in;
    assert_status(add_range(1, 4, 1, 10), MR_EUNKNOWN);
    ck_assert_int_eq(store->held_until, 0);
    assert_status(store->ops->maintain(store, true, &again_in), MR_EUNKNOWN);
}

START_TEST(a_successor_outlasts_the_lease_of_a_holder_that_is_silent_or_cut_off)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 10));
    if (_i)
        meddle("SELECT pg_terminate_backend(pid) FROM pg_locks, millrace_brokers"
               " WHERE locktype = 'advisory' AND objid = id AND name = $1");
    struct mr_store *successor = take_over();
    assert_store_is_lost();
    close_store();
    store = successor;
    assert_range(1, 1, 3, 10);
}
END_TEST

START_TEST(a_commit_with_an_old_epoch_is_fenced_off)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 10));
    meddle("UPDATE millrace_brokers SET epoch = epoch + 1 WHERE name = $1");
    assert_store_is_lost();
    struct mr_store *successor = take_over();
    close_store();
    store = successor;
    assert_range(1, 1, 3, 10);
}
END_TEST

START_TEST(upkeep_renews_the_lease)
{
    int64_t first = store->held_until, again_in = 0;
    while (store->held_until == first) {
        poll(NULL, 0, (int)again_in);
        assert_ok(store->ops->maintain(store, true, &again_in));
        ck_assert_int_le(again_in, 1000);
    }
    ck_assert_int_gt(store->held_until, first);
}
END_TEST

START_TEST(the_session_syncs_its_commits_and_flushes_its_writes)
{
    ck_assert_int_eq(setenv("PGOPTIONS", "-c synchronous_commit=off -c backend_flush_after=0", 1),
                     0);
    reopen_store();
    meddle("ALTER TABLE millrace_shelves ADD CONSTRAINT settings"
           " CHECK (current_setting('synchronous_commit') = 'on'"
           " AND current_setting('backend_flush_after') <> '0') NOT VALID");
    struct mr_stored_queue queue = {.id = 1, .destination = "/queue/test"};
    mr_status status = try_commit({MR_CHANGE_DEFINE, 1, .definition = &queue});
    meddle("ALTER TABLE millrace_shelves DROP CONSTRAINT settings");
    assert_ok(status);
}
END_TEST

START_TEST(brokers_with_other_names_share_the_database)
{
    struct mr_store *first = store;
    define_queue(1);
    assert_ok(add_range(1, 1, 3, 10));
    broker_name[0] = 'x';
    assert_ok(mr_store_open(location, broker_name, &store));
    ck_assert_int_eq(find_queue(1).id, 0);
    define_queue(1);
    assert_ok(add_range(1, 1, 5, 20));
    must_commit({.kind = MR_CHANGE_DROP, .queue = 1});
    close_store();
    store = first;
    assert_range(1, 1, 3, 10);
}
END_TEST

static void count_finding(const char *finding, int64_t messages, void *context)
{
    ck_assert_ptr_nonnull(strstr(finding, "of /queue/test"));
    *(int64_t *)context += messages;
}

static int64_t count_lost(void)
{
    int64_t lost = 0;
    close_store();
    assert_ok(mr_store_salvage(location, NULL, broker_name, NULL,
                               &(struct mr_inspector){count_finding, &lost}));
    reopen_store();
    return lost;
}

#define OF_THIS_BROKER " broker = (SELECT id FROM millrace_brokers WHERE name = $1)"

/* Loops over a part that has changed, and one that is missing. */
START_TEST(damage_to_a_part_costs_only_its_message)
{
    define_queue(1);
    assert_ok(add_range(1, 1, 1, 5 << 20));
    meddle(_i ? "DELETE FROM millrace_parts WHERE number = 2 AND" OF_THIS_BROKER
              : "UPDATE millrace_parts SET bytes = set_byte(bytes, 120, 255)"
                " WHERE number = 2 AND" OF_THIS_BROKER);
    assert_ok(add_range(1, 2, 1, 5 << 20));
    ck_assert_int_eq(count_lost(), 1);
    assert_range(1, 2, 1, 5 << 20);
    ck_assert_uint_eq(store->damaged, 1);
    finish_upkeep();
    ck_assert_int_lt(store->ops->size(store), 7 << 20);
}
END_TEST

START_TEST(changed_payloads_are_set_aside)
{
    struct mr_payload *shared = make_payload(0, 100);
    define_queue(1);
    define_queue(2);
    must_commit(adding(1, (struct mr_key){0, 0}, shared), adding(2, (struct mr_key){0, 0}, shared));
    mr_payload_release(shared);
    assert_ok(add_range(1, 1, 110, 100));
    meddle("UPDATE millrace_bodies SET payload = set_byte(payload, 120, 255) WHERE" OF_THIS_BROKER);
    meddle("UPDATE millrace_entries SET payload = set_byte(payload, 120, 255)"
           " WHERE serial < 105 AND" OF_THIS_BROKER); /* more than a page of them */
    ck_assert_int_eq(count_lost(), 106);

    assert_range(1, 105, 6, 100);
    assert_range(2, 0, 0, 100);
    ck_assert_uint_eq(store->damaged, 106);
    ck_assert_int_eq(count_lost(), 106);
    assert_range(1, 105, 6, 100);
    ck_assert_uint_eq(store->damaged, 0);
}
END_TEST

START_TEST(a_newer_format_is_refused)
{
    close_store();
    meddle("UPDATE millrace_format SET version = 3");
    mr_status status = mr_store_open(location, broker_name, &store);
    meddle("UPDATE millrace_format SET version = 2");
    assert_status(status, MR_ESTORE);
    assert_error_has("format version 3");
}
END_TEST

static const struct {
    const char *form; /* around the test database's host, port and name */
    mr_status status;
} bad_uris[] = {
    {"postgresql://millrace:sesame@%s", MR_EDENIED},
    {"postgresql://millrace@%s?password=sesame", MR_EDENIED},
    {"postgresql://millrace:open@sesame@%s", MR_EINVAL},
    {"postgresql://millrace:open/sesame@%s", MR_EINVAL},
    {"postgresql://millrace:sesame%zz@%s", MR_EINVAL},
    {"postgresql://millrace:sesame@%s?colour=red", MR_EINVAL},
};

START_TEST(a_password_stays_out_of_errors)
{
    char uri[256];
    const char *form = bad_uris[_i].form, *gap = strstr(form, "%s");
    snprintf(uri, sizeof uri, "%.*s%s%s", (int)(gap - form), form, strchr(location, '@') + 1,
             gap + 2);
    struct mr_store *other;
    assert_status(mr_store_open(uri, "other", &other), bad_uris[_i].status);
    ck_assert_ptr_null(strstr(mr_last_error(), "sesame"));
}
END_TEST

void add_postgres_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "postgres");
    tcase_add_loop_test(tests, a_successor_outlasts_the_lease_of_a_holder_that_is_silent_or_cut_off,
                        0, 2);
    tcase_add_test(tests, a_commit_with_an_old_epoch_is_fenced_off);
    tcase_add_test(tests, upkeep_renews_the_lease);
    tcase_add_test(tests, the_session_syncs_its_commits_and_flushes_its_writes);
    tcase_add_test(tests, brokers_with_other_names_share_the_database);
    tcase_add_test(tests, changed_payloads_are_set_aside);
    tcase_add_loop_test(tests, damage_to_a_part_costs_only_its_message, 0, 2);
    tcase_add_test(tests, a_newer_format_is_refused);
    tcase_add_loop_test(tests, a_password_stays_out_of_errors, 0,
                        sizeof bad_uris / sizeof *bad_uris);
}
