/* `pools`: one session whose handlers run on a pool, at each size of that pool. */
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "handler.h"
#include "stage.h"

enum {
    MOST_THREADS = 4096
};

static bool measure_size(const struct mode *mode, const struct plan *plan, int64_t threads,
                         struct row *row)
{
    struct stage stage;
    if (!mr_bench_stage_open(&stage, mode->route != ROUTE_VM, false))
        return false;

    char uri[URI_SIZE];
    mr_bench_stage_uri(&stage, mode->route, mode->hops, uri);
    struct client_setup setup = {.uri = uri,
                                 .destination = "/queue/jobs",
                                 .work = WORK_HANDLER,
                                 .handler_threads = threads,
                                 .window = mr_bench_handler_window(plan, threads)};
    struct load *load = mr_bench_client_load(plan, &setup);
    unsigned wanted = METRIC_BIT(METRIC_RATE) | COST_METRICS | METRIC_BIT(METRIC_THREADS);
    bool ok = load && mr_bench_measure_both(load, plan, wanted, LATENCY_METRICS, row);
    ok = load && load->close(load) && ok;
    mr_bench_stage_close(&stage);
    return ok;
}

static bool measure_mode(const struct mode *mode, const struct plan *plan, struct table *table)
{
    const struct row *first = &table->rows[table->row_count];
    for (const char *at = plan->pool_sizes;;) {
        char *end, detail[CELL_SIZE];
        int64_t threads = strtoll(at, &end, 10);
        if (threads < 1 || threads > MOST_THREADS || (*end && *end != ','))
            return mr_bench_fail("--pool-sizes takes numbers from 1 to %d, such as 1,4,16",
                                 MOST_THREADS);

        snprintf(detail, sizeof detail, "%" PRId64 " x %g ms %s", threads,
                 (double)plan->handler_cost / MILLISECOND,
                 plan->handler_computes ? "computing" : "asleep");
        struct row *row = mr_bench_add_row(table, mode->name, detail);
        if (!row || !measure_size(mode, plan, threads, row))
            return false;
        mr_bench_compare(row, first, METRIC_SPEED_UP, 1);
        if (!*end)
            return true;
        at = end + 1;
    }
}

bool mr_bench_pools(const struct plan *plan, struct table *table)
{
    table->title = "Pools: what more handler threads gain";
    table->explanation = "One session runs its handlers on a pool. They overlap, so each message "
                         "is checked to arrive once,\nbut not in order.";
    table->name_heading = "mode";
    table->detail_heading = "handlers";
    table->charted = METRIC_BIT(METRIC_RATE) | METRIC_BIT(METRIC_CPU);
    return mr_bench_each_mode(plan->modes ? plan->modes : "vm-isolated", mr_bench_uses_client,
                              measure_mode, plan, table);
}
