/* Cuts a selector into tokens. */
#ifndef MR_MESSAGE_SELECTOR_TOKEN_H
#define MR_MESSAGE_SELECTOR_TOKEN_H

#include "message/property.h"

enum mr_token_kind {
    MR_TOKEN_END,
    MR_TOKEN_WORD,        /* a keyword or a name */
    MR_TOKEN_QUOTED_NAME, /* this and the next: `text` is without quotes */
    MR_TOKEN_STRING,
    MR_TOKEN_NUMBER, /* `number` */
    MR_TOKEN_SYMBOL,
    MR_TOKEN_BAD /* `problem` */
};

struct mr_token {
    enum mr_token_kind kind;
    char *start; /* in the source */
    struct mr_text text;
    struct mr_value number;
    const char *problem;
};

/*
 * Takes a token off UTF-8 that ends in a NUL, and undoes a quoted one's quoting at its start.
 * `last_line` is where the source's last line starts.
 */
void mr_token_take(char **source, const char *last_line, struct mr_token *out);

#endif
