/* `modes`: each chosen shape of program in each thread mode, and with --shape, beside ZeroMQ. */
#include "commands.h"
#include "shape.h"

struct selection {
    const struct mode *modes[MOST_MODES];
    const struct shape *shapes[MOST_SHAPES];
    size_t mode_count, shape_count;
    bool zeromq;
};

/* Cases that cannot run are left out, but a shape or a mode that was named must have one. */
static bool check_selection(const struct selection *selection, const struct plan *plan)
{
    size_t by_mode[MOST_MODES] = {0}, by_shape[MOST_SHAPES] = {0};
    for (size_t i = 0; i < selection->shape_count; i++) {
        for (size_t j = 0; j < selection->mode_count; j++) {
            bool runs = !mr_bench_obstacle(selection->shapes[i], selection->modes[j], plan);
            by_shape[i] += runs;
            by_mode[j] += runs;
        }
    }
    for (size_t i = 0; i < selection->shape_count; i++) {
        for (size_t j = 0; j < selection->mode_count; j++) {
            const struct shape *shape = selection->shapes[i];
            const struct mode *mode = selection->modes[j];
            if ((by_shape[i] == 0 && plan->shapes && mr_bench_listed(plan->shapes, shape->name)) ||
                (by_mode[j] == 0 && plan->modes))
                return mr_bench_fail("%s cannot run the shape %s: %s", mode->name, shape->name,
                                     mr_bench_obstacle(shape, mode, plan));
        }
    }
    return true;
}

static bool measure_zeromq(const struct plan *plan, struct table *table, size_t first_row)
{
    struct row *row = mr_bench_add_row(table, "zeromq", "inproc");
    struct load *load = row ? mr_bench_zeromq_load(plan) : NULL;
    if (!load)
        return false;
    bool ok = mr_bench_measure(load, plan, 0, METRIC_BIT(METRIC_RATE) | COST_METRICS, row);
    for (struct row *other = &table->rows[first_row]; ok && other < row; other++)
        mr_bench_compare(other, row, METRIC_OF_ZEROMQ, 1);
    return load->close(load) && ok;
}

static bool measure_shape(const struct shape *shape, const struct selection *selection,
                          const struct plan *plan, struct table *table)
{
    size_t first_row = table->row_count;
    const struct row *defaults[ROUTES] = {0};
    unsigned flat_out = METRIC_BIT(METRIC_RATE) | COST_METRICS | METRIC_BIT(METRIC_THREADS);

    for (size_t i = 0; i < selection->mode_count; i++) {
        const struct mode *mode = selection->modes[i];
        if (mr_bench_obstacle(shape, mode, plan))
            continue;
        struct row *row =
            mr_bench_add_row(table, mode->name, plan->shapes ? shape->name : mode->description);
        if (!row || !mr_bench_measure_shape(shape, mode, plan, flat_out, LATENCY_METRICS, row))
            return false;
        if (mode == mr_bench_default_mode(mode->route))
            defaults[mode->route] = row;
        if (plan->shapes && defaults[mode->route])
            mr_bench_compare(row, defaults[mode->route], METRIC_OF_DEFAULTS, 1);
    }
    return !selection->zeromq || table->row_count == first_row ||
           measure_zeromq(plan, table, first_row);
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
    if (plan->shapes) {
        table->explanation =
            "Rates count deliveries, of which a pipeline makes three a message, or round trips. "
            "Each shape is\nheld against its route's default mode, and against ZeroMQ moving plain "
            "bytes just after it. CPU\ntime is that of the broker and all clients together.";
        table->detail_heading = "shape";
    }

    struct selection selection = {.zeromq = plan->shapes && !plan->count && !plan->latency_only};
    selection.mode_count = mr_bench_choose_modes(plan->modes, NULL, table->key, selection.modes);
    selection.shape_count = mr_bench_choose_shapes(plan->shapes, selection.shapes);
    if (!selection.mode_count || !selection.shape_count || !check_selection(&selection, plan))
        return false;
    if (selection.zeromq && !mr_bench_has_zeromq()) {
        mr_bench_fail("libzmq.so.5 is not installed, so there is no ratio to ZeroMQ");
        selection.zeromq = false;
    }

    for (size_t i = 0; i < selection.shape_count; i++) {
        if (!measure_shape(selection.shapes[i], &selection, plan, table))
            return false;
    }
    return true;
}
