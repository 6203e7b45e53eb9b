/*
 * The queue that a subscription to topics reads from. A plain subscription's queue ends with it. A
 * durable subscription's is kept by client id and name, and goes on collecting with no consumer.
 */
#include "broker/registry/matcher.h"

/* The client id of shared subscriptions, in the store too. No made id looks like this. */
#define SHARED_CLIENT_ID "ID:mr-shared"

static const char *client_id_of(const struct mr_sink *sink)
{
    return sink->client_id ? sink->client_id : sink->made_id;
}

/* Leaves *out NULL if there is no such subscription. Fails if it is in use, unless it `shares`. */
static mr_status look_up_locked(struct mr_registry *registry, const char *client_id,
                                const char *name, bool shares, struct mr_registration **out)
{
    struct mr_buffer key = {0};
    bool built = mr_buffer_printf(&key, "%s%c%s", client_id, '\0', name);
    *out = built ? mr_map_get(&registry->durables, mr_buffer_text(&key)) : NULL;
    mr_buffer_free(&key);
    if (*out && (*out)->attached && !shares)
        return mr_fail(MR_EBUSY, "the durable subscription %s is in use", name);
    return built ? MR_OK : mr_out_of_memory();
}

/* The same for a connection, which may be forbidden. */
static mr_status find_durable_locked(struct mr_registry *registry, const struct mr_sink *sink,
                                     const char *name, bool shared, struct mr_registration **out)
{
    if (strlen(name) > (size_t)sink->shared->options.max_name_length)
        return mr_shared_refuse(
            sink->shared,
            mr_fail(MR_ELIMIT, "the subscription's name is longer than maxNameLength"));
    if (!shared && strcmp(client_id_of(sink), SHARED_CLIENT_ID) == 0)
        return mr_fail(MR_EDENIED, "the client id " SHARED_CLIENT_ID " is the broker's own");
    mr_status status =
        look_up_locked(registry, shared ? SHARED_CLIENT_ID : client_id_of(sink), name, shared, out);
    if (status != MR_OK || !*out)
        return status;
    /* Whoever cannot read its topics cannot replace or delete it, whatever their client id. */
    return mr_names_check(sink, mr_destination_name((*out)->destination), MR_RIGHT_READ);
}

static bool is_unchanged(const struct mr_registration *durable,
                         const struct mr_stored_queue *wanted)
{
    const struct mr_stored_queue *stored = &mr_destination_definition(durable->destination)->stored;
    return strcmp(stored->destination, wanted->destination) == 0 &&
           mr_text_equal(mr_text_of(stored->selector), mr_text_of(wanted->selector)) &&
           stored->no_local == wanted->no_local;
}

/* Another topic or selector starts the subscription anew. */
static mr_status open_durable_locked(struct mr_registry *registry, const struct mr_sink *sink,
                                     const struct mr_definition *wanted, bool shared,
                                     struct mr_registration **out)
{
    const char *name = wanted->stored.durable_name;
    mr_status status = find_durable_locked(registry, sink, name, shared, out);
    if (status != MR_OK)
        return status;
    if (!sink->client_id && !shared)
        mr_log(MR_LOG_WARNING,
               "%s has no client-id, so nobody can resume its durable subscription %s",
               sink->address, name);
    if (*out && is_unchanged(*out, &wanted->stored))
        return MR_OK;
    if (*out && (*out)->attached)
        return mr_fail(MR_EBUSY, "the shared subscription %s is in use with other options", name);
    if (*out) {
        mr_log(MR_LOG_INFO, "the durable subscription %s of %s has changed, so it starts empty",
               name, client_id_of(sink));
        mr_registry_remove_locked(registry, *out);
    }
    status = mr_registry_add_locked(registry, wanted, MR_WITHIN_LIMIT, out);
    return status == MR_OK ? mr_registry_store_locked(registry, *out) : status;
}

