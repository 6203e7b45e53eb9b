/* millrace: send, receive, inspect and tune from a shell. This file finds the subcommand. */
#include <limits.h>
#include <stdlib.h>

#include "cmd/cli/cli.h"
#include "cmd/cli/print.h"

enum {
    EXIT_USAGE = 2
};

#define LOGIN  (MR_FLAG(USER) | MR_FLAG(CA_FILE))
#define CLIENT (LOGIN | MR_FLAG(URL))
#define ADMIN  (LOGIN | MR_FLAG(ADMIN) | MR_FLAG(JSON))
#define SOURCE (ADMIN | MR_FLAG(CLIENT_ID))
#define QUERY  (SOURCE | MR_FLAG(SELECTOR) | MR_FLAG(STATE) | MR_FLAG(COUNT))
#define JOB    (QUERY | MR_FLAG(ID) | MR_FLAG(BACKGROUND))

static const struct command {
    const char *name, *operands;
    int least, most; /* operands */
    unsigned flags;
    mr_subcommand *run;
    const char *summary, *example;
} commands[] = {
    {"send", "DESTINATION [BODY]", 1, 2,
     CLIENT | MR_FLAG(FILE) | MR_FLAG(HEADER) | MR_FLAG(PERSISTENT) | MR_FLAG(NON_PERSISTENT) |
         MR_FLAG(PRIORITY) | MR_FLAG(TTL) | MR_FLAG(DELAY),
     mr_cli_send, "Send BODY, a file, or each line of standard input",
     "send /queue/orders 'two teas' -H table=4"},
    {"request", "DESTINATION [BODY]", 1, 2,
     CLIENT | MR_FLAG(FILE) | MR_FLAG(HEADER) | MR_FLAG(PRIORITY) | MR_FLAG(TIMEOUT) |
         MR_FLAG(RAW) | MR_FLAG(JSON),
     mr_cli_request, "Send BODY, a file or all of standard input, and print the reply",
     "request /queue/prices tea --timeout 5s"},
    {"receive", "DESTINATION", 1, 1,
     CLIENT | MR_FLAG(COUNT) | MR_FLAG(TIMEOUT) | MR_FLAG(SELECTOR) | MR_FLAG(RAW) | MR_FLAG(JSON),
     mr_cli_receive, "Print messages, and acknowledge each once it is written",
     "receive /queue/orders --count 1 --timeout 5s"},
    {"browse", "QUEUE", 1, 1, CLIENT | MR_FLAG(COUNT) | MR_FLAG(SELECTOR) | MR_FLAG(JSON),
     mr_cli_browse, "List a queue's messages, and consume none",
     "browse /queue/ActiveMQ.DLQ --json"},
    {"list", "QUEUE", 1, 1, QUERY, mr_cli_list,
     "List messages, whether ready, delayed or in flight",
     "list /queue/ActiveMQ.DLQ --selector 'table = 4'"},
    {"show", "QUEUE ID", 2, 2, SOURCE | MR_FLAG(RAW), mr_cli_show_message,
     "Show one message, with every header and its whole body", "show /queue/orders ID:mr:1:1:42"},
    {"move", "FROM TO", 2, 2, JOB, mr_cli_move, "Move messages to another destination",
     "move /queue/orders /queue/held --selector 'table = 4'"},
    {"copy", "FROM TO", 2, 2, JOB, mr_cli_copy, "Copy messages to another destination",
     "copy /queue/orders /queue/test --count 10"},
    {"remove", "QUEUE", 1, 1, JOB, mr_cli_remove,
     "Delete chosen messages, or cancel scheduled ones", "remove /queue/orders --id ID:mr:1:1:42"},
    {"export", "QUEUE", 1, 1, QUERY, mr_cli_export,
     "Write whole messages as JSON Lines, and consume none", "export /queue/orders > orders.jsonl"},
    {"import", "DESTINATION", 1, 1, ADMIN | MR_FLAG(FILE), mr_cli_import,
     "Send the messages that export has written", "import /queue/orders < orders.jsonl"},
    {"pause", "QUEUE", 1, 1, SOURCE, mr_cli_pause,
     "Stop a queue's deliveries, while it goes on taking sends", "pause /queue/orders"},
    {"resume", "QUEUE", 1, 1, SOURCE, mr_cli_resume, "Let a paused queue deliver again",
     "resume /queue/orders"},
    {"jobs", "", 0, 0, ADMIN, mr_cli_jobs,
     "Show the moves, backups and other jobs that run or have just ended", "jobs"},
    {"cancel", "JOB", 1, 1, ADMIN, mr_cli_cancel, "Stop a job; what it has done stays done",
     "cancel 7"},
    {"stat", "[WHAT [NAME]]", 0, 2, ADMIN, mr_cli_stat,
     "Show destinations, consumers, bridges, pools and so on", "stat consumers"},
    {"explain", "DESTINATION", 1, 1, ADMIN, mr_cli_explain,
     "Show the threads that each consumer's messages cross, and why", "explain /queue/orders"},
    {"pool", "[ID [KEY=VALUE]...]", 0, INT_MAX, ADMIN, mr_cli_pool,
     "Show the pools, or resize one while it runs",
     "pool queue.orders corePoolSize=16 maximumPoolSize=64"},
    {"dispatch", "DESTINATION MODE", 2, 2, ADMIN, mr_cli_dispatch,
     "Make a destination's delivery inline, pooled or auto while it runs",
     "dispatch /queue/ticks inline"},
    {"retry", "[QUEUE]", 0, 1, JOB & ~MR_FLAG(CLIENT_ID), mr_cli_retry,
     "Move dead letters back to where they failed", "retry /queue/ActiveMQ.DLQ --count 10"},
    {"purge", "QUEUE", 1, 1, SOURCE, mr_cli_purge, "Drop a queue's messages",
     "purge /queue/orders"},
    {"unretain", "TOPIC", 1, 1, ADMIN, mr_cli_unretain,
     "Remove the retained messages of a topic or a pattern", "unretain '/topic/plant.7.>'"},
    {"delete", "DESTINATION", 1, 1, SOURCE, mr_cli_delete,
     "Remove a destination or durable subscription with its messages", "delete /queue/orders"},
    {"disconnect", "ID", 1, 1, ADMIN, mr_cli_disconnect,
     "Close a connection that `stat connections` lists", "disconnect 12"},
    {"end-session", "CLIENT_ID", 1, 1, ADMIN, mr_cli_end_session,
     "Delete an MQTT session that `stat sessions` lists, with its messages", "end-session meter-7"},
    {"resolve", "XID DECISION", 2, 2, ADMIN, mr_cli_resolve,
     "Commit, rollback or forget an XA branch that `stat branches` lists",
     "resolve 131077:6f72:01 rollback"},
    {"backup", "FOLDER", 1, 1, ADMIN | MR_FLAG(BACKGROUND), mr_cli_backup,
     "Have a running broker copy its store to a folder on its host",
     "backup /var/lib/millrace/backup"},
    {"store", "check|copy|salvage FROM [TO]", 2, 3, MR_FLAG(BROKER_NAME), mr_cli_store,
     "Check a stopped broker's data, copy it, or save what is sound",
     "store copy ./millrace-data postgresql://db/millrace"},
    {"settings", "from-activemq FILE", 2, 2, 0, mr_cli_settings,
     "Print the settings that an activemq.xml comes to", "settings from-activemq activemq.xml"},
    {"passwd", "", 0, 0, 0, mr_cli_passwd, "Hash a password for the settings file", "passwd"},
};

