/*
 * Evaluates a selector in three-valued logic, where MR_VALUE_NULL is "unknown". Text from a
 * protocol without types is read as whatever it meets; a typed string only on request. Values of
 * unlike types are neither equal nor ordered. An error, such as arithmetic on a word, means no
 * match.
 */
#include "message/selector.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "message/name.h"
#include "message/selector_program.h"

struct evaluation {
    const struct mr_selector *selector;
    const struct mr_payload *payload;
    unsigned delivery_count;
    bool failed;
    char id[MR_ID_SIZE]; /* this and the next two back the values of headers */
    struct mr_buffer destination, reply_to;
};

enum order {
    BELOW = 1,
    SAME = 2,
    ABOVE = 4,
    UNLIKE = 8
};

enum verdict {
    NO,
    YES,
    UNKNOWN
};

static const struct mr_value unknown = {.type = MR_VALUE_NULL};

static enum verdict verdict_of(bool holds)
{
    return holds ? YES : NO;
}

static struct mr_value truth(bool value)
{
    return (struct mr_value){MR_VALUE_BOOL, .integer = value};
}

static struct mr_value integer(int64_t value)
{
    return (struct mr_value){MR_VALUE_LONG, .integer = value};
}

static struct mr_value text_as(enum mr_value_type type, struct mr_text text)
{
    return text.data ? (struct mr_value){type, .text = text} : unknown;
}

static struct mr_value fail(struct evaluation *evaluation)
{
    evaluation->failed = true;
    return unknown;
}

static bool is_text(struct mr_value value)
{
    return value.type == MR_VALUE_STRING || value.type == MR_VALUE_UNTYPED;
}

/* As ActiveMQ spells it to a selector: "queue://orders". */
static struct mr_value jms_destination(struct evaluation *evaluation, enum mr_field field,
                                       struct mr_buffer *spelt)
{
    struct mr_text whole = mr_payload_field(evaluation->payload, field);
    struct mr_name name;
    if (!mr_name_split(whole, &name))
        return text_as(MR_VALUE_STRING, whole);
    if (spelt->size == 0) {
        if (name.scope != MR_SCOPE_PUBLIC)
            mr_buffer_append(spelt, "temp-", strlen("temp-"));
        mr_buffer_append(spelt, name.topic ? "topic://" : "queue://", strlen("queue://"));
        mr_buffer_append(spelt, name.path.data, name.path.size);
    }
    return spelt->failed ? fail(evaluation) : text_as(MR_VALUE_STRING, mr_buffer_text(spelt));
}

static struct mr_value header_value(struct evaluation *evaluation, enum mr_header header)
{
    const struct mr_payload *payload = evaluation->payload;
    switch (header) {
    case MR_HEADER_CORRELATION_ID:
        return text_as(MR_VALUE_UNTYPED, mr_payload_field(payload, MR_FIELD_CORRELATION_ID));
    case MR_HEADER_GROUP_ID:
        return text_as(MR_VALUE_UNTYPED, mr_payload_field(payload, MR_FIELD_GROUP_ID));
    case MR_HEADER_TYPE:
        return text_as(MR_VALUE_UNTYPED, mr_payload_field(payload, MR_FIELD_TYPE));
    case MR_HEADER_MESSAGE_ID:
        return text_as(MR_VALUE_STRING, mr_payload_id(payload, evaluation->id));
    case MR_HEADER_DELIVERY_MODE:
        return text_as(MR_VALUE_STRING, mr_payload_is(payload, MR_TRAIT_PERSISTENT)
                                            ? MR_TEXT("PERSISTENT")
                                            : MR_TEXT("NON_PERSISTENT"));
    case MR_HEADER_DESTINATION:
        return jms_destination(evaluation, MR_FIELD_DESTINATION, &evaluation->destination);
    case MR_HEADER_REPLY_TO:
        return jms_destination(evaluation, MR_FIELD_REPLY_TO, &evaluation->reply_to);
    case MR_HEADER_DELIVERY_COUNT:
        return integer(evaluation->delivery_count);
    case MR_HEADER_REDELIVERED:
        return truth(evaluation->delivery_count > 1);
    case MR_HEADER_EXPIRATION:
        return integer(payload->envelope.expires);
    case MR_HEADER_TIMESTAMP:
        return integer(payload->envelope.timestamp);
    case MR_HEADER_GROUP_SEQUENCE:
        return integer(payload->envelope.group_sequence);
    default:
        return integer(payload->envelope.priority);
    }
}

