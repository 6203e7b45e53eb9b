/* One setting's value, from text as people write it and back to one plain spelling. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "base/processors.h"
#include "settings/table.h"

#define QUEUE_PREFIX "/queue/"

enum {
    MOST_AUTOMATIC_THREADS = 8
};

struct unit {
    const char *spellings; /* a list; the first is the one to print */
    int64_t scale;
};

/* Largest first. As in ActiveMQ, MB means MiB. */
static const struct unit size_units[] = {
    {"TiB,Ti,TB,T", INT64_C(1) << 40}, {"GiB,Gi,GB,G", 1 << 30}, {"MiB,Mi,MB,M", 1 << 20},
    {"KiB,Ki,KB,K", 1 << 10},          {"B,bytes,", 1},          {0},
};
static const struct unit time_units[] = {
    {"d,day,days", 86400000},
    {"h,hour,hours", 3600000},
    {"min,m,minute,minutes", 60000},
    {"s,sec,second,seconds", 1000},
    {"ms,millisecond,milliseconds,", 1},
    {0},
};
static const struct unit short_time_units[] = {
    {"s,sec,second,seconds", 1000000},
    {"ms,millisecond,milliseconds,", 1000},
    {"us,microsecond,microseconds", 1},
    {0},
};
static const struct unit no_units[] = {{"", 1}, {0}};

static const struct unit *units_of(const struct mr_setting *setting)
{
    if (setting->type == MR_SETTING_SIZE)
        return size_units;
    if (setting->flags & MR_SETTING_MICROSECONDS)
        return short_time_units;
    return setting->type == MR_SETTING_DURATION ? time_units : no_units;
}

const char *mr_setting_write_amount(const struct mr_setting *setting, int64_t amount,
                                    char to[MR_AMOUNT_SIZE])
{
    if (amount == MR_UNLIMITED && setting->flags & MR_SETTING_UNLIMITED)
        return "unlimited";
    if (amount == 0)
        return "0";
    const struct unit *unit = units_of(setting);
    while (amount % unit->scale != 0)
        unit++;
    snprintf(to, MR_AMOUNT_SIZE, "%" PRId64 "%.*s", amount / unit->scale,
             (int)strcspn(unit->spellings, ","), unit->spellings);
    return to;
}

static bool read_amount(const struct unit *unit, const char *text, int64_t *out)
{
    struct mr_text number = {text, strspn(text, "+-0123456789.")};
    const char *suffix = text + number.size + strspn(text + number.size, " ");
    while (unit->scale && mr_setting_place_in(unit->spellings, suffix) < 0)
        unit++;
    if (!unit->scale)
        return false;
    if (mr_text_to_int(number, out))
        return !__builtin_mul_overflow(*out, unit->scale, out);

    double real;
    if (unit->scale == 1 || !mr_text_to_real(number, &real))
        return false;
    real = real * (double)unit->scale + 0.5;
    if (real < 1 || real >= (double)INT64_MAX)
        return false;
    *out = (int64_t)real;
    return true;
}

static int64_t automatic_threads(void)
{
    int64_t half = mr_processors() / 2;
    if (half < 1)
        return 1;
    return half < MOST_AUTOMATIC_THREADS ? half : MOST_AUTOMATIC_THREADS;
}

static mr_status refuse_number(const struct mr_setting *setting, const char *text)
{
    static const char *const kinds[] = {
        [MR_SETTING_COUNT] = "a whole number",
        [MR_SETTING_SIZE] = "a size such as 64MiB,",
        [MR_SETTING_DURATION] = "a time such as 500ms or 30s,",
        [MR_SETTING_REAL] = "a number",
    };
    char least[MR_AMOUNT_SIZE], most[MR_AMOUNT_SIZE];
    return mr_fail(MR_EINVAL, "%s must be %s from %s to %s%s, not '%.64s'", setting->name,
                   kinds[setting->type], mr_setting_write_amount(setting, setting->least, least),
                   mr_setting_write_amount(setting, setting->most, most),
                   setting->flags & MR_SETTING_UNLIMITED ? ", or -1 for no limit" : "", text);
}

static mr_status store_amount(const struct mr_setting *setting, const char *text, int64_t *field)
{
    int64_t amount = 0;
    if (setting->flags & MR_SETTING_UNLIMITED && mr_setting_place_in("-1,unlimited", text) >= 0) {
        *field = MR_UNLIMITED;
        return MR_OK;
    }
    bool off = setting->type == MR_SETTING_DURATION && strcasecmp(text, "off") == 0;
    if (setting->flags & MR_SETTING_CORES && strcasecmp(text, "auto") == 0)
        amount = automatic_threads();
    else if (!off && !read_amount(units_of(setting), text, &amount))
        return refuse_number(setting, text);
    if (amount < setting->least || amount > setting->most)
        return refuse_number(setting, text);
    *field = amount;
    return MR_OK;
}

