#include "broker/audit.h"

#include <endian.h>
#include <stdlib.h>

#include "base/error.h"

enum {
    KEPT_MARKS = 8192,
    PURGE_EVERY = 2048,
    PAGE_ROWS = 256,
    PAGE_BYTES = 1 << 20
};

/* FNV-1a, over the text and a NUL. */
static uint64_t absorb(uint64_t hash, struct mr_text text)
{
    for (size_t i = 0; i <= text.size; i++)
        hash = (hash ^ (i < text.size ? (unsigned char)text.data[i] : 0U)) * 0x100000001b3;
    return hash;
}

uint64_t mr_audit_mark(const char *user, const char *connection, struct mr_text message_id)
{
    uint64_t hash = absorb(0xcbf29ce484222325, mr_text_of(user));
    hash = absorb(absorb(hash, mr_text_of(connection)), message_id);
    return hash ? hash : 1;
}

static int compare_marks(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

bool mr_audit_inherited(const struct mr_audit *audit, uint64_t mark)
{
    size_t count = mr_buffer_count(&audit->inherited, uint64_t);
    return count > 0 && bsearch(&mark, audit->inherited.data, count, sizeof mark, compare_marks);
}

bool mr_audit_adopt(struct mr_audit *audit, const struct mr_shelf *shelf)
{
    if (!mr_shelf_is_audit(shelf))
        return false;
    audit->shelf.id = shelf->id;
    audit->shelved = true;
    return true;
}

static void inherit(struct mr_audit *audit, const struct mr_row *row)
{
    struct mr_text marks = mr_payload_field(row->payload, MR_FIELD_BODY);
    for (uint64_t mark; marks.size >= sizeof mark; marks = mr_text_after(marks, sizeof mark)) {
        memcpy(&mark, marks.data, sizeof mark);
        mark = le64toh(mark);
        mr_buffer_append(&audit->inherited, &mark, sizeof mark);
    }
    audit->recorded = row->key.serial;
}

mr_status mr_audit_load(struct mr_audit *audit, struct mr_store *store, int64_t unused_shelf_id)
{
    audit->shelf.destination = MR_AUDIT_SHELF;
    if (!audit->shelved)
        audit->shelf.id = unused_shelf_id;

    for (bool more = audit->shelved; more;) {
        struct mr_page_request request = {
            audit->shelf.id, {0, audit->recorded + 1}, 1, PAGE_ROWS, PAGE_BYTES};
        struct mr_row rows[PAGE_ROWS];
        size_t count;
        mr_status status = store->ops->read(store, &request, rows, &count, &more);
        if (status != MR_OK)
            return status;
        for (size_t i = 0; i < count; i++) {
            inherit(audit, &rows[i]);
            mr_payload_release(rows[i].payload);
        }
    }
    if (audit->inherited.failed)
        return mr_out_of_memory();
    if (audit->inherited.size > 0)
        qsort(audit->inherited.data, mr_buffer_count(&audit->inherited, uint64_t), sizeof(uint64_t),
              compare_marks);
    return MR_OK;
}

void mr_audit_note(struct mr_audit *audit, uint64_t mark)
{
    mark = htole64(mark);
    mr_buffer_append(&audit->pending, &mark, sizeof mark);
}

static int64_t count_with_pending(const struct mr_audit *audit)
{
    return audit->recorded + (int64_t)mr_buffer_count(&audit->pending, uint64_t);
}

static void append(struct mr_buffer *batch, struct mr_change change)
{
    mr_buffer_append(batch, &change, sizeof change);
}

void mr_audit_extend(struct mr_audit *audit, struct mr_buffer *batch)
{
    if (audit->pending.size == 0 && !audit->pending.failed)
        return;
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = mr_buffer_text(&audit->pending)};
    if (audit->pending.failed || mr_payload_create(&draft, &audit->row) != MR_OK) {
        batch->failed = true;
        return;
    }
    int64_t shelf = audit->shelf.id, count = count_with_pending(audit);
    if (!audit->shelved)
        append(batch, (struct mr_change){MR_CHANGE_DEFINE, shelf, .definition = &audit->shelf});
    append(batch, (struct mr_change){MR_CHANGE_ADD, shelf,
                                     .row = {.key.serial = count, .payload = audit->row}});
    audit->trimming = count > KEPT_MARKS && count / PURGE_EVERY > audit->trim_round;
    if (audit->trimming)
        append(batch,
               (struct mr_change){MR_CHANGE_PURGE, shelf, .old_key.serial = count - KEPT_MARKS});
}

void mr_audit_conclude(struct mr_audit *audit, bool committed)
{
    /* A trim gets one try, so that sends do not fail for it. The next one covers its rows too. */
    if (audit->trimming) {
        audit->trim_round = count_with_pending(audit) / PURGE_EVERY;
        audit->failed_trims += !committed;
        audit->trimming = false;
    }
    if (committed && audit->row) {
        audit->shelved = true;
        audit->recorded = count_with_pending(audit);
    }
    mr_payload_release(audit->row);
    audit->row = NULL;
    mr_buffer_free(&audit->pending);
}

void mr_audit_free(struct mr_audit *audit)
{
    mr_buffer_free(&audit->inherited);
}
