/* The VFS that gathers writes to SQLite's log. */
#include <stdlib.h>
#include <unistd.h>

#include "files.h"
#include "store/sqlite.h"

enum {
    MOST_SIZE = 1 << 20,
    MOST_WRITE = 40000
};

static int writes;

static ssize_t count_write(int descriptor, const void *bytes, size_t size, off64_t offset)
{
    writes++;
    return pwrite64(descriptor, bytes, size, offset);
}

START_TEST(a_commit_writes_many_pages_at_a_time)
{
    define_queue(1);
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pwrite64", (sqlite3_syscall_ptr)count_write);
    assert_ok(add_range(1, 0, 1000, 1000));
    vfs->xSetSystemCall(vfs, "pwrite64", NULL);
    ck_assert_int_gt(writes, 0);
    ck_assert_int_lt(writes, 25);
}
END_TEST

static sqlite3_file *open_log(void)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find(mr_sqlite_gathering_vfs());
    sqlite3_file *file = calloc(1, (size_t)vfs->szOsFile);
    int flags = SQLITE_OPEN_WAL | SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
    ck_assert_int_eq(vfs->xOpen(vfs, LOG, file, flags, NULL), SQLITE_OK);
    return file;
}

static void assert_log_holds(const char *model, int size)
{
    struct mr_buffer stored = read_file(LOG);
    ck_assert_uint_eq(stored.size, (size_t)size);
    ck_assert(size == 0 || memcmp(stored.data, model, stored.size) == 0);
    mr_buffer_free(&stored);
}

START_TEST(the_log_acts_as_a_plain_file_and_a_sync_holds_nothing_back)
{
    static char model[MOST_SIZE + MOST_WRITE], got[MOST_WRITE];
    close_store();
    sqlite3_file *file = open_log();
    const sqlite3_io_methods *calls = file->pMethods;
    unsigned seed = (unsigned)_i;
    for (int step = 0, size = 0, next = 0; step < 1000; step++) {
        int dice = rand_r(&seed) % 16, length = 1 + rand_r(&seed) % MOST_WRITE;
        int offset = rand_r(&seed) % (size + 1);
        sqlite3_int64 stated;
        if (dice == 0 || size > MOST_SIZE) {
            next = size = offset % MOST_SIZE;
            ck_assert_int_eq(calls->xTruncate(file, size), SQLITE_OK);
        } else if (dice == 1) {
            ck_assert_int_eq(calls->xSync(file, SQLITE_SYNC_NORMAL), SQLITE_OK);
            assert_log_holds(model, size);
        } else if (dice == 2) {
            ck_assert(calls->xFileSize(file, &stated) == SQLITE_OK && stated == size);
        } else if (dice == 3 && length <= next) {
            ck_assert_int_eq(calls->xRead(file, got, length, next - length), SQLITE_OK);
            ck_assert(memcmp(got, model + next - length, (size_t)length) == 0);
        } else {
            next = dice == 4 ? offset : next;
            memset(model + next, step, (size_t)length);
            ck_assert_int_eq(calls->xWrite(file, model + next, length, next), SQLITE_OK);
            next += length;
            size = next > size ? next : size;
        }
    }
    ck_assert_int_eq(calls->xClose(file), SQLITE_OK);
    free(file);
}
END_TEST

void add_gather_tests(Suite *suite)
{
    TCase *tests = store_case(suite, "gather");
    tcase_add_test(tests, a_commit_writes_many_pages_at_a_time);
    tcase_add_loop_test(tests, the_log_acts_as_a_plain_file_and_a_sync_holds_nothing_back, 0, 3);
}
