/*
 * Lines of input, in batches of what has arrived together. So a file is sent in large steps, and a
 * line that is typed or trickles through a pipe waits for no other.
 */
#ifndef MR_CMD_CLI_LINES_H
#define MR_CMD_CLI_LINES_H

#include "cmd/cli/cli.h"

/* Each line lacks its LF or CRLF, and has a NUL after it. `first` counts from 1. */
typedef mr_status mr_cli_line_handler(const struct mr_text *lines, size_t count, size_t first,
                                      void *context);

/* For a handler, before each step: all lines before `first` are sent, and up to `last` may be. */
void mr_cli_lines_at_stake(size_t first, size_t last);

/*
 * Reads to the end, `step` bytes at a time, or until the handler fails. It drops a UTF-8 BOM.
 * From then on, SIGINT and SIGTERM say how far the lines have got as they end the program.
 */
mr_status mr_cli_read_lines(int descriptor, size_t step, mr_cli_line_handler *handle,
                            void *context);

#endif
