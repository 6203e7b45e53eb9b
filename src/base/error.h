/* A failure is a status plus one sentence, kept per thread for mr_last_error. */
#ifndef MR_BASE_ERROR_H
#define MR_BASE_ERROR_H

#include <millrace/status.h>

enum {
    MR_ERROR_SIZE = 512
};

/* Sets this thread's sentence: lower case, no full stop. An argument may be mr_last_error(). */
void mr_set_error(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* A macro, so that compilers and analysers see which status comes back. */
#define mr_fail(status, ...) (mr_set_error(__VA_ARGS__), (status))
#define mr_out_of_memory()   mr_fail(MR_ENOMEM, "out of memory")

#endif
