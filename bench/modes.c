/* `modes`: one producer and one consumer on a queue, in each thread mode. */
#include "commands.h"
#include "stage.h"

static bool measure_mode(const struct mode *mode, const struct plan *plan, struct table *table)
{
    struct stage stage;
    struct row *row = mr_bench_add_row(table, mode->name, mode->description);
    if (!row || !mr_bench_stage_open(&stage, mode->route != ROUTE_VM))
        return false;

    char uri[URI_SIZE];
    mr_bench_stage_uri(&stage, mode->route, mode->hops, uri);
    struct client_setup client = {.uri = uri, .queue = "/queue/bench", .window = plan->window};
    struct plan sockets = {.uri = stage.address,
                           .name = "bench",
                           .virtual_host = "bench",
                           .ack = "auto",
                           .producers = 1,
                           .consumers = 1,
                           .destinations = 1,
                           .dispatch_inline = !(mode->hops & HOP_POOL),
                           .size = plan->size,
                           .window = plan->window,
                           .patience = plan->patience};
    struct load *load = mr_bench_uses_client(mode) ? mr_bench_client_load(plan, &client)
                                                   : mr_bench_socket_load(&sockets);

    unsigned flat_out = METRIC_BIT(METRIC_RATE) | COST_METRICS | METRIC_BIT(METRIC_THREADS);
    bool ok = load && mr_bench_measure_both(load, plan, flat_out, LATENCY_METRICS, row);
    ok = load && load->close(load) && ok;
    mr_bench_stage_close(&stage);
    return ok;
}

bool mr_bench_modes(const struct plan *plan, struct table *table)
{
    table->title = "Modes: what each gains";
    table->explanation =
        "One producer and one consumer on a queue. stomp-* is a bare STOMP client, and client-* is "
        "the\nlibrary's over STOMP. Latency is taken at a fixed rate, from when each send was due. "
        "CPU time,\ncontext switches and threads are those of the broker and both clients "
        "together.";
    table->name_heading = "mode";
    table->detail_heading = "hops";
    table->charted = METRIC_BIT(METRIC_RATE) | METRIC_BIT(METRIC_P50) | METRIC_BIT(METRIC_P99) |
                     METRIC_BIT(METRIC_CPU);
    return mr_bench_each_mode(plan->modes, NULL, measure_mode, plan, table);
}
