#include "files.h"

#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

struct mr_buffer read_file(const char *path)
{
    struct mr_buffer content = {0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return content;
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file));)
        mr_buffer_append(&content, block, size);
    mr_buffer_printf(&content, "%s", "");
    fclose(file);
    return content;
}

void run_sql(const char *sql)
{
    sqlite3 *database;
    ck_assert_int_eq(sqlite3_open(DATABASE, &database), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(database, "PRAGMA locking_mode = EXCLUSIVE", 0, 0, 0), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(database, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(database);
}

void write_file(const char *path, struct mr_buffer content)
{
    unlink(path);
    if (!content.data)
        return;
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(content.data, 1, content.size, file) == content.size);
    ck_assert_int_eq(fclose(file), 0);
}
