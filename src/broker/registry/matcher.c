#include "broker/registry/matcher.h"

#include <stdlib.h>

#include "base/pattern.h"

struct match {
    struct mr_list node, target_node;
    struct mr_registration *target;
    struct mr_binding *binding; /* for a queue */
    struct mr_route *route;     /* for a topic */
    bool by_name;               /* rather than by a wildcard */
};

enum {
    MATCH_COST = 384 /* with its binding or its route */
};

enum cover {
    NOT_COVERED,
    BY_WILDCARD,
    BY_NAME
};

static struct mr_text names_of(const struct mr_matcher *matcher)
{
    return (struct mr_text){matcher->names, matcher->size};
}

/* Consumer.A.VirtualTopic.> is one queue that collects from many topics, and not a pattern. */
static bool next_name(const struct mr_registry *registry, struct mr_text *rest,
                      struct mr_name *name)
{
    struct mr_text part, topic;
    if (!mr_text_split(rest, ',', &part) || !mr_name_split(part, name))
        return false;
    name->wildcard = name->scope == MR_SCOPE_PUBLIC && mr_pattern_has_wildcard(name->path) &&
                     !mr_virtual_topic_of(registry->shared, name, &topic);
    return true;
}

static enum cover cover(const struct mr_registry *registry, struct mr_text names,
                        const struct mr_registration *registration)
{
    struct mr_name target, name;
    if ((registration->kind != MR_KIND_QUEUE && registration->kind != MR_KIND_TOPIC) ||
        !mr_name_split(mr_destination_name(registration->destination), &target))
        return NOT_COVERED;
    enum cover best = NOT_COVERED;
    while (next_name(registry, &names, &name)) {
        if (mr_text_equal(name.whole, target.whole))
            return BY_NAME;
        if (name.wildcard && name.topic == target.topic && target.scope == MR_SCOPE_PUBLIC &&
            mr_pattern_covers(name.path, target.path))
            best = BY_WILDCARD;
    }
    return best;
}

/* For pointers to registrations or to matchers, which both start with their age. */
static int by_age(const void *a, const void *b)
{
    const uint64_t *first = *(void *const *)a, *second = *(void *const *)b;
    return (*first > *second) - (*first < *second);
}

/* The order decides who is served first, and which exclusive consumer gets a new queue. */
static void sort_without_repeats(struct mr_buffer *found)
{
    void **items = mr_buffer_items(found, void *);
    size_t count = mr_buffer_count(found, void *), kept = 0;
    if (count > 1)
        qsort(items, count, sizeof *items, by_age);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || items[i] != items[kept - 1])
            items[kept++] = items[i];
    found->size = kept * sizeof *items;
}

void mr_names_find_locked(struct mr_registry *registry, struct mr_text names, struct mr_buffer *out)
{
    struct mr_text rest = names;
    for (struct mr_name name; next_name(registry, &rest, &name);) {
        void *named = name.wildcard ? NULL : mr_map_get(&registry->named, name.whole);
        if (name.wildcard)
            mr_name_tree_find_names(&registry->names[name.topic], name.path, out);
        else if (named)
            mr_buffer_append(out, &named, sizeof named);
    }
    sort_without_repeats(out);
    void **items = mr_buffer_items(out, void *);
    size_t kept = 0;
    for (size_t i = 0; i < mr_buffer_count(out, void *); i++)
        if (cover(registry, names, items[i]) != NOT_COVERED)
            items[kept++] = items[i];
    out->size = kept * sizeof *items;
}

static mr_status add_match(struct mr_matcher *matcher, struct mr_registration *target, bool by_name)
{
    struct match *match = malloc(sizeof *match);
    if (!match)
        return mr_out_of_memory();
    *match = (struct match){.target = target, .by_name = by_name};
    if (target->kind == MR_KIND_QUEUE)
        match->binding = mr_binding_open(target->destination, matcher->subscription);
    else
        match->route = mr_route_open(target->destination, matcher->fed->destination);
    if (!match->binding && !match->route) {
        free(match);
        return mr_out_of_memory();
    }
    mr_list_append(&matcher->matches, &match->node);
    mr_list_append(&target->matches, &match->target_node);
    target->named_by += by_name;
    mr_memory_resize_footprint(&matcher->registry->shared->memory, 0, MATCH_COST);
    matcher->names_virtual_queue |= by_name && target->matcher;
    return MR_OK;
}

static void remove_match(struct mr_registry *registry, struct match *match)
{
    if (match->binding)
        mr_binding_close(match->binding);
    else
        mr_route_close(match->route);
    match->target->named_by -= match->by_name;
    mr_memory_resize_footprint(&registry->shared->memory, MATCH_COST, 0);
    mr_sweep_later_locked(registry);
    mr_list_remove(&match->node);
    mr_list_remove(&match->target_node);
    free(match);
}

static bool has_match(const struct mr_matcher *matcher, const struct mr_registration *target)
{
    mr_list_each (match, &matcher->matches, struct match, node)
        if (match->target == target)
            return true;
    return false;
}

static mr_status match_names(struct mr_matcher *matcher, bool *has_wildcard)
{
    /* A virtual topic comes with its queue, which has been counted. */
    enum mr_registry_bound bound = matcher->subscription ? MR_WITHIN_LIMIT : MR_BEYOND_LIMIT;
    struct mr_text rest = names_of(matcher);
    mr_status status = MR_OK;
    for (struct mr_name name; status == MR_OK && next_name(matcher->registry, &rest, &name);) {
        struct mr_registration *target;
        *has_wildcard |= name.wildcard;
        if (name.wildcard)
            continue;
        status = mr_registry_open_locked(matcher->registry, &name, bound, &target);
        if (status == MR_OK && !has_match(matcher, target))
            status = add_match(matcher, target, true);
    }
    return status;
}

