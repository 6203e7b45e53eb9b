/* One table declares each flag; the parser, the defaults and --help all read it. */
#include "flags.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "handler.h"
#include "stage.h"
#include "stamp.h"

struct unit {
    const char *name;
    double factor;
};

struct kind {
    const char *placeholder, *example;
    struct unit units[5]; /* none for text */
};

static const struct kind number = {"N", "500, 20k or 1M", {{"", 1}, {"k", 1e3}, {"M", 1e6}}};
static const struct kind size = {
    "SIZE", "100, 16KiB or 1MiB", {{"", 1}, {"KiB", 1 << 10}, {"MiB", 1 << 20}}};
static const struct kind span = {
    "TIME", "2s, 10ms or 50us", {{"", SECOND}, {"s", SECOND}, {"ms", 1e6}, {"us", 1e3}}};
static const struct kind list = {.placeholder = "LIST"}, text = {.placeholder = "TEXT"},
                         file = {.placeholder = "FILE"};

#define FIELD(name) offsetof(struct plan, name)
#define DAY         (86400 * SECOND)

#define FOR_PROGRAMS (FOR_MODES | FOR_ADVISE) /* the commands that model the user's program */
#define FOR_ALL      (FOR_PROGRAMS | FOR_ISOLATION | FOR_POOLS | FOR_RUN)
#define FOR_HANDLERS (FOR_PROGRAMS | FOR_POOLS | FOR_SLOW_LISTENER)

