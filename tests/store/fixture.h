/*
 * Gives each test an open, empty store. It is SQLite's, unless MILLRACE_TEST_DATABASE holds a
 * postgresql:// URI, as it does when tests/system/test_postgres.py runs this program.
 */
#ifndef TESTS_STORE_FIXTURE_H
#define TESTS_STORE_FIXTURE_H

#include "store/store.h"
#include "support/runner.h"

extern struct mr_store *store;
extern const char *location;
extern char broker_name[];
extern int64_t listed_high_water; /* as the latest find_queue saw it */

TCase *store_case(Suite *suite, const char *name);
void add_contract_tests(Suite *suite);
void add_model_tests(Suite *suite);
void add_slice_tests(Suite *suite);
void add_part_tests(Suite *suite);
void add_copy_tests(Suite *suite);
void add_embedded_tests(Suite *suite);
void add_sqlite_tests(Suite *suite);
void add_gather_tests(Suite *suite);
void add_damage_tests(Suite *suite);
void add_postgres_tests(Suite *suite);

/* A path in the test's temporary folder, valid until the test ends. */
const char *scratch_path(const char *name);

void close_store(void);
void reopen_store(void);

/* Lets the store delete all that it has hidden or left loose. */
void finish_upkeep(void);

/* The body is a pattern that follows from the sequence number. */
struct mr_payload *make_payload(int64_t sequence, size_t size);
void assert_payload(const struct mr_payload *payload, int64_t sequence, size_t size);

#define try_commit(...)                                                                            \
    store->ops->commit(store, (const struct mr_change[]){__VA_ARGS__},                             \
                       sizeof((const struct mr_change[]){__VA_ARGS__}) / sizeof(struct mr_change), \
                       0)
#define must_commit(...) assert_ok(try_commit(__VA_ARGS__))

struct mr_change adding(int64_t queue, struct mr_key key, struct mr_payload *payload);
struct mr_change removing(int64_t queue, struct mr_key key);

void define_queue(int64_t queue);

/* Rows of rank 0, in one commit. A payload's sequence number is its row's serial. */
mr_status add_range(int64_t queue, int64_t first, int64_t count, size_t size);
mr_status remove_range(int64_t queue, int64_t first, int64_t count);

/* The queue holds just these rows, and says so in its counts. */
void assert_range(int64_t queue, int64_t first, int64_t count, size_t size);

/* The id is 0 if there is no such queue. The strings last until the next call. */
struct mr_stored_queue find_queue(int64_t id);

#define assert_error_has(words)                                                                    \
    ck_assert_msg(strstr(mr_last_error(), words), "no '%s' in: %s", words, mr_last_error())

#endif
