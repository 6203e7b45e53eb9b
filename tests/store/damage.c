/* Damage to a store in a folder: each message is read unchanged, or its loss is named. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "files.h"
#include "store/copy.h"
#include "store/open.h"

enum {
    PAGE = 4096,
    LOG_HEADER = 32,
    FRAME = 24 + PAGE,
    QUEUES = 2,
    MOST_ROWS = 4000
};

/* The store's files, as a kill leaves them. */
struct image {
    struct mr_buffer database, log, note;
};

struct reading {
    int64_t count;
    bool seen[MOST_ROWS];
};

static struct {
    int64_t count, messages;
    char last[512];
} findings;

static void note_finding(const char *finding, int64_t messages, void *context)
{
    (void)context;
    findings.count++;
    findings.messages += messages == MR_UNCOUNTED ? 0 : messages;
    snprintf(findings.last, sizeof findings.last, "%s", finding);
}

static const struct mr_inspector inspector = {note_finding, NULL};

static struct image take_image(void)
{
    return (struct image){read_file(DATABASE), read_file(LOG), read_file(NOTE)};
}

static void put_image(struct image image)
{
    close_store();
    write_file(DATABASE, image.database);
    write_file(LOG, image.log);
    write_file(NOTE, image.note);
}

static void free_image(struct image *image)
{
    mr_buffer_free(&image->database);
    mr_buffer_free(&image->log);
    mr_buffer_free(&image->note);
}

static void assert_untouched(struct image before)
{
    struct image after = take_image();
    ck_assert(mr_text_equal(mr_buffer_text(&after.database), mr_buffer_text(&before.database)));
    ck_assert(!after.log.data == !before.log.data && after.log.size == before.log.size);
    ck_assert(!after.log.data || memcmp(after.log.data, before.log.data, after.log.size) == 0);
    free_image(&after);
}

static size_t find(struct mr_buffer file, const void *bytes, size_t size)
{
    const char *place = memmem(file.data, file.size, bytes, size);
    ck_assert_ptr_nonnull(place);
    return (size_t)(place - file.data);
}

/* Where a payload starts: with its sequence number, and then two times that are 0. */
static size_t find_payload(struct mr_buffer file, int64_t sequence)
{
    const unsigned char head[29] = {sequence & 0xff, (unsigned char)(sequence >> 8)};
    struct mr_payload *payload = make_payload(sequence, 0);
    struct mr_buffer encoded = {0};
    mr_payload_encode(payload, &encoded);
    ck_assert_mem_eq(encoded.data, head, sizeof head);
    size_t place = find(file, encoded.data, 40);
    mr_buffer_free(&encoded);
    mr_payload_release(payload);
    return place;
}

/* Reads a queue as a consumer does. What it gets must be in order, and just as it was added. */
static mr_status read_queue(int64_t queue, size_t size, bool consume, struct reading *reading)
{
    enum {
        ROWS = 100
    };
    struct mr_page_request request = {
        queue, {0, 0}, MR_FIRST_DUE_RANK, ROWS, .max_bytes = SIZE_MAX};
    mr_status status = MR_OK;
    for (bool more = true; status == MR_OK && more;) {
        struct mr_row rows[ROWS];
        struct mr_change removals[ROWS];
        size_t count = 0;
        status = store->ops->read(store, &request, rows, &count, &more);
        for (size_t i = 0; i < count; i++) {
            int64_t serial = rows[i].key.serial;
            if (serial < request.from.serial || serial >= MOST_ROWS || reading->seen[serial] ||
                rows[i].key.rank || rows[i].deliveries || rows[i].failures || rows[i].arrived)
                ck_abort_msg("row %lld came back changed, or out of turn", (long long)serial);
            assert_payload(rows[i].payload, serial, size);
            mr_payload_release(rows[i].payload);
            reading->seen[serial] = true;
            reading->count++;
            removals[i] = removing(queue, rows[i].key);
            request.from.serial = serial + 1;
        }
        if (consume && count)
            status = store->ops->commit(store, removals, count, 0);
    }
    return status;
}

static int64_t count_sound(int64_t queue, size_t size, bool consume)
{
    struct reading reading = {0};
    assert_ok(read_queue(queue, size, consume, &reading));
    return reading.count;
}

