/* Fills the option structs: the defaults first, then each source from general to specific. */
#include <inttypes.h>

#include "base/error.h"
#include "base/pattern.h"
#include "settings/entries.h"

static const struct mr_settings_entry *find(const mr_settings *settings, enum mr_group group,
                                            struct mr_text id)
{
    return mr_map_get(&settings->sections[group].by_id, id);
}

static bool sets_retry_field(const struct mr_settings_entry *entry, size_t offset)
{
    const struct mr_setting_group *table = &mr_setting_groups[MR_GROUP_DESTINATION];
    offset += offsetof(struct mr_destination_options, retry);
    for (size_t i = 0; i < table->count; i++)
        if (entry->values[i] && table->settings[i].offset == offset)
            return true;
    return false;
}

/*
 * An entry that sets a delay or a factor, and inherits a strategy that has none, gets one that has.
 */
static void imply_strategy(const struct mr_settings_entry *entry, struct mr_retry_options *retry)
{
    if (sets_retry_field(entry, offsetof(struct mr_retry_options, strategy)))
        return;
    if (sets_retry_field(entry, offsetof(struct mr_retry_options, factor)) &&
        mr_setting_place_in("default,fixed", retry->strategy) >= 0)
        snprintf(retry->strategy, sizeof retry->strategy, "exponential");
    else if (sets_retry_field(entry, offsetof(struct mr_retry_options, delay)) &&
             mr_setting_place_in("default", retry->strategy) >= 0)
        snprintf(retry->strategy, sizeof retry->strategy, "fixed");
}

/* Copies the keys that the entry sets into a group's struct. The entry may be NULL. */
static void apply(const struct mr_settings_entry *entry, enum mr_group group, void *options)
{
    for (size_t i = 0; entry && i < mr_setting_groups[group].count; i++)
        if (entry->values[i])
            mr_setting_store(&mr_setting_groups[group].settings[i], entry->values[i], options);
    if (entry && group == MR_GROUP_DESTINATION)
        imply_strategy(entry, &((struct mr_destination_options *)options)->retry);
}

void mr_settings_fill(const mr_settings *settings, enum mr_group group, const char *id,
                      void *options)
{
    mr_setting_defaults(group, options);
    apply(find(settings, group, mr_text_of(id)), group, options);
}

static mr_status set_option(enum mr_group group, void *options, const char *name, const char *value)
{
    const struct mr_setting *setting;
    mr_status status = mr_setting_find(&group, group, name, &setting);
    return status == MR_OK ? mr_setting_store(setting, value, options) : status;
}

static mr_status read_uri(enum mr_group group, void *options, const struct mr_uri *uri)
{
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && i < uri->option_count; i++)
        status = set_option(group, options, uri->options[i].name, uri->options[i].value);
    return status;
}

void mr_settings_broker_options(const mr_settings *settings, struct mr_broker_options *out)
{
    mr_settings_fill(settings, MR_GROUP_BROKER, "", out);
}

void mr_settings_service_options(const mr_settings *settings, struct mr_service_options *out)
{
    mr_settings_fill(settings, MR_GROUP_SERVICE, "", out);
}

mr_status mr_settings_listener_options(const mr_settings *settings, const struct mr_uri *uri,
                                       struct mr_listener_options *out)
{
    mr_settings_fill(settings, MR_GROUP_LISTENER, "", out);
    return uri ? read_uri(MR_GROUP_LISTENER, out, uri) : MR_OK;
}

void mr_settings_destination_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_destination_options *out)
{
    mr_setting_defaults(MR_GROUP_DESTINATION, out);
    const struct mr_settings_entry *entry;
    for (size_t i = 0; (entry = mr_settings_entry_at(&settings->patterns, i)); i++)
        if (mr_pattern_covers(mr_text_of(entry->id), id))
            apply(entry, MR_GROUP_DESTINATION, out);
    apply(find(settings, MR_GROUP_DESTINATION, id), MR_GROUP_DESTINATION, out);
}

const char *mr_settings_pool_options(const mr_settings *settings, struct mr_text id,
                                     struct mr_pool_options *out)
{
    const char *nearest = MR_DEFAULT_POOL;
    mr_settings_fill(settings, MR_GROUP_POOL, nearest, out);
    for (size_t size = 1; size <= id.size; size++) {
        if (size < id.size && id.data[size] != '.')
            continue;
        const struct mr_settings_entry *entry =
            find(settings, MR_GROUP_POOL, (struct mr_text){id.data, size});
        if (entry) {
            apply(entry, MR_GROUP_POOL, out);
            nearest = entry->id;
        }
    }
    return nearest;
}