static mr_status store_real(const struct mr_setting *setting, const char *text, double *field)
{
    double real;
    if (!mr_text_to_real(mr_text_of(text), &real) || real < (double)setting->least ||
        real > (double)setting->most)
        return refuse_number(setting, text);
    *field = real;
    return MR_OK;
}

static mr_status store_bool(const struct mr_setting *setting, const char *text, bool *field)
{
    bool yes = mr_setting_place_in("true,yes,on", text) >= 0;
    if (!yes && mr_setting_place_in("false,no,off", text) < 0)
        return mr_fail(MR_EINVAL, "%s must be true or false, not '%.64s'", setting->name, text);
    *field = yes;
    return MR_OK;
}

/* Turns what is written into what is stored, and back. */
static enum mr_switch orient(const struct mr_setting *setting, enum mr_switch value)
{
    if (setting->type != MR_SETTING_OPPOSITE || value == MR_SWITCH_AUTO)
        return value;
    return value == MR_SWITCH_ON ? MR_SWITCH_OFF : MR_SWITCH_ON;
}

static mr_status store_switch(const struct mr_setting *setting, const char *text,
                              enum mr_switch *field)
{
    bool yes;
    if (strcasecmp(text, "auto") == 0)
        *field = MR_SWITCH_AUTO;
    else if (store_bool(setting, text, &yes) == MR_OK)
        *field = orient(setting, yes ? MR_SWITCH_ON : MR_SWITCH_OFF);
    else
        return mr_fail(MR_EINVAL, "%s must be true or false, or auto, not '%.64s'", setting->name,
                       text);
    return MR_OK;
}

static mr_status refuse_choice(const struct mr_setting *setting, const char *text)
{
    struct mr_buffer list = {0};
    struct mr_text rest = mr_text_of(setting->choices), choice;
    bool ok = true;
    while (ok && mr_text_split(&rest, ',', &choice)) {
        const char *joint = list.size == 0 ? "" : rest.size ? ", " : " or ";
        ok = mr_buffer_printf(&list, "%s%.*s", joint, MR_TEXT_ARGS(choice));
    }
    mr_status status =
        ok ? mr_fail(MR_EINVAL, "%s must be %s, not '%.64s'", setting->name, list.data, text)
           : mr_out_of_memory();
    mr_buffer_free(&list);
    return status;
}

static mr_status store_choice(const struct mr_setting *setting, const char *text, int *field)
{
    int place = mr_setting_place_in(setting->choices, text);
    if (place < 0)
        return refuse_choice(setting, text);
    *field = place;
    return MR_OK;
}

static mr_status store_name(const struct mr_setting *setting, const char *prefix, const char *text,
                            char *field)
{
    if (strlen(prefix) + strlen(text) >= MR_SETTING_TEXT_SIZE)
        return mr_fail(MR_EINVAL, "%s must be shorter than %d bytes", setting->name,
                       MR_SETTING_TEXT_SIZE);
    snprintf(field, MR_SETTING_TEXT_SIZE, "%s%s", prefix, text);
    return MR_OK;
}

static mr_status store_queue(const struct mr_setting *setting, const char *text, char *field)
{
    const char *name;
    mr_status status = mr_setting_read_queue(setting->name, text, &name);
    return status == MR_OK ? store_name(setting, QUEUE_PREFIX, name, field) : status;
}

static mr_status store_field(const struct mr_setting *setting, const char *text, void *field)
{
    if (!text || (!*text && !mr_setting_is_list(setting)))
        return mr_fail(MR_EINVAL, "%s has no value", setting->name);

    switch (setting->type) {
    case MR_SETTING_BOOL:
        return store_bool(setting, text, field);
    case MR_SETTING_SWITCH:
    case MR_SETTING_OPPOSITE:
        return store_switch(setting, text, field);
    case MR_SETTING_COUNT:
    case MR_SETTING_SIZE:
    case MR_SETTING_DURATION:
        return store_amount(setting, text, field);
    case MR_SETTING_REAL:
        return store_real(setting, text, field);
    case MR_SETTING_CHOICE:
        return store_choice(setting, text, field);
    case MR_SETTING_NAME:
        return store_name(setting, "", text, field);
    case MR_SETTING_QUEUE:
        return store_queue(setting, text, field);
    default:
        if (setting->type == MR_SETTING_HASH &&
            !mr_text_starts(mr_text_of(text), MR_TEXT(MR_HASH_PREFIX)))
            return mr_fail(MR_EINVAL, "%s must be a hash that `millrace passwd` made",
                           setting->name);
        *(const char **)field = *text ? text : NULL;
        return MR_OK;
    }
}

