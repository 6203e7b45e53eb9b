/* Making and changing an mr_settings. A change that fails leaves the settings as they were. */
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "base/pattern.h"
#include "settings/entries.h"

mr_status mr_settings_create(mr_settings **out)
{
    mr_settings *settings = calloc(1, sizeof *settings);
    if (!settings)
        return mr_out_of_memory();
    *out = settings;
    return MR_OK;
}

static void free_entry(struct mr_settings_entry *entry, enum mr_group group)
{
    for (size_t i = 0; i < mr_setting_groups[group].count; i++)
        free(entry->values[i]);
    free(entry->id);
    free(entry);
}

void mr_settings_make_standalone(mr_settings *settings)
{
    settings->is_standalone = true;
}

bool mr_settings_are_standalone(const mr_settings *settings)
{
    return settings->is_standalone;
}

void mr_settings_clear_listeners(mr_settings *settings)
{
    for (size_t i = 0; i < mr_buffer_count(&settings->listeners, char *); i++)
        free(mr_buffer_items(&settings->listeners, char *)[i]);
    mr_buffer_free(&settings->listeners);
}

void mr_settings_destroy(mr_settings *settings)
{
    if (!settings)
        return;
    for (enum mr_group group = 0; group <= MR_LAST_FILE_GROUP; group++) {
        struct mr_section *section = &settings->sections[group];
        struct mr_settings_entry *entry;
        for (size_t i = 0; (entry = mr_settings_entry_at(&section->entries, i)); i++)
            free_entry(entry, group);
        mr_buffer_free(&section->entries);
        mr_map_free(&section->by_id);
    }
    mr_buffer_free(&settings->patterns);
    mr_buffer_free(&settings->queues);
    mr_settings_clear_listeners(settings);
    free(settings);
}

/* How specific a pattern's next segment is, from least to most: `>`, `*`, a word, or its end. */
static int take_weight(struct mr_text *pattern)
{
    struct mr_text segment;
    if (!mr_text_split(pattern, '.', &segment))
        return 3;
    if (mr_text_equal(segment, MR_TEXT(">")))
        return 0;
    return mr_text_equal(segment, MR_TEXT("*")) ? 1 : 2;
}

/* The leftmost segments that differ in weight decide. */
static bool is_more_specific(struct mr_text a, struct mr_text b)
{
    while (a.data || b.data) {
        int difference = take_weight(&a) - take_weight(&b);
        if (difference != 0)
            return difference > 0;
    }
    return false;
}

/* The caller has reserved space in `patterns` and `queues`. */
static void index_destination(mr_settings *settings, struct mr_settings_entry *entry)
{
    struct mr_text id = mr_text_of(entry->id);
    if (!mr_pattern_has_wildcard(id)) {
        if (mr_text_starts(id, MR_TEXT("queue.")))
            mr_buffer_append(&settings->queues, &entry, sizeof(struct mr_settings_entry *));
        return;
    }
    struct mr_settings_entry **patterns =
        mr_buffer_items(&settings->patterns, struct mr_settings_entry *);
    size_t place = mr_buffer_count(&settings->patterns, struct mr_settings_entry *);
    for (; place > 0 && is_more_specific(mr_text_of(patterns[place - 1]->id), id); place--)
        patterns[place] = patterns[place - 1];
    patterns[place] = entry;
    settings->patterns.size += sizeof(struct mr_settings_entry *);
}

static struct mr_settings_entry *add_entry(mr_settings *settings, enum mr_group group,
                                           const char *id)
{
    const size_t slot = sizeof(struct mr_settings_entry *);
    struct mr_section *section = &settings->sections[group];
    bool is_destination = group == MR_GROUP_DESTINATION;

    struct mr_settings_entry *entry =
        calloc(1, sizeof *entry + mr_setting_groups[group].count * sizeof(char *));
    if (!entry)
        return NULL;
    entry->id = strdup(id);
    if (!entry->id || !mr_buffer_reserve(&section->entries, slot) ||
        (is_destination && (!mr_buffer_reserve(&settings->patterns, slot) ||
                            !mr_buffer_reserve(&settings->queues, slot))) ||
        !mr_map_put(&section->by_id, mr_text_of(entry->id), entry)) {
        free_entry(entry, group);
        return NULL;
    }
    mr_buffer_append(&section->entries, &entry, slot);
    if (is_destination)
        index_destination(settings, entry);
    return entry;
}

