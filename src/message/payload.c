/*
 * The portable form is a fixed little-endian head followed by `data` as it lies in memory, so
 * storing or loading a message is one copy:
 *
 *   sequence:8 timestamp:8 expires:8 group_sequence:4 priority:1 format:1 traits:1
 *   then for each field, where it ends in the data:4
 */
#include "message/payload.h"

#include "base/error.h"
#include "message/little_endian.h"
#include "message/property.h"
#include "message/recycle.h"

enum {
    HEAD_SIZE = 8 + 8 + 8 + 4 + 3 + 4 * MR_FIELD_COUNT,
    LEAST_FORWARDED_BODY = 1 << 10 /* a smaller one is copied as fast as it is shared, or faster */
};

static inline struct mr_payload *initialise(struct mr_payload *payload)
{
    if (!payload)
        return NULL;
    atomic_init(&payload->references, 1);
    atomic_init(&payload->holders, 0);
    payload->sequence = 0;
    payload->sender = 0;
    payload->shares_body = false;
    return payload;
}

static struct mr_payload *allocate(size_t data_size)
{
    return initialise(mr_recycle_take(sizeof(struct mr_payload) + data_size));
}

/* `all_bits` is the sizes or-ed together, and tells if one could have overflowed the total. */
static bool is_too_large(uint64_t total, uint64_t all_bits)
{
    return (total | all_bits) > UINT32_MAX || total > UINT32_MAX - sizeof(struct mr_payload);
}

#define too_large() mr_fail(MR_ELIMIT, "a message must be smaller than 4 GiB")

static inline mr_status copy_draft(const struct mr_draft *draft, struct mr_payload **out)
{
    uint64_t total = 0, all_bits = 0;
#pragma GCC unroll 16
    for (int field = 0; field < MR_FIELD_COUNT; field++) {
        if (draft->fields[field].data) {
            total += (uint64_t)draft->fields[field].size + 1;
            all_bits |= draft->fields[field].size;
        }
    }
    if (is_too_large(total, all_bits))
        return too_large();

    struct mr_payload *payload = allocate(total);
    if (!payload)
        return mr_out_of_memory();
    payload->envelope = draft->envelope;

    uint32_t end = 0;
#pragma GCC unroll 16
    for (int field = 0; field < MR_FIELD_COUNT; field++) {
        struct mr_text text = draft->fields[field];
        payload->starts[field] = end;
        if (text.data) {
            memcpy(payload->data + end, text.data, text.size);
            end += (uint32_t)text.size;
            payload->data[end++] = '\0';
        }
    }
    payload->starts[MR_FIELD_COUNT] = end;
    *out = payload;
    return MR_OK;
}

static mr_status copy_without_user_id(struct mr_draft draft, struct mr_payload **out)
{
    struct mr_buffer kept = {0};
    struct mr_text rest = draft.fields[MR_FIELD_PROPERTIES];
    for (struct mr_property property; mr_property_next(&rest, &property);)
        if (!mr_text_equal(property.name, MR_USER_ID_PROPERTY))
            mr_property_append(&kept, &property);
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&kept);
    mr_status status = kept.failed ? mr_out_of_memory() : copy_draft(&draft, out);
    mr_buffer_free(&kept);
    return status;
}

static bool is_true(const struct mr_value *value)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    return mr_text_equal_any_case(mr_value_text(value, scratch), MR_TEXT("true"));
}

/* One pass finds both of the properties that matter here. */
static mr_status copy_with_properties(const struct mr_draft *draft, struct mr_payload **out)
{
    bool has_user_id = false, retains = false;
    struct mr_text rest = draft->fields[MR_FIELD_PROPERTIES];
    for (struct mr_property property; mr_property_next(&rest, &property);) {
        has_user_id |= mr_text_equal(property.name, MR_USER_ID_PROPERTY);
        retains |= mr_text_equal(property.name, MR_RETAIN_PROPERTY) && is_true(&property.value);
    }
    mr_status status = has_user_id && !(draft->envelope.traits & MR_TRAIT_USER_ID)
                           ? copy_without_user_id(*draft, out)
                           : copy_draft(draft, out);
    if (status == MR_OK)
        (*out)->envelope.traits = (uint8_t)((draft->envelope.traits & ~MR_TRAIT_RETAIN) |
                                            (retains ? MR_TRAIT_RETAIN : 0));
    return status;
}

mr_status mr_payload_create(const struct mr_draft *draft, struct mr_payload **out)
{
    if (draft->fields[MR_FIELD_PROPERTIES].size > 0)
        return copy_with_properties(draft, out);
    return copy_draft(draft, out);
}

/* The pointer is copied as if it were the body, and `starts` is then given the true size. */
mr_status mr_payload_create_sharing(const struct mr_draft *draft, struct mr_body *body,
                                    struct mr_payload **out)
{
    void *pointer = body;
    struct mr_draft headers = *draft;
    headers.fields[MR_FIELD_BODY] = (struct mr_text){(const char *)&pointer, sizeof pointer};
    struct mr_payload *payload;
    mr_status status = mr_payload_create(&headers, &payload);
    if (status != MR_OK)
        return status;
    uint64_t total = (uint64_t)payload->starts[MR_FIELD_BODY] + body->bytes.size + 1;
    if (is_too_large(total, body->bytes.size)) {
        mr_payload_release(payload);
        return too_large();
    }
    payload->starts[MR_FIELD_COUNT] = (uint32_t)total;
    payload->shares_body = true;
    mr_body_retain(body);
    *out = payload;
    return MR_OK;
}

