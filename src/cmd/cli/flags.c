/* Flags are declared as settings are, so that "30s" or a bad number reads the same everywhere. */
#include <getopt.h>
#include <stdlib.h>

#include "cmd/cli/cli.h"
#include "settings/table.h"

#define SETTING(NAME, FIELD, TYPE, FALLBACK, ...)                                                  \
    {                                                                                              \
        .name = "--" NAME, .offset = offsetof(struct mr_invocation, FIELD),                        \
        .type = MR_SETTING_##TYPE, .fallback = (FALLBACK), .help = __VA_ARGS__                     \
    }
#define YEARS ((int64_t)100 * 365 * 24 * 3600 * 1000)

static const struct flag {
    char letter;
    const char *placeholder; /* NULL for a switch */
    const char *variable;    /* in the environment, which replaces the default */
    struct mr_setting setting;
} flags[MR_FLAGS] = {
    [MR_FLAG_FILE] = {'f', "FILE", NULL,
                      SETTING("file", file, STRING, NULL,
                              "read this file; send takes it as one message; - is standard input")},
    [MR_FLAG_HEADER] = {'H', "NAME=VALUE", NULL,
                        SETTING("header", headers, LIST, NULL,
                                "a STOMP header, such as reply-to, or a property")},
    [MR_FLAG_PERSISTENT] = {'p', NULL, NULL,
                            SETTING("persistent", persistent, BOOL, NULL,
                                    "fail if the broker has no store to keep it across a restart")},
    [MR_FLAG_NON_PERSISTENT] = {0, NULL, NULL,
                                SETTING("non-persistent", non_persistent, BOOL, NULL,
                                        "let a restart lose the message")},
    [MR_FLAG_PRIORITY] = {0, "N", NULL,
                          SETTING("priority", priority, COUNT, "4", "from 0 to 9", .most = 9)},
    [MR_FLAG_TTL] = {0, "TIME", NULL,
                     SETTING("ttl", ttl, DURATION, NULL, "expire after this long, such as 30s",
                             .most = YEARS)},
    [MR_FLAG_DELAY] = {0, "TIME", NULL,
                       SETTING("delay", delay, DURATION, NULL, "deliver only after this long",
                               .most = YEARS)},
    [MR_FLAG_COUNT] = {'n', "N", NULL,
                       SETTING("count", count, COUNT, NULL, "stop after this many messages",
                               .least = 1, .most = INT32_MAX)},
    [MR_FLAG_TIMEOUT] = {'t', "TIME", NULL,
                         SETTING("timeout", timeout, DURATION, NULL,
                                 "stop when nothing comes for this long, such as 5s", .least = 1,
                                 .most = YEARS)},
    [MR_FLAG_SELECTOR] = {'s', "SELECTOR", NULL,
                          SETTING("selector", selector, STRING, NULL,
                                  "only messages that match, such as \"colour = 'red'\"")},
    [MR_FLAG_ID] = {0, "ID", NULL,
                    SETTING("id", ids, LIST, NULL,
                            "only the message with this id; may be repeated")},
    [MR_FLAG_STATE] = {0, "STATE", NULL,
                       SETTING("state", state, STRING, NULL,
                               "only messages that are ready, delayed or inFlight")},
    [MR_FLAG_CLIENT_ID] = {0, "ID", NULL,
                           SETTING("client-id", client_id, STRING, NULL,
                                   "name a durable subscription of this client, not a queue")},
    [MR_FLAG_BACKGROUND] = {0, NULL, NULL,
                            SETTING("background", background, BOOL, NULL,
                                    "print the job's number, and leave it running")},
    [MR_FLAG_RAW] = {0, NULL, NULL,
                     SETTING("raw", raw, BOOL, NULL, "add no line end after a body")},
    [MR_FLAG_BROKER_NAME] = {0, "NAME", NULL,
                             SETTING("broker-name", broker_name, STRING, "localhost",
                                     "the brokerName of the data in a database")},
    [MR_FLAG_JSON] = {'j', NULL, NULL,
                      SETTING("json", json, BOOL, NULL, "print JSON, for scripts")},
    [MR_FLAG_URL] = {'u', "URI", "MILLRACE_URL",
                     SETTING("url", url, STRING, "stomp://127.0.0.1:61613", "the broker")},
    [MR_FLAG_ADMIN] = {'a', "URI", "MILLRACE_ADMIN",
                       SETTING("admin", admin, STRING, "http://127.0.0.1:8161",
                               "its admin listener")},
    [MR_FLAG_USER] = {0, "NAME", "MILLRACE_USER",
                      SETTING("user", user, STRING, NULL,
                              "log in, with the password in $MILLRACE_PASSWORD")},
    [MR_FLAG_CA_FILE] = {0, "FILE", "MILLRACE_CA_FILE",
                         SETTING("ca-file", ca_file, STRING, NULL,
                                 "trust this authority instead of the system's")},
};

