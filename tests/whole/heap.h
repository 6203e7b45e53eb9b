/* Counts what the program has really allocated, by wrapping the allocator at link time. */
#ifndef TESTS_WHOLE_HEAP_H
#define TESTS_WHOLE_HEAP_H

#include <stdint.h>

/* Both include the allocator's rounding. Other libraries' allocations are not among them. */
int64_t heap_now(void);
int64_t heap_peak(void);

#endif
