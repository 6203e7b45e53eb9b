/*
 * Payloads that reach one queue in one batch are stored end to end in a pack. With a row for each,
 * pages would be part empty, and each would be written again when its rows were deleted. A pack
 * fills its pages, and SQLite frees them without writing them.
 *
 * A pack's `slots` give each payload's size and the number of entries that use it. A pack goes
 * with its last use, and is rewritten without its unused payloads once they are most of it, so a
 * few stragglers cannot hold on to much space.
 *
 * A statement copies the rows that it writes and reads, so a huge payload goes by a blob handle.
 * If its body is in parts (sqlite_parts.c), the pack has only its headers, but the size of it all.
 */
#include <endian.h>
#include <stdlib.h>

#include "store/damage.h"
#include "store/sqlite.h"

enum {
    PACK_BYTES = 64 << 10, /* passed only by a payload that is alone in its pack */
    PACK_SLOTS = 256,
    THIN_RATIO = 4,
    MAX_RELEASED = 16384
};

/* As stored, both are little-endian. */
struct slot {
    uint32_t uses, size;
};

struct directory {
    struct slot slots[PACK_SLOTS];
    size_t count;
};

/* If `bodies` has only a size, the pack gets that many zeros. */
static void put_pack(struct mr_sqlite *self, int64_t pack, struct mr_text slots,
                     struct mr_text bodies)
{
    sqlite3_stmt *put = mr_sqlite_query(self, MR_SQL_PUT_PACK, pack);
    mr_sqlite_check(self, sqlite3_bind_blob64(put, 2, slots.data, slots.size, SQLITE_STATIC));
    mr_sqlite_check(self, bodies.data
                              ? sqlite3_bind_blob64(put, 3, bodies.data, bodies.size, SQLITE_STATIC)
                              : sqlite3_bind_zeroblob64(put, 3, bodies.size));
    bool was_well = self->status == MR_OK;
    mr_sqlite_finish(self, put);
    if (was_well && self->met_damage)
        self->failed_pack = pack;
    sqlite3_clear_bindings(put);
}

void mr_pack_seal(struct mr_sqlite *self)
{
    if (self->slots.size)
        put_pack(self, self->next_pack++, mr_buffer_text(&self->slots),
                 mr_buffer_text(&self->bodies));
    self->slots.size = self->bodies.size = 0;
    if (self->status != MR_OK || self->bodies.capacity > 4 * (size_t)PACK_BYTES) {
        mr_buffer_free(&self->slots);
        mr_buffer_free(&self->bodies);
    }
}

/* Writes in place, where an UPDATE would copy the whole row. */
static void write_blob(struct mr_sqlite *self, int64_t pack, const char *column,
                       struct mr_text bytes, size_t start)
{
    sqlite3_blob *blob = NULL;
    if (self->status == MR_OK &&
        mr_sqlite_check(self,
                        sqlite3_blob_open(self->database, "main", "packs", column, pack, 1, &blob)))
        mr_sqlite_check(self, sqlite3_blob_write(blob, bytes.data, (int)bytes.size, (int)start));
    mr_sqlite_check(self, sqlite3_blob_close(blob));
}

/* The bytes go from the payload straight to the pages of a pack, which starts as zeros. */
static struct mr_place add_huge(struct mr_sqlite *self, const struct mr_payload *payload,
                                uint32_t uses, int32_t *checksum)
{
    bool in_parts = mr_is_stored_in_parts(payload);
    int64_t pack = in_parts ? mr_parts_put_rest(self, payload) : self->next_pack++;
    struct mr_buffer headers = {0};
    struct mr_text body = {0};
    if (!mr_payload_encode_headers(payload, &headers, &body) ||
        (*checksum = mr_checksum_of_parts(mr_buffer_text(&headers), body)) == MR_NO_CHECKSUM)
        mr_sqlite_check(self, SQLITE_NOMEM);
    size_t size = headers.size + body.size;
    struct slot slot = {htole32(uses), htole32((uint32_t)size)};
    put_pack(self, pack, (struct mr_text){(const char *)&slot, sizeof slot},
             (struct mr_text){NULL, in_parts ? headers.size : size});
    write_blob(self, pack, "bodies", mr_buffer_text(&headers), 0);
    if (!in_parts)
        write_blob(self, pack, "bodies", body, headers.size);
    mr_buffer_free(&headers);
    return (struct mr_place){pack, 0};
}

struct mr_place mr_pack_add(struct mr_sqlite *self, const struct mr_payload *payload, uint32_t uses,
                            int32_t *checksum)
{
    if (self->bodies.size + mr_payload_size(payload) > PACK_BYTES ||
        mr_buffer_count(&self->slots, struct slot) == PACK_SLOTS)
        mr_pack_seal(self);
    if (mr_payload_size(payload) > MR_HUGE_SIZE)
        return add_huge(self, payload, uses, checksum);

    struct mr_place place = {self->next_pack, (int64_t)mr_buffer_count(&self->slots, struct slot)};
    size_t start = self->bodies.size;
    bool encoded = mr_payload_encode(payload, &self->bodies);
    struct slot slot = {htole32(uses), htole32((uint32_t)(self->bodies.size - start))};
    if (!encoded || !mr_buffer_append(&self->slots, &slot, sizeof slot))
        mr_sqlite_check(self, SQLITE_NOMEM);
    else
        *checksum = mr_checksum(mr_text_after(mr_buffer_text(&self->bodies), start), 0);
    return place;
}

