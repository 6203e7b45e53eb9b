/*
 * Parses the JMS grammar by precedence climbing, straight into chains of steps. What is known of an
 * expression's type is tracked, so that one which could never be true is refused now.
 *
 * The first failure is kept and turns the input into its end, so the descent unwinds by itself.
 */
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "message/selector.h"
#include "message/selector_program.h"
#include "message/selector_token.h"

#define CONVERT_PREFIX MR_TEXT("convert_string_expressions:")

enum level {
    LEVEL_OR = 1,
    LEVEL_AND,
    LEVEL_EQUALITY,
    LEVEL_ORDER,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_SIGN
};

/* Bits: the types that an expression may turn out to have, or that an operator takes. */
enum type {
    TRUTH = 1,
    NUMBER = 2,
    STRING = 4,
    ANY = TRUTH | NUMBER | STRING
};

struct chain {
    uint32_t first, last;
    enum type type;
};

struct parser {
    struct mr_selector *selector;
    char *rest;
    const char *last_line;
    struct mr_token token;
    unsigned depth, max_depth;
    mr_status status;
};

static const struct binary {
    const char *spelling;
    enum level level;
    enum mr_operation operation;
    enum type takes, gives;
} binaries[] = {
    {"OR", LEVEL_OR, MR_OP_OR, TRUTH, TRUTH},
    {"AND", LEVEL_AND, MR_OP_AND, TRUTH, TRUTH},
    {"=", LEVEL_EQUALITY, MR_OP_EQUAL, ANY, TRUTH},
    {"<>", LEVEL_EQUALITY, MR_OP_UNEQUAL, ANY, TRUTH},
    {"<", LEVEL_ORDER, MR_OP_LESS, NUMBER, TRUTH},
    {"<=", LEVEL_ORDER, MR_OP_AT_MOST, NUMBER, TRUTH},
    {">", LEVEL_ORDER, MR_OP_GREATER, NUMBER, TRUTH},
    {">=", LEVEL_ORDER, MR_OP_AT_LEAST, NUMBER, TRUTH},
    {"+", LEVEL_SUM, MR_OP_ADD, NUMBER, NUMBER},
    {"-", LEVEL_SUM, MR_OP_SUBTRACT, NUMBER, NUMBER},
    {"*", LEVEL_PRODUCT, MR_OP_MULTIPLY, NUMBER, NUMBER},
    {"/", LEVEL_PRODUCT, MR_OP_DIVIDE, NUMBER, NUMBER},
    {"%", LEVEL_PRODUCT, MR_OP_REMAINDER, NUMBER, NUMBER},
};

static const char *const header_names[MR_HEADER_COUNT] = {
    [MR_HEADER_CORRELATION_ID] = "JMSCorrelationID",
    [MR_HEADER_DELIVERY_COUNT] = "JMSXDeliveryCount",
    [MR_HEADER_DELIVERY_MODE] = "JMSDeliveryMode",
    [MR_HEADER_DESTINATION] = "JMSDestination",
    [MR_HEADER_EXPIRATION] = "JMSExpiration",
    [MR_HEADER_GROUP_ID] = "JMSXGroupID",
    [MR_HEADER_GROUP_SEQUENCE] = "JMSXGroupSeq",
    [MR_HEADER_MESSAGE_ID] = "JMSMessageID",
    [MR_HEADER_PRIORITY] = "JMSPriority",
    [MR_HEADER_REDELIVERED] = "JMSRedelivered",
    [MR_HEADER_REPLY_TO] = "JMSReplyTo",
    [MR_HEADER_TIMESTAMP] = "JMSTimestamp",
    [MR_HEADER_TYPE] = "JMSType",
};

/* mr_last_error is set already. */
static void stop(struct parser *parser, mr_status status)
{
    parser->status = status;
    parser->token.kind = MR_TOKEN_END;
}

static void refuse_at(struct parser *parser, const struct mr_token *token, const char *problem)
{
    if (parser->status != MR_OK)
        return;
    if (token->kind == MR_TOKEN_END)
        mr_set_error("bad selector: %s, at its end", problem);
    else
        mr_set_error("bad selector: %s, at position %td%s%.*s", problem,
                     token->start - parser->selector->source + 1, token->text.size ? ": " : "",
                     MR_TEXT_ARGS(token->text));
    stop(parser, MR_ESELECTOR);
}

static void refuse(struct parser *parser, const char *problem)
{
    refuse_at(parser, &parser->token, problem);
}

