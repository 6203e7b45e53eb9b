/*
 * Reads a page of a queue, and trusts nothing that it finds. A damaged payload is set aside and
 * passed over. Damage among the entries could hide any number of others, so it has them rebuilt.
 */
#include <stdio.h>

#include "base/clock.h"
#include "base/list.h"
#include "store/damage.h"
#include "store/expiry.h"
#include "store/sqlite.h"

enum {
    FREE_RECOUNT = 256,
    LONGEST_RECOUNT = 1 << 18
};

struct casualty {
    struct mr_stored entry;
    const char *flaw;
};

struct page {
    const struct mr_page_request *request;
    struct mr_row *rows;
    size_t count, bytes;
    bool more;
    struct mr_pack_reader reader;
    struct mr_buffer casualties; /* of struct casualty */
};

static struct mr_row row_of(const struct mr_stored *entry)
{
    const int64_t *column = entry->column;
    return (struct mr_row){
        .key = {column[MR_ENTRY_RANK], column[MR_ENTRY_SERIAL]},
        .arrived = column[MR_ENTRY_ARRIVED],
        .deliveries = (uint32_t)column[MR_ENTRY_DELIVERIES],
        .failures = (uint32_t)column[MR_ENTRY_FAILURES],
    };
}

/* `whole` is NULL, or has the entry's payload already. */
static void take_entry(struct mr_sqlite *self, struct page *page, const struct mr_stored *entry,
                       struct mr_buffer *whole)
{
    struct mr_row row = row_of(entry);
    struct casualty casualty = {*entry, NULL};
    struct mr_text bytes =
        whole ? mr_buffer_text(whole) : mr_pack_read(self, &page->reader, mr_entry_place(entry));
    struct mr_buffer *owner = whole                      ? whole
                              : page->reader.bodies.data ? NULL
                                                         : &page->reader.single;
    if (mr_sqlite_pass_over_damage(self))
        casualty.flaw = "it is missing, or on a damaged page";
    else if (self->status == MR_OK)
        self->status = mr_decode_checked(bytes, owner, entry->column[MR_ENTRY_PAYLOAD_CHECKSUM],
                                         &row.payload, &casualty.flaw);
    if (row.payload) {
        page->rows[page->count++] = row;
        page->bytes += bytes.size;
    } else if (casualty.flaw && !mr_buffer_append(&page->casualties, &casualty, sizeof casualty)) {
        mr_sqlite_check(self, SQLITE_NOMEM);
    }
}

/* Takes the entry if this step ends its download. Damage is left for a whole read to find. */
static void download_entry(struct mr_sqlite *self, struct page *page, const struct mr_stored *entry,
                           size_t size)
{
    struct mr_body_download *download = page->request->download;
    const int64_t *column = entry->column;
    if (mr_body_download_begin(download, column[MR_ENTRY_SERIAL], column[MR_ENTRY_PAYLOAD_CHECKSUM],
                               size) &&
        !mr_buffer_append(&download->bytes, page->reader.bodies.data, page->reader.bodies.size))
        mr_sqlite_check(self, SQLITE_NOMEM);
    mr_pack_end_reading(self, &page->reader);
    mr_parts_read(self, column[MR_ENTRY_PACK], download->parts, MR_PARTS_IN_A_STEP, size,
                  &download->bytes);
    download->parts += MR_PARTS_IN_A_STEP;
    page->more = download->paused = self->status == MR_OK && download->bytes.size < size;
    if (download->paused)
        return;
    if (mr_sqlite_pass_over_damage(self))
        mr_body_download_clear(download);
    if (self->status == MR_OK)
        take_entry(self, page, entry, download->size ? &download->bytes : NULL);
    mr_body_download_clear(download);
}

/* After a casualty nothing pauses, since the next call might have to download that one again. */
static void offer_entry(struct mr_sqlite *self, struct page *page, const struct mr_stored *entry)
{
    size_t size = mr_pack_seek(self, &page->reader, mr_entry_place(entry));
    bool downloads = page->request->download && page->casualties.size == 0 &&
                     mr_pack_has_headers_only(&page->reader, size);
    page->more = (downloads && page->count > 0) || !mr_page_admits(page->request, size);
    if (!page->more && downloads)
        download_entry(self, page, entry, size);
    else if (!page->more)
        take_entry(self, page, entry, NULL);
}