static uint32_t slot_size(struct mr_text slots, size_t index)
{
    struct slot slot;
    memcpy(&slot, slots.data + index * sizeof slot, sizeof slot);
    return le32toh(slot.size);
}

/* A damaged page cuts a pack's chain of pages, but the payloads before it can still be read. */
static void load_pack(struct mr_sqlite *self, struct mr_pack_reader *reader, int64_t pack)
{
    mr_pack_end_reading(self, reader);
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_PACK, pack, MR_HUGE_SIZE);
    bool found = mr_sqlite_next(self, get);
    /* Within a transaction, damage must be met by rolling back. */
    bool is_torn = sqlite3_get_autocommit(self->database) && mr_sqlite_pass_over_damage(self);
    if (is_torn) {
        get = mr_sqlite_query(self, MR_SQL_GET_SLOTS, pack);
        found = mr_sqlite_next(self, get);
    }
    if (!found)
        return;
    reader->pack = pack;
    reader->slots = mr_sqlite_column_bytes(self, get, 0);
    if (!is_torn)
        reader->bodies = mr_sqlite_column_bytes(self, get, 1);
}

/* Puts up to `size` of the pack's own bytes in `single`. */
static void read_singly(struct mr_sqlite *self, struct mr_pack_reader *reader, uint64_t start,
                        uint64_t size)
{
    sqlite3_blob *blob = NULL;
    mr_buffer_free(&reader->single);
    int code = sqlite3_blob_open(self->database, "main", "packs", "bodies", reader->pack, 0, &blob);
    if (code == SQLITE_OK && start < (uint64_t)sqlite3_blob_bytes(blob)) {
        uint64_t left = (uint64_t)sqlite3_blob_bytes(blob) - start;
        size = size < left ? size : left;
        char *room = mr_buffer_reserve(&reader->single, size);
        reader->single.size = room ? size : 0;
        code = room ? sqlite3_blob_read(blob, room, (int)size, (int)start) : SQLITE_NOMEM;
    }
    sqlite3_blob_close(blob);
    mr_sqlite_check(self, code == SQLITE_ERROR ? SQLITE_CORRUPT : code); /* it is not a blob */
}

/* The parts are read by the statement that holds the pack, so the reader no longer has that. */
static void read_parts(struct mr_sqlite *self, struct mr_pack_reader *reader, size_t size)
{
    if (reader->bodies.data) {
        mr_buffer_free(&reader->single);
        if (!mr_buffer_append(&reader->single, reader->bodies.data, reader->bodies.size))
            mr_sqlite_check(self, SQLITE_NOMEM);
    }
    mr_parts_read(self, reader->pack, 0, INT64_MAX, size, &reader->single);
    *reader = (struct mr_pack_reader){.single = reader->single};
}

size_t mr_pack_seek(struct mr_sqlite *self, struct mr_pack_reader *reader, struct mr_place place)
{
    if (reader->pack != place.pack)
        load_pack(self, reader, place.pack);
    bool is_there = (uint64_t)place.slot < reader->slots.size / sizeof(struct slot);
    return self->status == MR_OK && is_there ? slot_size(reader->slots, (size_t)place.slot) : 0;
}

struct mr_text mr_pack_read(struct mr_sqlite *self, struct mr_pack_reader *reader,
                            struct mr_place place)
{
    struct mr_text bytes = {0};
    uint64_t start = 0, size = mr_pack_seek(self, reader, place);
    if (size > 0) {
        for (size_t i = 0; i < (size_t)place.slot; i++)
            start += slot_size(reader->slots, i);
        if (!reader->bodies.data)
            read_singly(self, reader, start, size);
        size_t in_pack = reader->bodies.data ? reader->bodies.size : reader->single.size;
        if (start == 0 && in_pack < size && size > MR_HUGE_SIZE && size <= MR_LARGEST_STORED)
            read_parts(self, reader, size);
        if (reader->bodies.data && start + size <= reader->bodies.size)
            bytes = (struct mr_text){reader->bodies.data + start, size};
        else if (!reader->bodies.data && self->status == MR_OK && reader->single.size == size)
            bytes = mr_buffer_text(&reader->single);
    }
    if (bytes.data)
        return bytes;
    mr_sqlite_damaged(self, "a message's payload is missing");
    return (struct mr_text){0};
}

