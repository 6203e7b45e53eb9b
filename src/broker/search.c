/* A query is tested against each page with no lock held, so a costly one delays nobody else. */
#include "broker/search.h"

#include <stdlib.h>

#include "broker/state.h"

enum {
    RETRY_MS = 50 /* after a turn that had no room to read a huge message */
};

struct mr_sink mr_operator_sink(struct mr_shared *shared, const struct mr_operator *by)
{
    return (struct mr_sink){.shared = shared, .lock = PTHREAD_MUTEX_INITIALIZER, .user = by->user};
}

mr_status mr_source_find(struct mr_shared *shared, const struct mr_source *source,
                         struct mr_destination **out)
{
    return source->destination
               ? mr_registry_find(shared->registry, mr_text_of(source->destination), out)
               : mr_registry_find_durable(shared->registry, source->client_id, source->durable_name,
                                          out);
}

static int compare_keys(const void *a, const void *b)
{
    struct mr_key first = *(const struct mr_key *)a, second = *(const struct mr_key *)b;
    return mr_key_before(second, first) - mr_key_before(first, second);
}

static mr_status copy_conditions(struct mr_search *search, const struct mr_query *query)
{
    if (query->keys.size) {
        if (!mr_buffer_append(&search->keys, query->keys.data, query->keys.size))
            return mr_out_of_memory();
        qsort(search->keys.data, mr_buffer_count(&search->keys, struct mr_key),
              sizeof(struct mr_key), compare_keys);
    }

    struct mr_buffer *texts = &search->id_texts;
    for (size_t i = 0; i < mr_buffer_count(&query->ids, const char *); i++) {
        const char *id = mr_buffer_items(&query->ids, const char *)[i];
        if (!mr_buffer_append(texts, id, strlen(id) + 1))
            return mr_out_of_memory();
    }
    for (size_t at = 0; at < texts->size; at += strlen(texts->data + at) + 1)
        if (!mr_map_put(&search->ids, mr_text_of(texts->data + at), search))
            return mr_out_of_memory();

    unsigned depth = (unsigned)search->viewer.shared->options.max_selector_depth;
    return query->selector
               ? mr_selector_compile(mr_text_of(query->selector), depth, &search->selector)
               : MR_OK;
}

mr_status mr_search_open(struct mr_shared *shared, const struct mr_query *query, bool reads,
                         struct mr_search **out)
{
    struct mr_search *search = calloc(1, sizeof *search);
    if (!search)
        return mr_out_of_memory();
    struct mr_operator by = reads ? query->by : (struct mr_operator){0};
    search->viewer = mr_operator_sink(shared, &by);
    search->access = by.user ? mr_access_retain(by.access) : NULL;

    struct mr_destination *source;
    mr_status status = copy_conditions(search, query);
    if (status == MR_OK)
        status = mr_source_find(shared, &query->source, &source);
    if (status == MR_OK) {
        mr_walk_start(&search->walk, source, query->states ? query->states : MR_STATES_ALL);
        if (by.user)
            status = mr_names_check(&search->viewer, mr_destination_name(source), MR_RIGHT_READ);
    }
    if (status == MR_OK)
        *out = search;
    else
        mr_search_close(search);
    return status;
}

void mr_search_close(struct mr_search *search)
{
    if (!search)
        return;
    if (search->walk.destination) {
        mr_walk_clear(&search->walk);
        mr_destination_unpin(search->walk.destination);
    }
    if (search->access)
        mr_access_release(search->access);
    mr_sink_destroy(&search->viewer);
    mr_selector_free(search->selector);
    mr_map_free(&search->ids);
    mr_buffer_free(&search->id_texts);
    mr_buffer_free(&search->keys);
    free(search);
}

mr_status mr_search_turn(struct mr_search *search)
{
    struct mr_position *next = &search->walk.next;
    const struct mr_key *keys = mr_buffer_items(&search->keys, struct mr_key);
    size_t count = mr_buffer_count(&search->keys, struct mr_key);
    if (count > 0 && !next->in_flight) {
        while (search->next_key < count && mr_key_before(keys[search->next_key], next->key))
            search->next_key++;
        next->key = search->next_key < count ? keys[search->next_key] : MR_LAST_KEY;
    }
    if (!mr_walk_has_ended(&search->walk))
        return mr_walk_turn(&search->walk);
    mr_walk_clear(&search->walk);
    return MR_OK;
}

/* What JMSXDeliveryCount is, or will be when the message is next delivered. */
static unsigned delivery_count(const struct mr_walked *message)
{
    return message->row.deliveries + (message->state != MR_STATE_IN_FLIGHT);
}

bool mr_search_matches(struct mr_search *search, const struct mr_walked *message)
{
    const struct mr_payload *payload = message->row.payload;
    char id[MR_ID_SIZE];
    return (message->state & search->walk.states) &&
           (!search->keys.size || bsearch(&message->row.key, search->keys.data,
                                          mr_buffer_count(&search->keys, struct mr_key),
                                          sizeof(struct mr_key), compare_keys)) &&
           (!search->ids.count || mr_map_get(&search->ids, mr_payload_id(payload, id))) &&
           (!search->viewer.user || mr_sink_may_read(&search->viewer, payload)) &&
           (!search->selector ||
            mr_selector_matches(search->selector, payload, delivery_count(message)));
}

static bool show(const struct mr_walk *walk, const struct mr_walked *message,
                 const struct mr_shared *shared, const struct mr_listing *listing)
{
    const struct mr_payload *payload = message->row.payload;
    bool is_virtual = mr_destination_definition(walk->destination)->kind == MR_KIND_QUEUE &&
                      mr_was_sent_to_topic(payload);
    struct mr_listed listed = {
        .row = &message->row,
        .state = message->state,
        .due = mr_time_shift(message->due, mr_timers_skew(shared->timers)),
        .delivery_count = delivery_count(message),
        .scheduled = mr_walked_is_scheduled(message),
        .original_destination = mr_payload_field(
            payload, is_virtual ? MR_FIELD_DESTINATION : MR_FIELD_ORIGINAL_DESTINATION),
    };
    return listing->visit(&listed, listing->context);
}

static mr_status turn_once_there_is_room(struct mr_search *search, int64_t deadline)
{
    static const struct timespec pause = {.tv_nsec = RETRY_MS * 1000000L};
    mr_status status;
    while ((status = mr_search_turn(search)) == MR_EFULL && mr_steady_ms() < deadline)
        nanosleep(&pause, NULL);
    return status;
}

mr_status mr_core_list(struct mr_core *core, const struct mr_query *query,
                       struct mr_listing *listing)
{
    struct mr_search *search;
    mr_status status = mr_search_open(&core->shared, query, true, &search);
    if (status != MR_OK)
        return status;
    struct mr_walk *walk = &search->walk;
    if (listing->after)
        walk->next = *listing->after;

    bool goes_on = true, has_advanced = false;
    while (goes_on && !mr_walk_has_ended(walk) &&
           (status = turn_once_there_is_room(search, listing->deadline)) == MR_OK) {
        has_advanced |= walk->count > 0;
        for (size_t i = 0; goes_on && i < walk->count; i++) {
            const struct mr_walked *message = &walk->page[i];
            goes_on =
                !mr_search_matches(search, message) || show(walk, message, &core->shared, listing);
            if (!goes_on)
                walk->next = message->position;
        }
        goes_on = goes_on && mr_steady_ms() < listing->deadline;
    }
    listing->has_next = !mr_walk_has_ended(walk);
    listing->next = walk->next;
    mr_search_close(search);
    return status == MR_EFULL && has_advanced ? MR_OK : status;
}
