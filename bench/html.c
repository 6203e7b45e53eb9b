/* The report as one page that needs no script and no other file: the charts are CSS and SVG. */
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
    ".trade{display:block;max-width:60rem;margin:1.5rem 0}.trade path,.trade rect{fill:none}\n"
    ".trade text{fill:var(--ink);text-anchor:middle;dominant-baseline:central}\n"
    ".trade .tick{fill:var(--soft);font-size:12px}.grid{stroke:var(--line)}\n"
    ".name{paint-order:stroke;stroke:var(--page);stroke-width:3px}.leader{stroke:var(--soft)}\n"
    ".range{stroke:currentColor;opacity:.45}circle{fill:currentColor;stroke:var(--page)}\n"
    "circle.advised{stroke:var(--ink);stroke-width:3}text.advised{font-weight:700}\n"
    ".e0{color:#2f7fbf}.e1{color:#1f9e79}.e2{color:#9467bd}.e3{color:#d9a21b}.e4{color:#d1495b}\n"
    ".legend{margin:0;max-width:none}.legend span{margin-left:.8rem;white-space:nowrap}\n"
    "dl{display:grid;grid-template-columns:auto 1fr;gap:.4rem 1.2rem;max-width:52rem}\n"
    "dt{font-weight:600}dd{margin:0;overflow-wrap:anywhere}dd:first-of-type{font-family:monospace;"
    "font-size:15px}\n"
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

static void write_advice(FILE *out, const struct advice *advice)
{
    fputs("<dl>", out);
    for (int part = 0; part < ADVICE_PARTS; part++) {
        write_element(out, "dt", mr_bench_advice_parts[part].heading);
        write_element(out, "dd", advice->parts[part]);
    }
    fputs("</dl>\n", out);
}

static void write_section(FILE *out, const struct table *table)
{
    write_element(out, "h2", table->title);
    write_element(out, "p", table->explanation);
    if (table->advice.mode)
        write_advice(out, &table->advice);
    if (table->point_count > 0)
        mr_bench_write_trade_chart(table, out);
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
