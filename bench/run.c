/* `run URI`: the socket generator, or the library's client, against a broker that someone else
 * started. */
#include <inttypes.h>
#include <string.h>

#include "commands.h"

enum {
    NEIGHBOUR_WINDOW = 100 /* each of these is a delivery to every subscriber */
};

/* The neighbour is a topic on the same broker, whose subscribers are in the same mode. */
static bool measure_load(struct load *load, const struct plan *plan, struct row *row)
{
    char name[CELL_SIZE];
    snprintf(name, sizeof name, "%.80s.neighbour", plan->name);
    struct plan other = *plan;
    other.name = name;
    other.topic = true;
    other.producers = other.destinations = 1;
    other.consumers = plan->neighbour;
    other.window = NEIGHBOUR_WINDOW;
    struct load *neighbour = plan->neighbour ? mr_bench_socket_load(&other) : NULL;
    if (plan->neighbour && !neighbour)
        return false;

    /* The neighbour's generator is in this process, so the costs would be mostly its own. */
    unsigned flat_out = METRIC_BIT(METRIC_RATE) | LATENCY_METRICS | (neighbour ? 0 : COST_METRICS);
    unsigned at_rate = LATENCY_METRICS | (plan->latency_only ? METRIC_BIT(METRIC_RATE) : 0);
    bool ok = mr_bench_measure_beside(load, neighbour, plan, flat_out, at_rate, row);
    return (!neighbour || neighbour->close(neighbour)) && ok;
}

/* MQTT has only topics, and acknowledges exactly what is persistent. */
static struct plan fit_to_protocol(struct plan plan)
{
    if (strncmp(plan.uri, "mqtt", strlen("mqtt")) == 0) {
        plan.topic = true;
        plan.ack = plan.persistent ? "client-individual" : "auto";
    }
    return plan;
}

bool mr_bench_run(const struct plan *given, struct table *table)
{
    const struct plan fitted = fit_to_protocol(*given), *plan = &fitted;
    table->title = "Run";
    table->explanation =
        "Latency is taken at --rate; with --rate 0 --window 1, back to back. CPU time and "
        "context\nswitches are the generator's own, which has one thread unless it is --library.";
    table->name_heading = "broker";
    table->detail_heading = "work";
    table->charted = METRIC_BIT(METRIC_RATE) | LATENCY_METRICS;

    /* A report gets passed around, so it leaves the login out. */
    char name[CELL_SIZE], detail[CELL_SIZE];
    const char *host = strrchr(plan->uri, '@');
    snprintf(name, sizeof name, "%.*s%s%s", host ? (int)strcspn(plan->uri, ":") : 0, plan->uri,
             host ? "://" : "", host ? host + 1 : plan->uri);
    snprintf(detail, sizeof detail,
             "%" PRId64 " to %" PRId64 " by %" PRId64 " %s%s, ack %s%s%s%s%s", plan->producers,
             plan->consumers, plan->destinations, plan->topic ? "topic" : "queue",
             plan->destinations > 1 ? "s" : "", plan->library ? "by the library" : plan->ack,
             plan->persistent ? ", persistent" : "", plan->dispatch_async ? ", dispatchAsync=" : "",
             plan->dispatch_async ? plan->dispatch_async : "",
             plan->neighbour ? ", busy neighbour" : "");

    struct row *row = mr_bench_add_row(table, name, detail);
    char queue[CELL_SIZE];
    snprintf(queue, sizeof queue, "/queue/%.80s", plan->name);
    struct client_setup setup = {plan->uri, queue, .persistent = plan->persistent,
                                 .pipelined = plan->persistent, .window = plan->window};
    struct load *load = !row            ? NULL
                        : plan->library ? mr_bench_client_load(plan, &setup)
                                        : mr_bench_socket_load(plan);
    if (!load)
        return false;

    bool ok = measure_load(load, plan, row);
    return load->close(load) && ok;
}
