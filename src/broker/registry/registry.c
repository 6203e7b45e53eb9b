/* The registry's life, and what is asked of it by name. */
#include <millrace/settings.h>
#include <stdlib.h>

#include "broker/registry/matcher.h"
#include "broker/registry/registration.h"

mr_status mr_registry_create(struct mr_shared *shared, const mr_settings *settings,
                             struct mr_timer *sweep_timer)
{
    struct mr_registry *registry = malloc(sizeof *registry);
    if (!registry)
        return mr_out_of_memory();
    *registry = (struct mr_registry){shared, sweep_timer, .lock = PTHREAD_MUTEX_INITIALIZER};
    mr_list_init(&registry->all);
    shared->registry = registry;
    shared->decide = mr_redelivery_decide;
    const char *virtual_topics = shared->options.virtual_topics; /* borrowed from `settings` */
    if (virtual_topics && !(registry->virtual_topics = strdup(virtual_topics)))
        return mr_out_of_memory();
    shared->options.virtual_topics = registry->virtual_topics;
    return mr_settings_copy(settings, &registry->settings);
}

void mr_registry_prepare_stop(struct mr_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    mr_list_each (registration, &registry->all, struct mr_registration, node)
        mr_destination_prepare_stop(registration->destination);
    pthread_mutex_unlock(&registry->lock);
}

void mr_registry_close_all(struct mr_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    registry->closed = true;
    mr_list_each (registration, &registry->all, struct mr_registration, node)
        mr_registry_remove_locked(registry, registration);
    pthread_mutex_unlock(&registry->lock);
}

void mr_registry_destroy(struct mr_registry *registry)
{
    if (!registry)
        return;
    mr_map_free(&registry->named);
    mr_map_free(&registry->durables);
    mr_settings_destroy(registry->settings);
    pthread_mutex_destroy(&registry->lock);
    free(registry->virtual_topics);
    free(registry);
}

static mr_status restore_locked(struct mr_registry *registry, const struct mr_stored_queue *stored,
                                struct mr_registration **out)
{
    struct mr_name name;
    if (stored->client_id && stored->durable_name)
        return mr_registry_add_locked(registry,
                                      &(struct mr_definition){MR_KIND_DURABLE, .stored = *stored},
                                      MR_BEYOND_LIMIT, out);
    if (!mr_name_split(mr_text_of(stored->destination), &name) || name.scope != MR_SCOPE_PUBLIC)
        return mr_fail(MR_ESTORE, "the store is damaged: it lists a destination named %s",
                       stored->destination);
    *out = mr_map_get(&registry->named, name.whole); /* a topic may have come with its subscriber */
    return *out ? MR_OK : mr_registry_add_named_locked(registry, &name, MR_BEYOND_LIMIT, out);
}

