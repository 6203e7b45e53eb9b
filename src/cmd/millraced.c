/*
 * The daemon: flags, a log and signals around one mr_broker. Signals are blocked everywhere and
 * taken by sigwait, so stopping and reloading are ordinary code on the main thread.
 */
#include <getopt.h>
#include <malloc.h>
#include <millrace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "base/error.h"
#include "base/log.h"
#include "embed/broker.h"
#include "settings/table.h"

enum {
    EXIT_USAGE = 2
};

/* A setting from the command line. */
struct override {
    const char *flag;
    struct mr_text key;
    const char *value;
};

struct flags {
    const char *config;
    struct mr_buffer overrides; /* of struct override, in the order given */
    bool check;
};

static const char usage[] =
    "Usage: millraced [--config FILE] [--listen URI]... [--data DIR|postgresql://...]\n"
    "                 [--admin HOST:PORT] [--set KEY=VALUE]... [--check]\n"
    "\n"
    "Runs a Millrace broker until SIGTERM or SIGINT. SIGHUP reloads the settings.\n"
    "\n"
    "  --config FILE      read settings from this YAML file; flags override it\n"
    "  --listen URI       serve clients at SCHEME://HOST:PORT, where SCHEME is stomp,\n"
    "                     stomp+ssl, mqtt, mqtt+ssl, ws or wss, or tcp or ssl for OpenWire;\n"
    "                     may be repeated\n"
    "  --data LOCATION    keep messages in this folder or PostgreSQL database, or 'none'\n"
    "                     (default: ./millrace-data)\n"
    "  --admin HOST:PORT  serve the console, the JSON API and the metrics there\n"
    "  --set KEY=VALUE    set a top-level key, or one such as pools.default.corePoolSize;\n"
    "                     may be repeated\n"
    "  --check            validate the settings, print the effective ones, and exit\n"
    "  --help             print this text\n"
    "  --version          print the version\n"
    "\n"
    "If no listener is named, it listens on 127.0.0.1: STOMP on 61613, OpenWire on 61616 and\n"
    "the console on 8161. Settings are described in millrace.yaml(5).\n";

static const char *const level_names[] = {"error", "warning", "info", "debug"};

enum {
    STAMP_SIZE = 48
};