/* Makes the value a LONG or a DOUBLE, if it is a number or untyped text that spells one. */
static bool to_number(struct mr_value *value)
{
    struct mr_value number = {.type = MR_VALUE_LONG};
    if (value->type == MR_VALUE_FLOAT || value->type == MR_VALUE_DOUBLE) {
        value->type = MR_VALUE_DOUBLE;
        return true;
    }
    if (value->type == MR_VALUE_STRING)
        return false;
    if (!mr_value_to_int(value, &number.integer)) {
        number.type = MR_VALUE_DOUBLE;
        if (value->type != MR_VALUE_UNTYPED || !mr_text_to_real(value->text, &number.real))
            return false;
    }
    *value = number;
    return true;
}

/* Wide enough to hold either kind exactly. */
static long double widened(struct mr_value number)
{
    return number.type == MR_VALUE_LONG ? (long double)number.integer : number.real;
}

static bool to_truth(struct mr_value *value)
{
    if (value->type == MR_VALUE_UNTYPED)
        *value = truth(value->text.size == strlen("true") &&
                       strncasecmp(value->text.data, "true", value->text.size) == 0);
    return value->type == MR_VALUE_BOOL;
}

int mr_selector_order_texts(const void *a, const void *b)
{
    const struct mr_text *left = a, *right = b;
    int order =
        memcmp(left->data, right->data, left->size < right->size ? left->size : right->size);
    return order ? order : (left->size > right->size) - (left->size < right->size);
}

static enum order order_numbers(long double left, long double right)
{
    if (left == right)
        return SAME;
    if (left < right)
        return BELOW;
    return left > right ? ABOVE : UNLIKE;
}

static enum order order_integers(int64_t left, int64_t right)
{
    if (left == right)
        return SAME;
    return left < right ? BELOW : ABOVE;
}

static bool is_whole(enum mr_value_type type)
{
    return type == MR_VALUE_INT || type == MR_VALUE_LONG;
}

/* For values of which one must be converted first. */
__attribute__((noinline)) static enum order
order_converted(const struct mr_selector *selector, struct mr_value left, struct mr_value right)
{
    if (selector->converts_strings && is_text(left) != is_text(right))
        (is_text(left) ? &left : &right)->type = MR_VALUE_UNTYPED;
    if (left.type == MR_VALUE_BOOL || right.type == MR_VALUE_BOOL)
        return to_truth(&left) && to_truth(&right) ? order_numbers(!!left.integer, !!right.integer)
                                                   : UNLIKE;
    struct mr_value a = left, b = right;
    if (right.type != MR_VALUE_STRING && to_number(&a) && to_number(&b))
        return order_numbers(widened(a), widened(b));
    if (is_text(left) && is_text(right))
        return order_integers(mr_selector_order_texts(&left.text, &right.text), 0);
    return UNLIKE;
}

static inline enum order order_values(const struct mr_selector *selector,
                                      const struct mr_value *left, const struct mr_value *right)
{
    if (is_whole(left->type) && is_whole(right->type))
        return order_integers(left->integer, right->integer);
    if (is_text(*left) && right->type == MR_VALUE_STRING)
        return order_integers(mr_selector_order_texts(&left->text, &right->text), 0);
    return order_converted(selector, *left, *right);
}