enum {
    FIRST_CODE = 256 /* getopt_long's code for a flag is its place in the table plus this */
};

const char *mr_cli_flag_name(enum mr_flag flag)
{
    return flags[flag].setting.name;
}

static mr_status set_flag(const struct flag *flag, const char *value, struct mr_invocation *call)
{
    struct mr_buffer *list = flag == &flags[MR_FLAG_ID] ? &call->ids : &call->headers;
    if (flag->setting.type == MR_SETTING_LIST)
        return mr_buffer_append(list, &value, sizeof value) ? MR_OK : mr_out_of_memory();
    return mr_setting_store(&flag->setting, flag->placeholder ? value : "true", call);
}

static mr_status set_defaults(struct mr_invocation *call)
{
    *call = (struct mr_invocation){.password = getenv("MILLRACE_PASSWORD")};
    mr_status status = MR_OK;
    for (const struct flag *flag = flags; flag < flags + MR_FLAGS && status == MR_OK; flag++) {
        const char *value = flag->variable ? getenv(flag->variable) : NULL;
        if (!value || !*value)
            value = flag->setting.fallback;
        if (value)
            status = set_flag(flag, value, call);
    }
    return status;
}

static mr_status take_flag(int code, const char *word, struct mr_invocation *call, unsigned *given)
{
    if (code == 'h' || code == 'V') {
        *given |= code == 'h' ? MR_ASKS_HELP : MR_ASKS_VERSION;
        return MR_OK;
    }
    for (int i = 0; i < MR_FLAGS; i++) {
        if (code == FIRST_CODE + i || code == flags[i].letter) {
            *given |= 1u << i;
            call->given |= 1u << i;
            return set_flag(&flags[i], optarg, call);
        }
    }
    if (code == ':')
        return mr_fail(MR_EINVAL, "%s needs a value", word);
    if (optopt > 0 && optopt < FIRST_CODE)
        return mr_fail(MR_EINVAL, "there is no flag -%c; put -- before a word that starts with -",
                       optopt);
    return mr_fail(MR_EINVAL, "there is no flag %s", word);
}

mr_status mr_cli_read_flags(int argc, char **argv, struct mr_invocation *call, unsigned *given)
{
    struct option options[MR_FLAGS + 3] = {[MR_FLAGS] = {"help", no_argument, NULL, 'h'},
                                           {"version", no_argument, NULL, 'V'}};
    char letters[2 * MR_FLAGS + sizeof ":hV"] = ":hV", *end = letters + strlen(letters);
    for (int i = 0; i < MR_FLAGS; i++) {
        int takes = flags[i].placeholder ? required_argument : no_argument;
        options[i] =
            (struct option){flags[i].setting.name + strlen("--"), takes, NULL, FIRST_CODE + i};
        if (flags[i].letter)
            *end++ = flags[i].letter;
        if (flags[i].letter && flags[i].placeholder)
            *end++ = ':';
    }

    mr_status status = set_defaults(call);
    for (int code;
         status == MR_OK && (code = getopt_long(argc, argv, letters, options, NULL)) != -1;)
        status = take_flag(code, argv[optind - 1], call, given);
    call->operands = argv + optind;
    return status;
}

void mr_cli_describe_flags(unsigned shown)
{
    for (int i = 0; i < MR_FLAGS; i++) {
        const struct flag *flag = &flags[i];
        if (!(shown & 1u << i))
            continue;
        int used = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
        used += printf("%s %s", flag->setting.name, flag->placeholder ? flag->placeholder : "");
        printf("%*s%s", 28 - used, "", flag->setting.help);
        if (flag->variable && flag->setting.fallback)
            printf(" ($%s, or %s)", flag->variable, flag->setting.fallback);
        else if (flag->variable || flag->setting.fallback)
            printf(" (%s%s)", flag->variable ? "$" : "",
                   flag->variable ? flag->variable : flag->setting.fallback);
        putchar('\n');
    }
}
