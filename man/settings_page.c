/*
 * Copies millrace.yaml(5) from standard input to standard output, and writes each list of settings
 * in it afresh from the settings table. `make update-man` runs it, and a test checks that doing so
 * would change nothing.
 */
#include <stdio.h>
#include <stdlib.h>

#include "settings/table.h"

#define LIST_START ".\\\" `make update-man` writes this list: "
#define LIST_END   ".\\\" End of the list\n"

static const char *const list_names[MR_GROUP_COUNT] = {
    [MR_GROUP_SERVICE] = "service\n",         [MR_GROUP_BROKER] = "broker\n",
    [MR_GROUP_LISTENER] = "listener\n",       [MR_GROUP_POOL] = "pool\n",
    [MR_GROUP_DESTINATION] = "destination\n", [MR_GROUP_USER] = "user\n",
    [MR_GROUP_BRIDGE] = "bridge\n",           [MR_GROUP_USER_GROUP] = "group\n",
    [MR_GROUP_CONNECTION] = "connection\n",   [MR_GROUP_CONSUMER] = "consumer\n",
};

/* Items of a list of words get `between` in place of their commas. */
static void print_roff(const char *text, const char *between)
{
    for (; *text; text++) {
        if (*text == '-')
            fputs("\\-", stdout);
        else if (*text == ',')
            fputs(between, stdout);
        else
            putchar(*text);
    }
}

static const char *kind_of(const struct mr_setting *setting)
{
    switch (setting->type) {
    case MR_SETTING_BOOL:
        return "true,false";
    case MR_SETTING_SWITCH:
    case MR_SETTING_OPPOSITE:
        return "true,false,auto";
    case MR_SETTING_CHOICE:
        return setting->choices;
    case MR_SETTING_COUNT:
    case MR_SETTING_REAL:
        return "number";
    case MR_SETTING_SIZE:
        return "size";
    case MR_SETTING_DURATION:
        return "time";
    default:
        return mr_setting_is_list(setting) ? "list" : "text";
    }
}

static void print_range(const struct mr_setting *setting)
{
    char least[MR_AMOUNT_SIZE], most[MR_AMOUNT_SIZE];
    fputs("From ", stdout);
    print_roff(mr_setting_write_amount(setting, setting->least, least), "");
    printf(" to %s%s.\n", mr_setting_write_amount(setting, setting->most, most),
           setting->flags & MR_SETTING_UNLIMITED ? ", or unlimited" : "");
}

static void print_setting(const struct mr_setting *setting)
{
    printf(".TP\n\\fB%s\\fR: \\fI", setting->name);
    print_roff(kind_of(setting), "\\fR|\\fI");
    fputs("\\fR", stdout);
    if (setting->fallback) {
        fputs(" (", stdout);
        print_roff(setting->fallback, ",");
        putchar(')');
    }
    putchar('\n');
    print_roff(setting->help, ",");
    putchar('\n');
    if (setting->least != setting->most)
        print_range(setting);
    if (setting->alias) {
        fputs("Also called ", stdout);
        print_roff(setting->alias, " or ");
        puts(".");
    }
    if (setting->flags & MR_SETTING_FOR_TOPICS)
        puts("An entry for queues cannot have it.");
    if (setting->flags & MR_SETTING_LIVE)
        puts("A reload applies it.");
}

int main(void)
{
    char line[BUFSIZ];
    bool in_list = false;
    unsigned written = 0;
    while (fgets(line, sizeof line, stdin)) {
        in_list = in_list && strcmp(line, LIST_END) != 0;
        if (!in_list)
            fputs(line, stdout);
        if (!mr_text_starts(mr_text_of(line), MR_TEXT(LIST_START)))
            continue;
        for (enum mr_group group = 0; group < MR_GROUP_COUNT; group++) {
            if (strcmp(line + strlen(LIST_START), list_names[group]) != 0)
                continue;
            for (size_t i = 0; i < mr_setting_groups[group].count; i++)
                print_setting(&mr_setting_groups[group].settings[i]);
            written |= 1u << group;
            in_list = true;
        }
    }
    if (in_list || written != (1u << MR_GROUP_COUNT) - 1) {
        fputs("the page must mark the start and the end of a list for each group\n", stderr);
        return EXIT_FAILURE;
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
