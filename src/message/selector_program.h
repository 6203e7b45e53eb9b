/*
 * A compiled selector. An expression is a chain of steps that each change one running value: the
 * first loads it, and a later one may combine it with a second chain. So "a OR b OR c ..." is a
 * loop however long it is, and only real nesting recurses.
 */
#ifndef MR_MESSAGE_SELECTOR_PROGRAM_H
#define MR_MESSAGE_SELECTOR_PROGRAM_H

#include <millrace/status.h>

#include "base/buffer.h"
#include "message/property.h"

enum mr_operation {
    MR_OP_LITERAL,  /* `value` */
    MR_OP_PROPERTY, /* named by `value` */
    MR_OP_HEADER,   /* `header` */
    MR_OP_OR,       /* from here to REMAINDER: with the chain `operand` */
    MR_OP_AND,
    MR_OP_EQUAL,
    MR_OP_UNEQUAL,
    MR_OP_LESS,
    MR_OP_AT_MOST,
    MR_OP_GREATER,
    MR_OP_AT_LEAST,
    MR_OP_ADD,
    MR_OP_SUBTRACT,
    MR_OP_MULTIPLY,
    MR_OP_DIVIDE,
    MR_OP_REMAINDER,
    MR_OP_BETWEEN, /* this and the next: the chains `operand` and `upper` */
    MR_OP_OUTSIDE,
    MR_OP_LIKE, /* the pattern in `value` */
    MR_OP_IN,   /* `set` */
    MR_OP_IS_NULL,
    MR_OP_NOT,
    MR_OP_NEGATE
};

enum mr_header {
    MR_HEADER_CORRELATION_ID,
    MR_HEADER_DELIVERY_COUNT,
    MR_HEADER_DELIVERY_MODE,
    MR_HEADER_DESTINATION,
    MR_HEADER_EXPIRATION,
    MR_HEADER_GROUP_ID,
    MR_HEADER_GROUP_SEQUENCE,
    MR_HEADER_MESSAGE_ID,
    MR_HEADER_PRIORITY,
    MR_HEADER_REDELIVERED,
    MR_HEADER_REPLY_TO,
    MR_HEADER_TIMESTAMP,
    MR_HEADER_TYPE,
    MR_HEADER_COUNT
};

struct mr_step {
    enum mr_operation operation;
    uint32_t next; /* this and the next two: a place among the steps, where 0 ends a chain */
    uint32_t operand, upper;
    union {
        struct mr_value value;
        enum mr_header header;
        struct {
            uint32_t first, count; /* a sorted run of `members` */
        } set;
    };
};

struct mr_selector {
    struct mr_buffer steps;   /* of struct mr_step; the first is unused */
    struct mr_buffer members; /* of struct mr_text */
    size_t source_size;
    uint32_t start;
    bool converts_strings; /* a typed string is compared with a number or a truth as untyped text is
                            */
    char source[];         /* a copy, which texts point into; quoting is undone in place */
};

/* Orders two struct mr_text by their bytes, for qsort and bsearch. */
int mr_selector_order_texts(const void *a, const void *b);

/* Rewrites a LIKE pattern in place, for mr_like_matches. `escape` is one character, or absent. */
mr_status mr_like_compile(char *pattern, size_t *size, struct mr_text escape);
bool mr_like_matches(struct mr_text pattern, struct mr_text text);

#endif
