#include "broker/journal/dedup.h"

#include <endian.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/rows.h"

enum {
    KEPT_HASHES = 8192,
    PURGE_EVERY = 2048
};

/* FNV-1a, over the text and a NUL. */
static uint64_t absorb(uint64_t hash, struct mr_text text)
{
    for (size_t i = 0; i <= text.size; i++)
        hash = (hash ^ (i < text.size ? (unsigned char)text.data[i] : 0U)) * 0x100000001b3;
    return hash;
}

uint64_t mr_dedup_hash(const char *user, const char *connection, struct mr_text message_id)
{
    uint64_t hash = absorb(0xcbf29ce484222325, mr_text_of(user));
    hash = absorb(absorb(hash, mr_text_of(connection)), message_id);
    return hash ? hash : 1;
}

static int compare_hashes(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

bool mr_dedup_inherited(const struct mr_dedup *dedup, uint64_t hash)
{
    size_t count = mr_buffer_count(&dedup->inherited, uint64_t);
    return count > 0 && bsearch(&hash, dedup->inherited.data, count, sizeof hash, compare_hashes);
}

bool mr_dedup_adopt(struct mr_dedup *dedup, const struct mr_stored_queue *queue)
{
    if (!mr_stored_queue_is_dedup(queue))
        return false;
    dedup->queue.id = queue->id;
    dedup->defined = true;
    return true;
}

static mr_status inherit(const struct mr_row *row, void *context)
{
    struct mr_dedup *dedup = context;
    struct mr_text hashes = mr_payload_field(row->payload, MR_FIELD_BODY);
    for (uint64_t hash; hashes.size >= sizeof hash; hashes = mr_text_after(hashes, sizeof hash)) {
        memcpy(&hash, hashes.data, sizeof hash);
        hash = le64toh(hash);
        mr_buffer_append(&dedup->inherited, &hash, sizeof hash);
    }
    dedup->recorded = row->key.serial;
    return dedup->inherited.failed ? mr_out_of_memory() : MR_OK;
}

mr_status mr_dedup_load(struct mr_dedup *dedup, struct mr_store *store, int64_t unused_queue_id)
{
    dedup->queue.destination = MR_DEDUP_QUEUE;
    if (!dedup->defined)
        dedup->queue.id = unused_queue_id;

    mr_status status =
        dedup->defined ? mr_store_each_row(store, dedup->queue.id, 0, inherit, dedup) : MR_OK;
    if (status != MR_OK)
        return status;
    if (dedup->inherited.size > 0)
        qsort(dedup->inherited.data, mr_buffer_count(&dedup->inherited, uint64_t), sizeof(uint64_t),
              compare_hashes);
    return MR_OK;
}

void mr_dedup_note(struct mr_dedup *dedup, uint64_t hash)
{
    hash = htole64(hash);
    mr_buffer_append(&dedup->pending, &hash, sizeof hash);
}

static int64_t count_with_pending(const struct mr_dedup *dedup)
{
    return dedup->recorded + (int64_t)mr_buffer_count(&dedup->pending, uint64_t);
}

static void append(struct mr_buffer *batch, struct mr_change change)
{
    mr_buffer_append(batch, &change, sizeof change);
}

void mr_dedup_extend(struct mr_dedup *dedup, struct mr_buffer *batch)
{
    if (dedup->pending.size == 0 && !dedup->pending.failed)
        return;
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = mr_buffer_text(&dedup->pending)};
    if (dedup->pending.failed || mr_payload_create(&draft, &dedup->row) != MR_OK) {
        batch->failed = true;
        return;
    }
    int64_t queue = dedup->queue.id, count = count_with_pending(dedup);
    if (!dedup->defined)
        append(batch, (struct mr_change){MR_CHANGE_DEFINE, queue, .definition = &dedup->queue});
    append(batch, (struct mr_change){MR_CHANGE_ADD, queue,
                                     .row = {.key.serial = count, .payload = dedup->row}});
    dedup->trimming = count > KEPT_HASHES && count / PURGE_EVERY > dedup->trim_round;
    if (dedup->trimming)
        append(batch,
               (struct mr_change){MR_CHANGE_PURGE, queue, .old_key.serial = count - KEPT_HASHES});
}

void mr_dedup_conclude(struct mr_dedup *dedup, bool committed)
{
    /* A trim gets one try, so that sends do not fail for it. The next one covers its rows too. */
    if (dedup->trimming) {
        dedup->trim_round = count_with_pending(dedup) / PURGE_EVERY;
        dedup->failed_trims += !committed;
        dedup->trimming = false;
    }
    if (committed && dedup->row) {
        dedup->defined = true;
        dedup->recorded = count_with_pending(dedup);
    }
    mr_payload_release(dedup->row);
    dedup->row = NULL;
    mr_buffer_free(&dedup->pending);
}

void mr_dedup_free(struct mr_dedup *dedup)
{
    mr_buffer_free(&dedup->inherited);
}