/* Moves on, and returns the token that it leaves. */
static struct mr_token advance(struct parser *parser)
{
    struct mr_token left = parser->token;
    if (parser->status == MR_OK)
        mr_token_take(&parser->rest, parser->last_line, &parser->token);
    if (parser->token.kind == MR_TOKEN_BAD)
        refuse(parser, parser->token.problem);
    return left;
}

static bool sees(const struct parser *parser, const char *spelling)
{
    const struct mr_token *token = &parser->token;
    return (token->kind == MR_TOKEN_WORD || token->kind == MR_TOKEN_SYMBOL) &&
           token->text.size == strlen(spelling) &&
           strncasecmp(token->text.data, spelling, token->text.size) == 0;
}

static bool skip(struct parser *parser, const char *spelling)
{
    bool seen = sees(parser, spelling);
    if (seen)
        advance(parser);
    return seen;
}

static void expect(struct parser *parser, const char *spelling, const char *problem)
{
    if (!skip(parser, spelling))
        refuse(parser, problem);
}

static struct mr_token expect_string(struct parser *parser)
{
    if (parser->token.kind != MR_TOKEN_STRING)
        refuse(parser, "expected a string in single quotes");
    return advance(parser);
}

static void require(struct parser *parser, struct chain chain, enum type type,
                    const struct mr_token *user)
{
    if (chain.type & type)
        return;
    if (type == TRUTH)
        refuse_at(parser, user, "expected a condition");
    else
        refuse_at(parser, user, type == NUMBER ? "this takes only numbers" : "this takes a string");
}

/* Adds a step to a chain, which may be empty. */
static struct chain extend(struct parser *parser, struct chain chain, struct mr_step step,
                           enum type gives)
{
    struct mr_buffer *steps = &parser->selector->steps;
    uint32_t place = (uint32_t)mr_buffer_count(steps, struct mr_step);
    if (parser->status == MR_OK && !mr_buffer_append(steps, &step, sizeof step))
        stop(parser, mr_out_of_memory());
    if (parser->status != MR_OK)
        return (struct chain){.type = ANY};
    if (chain.last)
        mr_buffer_items(steps, struct mr_step)[chain.last].next = place;
    return (struct chain){chain.first ? chain.first : place, place, gives};
}

static struct chain apply(struct parser *parser, struct chain chain, enum mr_operation operation,
                          enum type gives)
{
    return extend(parser, chain, (struct mr_step){.operation = operation}, gives);
}

static struct chain load(struct parser *parser, enum mr_operation operation, struct mr_value value,
                         enum type type)
{
    return extend(parser, (struct chain){0}, (struct mr_step){operation, .value = value}, type);
}

static struct mr_value string_value(struct mr_text text)
{
    return (struct mr_value){MR_VALUE_STRING, .text = text};
}

static struct chain parse_expression(struct parser *parser, enum level lowest);

static struct chain parse_nested(struct parser *parser, enum level lowest)
{
    if (parser->status == MR_OK && parser->depth >= parser->max_depth)
        stop(parser, mr_fail(MR_ELIMIT, "the selector is nested deeper than maxSelectorDepth (%u)",
                             parser->max_depth));
    parser->depth++;
    struct chain chain = parse_expression(parser, lowest);
    parser->depth--;
    return chain;
}

static struct chain parse_name(struct parser *parser)
{
    static const char *const keywords[] = {"AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"};
    for (size_t i = 0; i < sizeof keywords / sizeof *keywords; i++)
        if (sees(parser, keywords[i]))
            refuse(parser, "expected a name or a value");
    if (sees(parser, "NULL"))
        refuse(parser, "write IS NULL or IS NOT NULL");

    bool query = sees(parser, "XPATH") || sees(parser, "XQUERY");
    struct mr_token name = advance(parser);
    if (query && parser->token.kind == MR_TOKEN_STRING)
        refuse_at(parser, &name, "XPATH and XQUERY are not supported");
    if (sees(parser, "("))
        refuse_at(parser, &name, "function calls are not supported");

    for (enum mr_header header = 0; header < MR_HEADER_COUNT; header++)
        if (mr_text_equal(name.text, mr_text_of(header_names[header])))
            return extend(parser, (struct chain){0},
                          (struct mr_step){MR_OP_HEADER, .header = header}, ANY);
    return load(parser, MR_OP_PROPERTY, string_value(name.text), ANY);
}