static void release_owner(void *bytes, void *payload)
{
    (void)bytes;
    mr_payload_release(payload);
}

struct mr_body *mr_payload_share_body(struct mr_payload *payload)
{
    if (payload->shares_body)
        return mr_body_retain(mr_payload_shared_body(payload));
    struct mr_body *body =
        mr_body_adopt(mr_payload_field(payload, MR_FIELD_BODY), release_owner, payload);
    if (body)
        mr_payload_retain(payload);
    return body;
}

/* Takes over the reference to the body, which is NULL if memory ran out. */
static mr_status create_with(const struct mr_draft *draft, struct mr_body *body,
                             struct mr_payload **out)
{
    mr_status status = body ? mr_payload_create_sharing(draft, body, out) : mr_out_of_memory();
    mr_body_release(body);
    return status;
}

mr_status mr_payload_create_moving(const struct mr_draft *draft, struct mr_payload **out)
{
    return create_with(draft, mr_body_move(draft->fields[MR_FIELD_BODY]), out);
}

mr_status mr_payload_derive(const struct mr_draft *draft, struct mr_payload *source,
                            struct mr_payload **out)
{
    return mr_payload_body_is_worth_sharing(source)
               ? create_with(draft, mr_payload_share_body(source), out)
               : mr_payload_create(draft, out);
}

/* A shared body keeps its source's headers alive, which no account counts, so they must be few. */
mr_status mr_payload_forward(const struct mr_draft *draft, struct mr_payload *source,
                             struct mr_payload **out)
{
    size_t body = mr_payload_field(source, MR_FIELD_BODY).size;
    return body >= LEAST_FORWARDED_BODY && source->starts[MR_FIELD_BODY] <= body / 8
               ? create_with(draft, mr_payload_share_body(source), out)
               : mr_payload_derive(draft, source, out);
}

mr_status mr_payload_create_bytes(struct mr_text destination, struct mr_text body,
                                  struct mr_payload **out)
{
    _Static_assert(MR_FIELD_DESTINATION == 0 && MR_FIELD_BODY == MR_FIELD_COUNT - 1, "the order");
    static const struct mr_envelope plain = {.priority = MR_DEFAULT_PRIORITY,
                                             .format = MR_FORMAT_BYTES};

    uint64_t body_start = (uint64_t)destination.size + 1, total = body_start + body.size + 1;
    if (is_too_large(total, destination.size | body.size))
        return too_large();
    struct mr_payload *payload = allocate(total);
    if (!payload)
        return mr_out_of_memory();
    *out = payload;

    payload->envelope = plain;
    payload->starts[MR_FIELD_DESTINATION] = 0;
#pragma GCC unroll 16
    for (int field = 1; field <= MR_FIELD_BODY; field++)
        payload->starts[field] = (uint32_t)body_start;
    payload->starts[MR_FIELD_COUNT] = (uint32_t)total;
    payload->data[body_start - 1] = payload->data[total - 1] = '\0';
    memcpy(payload->data, destination.data, destination.size);
    memcpy(payload->data + body_start, body.data, body.size);
    return MR_OK;
}

void mr_payload_to_draft(const struct mr_payload *payload, struct mr_draft *out)
{
    out->envelope = payload->envelope;
    for (int field = 0; field < MR_FIELD_COUNT; field++)
        out->fields[field] = mr_payload_field(payload, field);
}

__attribute__((noinline)) static void free_sharer(struct mr_payload *payload)
{
    mr_body_release(mr_payload_shared_body(payload));
    mr_recycle_give(payload, sizeof *payload + payload->starts[MR_FIELD_BODY] + sizeof(void *) + 1);
}

static inline void release(struct mr_payload *payload, unsigned count)
{
    /* A sole owner has nobody to race with, and so skips the locked instruction. */
    if (atomic_load_explicit(&payload->references, memory_order_acquire) != count &&
        atomic_fetch_sub_explicit(&payload->references, count, memory_order_acq_rel) != count)
        return;
    if (payload->shares_body)
        free_sharer(payload);
    else
        mr_recycle_give(payload, mr_payload_size(payload));
}

void mr_payload_release(struct mr_payload *payload)
{
    if (payload)
        release(payload, 1);
}

void mr_payload_release_many(struct mr_payload *payload, unsigned count)
{
    release(payload, count);
}

struct mr_text mr_payload_id(const struct mr_payload *payload, char scratch[MR_ID_SIZE])
{
    _Static_assert(sizeof MR_ID_PREFIX + MR_DECIMAL_SIZE <= MR_ID_SIZE, "an id must fit");

