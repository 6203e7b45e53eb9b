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
    METRIC_HARM,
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
    MOST_TABLES = 5,
    MOST_MODES = 24,
    ADVICE_SIZE = 640,
    CELL_SIZE = 96
};

struct row {
    char name[CELL_SIZE], detail[CELL_SIZE];
    unsigned measured; /* METRIC_BITs: the figures that are set */
    struct figure figures[METRICS];
};

/* One mode in the chart of speed against harm. */
struct point {
    const struct mode *mode;
    struct figure rate, harm;
};

enum advice_part {
    ADVICE_URI,
    ADVICE_LATENCY,
    ADVICE_GAINS,
    ADVICE_RISKS,
    ADVICE_NOISE,
    ADVICE_PARTS
};

struct advice_part_info {
    const char *key, *heading;
};

extern const struct advice_part_info mr_bench_advice_parts[ADVICE_PARTS];

struct advice {
    const char *mode; /* NULL in a table that has no advice */
    bool meets_need, within_noise;
    char parts[ADVICE_PARTS][ADVICE_SIZE];
};

struct table {
    const char *key, *title, *explanation;
    const char *name_heading, *detail_heading;
    unsigned charted; /* METRIC_BITs */
    size_t row_count;
    struct row rows[MOST_ROWS];
    size_t point_count;
    struct point points[MOST_MODES];
    struct advice advice;
};

struct report {
    char conditions[512];
    size_t table_count;
    struct table tables[MOST_TABLES];
};

struct row *mr_bench_add_row(struct table *table, const char *name, const char *detail);

/* Takes the rate from one row and the p99 from the other. Without both it adds nothing. */
void mr_bench_add_point(struct table *table, const struct mode *mode, const struct row *alone,
                        const struct row *beside_slow);

/* Sets `metric` to the row's rate over the baseline's, times `scale`. */
void mr_bench_compare(struct row *row, const struct row *baseline, enum metric metric,
                      double scale);

/* The metrics that some row has. */
unsigned mr_bench_columns(const struct table *table);

/* Writes a figure for people, such as "1.42 M ( 3%)" or "38.0 us"; "-" if it is not set. */
void mr_bench_format(const struct row *row, enum metric metric, char cell[CELL_SIZE]);

/* Writes a rate or a time alone, such as "1.42 M". */
void mr_bench_format_value(enum metric metric, double value, char cell[CELL_SIZE]);

void mr_bench_write_table(const struct table *table, FILE *out);
bool mr_bench_write_json(const struct report *report, FILE *out);
bool mr_bench_write_html(const struct report *report, const char *path);

/* The table must have a point. */
void mr_bench_write_trade_chart(const struct table *table, FILE *out);

#endif
