#include "broker/queue/walk.h"

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/direct.h"
#include "broker/queue/watermark.h"

/* All that the store has of a destination from some key up to `end`. */
struct span {
    struct mr_row rows[MR_WALK_ROWS];
    size_t next, count;
    struct mr_key end;
};

static size_t page_bytes(const struct mr_destination *destination)
{
    return mr_destination_crowds_broker(destination, MR_PAGE_BYTES) ? MR_SMALL_PAGE_BYTES
                                                                    : MR_PAGE_BYTES;
}

static mr_status read_span(struct mr_destination *destination, struct mr_store *store,
                           struct mr_key from, size_t most, struct span *span)
{
    struct mr_page_request request = {destination->definition.stored.id, from, INT64_MAX, most,
                                      .max_bytes = page_bytes(destination)};
    bool more = false;
    span->next = span->count = 0;
    mr_status status = mr_journal_read(&destination->shared->journal, store, &request, span->rows,
                                       &span->count, &more);
    more = status == MR_OK && more && span->count > 0;
    span->end = more ? mr_key_next(span->rows[span->count - 1].key) : MR_LAST_KEY;
    return status;
}

static void release_span(struct span *span)
{
    for (size_t i = 0; i < span->count; i++)
        mr_payload_release(span->rows[i].payload);
}

/* The first paged row at or after the key. NULL if there is none, or no span. */
static struct mr_row *paged_from_locked(const struct mr_destination *destination, struct span *span,
                                        struct mr_key key)
{
    for (; span && span->next < span->count; span->next++) {
        struct mr_row *row = &span->rows[span->next];
        if (!mr_key_before(row->key, key) && mr_paging_is_paged_locked(destination, row))
            return row;
    }
    return NULL;
}

static struct mr_key first_waiting_key(unsigned states)
{
    if (states & MR_STATE_READY)
        return MR_FIRST_KEY;
    return states & MR_STATE_DELAYED ? (struct mr_key){MR_FIRST_DUE_RANK, 0} : MR_LAST_KEY;
}

void mr_walk_start(struct mr_walk *walk, struct mr_destination *destination, unsigned states)
{
    bool in_flight = states & MR_STATE_IN_FLIGHT;
    walk->destination = destination;
    walk->states = states;
    walk->next =
        (struct mr_position){in_flight, in_flight ? MR_FIRST_KEY : first_waiting_key(states),
                             mr_sequence_peek(&destination->shared->sequence)};
    walk->index = NULL;
    walk->binding = NULL;
    walk->to = MR_LAST_KEY;
    walk->count = walk->bytes = 0;
}

void mr_walk_clear(struct mr_walk *walk)
{
    for (size_t i = 0; i < walk->count; i++)
        mr_payload_release(walk->page[i].row.payload);
    mr_memory_refund(&walk->destination->shared->memory, walk->bytes);
    walk->count = walk->bytes = 0;
}

/* Adds the message at walk->next to the page, unless it has expired and only awaits its removal. */
static void add_locked(struct mr_walk *walk, const struct mr_row *row, enum mr_message_state state)
{
    struct mr_destination *destination = walk->destination;
    int64_t expires = row->payload->envelope.expires;
    if (state == MR_STATE_READY && expires > 0 &&
        expires <= mr_timers_wall(destination->shared->timers))
        return;
    int64_t due =
        state == MR_STATE_DELAYED ? mr_destination_due_time_locked(destination, row->key.rank) : 0;
    walk->page[walk->count++] = (struct mr_walked){*row, state, due, walk->next};
    size_t cost = mr_memory_cost(mr_payload_retain(row->payload));
    walk->bytes += cost;
    destination->shared->memory.used += cost;
}

/* The first binding with that number or a higher one, or NULL. The list is in that order. */
static struct mr_binding *binding_from_locked(struct mr_walk *walk, int64_t number)
{
    struct mr_list *list = &walk->destination->bindings;
    struct mr_binding *binding = walk->binding;
    if (!binding || walk->closed_bindings != walk->destination->closed_bindings ||
        binding->number > number)
        binding = mr_list_first(list, struct mr_binding, node);
    walk->closed_bindings = walk->destination->closed_bindings;
    while (binding && binding->number < number)
        binding = mr_list_item(list, binding->node.next, offsetof(struct mr_binding, node));
    return walk->binding = binding;
}

