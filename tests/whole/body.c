#include "whole/body.h"

#include <stdlib.h>
#include <string.h>

void body_write(void *body, size_t size, struct numbers numbers)
{
    unsigned dice = (unsigned)size;
    for (int target = 0; target < TARGETS; target++) {
        dice = dice * 65599 + (unsigned)numbers.in[target];
        dice ^= dice >> 16; /* rand_r ignores the top bits of its seed */
    }
    memcpy(body, &numbers, sizeof numbers);
    for (size_t i = sizeof numbers; i < size; i++)
        ((unsigned char *)body)[i] = (unsigned char)rand_r(&dice);
}

struct mr_text body_for(char room[LARGE_BODY], int target, int number)
{
    struct numbers numbers = {0};
    numbers.in[target] = number;
    size_t size = number % 4 ? SMALL_BODY : LARGE_BODY;
    body_write(room, size, numbers);
    return (struct mr_text){room, size};
}

int body_number(const void *body, size_t size, int target)
{
    if (size >= SMALL_BODY && size <= LARGE_BODY) {
        struct numbers numbers;
        char sent[LARGE_BODY];
        memcpy(&numbers, body, sizeof numbers);
        body_write(sent, size, numbers);
        if (memcmp(sent, body, size) == 0)
            return numbers.in[target];
    }
    oracle_object("a body of %zu bytes came changed from target %d", size, target);
    return 0;
}