static const char *write_stamp(char to[STAMP_SIZE])
{
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(to, STAMP_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    snprintf(to + size, STAMP_SIZE - size, ".%03ldZ", now.tv_nsec / 1000000);
    return to;
}

static void log_as_text(mr_log_level level, const char *line, void *context)
{
    (void)context;
    char stamp[STAMP_SIZE];
    fprintf(stderr, "%s %s: %s\n", write_stamp(stamp), level_names[level], line);
}

/*
 * A line is printable UTF-8 already. Jansson would allocate, and the log must work without memory.
 */
static void log_as_json(mr_log_level level, const char *line, void *context)
{
    (void)context;
    char stamp[STAMP_SIZE], message[BUFSIZ];
    size_t size = 0;
    for (; *line && size + 2 <= sizeof message; line++) {
        if (*line == '"' || *line == '\\')
            message[size++] = '\\';
        message[size++] = *line;
    }
    fprintf(stderr, "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"%.*s\"}\n", write_stamp(stamp),
            level_names[level], (int)size, message);
}

static void log_for_check(mr_log_level level, const char *line, void *context)
{
    (void)context;
    fprintf(stderr, "millraced: %s: %s\n", level_names[level], line);
}

/* Returns whether the log is JSON. */
static bool follow_log_settings(const mr_settings *settings)
{
    struct mr_service_options options;
    mr_settings_service_options(settings, &options);
    bool json = options.log_format == MR_LOG_FORMAT_JSON;
    mr_log_set_handler((mr_log_level)options.log_level, json ? log_as_json : log_as_text, NULL);
    return json;
}

/* Prints mr_last_error, which may quote a file, with nothing in it that a terminal would obey. */
static int fail(int exit_status)
{
    char line[MR_ERROR_SIZE * MR_ESCAPED_BYTE_SIZE];
    *mr_write_printable(line, mr_text_of(mr_last_error())) = '\0';
    fprintf(stderr, "millraced: %s%s\n", line,
            exit_status == EXIT_USAGE ? "; see millraced --help" : "");
    return exit_status;
}

static int print(const char *text)
{
    if (fputs(text, stdout) != EOF && fflush(stdout) == 0)
        return EXIT_SUCCESS;
    mr_set_error("cannot write the output: %m");
    return fail(EXIT_FAILURE);
}

static void add_override(struct flags *flags, const char *flag, struct mr_text key,
                         const char *value)
{
    mr_buffer_append(&flags->overrides, &(struct override){flag, key, value},
                     sizeof(struct override));
}

static bool add_assignment(struct flags *flags, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (equals)
        add_override(flags, "--set", (struct mr_text){assignment, (size_t)(equals - assignment)},
                     equals + 1);
    return equals != NULL;
}

/* Returns true to go on, or else sets the status to exit with. */
static bool read_flags(int count, char **arguments, struct flags *flags, int *exit_status)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},
        {"listen", required_argument, NULL, 'l'},
        {"data", required_argument, NULL, 'd'},
        {"admin", required_argument, NULL, 'a'},
        {"check", no_argument, NULL, 'k'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {"set", required_argument, NULL, 's'},
        {0},
    };
    for (;;) {
        const char *flag = optind < count ? arguments[optind] : "";
        int shown = (int)strcspn(flag, "=:"); /* what follows may hold a password */
        switch (getopt_long(count, arguments, "+:h", options, NULL)) {
        case 'c':
            flags->config = optarg;
            continue;
        case 'l':
            add_override(flags, "--listen", MR_TEXT(MR_LISTEN_KEY), optarg);
            continue;
        case 'd':
            add_override(flags, "--data", MR_TEXT("data"), optarg);
            continue;
        case 'a':
            add_override(flags, "--admin", MR_TEXT("admin"), optarg);
            continue;
        case 's':
            if (add_assignment(flags, optarg))
                continue;
            mr_set_error("--set takes KEY=VALUE");
            break;
        case 'k':
            flags->check = true;
            continue;
        case 'h':
            *exit_status = print(usage);
            return false;
        case 'v':
            *exit_status = print("millraced " PACKAGE_VERSION "\n");
            return false;
        case ':':
            mr_set_error("%s needs a value", flag);
            break;
        case '?':
            mr_set_error("unknown flag %.*s", shown, flag);
            break;
        default:
            if (optind == count)
                return true;
            mr_set_error("unexpected argument '%.*s'", shown, flag);
        }
        *exit_status = fail(EXIT_USAGE);
        return false;
    }
}

static mr_status apply_override(mr_settings *settings, const struct override *override)
{
    char *key = strndup(override->key.data, override->key.size);
    mr_status status =
        key ? mr_settings_override(settings, key, override->value) : mr_out_of_memory();
    free(key);
    return status == MR_OK ? MR_OK : mr_fail(status, "%s: %s", override->flag, mr_last_error());
}

static mr_status add_flags(mr_settings *settings, const struct flags *flags)
{
    const struct override *overrides = mr_buffer_items(&flags->overrides, struct override);
    size_t count = mr_buffer_count(&flags->overrides, struct override);
    for (size_t i = 0; i < count; i++)
        if (mr_text_equal_any_case(overrides[i].key, MR_TEXT(MR_LISTEN_KEY)))
            mr_settings_clear_listeners(settings);

    mr_status status = flags->overrides.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; status == MR_OK && i < count; i++)
        status = apply_override(settings, &overrides[i]);
    return status;
}

/* The library opens nothing unasked; a daemon that did the same would be of no use. */
static mr_status add_defaults(mr_settings *settings)
{
    struct mr_service_options named;
    mr_settings_service_options(settings, &named);
    struct mr_broker_options broker;
    mr_settings_broker_options(settings, &broker);
    mr_status status = named.data || !broker.persistent
                           ? MR_OK
                           : mr_settings_set(settings, "data", "./millrace-data");
    if (status != MR_OK || mr_settings_listener(settings, 0))
        return status;

    status = mr_settings_add_listener(settings, "stomp://127.0.0.1:61613");
    if (status == MR_OK)
        status = mr_settings_add_listener(settings, "tcp://127.0.0.1:61616");
    if (status == MR_OK && !named.admin)
        status = mr_settings_set(settings, "admin", "127.0.0.1:8161");
    return status;
}

