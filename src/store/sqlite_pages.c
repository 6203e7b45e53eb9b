/*
 * The format is in sections 1 and 2 of https://www.sqlite.org/fileformat2.html. SQLite's recovery
 * extension is not part of its library, and the sqlite_dbpage table that it needs is optional.
 * Every number on a page may be wrong, so each is checked before it is used.
 */
#include "store/sqlite_pages.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/sqlite.h"

enum {
    PAGE = MR_SQLITE_PAGE_SIZE,
    INDEX_INTERIOR = 2, /* unlike a table's, it holds rows */
    INDEX_LEAF = 10,
    TABLE_LEAF = 13,
    MOST_LOCAL = PAGE - 35, /* the bytes of a table's row that may lie on its own page */
    LEAST_LOCAL = (PAGE - 12) * 32 / 255 - 23,
    FIRST_TRUNK_AT = 32,
    FREE_COUNT_AT = 36,
    TRUNK_LEAVES = PAGE / 4 - 2,
    LAST_ROOT = 5 /* the header and the roots of the first four tables are never free */
};

/* What is missing or unreadable is given as zeros. */
static void read_page(const struct mr_pages *pages, uint64_t number, char page[PAGE])
{
    ssize_t got = pread(pages->file, page, PAGE, (off_t)(number - 1) * PAGE);
    size_t size = got < 0 ? 0 : (size_t)got;
    memset(page + size, 0, PAGE - size);
}

static uint64_t big_endian(const char *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (unsigned char)bytes[i];
    return number;
}

static bool take_varint(struct mr_text *from, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < from->size; i++) {
        unsigned char byte = (unsigned char)from->data[i];
        *out = i == 8 ? *out << 8 | byte : *out << 7 | (byte & 0x7f);
        if (i == 8 || byte < 0x80) {
            *from = mr_text_after(*from, i + 1);
            return true;
        }
    }
    return false;
}

/* Returns how many pages a trunk of the free list stands for, or 0 if it cannot be one. */
static uint64_t mark_trunk(struct mr_pages *pages, uint64_t number, const char *page, uint64_t last)
{
    uint64_t leaves = big_endian(page + 4, 4);
    if (number <= LAST_ROOT || big_endian(page, 4) > last || leaves > TRUNK_LEAVES)
        return 0;
    for (size_t i = 0; i < leaves; i++) {
        uint64_t leaf = big_endian(page + 8 + 4 * i, 4);
        if (leaf <= LAST_ROOT || leaf > last)
            return 0;
    }
    for (size_t i = 0; i < leaves; i++) {
        uint64_t leaf = big_endian(page + 8 + 4 * i, 4);
        if (leaf <= pages->count)
            pages->is_free[leaf] = true;
    }
    pages->is_free[number] = true;
    return leaves + 1;
}

static enum mr_free_list mark_free_pages(struct mr_pages *pages)
{
    char page[PAGE];
    read_page(pages, 1, page);
    if (memcmp(page, "SQLite format 3", sizeof "SQLite format 3") != 0) {
        for (uint64_t number = 2; number <= pages->count; number++) {
            read_page(pages, number, page);
            mark_trunk(pages, number, page, pages->count);
        }
        return MR_FREE_LIST_GUESSED;
    }
    uint64_t stated = big_endian(page + FREE_COUNT_AT, 4), found = 0;
    uint64_t trunk = big_endian(page + FIRST_TRUNK_AT, 4);
    while (trunk && trunk <= pages->count && !pages->is_free[trunk]) {
        read_page(pages, trunk, page);
        /* A file that was cut short lists pages beyond its end. */
        uint64_t marked = mark_trunk(pages, trunk, page, UINT32_MAX);
        if (!marked)
            break;
        found += marked;
        trunk = big_endian(page, 4);
    }
    return !trunk && found == stated ? MR_FREE_LIST_WHOLE : MR_FREE_LIST_BROKEN;
}

bool mr_pages_open(struct mr_pages *pages, int file)
{
    struct stat facts;
    *pages = (struct mr_pages){.file = file};
    if (fstat(file, &facts) == 0)
        pages->count = (uint32_t)((facts.st_size + PAGE - 1) / PAGE);
    pages->is_free = calloc((size_t)pages->count + 1, sizeof *pages->is_free);
    if (pages->is_free)
        pages->free_list = mark_free_pages(pages);
    return pages->is_free != NULL;
}

void mr_pages_close(struct mr_pages *pages)
{
    free(pages->is_free);
    mr_buffer_free(&pages->record);
}

