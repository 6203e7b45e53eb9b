/* Calls to a broker's JSON API. */
#ifndef MR_CMD_CLI_API_H
#define MR_CMD_CLI_API_H

#include <jansson.h>

#include "cmd/cli/cli.h"

/*
 * GETs /api/NAME if `body` is NULL, and otherwise POSTs it there. The caller releases *answer. A
 * refusal fails with the broker's own sentence, and is MR_EFULL if it may pass.
 */
mr_status mr_cli_call(const struct mr_invocation *call, const char *name, const json_t *body,
                      json_t **answer);

/* These take their JSON, in which NULL stands for text that was not UTF-8. */

/* The query is an object of strings. */
mr_status mr_cli_get(const struct mr_invocation *call, const char *name, json_t *query,
                     json_t **answer);
mr_status mr_cli_post(const struct mr_invocation *call, const char *name, json_t *body,
                      json_t **answer);

/*
 * Posts `opener` first on the same connection, since only then will the broker read a large body.
 */
mr_status mr_cli_post_large(const struct mr_invocation *call, const char *name, json_t *opener,
                            json_t *body, json_t **answer);

/* Sets a member. On failure it releases the object too, and returns NULL. */
json_t *mr_cli_with(json_t *object, const char *name, json_t *value);

/* Names a destination or durable subscription, with the selector and the state that were given. */
json_t *mr_cli_query(const struct mr_invocation *call, const char *source);

#endif
