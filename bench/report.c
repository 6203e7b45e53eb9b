/* The tables themselves, and their two plain forms: text for people and JSON for scripts. */
#include "report.h"

#include <jansson.h>
#include <string.h>

const struct metric_info mr_bench_metrics[METRICS] = {
    [METRIC_RATE] = {"rate", "messages/s", "Messages delivered a second", false},
    [METRIC_SHARE] = {"percentOfAlone", "of alone", "Rate, against the same mode alone", false},
    [METRIC_SPEED_UP] = {"speedUp", "speed-up", "Rate, against the first size", false},
    [METRIC_OF_ZEROMQ] = {"timesZeromq", "x ZeroMQ", "Rate, against ZeroMQ inproc", false},
    [METRIC_OF_DEFAULTS] = {"timesDefaults", "x defaults", "Rate, against the default mode", false},
    [METRIC_P50] = {"p50Micros", "p50", "Median latency", true},
    [METRIC_P99] = {"p99Micros", "p99", "Latency, 99th percentile", true},
    [METRIC_P999] = {"p999Micros", "p99.9", "Latency, 99.9th percentile", true},
    [METRIC_HARM] = {"harmMicros", "harm", "A healthy consumer's p99 beside a slow listener", true},
    [METRIC_LONGEST_SEND] = {"longestSendMicros", "longest send", "The producer's longest send",
                             true},
    [METRIC_CPU] = {"cpuMicrosPerMessage", "CPU/msg", "CPU time a message", true},
    [METRIC_SWITCHES] = {"switchesPerMessage", "switches/msg", "Context switches a message", false},
    [METRIC_THREADS] = {"threads", "threads", "Threads", false},
};

const struct advice_part_info mr_bench_advice_parts[ADVICE_PARTS] = {
    [ADVICE_URI] = {"uri", "Use"},       [ADVICE_LATENCY] = {"latency", "Latency"},
    [ADVICE_GAINS] = {"gains", "Gains"}, [ADVICE_RISKS] = {"risks", "Risks"},
    [ADVICE_NOISE] = {"noise", "Noise"},
};

struct row *mr_bench_add_row(struct table *table, const char *name, const char *detail)
{
    if (table->row_count == MOST_ROWS) {
        mr_bench_fail("a table holds at most %d rows", MOST_ROWS);
        return NULL;
    }
    struct row *row = &table->rows[table->row_count++];
    snprintf(row->name, sizeof row->name, "%s", name);
    snprintf(row->detail, sizeof row->detail, "%s", detail);
    return row;
}

void mr_bench_add_point(struct table *table, const struct mode *mode, const struct row *alone,
                        const struct row *beside_slow)
{
    if (alone->measured & METRIC_BIT(METRIC_RATE) && beside_slow->measured & METRIC_BIT(METRIC_P99))
        table->points[table->point_count++] =
            (struct point){mode, alone->figures[METRIC_RATE], beside_slow->figures[METRIC_P99]};
}

void mr_bench_compare(struct row *row, const struct row *baseline, enum metric metric, double scale)
{
    if (baseline->figures[METRIC_RATE].median <= 0)
        return;
    const struct figure *rate = &row->figures[METRIC_RATE];
    double factor = scale / baseline->figures[METRIC_RATE].median;
    row->figures[metric] =
        (struct figure){rate->median * factor, rate->least * factor, rate->most * factor};
    row->measured |= METRIC_BIT(metric);
}

unsigned mr_bench_columns(const struct table *table)
{
    unsigned columns = 0;
    for (size_t i = 0; i < table->row_count; i++)
        columns |= table->rows[i].measured;
    return columns;
}

/* Three digits, in the largest of the units, each 1000 times the last, that leaves at least 1. */
static void format_scaled(char cell[CELL_SIZE], double value, const char *const *units)
{
    for (; value >= 999.5 && units[1]; units++)
        value /= 1000;
    snprintf(cell, CELL_SIZE, "%.*f%s", (value < 99.95) + (value < 9.995), value, *units);
}

void mr_bench_format_value(enum metric metric, double value, char cell[CELL_SIZE])
{
    static const char *const times[] = {" ns", " us", " ms", " s", NULL};
    static const char *const counts[] = {"", " k", " M", NULL};
    if (mr_bench_metrics[metric].is_time)
        format_scaled(cell, value * 1000, times);
    else
        format_scaled(cell, value, counts);
}

