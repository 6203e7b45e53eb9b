/* From a payload to a SEND or MESSAGE. This runs for every delivery, so constants are literals. */
#include "message/property.h"
#include "stomp/codec/message.h"
#include "stomp/codec/writer.h"

enum {
    /* The names of all reserved headers, with the longest numbers and a broker-made id. */
    FIXED_BOUND = 768
};

static inline char *put_pair(char *to, unsigned value)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";
    memcpy(to, pairs + (size_t)2 * value, 2);
    return to + 2;
}

/* Counts, priorities and most lengths have four digits or fewer. */
static inline char *put_small(char *to, unsigned value)
{
    unsigned upper = value < 100 ? value : value / 100;
    if (upper < 10)
        *to++ = (char)('0' + upper);
    else
        to = put_pair(to, upper);
    return value < 100 ? to : put_pair(to, value % 100);
}

static inline char *put_number(char *to, struct mr_text name, int64_t value)
{
    to = mr_stomp_copy(to, name);
    to = value >= 0 && value < 10000 ? put_small(to, (unsigned)value)
                                     : mr_stomp_write_signed(to, value);
    *to = '\n';
    return to + 1;
}

static inline char *put_counter(char *to, struct mr_text name, struct mr_stomp_counter *counter,
                                int64_t value)
{
    if (value < 10000)
        return put_number(to, name, value);
    if ((uint64_t)value - counter->base >= 10000) {
        counter->base = (uint64_t)(value - value % 10000);
        counter->size =
            (unsigned)(mr_write_decimal(counter->digits, counter->base / 10000) - counter->digits);
    }
    unsigned rest = (unsigned)((uint64_t)value - counter->base);
    to = mr_stomp_copy(to, name);
    memcpy(to, counter->digits, sizeof counter->digits); /* within FIXED_BOUND */
    to = put_pair(put_pair(to + counter->size, rest / 100), rest % 100);
    *to = '\n';
    return to + 1;
}

/* An absent value writes nothing. */
static inline char *put_text(char *to, struct mr_text name, struct mr_text value,
                             enum mr_stomp_version version)
{
    return value.data ? mr_stomp_write_value(mr_stomp_copy(to, name), value, version) : to;
}

/* Whether headers would lose nothing of these properties, or the other end can read no better. */
static bool fits_headers(struct mr_text packed, struct mr_stomp_dialect dialect)
{
    for (struct mr_property property; dialect.extended && mr_property_next(&packed, &property);) {
        const struct mr_value *value = &property.value;
        if (value->type != MR_VALUE_UNTYPED ||
            mr_stomp_header_named(property.name) != MR_STOMP_HEADER_COUNT)
            return false;
    }
    return true;
}

/*
 * A property with a reserved name is left out, or it could pass for the broker's word. A payload
 * has a JMSXUserID only if it is that.
 */
static inline struct mr_text header_value(const struct mr_property *property,
                                          char scratch[MR_VALUE_TEXT_SIZE])
{
    enum mr_stomp_header header = mr_stomp_header_named(property->name);
    return property->name.size &&
                   (header == MR_STOMP_HEADER_COUNT || header == MR_STOMP_HEADER_USER_ID)
               ? mr_value_text(&property->value, scratch)
               : (struct mr_text){0};
}

static char *put_properties(char *to, struct mr_text packed, enum mr_stomp_version version)
{
    for (struct mr_property property; mr_property_next(&packed, &property);) {
        char scratch[MR_VALUE_TEXT_SIZE];
        struct mr_text value = header_value(&property, scratch);
        if (value.data)
            to = mr_stomp_write_value(mr_stomp_write_name(to, property.name, version), value,
                                      version);
    }
    return to;
}

/* Text goes without content-length where it can, since that is how ActiveMQ tells it from bytes. */
static char *put_body_headers(char *to, const struct mr_payload *payload,
                              struct mr_stomp_dialect dialect, size_t packed_size)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    enum mr_body_format format = payload->envelope.format;
    if (format == MR_FORMAT_NONE && !dialect.extended)
        format = MR_FORMAT_TEXT;
    if (format == MR_FORMAT_TEXT && !packed_size &&
        !(body.size && memchr(body.data, '\0', body.size)))
        return to;

    to = put_number(to, MR_TEXT("content-length:"), (int64_t)(packed_size + body.size));
    if (format != MR_FORMAT_BYTES)
        to = put_text(to, MR_TEXT("amq-msg-type:"), mr_text_of(mr_stomp_body_types[format]),
                      dialect.version);
    if (mr_payload_is(payload, MR_TRAIT_COMPRESSED))
        to = mr_stomp_copy(to, MR_TEXT("millrace-compressed:true\n"));
    return packed_size ? put_number(to, MR_TEXT("millrace-packed:"), (int64_t)packed_size) : to;
}

