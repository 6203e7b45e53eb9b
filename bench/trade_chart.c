/*
 * Each mode's speed against the harm that one slow listener does, as inline SVG. Both span powers
 * of ten, so both scales are logarithmic. Modes often fall close together, so each label takes the
 * nearest free place.
 */
#include "stage.h"

enum {
    WIDTH = 900,
    HEIGHT = 470,
    LEFT = 88,
    RIGHT = WIDTH - 24,
    TOP = 16,
    BOTTOM = HEIGHT - 52,
    RADIUS = 6,
    LINE = 16,  /* a label's height */
    LETTER = 7, /* and about the width of one of its letters */
    MOST_TICKS = 9
};

struct axis {
    double least, most; /* logarithms */
    double from, to;    /* pixels */
};

struct box {
    double x, y, width, height; /* x and y are the middle */
};

static double place(const struct axis *axis, double value)
{
    double share = (log10(fmax(value, 1e-3)) - axis->least) / (axis->most - axis->least);
    return axis->from + fmin(fmax(share, 0), 1) * (axis->to - axis->from);
}

static void widen(struct axis *axis, const struct figure *figure)
{
    const double margin = 0.2;
    axis->least = fmin(axis->least, log10(fmax(figure->median, 1e-3)) - margin);
    axis->most = fmax(axis->most, log10(fmax(figure->median, 1e-3)) + margin);
}

static void write_line(FILE *out, const char *class, double x1, double y1, double x2, double y2)
{
    fprintf(out, "<path class='%s' d='M%.1f %.1fL%.1f %.1f'/>", class, x1, y1, x2, y2);
}

/* Ticks are at each power of ten, and at as many of its multiples as there is room for. */
static void write_ticks(FILE *out, const struct axis *axis, enum metric metric)
{
    static const double steps[] = {1, 2, 5, 3, 1.5, 7};
    double powers = axis->most - axis->least;
    size_t step_count = COUNT_OF(steps);
    while (step_count > 1 && (double)step_count * powers > MOST_TICKS)
        step_count /= 2;
    for (int power = (int)floor(axis->least); power < axis->most; power++) {
        for (size_t i = 0; i < step_count; i++) {
            double value = steps[i] * pow(10, power), at = place(axis, value);
            if (log10(value) < axis->least || log10(value) > axis->most)
                continue;
            char cell[CELL_SIZE];
            mr_bench_format_value(metric, value, cell);
            if (metric == METRIC_RATE) {
                write_line(out, "grid", at, TOP, at, BOTTOM);
                fprintf(out, "<text class=tick x=%.1f y=%d >%s</text>\n", at, BOTTOM + 14, cell);
            } else {
                write_line(out, "grid", LEFT, at, RIGHT, at);
                fprintf(out, "<text class=tick x=%d y=%.1f >%s</text>\n", LEFT - 30, at, cell);
            }
        }
    }
}

static bool is_free(const struct box *box, const struct box *taken, size_t count)
{
    for (const struct box *other = taken; other < taken + count; other++) {
        if (2 * fabs(box->x - other->x) < box->width + other->width &&
            2 * fabs(box->y - other->y) < box->height + other->height)
            return false;
    }
    return box->x - box->width / 2 >= LEFT && box->x + box->width / 2 <= RIGHT &&
           box->y - LINE / 2.0 >= TOP && box->y + LINE / 2.0 <= BOTTOM;
}

/* Tries each side of the dot, then a line up and a line down, and so on outwards. */
static struct box place_label(const struct box *dot, const char *name, const struct box *taken,
                              size_t count)
{
    struct box label = {.width = (double)(LETTER * strlen(name) + 4), .height = LINE};
    for (int attempt = 0; attempt < 4 * HEIGHT / LINE; attempt++) {
        int lines = (attempt + 2) / 4;
        double gap = label.width / 2 + RADIUS + (lines > 0 ? 10 : 6);
        label.x = dot->x + (attempt % 2 ? -gap : gap);
        label.y = dot->y + LINE * (attempt % 4 < 2 ? lines : -lines);
        if (is_free(&label, taken, count))
            break;
    }
    return label;
}