static const struct flag {
    const char *name;
    unsigned readers;        /* with none of these running, the flag is refused */
    const struct kind *kind; /* NULL for a switch */
    size_t offset;
    const char *initial;
    int64_t least, most;
    const char *help;
    const char *heading; /* of the group that this flag opens */
} flags[] = {
    {"duration", FOR_ALL, &span, FIELD(duration), "300ms", MILLISECOND, DAY, "length of one trial",
     "For all commands"},
    {"warm-up", FOR_ALL, &span, FIELD(warm_up), "100ms", 0, DAY, "length of the trial before them",
     NULL},
    {"repeats", FOR_ALL, &number, FIELD(repeats), "3", 1, MOST_REPEATS,
     "trials for each figure; advise takes 5", NULL},
    {"size", FOR_ALL, &size, FIELD(size), "100", sizeof(struct stamp), 1 << 30, "bytes in a body",
     NULL},
    {"window", (FOR_ALL & ~FOR_ISOLATION) | FOR_BUSY_NEIGHBOUR, &number, FIELD(window), "5000", 1,
     100000000, "most messages in flight", NULL},
    {"rate", FOR_ALL, &number, FIELD(rate), "10k", 0, 100000000,
     "messages a second for the latency trials; 0 skips them", NULL},
    {"latency-only", FOR_ALL & ~FOR_ADVISE, NULL, FIELD(latency_only), NULL, 0, 0,
     "skip the trials that run flat out", NULL},
    {"patience", FOR_ALL, &span, FIELD(patience), "30s", MILLISECOND, DAY,
     "silence after which messages count as lost", NULL},
    {"json", FOR_ALL, NULL, FIELD(json), NULL, 0, 0, "print JSON instead of tables", NULL},
    {"html", FOR_ALL, &file, FIELD(html), NULL, 0, 0, "also write a report with charts", NULL},

    {"mode", FOR_ALL & ~FOR_RUN, &list, FIELD(modes), NULL, 0, 0,
     "only these modes, such as vm-straight,stomp-inline", "For all but run"},
    {"handler-cost", FOR_HANDLERS, &span, FIELD(handler_cost), NULL, 0, 10 * SECOND,
     "time that a handler takes (0; 10ms for isolation and pools)", NULL},
    {"compute", FOR_HANDLERS, NULL, FIELD(handler_computes), NULL, 0, 0,
     "spend that time on the CPU, not asleep", NULL},

    {"shape", FOR_PROGRAMS, &list, FIELD(shapes), NULL, 0, 0,
     "all, or of bytes,topic,pipeline,properties,two-senders,selector,receive,request",
     "For modes and advise"},
    {"persistent", FOR_PROGRAMS | FOR_RUN, NULL, FIELD(persistent), NULL, 0, 0,
     "send persistently, each confirmed; also for run", NULL},
    {"slow-every", FOR_PROGRAMS, &number, FIELD(slow_every), NULL, 1, 100000000,
     "one call of the handler in this many is slow", NULL},
    {"slow-cost", FOR_PROGRAMS, &span, FIELD(slow_cost), "10ms", MICROSECOND, 10 * SECOND,
     "time that a slow call takes", NULL},
    {"listener", FOR_PROGRAMS, &file, FIELD(listener_path), NULL, 0, 0,
     "a shared object with your own listener, as the handler", NULL},
    {"function", FOR_PROGRAMS, &text, FIELD(listener_name), "on_message", 0, 0,
     "that listener's name", NULL},

    {"latency-bound", FOR_ADVISE, &span, FIELD(latency_bound), NULL, MICROSECOND, DAY,
     "the most that the 99th percentile may be, at --rate", "For advise"},
    {"remote", FOR_ADVISE, NULL, FIELD(remote), NULL, 0, 0,
     "the program reaches its broker over STOMP, not vm://", NULL},

    {"count", FOR_MODES, &number, FIELD(count), NULL, 1, INT64_C(1) << 40,
     "one trial of exactly this many messages, for a profiler", "For modes"},

    {"beside", FOR_ISOLATION, &list, FIELD(beside), NULL, 0, 0,
     "only these of slow-listener,stuck-listener,stalled-socket,busy-neighbour,slow-session",
     "For isolation"},

    {"pool-sizes", FOR_POOLS, &list, FIELD(pool_sizes), "1,2,4,8,16,32", 0, 0,
     "handler threads to try", "For pools"},

    {"producers", FOR_RUN, &number, FIELD(producers), "1", 1, 10000, "sending connections",
     "For run"},
    {"consumers", FOR_RUN, &number, FIELD(consumers), "1", 1, 10000, "receiving connections", NULL},
    {"destinations", FOR_RUN, &number, FIELD(destinations), "1", 1, 100000,
     "destinations, shared out among both", NULL},
    {"library", FOR_RUN, NULL, FIELD(library), NULL, 0, 0,
     "use the C client, with mr_send_async if persistent", NULL},
    {"topic", FOR_RUN, NULL, FIELD(topic), NULL, 0, 0, "use topics, not queues", NULL},
    {"headers", FOR_RUN, &number, FIELD(headers), "0", 0, 1000,
     "headers of the sender's own on each message", NULL},
    {"ack", FOR_RUN, &text, FIELD(ack), "auto", 0, 0, "auto, client or client-individual", NULL},
    {"dispatch-async", FOR_RUN, &text, FIELD(dispatch_async), NULL, 0, 0,
     "subscribe with dispatchAsync true, false or auto", NULL},
    {"inline", FOR_RUN, NULL, FIELD(dispatch_inline), NULL, 0, 0,
     "the same as --dispatch-async false", NULL},
    {"prefetch", FOR_RUN, &number, FIELD(prefetch), NULL, 1, INT32_MAX,
     "replaces the broker's default", NULL},
    {"neighbour", FOR_RUN, &number, FIELD(neighbour), NULL, 1, 10000,
     "meanwhile, keep a topic with this many subscribers busy", NULL},
    {"name", FOR_RUN, &text, FIELD(name), NULL, 0, 0,
     "start of the destinations' names (bench.PID)", NULL},
    {"virtual-host", FOR_RUN, &text, FIELD(virtual_host), "/", 0, 0, "STOMP's host header", NULL},
    {"ca-file", FOR_RUN, &file, FIELD(ca_file), NULL, 0, 0,
     "authority to trust instead of the system's", NULL},
};

_Static_assert(COUNT_OF(flags) <= 64, "plan.given has a bit for each flag");

/* Pairs of flags of which the first would leave the second with no effect. */
static const char *const rivals[][2] = {
    {"count", "duration"},         {"count", "warm-up"},         {"count", "repeats"},
    {"count", "latency-only"},     {"listener", "handler-cost"}, {"listener", "slow-every"},
    {"listener", "compute"},       {"inline", "dispatch-async"}, {"mode", "remote"},
    {"library", "producers"},      {"library", "consumers"},     {"library", "destinations"},
    {"library", "topic"},          {"library", "headers"},       {"library", "ack"},
    {"library", "dispatch-async"}, {"library", "inline"},        {"library", "prefetch"},
    {"library", "virtual-host"},   {"library", "ca-file"},
};

