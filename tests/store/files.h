/* Reaches behind the SQLite store's back. */
#ifndef TESTS_STORE_FILES_H
#define TESTS_STORE_FILES_H

#include "fixture.h"

#define DATABASE scratch_path("data/millrace.db")
#define LOG      scratch_path("data/millrace.db-wal")
#define NOTE     scratch_path("data/last-commit")

/* Its data is NULL if there is no such file. */
struct mr_buffer read_file(const char *path);

/* With no data, removes the file. */
void write_file(const char *path, struct mr_buffer content);

void run_sql(const char *sql);

#endif
