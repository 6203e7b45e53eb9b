#include "broker/interest.h"

#include <stdlib.h>

#include "base/pattern.h"
#include "broker/registry.h"

static struct mr_text names_of(const struct mr_interest *interest)
{
    return (struct mr_text){interest->names, interest->size};
}

/* Consumer.A.VirtualTopic.> is one queue that collects from many topics, and not a pattern. */
static bool next_name(struct mr_text *rest, struct mr_name *name)
{
    struct mr_text part, topic;
    if (!mr_text_split(rest, ',', &part) || !mr_name_split(part, name))
        return false;
    name->wildcard = name->scope == MR_SCOPE_PUBLIC && mr_pattern_has_wildcard(name->path) &&
                     !mr_virtual_topic_of(name, &topic);
    return true;
}

enum match {
    NO_MATCH,
    BY_WILDCARD,
    BY_NAME
};

static enum match match(struct mr_text names, const struct mr_destination *destination)
{
    struct mr_name target, name;
    if ((destination->kind != MR_KIND_QUEUE && destination->kind != MR_KIND_TOPIC) ||
        !mr_name_split(mr_destination_name(destination), &target))
        return NO_MATCH;
    enum match best = NO_MATCH;
    while (next_name(&names, &name)) {
        if (mr_text_equal(name.whole, target.whole))
            return BY_NAME;
        if (name.wildcard && name.topic == target.topic && target.scope == MR_SCOPE_PUBLIC &&
            mr_pattern_covers(name.path, target.path))
            best = BY_WILDCARD;
    }
    return best;
}

bool mr_names_cover(struct mr_text names, const struct mr_destination *destination)
{
    return match(names, destination) != NO_MATCH;
}

static mr_status attach(struct mr_interest *interest, struct mr_destination *destination,
                        bool by_name)
{
    struct mr_attachment *attachment = malloc(sizeof *attachment);
    if (!attachment)
        return mr_out_of_memory();
    *attachment = (struct mr_attachment){
        .collector = interest->collector, .destination = destination, .by_name = by_name};
    mr_list_append(&interest->attachments, &attachment->node);
    destination->namers += by_name;
    interest->names_virtual_queue |= by_name && destination->interest;

    if (destination->kind == MR_KIND_QUEUE) {
        mr_binding_open(&attachment->binding, destination, interest->subscription);
    } else {
        pthread_mutex_lock(&destination->lock);
        mr_list_append(&destination->routes, &attachment->route_node);
        pthread_mutex_unlock(&destination->lock);
    }
    return MR_OK;
}

bool mr_route_counts_for_topic(const struct mr_attachment *route)
{
    return route->collector->kind == MR_KIND_SUBSCRIBER &&
           mr_text_equal(mr_destination_name(route->collector),
                         mr_destination_name(route->destination));
}

void mr_counts_add_subscriber(struct mr_destination_counts *topic,
                              const struct mr_destination_counts *subscriber)
{
    topic->consumed += subscriber->consumed;
    topic->delivered_inline += subscriber->delivered_inline;
    topic->delivered_pooled += subscriber->delivered_pooled;
    topic->retried += subscriber->retried;
    topic->dead_lettered += subscriber->dead_lettered;
    topic->expired += subscriber->expired;
    topic->dropped += subscriber->dropped;
}

static void remove_route(struct mr_attachment *route)
{
    struct mr_destination *topic = route->destination;
    pthread_mutex_lock(&topic->lock);
    mr_list_remove(&route->route_node);
    if (mr_route_counts_for_topic(route)) {
        pthread_mutex_lock(&route->collector->lock);
        mr_counts_add_subscriber(&topic->counts, &route->collector->counts);
        pthread_mutex_unlock(&route->collector->lock);
    }
    pthread_mutex_unlock(&topic->lock);
}