static mr_status append_pool_id(struct mr_buffer *to, const char *id)
{
    static const char *const keywords[] = {MR_DEFAULT_POOL, "queue", "topic"};

    if (strpbrk(id, "*>"))
        return mr_fail(MR_EINVAL,
                       "the pool id '%.200s' needs no wildcard: an entry serves every id below it",
                       id);
    if (!*id || *id == '/' || *id == '.' || strstr(id, "://") || id[strlen(id) - 1] == '.')
        return mr_fail(MR_EINVAL, "the pool id '%.200s' must be dotted, like queue.orders", id);

    size_t first = strcspn(id, ".");
    const char *head = id;
    for (size_t i = 0; i < sizeof keywords / sizeof *keywords; i++)
        if (strlen(keywords[i]) == first && strncasecmp(keywords[i], id, first) == 0)
            head = keywords[i];
    return mr_buffer_printf(to, "%.*s%s", (int)first, head, id + first) ? MR_OK
                                                                        : mr_out_of_memory();
}

/* `id` is in its one spelling. */
static mr_status check_pool_has_a_use(const char *id)
{
    struct mr_text head = {id, strcspn(id, ".")};
    if (strchr(id, ','))
        return mr_fail(MR_EINVAL, "nothing can use the pool '%.200s': no name has a comma", id);
    if (strcmp(id, MR_DEFAULT_POOL) == 0 || mr_text_equal(head, MR_TEXT("queue")) ||
        mr_text_equal(head, MR_TEXT("topic")))
        return MR_OK;
    return mr_fail(MR_EINVAL,
                   "nothing can use the pool '%.200s': an id is default, queue or topic, or starts "
                   "with queue. or topic.",
                   id);
}

static mr_status append_id(struct mr_buffer *to, enum mr_group group, const char *id)
{
    const char *section = mr_setting_groups[group].section;
    if (section && (!id || !*id))
        return mr_fail(MR_EINVAL, "an entry of %s needs a name", section);
    if (mr_setting_check_text("an entry's name", mr_text_of(id)) != MR_OK)
        return MR_EINVAL;
    if (group == MR_GROUP_DESTINATION)
        return mr_setting_append_pattern(to, mr_text_of(id));
    if (group == MR_GROUP_POOL)
        return append_pool_id(to, id);
    return mr_buffer_printf(to, "%s", id) ? MR_OK : mr_out_of_memory();
}

mr_status mr_settings_open_entry(mr_settings *settings, enum mr_group group, const char *id,
                                 struct mr_settings_entry **out)
{
    struct mr_buffer plain = {0};
    mr_status status = append_id(&plain, group, id);
    if (status == MR_OK && group == MR_GROUP_POOL && settings->is_standalone)
        status = check_pool_has_a_use(plain.data);
    if (status == MR_OK) {
        *out = mr_map_get(&settings->sections[group].by_id, mr_buffer_text(&plain));
        if (!*out && !(*out = add_entry(settings, group, plain.data)))
            status = mr_out_of_memory();
    }
    mr_buffer_free(&plain);
    return status;
}

/* A pattern may cover a name on its own list, but an entry for that name would forward nothing. */
static mr_status check_targets(struct mr_text id, struct mr_text targets)
{
    for (struct mr_forward_item item; mr_forward_item_next(&targets, &item);)
        if (mr_text_equal(item.id, id))
            return mr_fail(MR_EINVAL,
                           "forwardTo of %.*s lists that destination itself; to keep a copy there, "
                           "set forwardOnly: false",
                           MR_TEXT_ARGS(id));
    return MR_OK;
}

/*
 * An advisory is made for each watcher and goes straight to it, so no topic could keep or copy it.
 */
static bool is_lost_on_advisories(const struct mr_setting *setting, const char *id)
{
    return mr_text_starts(mr_text_of(id), MR_TEXT("topic." MR_ADVISORY_ROOT)) &&
           (setting->type == MR_SETTING_FORWARDS || strcmp(setting->name, "historySize") == 0 ||
            strcmp(setting->name, "historyTime") == 0);
}

/* Refuses a key, with its tidy value, that would have no effect in that entry of destinations. */
static mr_status check_effect(const char *pattern, const struct mr_setting *setting,
                              const char *value)
{
    struct mr_buffer id = {0};
    mr_status status = append_id(&id, MR_GROUP_DESTINATION, pattern);
    if (status == MR_OK && !mr_setting_suits(setting, id.data))
        status = mr_fail(MR_EINVAL, "%s applies only to topics, and so not to %.200s",
                         setting->name, id.data);
    if (status == MR_OK && is_lost_on_advisories(setting, id.data))
        status = mr_fail(MR_EINVAL, "%s does not apply to advisories, and so not to %.200s",
                         setting->name, id.data);
    if (status == MR_OK && setting->type == MR_SETTING_FORWARDS)
        status = check_targets(mr_buffer_text(&id), mr_text_of(value));
    mr_buffer_free(&id);
    return status;
}

