/* Selectors: compiled, then run on a message with a property of each type. */
#include "message/selector.h"

#include <math.h>

#include "fuzz/fuzz.h"
#include "message/property.h"

enum {
    MAX_DEPTH = 100
};

static struct mr_payload *make_message(void)
{
    const struct mr_property properties[] = {
        {MR_TEXT("b"), {MR_VALUE_BOOL, .integer = 1}},
        {MR_TEXT("i"), {MR_VALUE_INT, .integer = -1}},
        {MR_TEXT("l"), {MR_VALUE_LONG, .integer = INT64_MIN}},
        {MR_TEXT("d"), {MR_VALUE_DOUBLE, .real = 1e308}},
        {MR_TEXT("f"), {MR_VALUE_FLOAT, .real = NAN}},
        {MR_TEXT("s"), {MR_VALUE_STRING, .text = MR_TEXT("aaaaaaaaaaaaaaaa \xc3\xa9%_\xff")}},
        {MR_TEXT("u"), {MR_VALUE_UNTYPED, .text = MR_TEXT("42")}},
        {MR_TEXT("y"), {MR_VALUE_BYTES, .text = MR_TEXT("\0\1")}},
        {MR_TEXT("n"), {MR_VALUE_NULL, .integer = 0}},
    };
    struct mr_buffer packed = {0};
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        require(mr_property_append(&packed, &properties[i]));
    struct mr_draft draft = {.fields = {[MR_FIELD_DESTINATION] = MR_TEXT("/queue/a"),
                                        [MR_FIELD_TYPE] = MR_TEXT("order"),
                                        [MR_FIELD_PROPERTIES] = mr_buffer_text(&packed)}};
    struct mr_payload *message;
    require(mr_payload_create(&draft, &message) == MR_OK);
    mr_buffer_free(&packed);
    return message;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct mr_payload *message;
    if (!message)
        message = make_message();

    struct mr_text source = {(const char *)data, size};
    struct mr_selector *selector, *negation;
    mr_status status = mr_selector_compile(source, MAX_DEPTH, &selector);
    require(status == MR_OK || status == MR_ESELECTOR || status == MR_ELIMIT);
    if (status != MR_OK)
        return 0;

    struct mr_buffer negated = {0};
    mr_buffer_append(&negated, "NOT (", 5);
    mr_buffer_append(&negated, source.data, source.size);
    require(mr_buffer_append(&negated, ")", 1));
    bool matches = mr_selector_matches(selector, message, 1);
    if (mr_selector_compile(mr_buffer_text(&negated), MAX_DEPTH, &negation) == MR_OK) {
        bool negation_matches = mr_selector_matches(negation, message, 1);
        require(!(matches && negation_matches));
        mr_selector_free(negation);
    }
    mr_buffer_free(&negated);
    mr_selector_free(selector);
    return 0;
}
