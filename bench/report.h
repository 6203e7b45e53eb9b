/* Results as tables of figures, which the text, JSON and HTML writers all read. */
#ifndef MR_BENCH_REPORT_H
#define MR_BENCH_REPORT_H

#include <math.h>
#include <stdio.h>

#include "bench.h"

enum metric {
    METRIC_RATE,
    METRIC_SHARE,
    METRIC_SPEED_UP,
    METRIC_OF_ZEROMQ,
    METRIC_OF_DEFAULTS,
    METRIC_P50,
    METRIC_P99,
    METRIC_P999,
    METRIC_LONGEST_SEND,
    METRIC_CPU,
    METRIC_SWITCHES,
    METRIC_THREADS,
    METRICS
};

#define METRIC_BIT(metric) (1u << (metric))
#define LATENCY_METRICS    (METRIC_BIT(METRIC_P50) | METRIC_BIT(METRIC_P99) | METRIC_BIT(METRIC_P999))
#define COST_METRICS       (METRIC_BIT(METRIC_CPU) | METRIC_BIT(METRIC_SWITCHES))

struct metric_info {
    const char *key, *heading, *title;
    bool is_time; /* in microseconds */
};

extern const struct metric_info mr_bench_metrics[METRICS];

/* Over the repeats of one case. */
struct figure {
    double median, least, most;
};

enum {
    MOST_ROWS = 256,
    MOST_TABLES = 4,
    CELL_SIZE = 96
};

struct row {
    char name[CELL_SIZE], detail[CELL_SIZE];
    unsigned measured; /* METRIC_BITs: the figures that are set */
    struct figure figures[METRICS];
};

struct table {
    const char *key, *title, *explanation;
    const char *name_heading, *detail_heading;
    unsigned charted; /* METRIC_BITs */
    size_t row_count;
    struct row rows[MOST_ROWS];
};

struct report {
    char conditions[512];
    size_t table_count;
    struct table tables[MOST_TABLES];
};

struct row *mr_bench_add_row(struct table *table, const char *name, const char *detail);

/* Sets `metric` to the row's rate over the baseline's, times `scale`. */
void mr_bench_compare(struct row *row, const struct row *baseline, enum metric metric,
                      double scale);

/* The metrics that some row has. */
unsigned mr_bench_columns(const struct table *table);

/* Writes a figure for people, such as "1.42 M +-3%" or "38.0 us"; "-" if it is not set. */
void mr_bench_format(const struct row *row, enum metric metric, char cell[CELL_SIZE]);

void mr_bench_write_table(const struct table *table, FILE *out);
bool mr_bench_write_json(const struct report *report, FILE *out);
bool mr_bench_write_html(const struct report *report, const char *path);

#endif