static bool read_quantity(const struct flag *flag, const char *value, int64_t *out)
{
    char *unit_name;
    double amount = strtod(value, &unit_name);
    for (const struct unit *unit = flag->kind->units; unit_name > value && unit->name; unit++) {
        if (strcmp(unit->name, unit_name) != 0)
            continue;
        amount *= unit->factor;
        if (amount >= (double)flag->least && amount <= (double)flag->most) {
            *out = llround(amount);
            return true;
        }
        double scale = flag->kind->units[0].factor;
        return mr_bench_fail("--%s must be from %.10g to %.10g%s", flag->name,
                             (double)flag->least / scale, (double)flag->most / scale,
                             flag->kind == &span ? " seconds" : "");
    }
    return mr_bench_fail("--%s takes a value like %s, not '%s'", flag->name, flag->kind->example,
                         value);
}

static bool set_flag(const struct flag *flag, const char *value, struct plan *plan)
{
    void *field = (char *)plan + flag->offset;
    if (!flag->kind)
        *(bool *)field = true;
    else if (flag->kind->example)
        return read_quantity(flag, value, field);
    else
        *(const char **)field = value;
    return true;
}

static bool check_plan(const struct plan *plan)
{
    if (strcmp(plan->ack, "auto") != 0 && strcmp(plan->ack, "client") != 0 &&
        strcmp(plan->ack, "client-individual") != 0)
        return mr_bench_fail("--ack must be auto, client or client-individual");
    if (plan->dispatch_async && !mr_bench_listed("true,false,auto", plan->dispatch_async))
        return mr_bench_fail("--dispatch-async must be true, false or auto");
    if (plan->latency_only && plan->rate == 0)
        return mr_bench_fail("--latency-only needs a --rate above 0");
    if (plan->name && strpbrk(plan->name, " \t\r\n:\\,*>?"))
        return mr_bench_fail("--name cannot hold a space or any of : \\ , * > ?");
    return !strpbrk(plan->virtual_host, "\r\n") ||
           mr_bench_fail("--virtual-host cannot hold a line end");
}

enum flags_outcome mr_bench_read_flags(int argc, char **argv, struct plan *plan)
{
    struct option options[COUNT_OF(flags) + 3] = {
        [COUNT_OF(flags)] = {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}};

    *plan = (struct plan){0};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        options[i] = (struct option){flags[i].name, flags[i].kind ? required_argument : no_argument,
                                     NULL, 0};
        if (flags[i].initial)
            set_flag(&flags[i], flags[i].initial, plan);
    }
    for (int index, letter; (letter = getopt_long(argc, argv, "hV", options, &index)) != -1;) {
        if (letter == 'h' || letter == 'V')
            return letter == 'h' ? FLAGS_HELP : FLAGS_VERSION;
        if (letter != 0 || !set_flag(&flags[index], optarg, plan))
            return FLAGS_BAD;
        plan->given |= UINT64_C(1) << index;
    }
    return check_plan(plan) ? FLAGS_READ : FLAGS_BAD;
}

bool mr_bench_flag_given(const struct plan *plan, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (strcmp(flags[i].name, name) == 0)
            return plan->given >> i & 1;
    }
    return false;
}

static bool check_readers(const struct plan *plan, unsigned readers)
{
    static const char *const names[] = {"modes",
                                        "isolation",
                                        "pools",
                                        "run",
                                        "advise",
                                        "isolation beside slow-listener or slow-session",
                                        "isolation beside busy-neighbour"};
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (!mr_bench_flag_given(plan, flag->name) || (flag->readers & readers))
            continue;
        char takers[160] = "";
        for (size_t i = 0, used = 0; i < COUNT_OF(names); i++) {
            if (flag->readers >> i & 1)
                used += (size_t)snprintf(takers + used, sizeof takers - used, "%s%s",
                                         used ? ", " : "", names[i]);
        }
        return mr_bench_fail("--%s would have no effect here; it is for %s", flag->name, takers);
    }
    return true;
}

