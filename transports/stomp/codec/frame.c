/* The names in a frame, and the reading of header values. */
#include "stomp/codec/frame.h"

#include <inttypes.h>
#include <strings.h>

#include "base/error.h"
#include "message/property.h"

#define NAME(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

const struct mr_text mr_stomp_header_names[MR_STOMP_HEADER_COUNT] = {
    [MR_STOMP_HEADER_DESTINATION] = NAME("destination"),
    [MR_STOMP_HEADER_CONTENT_LENGTH] = NAME("content-length"),
    [MR_STOMP_HEADER_RECEIPT] = NAME("receipt"),
    [MR_STOMP_HEADER_TRANSACTION] = NAME("transaction"),
    [MR_STOMP_HEADER_PERSISTENT] = NAME("persistent"),
    [MR_STOMP_HEADER_JMS_MODE] = NAME("JMSDeliveryMode"),
    [MR_STOMP_HEADER_PRIORITY] = NAME("priority"),
    [MR_STOMP_HEADER_EXPIRES] = NAME("expires"),
    [MR_STOMP_HEADER_TIMESTAMP] = NAME("timestamp"),
    [MR_STOMP_HEADER_CORRELATION_ID] = NAME("correlation-id"),
    [MR_STOMP_HEADER_REPLY_TO] = NAME("reply-to"),
    [MR_STOMP_HEADER_TYPE] = NAME("type"),
    [MR_STOMP_HEADER_GROUP_ID] = NAME("JMSXGroupID"),
    [MR_STOMP_HEADER_GROUP_SEQUENCE] = NAME("JMSXGroupSeq"),
    [MR_STOMP_HEADER_USER_ID] = NAME("JMSXUserID"),
    [MR_STOMP_HEADER_BODY_TYPE] = NAME("amq-msg-type"),
    [MR_STOMP_HEADER_MESSAGE_ID] = NAME("message-id"),
    [MR_STOMP_HEADER_SUBSCRIPTION] = NAME("subscription"),
    [MR_STOMP_HEADER_ACK] = NAME("ack"),
    [MR_STOMP_HEADER_REDELIVERED] = NAME("redelivered"),
    [MR_STOMP_HEADER_DELIVERY_COUNT] = NAME("delivery-count"),
    [MR_STOMP_HEADER_ORIGINAL_DESTINATION] = NAME("original-destination"),
    [MR_STOMP_HEADER_PACKED] = NAME("millrace-packed"),
    [MR_STOMP_HEADER_COMPRESSED] = NAME("millrace-compressed"),
    [MR_STOMP_HEADER_NEEDS_CONSUMER] = NAME("millrace-needs-consumer"),
    [MR_STOMP_HEADER_FIRST_OF_GROUP] = NAME("JMSXGroupFirstForConsumer"),
};

/* ActiveMQ takes a header with the JMS name of a field for that field. */
static enum mr_stomp_header jms_header_named(struct mr_text name)
{
    static const struct {
        struct mr_text name;
        enum mr_stomp_header header;
    } aliases[] = {
        {NAME("JMSCorrelationID"), MR_STOMP_HEADER_CORRELATION_ID},
        {NAME("JMSExpiration"), MR_STOMP_HEADER_EXPIRES},
        {NAME("JMSPriority"), MR_STOMP_HEADER_PRIORITY},
        {NAME("JMSReplyTo"), MR_STOMP_HEADER_REPLY_TO},
        {NAME("JMSTimestamp"), MR_STOMP_HEADER_TIMESTAMP},
        {NAME("JMSType"), MR_STOMP_HEADER_TYPE},
    };
    for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++)
        if (mr_text_equal(name, aliases[i].name))
            return aliases[i].header;
    return MR_STOMP_HEADER_COUNT;
}

/* Unrolled for a constant size, this compiles to a word compare with each name of that size. */
__attribute__((always_inline)) static inline enum mr_stomp_header header_of_size(const char *name,
                                                                                 size_t size)
{
#pragma GCC unroll 32
    for (int header = 0; header < MR_STOMP_HEADER_COUNT; header++) {
        const struct mr_text *known = &mr_stomp_header_names[header];
        if (size == known->size && memcmp(name, known->data, known->size) == 0)
            return (enum mr_stomp_header)header;
    }
    struct mr_text text = {name, size};
    return mr_text_starts(text, MR_TEXT("JMS")) ? jms_header_named(text) : MR_STOMP_HEADER_COUNT;
}

#define SIZE(size)                                                                                 \
    case size:                                                                                     \
        return header_of_size(name.data, size)
#define FOUR_SIZES(least)                                                                          \
    SIZE(least);                                                                                   \
    SIZE((least) + 1);                                                                             \
    SIZE((least) + 2);                                                                             \
    SIZE((least) + 3)

enum mr_stomp_header mr_stomp_header_named(struct mr_text name)
{
    switch (name.size) {
        FOUR_SIZES(1);
        FOUR_SIZES(5);
        FOUR_SIZES(9);
        FOUR_SIZES(13);
    default:
        return header_of_size(name.data, name.size);
    }
}

struct mr_text mr_stomp_find(const struct mr_stomp_frame *frame, const char *name)
{
    struct mr_value value;
    return mr_property_find(frame->properties, mr_text_of(name), &value) ? value.text
                                                                         : (struct mr_text){0};
}

mr_status mr_stomp_number(const char *name, struct mr_text value, int64_t least, int64_t most,
                          int64_t *out)
{
    if (!value.data)
        return MR_OK;
    int64_t number;
    if (!mr_text_to_int(value, &number) && !mr_text_to_int(mr_text_trim(value), &number))
        return mr_fail(MR_EINVAL, "the %s header must be a whole number, not '%.*s'", name,
                       MR_TEXT_ARGS(value));
    if (number < least || number > most)
        return mr_fail(MR_EINVAL, "the %s header must be at %s %" PRId64 ", not %" PRId64, name,
                       number < least ? "least" : "most", number < least ? least : most, number);
    *out = number;
    return MR_OK;
}

bool mr_stomp_spells(struct mr_text text, const char *word)
{
    text = mr_text_trim(text);
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

mr_status mr_stomp_flag(const char *name, struct mr_text value, bool *out)
{
    if (!value.data)
        return MR_OK;
    /* PHP and Perl print their booleans as 1 and nothing. */
    bool set = mr_stomp_spells(value, "true") || mr_stomp_spells(value, "1");
    if (!set && value.size && !mr_stomp_spells(value, "false") && !mr_stomp_spells(value, "0"))
        return mr_fail(MR_EINVAL, "the %s header must be true or false, not '%.*s'", name,
                       MR_TEXT_ARGS(value));
    *out = set;
    return MR_OK;
}

mr_status mr_stomp_heart_beat(const struct mr_stomp_frame *frame, int64_t *sends, int64_t *wants)
{
    *sends = *wants = 0;
    struct mr_text whole = mr_stomp_find(frame, "heart-beat"), rest = whole, first;
    if (!whole.data)
        return MR_OK;
    if (!mr_text_split(&rest, ',', &first) || !rest.size ||
        mr_stomp_number("", first, 0, INT32_MAX, sends) != MR_OK ||
        mr_stomp_number("", rest, 0, INT32_MAX, wants) != MR_OK)
        return mr_fail(MR_EPROTOCOL,
                       "the heart-beat header must be two numbers of milliseconds, not '%.*s'",
                       MR_TEXT_ARGS(whole));
    return MR_OK;
}
