#include "broker/registry/cron.h"

#include <time.h>

#include "base/clock.h"
#include "base/error.h"

#define BIT(value)         (UINT64_C(1) << (value))
#define RANGE(least, most) ((BIT(most) << 1) - BIT(least))

enum {
    FIELDS = 5,
    MINUTE = 60, /* seconds */
    SUNDAY_AT_END = 7,
    LONGEST_GAP_YEARS = 9 /* 29 February can be eight years away */
};

static const struct field {
    const char *name;
    int64_t least, most;
} fields[FIELDS] = {
    {"minute", 0, 59}, {"hour", 0, 23}, {"day", 1, 31}, {"month", 1, 12}, {"weekday", 0, 7},
};

/* Reads "*", "?", "N" or "N-M". */
static bool read_range(struct mr_text text, const struct field *field, int64_t *first,
                       int64_t *last)
{
    struct mr_text start;
    *first = field->least;
    *last = field->most;
    if (mr_text_equal(text, MR_TEXT("*")) || mr_text_equal(text, MR_TEXT("?")))
        return true;
    return mr_text_split(&text, '-', &start) && mr_text_to_int(start, first) &&
           mr_text_to_int(text.data ? text : start, last) && field->least <= *first &&
           *first <= *last && *last <= field->most;
}

/* As in ActiveMQ, "/N" keeps the multiples of N, and does not count from the range's start. */
static uint64_t read_field(struct mr_text text, const struct field *field)
{
    uint64_t values = 0;
    for (struct mr_text item, range; mr_text_split(&text, ',', &item);) {
        int64_t first, last, step = 1;
        if (!mr_text_split(&item, '/', &range) || !read_range(range, field, &first, &last) ||
            (item.data && (!mr_text_to_int(item, &step) || step < 1)))
            return 0;
        for (int64_t value = first; value <= last; value++)
            values |= value % step == 0 ? BIT(value) : 0;
    }
    return values;
}

static struct mr_text take_word(struct mr_text *rest)
{
    *rest = mr_text_trim(*rest);
    struct mr_text word = {rest->data, 0};
    while (word.size < rest->size && word.data[word.size] != ' ' && word.data[word.size] != '\t')
        word.size++;
    *rest = mr_text_after(*rest, word.size);
    return word;
}

static bool restricts_weekdays(const struct mr_cron *cron)
{
    return cron->weekdays != RANGE(0, 6);
}

static bool names_a_date(const struct mr_cron *cron)
{
    static const int lengths[] = {31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    for (int month = 1; month <= 12; month++)
        if (cron->months & BIT(month) && cron->days & RANGE(1, lengths[month - 1]))
            return true;
    return restricts_weekdays(cron);
}

mr_status mr_cron_parse(struct mr_text entry, struct mr_cron *out)
{
    struct mr_text rest = entry.data ? entry : MR_TEXT(""), words[FIELDS];
    for (int i = 0; i < FIELDS; i++)
        words[i] = take_word(&rest);
    if (words[FIELDS - 1].size == 0 || take_word(&rest).size > 0)
        return mr_fail(MR_EINVAL,
                       "the cron entry '%.*s' must have five fields: minute, hour, day, month and "
                       "weekday",
                       MR_TEXT_ARGS(entry));
    uint64_t values[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        values[i] = read_field(words[i], &fields[i]);
        if (!values[i])
            return mr_fail(MR_EINVAL,
                           "the %s of a cron entry must be *, or numbers and ranges from %d to %d, "
                           "not '%.*s'",
                           fields[i].name, (int)fields[i].least, (int)fields[i].most,
                           MR_TEXT_ARGS(words[i]));
    }
    struct mr_cron cron = {values[0], values[1], values[2], values[3],
                           (values[4] | values[4] >> SUNDAY_AT_END) & RANGE(0, 6)};
    if (!names_a_date(&cron))
        return mr_fail(MR_EINVAL, "the cron entry '%.*s' names a date that never comes",
                       MR_TEXT_ARGS(entry));
    *out = cron;
    return MR_OK;
}

/* An entry that restricts both the day and the weekday takes either. */
static bool takes_day(const struct mr_cron *cron, const struct tm *local)
{
    bool day = cron->days & BIT(local->tm_mday), weekday = cron->weekdays & BIT(local->tm_wday);
    bool either = cron->days != RANGE(1, 31) && restricts_weekdays(cron);
    return cron->months & BIT(local->tm_mon + 1) && (either ? day || weekday : day && weekday);
}

/*
 * How many minutes can be passed over. A day's last hours go singly, as daylight saving may cut it.
 */
static int minutes_to_skip(const struct mr_cron *cron, const struct tm *local)
{
    int rest_of_hour = 60 - local->tm_min;
    if (!takes_day(cron, local))
        return rest_of_hour + (local->tm_hour < 21 ? 21 - local->tm_hour : 0) * 60;
    uint64_t ahead = cron->hours & BIT(local->tm_hour) ? cron->minutes >> local->tm_min : 0;
    return ahead ? __builtin_ctzll(ahead) : rest_of_hour;
}

int64_t mr_cron_next(const struct mr_cron *cron, int64_t after)
{
    time_t time = (time_t)(after / 1000 / MINUTE + 1) * MINUTE;
    time_t end = time + (time_t)LONGEST_GAP_YEARS * 366 * 24 * 60 * MINUTE;
    for (struct tm local; time < end && localtime_r(&time, &local);) {
        int skipped = minutes_to_skip(cron, &local);
        if (skipped == 0)
            return (int64_t)time * 1000;
        time += (time_t)skipped * MINUTE;
    }
    return MR_NEVER;
}