void mr_bench_format(const struct row *row, enum metric metric, char cell[CELL_SIZE])
{
    const struct figure *figure = &row->figures[metric];

    if (!(row->measured & METRIC_BIT(metric))) {
        snprintf(cell, CELL_SIZE, "-");
    } else if (mr_bench_metrics[metric].is_time) {
        mr_bench_format_value(metric, figure->median, cell);
    } else if (metric == METRIC_RATE) {
        mr_bench_format_value(metric, figure->median, cell);
        size_t used = strlen(cell);
        double spread = figure->most > 0 ? (figure->most - figure->least) / figure->most : 0;
        snprintf(cell + used, CELL_SIZE - used, " (%2.0f%%)", 100 * spread);
    } else if (metric == METRIC_SHARE) {
        snprintf(cell, CELL_SIZE, "%.0f%%", figure->median);
    } else if (metric == METRIC_SPEED_UP) {
        snprintf(cell, CELL_SIZE, "%.1fx", figure->median);
    } else if (metric == METRIC_OF_ZEROMQ || metric == METRIC_OF_DEFAULTS) {
        snprintf(cell, CELL_SIZE, "%.*f", figure->median < 0.1 ? 3 : 2, figure->median);
    } else {
        snprintf(cell, CELL_SIZE, "%.*f", metric == METRIC_THREADS ? 0 : 4, figure->median);
    }
}

enum {
    LABELS = 2 /* the name and the detail come before the figures */
};

/* The text of one cell; a NULL row gives the heading. */
static const char *cell_text(const struct table *table, const struct row *row, int column,
                             char cell[CELL_SIZE])
{
    if (column == 0)
        return row ? row->name : table->name_heading;
    if (column == 1)
        return row ? row->detail : table->detail_heading;
    if (!row)
        return mr_bench_metrics[column - LABELS].heading;
    mr_bench_format(row, column - LABELS, cell);
    return cell;
}

static void write_advice(const struct advice *advice, FILE *out)
{
    const size_t width = 88;
    fputc('\n', out);
    for (int part = 0; part < ADVICE_PARTS; part++) {
        const char *heading = mr_bench_advice_parts[part].heading;
        for (const char *text = advice->parts[part]; *text; heading = "") {
            const char *space = strlen(text) > width ? memrchr(text, ' ', width) : NULL;
            size_t length = space ? (size_t)(space - text) : strlen(text);
            fprintf(out, "%-9s%.*s\n", heading, (int)length, text);
            text += length + (space != NULL);
        }
    }
}

void mr_bench_write_table(const struct table *table, FILE *out)
{
    unsigned shown = mr_bench_columns(table) << LABELS | ((1u << LABELS) - 1);
    int widths[LABELS + METRICS] = {0};
    char cell[CELL_SIZE];

    for (size_t line = 0; line <= table->row_count; line++) {
        const struct row *row = line > 0 ? &table->rows[line - 1] : NULL;
        for (int i = 0; i < LABELS + METRICS; i++)
            widths[i] = (int)larger(widths[i], (int64_t)strlen(cell_text(table, row, i, cell)));
    }
    fprintf(out, "\n%s\n%s\n\n", table->title, table->explanation);
    for (size_t line = 0; line <= table->row_count; line++) {
        const struct row *row = line > 0 ? &table->rows[line - 1] : NULL;
        for (int i = 0; i < LABELS + METRICS; i++) {
            if (shown & 1u << i)
                fprintf(out, "%s%*s", i > 0 ? "  " : "", i < LABELS ? -widths[i] : widths[i],
                        cell_text(table, row, i, cell));
        }
        fputc('\n', out);
    }
    if (table->advice.mode)
        write_advice(&table->advice, out);
    fflush(out);
}

/* Jansson's setters take a NULL on either side as an error, so failures only need adding up. */
static json_t *row_json(const struct row *row, int *errors)
{
    json_t *object = json_pack("{ss ss}", "name", row->name, "detail", row->detail);
    for (int metric = 0; metric < METRICS; metric++) {
        const struct figure *figure = &row->figures[metric];
        if (row->measured & METRIC_BIT(metric))
            *errors |= json_object_set_new(object, mr_bench_metrics[metric].key,
                                           json_pack("{sf sf sf}", "median", figure->median, "min",
                                                     figure->least, "max", figure->most));
    }
    return object;
}

static json_t *advice_json(const struct advice *advice, int *errors)
{
    json_t *object = json_pack("{ss sb sb}", "mode", advice->mode, "meetsBound", advice->meets_need,
                               "withinNoise", advice->within_noise);
    for (int part = 0; part < ADVICE_PARTS; part++)
        *errors |= json_object_set_new(object, mr_bench_advice_parts[part].key,
                                       json_string(advice->parts[part]));
    return object;
}

bool mr_bench_write_json(const struct report *report, FILE *out)
{
    int errors = 0;
    json_t *root = json_pack("{ss}", "conditions", report->conditions);
    for (size_t i = 0; i < report->table_count; i++) {
        const struct table *table = &report->tables[i];
        json_t *rows = json_array();
        for (size_t j = 0; j < table->row_count; j++)
            errors |= json_array_append_new(rows, row_json(&table->rows[j], &errors));
        errors |= json_object_set_new(root, table->key, rows);
        if (table->advice.mode) {
            json_t *advice = advice_json(&table->advice, &errors);
            errors |= json_object_set_new(root, "advice", advice);
        }
    }
    if (!errors)
        errors = json_dumpf(root, out, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(root);
    return (!errors && fputc('\n', out) != EOF) || mr_bench_fail("cannot write the JSON");
}