/* All that SEND and MESSAGE write alike, to the end of the headers. */
static char *put_content(char *to, const struct mr_payload *payload, struct mr_text reply_to,
                         struct mr_stomp_dialect dialect)
{
    enum mr_stomp_version version = dialect.version;
    if (mr_payload_is(payload, MR_TRAIT_PERSISTENT))
        to = mr_stomp_copy(to, MR_TEXT("persistent:true\n"));
    to = put_text(to, MR_TEXT("reply-to:"), reply_to, version);
    to = put_text(to, MR_TEXT("correlation-id:"),
                  mr_payload_field(payload, MR_FIELD_CORRELATION_ID), version);
    to = put_text(to, MR_TEXT("type:"), mr_payload_field(payload, MR_FIELD_TYPE), version);
    to = put_text(to, MR_TEXT("JMSXGroupID:"), mr_payload_field(payload, MR_FIELD_GROUP_ID),
                  version);
    if (payload->envelope.group_sequence)
        to = put_number(to, MR_TEXT("JMSXGroupSeq:"), payload->envelope.group_sequence);

    struct mr_text packed = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    if (packed.size && fits_headers(packed, dialect)) {
        to = put_properties(to, packed, version);
        packed.size = 0;
    }
    to = put_body_headers(to, payload, dialect, packed.size);
    *to = '\n';
    return mr_stomp_copy(to + 1, packed);
}

/* The factor also covers a number's text, which is under three times its packed size. */
size_t mr_stomp_send_bound(const struct mr_payload *payload)
{
    size_t size = payload->starts[MR_FIELD_BODY] - mr_payload_field(payload, MR_FIELD_NATIVE).size;
    return FIXED_BOUND + (size_t)MR_STOMP_GROWTH * size;
}

char *mr_stomp_write_send(char *to, const struct mr_payload *payload,
                          struct mr_stomp_dialect dialect, uint64_t receipt, uint64_t transaction)
{
    const struct mr_envelope *envelope = &payload->envelope;
    to = mr_stomp_copy(to, MR_TEXT("SEND\n"));
    to = put_text(to, MR_TEXT("destination:"), mr_payload_field(payload, MR_FIELD_DESTINATION),
                  dialect.version);
    if (receipt)
        to = put_number(to, MR_TEXT("receipt:"), (int64_t)receipt);
    if (transaction)
        to = put_number(to, MR_TEXT("transaction:"), (int64_t)transaction);
    if (envelope->priority != MR_DEFAULT_PRIORITY)
        to = put_number(to, MR_TEXT("priority:"), envelope->priority);
    if (envelope->expires)
        to = put_number(to, MR_TEXT("expires:"), envelope->expires);
    if (envelope->timestamp)
        to = put_number(to, MR_TEXT("timestamp:"), envelope->timestamp);
    if (mr_payload_is(payload, MR_TRAIT_NEEDS_CONSUMER))
        to = mr_stomp_copy(to, MR_TEXT("millrace-needs-consumer:true\n"));
    if (dialect.level_2)
        to = put_text(to, MR_TEXT("message-id:"), mr_payload_field(payload, MR_FIELD_ID),
                      dialect.version);
    if (!dialect.extended || dialect.level_2) /* bridged, or a dead letter that the client makes */
        to = put_text(to, MR_TEXT("original-destination:"),
                      mr_payload_field(payload, MR_FIELD_ORIGINAL_DESTINATION), dialect.version);
    return put_content(to, payload, mr_payload_field(payload, MR_FIELD_REPLY_TO), dialect);
}

bool mr_stomp_template_init(struct mr_stomp_template *template, struct mr_stomp_dialect dialect,
                            struct mr_text id, uint64_t number, bool acknowledged)
{
    *template =
        (struct mr_stomp_template){.dialect = dialect,
                                   .acknowledged = acknowledged,
                                   .has_ack = acknowledged && dialect.version == MR_STOMP_1_2};
    size_t bound = sizeof "MESSAGE\nsubscription:\nack:-" + MR_STOMP_GROWTH * id.size;
    char *start = mr_buffer_reserve(&template->text, bound + MR_DECIMAL_SIZE);
    if (!start)
        return false;
    char *to = mr_stomp_copy(start, MR_TEXT("MESSAGE\n"));
    to = put_text(to, MR_TEXT("subscription:"), id, dialect.version);
    if (template->has_ack) {
        to = mr_write_decimal(mr_stomp_copy(to, MR_TEXT("ack:")), number);
        *to++ = '-';
    }
    template->text.size = (size_t)(to - start);
    return true;
}