void mr_pack_end_reading(struct mr_sqlite *self, struct mr_pack_reader *reader)
{
    sqlite3_reset(self->statements[MR_SQL_GET_PACK]);
    sqlite3_reset(self->statements[MR_SQL_GET_SLOTS]);
    mr_buffer_free(&reader->single);
    *reader = (struct mr_pack_reader){0};
}

void mr_pack_pin(struct mr_sqlite *self, int64_t pack)
{
    if (!mr_idmap_put(&self->pinned, (uint64_t)pack, self))
        mr_sqlite_check(self, SQLITE_NOMEM);
}

int64_t mr_pack_size(struct mr_sqlite *self, int64_t pack)
{
    if (self->status != MR_OK || mr_idmap_get(&self->pinned, (uint64_t)pack))
        return 0;
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_PACK_SIZE, pack);
    int64_t size = mr_sqlite_next(self, get) ? sqlite3_column_int64(get, 0) : 0;
    sqlite3_reset(get);
    if (self->met_damage)
        self->failed_pack = pack;
    return size;
}

static struct mr_text directory_bytes(const struct directory *directory)
{
    return (struct mr_text){(const char *)directory->slots, directory->count * sizeof(struct slot)};
}

static void load_directory(struct mr_sqlite *self, int64_t pack, struct directory *out)
{
    out->count = 0;
    sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_SLOTS, pack);
    if (!mr_sqlite_next(self, get))
        return;
    struct mr_text bytes = mr_sqlite_column_bytes(self, get, 0);
    if (bytes.data && bytes.size <= sizeof out->slots) {
        memcpy(out->slots, bytes.data, bytes.size);
        out->count = bytes.size / sizeof(struct slot);
    }
    sqlite3_reset(get);
}

/* Slots keep their numbers, so no entry changes. */
static void thin_pack(struct mr_sqlite *self, int64_t pack, struct directory *directory)
{
    struct mr_pack_reader reader = {0};
    struct mr_buffer kept = {0};
    for (size_t i = 0; i < directory->count; i++) {
        if (directory->slots[i].uses) {
            struct mr_text body = mr_pack_read(self, &reader, (struct mr_place){pack, (int64_t)i});
            mr_buffer_append(&kept, body.data, body.size);
        } else {
            directory->slots[i].size = 0;
        }
    }
    mr_pack_end_reading(self, &reader);
    mr_sqlite_check(self, kept.failed ? SQLITE_NOMEM : SQLITE_OK);
    put_pack(self, pack, directory_bytes(directory), mr_buffer_text(&kept));
    mr_buffer_free(&kept);
}

/* The places are all in one pack. One that is not there is passed over, so a purge clears it. */
static void settle_pack(struct mr_sqlite *self, const struct mr_place *places, size_t count)
{
    struct directory directory;
    load_directory(self, places->pack, &directory);
    for (size_t i = 0; i < count; i++) {
        if ((uint64_t)places[i].slot >= directory.count)
            continue;
        struct slot *slot = &directory.slots[places[i].slot];
        if (slot->uses)
            slot->uses = htole32(le32toh(slot->uses) - 1);
    }

    uint64_t all_bytes = 0, used_bytes = 0;
    for (size_t i = 0; i < directory.count; i++) {
        all_bytes += le32toh(directory.slots[i].size);
        used_bytes += directory.slots[i].uses ? le32toh(directory.slots[i].size) : 0;
    }
    if (used_bytes == 0) {
        mr_sqlite_run(self, MR_SQL_DELETE_PACK, places->pack);
        if (all_bytes > MR_HUGE_SIZE)
            mr_parts_delete(self, places->pack);
    } else if (used_bytes * THIN_RATIO <= all_bytes) {
        thin_pack(self, places->pack, &directory);
    } else {
        write_blob(self, places->pack, "slots", directory_bytes(&directory), 0);
    }
}

static int compare_packs(const void *left, const void *right)
{
    const struct mr_place *a = left, *b = right;
    return (a->pack > b->pack) - (a->pack < b->pack);
}

void mr_pack_settle(struct mr_sqlite *self)
{
    struct mr_place *places = mr_buffer_items(&self->released, struct mr_place);
    size_t count = mr_buffer_count(&self->released, struct mr_place);
    if (count)
        qsort(places, count, sizeof *places, compare_packs);
    for (size_t first = 0, end = 0; first < count && self->status == MR_OK; first = end) {
        while (end < count && places[end].pack == places[first].pack)
            end++;
        if (!mr_idmap_get(&self->pinned, (uint64_t)places[first].pack))
            settle_pack(self, places + first, end - first);
        if (self->met_damage)
            self->failed_pack = places[first].pack;
    }
    self->released.size = 0;
    if (self->released.failed)
        mr_buffer_free(&self->released);
}

void mr_pack_release(struct mr_sqlite *self, struct mr_place place)
{
    if (!mr_buffer_append(&self->released, &place, sizeof place))
        mr_sqlite_check(self, SQLITE_NOMEM);
    if (mr_buffer_count(&self->released, struct mr_place) == MAX_RELEASED)
        mr_pack_settle(self);
}