static bool check_combinations(const struct plan *plan, unsigned readers)
{
    for (size_t i = 0; i < COUNT_OF(rivals); i++) {
        if (mr_bench_flag_given(plan, rivals[i][0]) && mr_bench_flag_given(plan, rivals[i][1]))
            return mr_bench_fail("--%s cannot go with --%s", rivals[i][1], rivals[i][0]);
    }
    if (plan->latency_only && readers & FOR_ADVISE)
        return mr_bench_fail("--latency-only cannot go with advise");
    if (plan->count && readers != FOR_MODES)
        return mr_bench_fail("--count is for modes alone");
    if (plan->count && plan->rate > 0 && mr_bench_flag_given(plan, "rate"))
        return mr_bench_fail("--rate cannot go with --count");
    if (mr_bench_flag_given(plan, "function") && !plan->listener_path)
        return mr_bench_fail("--function needs --listener");
    if (mr_bench_flag_given(plan, "slow-cost") && !plan->slow_every && !(readers & FOR_ADVISE))
        return mr_bench_fail("--slow-cost needs --slow-every");
    if (plan->handler_computes && !plan->handler_cost && !plan->slow_every &&
        !(readers & (FOR_POOLS | FOR_SLOW_LISTENER)))
        return mr_bench_fail("--compute needs --handler-cost or --slow-every");
    if (plan->shapes && strcmp(plan->shapes, "request") == 0 &&
        readers == (readers & FOR_PROGRAMS) && plan->window > 1 &&
        mr_bench_flag_given(plan, "window"))
        return mr_bench_fail("--window would have no effect here: a request waits for its reply");
    return true;
}

/* A trial that meets no slow call would report a handler that is always quick. */
static bool fit_slow_calls(struct plan *plan)
{
    if (plan->count)
        return plan->count >= plan->slow_every ||
               mr_bench_fail("--count must be at least --slow-every");

    int64_t shortest = mr_bench_shortest_trial(plan, plan->rate);
    if (!mr_bench_flag_given(plan, "duration") && shortest <= 5 * SECOND)
        plan->duration = larger(plan->duration, shortest);
    return plan->duration >= shortest ||
           mr_bench_fail("a trial needs a --duration of %gs to meet the slow calls of --slow-every",
                         (double)shortest / SECOND);
}

bool mr_bench_check_flags(struct plan *plan, unsigned commands)
{
    /* A misspelt --beside is the likelier mistake, so it is left for isolation to report. */
    const char *beside = mr_bench_knows_troubles(plan->beside) ? plan->beside : NULL;
    unsigned readers = commands;
    if (commands & FOR_ISOLATION &&
        (mr_bench_listed(beside, "slow-listener") || mr_bench_listed(beside, "slow-session")))
        readers |= FOR_SLOW_LISTENER;
    if (commands & FOR_ISOLATION && mr_bench_listed(beside, "busy-neighbour"))
        readers |= FOR_BUSY_NEIGHBOUR;
    if (!check_readers(plan, readers) || !check_combinations(plan, readers) ||
        !fit_slow_calls(plan))
        return false;

    if (commands & FOR_ADVISE && !mr_bench_flag_given(plan, "repeats"))
        plan->repeats = 5; /* three trials of one mode too often lie all above three more of it */
    if (commands & FOR_ADVISE && (plan->repeats < 2 || plan->rate == 0))
        return mr_bench_fail(
            "advise needs a --rate above 0, and --repeats of 2 or more to see the noise");
    if (plan->dispatch_inline)
        plan->dispatch_async = "false";
    if (plan->count) {
        plan->duration = plan->warm_up = plan->rate = 0;
        plan->repeats = 1;
    }
    return true;
}

struct plan mr_bench_plan_for(const struct plan *plan, enum reader command)
{
    struct plan own = *plan;
    if (!(command & FOR_PROGRAMS)) {
        own.slow_every = 0;
        own.listener = NULL;
        if (!mr_bench_flag_given(plan, "handler-cost"))
            own.handler_cost = 10 * MILLISECOND;
    }
    /* The default rate is far above what handlers of the default cost can take. */
    if (command == FOR_POOLS && !mr_bench_flag_given(plan, "rate") && !plan->latency_only)
        own.rate = 0;
    return own;
}

void mr_bench_describe_flags(FILE *out)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (flag->heading)
            fprintf(out, "\n%s:\n", flag->heading);
        int used = fprintf(out, "  --%s %s", flag->name, flag->kind ? flag->kind->placeholder : "");
        fprintf(out, "%*s%s", 24 - used, "", flag->help);
        if (flag->initial)
            fprintf(out, " (%s)", flag->initial);
        fputc('\n', out);
    }
}
