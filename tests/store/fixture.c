#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "support/folder.h"

enum {
    PATH_SIZE = 256,
    MAX_PATHS = 32,
    PAGE_ROWS = 100
};

struct mr_store *store;
const char *location;
char broker_name[PATH_SIZE];
int64_t listed_high_water;

static char *folder;

const char *scratch_path(const char *name)
{
    static char paths[MAX_PATHS][PATH_SIZE];
    static size_t count;
    size_t prefix = strlen(folder) + 1;
    for (size_t i = 0; i < count; i++)
        if (strncmp(paths[i], folder, prefix - 1) == 0 && strcmp(paths[i] + prefix, name) == 0)
            return paths[i];
    ck_assert_uint_lt(count, MAX_PATHS);
    snprintf(paths[count], PATH_SIZE, "%s/%s", folder, name);
    return paths[count++];
}

void close_store(void)
{
    if (store)
        store->ops->close(store);
    store = NULL;
}

void reopen_store(void)
{
    close_store();
    assert_ok(mr_store_open(location, broker_name, &store));
}

static void set_up(void)
{
    folder = folder_create();
    setenv("MILLRACE_TEST_FAULTS", folder, true);
    snprintf(broker_name, sizeof broker_name, "o'%s", strrchr(folder, '/') + 1);
    location = getenv("MILLRACE_TEST_DATABASE");
    if (!location)
        location = scratch_path("data");
    reopen_store();
}

static void tear_down(void)
{
    close_store();
    folder_remove(folder);
}

TCase *store_case(Suite *suite, const char *name)
{
    TCase *tests = test_case(suite, name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    return tests;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("store");
    add_contract_tests(suite);
    add_model_tests(suite);
    add_slice_tests(suite);
    add_part_tests(suite);
    add_copy_tests(suite);
    add_embedded_tests(suite);
    if (!getenv("MILLRACE_TEST_DATABASE")) {
        add_sqlite_tests(suite);
        add_gather_tests(suite);
        add_damage_tests(suite);
    }
#ifdef HAVE_LIBPQ
    if (getenv("MILLRACE_TEST_DATABASE"))
        add_postgres_tests(suite);
#endif
    return suite;
}

void finish_upkeep(void)
{
    int64_t again_in;
    do
        assert_ok(store->ops->maintain(store, false, &again_in));
    while (store->sweeping);
}

struct mr_payload *make_payload(int64_t sequence, size_t size)
{
    char *body = malloc(size + 1);
    if (!body)
        ck_abort();
    memset(body, (int)(sequence % 251), size);
    for (size_t i = 0; i < size; i += 509)
        body[i] = (char)(i / 509);
    struct mr_draft draft = {
        .fields = {
            [MR_FIELD_DESTINATION] = MR_TEXT("/queue/test"), [MR_FIELD_BODY] = {body, size}}};
    struct mr_payload *payload;
    if (mr_payload_create(&draft, &payload) != MR_OK)
        ck_abort();
    free(body);
    payload->sequence = (uint64_t)sequence;
    return payload;
}

void assert_payload(const struct mr_payload *payload, int64_t sequence, size_t size)
{
    struct mr_payload *wanted = make_payload(sequence, size);
    if (payload->sequence != wanted->sequence ||
        !mr_text_equal(mr_payload_field(payload, MR_FIELD_BODY),
                       mr_payload_field(wanted, MR_FIELD_BODY)))
        ck_abort_msg("message %lld came back changed", (long long)sequence);
    mr_payload_release(wanted);
}

struct mr_change adding(int64_t queue, struct mr_key key, struct mr_payload *payload)
{
    return (struct mr_change){MR_CHANGE_ADD, queue, .row = {key, payload}};
}

struct mr_change removing(int64_t queue, struct mr_key key)
{
    return (struct mr_change){MR_CHANGE_REMOVE, queue, .old_key = key};
}

void define_queue(int64_t queue)
{
    struct mr_stored_queue definition = {.id = queue, .destination = "/queue/test"};
    must_commit({MR_CHANGE_DEFINE, queue, .definition = &definition});
}

mr_status add_range(int64_t queue, int64_t first, int64_t count, size_t size)
{
    struct mr_change *changes = calloc((size_t)count, sizeof *changes);
    ck_assert_ptr_nonnull(changes);
    for (int64_t i = 0; i < count; i++)
        changes[i] = adding(queue, (struct mr_key){0, first + i}, make_payload(first + i, size));
    mr_status status = store->ops->commit(store, changes, (size_t)count, first + count);
    for (int64_t i = 0; i < count; i++)
        mr_payload_release(changes[i].row.payload);
    free(changes);
    return status;
}

mr_status remove_range(int64_t queue, int64_t first, int64_t count)
{
    struct mr_change *changes = calloc((size_t)count, sizeof *changes);
    ck_assert_ptr_nonnull(changes);
    for (int64_t i = 0; i < count; i++)
        changes[i] = removing(queue, (struct mr_key){0, first + i});
    mr_status status = store->ops->commit(store, changes, (size_t)count, 0);
    free(changes);
    return status;
}

void assert_range(int64_t queue, int64_t first, int64_t count, size_t size)
{
    struct mr_page_request request = {queue, {0, 0}, INT64_MAX, PAGE_ROWS, .max_bytes = 1 << 20};
    int64_t next = first;
    for (bool more = true; more;) {
        struct mr_row rows[PAGE_ROWS];
        size_t found;
        assert_ok(store->ops->read(store, &request, rows, &found, &more));
        for (size_t i = 0; i < found; i++) {
            assert_payload(rows[i].payload, next++, size);
            mr_payload_release(rows[i].payload);
            request.from.serial = rows[i].key.serial + 1;
        }
    }
    ck_assert_int_eq(next - first, count);
    ck_assert_int_eq(find_queue(queue).ready_rows, count);
}

static const char *keep_string(const char *string, char room[PATH_SIZE])
{
    if (!string)
        return NULL;
    snprintf(room, PATH_SIZE, "%s", string);
    return room;
}

struct search {
    int64_t id;
    struct mr_stored_queue found;
};

static mr_status match_queue(const struct mr_stored_queue *queue, void *context)
{
    static char strings[4][PATH_SIZE];
    struct search *search = context;
    if (queue->id == search->id) {
        search->found = *queue;
        search->found.destination = keep_string(queue->destination, strings[0]);
        search->found.client_id = keep_string(queue->client_id, strings[1]);
        search->found.durable_name = keep_string(queue->durable_name, strings[2]);
        search->found.selector = keep_string(queue->selector, strings[3]);
    }
    return MR_OK;
}

struct mr_stored_queue find_queue(int64_t id)
{
    struct search search = {.id = id};
    assert_ok(store->ops->list(store, match_queue, &search, &listed_high_water));
    return search.found;
}
