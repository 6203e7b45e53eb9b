/* millrace-bench: runs the subcommands that are named, and writes one report of them all. */
#include <getopt.h>
#include <inttypes.h>
#include <millrace.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "flags.h"

enum {
    EXIT_USAGE = 2
};

static const struct command {
    const char *name, *operand;
    bool (*fill)(const struct plan *plan, struct table *table);
    const char *help;
} commands[MOST_TABLES] = {
    {"modes", "", mr_bench_modes, "what each thread mode gains: rate, latency and cost"},
    {"isolation", "", mr_bench_isolation, "what each mode risks beside a slow or stuck consumer"},
    {"pools", "", mr_bench_pools, "what more handler threads gain at a given handler cost"},
    {"run", "URI", mr_bench_run, "load any broker: stomp, stomp+ssl, nats, nats+ssl or relay://"},
};

static void print_help(void)
{
    puts("Usage: millrace-bench COMMAND... [FLAGS]\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        int used = printf("  %s %s", commands[i].name, commands[i].operand);
        printf("%*s%s\n", 23 - used, "", commands[i].help);
    }
    mr_bench_describe_flags(stdout);
    puts("\nA lost, repeated or reordered message ends the run with status 1.\n\nExamples:\n"
         "  millrace-bench modes isolation --html report.html\n"
         "  millrace-bench run stomp://127.0.0.1:61613 --persistent --size 1KiB --rate 500\n"
         "  perf record -g millrace-bench modes --mode vm-straight --rate 0 --duration 5s");
}

static bool choose_commands(char **words, struct plan *plan, bool chosen[MOST_TABLES])
{
    if (!*words)
        return mr_bench_fail("name a command: modes, isolation, pools or run URI");
    while (*words) {
        size_t i = 0;
        while (i < COUNT_OF(commands) && strcmp(commands[i].name, *words) != 0)
            i++;
        if (i == COUNT_OF(commands))
            return mr_bench_fail("there is no command '%s'", *words);
        if (chosen[i])
            return mr_bench_fail("'%s' is named twice", *words);
        chosen[i] = true;
        words++;
        if (*commands[i].operand && !*words)
            return mr_bench_fail("run needs a URI, such as stomp://127.0.0.1:61613");
        if (*commands[i].operand)
            plan->uri = *words++;
    }
    return true;
}

static void describe_conditions(struct report *report, const struct plan *plan)
{
    snprintf(report->conditions, sizeof report->conditions,
             "Millrace %s on %ld processors, with --size %" PRId64 " --window %" PRId64
             " --rate %" PRId64 ".\nEach figure is the median of %" PRId64
             " trials of %g s. In brackets: "
             "how far the slowest was below the fastest.",
             mr_version(), sysconf(_SC_NPROCESSORS_ONLN), plan->size, plan->window, plan->rate,
             plan->repeats, (double)plan->duration / SECOND);
}

static bool run_commands(const struct plan *plan, const bool chosen[MOST_TABLES])
{
    static struct report report;
    describe_conditions(&report, plan);

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (!chosen[i])
            continue;
        struct table *table = &report.tables[report.table_count++];
        table->key = commands[i].name;
        if (!commands[i].fill(plan, table))
            return false;
        if (!plan->json)
            mr_bench_write_table(table, stdout);
    }
    if (!plan->json)
        printf("\n%s\n", report.conditions);
    return (!plan->json || mr_bench_write_json(&report, stdout)) &&
           (!plan->html || mr_bench_write_html(&report, plan->html)) &&
           (fflush(stdout) == 0 || mr_bench_fail("cannot write to standard output"));
}

static void print_log_line(mr_log_level level, const char *line, void *context)
{
    (void)level;
    (void)context;
    mr_bench_fail("the library says: %s", line);
}

int main(int argc, char **argv)
{
    struct plan plan;
    bool chosen[MOST_TABLES] = {false};

    enum flags_outcome outcome = mr_bench_read_flags(argc, argv, &plan);
    if (outcome == FLAGS_HELP) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (outcome == FLAGS_VERSION) {
        printf("millrace-bench %s\n", mr_version());
        return EXIT_SUCCESS;
    }
    if (outcome == FLAGS_BAD || !choose_commands(argv + optind, &plan, chosen)) {
        fputs("Try 'millrace-bench --help'.\n", stderr);
        return EXIT_USAGE;
    }

    char name[32];
    snprintf(name, sizeof name, "bench.%ld", (long)getpid());
    if (!plan.name)
        plan.name = name;

    signal(SIGPIPE, SIG_IGN);
    mr_log_set_handler(MR_LOG_ERROR, print_log_line, NULL);
    return run_commands(&plan, chosen) ? EXIT_SUCCESS : EXIT_FAILURE;
}