static void write_points(FILE *out, const struct table *table, const struct axis *x,
                         const struct axis *y)
{
    struct box boxes[2 * MOST_MODES]; /* the dots, and then their labels */
    size_t count = table->point_count;
    for (size_t i = 0; i < count; i++) {
        const struct point *point = &table->points[i];
        const struct box *dot = &boxes[i];
        boxes[i] = (struct box){place(x, point->rate.median), place(y, point->harm.median),
                                2 * RADIUS + 2, 2 * RADIUS + 2};
        fprintf(out, "<g class=e%d>", mr_bench_exposure(point->mode));
        write_line(out, "range", place(x, point->rate.least), dot->y, place(x, point->rate.most),
                   dot->y);
        write_line(out, "range", dot->x, place(y, point->harm.least), dot->x,
                   place(y, point->harm.most));
        fputs("</g>\n", out);
    }
    for (size_t i = 0; i < count; i++) {
        const struct mode *mode = table->points[i].mode;
        const struct box *dot = &boxes[i];
        struct box label = boxes[count + i] = place_label(dot, mode->name, boxes, count + i);
        if (fabs(label.y - dot->y) > 1)
            write_line(out, "leader", dot->x, dot->y,
                       label.x + (label.x > dot->x ? -label.width : label.width) / 2, label.y);
        bool advised = table->advice.mode == mode->name;
        fprintf(out,
                "<circle class='e%d%s' cx=%.1f cy=%.1f r=%d /><text class='name%s' x=%.1f y=%.1f "
                ">%s</text>\n",
                mr_bench_exposure(mode), advised ? " advised" : "", dot->x, dot->y, RADIUS,
                advised ? " advised" : "", label.x, label.y, mode->name);
    }
}

static void write_legend(FILE *out, const struct table *table)
{
    unsigned present = 0;
    for (size_t i = 0; i < table->point_count; i++)
        present |= 1u << mr_bench_exposure(table->points[i].mode);
    fputs("<p class=legend>The listener runs on:", out);
    for (int i = 0; i < EXPOSURES; i++) {
        if (present >> i & 1)
            fprintf(out, " <span><b class=e%d>&#9679;</b> %s</span>", i,
                    mr_bench_exposures[i].thread);
    }
    fputs("</p>\n", out);
}

void mr_bench_write_trade_chart(const struct table *table, FILE *out)
{
    struct axis x = {INFINITY, -INFINITY, LEFT, RIGHT}, y = {INFINITY, -INFINITY, BOTTOM, TOP};
    for (size_t i = 0; i < table->point_count; i++) {
        widen(&x, &table->points[i].rate);
        widen(&y, &table->points[i].harm);
    }

    fprintf(out,
            "<figure class=trade><figcaption>Speed against harm <small>lower right is better; log "
            "scales; lines run from the least trial to the most</small></figcaption>\n"
            "<svg viewBox='0 0 %d %d' role=img aria-label='Speed against harm, for each mode'>\n"
            "<rect class=grid x=%d y=%d width=%d height=%d />\n",
            WIDTH, HEIGHT, LEFT, TOP, RIGHT - LEFT, BOTTOM - TOP);
    write_ticks(out, &x, METRIC_RATE);
    write_ticks(out, &y, METRIC_HARM);
    fprintf(out,
            "<text x=%d y=%d >Speed: messages a second, with no slow listener</text>\n"
            "<text transform='translate(10 %d) rotate(-90)'>Harm: a healthy consumer's p99 beside "
            "one slow listener</text>\n",
            (LEFT + RIGHT) / 2, HEIGHT - 12, (TOP + BOTTOM) / 2);
    write_points(out, table, &x, &y);
    fputs("</svg>", out);
    write_legend(out, table);
    fputs("</figure>\n", out);
}
