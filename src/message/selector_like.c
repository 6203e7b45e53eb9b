/*
 * LIKE without backtracking. `%` cuts the pattern into pieces of fixed length: the first must start
 * the text, the last must end it, and each other takes the earliest place that is left. Wildcards
 * are compiled to two bytes that UTF-8 never uses, which disposes of escapes.
 */
#include "base/error.h"
#include "message/selector_program.h"

#define ANY_RUN '\xFF'
#define ANY_ONE '\xFE'

enum {
    /* A piece with `_` is tried at each place, so its size multiplies the cost of a match. */
    LONGEST_SEARCHED_PIECE = 256
};

static mr_status check_pieces(struct mr_text pattern)
{
    struct mr_text piece;
    mr_text_split(&pattern, ANY_RUN, &piece);
    while (mr_text_split(&pattern, ANY_RUN, &piece) && pattern.data)
        if (piece.size > LONGEST_SEARCHED_PIECE && memchr(piece.data, ANY_ONE, piece.size))
            return mr_fail(MR_ELIMIT,
                           "in a LIKE pattern, a part with _ between two %% may have %d bytes",
                           LONGEST_SEARCHED_PIECE);
    return MR_OK;
}

mr_status mr_like_compile(char *pattern, size_t *size, struct mr_text escape)
{
    struct mr_text rest = {pattern, *size};
    char *to = pattern;
    for (; rest.size; rest = mr_text_after(rest, 1)) {
        if (escape.size && rest.size > escape.size && mr_text_starts(rest, escape)) {
            rest = mr_text_after(rest, escape.size);
            *to++ = *rest.data;
        } else if (*rest.data == '%') {
            *to++ = ANY_RUN;
        } else if (*rest.data == '_') {
            *to++ = ANY_ONE;
        } else {
            *to++ = *rest.data;
        }
    }
    *size = (size_t)(to - pattern);
    return check_pieces((struct mr_text){pattern, *size});
}

static struct mr_text after_character(struct mr_text text)
{
    do
        text = mr_text_after(text, 1);
    while (text.size && mr_continues_character(*text.data));
    return text;
}

/* If the piece starts the text, takes it off. */
static bool take_start(struct mr_text *text, struct mr_text piece)
{
    struct mr_text rest = *text;
    for (size_t i = 0; i < piece.size; i++) {
        if (rest.size == 0 || (piece.data[i] != ANY_ONE && piece.data[i] != *rest.data))
            return false;
        rest = piece.data[i] == ANY_ONE ? after_character(rest) : mr_text_after(rest, 1);
    }
    *text = rest;
    return true;
}

static bool ends_with(struct mr_text text, struct mr_text piece)
{
    while (piece.size) {
        char wanted = piece.data[--piece.size];
        if (text.size == 0 || (wanted != ANY_ONE && wanted != text.data[text.size - 1]))
            return false;
        text.size--;
        while (wanted == ANY_ONE && text.size && mr_continues_character(text.data[text.size]))
            text.size--;
    }
    return true;
}

/* If the piece is anywhere in the text, takes off everything up to its first end. */
static bool take_through(struct mr_text *text, struct mr_text piece)
{
    if (!memchr(piece.data, ANY_ONE, piece.size)) {
        const char *found = memmem(text->data, text->size, piece.data, piece.size);
        if (found)
            *text = mr_text_after(*text, (size_t)(found - text->data) + piece.size);
        return found;
    }
    for (; text->size; *text = after_character(*text))
        if (take_start(text, piece))
            return true;
    return false;
}

bool mr_like_matches(struct mr_text pattern, struct mr_text text)
{
    struct mr_text piece;
    mr_text_split(&pattern, ANY_RUN, &piece);
    if (!take_start(&text, piece))
        return false;
    if (!pattern.data)
        return text.size == 0;
    while (mr_text_split(&pattern, ANY_RUN, &piece) && pattern.data)
        if (!take_through(&text, piece))
            return false;
    return ends_with(text, piece);
}