mr_status mr_registry_restore(struct mr_registry *registry, const struct mr_stored_queue *stored)
{
    struct mr_registration *registration;
    pthread_mutex_lock(&registry->lock);
    mr_status status = restore_locked(registry, stored, &registration);
    if (status == MR_OK)
        mr_destination_restore(registration->destination, stored);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

struct restoring {
    struct mr_registry *registry;
    mr_status status;
};

static void restore_topic(const struct mr_payload *retained, void *context)
{
    struct restoring *restoring = context;
    struct mr_stored_queue topic = {.destination =
                                        mr_payload_field(retained, MR_FIELD_DESTINATION).data};
    struct mr_registration *registration;
    pthread_mutex_lock(&restoring->registry->lock);
    if (restoring->status == MR_OK)
        restoring->status = restore_locked(restoring->registry, &topic, &registration);
    pthread_mutex_unlock(&restoring->registry->lock);
}

mr_status mr_registry_restore_retained(struct mr_registry *registry)
{
    struct restoring restoring = {registry, MR_OK};
    mr_status status =
        mr_records_each(&registry->shared->retained, MR_TEXT(""), restore_topic, &restoring);
    return status == MR_OK ? restoring.status : status;
}

static mr_status declare_locked(struct mr_registry *registry, const char *id)
{
    struct mr_buffer text = {0};
    struct mr_name name;
    struct mr_registration *queue;
    size_t longest = (size_t)registry->shared->options.max_name_length;
    mr_status status = mr_buffer_printf(&text, "/queue/%s", id + strlen("queue."))
                           ? mr_name_parse(mr_buffer_text(&text), longest, &name)
                           : mr_out_of_memory();
    if (status == MR_OK)
        status = mr_registry_open_locked(registry, &name, MR_BEYOND_LIMIT, &queue);
    if (status == MR_OK)
        queue->permanent = true;
    mr_buffer_free(&text);
    return status;
}

mr_status mr_registry_declare(struct mr_registry *registry, const mr_settings *settings,
                              bool only_new)
{
    mr_status status = MR_OK;
    const char *id;
    pthread_mutex_lock(&registry->lock);
    for (size_t i = 0; status == MR_OK && (id = mr_settings_declared_queue(settings, i)); i++) {
        const char *old = only_new ? mr_settings_declared_queue(registry->settings, i) : NULL;
        if (!old || strcmp(old, id) != 0)
            status = declare_locked(registry, id);
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

void mr_registry_configure(struct mr_registry *registry, mr_settings *settings)
{
    pthread_mutex_lock(&registry->lock);
    mr_settings_destroy(registry->settings);
    registry->settings = settings;
    mr_list_each (registration, &registry->all, struct mr_registration, node) {
        const char *name = mr_destination_name(registration->destination).data;
        if (mr_destination_configure(registration->destination, settings) != MR_OK)
            mr_log(MR_LOG_WARNING, "%s keeps its old pool or history: %s", name, mr_last_error());
        if (mr_forwards_renew_locked(registry, registration->destination) != MR_OK)
            mr_log(MR_LOG_WARNING, "%s keeps its old forwardTo: %s", name, mr_last_error());
    }
    pthread_mutex_unlock(&registry->lock);
}

void mr_registry_options(struct mr_registry *registry, struct mr_text name,
                         struct mr_destination_options *out)
{
    pthread_mutex_lock(&registry->lock);
    mr_destination_options(registry->settings, name, out);
    pthread_mutex_unlock(&registry->lock);
}

bool mr_registry_entry_options(struct mr_registry *registry, size_t index,
                               struct mr_destination_options *out)
{
    pthread_mutex_lock(&registry->lock);
    bool exists = mr_settings_destination_entry(registry->settings, index, out);
    pthread_mutex_unlock(&registry->lock);
    return exists;
}

size_t mr_registry_count(struct mr_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    size_t count = registry->named.count + registry->durables.count;
    pthread_mutex_unlock(&registry->lock);
    return count;
}

static void list(const struct mr_registration *registration, struct mr_buffer *out)
{
    if (mr_buffer_append(out, &registration->destination, sizeof(struct mr_destination *)))
        mr_destination_retain(registration->destination);
}

void mr_registry_list(struct mr_registry *registry, struct mr_text names, struct mr_buffer *out)
{
    struct mr_buffer covered = {0};
    pthread_mutex_lock(&registry->lock);
    if (names.data) {
        mr_names_find_locked(registry, names, &covered);
    } else {
        mr_list_each (registration, &registry->all, struct mr_registration, node)
            if (registration->kind != MR_KIND_SUBSCRIBER)
                list(registration, out);
    }
    for (size_t i = 0; i < mr_buffer_count(&covered, void *); i++)
        list(mr_buffer_items(&covered, void *)[i], out);
    pthread_mutex_unlock(&registry->lock);
    out->failed |= covered.failed;
    mr_buffer_free(&covered);
}

void mr_registry_list_all(struct mr_registry *registry, struct mr_buffer *out)
{
    pthread_mutex_lock(&registry->lock);
    mr_list_each (registration, &registry->all, struct mr_registration, node)
        list(registration, out);
    pthread_mutex_unlock(&registry->lock);
}

static mr_status find_locked(struct mr_registry *registry, struct mr_text name,
                             struct mr_registration **out)
{
    *out = mr_map_get(&registry->named, name);
    return *out ? MR_OK
                : mr_fail(MR_ENOTFOUND, "there is no destination named %.*s", MR_TEXT_ARGS(name));
}

static mr_status pin_and_unlock(struct mr_registry *registry, mr_status status,
                                const struct mr_registration *found, struct mr_destination **out)
{
    if (status == MR_OK) {
        *out = found->destination;
        mr_destination_pin(*out);
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

mr_status mr_registry_find(struct mr_registry *registry, struct mr_text name,
                           struct mr_destination **out)
{
    struct mr_registration *found;
    pthread_mutex_lock(&registry->lock);
    mr_status status = find_locked(registry, name, &found);
    return pin_and_unlock(registry, status, found, out);
}

mr_status mr_registry_open(struct mr_registry *registry, const struct mr_name *name,
                           enum mr_registry_bound bound, struct mr_destination **out)
{
    struct mr_registration *found;
    pthread_mutex_lock(&registry->lock);
    mr_status status = mr_registry_open_locked(registry, name, bound, &found);
    return pin_and_unlock(registry, status, found, out);
}

mr_status mr_registry_add_temporary(struct mr_registry *registry, const struct mr_name *name,
                                    struct mr_destination **out)
{
    struct mr_registration *added = NULL;
    pthread_mutex_lock(&registry->lock);
    mr_status status =
        mr_map_get(&registry->named, name->whole)
            ? mr_fail(MR_EDENIED, "%.*s belongs to another connection", MR_TEXT_ARGS(name->whole))
            : mr_registry_add_named_locked(registry, name, MR_WITHIN_LIMIT, &added);
    return pin_and_unlock(registry, status, added, out);
}

void mr_registry_delete_temporary(struct mr_registry *registry, struct mr_text name)
{
    pthread_mutex_lock(&registry->lock);
    mr_registry_remove_locked(registry, mr_map_get(&registry->named, name));
    pthread_mutex_unlock(&registry->lock);
}

static mr_status delete_locked(struct mr_registry *registry, struct mr_registration *registration,
                               int64_t *stored_id)
{
    const struct mr_definition *definition = mr_destination_definition(registration->destination);
    const char *name = definition->stored.destination;
    if (definition->temporary)
        return mr_fail(MR_EBUSY, "%s is temporary, and goes with its connection", name);
    if (registration->forwarded_to > 0)
        return mr_fail(MR_EBUSY, "%s is named by another destination's forwardTo", name);
    if (registration->named_by > 0)
        return mr_fail(MR_EBUSY, "%s has consumers or subscriptions: close them first", name);
    *stored_id = definition->stored.id;
    mr_registry_remove_locked(registry, registration);
    return MR_OK;
}

mr_status mr_registry_delete(struct mr_registry *registry, const char *name, int64_t *stored_id)
{
    struct mr_registration *found;
    pthread_mutex_lock(&registry->lock);
    mr_status status = find_locked(registry, mr_text_of(name), &found);
    if (status == MR_OK)
        status = delete_locked(registry, found, stored_id);
    pthread_mutex_unlock(&registry->lock);
    return status;
}