mr_status mr_setting_store(const struct mr_setting *setting, const char *text, void *options)
{
    return store_field(setting, text, (char *)options + setting->offset);
}

void mr_setting_defaults(enum mr_group group, void *options)
{
    const struct mr_setting_group *table = &mr_setting_groups[group];
    memset(options, 0, table->struct_size);
    for (size_t i = 0; i < table->count; i++)
        if (table->settings[i].fallback)
            mr_setting_store(&table->settings[i], table->settings[i].fallback, options);
}

mr_status mr_setting_check_text(const char *what, struct mr_text text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((unsigned char)text.data[i] < ' ' || text.data[i] == 0x7F)
            return mr_fail(MR_EINVAL, "%s must be one line, with no control characters", what);
    return mr_text_is_utf8(text) ? MR_OK : mr_fail(MR_EINVAL, "%s must be valid UTF-8", what);
}

static bool next_item(const struct mr_setting *setting, struct mr_text *list, struct mr_text *item)
{
    struct mr_forward_item forward = {0};
    if (setting->type != MR_SETTING_FORWARDS)
        return mr_text_split(list, ',', item);
    bool found = mr_forward_item_next(list, &forward);
    *item = forward.whole;
    return found;
}

static mr_status append_item(const struct mr_setting *setting, struct mr_text item,
                             struct mr_buffer *to)
{
    switch (setting->type) {
    case MR_SETTING_PATTERNS:
        return mr_setting_append_pattern(to, item);
    case MR_SETTING_FORWARDS:
        return mr_setting_append_forward(to, item);
    case MR_SETTING_VIRTUAL_TOPICS:
        return mr_setting_append_virtual_topic(to, item);
    default:
        return mr_buffer_append(to, item.data, item.size) ? MR_OK : mr_out_of_memory();
    }
}

/* A flag or a variable is not read as YAML. Only an IPv6 address may be in brackets there. */
static bool is_in_yaml_brackets(struct mr_text list)
{
    struct mr_text first;
    list = mr_text_trim_lines(list);
    if (!mr_text_starts(list, MR_TEXT("[")) || list.data[list.size - 1] != ']')
        return false;
    mr_text_split(&list, ']', &first);
    return !memchr(first.data, ':', first.size) ||
           strspn(first.data, "[:.0123456789abcdefABCDEF") < first.size;
}

static mr_status append_items(const struct mr_setting *setting, struct mr_text list,
                              struct mr_buffer *to)
{
    if (is_in_yaml_brackets(list))
        return mr_fail(MR_EINVAL, "write %s here as items with commas between, and no brackets",
                       setting->name);
    struct mr_text item;
    while (next_item(setting, &list, &item)) {
        item = mr_text_trim_lines(item);
        if (item.size == 0)
            continue;
        if (to->size)
            mr_buffer_append(to, ",", 1);
        mr_status status = append_item(setting, item, to);
        if (status != MR_OK)
            return status;
    }
    return MR_OK;
}

mr_status mr_setting_tidy(const struct mr_setting *setting, const char *text, char **out)
{
    union {
        int64_t aligned;
        char bytes[MR_SETTING_TEXT_SIZE];
    } trial;
    struct mr_buffer tidy = {0};
    struct mr_text trimmed = mr_text_trim_lines(mr_text_of(text));

    mr_status status = mr_setting_check_text(setting->name, trimmed);
    if (status == MR_OK && mr_setting_is_list(setting))
        status = append_items(setting, trimmed, &tidy);
    else if (status == MR_OK && setting->flags & MR_SETTING_PATH && trimmed.size)
        status = mr_setting_append_path(&tidy, trimmed);
    else
        mr_buffer_append(&tidy, trimmed.data, trimmed.size);
    mr_buffer_append(&tidy, "", 1);
    if (status == MR_OK)
        status = tidy.failed ? mr_out_of_memory() : store_field(setting, tidy.data, &trial);
    if (status != MR_OK) {
        mr_buffer_free(&tidy);
        return status;
    }
    *out = tidy.data;
    return MR_OK;
}

