/*
 * The parts of a huge body (see parts.h) are rows of `packs`, numbered on from the pack that has
 * the headers. While they are loose, a row with the negative of that pack's number says so. Each of
 * these rows has the pack's number in place of `slots`, so a damaged number deletes no other row.
 */
#include "store/sqlite.h"

static void put_row(struct mr_sqlite *self, int64_t id, int64_t pack, struct mr_text bytes)
{
    sqlite3_stmt *put = mr_sqlite_query(self, MR_SQL_PUT_PART, id, pack);
    mr_sqlite_check(self, sqlite3_bind_blob64(put, 3, bytes.data, bytes.size, SQLITE_STATIC));
    bool was_well = self->status == MR_OK;
    mr_sqlite_finish(self, put);
    if (was_well && self->met_damage)
        self->failed_pack = pack;
    sqlite3_clear_bindings(put);
}

static void mark_loose(struct mr_sqlite *self, int64_t pack)
{
    put_row(self, -pack, pack, MR_TEXT(""));
}

static int64_t reserve_packs(struct mr_sqlite *self, const struct mr_payload *payload)
{
    int64_t pack = self->next_pack;
    self->next_pack += 1 + mr_part_count(payload);
    return pack;
}

static void put_part(struct mr_sqlite *self, int64_t pack, const struct mr_payload *payload,
                     int64_t number)
{
    put_row(self, pack + 1 + number, pack, mr_part_of(payload, number));
}

void mr_parts_put_next(struct mr_sqlite *self, struct mr_body_upload *upload)
{
    if (!upload->id)
        upload->id = reserve_packs(self, upload->payload);
    if (upload->written == 0)
        mark_loose(self, upload->id);
    put_part(self, upload->id, upload->payload, upload->written);
}

int64_t mr_parts_put_rest(struct mr_sqlite *self, const struct mr_payload *payload)
{
    if (self->status == MR_OK)
        self->status = mr_check_stored_size(payload);
    struct mr_body_upload upload = mr_body_uploads_take(&self->uploads, payload);
    if (upload.id)
        mr_sqlite_run(self, MR_SQL_DELETE_PACK, -upload.id);
    else
        upload.id = reserve_packs(self, payload);
    for (int64_t number = upload.written; number < mr_part_count(payload); number++)
        put_part(self, upload.id, payload, number);
    return upload.id;
}

/* 0 if none is left. */
static int64_t first_part(struct mr_sqlite *self, int64_t pack)
{
    mr_sqlite_query(self, MR_SQL_FIRST_PART, pack);
    return mr_sqlite_ask(self, MR_SQL_FIRST_PART);
}

/* The mark goes with the last part, so no later pack is given its number while it is there. */
void mr_parts_delete(struct mr_sqlite *self, int64_t pack)
{
    bool was_well = self->status == MR_OK;
    int64_t part = mr_idmap_get(&self->pinned, (uint64_t)pack) ? 0 : first_part(self, pack);
    for (; part && self->sweep_bytes > 0; part = first_part(self, pack)) {
        mr_sqlite_run(self, MR_SQL_DELETE_PACK, part);
        self->sweep_bytes -= MR_PART_SIZE;
    }
    if (part) {
        mark_loose(self, pack);
        self->store.sweeping = true;
    } else {
        mr_sqlite_run(self, MR_SQL_DELETE_PACK, -pack);
    }
    if (was_well && self->met_damage && !mr_idmap_get(&self->pinned, (uint64_t)pack))
        self->failed_pack = pack;
}

int64_t mr_parts_find_loose(struct mr_sqlite *self)
{
    if (self->status != MR_OK || self->store.inspector)
        return 0;
    int64_t pack = 0;
    sqlite3_stmt *list = self->statements[MR_SQL_LIST_LOOSE];
    while (!pack && mr_sqlite_next(self, list))
        if (!mr_body_uploads_have(&self->uploads, sqlite3_column_int64(list, 0)))
            pack = sqlite3_column_int64(list, 0);
    sqlite3_reset(list);
    mr_sqlite_pass_over_damage(self); /* it is reported by whoever reads the packs on that page */
    return pack;
}

void mr_parts_read(struct mr_sqlite *self, int64_t pack, int64_t first, int64_t most, size_t size,
                   struct mr_buffer *to)
{
    for (int64_t id = pack + 1 + first; most-- > 0 && to->size < size && self->status == MR_OK;
         id++) {
        sqlite3_stmt *get = mr_sqlite_query(self, MR_SQL_GET_PACK, id, MR_PART_SIZE);
        size_t left = size - to->size, wanted = left < MR_PART_SIZE ? left : MR_PART_SIZE;
        struct mr_text part = {0};
        if (mr_sqlite_next(self, get))
            part = mr_sqlite_column_bytes(self, get, 1);
        if (part.size != wanted)
            mr_sqlite_damaged(self, "a part of a message is missing");
        else if (!mr_buffer_reserve(to, left) || !mr_buffer_append(to, part.data, part.size))
            mr_sqlite_check(self, SQLITE_NOMEM);
        sqlite3_reset(get);
    }
}