static inline enum verdict compare(const struct mr_selector *selector, enum mr_operation operation,
                                   const struct mr_value *left, const struct mr_value *right)
{
    static const unsigned accepted[] = {
        [MR_OP_EQUAL] = SAME,    [MR_OP_UNEQUAL] = BELOW | ABOVE | UNLIKE,
        [MR_OP_LESS] = BELOW,    [MR_OP_AT_MOST] = BELOW | SAME,
        [MR_OP_GREATER] = ABOVE, [MR_OP_AT_LEAST] = ABOVE | SAME,
    };
    if (left->type == MR_VALUE_NULL || right->type == MR_VALUE_NULL)
        return UNKNOWN;
    return verdict_of(accepted[operation] & order_values(selector, left, right));
}

/* False if the result is not an exact integer, which then leaves it to floating point. */
static bool calculate_exactly(enum mr_operation operation, int64_t a, int64_t b, int64_t *out)
{
    switch (operation) {
    case MR_OP_ADD:
        return !__builtin_add_overflow(a, b, out);
    case MR_OP_SUBTRACT:
        return !__builtin_sub_overflow(a, b, out);
    case MR_OP_MULTIPLY:
        return !__builtin_mul_overflow(a, b, out);
    default:
        if (b == 0 || b == -1)
            return false;
        *out = operation == MR_OP_DIVIDE ? a / b : a % b;
        return operation == MR_OP_REMAINDER || a % b == 0;
    }
}

static double calculate_roughly(enum mr_operation operation, double a, double b)
{
    switch (operation) {
    case MR_OP_ADD:
        return a + b;
    case MR_OP_SUBTRACT:
        return a - b;
    case MR_OP_MULTIPLY:
        return a * b;
    case MR_OP_DIVIDE:
        return a / b;
    default:
        return fmod(a, b);
    }
}

static struct mr_value calculate(struct evaluation *evaluation, enum mr_operation operation,
                                 struct mr_value left, struct mr_value right)
{
    if (left.type == MR_VALUE_NULL || right.type == MR_VALUE_NULL)
        return unknown;
    if (!to_number(&left) || !to_number(&right))
        return fail(evaluation);

    int64_t exact;
    if (left.type == MR_VALUE_LONG && right.type == MR_VALUE_LONG &&
        calculate_exactly(operation, left.integer, right.integer, &exact))
        return integer(exact);
    double real = calculate_roughly(operation, (double)widened(left), (double)widened(right));
    return isfinite(real) ? (struct mr_value){MR_VALUE_DOUBLE, .real = real} : fail(evaluation);
}

static enum verdict as_condition(struct evaluation *evaluation, const struct mr_value *value)
{
    if (value->type == MR_VALUE_BOOL)
        return verdict_of(value->integer != 0);
    evaluation->failed |= value->type != MR_VALUE_NULL;
    return UNKNOWN;
}

/* `decisive` is the verdict that settles it: YES for OR, and NO for AND. */
static enum verdict combine(enum verdict decisive, enum verdict left, enum verdict right)
{
    if (left == decisive || right == decisive)
        return decisive;
    return left == UNKNOWN ? left : right;
}

static bool is_member(const struct evaluation *evaluation, const struct mr_step *step,
                      const struct mr_value *value)
{
    const struct mr_text *members = mr_buffer_items(&evaluation->selector->members, struct mr_text);
    return is_text(*value) && bsearch(&value->text, members + step->set.first, step->set.count,
                                      sizeof *members, mr_selector_order_texts);
}

static void evaluate(struct evaluation *evaluation, uint32_t chain, struct mr_value *value);

static enum verdict check_range(struct evaluation *evaluation, const struct mr_step *step,
                                const struct mr_value *value)
{
    bool outside = step->operation == MR_OP_OUTSIDE;
    struct mr_value lower, upper;
    evaluate(evaluation, step->operand, &lower);
    evaluate(evaluation, step->upper, &upper);
    return combine(
        verdict_of(outside),
        compare(evaluation->selector, outside ? MR_OP_LESS : MR_OP_AT_LEAST, value, &lower),
        compare(evaluation->selector, outside ? MR_OP_GREATER : MR_OP_AT_MOST, value, &upper));
}

