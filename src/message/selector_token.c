/* Literals follow Java's, as JMS asks. Names in double quotes reach headers such as "my-header". */
#include "message/selector_token.h"

#include <errno.h>
#include <stdlib.h>

#define DIGITS "0123456789"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static char *after_word(char *at)
{
    while ((*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z') || is_digit(*at) ||
           is_one_of(*at, "_$") || *at & 0x80)
        at++;
    return at;
}

static char *refuse(struct mr_token *token, const char *problem)
{
    token->kind = MR_TOKEN_BAD;
    token->problem = problem;
    return token->start;
}

static char *take_quoted(struct mr_token *token)
{
    char quote = *token->start, *to = token->start, *from = token->start + 1;
    for (; *from != quote || *++from == quote; from++) {
        if (!*from)
            return refuse(token, "a quote is never closed");
        *to++ = *from;
    }
    token->kind = quote == '"' ? MR_TOKEN_QUOTED_NAME : MR_TOKEN_STRING;
    token->text.size = (size_t)(to - token->start);
    return from;
}

/* Past the digits of a decimal number, with its fraction and exponent. */
static char *after_decimal(char *at)
{
    at += strspn(at, DIGITS);
    if (*at == '.')
        at += 1 + strspn(at + 1, DIGITS);
    if (!is_one_of(*at, "eE"))
        return at;
    char *exponent = at + 1 + is_one_of(at[1], "+-");
    return is_digit(*exponent) ? exponent + strspn(exponent, DIGITS) : at;
}

static char *take_number(struct mr_token *token)
{
    char *start = token->start, *end, *decimal_end = after_decimal(start);
    errno = 0;
    token->number = (struct mr_value){MR_VALUE_LONG, .integer = strtoll(start, &end, 0)};
    bool too_large = errno == ERANGE;
    bool hexadecimal = end > decimal_end;
    bool whole = hexadecimal ||
                 (start + strspn(start, DIGITS) == decimal_end && !is_one_of(*decimal_end, "fFdD"));

    if (whole && too_large && *start == '0')
        return refuse(token, "a number is too large");
    if (!whole || too_large) {
        end = decimal_end;
        token->number.type = MR_VALUE_DOUBLE;
        if (!mr_text_to_real((struct mr_text){start, (size_t)(end - start)}, &token->number.real))
            return refuse(token, "a number is too large");
    }
    end += is_one_of(*end, whole ? "lL" : "fFdD");
    if (is_digit(*end) || *end == '.')
        return refuse(token, "a number is malformed");
    token->kind = MR_TOKEN_NUMBER;
    return end;
}

static char *take_symbol(struct mr_token *token)
{
    char *at = token->start;
    token->kind = MR_TOKEN_SYMBOL;
    if (at[0] == '/' && at[1] == '*')
        return refuse(token, "a comment is never closed");
    if ((at[0] == '<' && is_one_of(at[1], ">=")) || (at[0] == '>' && at[1] == '='))
        return at + 2;
    if (is_one_of(*at, "=<>+-*/%(),"))
        return at + 1;
    return refuse(token, *at == '!' ? "write <> for \"not equal\"" : "a character is out of place");
}

/* As in ActiveMQ, two minus signs start a comment only if a line end follows, so 1--1 is 2. */
static char *after_comment(char *at, const char *last_line)
{
    char *end = NULL;
    if (at[0] == '/' && at[1] == '*' && (end = strstr(at + 2, "*/")))
        return end + 2;
    if (at[0] == '-' && at[1] == '-' && at < last_line)
        end = strpbrk(at, "\r\n");
    return end ? end : at;
}

static char *after_blanks(char *at, const char *last_line)
{
    for (char *before = NULL; at != before;) {
        before = at;
        at = after_comment(at + strspn(at, " \t\r\n\f"), last_line);
    }
    return at;
}

void mr_token_take(char **source, const char *last_line, struct mr_token *out)
{
    char *at = after_blanks(*source, last_line);
    *out = (struct mr_token){.kind = MR_TOKEN_END, .start = at, .text = {at, 0}};

    if (is_one_of(*at, "'\"")) {
        *source = take_quoted(out);
        return;
    }
    if (is_digit(*at) || (*at == '.' && is_digit(at[1]))) {
        at = take_number(out);
    } else if (after_word(at) > at) {
        out->kind = MR_TOKEN_WORD;
        at = after_word(at);
    } else if (*at) {
        at = take_symbol(out);
    }
    out->text.size = (size_t)(at - out->start);
    *source = at;
}
