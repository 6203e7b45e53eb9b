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
#include "handler.h"

enum {
    EXIT_USAGE = 2
};

/* In the order of `enum reader`. */
static const struct command {
    const char *name, *operand;
    bool (*fill)(const struct plan *plan, struct table *table);
    const char *help;
} commands[MOST_TABLES] = {
    {"modes", "", mr_bench_modes, "what each thread mode gains: rate, latency and cost"},
    {"isolation", "", mr_bench_isolation, "what each mode risks beside a slow or stuck consumer"},
    {"pools", "", mr_bench_pools, "what more handler threads gain at a given handler cost"},
    {"run", "URI", mr_bench_run,
     "load any broker: stomp, nats or mqtt, each also +ssl; or relay://"},
    {"advise", "", mr_bench_advise, "which mode a program should use, with its gain and risk"},
};

static void print_help(void)
{
    puts("Usage: millrace-bench COMMAND... [FLAGS]\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        int used = printf("  %s %s", commands[i].name, commands[i].operand);
        printf("%*s%s\n", 24 - used, "", commands[i].help);
    }
    mr_bench_describe_flags(stdout);
    puts("\nA lost, repeated or reordered message ends the run with status 1.\n\nExamples:\n"
         "  millrace-bench advise --shape properties --handler-cost 2us --compute --latency-bound "
         "1ms\n"
         "  millrace-bench modes isolation --html report.html\n"
         "  millrace-bench run stomp://127.0.0.1:61613 --persistent --size 1KiB --rate 500\n"
         "  millrace-bench modes --shape all --mode vm-isolated,vm-straight --rate 0\n"
         "  perf record -g millrace-bench modes --shape pipeline --mode vm-straight --count 10M");
}

static bool choose_commands(char **words, struct plan *plan, unsigned *chosen)
{
    if (!*words)
        return mr_bench_fail("name a command: modes, isolation, pools, advise or run URI");
    while (*words) {
        size_t i = 0;
        while (i < COUNT_OF(commands) && strcmp(commands[i].name, *words) != 0)
            i++;
        if (i == COUNT_OF(commands))
            return mr_bench_fail("there is no command '%s'", *words);
        if (*chosen >> i & 1)
            return mr_bench_fail("'%s' is named twice", *words);
        *chosen |= 1u << i;
        words++;
        if (*commands[i].operand && !*words)
            return mr_bench_fail("run needs a URI, such as stomp://127.0.0.1:61613");
        if (*commands[i].operand)
            plan->uri = *words++;
    }
    return true;
}

static void describe_handler(FILE *out, const struct plan *plan)
{
    if (plan->handler_cost > 0)
        fprintf(out, " --handler-cost %gms", (double)plan->handler_cost / MILLISECOND);
    if (plan->slow_every > 0)
        fprintf(out, " --slow-every %" PRId64 " --slow-cost %gms", plan->slow_every,
                (double)plan->slow_cost / MILLISECOND);
    if (plan->handler_computes)
        fputs(" --compute", out);
    if (plan->listener)
        fprintf(out, ", and your listener, which takes %.3g us a call",
                (double)plan->listener_cost / MICROSECOND);
}

static bool describe_conditions(struct report *report, const struct plan *plan)
{
    FILE *out = fmemopen(report->conditions, sizeof report->conditions, "w");
    if (!out)
        return mr_bench_fail("out of memory");
    fprintf(out,
            "Millrace %s on %ld processors, with --size %" PRId64 " --window %" PRId64
            " --rate %" PRId64 "%s",
            mr_version(), sysconf(_SC_NPROCESSORS_ONLN), plan->size, plan->window, plan->rate,
            plan->persistent ? " --persistent" : "");
    describe_handler(out, plan);
    if (plan->count > 0)
        fprintf(out, ".\nEach figure is from one trial of %" PRId64 " messages.", plan->count);
    else
        fprintf(out,
                ".\nEach figure is the median of %" PRId64 " trials of %g s. In brackets: "
                "how far the slowest was below the fastest.",
                plan->repeats, (double)plan->duration / SECOND);
    fclose(out);
    return true;
}

static bool run_commands(const struct plan *plan, unsigned chosen)
{
    static struct report report;
    if (!describe_conditions(&report, plan))
        return false;

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (!(chosen >> i & 1))
            continue;
        struct table *table = &report.tables[report.table_count++];
        table->key = commands[i].name;
        struct plan own = mr_bench_plan_for(plan, 1u << i);
        if (!commands[i].fill(&own, table))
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
    unsigned chosen = 0;

    enum flags_outcome outcome = mr_bench_read_flags(argc, argv, &plan);
    if (outcome == FLAGS_HELP) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (outcome == FLAGS_VERSION) {
        printf("millrace-bench %s\n", mr_version());
        return EXIT_SUCCESS;
    }
    if (outcome == FLAGS_BAD || !choose_commands(argv + optind, &plan, &chosen) ||
        !mr_bench_check_flags(&plan, chosen)) {
        fputs("Try 'millrace-bench --help'.\n", stderr);
        return EXIT_USAGE;
    }

    char name[32];
    snprintf(name, sizeof name, "bench.%ld", (long)getpid());
    if (!plan.name)
        plan.name = name;

    signal(SIGPIPE, SIG_IGN);
    mr_log_set_handler(MR_LOG_ERROR, print_log_line, NULL);
    return mr_bench_load_listener(&plan) && run_commands(&plan, chosen) ? EXIT_SUCCESS
                                                                        : EXIT_FAILURE;
}
