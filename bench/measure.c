/* Costs come from the kernel's account of this whole process, so no thread's work is missed. */
#include "measure.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

struct usage {
    double cpu_micros, switches;
};

static struct usage usage_so_far(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (struct usage){1e6 * (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                              (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec),
                          (double)(usage.ru_nvcsw + usage.ru_nivcsw)};
}

/* The folder has a link for each thread, besides the two that every folder has. */
static double thread_count(void)
{
    struct stat folder;
    return stat("/proc/self/task", &folder) == 0 ? (double)folder.st_nlink - 2 : NAN;
}

static bool run_trial(struct load *load, int64_t duration, int64_t count, int64_t rate,
                      double values[METRICS])
{
    struct trial trial = {.duration = duration, .count = count, .rate = rate};

    struct usage before = usage_so_far();
    if (!load->run(load, &trial))
        return false;
    struct usage after = usage_so_far();

    double messages = (double)trial.delivered;
    values[METRIC_RATE] = messages * SECOND / (double)trial.elapsed;
    values[METRIC_P50] = histogram_percentile(&trial.latency, 0.5) / MICROSECOND;
    values[METRIC_P99] = histogram_percentile(&trial.latency, 0.99) / MICROSECOND;
    values[METRIC_P999] = histogram_percentile(&trial.latency, 0.999) / MICROSECOND;
    values[METRIC_LONGEST_SEND] = (double)trial.longest_send / MICROSECOND;
    values[METRIC_CPU] = (after.cpu_micros - before.cpu_micros) / messages;
    values[METRIC_SWITCHES] = (after.switches - before.switches) / messages;
    values[METRIC_THREADS] = thread_count();
    return true;
}

static int compare_values(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

struct figure mr_bench_figure_of(double *values, size_t count)
{
    qsort(values, count, sizeof values[0], compare_values);
    return (struct figure){(values[(count - 1) / 2] + values[count / 2]) / 2, values[0],
                           values[count - 1]};
}

static void summarise(double trials[][METRICS], int64_t repeats, enum metric metric,
                      struct row *row)
{
    double values[MOST_REPEATS];
    size_t count = 0;
    for (int64_t i = 0; i < repeats; i++) {
        if (isfinite(trials[i][metric]))
            values[count++] = trials[i][metric];
    }
    if (count == 0)
        return;

    row->figures[metric] = mr_bench_figure_of(values, count);
    row->measured |= METRIC_BIT(metric);
}

static void show_progress(const struct row *row, int64_t rate, int64_t done, int64_t total)
{
    char text[3 * CELL_SIZE];
    snprintf(text, sizeof text, "[%-10.*s] %s, %s: %s", (int)(10 * done / total), "##########",
             row->name, row->detail, rate > 0 ? "at a fixed rate" : "flat out");
    mr_bench_progress(text);
}

bool mr_bench_measure(struct load *load, const struct plan *plan, int64_t rate, unsigned wanted,
                      struct row *row)
{
    double trials[MOST_REPEATS][METRICS] = {0};

    show_progress(row, rate, 0, 1);
    bool ok = plan->warm_up == 0 || run_trial(load, plan->warm_up, 0, rate, trials[0]);
    for (int64_t i = 0; ok && i < plan->repeats; i++) {
        show_progress(row, rate, i + 1, plan->repeats + 1);
        ok = run_trial(load, plan->duration, plan->count, rate, trials[i]);
    }
    mr_bench_progress(NULL);
    if (!ok)
        return mr_bench_fail("the case that failed: %s, %s", row->name, row->detail);

    for (int metric = 0; metric < METRICS; metric++) {
        if (wanted & METRIC_BIT(metric))
            summarise(trials, plan->repeats, metric, row);
    }
    return true;
}

bool mr_bench_measure_both(struct load *load, const struct plan *plan, unsigned flat_out,
                           unsigned at_rate, struct row *row)
{
    return (plan->latency_only || mr_bench_measure(load, plan, 0, flat_out, row)) &&
           (plan->rate == 0 || mr_bench_measure(load, plan, plan->rate, at_rate, row));
}