/* Leaves the salvaged store open. */
static void salvage(void)
{
    close_store();
    struct image before = take_image();
    findings.count = findings.messages = 0;
    assert_ok(mr_store_salvage(location, scratch_path("saved"), broker_name, NULL, &inspector));
    assert_untouched(before);
    free_image(&before);
    assert_ok(mr_store_open(scratch_path("saved"), broker_name, &store));
}

static struct image fill_and_close(int64_t count, size_t size)
{
    define_queue(1);
    assert_ok(add_range(1, 1, count, size));
    close_store();
    return take_image();
}

/* Reads the first of the queue's sound rows from that serial on, in steps. */
static int64_t download_from(int64_t serial, size_t size)
{
    struct mr_body_download download = {0};
    struct mr_page_request request = {1, {0, serial}, INT64_MAX,
                                      1, SIZE_MAX,    .download = &download};
    struct mr_row row;
    size_t count;
    bool more;
    do {
        download.paused = false;
        assert_ok(store->ops->read(store, &request, &row, &count, &more));
    } while (download.paused);
    ck_assert_uint_eq(count, 1);
    assert_payload(row.payload, row.key.serial, size);
    mr_payload_release(row.payload);
    mr_body_download_clear(&download);
    return row.key.serial;
}

/* Loops over a changed byte and a page of zeros that cuts a part's chain, and over two ways to
 * read. */
START_TEST(damage_to_a_huge_payload_costs_only_that_message)
{
    enum {
        SIZE = 5 << 20
    };
    struct image image = fill_and_close(3, SIZE);
    size_t place = 0; /* of a page that has only bytes of the second body */
    while (memcmp(image.database.data + place + 4, "\2\2\2\2\2\2\2\2", 8) != 0)
        ck_assert_uint_lt(place += PAGE, image.database.size);
    if (_i % 2 == 0)
        image.database.data[place / PAGE * PAGE + 100] ^= 8;
    else
        memset(image.database.data + place / PAGE * PAGE, 0, PAGE);
    put_image(image);
    free_image(&image);

    reopen_store();
    if (_i >= 2)
        ck_assert_int_eq(download_from(2, SIZE), 3);
    ck_assert_int_eq(count_sound(1, SIZE, false), 2);
    ck_assert_uint_eq(store->damaged, 1);
    salvage();
    ck_assert_int_eq(findings.messages, 1);
    ck_assert_int_eq(count_sound(1, SIZE, true), 2);
}
END_TEST

START_TEST(a_changed_payload_is_set_aside_once_and_kept)
{
    struct image image = fill_and_close(300, 1000);
    size_t place = find_payload(image.database, 2);
    image.database.data[place + 100] ^= 8;
    put_image(image);
    assert_status(mr_store_copy(location, scratch_path("copy"), broker_name, NULL, NULL),
                  MR_ESTORE);
    assert_error_has("message 2 of /queue/test");

    reopen_store();
    ck_assert_int_eq(count_sound(1, 1000, false), 299);
    ck_assert_uint_eq(store->damaged, 1);
    ck_assert_int_eq(find_queue(1).ready_rows, 299);
    reopen_store();
    ck_assert_int_eq(count_sound(1, 1000, true), 299);
    ck_assert_uint_eq(store->damaged, 0);
    salvage();
    ck_assert(findings.count == 1 && findings.messages == 1);
    ck_assert_ptr_nonnull(strstr(findings.last, "checksum"));
    free_image(&image);

    /* The bytes are still there: once they read right again, the message can be had. */
    close_store();
    image = take_image();
    image.database.data[place + 100] ^= 8;
    put_image(image);
    assert_ok(mr_store_copy(location, scratch_path("mended"), broker_name, NULL, NULL));
    assert_ok(mr_store_open(scratch_path("mended"), broker_name, &store));
    assert_range(1, 2, 1, 1000);
    free_image(&image);
}
END_TEST

static const struct {
    const char *sql;
    int64_t lost;
} meddlings[] = {
    {"UPDATE packs SET bodies = substr(bodies, 1, 1200) WHERE id = (SELECT min(id) FROM packs)",
     59},
    {"DELETE FROM packs WHERE id = (SELECT min(id) FROM packs)", 60},
    {"UPDATE entries SET slot = 7 WHERE serial = 5", 1},
    {"UPDATE entries SET failures = 64 WHERE serial = 300", 1},
    {"UPDATE entries SET shelf = 3 WHERE serial = 1", 1},
    {"UPDATE entries SET rank = 16 WHERE serial = 150", 1},
    {"DELETE FROM entries WHERE serial BETWEEN 100 AND 109", 10},
    {"DELETE FROM entries", 300},
};

