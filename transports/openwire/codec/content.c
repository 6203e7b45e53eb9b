/*
 * A JMS message's content to a payload's body, and back. Text and bytes become UTF-8 and are
 * inflated, for the other protocols. Map, stream and object bodies pass through unread.
 */
#include "openwire/codec/convert.h"

#include "message/inflate.h"

#define too_large(limit)                                                                           \
    mr_fail(MR_ELIMIT, "the body inflates to more than maxFrameSize (%zu bytes)", limit)

/* The Java client compresses its whole buffer, so only the stated size tells where the body ends.
 */
static mr_status inflate_bytes(struct mr_text content, size_t limit, struct mr_buffer *to)
{
    struct mr_java_reader reader = {.rest = content};
    size_t size = mr_java_read(&reader, 4);
    if (size > limit)
        return too_large(limit);
    mr_status status = mr_inflate_past(reader.rest, size, to);
    if (status != MR_OK)
        return status;
    if (to->size < size)
        return mr_compressed_body_is_damaged();
    to->size = size;
    return MR_OK;
}

static mr_status inflate_text(struct mr_text content, size_t limit, struct mr_buffer *to)
{
    mr_status status = mr_inflate_past(content, limit, to);
    return status == MR_OK && to->size > limit ? too_large(limit) : status;
}

/* Leaves in the reader whatever follows the text. */
static struct mr_text read_text(struct mr_java_reader *reader, enum mr_java_encoding *encoding)
{
    if (mr_text_equal(reader->rest, MR_TEXT("\xFF\xFF\xFF\xFF"))) { /* a count of -1: no text */
        reader->rest.size = 0;
        return (struct mr_text){0};
    }
    struct mr_text text = mr_java_read_bytes(reader, mr_java_read(reader, 4));
    *encoding = mr_java_encoding_of(text);
    return *encoding == MR_JAVA_MODIFIED ? mr_java_to_utf8(reader, text) : text;
}

mr_status mr_ow_content_import(const struct mr_ow_message *message, size_t limit,
                               struct mr_ow_scratch *scratch, struct mr_draft *draft,
                               struct mr_ow_native *native)
{
    struct mr_text content = message->content.bytes, *body = &draft->fields[MR_FIELD_BODY];
    uint8_t format = draft->envelope.format;
    if (!content.data)
        return MR_OK;
    if (format >= MR_FORMAT_MAP) {
        draft->envelope.traits |= message->compressed ? MR_TRAIT_COMPRESSED : 0;
        *body = content;
        return MR_OK;
    }

    struct mr_java_reader reader = {.rest = content, .strings = &scratch->strings};
    if (message->compressed && format != MR_FORMAT_NONE) {
        struct mr_buffer *inflated = &scratch->fields[MR_FIELD_BODY];
        mr_status status = format == MR_FORMAT_BYTES ? inflate_bytes(content, limit, inflated)
                                                     : inflate_text(content, limit, inflated);
        if (status != MR_OK)
            return status;
        reader.rest = mr_buffer_text(inflated);
    }
    if (format == MR_FORMAT_TEXT) {
        scratch->strings.size = 0;
        *body = read_text(&reader, &native->text);
    } else if (format == MR_FORMAT_BYTES) {
        *body = mr_java_read_bytes(&reader, reader.rest.size);
    }

    if (message->compressed || reader.rest.size > 0) {
        native->content = content;
        native->compressed = message->compressed;
    }
    return reader.status;
}

void mr_ow_content_export(const struct mr_payload *payload, const struct mr_ow_native *native,
                          enum mr_ow_client client, struct mr_buffer *scratch,
                          struct mr_ow_message *out)
{
    /* Java throws on text that is not modified UTF-8, so it gets such text converted. */
    bool as_it_came = native->text != MR_JAVA_VERBATIM || client != MR_OW_JAVA_CLIENT;
    if (native->content.data && as_it_came) {
        out->content = (struct mr_ow_content){.bytes = native->content};
        out->compressed = native->compressed;
        return;
    }

    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    out->content = (struct mr_ow_content){body, payload->envelope.format == MR_FORMAT_TEXT};
    out->compressed = mr_payload_is(payload, MR_TRAIT_COMPRESSED);
    bool takes_body =
        native->text ? native->text == MR_JAVA_VERBATIM && as_it_came : client == MR_OW_CPP_CLIENT;
    if (!out->content.counted || !body.data || takes_body || mr_java_text_is_plain(body))
        return;

    if (mr_java_modified_size(body) == SIZE_MAX) { /* no string could hold these bytes */
        out->head.type = MR_OW_BYTES_MESSAGE;
        out->content.counted = false;
        return;
    }
    scratch->size = 0;
    mr_java_write_text(scratch, body);
    out->content.bytes = mr_buffer_text(scratch);
}
