/*
 * Lets a consumer of many destinations pass one over, so that it holds up none of the others. The
 * name is a queue's, or that of a topic whose messages share a subscriber's queue.
 */
#include <stdlib.h>

#include "broker/queue/binding.h"
#include "broker/queue/subscription.h"

static mr_status skip_topic_locked(struct mr_binding *binding, const char *name)
{
    struct mr_shared *shared = binding->destination->shared;
    if (mr_map_get(&binding->skipped_topics, mr_text_of(name)))
        return MR_OK;
    if ((int64_t)binding->skipped_topics.count >= shared->options.max_destinations)
        return mr_shared_refuse(
            shared, mr_fail(MR_ELIMIT, "the subscription skips more topics than maxDestinations"));
    char *copy = strdup(name);
    if (!copy || !mr_map_put(&binding->skipped_topics, mr_text_of(copy), copy)) {
        free(copy);
        return mr_out_of_memory();
    }
    shared->memory.used += strlen(copy) + MR_ENTRY_COST;
    return MR_OK;
}

static void forget(const struct mr_binding *binding, char *name)
{
    if (name)
        mr_memory_refund(&binding->destination->shared->memory, strlen(name) + MR_ENTRY_COST);
    free(name);
}

void mr_binding_forget_skips(struct mr_binding *binding)
{
    char *name;
    for (size_t cursor = 0; (name = mr_map_next(&binding->skipped_topics, &cursor));)
        forget(binding, name);
    mr_map_free(&binding->skipped_topics);
}

static mr_status skip_locked(struct mr_binding *binding, const char *name, bool skips)
{
    struct mr_destination *queue = binding->destination;
    if (queue->definition.kind == MR_KIND_QUEUE)
        binding->skips_queue = skips;
    else if (skips)
        return skip_topic_locked(binding, name);
    else
        forget(binding, mr_map_remove(&binding->skipped_topics, mr_text_of(name)));
    if (!skips)
        mr_bindings_rewind_locked(queue, MR_FIRST_KEY);
    return MR_OK;
}

mr_status mr_subscription_skip(struct mr_subscription *subscription, const char *name, bool skips)
{
    struct mr_name parsed;
    mr_status status = mr_name_parse(
        mr_text_of(name), (size_t)subscription->sink->shared->options.max_name_length, &parsed);
    pthread_mutex_lock(&subscription->bindings_lock);
    mr_list_each (binding, &subscription->bindings, struct mr_binding, subscription_node) {
        struct mr_destination *queue = binding->destination;
        if (status != MR_OK || (queue->definition.kind == MR_KIND_QUEUE
                                    ? !mr_text_equal(mr_destination_name(queue), parsed.whole)
                                    : !parsed.topic))
            continue;
        pthread_mutex_lock(&queue->lock);
        status = skip_locked(binding, name, skips);
        pthread_mutex_unlock(&queue->lock);
    }
    pthread_mutex_unlock(&subscription->bindings_lock);
    return status;
}