mr_status mr_settings_assign(mr_settings *settings, enum mr_group group, const char *id,
                             const struct mr_setting *setting, const char *value)
{
    char *tidy;
    mr_status status = mr_setting_tidy(setting, value, &tidy);
    if (status != MR_OK)
        return status;
    struct mr_settings_entry *entry;
    if (group == MR_GROUP_DESTINATION)
        status = check_effect(id, setting, tidy);
    if (status == MR_OK)
        status = mr_settings_open_entry(settings, group, id, &entry);
    if (status != MR_OK) {
        free(tidy);
        return status;
    }
    char **slot = &entry->values[setting - mr_setting_groups[group].settings];
    free(*slot);
    *slot = tidy;
    return MR_OK;
}

static mr_status set_among(mr_settings *settings, enum mr_group group, enum mr_group last,
                           const char *id, const char *name, const char *value)
{
    const struct mr_setting *setting;
    mr_status status = mr_setting_find(&group, last, name, &setting);
    return status == MR_OK ? mr_settings_assign(settings, group, id, setting, value) : status;
}

mr_status mr_settings_set(mr_settings *settings, const char *name, const char *value)
{
    if (name && strcasecmp(name, MR_LISTEN_KEY) == 0)
        return mr_settings_add_listener(settings, value);
    return set_among(settings, MR_GROUP_SERVICE, MR_LAST_TOP_GROUP, "", name, value);
}

mr_status mr_settings_set_pool(mr_settings *settings, const char *id, const char *name,
                               const char *value)
{
    return set_among(settings, MR_GROUP_POOL, MR_GROUP_POOL, id, name, value);
}

mr_status mr_settings_set_destination(mr_settings *settings, const char *pattern, const char *name,
                                      const char *value)
{
    return set_among(settings, MR_GROUP_DESTINATION, MR_GROUP_DESTINATION, pattern, name, value);
}

mr_status mr_settings_set_user(mr_settings *settings, const char *user, const char *name,
                               const char *value)
{
    return set_among(settings, MR_GROUP_USER, MR_GROUP_USER, user, name, value);
}

static mr_status set_by_path(mr_settings *settings, const char *key, const char *value)
{
    const char *first_dot = strchr(key, '.'), *last_dot = strrchr(key, '.');
    struct mr_text head = {key, strcspn(key, ".")};
    for (enum mr_group group = MR_LAST_TOP_GROUP + 1; group <= MR_LAST_FILE_GROUP; group++) {
        const char *section = mr_setting_groups[group].section;
        if (!mr_text_equal_any_case(head, mr_text_of(section)))
            continue;
        if (first_dot == last_dot)
            return mr_fail(MR_EINVAL, "write a key of %s as %s.NAME.KEY", section, section);
        char *id = strndup(first_dot + 1, (size_t)(last_dot - first_dot - 1));
        mr_status status =
            id ? set_among(settings, group, group, id, last_dot + 1, value) : mr_out_of_memory();
        free(id);
        return status;
    }
    return mr_settings_set(settings, key, value);
}

mr_status mr_settings_override(mr_settings *settings, const char *key, const char *value)
{
    struct mr_buffer expanded = {0};
    mr_status status = mr_setting_expand(value, &expanded);
    if (status == MR_OK)
        status = set_by_path(settings, key, expanded.data);
    mr_buffer_free(&expanded);
    return status;
}

mr_status mr_settings_set_bridge(mr_settings *settings, const char *bridge, const char *name,
                                 const char *value)
{
    return set_among(settings, MR_GROUP_BRIDGE, MR_GROUP_BRIDGE, bridge, name, value);
}

mr_status mr_settings_set_group(mr_settings *settings, const char *group, const char *name,
                                const char *value)
{
    return set_among(settings, MR_GROUP_USER_GROUP, MR_GROUP_USER_GROUP, group, name, value);
}

static mr_status check_listener(const mr_settings *settings, const char *text)
{
    struct mr_uri *uri;
    mr_status status = mr_setting_check_text("a listener", mr_text_of(text));
    if (status == MR_OK)
        status = mr_uri_parse(text, &uri);
    if (status != MR_OK)
        return status;

    struct mr_listener_options options;
    if (mr_setting_place_in(MR_LISTENER_SCHEMES, uri->scheme) < 0)
        status = mr_fail(MR_EINVAL, "a listener's scheme must be one of %s, not '%.64s'",
                         MR_LISTENER_SCHEMES, uri->scheme);
    else if (!*uri->host || uri->user)
        status = mr_fail(MR_EINVAL, "write a listener as %s://HOST:PORT", uri->scheme);
    else
        status = mr_settings_listener_options(settings, uri, &options);
    mr_uri_free(uri);
    return status;
}