START_TEST(each_lost_message_is_counted_and_the_rest_go_on)
{
    struct image image = fill_and_close(300, 1000);
    free_image(&image);
    run_sql(meddlings[_i].sql);
    int64_t lost = meddlings[_i].lost;
    salvage();
    ck_assert_int_eq(findings.messages, lost);
    ck_assert_int_eq(count_sound(1, 1000, false), 300 - lost);

    reopen_store();
    ck_assert_int_eq(count_sound(1, 1000, true), 300 - lost);
    ck_assert_int_eq((int64_t)store->damaged, lost);
    assert_ok(add_range(1, 301, 5, 1000));
    reopen_store();
    assert_range(1, 301, 5, 1000);
    close_store();
    findings.messages = 0;
    assert_ok(mr_store_salvage(location, NULL, broker_name, NULL, &inspector));
    ck_assert_int_eq(findings.messages, lost);
}
END_TEST

/* The first byte of a page tells what it is. */
enum page_kind {
    OVERFLOW_PAGE = 0,
    ENTRY_LEAF = 10,
    PACK_LEAF = 13
};

static void zero_page(struct mr_buffer database, enum page_kind kind, int which)
{
    for (size_t at = (size_t)10 * PAGE; at < database.size; at += PAGE) {
        if (database.data[at] == (char)kind && which-- == 0) {
            memset(database.data + at, 0, PAGE);
            return;
        }
    }
    ck_abort_msg("there is no such page");
}

START_TEST(zeroed_pages_cost_only_what_is_on_them)
{
    static const struct {
        enum page_kind kind;
        int second;
        int64_t most_lost;
    } cases[] = {{OVERFLOW_PAGE, 40, 120}, {ENTRY_LEAF, 9, 360}, {PACK_LEAF, 4, 960}};
    struct image image = fill_and_close(3000, 1000);
    zero_page(image.database, cases[_i / 2].kind, cases[_i / 2].second);
    zero_page(image.database, cases[_i / 2].kind, 2);
    put_image(image);
    free_image(&image);
    salvage();
    int64_t saved = count_sound(1, 1000, false);
    ck_assert_int_eq(saved + findings.messages, 3000);
    ck_assert(saved < 3000 && saved >= 3000 - cases[_i / 2].most_lost);

    reopen_store();
    if (_i % 2) {
        must_commit({.kind = MR_CHANGE_PURGE, .queue = 1, .old_key.serial = 3001});
    } else {
        /* Only a salvage reaches the entry that an interior page keeps beside each bad leaf. */
        int64_t served = count_sound(1, 1000, true);
        ck_assert_int_eq(served, saved - (cases[_i / 2].kind == ENTRY_LEAF ? 2 : 0));
        ck_assert_int_eq((int64_t)store->damaged, 3000 - served);
    }
    assert_ok(add_range(1, 3001, 100, 1000));
    reopen_store();
    assert_range(1, 3001, 100, 1000);
}
END_TEST

START_TEST(the_messages_of_a_damaged_definition_are_salvaged_to_a_queue)
{
    struct image image = fill_and_close(10, 100);
    free_image(&image);
    run_sql("UPDATE shelves SET destination = '/queue/tesu'");
    salvage();
    ck_assert_str_eq(find_queue(1).destination, "/queue/salvaged.1");
    assert_range(1, 1, 10, 100);
}
END_TEST

/* Twenty commits, of which none has left the log. */
static struct image fill_log(void)
{
    define_queue(1);
    for (int64_t serial = 1; serial <= 20; serial++)
        assert_ok(add_range(1, serial, 1, 100));
    return take_image();
}

START_TEST(a_bad_frame_before_whole_commits_is_refused_and_they_are_salvaged)
{
    struct image image = fill_log();
    size_t frame = find_payload(image.log, 5);
    frame -= (frame - LOG_HEADER) % FRAME;
    const size_t places[] = {0, 17, 25, frame + 2, frame + 9, frame + 17, frame + 2000};
    image.log.data[places[_i]] ^= 1;
    mr_buffer_free(&image.note); /* as after a power cut */
    put_image(image);
    assert_status(mr_store_open(location, broker_name, &store), MR_ESTORE);
    assert_error_has(_i < 3 ? "cuts off 21 confirmed commits" : "cuts off 16 confirmed commits");
    assert_untouched(image);
    free_image(&image);
    salvage();
    ck_assert_int_gt(findings.count, 0);
    assert_range(1, 1, 20, 100);
}
END_TEST