static void detach(struct mr_attachment *attachment)
{
    struct mr_destination *destination = attachment->destination;
    if (destination->kind == MR_KIND_QUEUE)
        mr_binding_close(&attachment->binding);
    else
        remove_route(attachment);
    destination->namers -= attachment->by_name;
    mr_sweep_later_locked(destination->core);
    mr_list_remove(&attachment->node);
    free(attachment);
}

void mr_interest_rewind_locked(struct mr_interest *interest)
{
    mr_list_each (attachment, &interest->attachments, struct mr_attachment, node) {
        struct mr_destination *destination = attachment->destination;
        if (destination->kind != MR_KIND_QUEUE)
            continue;
        pthread_mutex_lock(&destination->lock);
        mr_bindings_rewind_locked(destination, MR_FIRST_KEY);
        pthread_mutex_unlock(&destination->lock);
    }
}

static bool is_attached(const struct mr_interest *interest,
                        const struct mr_destination *destination)
{
    mr_list_each (attachment, &interest->attachments, struct mr_attachment, node)
        if (attachment->destination == destination)
            return true;
    return false;
}

static mr_status attach_named(struct mr_interest *interest, bool *has_wildcard)
{
    /* A virtual topic comes with its queue, which has been counted. */
    enum mr_registry_bound bound = interest->subscription ? MR_WITHIN_LIMIT : MR_BEYOND_LIMIT;
    struct mr_text rest = names_of(interest);
    mr_status status = MR_OK;
    for (struct mr_name name; status == MR_OK && next_name(&rest, &name);) {
        struct mr_destination *destination;
        *has_wildcard |= name.wildcard;
        if (name.wildcard)
            continue;
        status = mr_registry_open_locked(interest->core, &name, bound, &destination);
        if (status == MR_OK && !is_attached(interest, destination))
            status = attach(interest, destination, true);
    }
    return status;
}

static mr_status attach_matching(struct mr_interest *interest)
{
    struct mr_core *core = interest->core;
    mr_list_append(&core->wildcards, &interest->wildcard_node);
    mr_status status = MR_OK;
    mr_list_each (destination, &core->destinations, struct mr_destination, node)
        if (status == MR_OK && match(names_of(interest), destination) == BY_WILDCARD)
            status = attach(interest, destination, false);
    return status;
}

mr_status mr_interest_open_locked(struct mr_core *core, struct mr_text names,
                                  struct mr_subscription *subscription,
                                  struct mr_destination *collector, struct mr_interest **out)
{
    struct mr_interest *interest = malloc(sizeof *interest + names.size);
    if (!interest)
        return mr_out_of_memory();
    *interest = (struct mr_interest){core, subscription, collector, .size = names.size};
    memcpy(interest->names, names.data, names.size);
    mr_list_init(&interest->wildcard_node);
    mr_list_init(&interest->attachments);

    bool has_wildcard = false;
    mr_status status = attach_named(interest, &has_wildcard);
    if (status == MR_OK && has_wildcard)
        status = attach_matching(interest);
    if (status == MR_OK)
        *out = interest;
    else
        mr_interest_close_locked(interest);
    return status;
}

void mr_interest_close_locked(struct mr_interest *interest)
{
    if (!interest)
        return;
    mr_list_each (attachment, &interest->attachments, struct mr_attachment, node)
        detach(attachment);
    mr_list_remove(&interest->wildcard_node);
    free(interest);
}

mr_status mr_interests_meet_locked(struct mr_destination *destination)
{
    mr_status status = MR_OK;
    mr_list_each (interest, &destination->core->wildcards, struct mr_interest, wildcard_node) {
        enum match found = match(names_of(interest), destination);
        if (status == MR_OK && found != NO_MATCH)
            status = attach(interest, destination, found == BY_NAME);
    }
    return status;
}

void mr_interests_leave_locked(struct mr_destination *destination)
{
    mr_list_each (route, &destination->routes, struct mr_attachment, route_node)
        detach(route);
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        detach(mr_container_of(binding, struct mr_attachment, binding));
}
