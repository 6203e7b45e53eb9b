/* The report as one page that needs no script and no other file: the bars are plain CSS. */
#include <errno.h>
#include <string.h>

#include "report.h"

static const char page_head[] =
    "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8><title>Millrace benchmark</title>\n"
    "<meta name=viewport content='width=device-width'>\n<style>\n"
    ":root{color-scheme:light dark;--ink:#1c2630;--soft:#5b6875;--line:#dde3e9;--page:#fff;"
    "--bar:#2f7fbf;--time:#d9903b}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e3e9ef;--soft:#97a4b1;--line:#303b46;"
    "--page:#14191f;--bar:#3f8fd0;--time:#c98434}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:76rem;margin:2rem auto;padding:0 1rem;font-variant-numeric:tabular-nums}\n"
    "h2{margin:2.5rem 0 0}p{color:var(--soft);max-width:52rem}small{color:var(--soft)}\n"
    ".charts{display:grid;gap:1.5rem 2.5rem;margin:1.5rem 0;"
    "grid-template-columns:repeat(auto-fit,minmax(min(28rem,100%),1fr))}\n"
    "figure{margin:0;display:grid;grid-template-columns:auto 1fr auto;gap:3px .7rem;"
    "align-items:center;align-content:start;font-size:13px}\n"
    "figcaption{grid-column:1/-1;font-weight:600;font-size:15px}\n"
    ".track{position:relative;height:14px;border-left:1px solid var(--soft)}\n"
    ".track *{position:absolute}.track b{height:100%;background:var(--bar)}\n"
    ".time b{background:var(--time)}.track i{top:6px;height:2px;background:var(--ink)}\n"
    ".value,td{text-align:right}.scroll{overflow-x:auto}\n"
    "table{border-collapse:collapse;width:100%;font-size:14px;white-space:nowrap}\n"
    "th,td{padding:.25rem .6rem;border-bottom:1px solid var(--line);text-align:right}\n"
    "tr>:nth-child(-n+2){text-align:left}\n"
    "</style>\n<h1>Millrace benchmark</h1>\n";

static void write_element(FILE *out, const char *tag, const char *text)
{
    fprintf(out, "<%s>", tag);
    for (; *text; text++) {
        if (strchr("<>&", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc(*text, out);
    }
    fprintf(out, "</%.*s>", (int)strcspn(tag, " "), tag);
}

/* Times span many powers of ten, so their scale is logarithmic. */
struct scale {
    bool logarithmic;
    double least, most;
};

static struct scale choose_scale(const struct table *table, enum metric metric)
{
    struct scale scale = {mr_bench_metrics[metric].is_time, INFINITY, 1e-3};
    for (size_t i = 0; i < table->row_count; i++) {
        if (table->rows[i].measured & METRIC_BIT(metric)) {
            scale.least = fmin(scale.least, table->rows[i].figures[metric].least);
            scale.most = fmax(scale.most, table->rows[i].figures[metric].most);
        }
    }
    scale.least = fmax(scale.least, 1e-3) / 2;
    return scale;
}

static double percent_along(const struct scale *scale, double value)
{
    if (!scale->logarithmic)
        return 100 * value / scale->most;
    return 100 * fmax(0, log(value / scale->least)) / log(scale->most / scale->least);
}

static void write_chart(FILE *out, const struct table *table, enum metric metric)
{
    struct scale scale = choose_scale(table, metric);
    fprintf(out, "<figure class=%s><figcaption>%s <small>%s</small></figcaption>\n",
            scale.logarithmic ? "time" : "rate", mr_bench_metrics[metric].title,
            scale.logarithmic ? "shorter is better; log scale" : "longer is better");

    for (size_t i = 0; i < table->row_count; i++) {
        const struct row *row = &table->rows[i];
        const struct figure *figure = &row->figures[metric];
        if (!(row->measured & METRIC_BIT(metric)))
            continue;

        fputs("<span>", out);
        write_element(out, "span", row->name);
        fputc(' ', out);
        write_element(out, "small", row->detail);
        double from = percent_along(&scale, figure->least);
        fprintf(out,
                "</span><span class=track><b style='width:%.1f%%'></b>"
                "<i style='left:%.1f%%;width:%.1f%%'></i></span>",
                percent_along(&scale, figure->median), from,
                percent_along(&scale, figure->most) - from);
        char cell[CELL_SIZE];
        mr_bench_format(row, metric, cell);
        write_element(out, "span class=value", cell);
        fputc('\n', out);
    }
    fputs("</figure>\n", out);
}

/* A NULL row gives the headings. */
static void write_row(FILE *out, const struct table *table, const struct row *row)
{
    const char *tag = row ? "td" : "th";
    fputs("<tr>", out);
    write_element(out, tag, row ? row->name : table->name_heading);
    write_element(out, tag, row ? row->detail : table->detail_heading);
    for (int metric = 0; metric < METRICS; metric++) {
        char cell[CELL_SIZE];
        if (row)
            mr_bench_format(row, metric, cell);
        if (mr_bench_columns(table) & METRIC_BIT(metric))
            write_element(out, tag, row ? cell : mr_bench_metrics[metric].heading);
    }
    fputs("</tr>\n", out);
}

static void write_section(FILE *out, const struct table *table)
{
    write_element(out, "h2", table->title);
    write_element(out, "p", table->explanation);
    fputs("\n<div class=charts>\n", out);
    for (int metric = 0; metric < METRICS; metric++) {
        if (table->charted & mr_bench_columns(table) & METRIC_BIT(metric))
            write_chart(out, table, metric);
    }
    fputs("</div><div class=scroll><table>\n", out);
    write_row(out, table, NULL);
    for (size_t i = 0; i < table->row_count; i++)
        write_row(out, table, &table->rows[i]);
    fputs("</table></div>\n", out);
}

bool mr_bench_write_html(const struct report *report, const char *path)
{
    FILE *out = fopen(path, "w");
    if (!out)
        return mr_bench_fail("cannot write %s: %s", path, strerror(errno));

    fputs(page_head, out);
    write_element(out, "p", report->conditions);
    write_element(out, "p", "A bar is the median, and its line runs from the least to the most.");
    for (size_t i = 0; i < report->table_count; i++)
        write_section(out, &report->tables[i]);
    fputs("</html>\n", out);

    bool failed = ferror(out);
    return (fclose(out) == 0 && !failed) ||
           mr_bench_fail("cannot write %s: %s", path, strerror(errno));
}
