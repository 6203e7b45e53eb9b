/* The `millrace` command: what its flags say, and the subcommands that act on it. */
#ifndef MR_CMD_CLI_H
#define MR_CMD_CLI_H

#include <millrace.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/error.h"

enum mr_flag {
    MR_FLAG_FILE,
    MR_FLAG_HEADER,
    MR_FLAG_PERSISTENT,
    MR_FLAG_NON_PERSISTENT,
    MR_FLAG_PRIORITY,
    MR_FLAG_TTL,
    MR_FLAG_DELAY,
    MR_FLAG_COUNT,
    MR_FLAG_TIMEOUT,
    MR_FLAG_SELECTOR,
    MR_FLAG_ID,
    MR_FLAG_STATE,
    MR_FLAG_CLIENT_ID,
    MR_FLAG_BACKGROUND,
    MR_FLAG_RAW,
    MR_FLAG_BROKER_NAME,
    MR_FLAG_JSON,
    MR_FLAG_URL,
    MR_FLAG_ADMIN,
    MR_FLAG_USER,
    MR_FLAG_CA_FILE,
    MR_FLAGS
};

#define MR_FLAG(name) (1u << MR_FLAG_##name)

/* Text that was not given is NULL, and times are milliseconds. */
struct mr_invocation {
    char **operands; /* after the subcommand's name, ending in NULL */
    unsigned given;  /* the MR_FLAGs that were typed */
    const char *url, *admin, *user, *password, *ca_file;
    bool json;

    const char *file;
    struct mr_buffer headers;        /* of const char *, each NAME=VALUE */
    bool persistent, non_persistent; /* neither: persistent if the broker has a store */
    int64_t priority, ttl, delay;

    int64_t count, timeout; /* 0 for no limit */
    const char *selector;
    struct mr_buffer ids; /* of const char * */
    const char *state, *client_id;
    bool background, raw;

    const char *broker_name;
};

/*
 * Reads the flags wherever they stand, and leaves all other words in `operands`. Sets *given to
 * the MR_FLAGs that were there. The caller frees `headers` and `ids`, even after a failure.
 */
mr_status mr_cli_read_flags(int argc, char **argv, struct mr_invocation *call, unsigned *given);
const char *mr_cli_flag_name(enum mr_flag flag);
void mr_cli_describe_flags(unsigned shown);

/* Bits of *given for the flags that every subcommand takes. */
enum {
    MR_ASKS_HELP = 1u << MR_FLAGS,
    MR_ASKS_VERSION = 2u << MR_FLAGS
};

/* Each prints its result, or fails with mr_last_error set. */
typedef mr_status mr_subcommand(const struct mr_invocation *call);

/* As a client of the broker. */
mr_subcommand mr_cli_send, mr_cli_request, mr_cli_receive, mr_cli_browse;

/* Through the broker's admin listener. */
mr_subcommand mr_cli_stat, mr_cli_explain, mr_cli_purge, mr_cli_unretain, mr_cli_delete,
    mr_cli_retry, mr_cli_pool, mr_cli_dispatch, mr_cli_disconnect, mr_cli_end_session,
    mr_cli_resolve, mr_cli_backup, mr_cli_list, mr_cli_show_message, mr_cli_export, mr_cli_import,
    mr_cli_move, mr_cli_copy, mr_cli_remove, mr_cli_pause, mr_cli_resume, mr_cli_jobs,
    mr_cli_cancel;

/* Prints a message that has been received, as the flags ask. */
mr_status mr_cli_print_message(const struct mr_invocation *call, const mr_message *message);

/* Prints the list that `stat` calls `what`; with a `name`, only the items of that name. */
mr_status mr_cli_show(const struct mr_invocation *call, const char *what, const char *name);

/* With no running broker. */
mr_subcommand mr_cli_passwd, mr_cli_settings, mr_cli_store;

mr_status mr_cli_connect(const struct mr_invocation *call, mr_connection **out);

/* Closes the connection, which may be NULL, and returns `status` with its sentence. */
mr_status mr_cli_close_with(mr_connection *connection, mr_status status);

/* Connects to call->url, and has `work` use one session. */
mr_status mr_cli_with_session(const struct mr_invocation *call, mr_ack_mode mode,
                              mr_status (*work)(const struct mr_invocation *, mr_session *));

#endif
