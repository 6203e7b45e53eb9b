#include "store/parts.h"

#include "base/error.h"

/* The stored form of a body ends in its NUL. */
static struct mr_text stored_body(const struct mr_payload *payload)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    return (struct mr_text){body.data, body.size + 1};
}

int64_t mr_part_count(const struct mr_payload *payload)
{
    return (int64_t)((stored_body(payload).size + MR_PART_SIZE - 1) / MR_PART_SIZE);
}

struct mr_text mr_part_of(const struct mr_payload *payload, int64_t number)
{
    struct mr_text part = mr_text_after(stored_body(payload), (size_t)number * MR_PART_SIZE);
    part.size = part.size < MR_PART_SIZE ? part.size : MR_PART_SIZE;
    return part;
}

mr_status mr_check_stored_size(const struct mr_payload *payload)
{
    return mr_payload_size(payload) > MR_LARGEST_STORED
               ? mr_fail(MR_ESTORE, "a message of %zu bytes is too big for the store",
                         mr_payload_size(payload))
               : MR_OK;
}

static struct mr_body_upload *items_of(const struct mr_buffer *uploads, size_t *count)
{
    *count = mr_buffer_count(uploads, struct mr_body_upload);
    return mr_buffer_items(uploads, struct mr_body_upload);
}

static struct mr_body_upload *find(const struct mr_buffer *uploads,
                                   const struct mr_payload *payload)
{
    size_t count;
    struct mr_body_upload *items = items_of(uploads, &count);
    for (size_t i = 0; i < count; i++)
        if (items[i].payload == payload && !items[i].taken)
            return &items[i];
    return NULL;
}

/* The last upload takes its place. */
static void end_upload(struct mr_buffer *uploads, struct mr_body_upload *upload)
{
    size_t count;
    const struct mr_body_upload *items = items_of(uploads, &count);
    mr_payload_release(upload->payload);
    *upload = items[count - 1];
    uploads->size -= sizeof *upload;
}

mr_status mr_body_uploads_get(struct mr_buffer *uploads, struct mr_payload *payload,
                              struct mr_body_upload **out)
{
    mr_status status = mr_check_stored_size(payload);
    if (status != MR_OK)
        return status;
    if (!find(uploads, payload)) {
        struct mr_body_upload upload = {.payload = payload};
        uploads->failed = false;
        if (!mr_buffer_append(uploads, &upload, sizeof upload))
            return mr_out_of_memory();
        mr_payload_retain(payload);
    }
    *out = find(uploads, payload);
    return MR_OK;
}

struct mr_body_upload mr_body_uploads_take(struct mr_buffer *uploads,
                                           const struct mr_payload *payload)
{
    struct mr_body_upload *upload = find(uploads, payload);
    if (!upload)
        return (struct mr_body_upload){0};
    upload->taken = true;
    return *upload;
}

void mr_body_uploads_conclude(struct mr_buffer *uploads, bool committed)
{
    size_t count;
    struct mr_body_upload *items = items_of(uploads, &count);
    while (count-- > 0) {
        if (committed && items[count].taken)
            end_upload(uploads, &items[count]);
        else
            items[count].taken = false;
    }
}

bool mr_body_uploads_cancel(struct mr_buffer *uploads, const struct mr_payload *payload)
{
    struct mr_body_upload *upload = find(uploads, payload);
    if (upload)
        end_upload(uploads, upload);
    return upload != NULL;
}

bool mr_body_uploads_have(const struct mr_buffer *uploads, int64_t id)
{
    size_t count;
    const struct mr_body_upload *items = items_of(uploads, &count);
    for (size_t i = 0; i < count; i++)
        if (items[i].id == id)
            return true;
    return false;
}

void mr_body_uploads_free(struct mr_buffer *uploads)
{
    size_t count;
    const struct mr_body_upload *items = items_of(uploads, &count);
    for (size_t i = 0; i < count; i++)
        mr_payload_release(items[i].payload);
    mr_buffer_free(uploads);
}

bool mr_body_download_begin(struct mr_body_download *download, int64_t serial, int64_t checksum,
                            size_t size)
{
    if (download->size == size && download->serial == serial && download->checksum == checksum)
        return false;
    mr_body_download_clear(download);
    *download = (struct mr_body_download){.size = size, .serial = serial, .checksum = checksum};
    return true;
}