void mr_setting_print_text(struct mr_buffer *to, struct mr_text text)
{
    bool plain = text.size && text.data[0] != '>' && text.data[0] != '*' && text.data[0] != '-' &&
                 text.data[text.size - 1] != ':' && !mr_text_equal_any_case(text, MR_TEXT("null"));
    for (size_t i = 0; plain && i < text.size; i++)
        plain = isalnum((unsigned char)text.data[i]) || strchr("./_-+:>*", text.data[i]);
    if (plain) {
        mr_buffer_append(to, text.data, text.size);
        return;
    }
    mr_buffer_append(to, "'", 1);
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '\'' || mr_text_starts(mr_text_after(text, i), MR_TEXT("${")))
            mr_buffer_append(to, &text.data[i], 1); /* both are escaped by doubling */
        mr_buffer_append(to, &text.data[i], 1);
    }
    mr_buffer_append(to, "'", 1);
}

void mr_setting_print_location(struct mr_buffer *to, const char *location)
{
    struct mr_buffer safe = {0};
    if (mr_uri_append_redacted(&safe, location))
        mr_setting_print_text(to, mr_buffer_text(&safe));
    else
        to->failed = true;
    mr_buffer_free(&safe);
}

static void print_string(const struct mr_setting *setting, const char *string, struct mr_buffer *to)
{
    struct mr_text text = mr_text_of(string), item;
    if (setting->type == MR_SETTING_HASH || setting->flags & MR_SETTING_SECRET) {
        mr_buffer_printf(to, "'***'");
    } else if (setting->flags & MR_SETTING_LOCATION) {
        mr_setting_print_location(to, string);
    } else if (mr_setting_is_list(setting)) {
        for (const char *before = "["; next_item(setting, &text, &item); before = ", ") {
            mr_buffer_printf(to, "%s", before);
            mr_setting_print_text(to, item);
        }
        mr_buffer_printf(to, "]");
    } else {
        mr_setting_print_text(to, text);
    }
}

static struct mr_text choice_at(const char *choices, int place)
{
    struct mr_text rest = mr_text_of(choices), choice = {0};
    while (place-- >= 0)
        mr_text_split(&rest, ',', &choice);
    return choice;
}

bool mr_setting_print(const struct mr_setting *setting, const void *options, struct mr_buffer *to)
{
    const void *field = (const char *)options + setting->offset;
    char number[MR_AMOUNT_SIZE + MR_REAL_SIZE];

    switch (setting->type) {
    case MR_SETTING_BOOL:
        mr_buffer_printf(to, "%s", *(const bool *)field ? "true" : "false");
        return true;
    case MR_SETTING_SWITCH:
    case MR_SETTING_OPPOSITE:
        mr_buffer_printf(to, "%s", mr_switch_name(orient(setting, *(const enum mr_switch *)field)));
        return true;
    case MR_SETTING_COUNT:
    case MR_SETTING_SIZE:
    case MR_SETTING_DURATION:
        mr_buffer_printf(to, "%s",
                         mr_setting_write_amount(setting, *(const int64_t *)field, number));
        return true;
    case MR_SETTING_REAL:
        mr_write_real(number, *(const double *)field, false);
        mr_buffer_printf(to, "%s", number);
        return true;
    case MR_SETTING_CHOICE:
        mr_setting_print_text(to, choice_at(setting->choices, *(const int *)field));
        return true;
    case MR_SETTING_NAME:
    case MR_SETTING_QUEUE:
        mr_setting_print_text(to, mr_text_of(field));
        return true;
    default:
        if (*(const char *const *)field)
            print_string(setting, *(const char *const *)field, to);
        else if (setting->fallback) /* a list that was emptied */
            mr_buffer_printf(to, "[]");
        return *(const char *const *)field || setting->fallback;
    }
}

bool mr_setting_equal(const struct mr_setting *setting, const void *options, const void *others)
{
    const void *a = (const char *)options + setting->offset;
    const void *b = (const char *)others + setting->offset;

    switch (setting->type) {
    case MR_SETTING_BOOL:
        return *(const bool *)a == *(const bool *)b;
    case MR_SETTING_SWITCH:
    case MR_SETTING_OPPOSITE:
        return *(const enum mr_switch *)a == *(const enum mr_switch *)b;
    case MR_SETTING_COUNT:
    case MR_SETTING_SIZE:
    case MR_SETTING_DURATION:
        return *(const int64_t *)a == *(const int64_t *)b;
    case MR_SETTING_REAL:
        return *(const double *)a == *(const double *)b;
    case MR_SETTING_CHOICE:
        return *(const int *)a == *(const int *)b;
    case MR_SETTING_NAME:
    case MR_SETTING_QUEUE:
        return strcmp(a, b) == 0;
    default:
        return mr_text_equal(mr_text_of(*(const char *const *)a),
                             mr_text_of(*(const char *const *)b));
    }
}