    struct mr_text chosen = mr_payload_field(payload, MR_FIELD_ID);
    if (chosen.data)
        return chosen;
    memcpy(scratch, MR_ID_PREFIX, sizeof MR_ID_PREFIX);
    char *end = mr_write_decimal(scratch + strlen(MR_ID_PREFIX), payload->sequence);
    *end = '\0';
    return (struct mr_text){scratch, (size_t)(end - scratch)};
}

bool mr_payload_encode_headers(const struct mr_payload *payload, struct mr_buffer *to,
                               struct mr_text *rest)
{
    const struct mr_envelope *envelope = &payload->envelope;
    size_t headers_size = payload->starts[MR_FIELD_BODY];
    char *at = mr_buffer_reserve(to, HEAD_SIZE + headers_size);
    if (!at)
        return false;

    mr_put_little(&at, payload->sequence, 8);
    mr_put_little(&at, (uint64_t)envelope->timestamp, 8);
    mr_put_little(&at, (uint64_t)envelope->expires, 8);
    mr_put_little(&at, (uint32_t)envelope->group_sequence, 4);
    mr_put_little(&at, envelope->priority, 1);
    mr_put_little(&at, envelope->format, 1);
    mr_put_little(&at, envelope->traits, 1);
    for (int field = 1; field <= MR_FIELD_COUNT; field++)
        mr_put_little(&at, payload->starts[field], 4);
    memcpy(at, payload->data, headers_size);
    to->size += HEAD_SIZE + headers_size;
    *rest = (struct mr_text){mr_payload_field(payload, MR_FIELD_BODY).data,
                             payload->starts[MR_FIELD_COUNT] - headers_size};
    return true;
}

bool mr_payload_encode(const struct mr_payload *payload, struct mr_buffer *to)
{
    struct mr_text rest;
    return mr_payload_encode_headers(payload, to, &rest) &&
           mr_buffer_append(to, rest.data, rest.size);
}

static bool is_sound(const struct mr_payload *payload, size_t data_size)
{
    if (payload->envelope.priority > MR_MAX_PRIORITY ||
        payload->envelope.format > MR_FORMAT_OBJECT || payload->starts[MR_FIELD_COUNT] != data_size)
        return false;
    for (int field = 0; field < MR_FIELD_COUNT; field++) {
        uint32_t start = payload->starts[field], end = payload->starts[field + 1];
        if (end < start || end > data_size || (end > start && payload->data[end - 1] != '\0'))
            return false;
    }

    struct mr_text packed = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    struct mr_property property;
    while (mr_property_next(&packed, &property))
        continue;
    return packed.size == 0;
}

/* Takes over a payload that has its `data`, and reads the rest from the head at `at`. */
static mr_status decode_head(const char *at, struct mr_payload *payload, size_t data_size,
                             struct mr_payload **out)
{
    payload->sequence = mr_take_little(&at, 8);
    payload->envelope.timestamp = (int64_t)mr_take_little(&at, 8);
    payload->envelope.expires = (int64_t)mr_take_little(&at, 8);
    payload->envelope.group_sequence = (int32_t)mr_take_little(&at, 4);
    payload->envelope.priority = (uint8_t)mr_take_little(&at, 1);
    payload->envelope.format = (uint8_t)mr_take_little(&at, 1);
    payload->envelope.traits = (uint8_t)mr_take_little(&at, 1);
    payload->starts[0] = 0;
    for (int field = 1; field <= MR_FIELD_COUNT; field++)
        payload->starts[field] = (uint32_t)mr_take_little(&at, 4);

    if (!is_sound(payload, data_size)) {
        mr_recycle_give(payload, sizeof *payload + data_size);
        return mr_fail(MR_ESTORE, "a stored message is damaged: its parts do not add up");
    }
    *out = payload;
    return MR_OK;
}

mr_status mr_payload_decode(struct mr_text bytes, struct mr_payload **out)
{
    if (bytes.size < HEAD_SIZE)
        return mr_fail(MR_ESTORE, "a stored message is damaged: it is cut short");
    size_t data_size = bytes.size - HEAD_SIZE;
    struct mr_payload *payload = allocate(data_size);
    if (!payload)
        return mr_out_of_memory();
    memcpy(payload->data, bytes.data + HEAD_SIZE, data_size);
    return decode_head(bytes.data, payload, data_size, out);
}

mr_status mr_payload_decode_in_place(struct mr_buffer *bytes, struct mr_payload **out)
{
    _Static_assert(sizeof(struct mr_payload) >= HEAD_SIZE, "the block must not shrink");

    if (bytes->size < HEAD_SIZE)
        return mr_payload_decode(mr_buffer_text(bytes), out);
    size_t data_size = bytes->size - HEAD_SIZE;
    struct mr_payload *payload = mr_recycle_adopt(bytes->data, sizeof *payload + data_size);
    if (!payload)
        return mr_out_of_memory();
    *bytes = (struct mr_buffer){0};
    char head[HEAD_SIZE];
    memcpy(head, payload, HEAD_SIZE);
    memmove(payload->data, (const char *)payload + HEAD_SIZE, data_size);
    return decode_head(head, initialise(payload), data_size, out);
}
