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

/* A failure that is kept for later, or while calls that may replace the thread's sentence run. */
struct mr_error {
    mr_status status; /* MR_OK: there is none */
    char reason[MR_ERROR_SIZE];
};

void mr_error_set(struct mr_error *error, mr_status status, const char *reason);

#define mr_error_save(error, status) mr_error_set(error, status, mr_last_error())
#define mr_error_restore(error)      mr_fail((error)->status, "%s", (error)->reason)

#endif