/* True for a hidden entry. Among ready ones, the scan also jumps over the rest of its rank's. */
static bool pass_if_purged(sqlite3_stmt *scan, const struct mr_stored *entry, int64_t purged_below)
{
    const int64_t *column = entry->column;
    if (column[MR_ENTRY_SERIAL] >= purged_below)
        return false;
    const int64_t key[] = {column[MR_ENTRY_QUEUE], column[MR_ENTRY_RANK], purged_below};
    if (column[MR_ENTRY_RANK] < MR_FIRST_DUE_RANK)
        mr_sqlite_bind_to(scan, key, MR_ENTRY_KEY_SIZE);
    return true;
}

/* A damaged key can lead a search astray, but then it is one of the two where the search ends. */
static void scan_entries(struct mr_sqlite *self, struct page *page)
{
    const struct mr_page_request *request = page->request;
    struct mr_stored least = {{request->queue, request->from.rank, request->from.serial}}, entry;
    sqlite3_stmt *scan =
        mr_sqlite_bind(self, MR_SQL_ENTRIES_BEFORE, least.column, MR_ENTRY_KEY_SIZE);
    mr_entry_next(self, scan, &entry);
    sqlite3_reset(scan);

    int64_t purged_below = mr_sqlite_purged_below(self, request->queue);
    scan = mr_sqlite_bind(self, MR_SQL_ENTRIES_FROM, least.column, MR_ENTRY_KEY_SIZE);
    for (int order = 0; !page->more && mr_entry_next(self, scan, &entry); order = 1) {
        if (mr_entry_compare(&entry, &least) < order)
            mr_sqlite_damaged(self, "entries are out of order");
        if (entry.column[MR_ENTRY_QUEUE] != request->queue ||
            entry.column[MR_ENTRY_RANK] >= request->rank_limit || self->status != MR_OK)
            break;
        least = entry;
        if (pass_if_purged(scan, &entry, purged_below))
            continue;
        page->more = page->count == request->max_rows || page->bytes > request->max_bytes;
        if (!page->more)
            offer_entry(self, page, &entry);
    }
    mr_pack_end_reading(self, &page->reader);
    sqlite3_reset(scan);
}

/*
 * Entries can also vanish without a trace, so a reader that comes to the end has the queue counted.
 * Counting is paid for by the rows that were added or read, which keeps its cost linear.
 */
static void recount(struct mr_sqlite *self, int64_t queue, bool due)
{
    sqlite3_stmt *scan = mr_sqlite_query(self, MR_SQL_GET_QUEUE, queue);
    int64_t stated = mr_sqlite_next(self, scan) ? sqlite3_column_int64(scan, 1 + due) : 0;
    sqlite3_reset(scan);

    int64_t most = FREE_RECOUNT + self->recount_credit, found = 0;
    if (most > LONGEST_RECOUNT)
        most = LONGEST_RECOUNT;
    struct mr_stored last = {{queue, -1}}, entry;
    scan = mr_sqlite_query(self, MR_SQL_SCAN_RANKS, queue, due ? MR_FIRST_DUE_RANK : 0,
                           due ? INT64_MAX : MR_FIRST_DUE_RANK - 1);
    /* A scan from a key leaves out an entry whose own key has fallen. This scan does not. */
    for (; found < most && mr_entry_next(self, scan, &entry); found++) {
        if (mr_entry_compare(&entry, &last) <= 0)
            mr_sqlite_damaged(self, "entries are out of order");
        last = entry;
    }
    sqlite3_reset(scan);
    self->recount_credit -= found < self->recount_credit ? found : self->recount_credit;
    if (found < most ? stated != found : stated < found)
        mr_sqlite_damaged(self, "a queue's entries do not match its count");
}

static void fill_page(struct mr_sqlite *self, struct page *page)
{
    const struct mr_page_request *request = page->request;
    page->bytes = page->casualties.size = 0;
    page->more = false;
    scan_entries(self, page);
    self->recount_credit += (int64_t)page->count;
    if (!page->more && request->from.rank < MR_FIRST_DUE_RANK)
        recount(self, request->queue, false);
    if (!page->more && request->rank_limit > MR_FIRST_DUE_RANK)
        recount(self, request->queue, true);
    while (self->status != MR_OK && page->count > 0)
        mr_payload_release(page->rows[--page->count].payload);
}

