/*
 * A JMS message's content to a payload's body, and back. Text and bytes become UTF-8 and are
 * inflated, for the other protocols. Map, stream and object bodies pass through unread.
 */
#include "openwire/codec/convert.h"

#include "message/inflate.h"

#define too_large(limit)                                                                           \
    mr_fail(MR_ELIMIT, "the body inflates to more than maxFrameSize (%zu bytes)", limit)

/* Bytes state their size before the compressed stream, and text as the first thing in it. */
size_t mr_ow_inflated_size(const struct mr_ow_message *message, struct mr_ow_scratch *scratch)
{
    struct mr_java_reader reader = {.rest = message->content.bytes};
    struct mr_buffer *start = &scratch->fields[MR_FIELD_BODY];
    if (!message->compressed || !reader.rest.data)
        return 0;
    if (message->head.type == MR_OW_BYTES_MESSAGE)
        return mr_java_read(&reader, MR_OW_COUNT_SIZE);
    if (message->head.type != MR_OW_TEXT_MESSAGE ||
        mr_inflate_past(reader.rest, MR_OW_COUNT_SIZE, start) != MR_OK)
        return 0;
    reader.rest = mr_buffer_text(start);
    size_t count = mr_java_read(&reader, MR_OW_COUNT_SIZE);
    return MR_OW_COUNT_SIZE + (count == UINT32_MAX ? 0 : count);
}

/*
 * The Java client compresses its whole buffer, so only the stated size tells where the body ends.
 */
static mr_status inflate_content(const struct mr_ow_message *message, size_t size,
                                 struct mr_buffer *to, struct mr_text *out)
{
    struct mr_java_reader reader = {.rest = message->content.bytes};
    if (message->head.type == MR_OW_BYTES_MESSAGE)
        mr_java_read(&reader, MR_OW_COUNT_SIZE);
    mr_status status = mr_inflate_past(reader.rest, size, to);
    *out = (struct mr_text){to->data, size};
    return status == MR_OK && to->size < size ? mr_compressed_body_is_damaged() : status;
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

/* Returns with *inflated_size set, or else with a huge import under way. */
static mr_status size_up(const struct mr_ow_message *message, size_t limit,
                         struct mr_ow_scratch *scratch, size_t *inflated_size)
{
    if (scratch->huge || !mr_ow_may_be_huge(message))
        return MR_OK;
    *inflated_size = mr_ow_inflated_size(message, scratch);
    return *inflated_size > limit ? too_large(limit)
                                  : mr_ow_huge_begin(message, *inflated_size, scratch);
}

mr_status mr_ow_content_import(const struct mr_ow_message *message, size_t limit,
                               struct mr_ow_scratch *scratch, struct mr_draft *draft,
                               struct mr_ow_native *native, struct mr_body **shared)
{
    struct mr_text content = message->content.bytes, *body = &draft->fields[MR_FIELD_BODY];
    uint8_t format = draft->envelope.format;
    if (!content.data)
        return MR_OK;
    size_t inflated_size = 0;
    mr_status status = size_up(message, limit, scratch, &inflated_size);
    if (status != MR_OK)
        return status;

    bool inflates = mr_ow_is_inflated(message);
    if (inflates && content.size <= MR_HUGE_SIZE) { /* otherwise its consumers get it inflated */
        native->content = content;
        native->compressed = true;
    } else if (message->compressed && format >= MR_FORMAT_MAP) {
        draft->envelope.traits |= MR_TRAIT_COMPRESSED;
    }
    if (scratch->huge)
        return mr_ow_huge_finish(message, scratch, native, shared);

    struct mr_java_reader reader = {.rest = content, .strings = &scratch->strings};
    if (inflates)
        status =
            inflate_content(message, inflated_size, &scratch->fields[MR_FIELD_BODY], &reader.rest);
    if (status != MR_OK)
        return status;
    if (format == MR_FORMAT_TEXT) {
        scratch->strings.size = 0;
        *body = read_text(&reader, &native->text);
    } else if (format != MR_FORMAT_NONE) {
        *body = mr_java_read_bytes(&reader, reader.rest.size);
    }

    if (!inflates && (reader.rest.size > 0 || (message->compressed && format == MR_FORMAT_NONE))) {
        native->content = content;
        native->compressed = message->compressed;
    }
    return reader.status;
}

/* A shared body is measured once, for all its consumers. */
static size_t modified_size(const struct mr_payload *payload, struct mr_text text)
{
    if (!payload->shares_body)
        return mr_java_text_is_plain(text) ? text.size : mr_java_modified_size(text);
    atomic_size_t *known = &mr_payload_shared_body(payload)->java_size;
    size_t size = atomic_load_explicit(known, memory_order_relaxed);
    if (size == 0) {
        size = mr_java_modified_size(text);
        atomic_store_explicit(known, size, memory_order_relaxed);
    }
    return size;
}

void mr_ow_content_export(const struct mr_payload *payload, const struct mr_ow_native *native,
                          enum mr_ow_client client, struct mr_ow_message *out)
{
    /* Java throws on text that is not modified UTF-8, so it gets such text converted. */
    bool as_it_came = native->text != MR_JAVA_VERBATIM || client != MR_OW_JAVA_CLIENT;
    if (native->content.data && as_it_came) {
        out->content = (struct mr_ow_content){.bytes = native->content};
        out->compressed = native->compressed;
        return;
    }

    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    out->content =
        (struct mr_ow_content){body, .counted = payload->envelope.format == MR_FORMAT_TEXT};
    out->compressed = mr_payload_is(payload, MR_TRAIT_COMPRESSED);
    bool takes_body =
        native->text ? native->text == MR_JAVA_VERBATIM && as_it_came : client == MR_OW_CPP_CLIENT;
    if (!out->content.counted || !body.data || takes_body)
        return;

    size_t size = modified_size(payload, body);
    if (size == SIZE_MAX) { /* no string could hold these bytes */
        out->head.type = MR_OW_BYTES_MESSAGE;
        out->content.counted = false;
        return;
    }
    out->content.growth = size - body.size;
}