START_TEST(a_bad_last_commit_is_a_torn_tail_only_if_it_was_never_confirmed)
{
    struct image before = fill_log();
    assert_ok(add_range(1, 21, 100, 100));
    struct image after = take_image();
    after.log.data[find_payload(after.log, 60) + 100] ^= 1;

    put_image((struct image){after.database, after.log, before.note});
    reopen_store();
    assert_range(1, 1, 20, 100);

    put_image(after);
    assert_status(mr_store_open(location, broker_name, &store), MR_ESTORE);
    assert_error_has("commits 22 to 22 were confirmed");
    salvage();
    ck_assert_int_eq(findings.messages, 1);
    ck_assert_int_eq(count_sound(1, 100, false), 119);
    free_image(&before);
    free_image(&after);
}
END_TEST

enum {
    FLIP_SIZE = 40,
    FLIP_ROWS = 300, /* for each queue */
    FLIP_TOTAL = QUEUES * FLIP_ROWS
};

static struct image fill_database_and_log(void)
{
    for (int64_t queue = 1; queue <= QUEUES; queue++)
        define_queue(queue);
    for (int64_t done = 0; done < FLIP_ROWS; done += 50) {
        if (done == FLIP_ROWS - 100)
            reopen_store(); /* empties the log */
        for (int64_t queue = 1; queue <= QUEUES; queue++)
            assert_ok(add_range(queue, queue * 1000 + done, 50, FLIP_SIZE));
    }
    return take_image();
}

/* Half of the flips are at the start of a page or a frame, where its structure is. */
static size_t pick_place(const struct mr_buffer *file, bool in_log, unsigned *seed)
{
    size_t place = (size_t)rand_r(seed) % file->size, start = in_log ? LOG_HEADER : 0;
    if (rand_r(seed) % 2 && place >= start)
        place = place - (place - start) % (in_log ? FRAME : PAGE) +
                (size_t)rand_r(seed) % (in_log ? 48 : 24);
    return place;
}

/* Returns whether the store named damage by a refusal. */
static bool read_all(mr_status opened, bool consume, struct reading *reading)
{
    mr_status status = opened;
    for (int64_t queue = 1; status == MR_OK && queue <= QUEUES; queue++)
        status = read_queue(queue, FLIP_SIZE, consume, reading);
    ck_assert_msg(status == MR_OK || status == MR_ESTORE, "%s", mr_last_error());
    return status != MR_OK;
}

START_TEST(after_any_flipped_bit_each_message_is_unchanged_or_its_loss_is_named)
{
    const char *wanted = getenv("FLIP_ROUNDS");
    long rounds = wanted ? strtol(wanted, NULL, 10) : 100, noticed = 0;
    bool in_log = _i;
    unsigned seed = 1;
    struct image image = fill_database_and_log();
    struct mr_buffer *file = in_log ? &image.log : &image.database;
    for (long round = 0; round < rounds; round++) {
        size_t place = pick_place(file, in_log, &seed);
        int bit = 1 << rand_r(&seed) % 8;
        file->data[place] = (char)(file->data[place] ^ bit);
        put_image(image);

        struct reading inspected = {0}, served = {0};
        struct mr_store_place source = {location, broker_name, .inspector = &inspector};
        findings.count = 0;
        bool refused = read_all(mr_store_open_at(&source, &store), false, &inspected);
        ck_assert_msg(refused || inspected.count == FLIP_TOTAL || findings.count > 0,
                      "a check missed bit %d at %zu", bit, place);
        close_store();
        assert_untouched(image);

        refused = read_all(mr_store_open(location, broker_name, &store), true, &served);
        ck_assert_msg(refused || served.count + (int64_t)store->damaged >= FLIP_TOTAL,
                      "bit %d at %zu lost messages in silence", bit, place);
        noticed += served.count < FLIP_TOTAL;
        file->data[place] = (char)(file->data[place] ^ bit);
    }
    ck_assert_int_gt(noticed, rounds / 10);
    free_image(&image);
}
END_TEST

static void ignore_line(mr_log_level level, const char *line, void *context)
{
    (void)level;
    (void)line;
    (void)context;
}