/* False if the span, which may be NULL, does not reach that row. */
static bool add_shed_locked(struct mr_walk *walk, struct mr_row row, const struct span *span)
{
    if (!span || mr_key_before(row.key, walk->shed) || !mr_key_before(row.key, span->end)) {
        walk->shed = row.key;
        return false;
    }
    const struct mr_row *stored =
        bsearch(&row, span->rows, span->count, sizeof *span->rows, mr_row_compare);
    if (stored) { /* unless the store has set it aside as damaged */
        row.payload = stored->payload;
        add_locked(walk, &row, MR_STATE_IN_FLIGHT);
    }
    return true;
}

/* One turn of a walk among the messages in flight. */
struct turn {
    struct mr_walk *walk;
    const struct span *span; /* or NULL */
    size_t most_bytes;
    bool needs_store; /* it has stopped at a shed delivery */
};

/* False if the delivery has to wait for the next page. */
static bool add_delivery_locked(void *context, const struct mr_unacked *unacked)
{
    struct turn *turn = context;
    struct mr_walk *walk = turn->walk;
    const struct mr_entry *entry = &unacked->entry;
    if (unacked->destination != walk->destination || (!entry->row.payload && !entry->stored) ||
        entry->row.key.serial >= walk->next.below ||
        mr_destination_purged_locked(walk->destination, entry))
        return true;
    if (walk->count == MR_WALK_ROWS || walk->bytes >= turn->most_bytes)
        return false;
    if (entry->row.payload)
        add_locked(walk, &entry->row, MR_STATE_IN_FLIGHT);
    else
        turn->needs_store = !add_shed_locked(walk, entry->row, turn->span);
    return !turn->needs_store;
}

/*
 * A page comes from one subscription, so that a queue with many is locked only briefly. True if no
 * subscription is left.
 */
static bool add_by_tag_locked(struct turn *turn)
{
    struct mr_key *key = &turn->walk->next.key;
    struct mr_binding *binding = binding_from_locked(turn->walk, key->rank);
    if (!binding)
        return true;
    struct mr_subscription *subscription = binding->subscription;
    if (binding->number != key->rank)
        *key = (struct mr_key){binding->number, 0};

    mr_binding_lock_subscription(binding);
    struct mr_unacked *unacked = mr_unacked_from(&subscription->unacked, (uint64_t)key->serial);
    for (int budget = MR_WALK_ROWS; unacked; budget--) {
        key->serial = (int64_t)unacked->tag;
        if (budget == 0 || !add_delivery_locked(turn, unacked))
            break;
        unacked = mr_unacked_next(&subscription->unacked, unacked);
    }
    if (!unacked)
        *key = (struct mr_key){key->rank + 1, 0};
    pthread_mutex_unlock(&subscription->lock);
    return false;
}

/* False if it has stopped at a shed delivery. */
static bool add_in_flight_locked(struct mr_walk *walk, const struct span *span)
{
    struct turn turn = {walk, span, page_bytes(walk->destination), false};
    if (walk->index
            ? mr_unacked_index_visit_locked(walk->index, walk->to, add_delivery_locked, &turn)
            : add_by_tag_locked(&turn)) {
        walk->next.in_flight = false;
        walk->next.key = first_waiting_key(walk->states);
    }
    return !turn.needs_store;
}

/* Fills the page from one backlog. `span` is NULL if none of that is paged. */
static void add_waiting_locked(struct mr_walk *walk, struct span *span)
{
    struct mr_destination *destination = walk->destination;
    struct mr_key *key = &walk->next.key;
    struct mr_backlog *backlog = mr_destination_backlog(destination, *key);
    bool is_ready = backlog == &destination->ready;
    struct mr_key end = is_ready ? first_waiting_key(MR_STATE_DELAYED) : MR_LAST_KEY;
    if (span)
        end = mr_key_first(span->end, end);

    size_t most_bytes = page_bytes(destination);
    for (int budget = MR_WALK_ROWS; budget > 0 && walk->bytes < most_bytes; budget--) {
        struct mr_row *paged = paged_from_locked(destination, span, *key);
        const struct mr_entry *entry = mr_entries_from(&backlog->resident, *key);
        bool is_resident = entry && (!paged || mr_key_before(entry->row.key, paged->key));
        const struct mr_row *row = is_resident ? &entry->row : paged;
        if (!row || !mr_key_before(row->key, end)) {
            *key = mr_key_last(end, *key);
            break;
        }
        if (!is_resident)
            mr_watermark_mark_locked(destination, paged);
        *key = row->key;
        bool is_newer = key->serial >= walk->next.below;
        if (!is_newer && !(is_resident && entry->pending))
            add_locked(walk, row, is_ready ? MR_STATE_READY : MR_STATE_DELAYED);
        *key = is_newer ? mr_stored_key_after((struct mr_key){key->rank, INT64_MAX})
                        : mr_key_next(*key);
    }
    if (key->rank >= MR_FIRST_DUE_RANK && !(walk->states & MR_STATE_DELAYED))
        *key = MR_LAST_KEY;
}