static bool index_wildcards(struct mr_matcher *matcher)
{
    size_t count = 1;
    for (size_t i = 0; i < matcher->size; i++)
        count += matcher->names[i] == ',';
    struct mr_name_item *item = matcher->items = calloc(count, sizeof *item);
    struct mr_text rest = names_of(matcher);
    bool added = item != NULL;
    if (added)
        mr_memory_resize_footprint(&matcher->registry->shared->memory, 0,
                                   mr_footprint_of_index(names_of(matcher)));
    for (struct mr_name name; added && next_name(matcher->registry, &rest, &name); item++)
        added = !name.wildcard || mr_name_tree_add(&matcher->registry->wildcards[name.topic],
                                                   name.path, item, matcher);
    return added;
}

static void unindex_wildcards(struct mr_matcher *matcher)
{
    struct mr_name_item *item = matcher->items;
    struct mr_text rest = names_of(matcher);
    for (struct mr_name name; item && next_name(matcher->registry, &rest, &name); item++)
        mr_name_tree_remove(&matcher->registry->wildcards[name.topic], item);
    if (matcher->items)
        mr_memory_resize_footprint(&matcher->registry->shared->memory,
                                   mr_footprint_of_index(names_of(matcher)), 0);
    free(matcher->items);
}

static mr_status match_wildcards(struct mr_matcher *matcher)
{
    if (!index_wildcards(matcher))
        return mr_out_of_memory();
    struct mr_buffer found = {0};
    mr_names_find_locked(matcher->registry, names_of(matcher), &found);
    mr_status status = found.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&found, void *); i++) {
        struct mr_registration *target = mr_buffer_items(&found, void *)[i];
        if (cover(matcher->registry, names_of(matcher), target) == BY_WILDCARD)
            status = add_match(matcher, target, false);
    }
    mr_buffer_free(&found);
    return status;
}

mr_status mr_matcher_open_locked(struct mr_registry *registry, struct mr_text names,
                                 struct mr_subscription *subscription, struct mr_registration *fed,
                                 struct mr_matcher **out)
{
    struct mr_matcher *matcher = malloc(sizeof *matcher + names.size);
    if (!matcher)
        return mr_out_of_memory();
    *matcher =
        (struct mr_matcher){++registry->last_age, registry, subscription, fed, .size = names.size};
    memcpy(matcher->names, names.data, names.size);
    mr_list_init(&matcher->matches);

    bool has_wildcard = false;
    mr_status status = MR_OK;
    if (subscription && fed &&
        !(matcher->fed_binding = mr_binding_open(fed->destination, subscription)))
        status = mr_out_of_memory();
    if (status == MR_OK)
        status = match_names(matcher, &has_wildcard);
    if (status == MR_OK && has_wildcard)
        status = match_wildcards(matcher);
    if (status == MR_OK)
        *out = matcher;
    else
        mr_matcher_close_locked(matcher);
    return status;
}

mr_status mr_matcher_replay_locked(const struct mr_matcher *matcher, struct mr_update *update,
                                   bool again)
{
    mr_status status = MR_OK;
    mr_list_each (match, &matcher->matches, struct match, node)
        if (status == MR_OK && match->route)
            status = mr_route_replay(update, match->route, again);
    return status;
}

void mr_matcher_await_locked(const struct mr_matcher *matcher)
{
    mr_list_each (match, &matcher->matches, struct match, node)
        if (match->route)
            mr_route_await(match->route);
}

size_t mr_matcher_close_locked(struct mr_matcher *matcher)
{
    if (!matcher)
        return 0;
    size_t count = 0;
    mr_list_each (match, &matcher->matches, struct match, node) {
        remove_match(matcher->registry, match);
        count++;
    }
    if (matcher->fed_binding)
        mr_binding_close(matcher->fed_binding);
    unindex_wildcards(matcher);
    free(matcher);
    return count;
}

mr_status mr_matchers_meet_locked(struct mr_registry *registry, struct mr_registration *target)
{
    struct mr_name name;
    if (!mr_name_split(mr_destination_name(target->destination), &name) ||
        name.scope != MR_SCOPE_PUBLIC)
        return MR_OK;
    if (!mr_name_tree_add(&registry->names[name.topic], name.path, &target->name_item, target))
        return mr_out_of_memory();

    struct mr_buffer found = {0};
    mr_name_tree_find_patterns(&registry->wildcards[name.topic], name.path, &found);
    sort_without_repeats(&found);
    mr_status status = found.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&found, void *); i++) {
        struct mr_matcher *matcher = mr_buffer_items(&found, void *)[i];
        enum cover how = cover(matcher->registry, names_of(matcher), target);
        if (how != NOT_COVERED)
            status = add_match(matcher, target, how == BY_NAME);
    }
    mr_buffer_free(&found);
    return status;
}

void mr_matchers_leave_locked(struct mr_registry *registry, struct mr_registration *target)
{
    mr_list_each (match, &target->matches, struct match, target_node)
        remove_match(registry, match);
    mr_name_tree_remove(&registry->names[target->kind == MR_KIND_TOPIC], &target->name_item);
}
