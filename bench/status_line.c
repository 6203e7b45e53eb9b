/* Standard error carries progress and failures, so that standard output holds only the results. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "bench.h"

void mr_bench_progress(const char *text)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r\033[K%.79s", text ? text : "");
}

bool mr_bench_fail(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    /* The text may quote a broker, which must not be able to drive the terminal. */
    for (char *at = text; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = ' ';
    }
    mr_bench_progress(NULL);
    fprintf(stderr, "millrace-bench: %s\n", text);
    return false;
}
