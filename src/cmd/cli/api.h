/* Calls to a broker's JSON API. */
#ifndef MR_CMD_CLI_API_H
#define MR_CMD_CLI_API_H

#include <jansson.h>

#include "cmd/cli/cli.h"

/*
 * GETs /api/NAME if `body` is NULL, and otherwise POSTs it there. The caller releases *answer. A
 * refusal fails with the broker's own sentence.
 */
mr_status mr_cli_call(const struct mr_invocation *call, const char *name, const json_t *body,
                      json_t **answer);

#endif