/* *out is the caller's to destroy, on failure too. *empty tells of a file with nothing in it. */
static mr_status gather_settings(const struct flags *flags, mr_settings **out, bool *empty)
{
    *out = NULL;
    *empty = false;
    mr_status status = mr_settings_create(out);
    if (status != MR_OK)
        return status;
    mr_settings_make_standalone(*out);
    if (flags->config)
        status = mr_settings_load_noting_empty(*out, flags->config, empty);
    if (status == MR_OK)
        status = add_flags(*out, flags);
    return status == MR_OK ? add_defaults(*out) : status;
}

static int check(const mr_settings *settings)
{
    char *text;
    if (mr_broker_check(settings) != MR_OK || mr_settings_describe(settings, &text) != MR_OK)
        return fail(EXIT_FAILURE);
    int exit_status = print(text);
    free(text);
    return exit_status;
}

/* An empty file is most likely half written, and applying it would remove every user. */
static void reload(mr_broker *broker, const struct flags *flags)
{
    mr_settings *settings;
    bool empty;
    mr_status status = gather_settings(flags, &settings, &empty);
    if (status == MR_OK && empty)
        status = mr_fail(MR_EINVAL, MR_EMPTY_FILE_FORMAT, flags->config);
    if (status == MR_OK && mr_broker_reload(broker, settings) == MR_OK) {
        mr_log(MR_LOG_INFO, "reloaded the settings");
        follow_log_settings(settings);
    } else {
        mr_log(MR_LOG_ERROR, "the reload failed, and nothing changed: %s", mr_last_error());
    }
    mr_settings_destroy(settings);
}

/* The usual soft limit of 1,024 exists for programs that use select. */
static void allow_many_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/*
 * Free memory stays resident in holes between large blocks, and in each thread's arena. Both must
 * be small beside memoryLimit. Call this before any thread starts.
 */
static void fit_allocator(const mr_settings *settings)
{
#ifdef __GLIBC__
    enum {
        LEAST_MAPPED = 128 << 10,
        MOST_MAPPED = 32 << 20,
        SMALL_LIMIT = 128 << 20
    };
    struct mr_broker_options options;
    mr_settings_broker_options(settings, &options);
    int64_t share = options.memory_limit / 256;
    int mapped = share < LEAST_MAPPED  ? LEAST_MAPPED
                 : share < MOST_MAPPED ? (int)share
                                       : MOST_MAPPED;
    mallopt(M_MMAP_THRESHOLD, mapped);
    mallopt(M_TRIM_THRESHOLD, 2 * mapped);
    if (options.memory_limit < SMALL_LIMIT)
        mallopt(M_ARENA_MAX, 1);
#else
    (void)settings;
#endif
}

static int serve(const mr_settings *settings, const struct flags *flags, bool json)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN); /* a log that nobody reads must not end the broker */
    signal(SIGXFSZ, SIG_IGN); /* nor a file size limit, which the store reports as a full disk */
    allow_many_descriptors();
    fit_allocator(settings);

    mr_broker *broker;
    if (mr_broker_start(NULL, settings, &broker) != MR_OK) {
        if (!json)
            return fail(EXIT_FAILURE);
        mr_log(MR_LOG_ERROR, "%s", mr_last_error());
        return EXIT_FAILURE;
    }
    int number;
    while (sigwait(&signals, &number) == 0 && number == SIGHUP)
        reload(broker, flags);
    mr_log(MR_LOG_INFO, "stopping");
    mr_broker_stop(broker);
    mr_log(MR_LOG_INFO, "stopped");
    return EXIT_SUCCESS;
}

static int run(const struct flags *flags)
{
    mr_settings *settings;
    bool empty;
    if (gather_settings(flags, &settings, &empty) != MR_OK) {
        mr_settings_destroy(settings);
        return fail(EXIT_FAILURE);
    }
    bool json = follow_log_settings(settings);
    if (flags->check)
        mr_log_set_handler(MR_LOG_WARNING, log_for_check, NULL);
    if (empty)
        mr_log(MR_LOG_WARNING, MR_EMPTY_FILE_FORMAT, flags->config);
    int exit_status = flags->check ? check(settings) : serve(settings, flags, json);
    mr_settings_destroy(settings);
    return exit_status;
}

int main(int count, char **arguments)
{
    struct flags flags = {0};
    int exit_status;
    if (read_flags(count, arguments, &flags, &exit_status))
        exit_status = run(&flags);
    mr_buffer_free(&flags.overrides);
    return exit_status;
}
