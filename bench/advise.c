/*
 * `advise`: measures one described program in each mode of its route, and names the mode to use.
 * The modes take turns, one trial at a time, so that a change in the machine's speed meets them all
 * alike and shows as noise, not as a difference.
 */
#include "advice.h"
#include "commands.h"
#include "flags.h"
#include "handler.h"
#include "shape.h"

static bool choose_contestants(const struct plan *plan, const struct shape *shape,
                               struct contest *contest)
{
    const struct mode *modes[MOST_MODES];
    size_t count = mr_bench_choose_modes(plan->modes, mr_bench_uses_client, "advise", modes);
    if (count == 0)
        return false;
    enum route route = plan->remote ? ROUTE_CLIENT : modes[0]->route;

    contest->modes[contest->count++] = mr_bench_default_mode(route);
    for (size_t i = 0; i < count; i++) {
        const char *obstacle = modes[i]->route == route
                                   ? mr_bench_obstacle(shape, modes[i], plan)
                                   : "advise compares either vm-* modes or client-* modes";
        if (obstacle && plan->modes)
            return mr_bench_fail("%s cannot take part: %s", modes[i]->name, obstacle);
        if (!obstacle && modes[i] != contest->modes[0])
            contest->modes[contest->count++] = modes[i];
    }
    return true;
}

/* Sets two metrics of each row, from trials that are all flat out or all at the rate. */
static bool run_rounds(const struct contest *contest, const struct shape *shape,
                       const struct plan *plan, int64_t rate, const enum metric metrics[2],
                       struct table *table)
{
    double samples[MOST_MODES][2][MOST_REPEATS];
    unsigned wanted = METRIC_BIT(metrics[0]) | METRIC_BIT(metrics[1]);
    struct plan once = *plan;
    once.repeats = 1;
    once.duration = larger(plan->duration, mr_bench_shortest_trial(plan, rate));
    once.rate = rate;
    once.latency_only = rate > 0;

    for (int64_t round = 0; round < plan->repeats; round++) {
        for (size_t i = 0; i < contest->count; i++) {
            struct row trial = table->rows[i];
            if (!mr_bench_measure_shape(shape, contest->modes[i], &once, wanted, wanted, &trial))
                return false;
            for (int j = 0; j < 2; j++)
                samples[i][j][round] = trial.figures[metrics[j]].median;
        }
    }
    for (size_t i = 0; i < contest->count; i++) {
        for (int j = 0; j < 2; j++)
            table->rows[i].figures[metrics[j]] =
                mr_bench_figure_of(samples[i][j], (size_t)plan->repeats);
        table->rows[i].measured |= wanted;
    }
    return true;
}

/* Without --rate, latency is taken at a rate that every mode can carry with room to spare. */
static int64_t rate_to_offer(const struct plan *plan, const struct table *table, int deliveries)
{
    int64_t rate = plan->rate;
    for (size_t i = 0; i < table->row_count && !mr_bench_flag_given(plan, "rate"); i++)
        rate =
            smaller(rate, (int64_t)(table->rows[i].figures[METRIC_RATE].median / deliveries / 2));
    return larger(rate, 1);
}

static bool measure_harm(const struct mode *mode, const struct plan *plan, int64_t rate,
                         struct row *row, struct table *table)
{
    struct plan trouble = *plan;
    trouble.handler_cost = plan->slow_cost;
    trouble.rate = rate;
    trouble.latency_only = true;

    struct row beside = *row;
    if (!mr_bench_measure_slow_session(mode, &trouble, &beside))
        return false;
    row->figures[METRIC_HARM] = beside.figures[METRIC_P99];
    row->measured |= METRIC_BIT(METRIC_HARM);
    mr_bench_add_point(table, mode, row, &beside);
    return true;
}

bool mr_bench_advise(const struct plan *plan, struct table *table)
{
    table->title = "Advice: which mode to use";
    table->explanation =
        "The program that the flags describe, in each mode. Harm is the p99 of a healthy consumer "
        "that\nshares its queue and connection with one slow listener. The advice is the fastest "
        "mode that\nmeets "
        "the bound, or a safer one that is within the noise of it.";
    table->name_heading = "mode";
    table->detail_heading = "hops";
    table->charted = METRIC_BIT(METRIC_RATE) | METRIC_BIT(METRIC_P99);

    const struct shape *shapes[MOST_SHAPES];
    size_t shape_count = mr_bench_choose_shapes(plan->shapes, shapes);
    if (shape_count != 1)
        return shape_count > 0 && mr_bench_fail("advise takes one --shape");
    struct contest contest = {.slow_cost = plan->slow_cost};
    if (!choose_contestants(plan, shapes[0], &contest))
        return false;
    for (size_t i = 0; i < contest.count; i++)
        mr_bench_add_row(table, contest.modes[i]->name, contest.modes[i]->description);

    static const enum metric flat_out[] = {METRIC_RATE, METRIC_CPU},
                             at_rate[] = {METRIC_P50, METRIC_P99};
    int deliveries = 1 + shapes[0]->forwarders;
    if (!run_rounds(&contest, shapes[0], plan, 0, flat_out, table))
        return false;
    contest.offered = rate_to_offer(plan, table, deliveries);
    contest.need = (struct need){(double)contest.offered * deliveries,
                                 (double)plan->latency_bound / MICROSECOND};
    if (!run_rounds(&contest, shapes[0], plan, contest.offered, at_rate, table))
        return false;

    for (size_t i = 0; i < contest.count; i++) {
        struct row *row = &table->rows[i];
        if (!measure_harm(contest.modes[i], plan, contest.offered, row, table))
            return false;
        mr_bench_compare(row, table->rows, METRIC_OF_DEFAULTS, 1);
        contest.candidates[i] =
            (struct candidate){row->figures[METRIC_RATE], row->figures[METRIC_P99],
                               (int)mr_bench_exposure(contest.modes[i])};
    }
    mr_bench_write_advice(&contest, table);
    return true;
}