static mr_status open_queue_locked(struct mr_registry *registry,
                                   struct mr_subscription *subscription, bool temporary,
                                   struct mr_registration **out)
{
    const struct mr_subscribe_options *options = mr_subscription_options(subscription);
    struct mr_sink *sink = mr_subscription_sink(subscription);
    bool durable = options->durable_name != NULL;
    const char *client_id = options->shared ? SHARED_CLIENT_ID : client_id_of(sink);
    struct mr_definition definition = {
        .kind = durable ? MR_KIND_DURABLE : MR_KIND_SUBSCRIBER,
        .stored = {.id = mr_shared_next_stored_id(registry->shared),
                   .destination = options->destination,
                   .client_id = durable ? client_id : NULL,
                   .durable_name = options->durable_name,
                   .selector = options->selector,
                   .no_local = options->no_local},
        .temporary = temporary,
        .pending_message_limit = options->pending_message_limit,
        .retroactive = options->retroactive,
        .subscriber = durable ? NULL : sink,
    };
    return durable ? open_durable_locked(registry, sink, &definition, options->shared, out)
                   : mr_registry_add_locked(registry, &definition, MR_BEYOND_LIMIT, out);
}

static void leave_queue_locked(struct mr_registry *registry, struct mr_registration *queue)
{
    if (queue && queue->kind == MR_KIND_DURABLE)
        queue->attached--;
    else if (queue)
        mr_registry_remove_locked(registry, queue);
}

/* A durable subscription's topics belong to its queue, and outlast its consumers. */
static const struct mr_matcher *feeder_locked(const struct mr_matcher *matcher)
{
    return matcher->fed->matcher ? matcher->fed->matcher : matcher;
}

static mr_status replay_locked(const struct mr_matcher *matcher, struct mr_update *update,
                               bool resumes)
{
    enum mr_retained_choice choice = mr_subscription_options(matcher->subscription)->retained;
    if (choice == MR_RETAINED_NEVER || (resumes && choice != MR_RETAINED_ALWAYS))
        return MR_OK;
    return mr_matcher_replay_locked(feeder_locked(matcher), update, resumes);
}

static mr_status subscribe_locked(struct mr_registry *registry,
                                  struct mr_subscription *subscription,
                                  const struct mr_sources *sources, struct mr_update *update,
                                  struct mr_matcher **out)
{
    const struct mr_subscribe_options *options = mr_subscription_options(subscription);
    struct mr_registration *queue = NULL;
    uint64_t last_age = registry->last_age;
    mr_status status = sources->topics
                           ? open_queue_locked(registry, subscription, sources->temporary, &queue)
                           : MR_OK;
    if (status != MR_OK)
        return status;
    /* A durable subscription's queue has a matcher of its own, which outlasts this one. */
    bool durable = queue && queue->kind == MR_KIND_DURABLE;
    if (durable)
        queue->attached++;
    status = mr_matcher_open_locked(registry, mr_text_of(durable ? "" : options->destination),
                                    subscription, queue, out);
    if (status != MR_OK) {
        leave_queue_locked(registry, queue);
        return status;
    }
    update->barrier = durable || (*out)->names_virtual_queue;
    if (durable) {
        update->barrier_queue = mr_destination_definition(queue->destination)->stored.id;
    }
    bool resumes = queue && queue->age <= last_age;
    status = queue ? replay_locked(*out, update, resumes) : MR_OK;
    if (status != MR_OK && durable && !resumes) { /* or a second try would get no replay */
        mr_matcher_close_locked(*out);
        *out = NULL;
        mr_registry_remove_locked(registry, queue);
    }
    return status;
}

