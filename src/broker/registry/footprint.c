/*
 * What destinations and subscriptions themselves take of memoryLimit. The costs are estimates,
 * which tests/whole/memory.c holds against real allocations.
 */
#include "broker/registry/matcher.h"

enum {
    DESTINATION_COST = 2176,  /* with its registration, and its slots in maps */
    SUBSCRIPTION_COST = 1664, /* with one binding, its advisory, and what its transport keeps */
    BROWSER_COST = 192 << 10, /* its walk, the rows of a page, and what it has shown */
    SEGMENT_COST = 192,       /* a node in a tree of names */
    INDEXED_SEGMENTS = 16,
    SELECTOR_COST = 512, /* large ones are counted by mr_memory_add_selector as well */
    TEXT_COPIES = 3
};

static size_t texts_cost(const char *destination, const char *durable_name, const char *selector)
{
    size_t size =
        mr_text_of(destination).size + mr_text_of(durable_name).size + mr_text_of(selector).size;
    return TEXT_COPIES * size + (selector ? SELECTOR_COST : 0);
}

size_t mr_footprint_of_index(struct mr_text names)
{
    size_t nodes = 0;
    for (struct mr_text name, segment; mr_text_split(&names, ',', &name);)
        for (size_t depth = 0; depth < INDEXED_SEGMENTS && mr_text_split(&name, '.', &segment);
             depth++)
            nodes++;
    return nodes * SEGMENT_COST;
}

size_t mr_footprint_of_destination(const struct mr_definition *definition)
{
    const struct mr_stored_queue *stored = &definition->stored;
    bool is_named = definition->kind == MR_KIND_QUEUE || definition->kind == MR_KIND_TOPIC;
    return DESTINATION_COST + mr_text_of(stored->client_id).size +
           texts_cost(stored->destination, stored->durable_name, stored->selector) +
           (is_named ? mr_footprint_of_index(mr_text_of(stored->destination)) : 0);
}

size_t mr_footprint_of_subscription(const struct mr_subscribe_options *options)
{
    return SUBSCRIPTION_COST + (options->browse ? BROWSER_COST : 0) + options->transport_size +
           mr_text_of(options->label).size +
           texts_cost(options->destination, options->durable_name, options->selector);
}

mr_status mr_footprint_check(struct mr_shared *shared, const char *what, size_t held, bool drains)
{
    struct mr_memory *memory = &shared->memory;
    mr_reclaim_for_overhead(shared, &memory->footprint);
    size_t leaving = drains && shared->has_store ? mr_journal_lag(&shared->journal) : 0;
    if (mr_memory_has_room_for_footprint(memory, held, drains, leaving))
        return MR_OK;
    return mr_shared_refuse(
        shared,
        mr_fail(MR_ELIMIT,
                "the broker's memoryLimit (%zu bytes) has no room for another %s%s: it counts %zu "
                "bytes, and connections, destinations and subscriptions take %zu",
                (size_t)memory->limit, what,
                held >= MR_SEVERAL_HELD ? " of a connection that has several, or large ones" : "",
                (size_t)memory->used, (size_t)memory->footprint.size));
}