/* NOT takes in a whole comparison, as JMS says. */
static struct chain parse_prefixed(struct parser *parser)
{
    bool logical = sees(parser, "NOT"), minus = sees(parser, "-");
    enum type type = logical ? TRUTH : NUMBER;
    struct mr_token prefix = advance(parser);
    struct chain chain = parse_nested(parser, logical ? LEVEL_EQUALITY : LEVEL_SIGN);
    require(parser, chain, type, &prefix);
    if (logical || minus)
        chain = apply(parser, chain, logical ? MR_OP_NOT : MR_OP_NEGATE, type);
    return chain;
}

static struct chain parse_operand(struct parser *parser)
{
    if (sees(parser, "NOT") || sees(parser, "-") || sees(parser, "+"))
        return parse_prefixed(parser);
    if (skip(parser, "(")) {
        struct chain chain = parse_nested(parser, LEVEL_OR);
        expect(parser, ")", "expected )");
        return chain;
    }
    bool truth = sees(parser, "TRUE");
    if (skip(parser, "TRUE") || skip(parser, "FALSE"))
        return load(parser, MR_OP_LITERAL, (struct mr_value){MR_VALUE_BOOL, .integer = truth},
                    TRUTH);

    switch (parser->token.kind) {
    case MR_TOKEN_NUMBER:
        return load(parser, MR_OP_LITERAL, advance(parser).number, NUMBER);
    case MR_TOKEN_STRING:
        return load(parser, MR_OP_LITERAL, string_value(advance(parser).text), STRING);
    case MR_TOKEN_WORD:
    case MR_TOKEN_QUOTED_NAME:
        return parse_name(parser);
    default:
        refuse(parser, "expected a name or a value");
        return (struct chain){.type = ANY};
    }
}

static struct chain parse_between(struct parser *parser, struct chain left, bool negated)
{
    struct mr_token keyword = advance(parser);
    struct chain lower = parse_expression(parser, LEVEL_SUM);
    expect(parser, "AND", "expected the AND of BETWEEN");
    struct chain upper = parse_expression(parser, LEVEL_SUM);
    require(parser, left, NUMBER, &keyword);
    require(parser, lower, NUMBER, &keyword);
    require(parser, upper, NUMBER, &keyword);
    struct mr_step step = {negated ? MR_OP_OUTSIDE : MR_OP_BETWEEN, .operand = lower.first,
                           .upper = upper.first};
    return extend(parser, left, step, TRUTH);
}

static struct chain parse_like(struct parser *parser, struct chain left)
{
    struct mr_token pattern = expect_string(parser), escape = {0};
    if (skip(parser, "ESCAPE")) {
        escape = expect_string(parser);
        if (escape.text.size == 0 || mr_text_character_size(escape.text) != escape.text.size)
            refuse_at(parser, &escape, "ESCAPE takes one character");
    }
    if (parser->status == MR_OK) {
        mr_status status = mr_like_compile(pattern.start, &pattern.text.size, escape.text);
        if (status != MR_OK)
            stop(parser, status);
    }
    return extend(parser, left, (struct mr_step){MR_OP_LIKE, .value = string_value(pattern.text)},
                  TRUTH);
}

static struct chain parse_in(struct parser *parser, struct chain left)
{
    struct mr_buffer *members = &parser->selector->members;
    struct mr_step step = {MR_OP_IN,
                           .set.first = (uint32_t)mr_buffer_count(members, struct mr_text)};
    expect(parser, "(", "expected (");
    do {
        struct mr_text member = expect_string(parser).text;
        if (!mr_buffer_append(members, &member, sizeof member))
            stop(parser, mr_out_of_memory());
        step.set.count++;
    } while (skip(parser, ","));
    expect(parser, ")", "expected a comma or )");

    if (parser->status == MR_OK)
        qsort(mr_buffer_items(members, struct mr_text) + step.set.first, step.set.count,
              sizeof(struct mr_text), mr_selector_order_texts);
    return extend(parser, left, step, TRUTH);
}

/* [NOT] BETWEEN, LIKE or IN. */
static struct chain parse_predicate(struct parser *parser, struct chain left)
{
    bool negated = skip(parser, "NOT"), like = sees(parser, "LIKE");
    if (sees(parser, "BETWEEN"))
        return parse_between(parser, left, negated);
    if (!like && !sees(parser, "IN"))
        refuse(parser, "expected BETWEEN, LIKE or IN");
    require(parser, left, STRING, &parser->token);
    advance(parser);
    left = like ? parse_like(parser, left) : parse_in(parser, left);
    return negated ? apply(parser, left, MR_OP_NOT, TRUTH) : left;
}