mr_status mr_settings_check_pool(const mr_settings *settings, const char *id)
{
    struct mr_pool_options pool;
    mr_settings_pool_options(settings, mr_text_of(id), &pool);
    if (pool.maximum_pool_size != MR_UNLIMITED && pool.core_pool_size > pool.maximum_pool_size)
        return mr_fail(MR_EINVAL,
                       "pool %.200s has a corePoolSize (%" PRId64
                       ") above its maximumPoolSize (%" PRId64 "); set both",
                       id, pool.core_pool_size, pool.maximum_pool_size);
    return MR_OK;
}

mr_status mr_settings_check(const mr_settings *settings)
{
    const struct mr_buffer *pools = &settings->sections[MR_GROUP_POOL].entries;
    mr_status status = MR_OK;
    for (size_t i = 0; status == MR_OK && mr_settings_entry_at(pools, i); i++)
        status = mr_settings_check_pool(settings, mr_settings_entry_at(pools, i)->id);
    return status;
}

static const char *id_at(const struct mr_buffer *entries, size_t index)
{
    const struct mr_settings_entry *entry = mr_settings_entry_at(entries, index);
    return entry ? entry->id : NULL;
}

const char *mr_settings_declared_queue(const mr_settings *settings, size_t index)
{
    return id_at(&settings->queues, index);
}

bool mr_settings_destination_entry(const mr_settings *settings, size_t index,
                                   struct mr_destination_options *out)
{
    const char *id = id_at(&settings->sections[MR_GROUP_DESTINATION].entries, index);
    if (id)
        mr_settings_fill(settings, MR_GROUP_DESTINATION, id, out);
    return id != NULL;
}

const char *mr_settings_listener(const mr_settings *settings, size_t index)
{
    return index < mr_buffer_count(&settings->listeners, char *)
               ? mr_buffer_items(&settings->listeners, char *)[index]
               : NULL;
}

bool mr_settings_user(const mr_settings *settings, size_t index, struct mr_user_options *out)
{
    const char *name = id_at(&settings->sections[MR_GROUP_USER].entries, index);
    if (!name)
        return false;
    mr_settings_fill(settings, MR_GROUP_USER, name, out);
    out->name = name;
    return true;
}

bool mr_settings_bridge(const mr_settings *settings, size_t index, struct mr_bridge_options *out)
{
    const char *name = id_at(&settings->sections[MR_GROUP_BRIDGE].entries, index);
    if (!name)
        return false;
    mr_settings_fill(settings, MR_GROUP_BRIDGE, name, out);
    out->name = name;
    return true;
}

bool mr_settings_group(const mr_settings *settings, struct mr_text name,
                       struct mr_rights_options *out)
{
    const struct mr_settings_entry *entry = find(settings, MR_GROUP_USER_GROUP, name);
    if (entry)
        mr_settings_fill(settings, MR_GROUP_USER_GROUP, entry->id, out);
    return entry != NULL;
}

void mr_pool_options_init(struct mr_pool_options *options)
{
    mr_setting_defaults(MR_GROUP_POOL, options);
}

mr_status mr_pool_options_set(struct mr_pool_options *options, const char *name, const char *value)
{
    return set_option(MR_GROUP_POOL, options, name, value);
}

void mr_connection_options_init(struct mr_connection_options *options)
{
    mr_setting_defaults(MR_GROUP_CONNECTION, options);
}

mr_status mr_connection_options_read(struct mr_connection_options *options,
                                     const struct mr_uri *uri)
{
    if (uri->user) {
        options->user = uri->user;
        options->password = uri->password;
    }
    return read_uri(MR_GROUP_CONNECTION, options, uri);
}

void mr_consumer_options_init(struct mr_consumer_options *options,
                              const struct mr_connection_options *connection)
{
    mr_setting_defaults(MR_GROUP_CONSUMER, options);
    options->dispatch_async = connection->dispatch_async;
    options->prefetch = connection->prefetch;
    options->maximum_redeliveries = options->redelivery_delay = MR_INHERITED;
}

mr_status mr_consumer_options_read(struct mr_consumer_options *options,
                                   const struct mr_uri *destination)
{
    return read_uri(MR_GROUP_CONSUMER, options, destination);
}

mr_status mr_consumer_options_set(struct mr_consumer_options *options, const char *name,
                                  const char *value)
{
    return set_option(MR_GROUP_CONSUMER, options, name, value);
}