/* Gathers a long row from its chain of pages, as far as that goes. */
static struct mr_text gather(struct mr_pages *pages, struct mr_text cell, uint64_t size)
{
    size_t local = LEAST_LOCAL + (size_t)((size - LEAST_LOCAL) % (PAGE - 4));
    if (local > MOST_LOCAL)
        local = LEAST_LOCAL;
    if (local + 4 > cell.size || size > INT32_MAX)
        return (struct mr_text){0};
    struct mr_buffer *record = &pages->record;
    record->size = 0;
    mr_buffer_append(record, cell.data, local);
    uint64_t next = big_endian(cell.data + local, 4);
    for (uint32_t steps = 0;
         record->size < size && next && next <= pages->count && steps < pages->count; steps++) {
        char page[PAGE];
        read_page(pages, next, page);
        size_t wanted = (size_t)size - record->size;
        if (!mr_buffer_append(record, page + 4, wanted < PAGE - 4 ? wanted : PAGE - 4))
            break;
        next = big_endian(page, 4);
    }
    return mr_buffer_text(record);
}

/* False for a type that the store never writes, or a number that is cut off. */
static bool take_column(uint64_t type, struct mr_text *values, struct mr_cell *cell)
{
    static const uint8_t integer_sizes[] = {0, 1, 2, 3, 4, 6, 8, 0, 0, 0};
    int column = cell->count++;
    if (type >= 12) {
        uint64_t size = (type - 12) / 2;
        cell->shape[column] = type % 2 ? 't' : 'b';
        cell->numbers[column] = (int64_t)size;
        cell->bytes[column] =
            (struct mr_text){values->data, size < values->size ? (size_t)size : values->size};
        *values = mr_text_after(*values, cell->bytes[column].size);
        return true;
    }
    if (type == 7 || type > 9 || integer_sizes[type] > values->size)
        return false;
    size_t size = integer_sizes[type];
    uint64_t sign = size ? (uint64_t)1 << (8 * size - 1) : 0;
    cell->shape[column] = type ? 'i' : 'n';
    cell->numbers[column] =
        type == 9 ? 1 : (int64_t)((big_endian(values->data, size) ^ sign) - sign);
    *values = mr_text_after(*values, size);
    return true;
}

static bool read_cell(struct mr_pages *pages, struct mr_text bytes, struct mr_cell *cell)
{
    uint64_t size, rowid = 0, header, type;
    if (!take_varint(&bytes, &size) || (cell->has_rowid && !take_varint(&bytes, &rowid)))
        return false;
    cell->rowid = (int64_t)rowid;
    if (cell->has_rowid && size > MOST_LOCAL)
        bytes = gather(pages, bytes, size);
    else if (size < bytes.size)
        bytes.size = (size_t)size;

    struct mr_text types = bytes;
    if (!take_varint(&types, &header) || header > bytes.size || header < bytes.size - types.size)
        return false;
    struct mr_text values = mr_text_after(bytes, (size_t)header);
    for (types.size -= values.size; types.size;)
        if (cell->count == MR_CELL_COLUMNS || !take_varint(&types, &type) ||
            !take_column(type, &values, cell))
            return false;
    return true;
}

static bool scan_page(struct mr_pages *pages, const char *page, mr_cell_visitor *visit,
                      void *context)
{
    if (*page != INDEX_INTERIOR && *page != INDEX_LEAF && *page != TABLE_LEAF)
        return true;
    size_t child = *page == INDEX_INTERIOR ? 4 : 0; /* before the pointers, and before each row */
    size_t first = 8 + child, end = first + 2 * (size_t)big_endian(page + 3, 2);
    for (size_t pointer = first; pointer < end && pointer < PAGE; pointer += 2) {
        size_t start = (size_t)big_endian(page + pointer, 2) + child;
        struct mr_cell cell = {.has_rowid = *page == TABLE_LEAF};
        if (start > pointer && start < PAGE &&
            read_cell(pages, (struct mr_text){page + start, PAGE - start}, &cell) &&
            !visit(&cell, context))
            return false;
    }
    return true;
}

bool mr_pages_scan(struct mr_pages *pages, bool free_too, mr_cell_visitor *visit, void *context)
{
    char page[PAGE];
    for (uint64_t number = 2; number <= pages->count && !pages->record.failed; number++) {
        if (pages->is_free[number] && !free_too)
            continue;
        read_page(pages, number, page);
        if (!scan_page(pages, page, visit, context))
            break;
    }
    return !pages->record.failed;
}
