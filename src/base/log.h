/* One-line logging. Control characters are escaped here, so clients' text cannot forge a line. */
#ifndef MR_BASE_LOG_H
#define MR_BASE_LOG_H

#include <millrace/status.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

void mr_log(mr_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Keeps a recurring condition from flooding the log. Zero is ready for use. */
struct mr_log_gate {
    _Atomic int64_t opens_at;
};

/* True at most once in ten seconds. */
bool mr_log_gate_pass(struct mr_log_gate *gate);

#endif
