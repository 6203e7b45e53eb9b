/* Adding destinations to the registry, and removing them. */
#include "broker/registry/registration.h"

#include <stdlib.h>

#include "broker/registry/matcher.h"

/* The map that lists the destination, and its key there. A subscriber's queue is in none. */
static struct mr_map *map_of(struct mr_registry *registry,
                             const struct mr_registration *registration, struct mr_text *key)
{
    const struct mr_stored_queue *stored =
        &mr_destination_definition(registration->destination)->stored;
    *key = mr_destination_name(registration->destination);
    if (registration->kind != MR_KIND_DURABLE)
        return registration->kind == MR_KIND_SUBSCRIBER ? NULL : &registry->named;
    *key = (struct mr_text){stored->client_id,
                            strlen(stored->client_id) + 1 + strlen(stored->durable_name)};
    return &registry->durables;
}

static mr_status check_bound_locked(struct mr_registry *registry, enum mr_registry_bound bound)
{
    struct mr_shared *shared = registry->shared;
    int64_t most = shared->options.max_destinations;
    if (registry->closed || (shared->stopping && bound == MR_WITHIN_LIMIT))
        return mr_fail(MR_ECLOSED, "the broker has stopped");
    if (bound == MR_BEYOND_LIMIT)
        return MR_OK;
    if ((int64_t)(registry->named.count + registry->durables.count) < most)
        return mr_footprint_check(shared, "destination", 0, false);
    return mr_shared_refuse(
        shared,
        mr_fail(MR_ELIMIT, "the broker has reached maxDestinations (%lld)", (long long)most));
}

/* Has topics feed a durable subscription or a virtual topic's queue, and matches wildcards. */
static mr_status match_locked(struct mr_registry *registry, struct mr_registration *registration)
{
    struct mr_text names = mr_destination_name(registration->destination), path;
    struct mr_name name;
    if (registration->kind == MR_KIND_SUBSCRIBER)
        return MR_OK;
    if (registration->kind == MR_KIND_DURABLE)
        return mr_matcher_open_locked(registry, names, NULL, registration, &registration->matcher);

    mr_status status = MR_OK;
    if (mr_name_split(names, &name) && mr_virtual_topic_of(registry->shared, &name, &path)) {
        struct mr_buffer topic = {0};
        status = mr_buffer_printf(&topic, "/topic/%.*s", (int)path.size, path.data)
                     ? mr_matcher_open_locked(registry, mr_buffer_text(&topic), NULL, registration,
                                              &registration->matcher)
                     : mr_out_of_memory();
        mr_buffer_free(&topic);
        registration->permanent = true;
    }
    mr_sweep_later_locked(registry);
    return status == MR_OK ? mr_matchers_meet_locked(registry, registration) : status;
}

bool mr_registration_advice(const struct mr_registration *registration, struct mr_advice *out)
{
    *out = (struct mr_advice){MR_ADVICE_DESTINATION,
                              .destination = mr_destination_name(registration->destination)};
    return registration->kind == MR_KIND_QUEUE || registration->kind == MR_KIND_TOPIC;
}

static void advise(struct mr_registry *registry, const struct mr_registration *registration,
                   bool ended)
{
    struct mr_advice advice;
    if (!mr_registration_advice(registration, &advice))
        return;
    advice.ended = ended;
    mr_advise(registry->shared, advice);
}

mr_status mr_registry_add_locked(struct mr_registry *registry,
                                 const struct mr_definition *definition,
                                 enum mr_registry_bound bound, struct mr_registration **out)
{
    mr_status status = check_bound_locked(registry, bound);
    if (status != MR_OK)
        return status;
    struct mr_registration *registration = calloc(1, sizeof *registration);
    if (!registration)
        return mr_out_of_memory();
    status = mr_destination_create(registry->shared, definition, registry->settings,
                                   &registration->destination);
    if (status != MR_OK) {
        free(registration);
        return status;
    }
    registration->age = ++registry->last_age;
    registration->kind = definition->kind;
    registration->footprint = mr_footprint_of_destination(definition);
    mr_memory_resize_footprint(&registry->shared->memory, 0, registration->footprint);
    registration->permanent =
        definition->temporary || definition->stored.client_id || definition->subscriber;
    mr_list_init(&registration->matches);
    mr_list_append(&registry->all, &registration->node);
    advise(registry, registration, false);

    struct mr_text key;
    struct mr_map *map = map_of(registry, registration, &key);
    status = !map || mr_map_put(map, key, registration) ? match_locked(registry, registration)
                                                        : mr_out_of_memory();
    if (status == MR_OK)
        status = mr_forwards_renew_locked(registry, registration->destination);
    if (status == MR_OK)
        *out = registration;
    else
        mr_registry_remove_locked(registry, registration);
    return status;
}

mr_status mr_registry_store_locked(struct mr_registry *registry,
                                   struct mr_registration *registration)
{
    if (!registry->shared->has_store || mr_destination_store(registration->destination))
        return MR_OK;
    mr_registry_remove_locked(registry, registration);
    return mr_out_of_memory();
}

mr_status mr_registry_add_named_locked(struct mr_registry *registry, const struct mr_name *name,
                                       enum mr_registry_bound bound, struct mr_registration **out)
{
    char *text = strndup(name->whole.data, name->whole.size);
    struct mr_definition definition = {.kind = name->topic ? MR_KIND_TOPIC : MR_KIND_QUEUE,
                                       .stored.destination = text,
                                       .temporary = name->scope != MR_SCOPE_PUBLIC};
    definition.stored.id = definition.temporary ? 0 : mr_shared_next_stored_id(registry->shared);
    mr_status status =
        text ? mr_registry_add_locked(registry, &definition, bound, out) : mr_out_of_memory();
    free(text);
    return status;
}

mr_status mr_registry_open_locked(struct mr_registry *registry, const struct mr_name *name,
                                  enum mr_registry_bound bound, struct mr_registration **out)
{
    *out = mr_map_get(&registry->named, name->whole);
    if (*out)
        return MR_OK;
    if (name->scope != MR_SCOPE_PUBLIC)
        return mr_fail(MR_ENOTFOUND, "the temporary destination %.*s does not exist, or no longer",
                       MR_TEXT_ARGS(name->whole));
    mr_status status = mr_registry_add_named_locked(registry, name, bound, out);
    /* A virtual topic's queue collects after a restart too, so it is stored even if empty. */
    return status == MR_OK && (*out)->matcher ? mr_registry_store_locked(registry, *out) : status;
}

void mr_registry_remove_locked(struct mr_registry *registry, struct mr_registration *registration)
{
    mr_forwards_remove_locked(registry, registration->destination);
    mr_matcher_close_locked(registration->matcher);
    mr_matchers_leave_locked(registry, registration);
    struct mr_text key;
    struct mr_map *map = map_of(registry, registration, &key);
    if (map)
        mr_map_remove(map, key);
    mr_list_remove(&registration->node);
    advise(registry, registration, true);
    mr_destination_close(registration->destination);
    mr_memory_resize_footprint(&registry->shared->memory, registration->footprint, 0);
    free(registration);
}
