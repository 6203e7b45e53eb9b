/* Reads rows straight from the pages of a SQLite file, whether or not a tree leads to them. */
#ifndef MR_STORE_SQLITE_PAGES_H
#define MR_STORE_SQLITE_PAGES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/text.h"

enum {
    MR_CELL_COLUMNS = 14 /* a row with more is passed over */
};

struct mr_cell {
    bool has_rowid;
    int64_t rowid;
    int count;
    char shape[MR_CELL_COLUMNS + 1];  /* a letter a column: n for NULL, i, t for text, b for blob */
    int64_t numbers[MR_CELL_COLUMNS]; /* of text or a blob, its stated size */
    struct mr_text bytes[MR_CELL_COLUMNS]; /* less than that, if a page of the row is missing */
};

/* A free page keeps the rows that it last held, so it must be told from one that is cut off. */
enum mr_free_list {
    MR_FREE_LIST_WHOLE,
    MR_FREE_LIST_BROKEN, /* some free pages are not known to be */
    MR_FREE_LIST_GUESSED /* the header is gone, so the list's pages were told by their looks */
};

struct mr_pages {
    int file;
    uint32_t count;
    enum mr_free_list free_list;
    bool *is_free; /* by page number */
    struct mr_buffer record;
};

/* `file` has no log, and stays the caller's. False if memory runs out. */
bool mr_pages_open(struct mr_pages *pages, int file);
void mr_pages_close(struct mr_pages *pages);

/* Returns whether to go on. The cell lasts until then. */
typedef bool mr_cell_visitor(const struct mr_cell *cell, void *context);

/* Visits the rows on the pages in use, or on all of them. False if memory runs out. */
bool mr_pages_scan(struct mr_pages *pages, bool free_too, mr_cell_visitor *visit, void *context);

#endif