mr_status mr_registry_subscribe(struct mr_registry *registry, struct mr_subscription *subscription,
                                const struct mr_sources *sources, struct mr_update *update,
                                struct mr_matcher **out)
{
    pthread_mutex_lock(&registry->lock);
    mr_status status = subscribe_locked(registry, subscription, sources, update, out);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

void mr_registry_await_topics(const struct mr_matcher *matcher)
{
    if (!matcher || !matcher->fed)
        return;
    pthread_mutex_lock(&matcher->registry->lock);
    mr_matcher_await_locked(feeder_locked(matcher));
    pthread_mutex_unlock(&matcher->registry->lock);
}

mr_status mr_registry_replay(const struct mr_matcher *matcher, struct mr_update *update)
{
    if (!matcher || !matcher->fed)
        return mr_fail(MR_EINVAL, "only a subscription to topics has retained messages");
    pthread_mutex_lock(&matcher->registry->lock);
    mr_status status = mr_matcher_replay_locked(feeder_locked(matcher), update, true);
    pthread_mutex_unlock(&matcher->registry->lock);
    return status;
}

mr_status mr_registry_watch(struct mr_matcher *matcher, struct mr_watcher **out)
{
    struct mr_registry *registry = matcher->registry;
    struct mr_advice advice;
    pthread_mutex_lock(&registry->lock);
    mr_status status = mr_watcher_open(matcher->subscription, matcher->fed->destination, out);
    if (*out && mr_watcher_wants(*out, MR_ADVICE_DESTINATION)) {
        mr_list_each (registration, &registry->all, struct mr_registration, node)
            if (mr_registration_advice(registration, &advice))
                mr_watcher_tell(*out, &advice);
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

size_t mr_registry_unsubscribe(struct mr_matcher *matcher)
{
    if (!matcher)
        return 0;
    struct mr_registry *registry = matcher->registry;
    struct mr_registration *queue = matcher->fed;
    pthread_mutex_lock(&registry->lock);
    size_t count = mr_matcher_close_locked(matcher);
    leave_queue_locked(registry, queue);
    pthread_mutex_unlock(&registry->lock);
    return count;
}

mr_status mr_registry_delete_durable(struct mr_registry *registry, const struct mr_sink *sink,
                                     const char *name, int64_t *stored_id)
{
    struct mr_registration *durable = NULL;
    pthread_mutex_lock(&registry->lock);
    mr_status status = find_durable_locked(registry, sink, name, false, &durable);
    if (status == MR_OK && !durable)
        status = mr_fail(MR_ENOTFOUND, "the client id %s has no durable subscription named %s",
                         client_id_of(sink), name);
    if (status == MR_OK) {
        *stored_id = mr_destination_definition(durable->destination)->stored.id;
        mr_registry_remove_locked(registry, durable);
    }
    pthread_mutex_unlock(&registry->lock);
    return status;
}

mr_status mr_registry_drop_durable(struct mr_registry *registry, const char *client_id,
                                   const char *name)
{
    struct mr_registration *durable;
    pthread_mutex_lock(&registry->lock);
    mr_status status =
        look_up_locked(registry, client_id ? client_id : SHARED_CLIENT_ID, name, false, &durable);
    if (status == MR_OK && !durable)
        status = mr_fail(MR_ENOTFOUND, "there is no durable subscription named %s", name);
    if (status == MR_OK)
        mr_registry_remove_locked(registry, durable);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

mr_status mr_registry_find_durable(struct mr_registry *registry, const char *client_id,
                                   const char *name, struct mr_destination **out)
{
    struct mr_registration *durable;
    client_id = client_id ? client_id : SHARED_CLIENT_ID;
    pthread_mutex_lock(&registry->lock);
    mr_status status = look_up_locked(registry, client_id, name, true, &durable);
    if (durable) {
        *out = durable->destination;
        mr_destination_pin(*out);
    }
    pthread_mutex_unlock(&registry->lock);
    if (status == MR_OK && !durable)
        return mr_fail(MR_ENOTFOUND,
                       "the client id %.200s has no durable subscription named %.200s", client_id,
                       name);
    return status;
}

bool mr_registry_index_subscribers(struct mr_registry *registry, struct mr_idmap *out)
{
    bool indexed = true;
    pthread_mutex_lock(&registry->lock);
    mr_list_each (registration, &registry->all, struct mr_registration, node) {
        struct mr_destination *queue = registration->destination;
        if (registration->kind != MR_KIND_SUBSCRIBER)
            continue;
        indexed = mr_idmap_put(out, mr_destination_number(queue), queue);
        if (!indexed)
            break;
        mr_destination_retain(queue);
    }
    pthread_mutex_unlock(&registry->lock);
    return indexed;
}