static void silence_log(void)
{
    mr_log_set_handler(MR_LOG_ERROR, ignore_line, NULL);
}

/* SQLite leaves such an entry out of a scan from a key, but counts it with its neighbours. */
START_TEST(an_entry_whose_queue_number_has_fallen_is_named_as_lost)
{
    enum {
        ROWS = 9
    };
    static const char stored_id[] = {1, 2, 3, 4, 5, 6, 7, 8};
    const int64_t queue = 0x0102030405060708;
    define_queue(queue);
    assert_ok(add_range(queue, 1, ROWS, 10));
    close_store();
    struct mr_buffer file = read_file(DATABASE);
    char *id = file.data;
    for (int i = 0; i <= _i; i++) {
        id = memmem(id + 1, file.size - (size_t)(id + 1 - file.data), stored_id, sizeof stored_id);
        ck_assert_ptr_nonnull(id);
    }
    id[3] ^= 4;
    write_file(DATABASE, file);
    mr_buffer_free(&file);

    reopen_store();
    struct mr_row rows[ROWS];
    size_t count;
    bool more;
    struct mr_page_request request = {queue, {0, 0}, INT64_MAX, ROWS, .max_bytes = 1 << 20};
    assert_ok(store->ops->read(store, &request, rows, &count, &more));
    for (size_t i = 0; i < count; i++)
        mr_payload_release(rows[i].payload);
    ck_assert_uint_eq(count, ROWS - 1);
    ck_assert_uint_eq(store->damaged, 1);
}
END_TEST

/* Once the entries before it have gone, such an entry is in order again. */
START_TEST(an_entry_whose_serial_has_fallen_behind_its_reader_is_named_as_lost)
{
    enum {
        PAGE_ROWS = 10,
        ROWS = 40
    };
    const char serial[] = {1, 2, 3, 4, 5, 6, 7, (char)_i};
    const int64_t first = 0x0102030405060700;
    define_queue(1);
    assert_ok(add_range(1, first, ROWS, 10));
    close_store();
    struct mr_buffer file = read_file(DATABASE);
    file.data[find(file, serial, sizeof serial) + 3] ^= 4;
    write_file(DATABASE, file);
    mr_buffer_free(&file);

    reopen_store();
    struct mr_page_request request = {1, {0, 0}, INT64_MAX, PAGE_ROWS, .max_bytes = 1 << 20};
    size_t total = 0;
    for (bool more = true; more;) {
        struct mr_row rows[PAGE_ROWS];
        size_t count;
        assert_ok(store->ops->read(store, &request, rows, &count, &more));
        for (size_t i = 0; i < count; i++) {
            mr_payload_release(rows[i].payload);
            request.from.serial = rows[i].key.serial + 1;
        }
        if (total == PAGE_ROWS)
            assert_ok(remove_range(1, first, _i));
        total += count;
    }
    ck_assert_uint_eq(total, ROWS - 1);
    ck_assert_uint_eq(store->damaged, 1);
}
END_TEST

void add_damage_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "damage");
    tcase_add_checked_fixture(tests, silence_log, NULL);
    tcase_add_loop_test(tests, damage_to_a_huge_payload_costs_only_that_message, 0, 4);
    tcase_add_test(tests, a_changed_payload_is_set_aside_once_and_kept);
    tcase_add_loop_test(tests, each_lost_message_is_counted_and_the_rest_go_on, 0,
                        sizeof meddlings / sizeof *meddlings);
    tcase_add_loop_test(tests, zeroed_pages_cost_only_what_is_on_them, 0, 6);
    tcase_add_test(tests, the_messages_of_a_damaged_definition_are_salvaged_to_a_queue);
    tcase_add_loop_test(tests, a_bad_frame_before_whole_commits_is_refused_and_they_are_salvaged, 0,
                        7);
    tcase_add_test(tests, a_bad_last_commit_is_a_torn_tail_only_if_it_was_never_confirmed);
    tcase_add_loop_test(tests, after_any_flipped_bit_each_message_is_unchanged_or_its_loss_is_named,
                        0, 2);
    tcase_add_loop_test(tests, an_entry_whose_queue_number_has_fallen_is_named_as_lost, 0, 9);
    tcase_add_loop_test(tests, an_entry_whose_serial_has_fallen_behind_its_reader_is_named_as_lost,
                        10, 20);
}
