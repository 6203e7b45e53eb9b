/* The message that the flags of `millrace send` describe, all but its body. */
#ifndef MR_CMD_CLI_COMPOSE_H
#define MR_CMD_CLI_COMPOSE_H

#include "cmd/cli/cli.h"

struct mr_cli_template {
    mr_message *message;
    bool has_persistence, has_body_type; /* the user chose it, so the command must not */
};

/* *out starts as zero. The caller releases its message, even after a failure. */
mr_status mr_cli_compose(const struct mr_invocation *call, struct mr_cli_template *out);

#endif
