/* Finds a setting by name, and helps with a name that is misspelt or in the wrong place. */
#include <ctype.h>
#include <strings.h>

#include "base/error.h"
#include "settings/foreign.h"
#include "settings/table.h"

#define LEAST_LIKENESS 0.33 /* two thirds of the letters; identical names have 0.5 */

enum {
    LONGEST_NAME = 64 /* no more of a name is compared */
};

int mr_setting_place_in(const char *list, const char *word)
{
    struct mr_text rest = mr_text_of(list), item;
    for (int place = 0; mr_text_split(&rest, ',', &item); place++)
        if (strncasecmp(item.data, word, item.size) == 0 && word[item.size] == '\0')
            return place;
    return -1;
}

static const struct mr_setting *find_in(enum mr_group group, const char *name)
{
    for (size_t i = 0; i < mr_setting_groups[group].count; i++) {
        const struct mr_setting *setting = &mr_setting_groups[group].settings[i];
        if (strcasecmp(setting->name, name) == 0 || mr_setting_place_in(setting->alias, name) >= 0)
            return setting;
    }
    return NULL;
}

/* The length of the longest subsequence that both have, in any letter case. */
static size_t letters_in_common(const char *a, const char *b)
{
    size_t b_size = strnlen(b, LONGEST_NAME), best[LONGEST_NAME + 1] = {0};
    for (size_t i = 0; a[i]; i++) {
        size_t diagonal = 0;
        for (size_t j = 1; j <= b_size; j++) {
            size_t above = best[j];
            if (tolower((unsigned char)a[i]) == tolower((unsigned char)b[j - 1]))
                best[j] = diagonal + 1;
            else if (best[j - 1] > above)
                best[j] = best[j - 1];
            diagonal = above;
        }
    }
    return best[b_size];
}

struct guess {
    const char *wrong, *nearest;
    double likeness;
};

/* Likeness is a share of the letters, so that a short name is not near to everything. */
static void consider(struct guess *guess, const char *name)
{
    double likeness = (double)letters_in_common(name, guess->wrong) /
                      (double)(strlen(name) + strlen(guess->wrong));
    if (!guess->nearest || likeness > guess->likeness)
        *guess = (struct guess){guess->wrong, name, likeness};
}

/* NULL if none is near. */
static const char *nearest_name(enum mr_group first, enum mr_group last, const char *name)
{
    struct guess guess = {.wrong = name};
    for (enum mr_group group = first; group <= last; group++)
        for (size_t i = 0; i < mr_setting_groups[group].count; i++)
            consider(&guess, mr_setting_groups[group].settings[i].name);
    if (first == MR_GROUP_SERVICE) {
        consider(&guess, MR_LISTEN_KEY);
        for (enum mr_group group = MR_LAST_TOP_GROUP + 1; group <= MR_LAST_FILE_GROUP; group++)
            consider(&guess, mr_setting_groups[group].section);
    }
    return guess.likeness >= LEAST_LIKENESS ? guess.nearest : NULL;
}

mr_status mr_setting_find(enum mr_group *group, enum mr_group last, const char *name,
                          const struct mr_setting **out)
{
    if (!name)
        return mr_fail(MR_EINVAL, "a setting needs a name");
    for (enum mr_group own = *group; own <= last; own++) {
        const struct mr_setting *setting = find_in(own, name);
        if (setting) {
            *group = own;
            *out = setting;
            return MR_OK;
        }
    }
    for (enum mr_group other = 0; other < MR_GROUP_COUNT; other++)
        if (find_in(other, name))
            return mr_fail(MR_EINVAL, "'%s' is not a setting here; it belongs %s", name,
                           mr_setting_groups[other].place);
    const char *advice = mr_foreign_option_advice(name);
    if (advice)
        return mr_fail(MR_EINVAL, "unknown setting '%.64s', which is ActiveMQ's: %s", name, advice);
    const char *nearest = nearest_name(*group, last, name);
    return nearest
               ? mr_fail(MR_EINVAL, "unknown setting '%.64s'; the nearest is '%s'", name, nearest)
               : mr_fail(MR_EINVAL, "unknown setting '%.64s'", name);
}
