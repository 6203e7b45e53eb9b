/*
 * The daemon: flags, a log and signals around one mr_broker. Signals are blocked everywhere and
 * taken by sigwait, so stopping and reloading are ordinary code on the main thread.
 */
#include <getopt.h>
#include <millrace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "base/error.h"
#include "base/log.h"
#include "embed/broker.h"
#include "settings/settings.h"

enum {
    EXIT_USAGE = 2
};

struct flags {
    const char *config, *data, *admin;
    struct mr_buffer listen; /* of const char * */
    bool check;
};

static const char usage[] =
    "Usage: millraced [--config FILE] [--listen URI]... [--data DIR|postgresql://...]\n"
    "                 [--admin HOST:PORT] [--check]\n"
    "\n"
    "Runs a Millrace broker until SIGTERM or SIGINT. SIGHUP reloads the settings.\n"
    "\n"
    "  --config FILE      read settings from this YAML file; flags override it\n"
    "  --listen URI       serve clients at SCHEME://HOST:PORT, where SCHEME is stomp,\n"
    "                     stomp+ssl, ws or wss, or tcp or ssl for OpenWire; may be repeated\n"
    "  --data LOCATION    keep messages in this folder or PostgreSQL database, or 'none'\n"
    "                     (default: ./millrace-data)\n"
    "  --admin HOST:PORT  serve the console, the JSON API and the metrics there\n"
    "  --check            validate the settings, print the effective ones, and exit\n"
    "  --help             print this text\n"
    "  --version          print the version\n"
    "\n"
    "If no listener is named, it listens on 127.0.0.1: STOMP on 61613, OpenWire on 61616 and\n"
    "the console on 8161. Settings are described in millrace.yaml(5).\n";

static void write_log(mr_log_level level, const char *line, void *context)
{
    static const char *const levels[] = {"error", "warning", "info", "debug"};
    (void)context;

    struct timespec now;
    struct tm utc;
    char stamp[sizeof "2000-01-01T00:00:00"];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", stamp, now.tv_nsec / 1000000, levels[level], line);
}

static void follow_log_level(const mr_settings *settings)
{
    struct mr_service_options options;
    mr_settings_service_options(settings, &options);
    mr_log_set_handler((mr_log_level)options.log_level, write_log, NULL);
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

/* Returns true to go on, or else sets the status to exit with. */
static bool read_flags(int count, char **arguments, struct flags *flags, int *exit_status)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"listen", required_argument, NULL, 'l'},
        {"data", required_argument, NULL, 'd'},   {"admin", required_argument, NULL, 'a'},
        {"check", no_argument, NULL, 'k'},        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},      {0},
    };
    for (;;) {
        const char *flag = optind < count ? arguments[optind] : "";
        int shown = (int)strcspn(flag, "=:"); /* what follows may hold a password */
        switch (getopt_long(count, arguments, "+:h", options, NULL)) {
        case 'c':
            flags->config = optarg;
            continue;
        case 'l':
            mr_buffer_append(&flags->listen, &optarg, sizeof optarg);
            continue;
        case 'd':
            flags->data = optarg;
            continue;
        case 'a':
            flags->admin = optarg;
            continue;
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

static mr_status add_flags(mr_settings *settings, const struct flags *flags)
{
    const char **listen = mr_buffer_items(&flags->listen, const char *);
    size_t count = mr_buffer_count(&flags->listen, const char *);
    mr_status status = flags->listen.failed ? mr_out_of_memory() : MR_OK;
    if (count > 0)
        mr_settings_clear_listeners(settings);
    for (size_t i = 0; status == MR_OK && i < count; i++) {
        status = mr_settings_add_listener(settings, listen[i]);
        if (status != MR_OK)
            mr_set_error("--listen: %s", mr_last_error());
    }
    if (status == MR_OK && flags->data)
        status = mr_settings_set(settings, "data", flags->data);
    if (status == MR_OK && flags->admin)
        status = mr_settings_set(settings, "admin", flags->admin);
    return status;
}

/* The library opens nothing unasked; a daemon that did the same would be of no use. */
static mr_status add_defaults(mr_settings *settings)
{
    struct mr_service_options named;
    mr_settings_service_options(settings, &named);
    mr_status status = named.data ? MR_OK : mr_settings_set(settings, "data", "./millrace-data");
    if (status != MR_OK || mr_settings_listener(settings, 0))
        return status;

    status = mr_settings_add_listener(settings, "stomp://127.0.0.1:61613");
    if (status == MR_OK)
        status = mr_settings_add_listener(settings, "tcp://127.0.0.1:61616");
    if (status == MR_OK && !named.admin)
        status = mr_settings_set(settings, "admin", "127.0.0.1:8161");
    return status;
}

/* *out is the caller's to destroy, on failure too. */
static mr_status gather_settings(const struct flags *flags, mr_settings **out)
{
    *out = NULL;
    mr_status status = mr_settings_create(out);
    if (status == MR_OK && flags->config)
        status = mr_settings_load(*out, flags->config);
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

static void reload(mr_broker *broker, const struct flags *flags)
{
    mr_settings *settings;
    if (gather_settings(flags, &settings) == MR_OK && mr_broker_reload(broker, settings) == MR_OK) {
        mr_log(MR_LOG_INFO, "reloaded the settings");
        follow_log_level(settings);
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

static int serve(const mr_settings *settings, const struct flags *flags)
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
    follow_log_level(settings);

    mr_broker *broker;
    if (mr_broker_start(NULL, settings, &broker) != MR_OK)
        return fail(EXIT_FAILURE);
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
    int exit_status;
    if (gather_settings(flags, &settings) != MR_OK) {
        exit_status = fail(EXIT_FAILURE);
    } else if (flags->check) {
        exit_status = check(settings);
    } else {
        exit_status = serve(settings, flags);
    }
    mr_settings_destroy(settings);
    return exit_status;
}

int main(int count, char **arguments)
{
    struct flags flags = {0};
    int exit_status;
    if (read_flags(count, arguments, &flags, &exit_status))
        exit_status = run(&flags);
    mr_buffer_free(&flags.listen);
    return exit_status;
}