/* Most comparisons are with a literal, which is read where it lies. */
static inline enum verdict compare_with(struct evaluation *evaluation, const struct mr_step *step,
                                        const struct mr_value *value)
{
    const struct mr_step *operand =
        mr_buffer_items(&evaluation->selector->steps, struct mr_step) + step->operand;
    if (operand->operation == MR_OP_LITERAL && !operand->next)
        return compare(evaluation->selector, step->operation, value, &operand->value);
    struct mr_value other;
    evaluate(evaluation, step->operand, &other);
    return compare(evaluation->selector, step->operation, value, &other);
}

static inline enum verdict combine_with(struct evaluation *evaluation, const struct mr_step *step,
                                        const struct mr_value *value)
{
    enum verdict decisive = verdict_of(step->operation == MR_OP_OR);
    enum verdict left = as_condition(evaluation, value);
    if (left == decisive)
        return left;
    struct mr_value other;
    evaluate(evaluation, step->operand, &other);
    return combine(decisive, left, as_condition(evaluation, &other));
}

/* For a step that gives a condition. */
__attribute__((always_inline)) static inline enum verdict
judge(struct evaluation *evaluation, const struct mr_step *step, const struct mr_value *value)
{
    bool known = value->type != MR_VALUE_NULL;
    switch (step->operation) {
    case MR_OP_OR:
    case MR_OP_AND:
        return combine_with(evaluation, step, value);
    case MR_OP_BETWEEN:
    case MR_OP_OUTSIDE:
        return check_range(evaluation, step, value);
    case MR_OP_LIKE:
        return known ? verdict_of(is_text(*value) && mr_like_matches(step->value.text, value->text))
                     : UNKNOWN;
    case MR_OP_IN:
        return known ? verdict_of(is_member(evaluation, step, value)) : UNKNOWN;
    case MR_OP_IS_NULL:
        return verdict_of(!known);
    case MR_OP_NOT:
        return known ? verdict_of(as_condition(evaluation, value) == NO) : UNKNOWN;
    default:
        return compare_with(evaluation, step, value);
    }
}

/* The value changes in place, since copying one that was just written stalls the processor. */
__attribute__((always_inline)) static inline void
take_step(struct evaluation *evaluation, const struct mr_step *step, struct mr_value *value)
{
    enum mr_operation operation = step->operation;
    if (operation == MR_OP_LITERAL) {
        *value = step->value;
    } else if (operation == MR_OP_PROPERTY) {
        struct mr_text packed = mr_payload_field(evaluation->payload, MR_FIELD_PROPERTIES);
        if (!mr_property_find(packed, step->value.text, value))
            *value = unknown;
    } else if (operation == MR_OP_HEADER) {
        *value = header_value(evaluation, step->header);
    } else if (operation == MR_OP_NEGATE) {
        *value = calculate(evaluation, MR_OP_SUBTRACT, integer(0), *value);
    } else if (operation >= MR_OP_ADD && operation <= MR_OP_REMAINDER) {
        struct mr_value other;
        evaluate(evaluation, step->operand, &other);
        *value = calculate(evaluation, operation, *value, other);
    } else {
        enum verdict verdict = judge(evaluation, step, value);
        value->type = verdict == UNKNOWN ? MR_VALUE_NULL : MR_VALUE_BOOL;
        value->integer = verdict == YES;
    }
}

static void evaluate(struct evaluation *evaluation, uint32_t chain, struct mr_value *value)
{
    const struct mr_step *steps = mr_buffer_items(&evaluation->selector->steps, struct mr_step);
    *value = unknown;
    for (; chain && !evaluation->failed; chain = steps[chain].next)
        take_step(evaluation, &steps[chain], value);
}

bool mr_selector_matches(const struct mr_selector *selector, const struct mr_payload *payload,
                         unsigned delivery_count)
{
    struct evaluation evaluation = {selector, payload, .delivery_count = delivery_count};
    struct mr_value result;
    evaluate(&evaluation, selector->start, &result);
    if (evaluation.destination.data || evaluation.reply_to.data) {
        mr_buffer_free(&evaluation.destination);
        mr_buffer_free(&evaluation.reply_to);
    }
    return !evaluation.failed && as_condition(&evaluation, &result) == YES;
}