void mr_sqlite_name_queue(struct mr_sqlite *self, int64_t queue, char name[MR_QUEUE_NAME_SIZE])
{
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_QUEUE, queue);
    const char *found =
        mr_sqlite_next(self, get) ? (const char *)sqlite3_column_text(get, 0) : NULL;
    (void)snprintf(name, MR_QUEUE_NAME_SIZE, "%s", found ? found : "an unknown destination");
    sqlite3_reset(get);
}

void mr_sqlite_record_damage(struct mr_sqlite *self, const struct mr_stored *entry,
                             int64_t messages, const char *destination, const char *reason)
{
    sqlite3_stmt *add = mr_sqlite_bind(self, MR_SQL_ADD_DAMAGED, entry->column, MR_ENTRY_NUMBERS);
    sqlite3_bind_int64(add, MR_ENTRY_NUMBERS + 1, mr_wall_ms());
    sqlite3_bind_text(add, MR_ENTRY_NUMBERS + 2, destination, -1, SQLITE_STATIC);
    sqlite3_bind_int64(add, MR_ENTRY_NUMBERS + 3, messages);
    sqlite3_bind_text(add, MR_ENTRY_NUMBERS + 4, reason, -1, SQLITE_STATIC);
    mr_sqlite_finish(self, add);
    sqlite3_clear_bindings(add);
}

/* If the disk refuses, the reader goes on all the same, and a later one finds the damage again. */
static void set_aside(struct mr_sqlite *self, const struct page *page)
{
    const struct casualty *casualties = mr_buffer_items(&page->casualties, struct casualty);
    size_t count = mr_buffer_count(&page->casualties, struct casualty);
    char name[MR_QUEUE_NAME_SIZE];
    mr_sqlite_name_queue(self, page->request->queue, name);
    for (size_t i = 0; i < count; i++) {
        struct mr_row row = row_of(&casualties[i].entry);
        mr_report_damaged_row(&self->store, name, &row, casualties[i].flaw);
    }
    if (!self->store.inspector) {
        mr_sqlite_begin(self);
        for (size_t i = 0; i < count; i++) {
            const struct mr_stored *entry = &casualties[i].entry;
            struct mr_change remove = {MR_CHANGE_REMOVE, page->request->queue,
                                       .old_key = row_of(entry).key};
            mr_pack_pin(self, entry->column[MR_ENTRY_PACK]);
            mr_sqlite_record_damage(self, entry, 1, name, casualties[i].flaw);
            mr_sqlite_apply(self, &remove, 1);
        }
        mr_sqlite_end(self, self->high_water, false);
    }
    (void)mr_sqlite_outcome(self);
}

mr_status mr_sqlite_read(struct mr_store *store, const struct mr_page_request *request,
                         struct mr_row *rows, size_t *count, bool *more)
{
    struct mr_sqlite *self = mr_container_of(store, struct mr_sqlite, store);
    struct page page = {.request = request, .rows = rows};
    fill_page(self, &page);
    if (mr_sqlite_repair(self))
        fill_page(self, &page);
    mr_status status = mr_sqlite_outcome(self);
    if (status == MR_OK && page.casualties.size)
        set_aside(self, &page);
    mr_buffer_free(&page.casualties);
    *count = page.count;
    *more = page.more;
    return status;
}

mr_status mr_sqlite_find_expired(struct mr_store *store, struct mr_expiry_search *search)
{
    struct mr_sqlite *self = mr_container_of(store, struct mr_sqlite, store);
    struct mr_expiry_step step = mr_expiry_step_start(search);
    int64_t purged_below = mr_sqlite_purged_below(self, search->queue);
    sqlite3_stmt *scan = mr_sqlite_query(self, MR_SQL_ENTRIES_FROM, search->queue,
                                         search->from.rank, search->from.serial);
    for (struct mr_stored entry; mr_entry_next(self, scan, &entry);) {
        const int64_t *column = entry.column;
        if (column[MR_ENTRY_QUEUE] != search->queue || column[MR_ENTRY_RANK] >= MR_FIRST_DUE_RANK)
            break;
        bool is_known = column[MR_ENTRY_PAYLOAD_CHECKSUM] != MR_NO_CHECKSUM;
        if (!pass_if_purged(scan, &entry, purged_below) &&
            !mr_expiry_step_take(&step, row_of(&entry).key,
                                 is_known ? column[MR_ENTRY_EXPIRES] : MR_UNKNOWN_EXPIRY))
            break;
    }
    sqlite3_reset(scan);
    search->more |= mr_sqlite_repair(self);
    return mr_sqlite_outcome(self);
}
