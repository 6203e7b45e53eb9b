/* Each part of the advice is a few sentences that quote the figures which they rest on. */
#include "advice.h"

#include <inttypes.h>
#include <stdarg.h>

__attribute__((format(printf, 2, 3))) static void say(char text[ADVICE_SIZE], const char *format,
                                                      ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, ADVICE_SIZE - used, format, arguments);
    va_end(arguments);
}

struct cell {
    char text[CELL_SIZE];
};

static struct cell show(enum metric metric, double value)
{
    struct cell cell;
    mr_bench_format_value(metric, value, cell.text);
    return cell;
}

#define MEDIAN(row, metric) show(metric, (row)->figures[metric].median).text

static void say_latency(const struct contest *contest, const struct verdict *verdict, char *text)
{
    const struct candidate *choice = &contest->candidates[verdict->choice];
    double bound = contest->need.p99;
    if (!verdict->meets_need)
        say(text, "No mode %s. This one is the nearest. ",
            choice->rate.median < contest->need.rate ? "keeps up with the rate"
                                                     : "meets the bound");
    say(text, "At %" PRId64 " messages a second its p99 is %s", contest->offered,
        show(METRIC_P99, choice->p99.median).text);
    if (bound > 0)
        say(text, ", against a bound of %s", show(METRIC_P99, bound).text);
    say(text, ".");
    if (verdict->meets_need && bound > 0 && choice->p99.most > bound)
        say(text, " Its worst trial missed the bound, with %s.",
            show(METRIC_P99, choice->p99.most).text);
    if (verdict->choice > 0 && bound > 0 && mr_bench_meets(contest->candidates, &contest->need))
        say(text, " The defaults meet the bound too, so keep them unless you need the gain.");
}

static void say_gains(const struct row *row, const struct row *defaults, char *text)
{
    if (row == defaults) {
        say(text, "These are the defaults, which carry %s a second.", MEDIAN(row, METRIC_RATE));
        return;
    }
    say(text,
        "%.2f times the defaults' rate: %s a second against %s. Its p99 is %s against %s, and "
        "a message takes %s of CPU time against %s.",
        row->figures[METRIC_OF_DEFAULTS].median, MEDIAN(row, METRIC_RATE),
        MEDIAN(defaults, METRIC_RATE), MEDIAN(row, METRIC_P99), MEDIAN(defaults, METRIC_P99),
        MEDIAN(row, METRIC_CPU), MEDIAN(defaults, METRIC_CPU));
}

static void say_risks(const struct contest *contest, size_t choice, const struct table *table,
                      char *text)
{
    const struct mode *mode = contest->modes[choice];
    say(text, "%s", mr_bench_exposures[mr_bench_exposure(mode)].risk);
    if (!(mode->hops & (HOP_POOL | HOP_POOL_AUTO)))
        say(text, " The thread that brings a message also dispatches it, so a wide fan-out delays "
                  "that thread.");
    say(text, " Beside a listener that takes %s a call, a healthy consumer's p99 was %s",
        show(METRIC_P99, (double)contest->slow_cost / MICROSECOND).text,
        MEDIAN(&table->rows[choice], METRIC_HARM));
    if (choice > 0)
        say(text, ", against %s with the defaults", MEDIAN(table->rows, METRIC_HARM));
    say(text, ".");
}

static void say_noise(const struct contest *contest, const struct verdict *verdict,
                      const struct table *table, struct advice *advice)
{
    enum metric metric = verdict->meets_need ? METRIC_RATE : METRIC_P99;
    const char *what = verdict->meets_need ? "rate" : "p99";
    char *text = advice->parts[ADVICE_NOISE];
    for (size_t i = 0; i < contest->count; i++) {
        if (i == verdict->choice ||
            !mr_bench_within_noise(&table->rows[i].figures[metric],
                                   &table->rows[verdict->choice].figures[metric]))
            continue;
        if (!advice->within_noise)
            say(text, "The difference in %s is within the noise for", what);
        say(text, "%s %s", advice->within_noise ? "," : "", contest->modes[i]->name);
        advice->within_noise = true;
    }
    if (advice->within_noise)
        say(text, ". A quieter machine or a longer --duration may tell them apart.");
    else
        say(text, "Its %s differs from every other mode's by more than the noise.", what);
    if (verdict->best != verdict->choice)
        say(text, " %s had the best median, but no clear gain over a safer mode.",
            contest->modes[verdict->best]->name);
}

void mr_bench_write_advice(const struct contest *contest, struct table *table)
{
    struct verdict verdict = mr_bench_judge(contest->candidates, contest->count, &contest->need);
    const struct mode *mode = contest->modes[verdict.choice];
    struct advice *advice = &table->advice;

    advice->mode = mode->name;
    advice->meets_need = verdict.meets_need;
    mr_bench_program_uri(mode, advice->parts[ADVICE_URI]);
    say_latency(contest, &verdict, advice->parts[ADVICE_LATENCY]);
    say_gains(&table->rows[verdict.choice], table->rows, advice->parts[ADVICE_GAINS]);
    say_risks(contest, verdict.choice, table, advice->parts[ADVICE_RISKS]);
    say_noise(contest, &verdict, table, advice);
}
