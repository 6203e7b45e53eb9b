/* One table declares each flag; the parser, the defaults and --help all read it. */
#include "flags.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"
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

static const struct flag {
    const char *name;
    const struct kind *kind; /* NULL for a switch */
    size_t offset;
    const char *initial;
    int64_t least, most;
    const char *help;
    const char *heading; /* of the group that this flag opens */
} flags[] = {
    {"duration", &span, FIELD(duration), "300ms", MILLISECOND, DAY, "length of one trial",
     "For all commands"},
    {"warm-up", &span, FIELD(warm_up), "100ms", 0, DAY, "length of the trial before them", NULL},
    {"repeats", &number, FIELD(repeats), "3", 1, MOST_REPEATS, "trials for each figure", NULL},
    {"size", &size, FIELD(size), "100", sizeof(struct stamp), 1 << 30, "bytes in a body", NULL},
    {"window", &number, FIELD(window), "5000", 1, 100000000, "most messages in flight", NULL},
    {"rate", &number, FIELD(rate), "10k", 0, 100000000,
     "messages a second for the latency trials; 0 skips them", NULL},
    {"latency-only", NULL, FIELD(latency_only), NULL, 0, 0, "skip the trials that run flat out",
     NULL},
    {"patience", &span, FIELD(patience), "30s", MILLISECOND, DAY,
     "silence after which messages count as lost", NULL},
    {"json", NULL, FIELD(json), NULL, 0, 0, "print JSON instead of tables", NULL},
    {"html", &file, FIELD(html), NULL, 0, 0, "also write a report with charts", NULL},

    {"mode", &list, FIELD(modes), NULL, 0, 0, "only these modes, such as vm-straight,stomp-inline",
     "For modes, isolation and pools"},
    {"beside", &list, FIELD(beside), NULL, 0, 0,
     "only these of slow-listener,stuck-listener,stalled-socket,busy-neighbour", NULL},
    {"pool-sizes", &list, FIELD(pool_sizes), "1,2,4,8,16,32", 0, 0, "handler threads to try", NULL},
    {"handler-cost", &span, FIELD(handler_cost), "10ms", 0, 10 * SECOND,
     "time that a handler or a slow listener takes", NULL},
    {"compute", NULL, FIELD(handler_computes), NULL, 0, 0, "spend that time on the CPU, not asleep",
     NULL},

    {"producers", &number, FIELD(producers), "1", 1, 10000, "sending connections", "For run"},
    {"consumers", &number, FIELD(consumers), "1", 1, 10000, "receiving connections", NULL},
    {"destinations", &number, FIELD(destinations), "1", 1, 100000,
     "destinations, shared out among both", NULL},
    {"topic", NULL, FIELD(topic), NULL, 0, 0, "use topics, not queues", NULL},
    {"ack", &text, FIELD(ack), "auto", 0, 0, "auto, client or client-individual", NULL},
    {"persistent", NULL, FIELD(persistent), NULL, 0, 0, "send persistently, each with a receipt",
     NULL},
    {"inline", NULL, FIELD(dispatch_inline), NULL, 0, 0, "subscribe with dispatchAsync=false",
     NULL},
    {"prefetch", &number, FIELD(prefetch), NULL, 1, INT32_MAX, "replaces the broker's default",
     NULL},
    {"name", &text, FIELD(name), NULL, 0, 0, "start of the destinations' names (bench.PID)", NULL},
    {"virtual-host", &text, FIELD(virtual_host), "/", 0, 0, "STOMP's host header", NULL},
    {"ca-file", &file, FIELD(ca_file), NULL, 0, 0, "authority to trust instead of the system's",
     NULL},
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
    }
    return check_plan(plan) ? FLAGS_READ : FLAGS_BAD;
}

void mr_bench_describe_flags(FILE *out)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (flag->heading)
            fprintf(out, "\n%s:\n", flag->heading);
        int used = fprintf(out, "  --%s %s", flag->name, flag->kind ? flag->kind->placeholder : "");
        fprintf(out, "%*s%s", 23 - used, "", flag->help);
        if (flag->initial)
            fprintf(out, " (%s)", flag->initial);
        fputc('\n', out);
    }
}
