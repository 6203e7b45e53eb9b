/* The model's bodies. Each says which message it is, and shows any change to it. */
#ifndef TESTS_WHOLE_BODY_H
#define TESTS_WHOLE_BODY_H

#include "base/text.h"
#include "whole/oracle.h"

enum {
    SMALL_BODY = 32,
    LARGE_BODY = 2000,
    MARKER = -1 /* the number of a message that only shows where a backlog ends */
};

/* The oracle's number for a message in each target, or 0. A composite send has several. */
struct numbers {
    int in[TARGETS];
};

/* `size` is from SMALL_BODY to LARGE_BODY. */
void body_write(void *body, size_t size, struct numbers numbers);

/* The body of a send to one target. Its size follows from the number, so a repeat is the same. */
struct mr_text body_for(char room[LARGE_BODY], int target, int number);

/* Objects, and returns 0, unless body_write wrote just this. */
int body_number(const void *body, size_t size, int target);

#endif
