/*
 * Makes the body of a huge content a slice at a time, so that a network thread can serve its other
 * connections in between. The content is inflated or copied into one buffer, and spoilt as it goes.
 * Text is then examined, and converted where it lies. That buffer becomes the body.
 *
 * The frame may move between slices, so only offsets into it are kept.
 */
#include <stdlib.h>

#include "base/spoil.h"
#include "message/inflate.h"
#include "openwire/codec/convert.h"

enum {
    SLICE = MR_SPOIL_STEP
};

enum stage {
    FILLING,
    EXAMINING,
    CONVERTING,
    FINISHED
};

struct mr_ow_huge {
    enum stage stage;
    mr_status status;             /* a failure finishes it */
    struct mr_inflater *inflater; /* or NULL, to copy */
    size_t taken, spoilt;         /* offsets in the content */
    struct mr_buffer bytes;
    size_t start, size;   /* of the body in `bytes`, and of both before any conversion */
    size_t read, written; /* offsets in `bytes` */
    enum mr_java_encoding encoding;
};

/* 0 if the content is more than a body, and so has to be kept as it came. */
static size_t decoded_size(const struct mr_ow_message *message, size_t inflated_size)
{
    struct mr_java_reader reader = {.rest = message->content.bytes};
    if (mr_ow_is_inflated(message))
        return inflated_size;
    if (message->head.type == MR_OW_TEXT_MESSAGE && reader.rest.size > MR_HUGE_SIZE) {
        size_t count = mr_java_read(&reader, MR_OW_COUNT_SIZE);
        return count == reader.rest.size ? message->content.bytes.size : 0;
    }
    return message->head.type == MR_OW_MESSAGE ? 0 : reader.rest.size;
}

mr_status mr_ow_huge_begin(const struct mr_ow_message *message, size_t inflated_size,
                           struct mr_ow_scratch *scratch)
{
    size_t size = decoded_size(message, inflated_size);
    if (size <= MR_HUGE_SIZE)
        return MR_OK;
    struct mr_ow_huge *huge = scratch->huge = calloc(1, sizeof *huge);
    if (!huge)
        return mr_out_of_memory();
    huge->size = size;
    if (message->head.type == MR_OW_TEXT_MESSAGE)
        huge->start = huge->read = MR_OW_COUNT_SIZE;
    else if (mr_ow_is_inflated(message))
        huge->taken = MR_OW_COUNT_SIZE;
    if (mr_buffer_reserve(&huge->bytes, size + SLICE) &&
        (!mr_ow_is_inflated(message) || (huge->inflater = mr_inflater_create())))
        return MR_OK;
    mr_ow_huge_drop(scratch);
    return mr_out_of_memory();
}

/* Inflating goes on past the stated size, which lets it see a checksum that follows. */
static void fill(struct mr_ow_huge *huge, struct mr_text content)
{
    struct mr_text rest = mr_text_after(content, huge->taken);
    bool ended = false;
    if (huge->inflater) {
        size_t wanted = huge->size + 1 - huge->bytes.size;
        huge->status = mr_inflate_some(huge->inflater, &rest, wanted < SLICE ? wanted : SLICE,
                                       &huge->bytes, &ended);
    } else {
        ended = rest.size <= SLICE;
        size_t size = ended ? rest.size : SLICE;
        mr_buffer_append(&huge->bytes, rest.data, size);
        rest = mr_text_after(rest, size);
    }
    huge->taken = content.size - rest.size;
    if (content.size > MR_HUGE_SIZE) {
        const char *kept = content.data + huge->spoilt;
        mr_spoil(&kept, rest.data);
        huge->spoilt = (size_t)(kept - content.data);
    }

    if (ended && huge->bytes.size < huge->size) {
        huge->status = MR_EINVAL;
    } else if (ended || huge->bytes.size > huge->size) {
        huge->bytes.size = huge->size;
        huge->stage = huge->start ? EXAMINING : FINISHED;
    }
}

static struct mr_text unread(const struct mr_ow_huge *huge)
{
    return mr_text_after(mr_buffer_text(&huge->bytes), huge->read);
}

static void examine(struct mr_ow_huge *huge)
{
    struct mr_text slice = mr_text_cut(unread(huge), SLICE);
    enum mr_java_encoding encoding = mr_java_encoding_of(slice);
    huge->read += slice.size;
    if (encoding != MR_JAVA_UNMARKED)
        huge->encoding = encoding;
    if (encoding == MR_JAVA_VERBATIM || huge->read == huge->size) {
        huge->read = huge->written = huge->start;
        huge->stage = huge->encoding == MR_JAVA_MODIFIED ? CONVERTING : FINISHED;
    }
}

/* Conversion only shrinks, so what it writes never overtakes what it has yet to read. */
static void convert(struct mr_ow_huge *huge, struct mr_buffer *slice)
{
    slice->size = 0;
    huge->read += mr_java_append_as_utf8(slice, unread(huge), SLICE);
    if (slice->failed) {
        huge->status = MR_ENOMEM;
        return;
    }
    memcpy(huge->bytes.data + huge->written, slice->data, slice->size);
    huge->written += slice->size;
    if (huge->read == huge->size) {
        huge->bytes.size = huge->written;
        huge->stage = FINISHED;
    }
}

bool mr_ow_huge_advance(const struct mr_ow_message *message, struct mr_ow_scratch *scratch)
{
    struct mr_ow_huge *huge = scratch->huge;
    if (huge->stage == FILLING)
        fill(huge, message->content.bytes);
    else if (huge->stage == EXAMINING)
        examine(huge);
    else if (huge->stage == CONVERTING)
        convert(huge, &scratch->strings);
    if (huge->status != MR_OK)
        huge->stage = FINISHED;
    return huge->stage == FINISHED;
}

static void free_owner(void *bytes, void *owner)
{
    (void)bytes;
    free(owner);
}

static mr_status make_body(struct mr_ow_huge *huge, struct mr_body **out)
{
    if (huge->status != MR_OK)
        return huge->status == MR_ENOMEM ? mr_out_of_memory() : mr_compressed_body_is_damaged();
    struct mr_buffer *bytes = &huge->bytes;
    size_t size = bytes->size - huge->start;
    bytes->data[bytes->size++] = '\0';
    mr_buffer_shrink(bytes);
    struct mr_body *body =
        mr_body_adopt((struct mr_text){bytes->data + huge->start, size}, free_owner, bytes->data);
    if (!body)
        return mr_out_of_memory();
    *bytes = (struct mr_buffer){0};
    if (huge->start && huge->encoding != MR_JAVA_VERBATIM)
        body->java_size = huge->size - huge->start;
    *out = body;
    return MR_OK;
}

mr_status mr_ow_huge_finish(const struct mr_ow_message *message, struct mr_ow_scratch *scratch,
                            struct mr_ow_native *native, struct mr_body **out)
{
    while (!mr_ow_huge_advance(message, scratch))
        continue;
    native->text = scratch->huge->encoding;
    mr_status status = make_body(scratch->huge, out);
    mr_ow_huge_drop(scratch);
    return status;
}

void mr_ow_huge_drop(struct mr_ow_scratch *scratch)
{
    if (!scratch->huge)
        return;
    mr_inflater_free(scratch->huge->inflater);
    mr_buffer_free(&scratch->huge->bytes);
    free(scratch->huge);
    scratch->huge = NULL;
}