mr_status mr_settings_add_listener(mr_settings *settings, const char *uri)
{
    mr_status status = check_listener(settings, uri);
    if (status != MR_OK)
        return status;
    char *copy = strdup(uri);
    if (!copy || !mr_buffer_append(&settings->listeners, &copy, sizeof copy)) {
        free(copy);
        return mr_out_of_memory();
    }
    return MR_OK;
}

static mr_status copy_entry(mr_settings *to, enum mr_group group,
                            const struct mr_settings_entry *from)
{
    struct mr_settings_entry *entry = add_entry(to, group, from->id);
    if (!entry)
        return mr_out_of_memory();
    for (size_t i = 0; i < mr_setting_groups[group].count; i++)
        if (from->values[i] && !(entry->values[i] = strdup(from->values[i])))
            return mr_out_of_memory();
    return MR_OK;
}

static mr_status copy_listeners(mr_settings *to, const mr_settings *from)
{
    mr_status status = MR_OK;
    const char *uri;
    mr_settings_clear_listeners(to);
    for (size_t i = 0; status == MR_OK && (uri = mr_settings_listener(from, i)); i++)
        status = mr_settings_add_listener(to, uri);
    return status;
}

mr_status mr_settings_copy(const mr_settings *settings, mr_settings **out)
{
    if (!settings)
        return mr_settings_create(out);
    mr_settings *copy;
    mr_status status = mr_settings_create(&copy);
    if (status != MR_OK)
        return status;

    copy->is_standalone = settings->is_standalone;
    status = copy_listeners(copy, settings);
    for (enum mr_group group = 0; group <= MR_LAST_FILE_GROUP; group++) {
        const struct mr_buffer *entries = &settings->sections[group].entries;
        for (size_t i = 0; status == MR_OK && mr_settings_entry_at(entries, i); i++)
            status = copy_entry(copy, group, mr_settings_entry_at(entries, i));
    }
    if (status != MR_OK) {
        mr_settings_destroy(copy);
        return status;
    }
    *out = copy;
    return MR_OK;
}

static bool same_listeners(const mr_settings *a, const mr_settings *b)
{
    if (a->listeners.size != b->listeners.size)
        return false;
    for (size_t i = 0; mr_settings_listener(a, i); i++)
        if (strcmp(mr_settings_listener(a, i), mr_settings_listener(b, i)) != 0)
            return false;
    return true;
}

static void note(struct mr_buffer *names, const char *name)
{
    mr_buffer_printf(names, "%s%s", names->size ? ", " : "", name);
}

static mr_status keep_fixed_keys(mr_settings *merged, const mr_settings *current,
                                 enum mr_group group, struct mr_buffer *kept)
{
    union mr_any_options old, new;
    mr_settings_fill(current, group, "", &old);
    mr_settings_fill(merged, group, "", &new);

    const struct mr_settings_entry *from =
        mr_settings_entry_at(&current->sections[group].entries, 0);
    struct mr_settings_entry *to;
    mr_status status = mr_settings_open_entry(merged, group, "", &to);
    for (size_t i = 0; status == MR_OK && i < mr_setting_groups[group].count; i++) {
        const struct mr_setting *setting = &mr_setting_groups[group].settings[i];
        if (setting->flags & MR_SETTING_LIVE || mr_setting_equal(setting, &old, &new))
            continue;
        note(kept, setting->name);
        free(to->values[i]);
        to->values[i] = NULL;
        if (from && from->values[i] && !(to->values[i] = strdup(from->values[i])))
            status = mr_out_of_memory();
    }
    return status;
}

mr_status mr_settings_merge_live(const mr_settings *current, const mr_settings *wanted,
                                 mr_settings **out, struct mr_buffer *kept)
{
    mr_settings *merged;
    mr_status status = mr_settings_copy(wanted, &merged);
    if (status != MR_OK)
        return status;

    if (!same_listeners(current, wanted)) {
        note(kept, MR_LISTEN_KEY);
        status = copy_listeners(merged, current);
    }
    for (enum mr_group group = 0; status == MR_OK && group <= MR_LAST_TOP_GROUP; group++)
        status = keep_fixed_keys(merged, current, group, kept);
    if (status == MR_OK && kept->failed)
        status = mr_out_of_memory();
    if (status != MR_OK) {
        mr_settings_destroy(merged);
        return status;
    }
    *out = merged;
    return MR_OK;
}