size_t mr_stomp_message_bound(const struct mr_stomp_template *template,
                              const struct mr_delivery *delivery)
{
    return template->text.size + mr_stomp_send_bound(delivery->payload) +
           (delivery->via ? MR_STOMP_GROWTH * delivery->via->size : 0);
}

static char *put_id(char *to, struct mr_stomp_template *template, const struct mr_payload *payload)
{
    enum mr_stomp_version version = template->dialect.version;
    /* MR_ID_PREFIX, already escaped. */
    if (version != MR_STOMP_1_0 && !mr_payload_field(payload, MR_FIELD_ID).data)
        return put_counter(to, MR_TEXT("message-id:ID\\cmr\\c1\\c1\\c"), &template->sequence,
                           (int64_t)payload->sequence);
    char scratch[MR_ID_SIZE];
    return put_text(to, MR_TEXT("message-id:"), mr_payload_id(payload, scratch), version);
}

/* All that comes before put_content. */
__attribute__((always_inline)) static inline char *
put_delivery(char *to, struct mr_stomp_template *template, const struct mr_delivery *delivery)
{
    const struct mr_payload *payload = delivery->payload;
    const struct mr_envelope *envelope = &payload->envelope;
    enum mr_stomp_version version = template->dialect.version;

    to = mr_stomp_copy(to, mr_buffer_text(&template->text));
    if (template->has_ack)
        to = put_counter(to, MR_TEXT(""), &template->tag, (int64_t)delivery->tag);
    to = put_text(to, MR_TEXT("destination:"), mr_delivery_destination(delivery), version);
    to = put_id(to, template, payload);
    to = put_counter(to, MR_TEXT("timestamp:"), &template->time, envelope->timestamp);
    if (!envelope->expires && envelope->priority == MR_DEFAULT_PRIORITY) {
        to = mr_stomp_copy(to, MR_TEXT("expires:0\npriority:4\n"));
    } else {
        to = put_number(to, MR_TEXT("expires:"), envelope->expires);
        to = put_number(to, MR_TEXT("priority:"), envelope->priority);
    }

    if (delivery->count > 1)
        to = mr_stomp_copy(to, MR_TEXT("redelivered:true\n"));
    if (delivery->count > 1 || template->acknowledged)
        to = put_number(to, MR_TEXT("delivery-count:"), delivery->count);
    if (delivery->flags & MR_DELIVERY_FIRST_OF_GROUP)
        to = mr_stomp_copy(to, MR_TEXT("JMSXGroupFirstForConsumer:true\n"));
    return put_text(to, MR_TEXT("original-destination:"),
                    mr_delivery_original_destination(delivery), version);
}

char *mr_stomp_write_message(char *to, struct mr_stomp_template *template,
                             const struct mr_delivery *delivery)
{
    return put_content(put_delivery(to, template, delivery), delivery->payload,
                       mr_delivery_reply_to(delivery), template->dialect);
}

/* ---- What put_content writes, as a rendering. Its options are the version and these. */

enum {
    VERSION_BITS = 3,
    IS_EXTENDED = 4,
    STAYS_PACKED = 8,
    STEP_BOUND = FIXED_BOUND + MR_STOMP_GROWTH * MR_RENDERING_SLICE
};

static mr_rendering_step render_field, render_property;

static struct mr_stomp_dialect dialect_of(const struct mr_rendering *rendering)
{
    return (struct mr_stomp_dialect){(enum mr_stomp_version)(rendering->options & VERSION_BITS),
                                     .extended = rendering->options & IS_EXTENDED};
}

/* Writes a slice, and keeps the colon or line end only after the last. True if it was that. */
static bool render_slice(struct mr_buffer *to, struct mr_rendering *rendering,
                         char *(*write)(char *, struct mr_text, enum mr_stomp_version))
{
    struct mr_text slice = mr_rendering_take(&rendering->text);
    bool is_last = rendering->text.size == 0;
    char *at = mr_buffer_reserve(to, STEP_BOUND);
    if (at)
        to->size += (size_t)(write(at, slice, dialect_of(rendering).version) - at) - !is_last;
    return is_last;
}