static struct chain parse_is_null(struct parser *parser, struct chain left)
{
    bool negated = skip(parser, "NOT");
    expect(parser, "NULL", "expected NULL");
    left = apply(parser, left, MR_OP_IS_NULL, TRUTH);
    return negated ? apply(parser, left, MR_OP_NOT, TRUTH) : left;
}

static struct chain parse_binary(struct parser *parser, struct chain left,
                                 const struct binary *binary)
{
    struct mr_token symbol = advance(parser);
    struct chain right = parse_expression(parser, binary->level + 1);
    require(parser, left, binary->takes, &symbol);
    require(parser, right, binary->takes, &symbol);
    return extend(parser, left, (struct mr_step){binary->operation, .operand = right.first},
                  binary->gives);
}

static const struct binary *binary_ahead(const struct parser *parser)
{
    for (size_t i = 0; i < sizeof binaries / sizeof *binaries; i++)
        if (sees(parser, binaries[i].spelling))
            return &binaries[i];
    return NULL;
}

static struct chain parse_expression(struct parser *parser, enum level lowest)
{
    struct chain left = parse_operand(parser);
    for (;;) {
        const struct binary *binary = binary_ahead(parser);
        if (binary && binary->level >= lowest)
            left = parse_binary(parser, left, binary);
        else if (lowest <= LEVEL_EQUALITY && skip(parser, "IS"))
            left = parse_is_null(parser, left);
        else if (lowest <= LEVEL_ORDER && (sees(parser, "NOT") || sees(parser, "BETWEEN") ||
                                           sees(parser, "LIKE") || sees(parser, "IN")))
            left = parse_predicate(parser, left);
        else
            return left;
    }
}

mr_status mr_selector_compile(struct mr_text source, unsigned max_depth, struct mr_selector **out)
{
    if (source.size == 0)
        return mr_fail(MR_ESELECTOR, "bad selector: it is empty");
    if (source.size > MR_MAX_SELECTOR_SIZE)
        return mr_fail(MR_ELIMIT, "a selector may be at most %d bytes long", MR_MAX_SELECTOR_SIZE);
    if (!mr_text_is_utf8(source) || memchr(source.data, '\0', source.size))
        return mr_fail(MR_ESELECTOR, "bad selector: it must be UTF-8 text with no NUL");
    struct mr_selector *selector = calloc(1, sizeof *selector + source.size + 1);
    if (!selector)
        return mr_out_of_memory();
    memcpy(selector->source, source.data, source.size);
    selector->source_size = source.size;

    const char *last_line = selector->source + source.size;
    while (last_line > selector->source && !strchr("\r\n", last_line[-1]))
        last_line--;
    struct parser parser = {selector, selector->source, last_line, .max_depth = max_depth};
    selector->converts_strings = mr_text_starts(source, CONVERT_PREFIX);
    if (selector->converts_strings)
        parser.rest += CONVERT_PREFIX.size;
    load(&parser, MR_OP_LITERAL, (struct mr_value){0}, ANY); /* takes up place 0 */
    advance(&parser);
    struct chain whole = parse_expression(&parser, LEVEL_OR);
    if (parser.token.kind != MR_TOKEN_END)
        refuse(&parser, "expected an operator");
    require(&parser, whole, TRUTH, &parser.token);
    if (parser.status != MR_OK) {
        mr_selector_free(selector);
        return parser.status;
    }
    selector->start = whole.first;
    *out = selector;
    return MR_OK;
}

size_t mr_selector_cost(const struct mr_selector *selector)
{
    enum {
        LIKE_COST = 32 /* it reads the whole of a text */
    };
    if (!selector)
        return 0;
    const struct mr_step *steps = mr_buffer_items(&selector->steps, struct mr_step);
    size_t cost = 0;
    for (size_t i = 1; i < mr_buffer_count(&selector->steps, struct mr_step); i++)
        cost += steps[i].operation == MR_OP_LIKE ? LIKE_COST : 1;
    return cost;
}

size_t mr_selector_size(const struct mr_selector *selector)
{
    if (!selector)
        return 0;
    return sizeof *selector + selector->source_size + selector->steps.capacity +
           selector->members.capacity;
}

void mr_selector_free(struct mr_selector *selector)
{
    if (!selector)
        return;
    mr_buffer_free(&selector->steps);
    mr_buffer_free(&selector->members);
    free(selector);
}