bool mr_walk_turn_in_memory(struct mr_walk *walk)
{
    struct mr_destination *destination = walk->destination;
    bool turned = true;
    mr_walk_clear(walk);
    pthread_mutex_lock(&destination->lock);
    mr_intake_close_locked(destination);
    if (walk->next.in_flight)
        turned = add_in_flight_locked(walk, NULL) || walk->count > 0;
    else if (mr_destination_backlog(destination, walk->next.key)->paged == 0)
        add_waiting_locked(walk, NULL);
    else
        turned = false;
    pthread_mutex_unlock(&destination->lock);
    return turned;
}

mr_status mr_walk_turn_in_store(struct mr_walk *walk, struct mr_store *store)
{
    struct span span;
    struct mr_key from = walk->next.in_flight ? walk->shed : walk->next.key;
    mr_status status = read_span(walk->destination, store, from, MR_WALK_ROWS, &span);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&walk->destination->lock);
    if (walk->next.in_flight)
        add_in_flight_locked(walk, &span);
    else
        add_waiting_locked(walk, &span);
    pthread_mutex_unlock(&walk->destination->lock);
    release_span(&span);
    return MR_OK;
}

static mr_status turn_in_store(struct mr_store *store, const void *walk)
{
    return mr_walk_turn_in_store((struct mr_walk *)walk, store);
}

mr_status mr_walk_turn(struct mr_walk *walk)
{
    return mr_walk_turn_in_memory(walk)
               ? MR_OK
               : mr_journal_call(&walk->destination->shared->journal, turn_in_store, walk);
}

/* The claims that have not been tried yet. */
struct claims {
    struct mr_destination *destination;
    struct mr_claim *next, *end;
};

/* Stops at the first claim that may be paged, and that the span, which may be NULL, leaves out. */
static mr_status claim_locked(struct claims *claims, struct span *span)
{
    struct mr_destination *destination = claims->destination;
    for (; claims->next < claims->end; claims->next++) {
        struct mr_claim *claim = claims->next;
        struct mr_backlog *backlog = mr_destination_backlog(destination, claim->key);
        const struct mr_entry *entry = mr_entries_find(&backlog->resident, claim->key);
        if (!entry && backlog->paged > 0) {
            if (!span || !mr_key_before(claim->key, span->end))
                break;
            struct mr_row *row = paged_from_locked(destination, span, claim->key);
            if (row && !mr_key_before(claim->key, row->key) &&
                !mr_paging_take_locked(destination, row))
                return mr_out_of_memory();
            entry = mr_entries_find(&backlog->resident, claim->key);
        }
        claim->taken = entry && !entry->pending;
        if (claim->taken)
            mr_in_flight_take_locked(destination, entry, &claim->entry);
    }
    return MR_OK;
}

/* A row is read again, since only the store's thread can tell that it has not been consumed. */
static mr_status claim_in_store(struct mr_store *store, const void *argument)
{
    struct claims *claims = (struct claims *)argument;
    struct span span;
    mr_status status = read_span(claims->destination, store, claims->next->key,
                                 claims->next + 1 == claims->end ? 1 : MR_WALK_ROWS, &span);
    if (status != MR_OK)
        return status;
    pthread_mutex_lock(&claims->destination->lock);
    status = claim_locked(claims, &span);
    pthread_mutex_unlock(&claims->destination->lock);
    release_span(&span);
    return status;
}

mr_status mr_claims_take(struct mr_destination *destination, struct mr_claim *claims, size_t count)
{
    struct claims rest = {destination, claims, claims + count};
    pthread_mutex_lock(&destination->lock);
    mr_status status = claim_locked(&rest, NULL);
    pthread_mutex_unlock(&destination->lock);
    while (status == MR_OK && rest.next < rest.end)
        status = mr_journal_call(&destination->shared->journal, claim_in_store, &rest);
    return status;
}

void mr_claims_end(struct mr_destination *destination, const struct mr_claim *claims, size_t count,
                   bool removed)
{
    struct mr_update update = {.shared = destination->shared};
    mr_wakes_hold();
    pthread_mutex_lock(&destination->lock);
    for (const struct mr_claim *claim = claims; claim < claims + count; claim++) {
        if (claim->taken && removed)
            mr_in_flight_remove_locked(destination, &claim->entry, NULL);
        else if (claim->taken)
            mr_in_flight_requeue_locked(destination, &claim->entry, &update);
    }
    mr_destination_wake_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    mr_update_finish(&update);
    mr_wakes_hand_off();
    mr_wakes_release();
}