#define COMMANDS_END (commands + sizeof commands / sizeof commands[0])

enum {
    SUMMARY_COLUMN = 29
};

static void print_help(const struct command *command)
{
    if (command) {
        printf("Usage: millrace %s %s\n\n%s.\n\n", command->name, command->operands,
               command->summary);
        mr_cli_describe_flags(command->flags);
        printf("%sExample: millrace %s\n", command->flags ? "\n" : "", command->example);
        return;
    }
    puts("Usage: millrace COMMAND [FLAGS]\n");
    for (command = commands; command < COMMANDS_END; command++) {
        int used = printf("  %s %s", command->name, command->operands);
        if (used >= SUMMARY_COLUMN) {
            putchar('\n');
            used = 0;
        }
        printf("%*s%s\n", SUMMARY_COLUMN - used, "", command->summary);
    }
    puts(
        "\nDestinations are written /queue/NAME or /topic/NAME. `millrace COMMAND --help` lists a\n"
        "command's flags. The exit status is 0 for success, 1 for a failure, and 2 for bad usage.");
}

/* Takes the subcommand's name off the operands. With none there, *out stays NULL. */
static mr_status find_command(struct mr_invocation *call, const struct command **out)
{
    if (!call->operands[0])
        return MR_OK;
    for (const struct command *command = commands; command < COMMANDS_END; command++) {
        if (strcmp(command->name, call->operands[0]) == 0) {
            *out = command;
            call->operands++;
            return MR_OK;
        }
    }
    return mr_fail(MR_EINVAL, "there is no command '%s'", call->operands[0]);
}

static mr_status check_usage(const struct command *command, const struct mr_invocation *call,
                             unsigned given)
{
    if (!command)
        return mr_fail(MR_EINVAL, "name a command, such as send, receive or stat");
    if (given & ~command->flags)
        return mr_fail(MR_EINVAL, "%s takes no %s", command->name,
                       mr_cli_flag_name(__builtin_ctz(given & ~command->flags)));
    int count = 0;
    while (call->operands[count])
        count++;
    if (count < command->least || count > command->most)
        return mr_fail(MR_EINVAL, "usage: millrace %s %s", command->name, command->operands);
    return MR_OK;
}

static mr_status run(int argc, char **argv, struct mr_invocation *call,
                     const struct command **command)
{
    unsigned given = 0;
    mr_status status = mr_cli_read_flags(argc, argv, call, &given);
    if (status != MR_OK || (status = find_command(call, command)) != MR_OK)
        return status;

    if (given & MR_ASKS_HELP)
        print_help(*command);
    else if (given & MR_ASKS_VERSION)
        printf("millrace %s\n", mr_version());
    else if ((status = check_usage(*command, call, given)) == MR_OK)
        status = (*command)->run(call);
    return status == MR_OK ? mr_cli_flush() : status;
}

int main(int argc, char **argv)
{
    struct mr_invocation call;
    const struct command *command = NULL;
    mr_status status = run(argc, argv, &call, &command);
    mr_buffer_free(&call.headers);
    mr_buffer_free(&call.ids);
    if (status == MR_OK)
        return EXIT_SUCCESS;

    fputs("millrace: ", stderr);
    mr_cli_print_text(stderr, mr_text_of(mr_last_error()));
    fputc('\n', stderr);
    if (status != MR_EINVAL)
        return EXIT_FAILURE;
    fprintf(stderr, "Try 'millrace %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}
