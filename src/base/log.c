/*
 * The process's one log handler. Lines are made on the stack, so logging works without memory, and
 * the handler runs under a read lock, so that it is out of use once it has been replaced.
 */
#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    LINE_SIZE = 1024,
    GATE_INTERVAL_MS = 10000,
    SILENT = -1
};

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static mr_log_handler *current_handler; /* guarded by lock */
static void *current_context;           /* guarded by lock */
static atomic_int most_detailed = SILENT;

void mr_log_set_handler(mr_log_level level, mr_log_handler *handler, void *context)
{
    pthread_rwlock_wrlock(&lock);
    current_handler = handler;
    current_context = context;
    most_detailed = handler ? (int)level : SILENT;
    pthread_rwlock_unlock(&lock);
}

void mr_log(mr_log_level level, const char *format, ...)
{
    if ((int)level > atomic_load_explicit(&most_detailed, memory_order_relaxed))
        return;

    char raw[LINE_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    char line[LINE_SIZE * MR_ESCAPED_BYTE_SIZE];
    *mr_write_printable(line, mr_text_of(raw)) = '\0';

    pthread_rwlock_rdlock(&lock);
    if (current_handler)
        current_handler(level, line, current_context);
    pthread_rwlock_unlock(&lock);
}

bool mr_log_gate_pass(struct mr_log_gate *gate)
{
    int64_t now = mr_steady_ms();
    int64_t opens_at = atomic_load_explicit(&gate->opens_at, memory_order_relaxed);
    return now >= opens_at &&
           atomic_compare_exchange_strong(&gate->opens_at, &opens_at, now + GATE_INTERVAL_MS);
}
