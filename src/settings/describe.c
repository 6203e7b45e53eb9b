/*
 * The effective settings as YAML. Keys follow the table and entries the alphabet, so two files that
 * mean the same print the same. A pool shows what it inherits. A destination pattern shows only its
 * own keys, since what it inherits depends on the destination; the defaults are under '>'.
 */
#include <stdlib.h>

#include "base/error.h"
#include "settings/entries.h"

#define EVERY_DESTINATION ">"

/* Prints the keys that `only` sets, or all that have a value if it is NULL. */
static void print_keys(struct mr_buffer *to, enum mr_group group, const void *options,
                       const struct mr_settings_entry *only)
{
    const struct mr_setting_group *table = &mr_setting_groups[group];
    for (size_t i = 0; i < table->count; i++) {
        size_t start = to->size;
        mr_buffer_printf(to, "%s%s: ", table->section ? "    " : "", table->settings[i].name);
        if ((!only || only->values[i]) && mr_setting_print(&table->settings[i], options, to))
            mr_buffer_printf(to, "\n");
        else
            to->size = start;
    }
}

static void print_entry(struct mr_buffer *to, const mr_settings *settings, enum mr_group group,
                        const char *id, const struct mr_settings_entry *only)
{
    union mr_any_options options;
    if (group == MR_GROUP_POOL)
        mr_settings_pool_options(settings, mr_text_of(id), &options.pool);
    else
        mr_settings_fill(settings, group, id, &options);

    mr_buffer_printf(to, "  ");
    mr_setting_print_text(to, mr_text_of(id));
    mr_buffer_printf(to, ":\n");
    print_keys(to, group, &options, only);
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp((*(struct mr_settings_entry *const *)a)->id,
                  (*(struct mr_settings_entry *const *)b)->id);
}

/* `root` is the entry that comes first and in full even if nobody made it, or "". */
static void print_section(struct mr_buffer *to, const mr_settings *settings, enum mr_group group,
                          const char *root)
{
    const struct mr_buffer *entries = &settings->sections[group].entries;
    struct mr_buffer sorted = {0};
    if (!mr_buffer_append(&sorted, entries->data, entries->size)) {
        to->failed = true;
        return;
    }
    qsort(sorted.data, mr_buffer_count(&sorted, struct mr_settings_entry *),
          sizeof(struct mr_settings_entry *), compare_ids);

    mr_buffer_printf(to, "%s:%s\n", mr_setting_groups[group].section,
                     *root || sorted.size ? "" : " {}");
    if (*root)
        print_entry(to, settings, group, root, NULL);
    const struct mr_settings_entry *entry;
    for (size_t i = 0; (entry = mr_settings_entry_at(&sorted, i)); i++)
        if (strcmp(entry->id, root) != 0)
            print_entry(to, settings, group, entry->id, group == MR_GROUP_POOL ? NULL : entry);
    mr_buffer_free(&sorted);
}

mr_status mr_settings_describe(const mr_settings *settings, char **out)
{
    struct mr_buffer text = {0};

    mr_buffer_printf(&text, MR_LISTEN_KEY ":%s\n", mr_settings_listener(settings, 0) ? "" : " []");
    for (size_t i = 0; mr_settings_listener(settings, i); i++) {
        mr_buffer_printf(&text, "  - ");
        mr_setting_print_location(&text, mr_settings_listener(settings, i));
        mr_buffer_printf(&text, "\n");
    }
    for (enum mr_group group = 0; group <= MR_LAST_TOP_GROUP; group++) {
        union mr_any_options options;
        mr_settings_fill(settings, group, "", &options);
        print_keys(&text, group, &options, NULL);
    }
    print_section(&text, settings, MR_GROUP_POOL, MR_DEFAULT_POOL);
    print_section(&text, settings, MR_GROUP_DESTINATION, EVERY_DESTINATION);
    print_section(&text, settings, MR_GROUP_BRIDGE, "");
    print_section(&text, settings, MR_GROUP_USER_GROUP, "");
    print_section(&text, settings, MR_GROUP_USER, "");

    mr_buffer_append(&text, "", 1);
    if (text.failed) {
        mr_buffer_free(&text);
        return mr_out_of_memory();
    }
    *out = text.data;
    return MR_OK;
}