static void render_field_value(struct mr_buffer *to, struct mr_rendering *rendering)
{
    if (render_slice(to, rendering, mr_stomp_write_value))
        rendering->step = render_field;
}

static void render_value(struct mr_buffer *to, struct mr_rendering *rendering)
{
    if (render_slice(to, rendering, mr_stomp_write_value))
        rendering->step = render_property;
}

static void render_name(struct mr_buffer *to, struct mr_rendering *rendering)
{
    struct mr_property property;
    if (!render_slice(to, rendering, mr_stomp_write_name) ||
        !mr_property_next(&rendering->rest, &property))
        return;
    char scratch[MR_VALUE_TEXT_SIZE];
    rendering->text = mr_value_text(&property.value, scratch);
    rendering->step = render_value;
    if (rendering->text.size <= MR_VALUE_TEXT_SIZE) /* so it may lie in the scratch space */
        render_value(to, rendering);
}

static void render_packed(struct mr_buffer *to, struct mr_rendering *rendering)
{
    mr_rendering_copy(to, rendering, NULL);
}

static void render_end(struct mr_buffer *to, struct mr_rendering *rendering)
{
    if (rendering->options & STAYS_PACKED)
        rendering->text = mr_payload_field(rendering->payload, MR_FIELD_PROPERTIES);
    rendering->step = render_packed;
    char *at = mr_buffer_reserve(to, STEP_BOUND);
    if (!at)
        return;
    at = put_body_headers(at, rendering->payload, dialect_of(rendering), rendering->text.size);
    *at = '\n';
    to->size = (size_t)(at + 1 - to->data);
}

static void render_property(struct mr_buffer *to, struct mr_rendering *rendering)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    struct mr_property property;
    for (struct mr_text ahead = rendering->rest; mr_property_next(&ahead, &property);
         rendering->rest = ahead) {
        if (header_value(&property, scratch).data) {
            rendering->text = property.name;
            rendering->step = render_name;
            return;
        }
    }
    render_end(to, rendering);
}

/* `stage` counts the fields. Until the properties begin, `rest` is the delivery's reply-to. */
static void render_field(struct mr_buffer *to, struct mr_rendering *rendering)
{
    static const struct {
        enum mr_field field;
        const char *name;
    } fields[] = {{MR_FIELD_REPLY_TO, "reply-to:"},
                  {MR_FIELD_CORRELATION_ID, "correlation-id:"},
                  {MR_FIELD_TYPE, "type:"},
                  {MR_FIELD_GROUP_ID, "JMSXGroupID:"}};
    const struct mr_payload *payload = rendering->payload;
    unsigned i = rendering->stage++;
    if (i < sizeof fields / sizeof *fields) {
        rendering->text = i == 0 ? rendering->rest : mr_payload_field(payload, fields[i].field);
        if (rendering->text.data) {
            mr_buffer_append(to, fields[i].name, strlen(fields[i].name));
            rendering->step = render_field_value;
        }
        return;
    }
    if (payload->envelope.group_sequence)
        mr_buffer_printf(to, "JMSXGroupSeq:%d\n", (int)payload->envelope.group_sequence);
    rendering->rest = rendering->options & STAYS_PACKED
                          ? (struct mr_text){0}
                          : mr_payload_field(payload, MR_FIELD_PROPERTIES);
    rendering->step = render_property;
}

struct mr_rendering mr_stomp_start_message(struct mr_buffer *to, struct mr_stomp_template *template,
                                           const struct mr_delivery *delivery)
{
    const struct mr_payload *payload = delivery->payload;
    struct mr_stomp_dialect dialect = template->dialect;
    size_t names = mr_delivery_destination(delivery).size +
                   mr_payload_field(payload, MR_FIELD_ID).size +
                   mr_delivery_original_destination(delivery).size;
    char *at = mr_buffer_reserve(to, FIXED_BOUND + template->text.size + MR_STOMP_GROWTH * names);
    if (at) {
        at = put_delivery(at, template, delivery);
        if (mr_payload_is(payload, MR_TRAIT_PERSISTENT))
            at = mr_stomp_copy(at, MR_TEXT("persistent:true\n"));
        to->size = (size_t)(at - to->data);
    }
    bool stays_packed = !fits_headers(mr_payload_field(payload, MR_FIELD_PROPERTIES), dialect);
    return (struct mr_rendering){render_field, payload, mr_delivery_reply_to(delivery),
                                 .options = dialect.version | (dialect.extended ? IS_EXTENDED : 0) |
                                            (stays_packed ? STAYS_PACKED : 0)};
}
