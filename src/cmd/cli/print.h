/* Output for people and for scripts. Text from a client can never drive the terminal. */
#ifndef MR_CMD_CLI_PRINT_H
#define MR_CMD_CLI_PRINT_H

#include <jansson.h>
#include <millrace/status.h>
#include <stdio.h>

#include "base/text.h"

/* Spells control characters and malformed UTF-8 as \xNN. */
void mr_cli_print_text(FILE *out, struct mr_text text);

/* A pipe or a file gets the very bytes; a terminal gets their lines, made harmless. */
mr_status mr_cli_print_body(struct mr_text body, bool raw);

/* On one line, in ASCII. NULL counts as a failed allocation. */
mr_status mr_cli_print_json(const json_t *value);

enum mr_cell_kind {
    MR_CELL_TEXT,
    MR_CELL_NUMBER,
    MR_CELL_SIZE,
    MR_CELL_AGE, /* milliseconds */
    MR_CELL_TIME /* milliseconds since 1970 */
};

struct mr_column {
    const char *heading, *key;
    enum mr_cell_kind kind;
};

/* Both take columns that end with a NULL heading. `rows` is an array of objects. */
mr_status mr_cli_print_table(const struct mr_column *columns, const json_t *rows);
mr_status mr_cli_print_record(const struct mr_column *columns, const json_t *record);

/* Fails if any output so far was not written. */
mr_status mr_cli_flush(void);

#endif
