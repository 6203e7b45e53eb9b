#include "broker/queue/paging.h"

#include <stdlib.h>

#include "broker/queue/backlog.h"
#include "broker/queue/binding.h"
#include "broker/queue/oldest.h"
#include "broker/queue/parking.h"
#include "broker/queue/slow.h"
#include "broker/queue/watermark.h"

enum {
    READ_RETRY_MS = 1000,
    ROOM_RETRY_MS = 50,
    LEAST_READ_AHEAD = 4, /* messages for one consumer */
    SEARCH_SPEEDUP = 2,   /* rows that a search may read for each that is paged out */
    MOST_EXTRA_PAGES = 16,
    MOST_SEARCH_DEBT = 4 * MOST_EXTRA_PAGES * MR_PAGE_ROWS
};

struct load {
    struct mr_journal_task task;
    struct mr_destination *destination; /* retained */
    struct mr_backlog *backlog;
    struct mr_page_request request;
    bool may_overdraw;
    int extra_pages;
};

bool mr_paging_relieves_broker_locked(const struct mr_destination *destination, size_t cost)
{
    struct mr_memory *memory = &destination->shared->memory;
    size_t used = memory->used;
    if (used <= memory->limit || !mr_capacity_in_store(destination->shared, cost))
        return false;
    /* Behind paged messages, this one would only keep the room that they need. */
    return !mr_destination_has_credit_locked(destination) || destination->ready.paged > 0 ||
           !mr_memory_reserve_admits(memory, used > cost ? used - cost : 0, cost, MR_AWAITED);
}

static void note_search_locked(const struct mr_binding *binding)
{
    struct mr_destination *destination = binding->destination;
    destination->furthest_search = mr_key_last(binding->searched_to, destination->furthest_search);
}

void mr_paging_skip_owned_locked(struct mr_binding *binding, struct mr_key to)
{
    binding->searched_to = to;
    binding->has_skipped_group = true;
    note_search_locked(binding);
}

/* Whoever has searched the store beyond a paged entry, and accepts it, goes back to `from`. */
static void reopen_search_locked(struct mr_binding *binding, const struct mr_entry *entry,
                                 struct mr_key from)
{
    if (!mr_key_before(entry->row.key, binding->searched_to) ||
        !mr_binding_accepts_locked(binding, entry))
        return;
    if (binding->parking == MR_PARKING_PARKED)
        mr_parking_unpark_locked(binding, binding->destination->frontier);
    binding->searched_to = from;
}

static void reopen_classes_locked(const struct mr_selector_class *class,
                                  const struct mr_entry *entry, struct mr_key from)
{
    for (; class; class = class->next_found) {
        mr_list_each (binding, &class->items, struct mr_binding, item.node) {
            reopen_search_locked(binding, entry, from);
            note_search_locked(binding);
        }
    }
}

static void leave_to_owner_locked(struct mr_group *group, const struct mr_entry *paged,
                                  struct mr_key from)
{
    mr_bindings_leave_to_owner_locked(group, paged,
                                      group->owner->destination->owner_index.is_in_use);
    reopen_search_locked(group->owner, paged, from);
}

static void reopen_searches_locked(struct mr_destination *destination, const struct mr_entry *entry,
                                   struct mr_key from)
{
    struct mr_owner_index *index = &destination->owner_index;
    struct mr_group *group =
        index->is_in_use ? mr_bindings_owned_group_locked(destination, entry) : NULL;
    if (group) {
        leave_to_owner_locked(group, entry, from);
        return;
    }
    index->owned_to = mr_key_first(entry->row.key, index->owned_to);
    index->calls_all = true;
    if (!mr_key_before(entry->row.key, destination->furthest_search))
        return;
    if (!mr_bindings_have_indexed_locked(destination))
        destination->furthest_search = MR_FIRST_KEY;
    reopen_classes_locked(mr_parking_search_locked(destination, entry), entry, from);
}

/*
 * Whether the binding may be spared rows that others own. Among few consumers, one with a selector
 * is not, so that it need not search again when a group that it does not want ends.
 */
static bool skips_owned_rows(const struct mr_binding *binding)
{
    return !binding->subscription->filter.selector || binding->destination->owner_index.is_in_use;
}

/* Only one row is paged, so a consumer need only search from the first row that is its own. */
static void begin_paging_groups_locked(struct mr_destination *destination)
{
    destination->owner_index.owned_to = MR_LAST_KEY;
    mr_list_each (binding, &destination->bindings, struct mr_binding, node)
        if (skips_owned_rows(binding))
            mr_paging_skip_owned_locked(binding, MR_LAST_KEY);
}

/* Those who want the first rows all start at the boundary, so that they share their pages. */
static struct mr_key search_start_locked(const struct mr_destination *destination,
                                         struct mr_key key)
{
    struct mr_key near = destination->ready.boundary;
    near.serial += MR_PAGE_ROWS + mr_bindings_count_locked(destination);
    return mr_key_before(key, near) ? destination->ready.boundary : key;
}

void mr_paging_evict_locked(struct mr_destination *destination, const struct mr_entry *entry)
{
    const struct mr_row *row = &entry->row;
    struct mr_backlog *backlog = mr_destination_backlog(destination, row->key);
    bool is_durable = destination->definition.kind == MR_KIND_DURABLE;
    if (is_durable &&
        destination->ready.paged + destination->delayed.paged + destination->lag.shed == 0)
        destination->lag.stored_bytes = destination->inherited_rows = 0;
    if (backlog->paged == 0 && mr_log_gate_pass(&destination->full_gate))
        mr_log(MR_LOG_INFO,
               destination->definition.stored.transient
                   ? "a subscriber of %s is behind, and pages to the store up to pendingStoreLimit"
                   : "%s has reached memoryLimit, and pages to the store",
               destination->name->text);
    if (destination->definition.stored.transient || is_durable)
        destination->lag.stored_bytes += mr_memory_cost(row->payload);
    mr_backlog_note_paged(backlog, row->key);
    if (backlog == &destination->ready) {
        if (backlog->paged == 1 && destination->groups.by_name.count > 0)
            begin_paging_groups_locked(destination);
        if (row->payload->envelope.expires > 0)
            mr_expiry_note_locked(destination, row->payload->envelope.expires);
        reopen_searches_locked(destination, entry, search_start_locked(destination, row->key));
        if (destination->search_debt < MOST_SEARCH_DEBT)
            destination->search_debt += SEARCH_SPEEDUP;
    }
    mr_backlog_forget_locked(destination, entry);
}

void mr_paging_evict_if_full_locked(struct mr_destination *destination,
                                    const struct mr_entry *entry)
{
    if (!entry->stored || entry->pending)
        return;
    size_t cost = mr_memory_cost(entry->row.payload);
    if (mr_destination_bytes(destination) == cost
            ? mr_paging_relieves_broker_locked(destination, cost)
            : mr_destination_is_full(destination, 0))
        mr_paging_evict_locked(destination, entry);
    else
        mr_reclaim_note_locked(destination);
}

/* A backlog stops at seven eighths of the broker's limit, and a consumer's pages a little later. */
static bool has_room(const struct mr_destination *destination, size_t cost, bool may_overdraw,
                     bool is_first)
{
    /* Only a page's first row is awaited, or a few queues' pages would take the whole reserve. */
    bool is_awaited = is_first && destination->in_flight == 0;
    struct mr_memory *memory = &destination->shared->memory;
    size_t used = memory->used, limit = memory->limit;
    /* Reading ahead stops before logins do. */
    may_overdraw &= is_first || used <= mr_memory_reserve_level(memory, 1, 0);
    return !mr_destination_crowds_broker(destination, cost) ||
           (mr_destination_bytes(destination) + cost <= destination->limit &&
            used + cost <= limit - limit / 16) ||
           (may_overdraw &&
            mr_memory_reserve_admits(memory, used, cost, is_awaited ? MR_AWAITED : MR_UNAWAITED));
}

/* Returns when the destination will look again. */
static int64_t await_room_locked(struct mr_destination *destination,
                                 const struct mr_backlog *backlog)
{
    int64_t time = mr_timers_now(destination->shared->timers) + ROOM_RETRY_MS;
    mr_reclaim_room_for(destination->shared, backlog->refused_cost);
    mr_destination_wake_at_locked(destination, time);
    return time;
}

bool mr_paging_has_room_locked(struct mr_destination *destination, const struct mr_backlog *backlog,
                               bool may_overdraw)
{
    if (has_room(destination, backlog->refused_cost, may_overdraw, true))
        return true;
    await_room_locked(destination, backlog);
    return false;
}

bool mr_paging_is_paged_locked(const struct mr_destination *destination, const struct mr_row *row)
{
    return row->key.serial >= destination->purged_below &&
           !mr_idmap_get(&destination->in_memory, (uint64_t)row->key.serial);
}

static void retry_later_locked(struct mr_destination *destination)
{
    destination->read_after = mr_timers_now(destination->shared->timers) + READ_RETRY_MS;
    mr_destination_wake_at_locked(destination, destination->read_after);
    if (mr_log_gate_pass(&destination->failure_gate))
        mr_log(MR_LOG_ERROR, "the paged messages of %s cannot be read: %s", destination->name->text,
               mr_last_error());
}

/* Moves a position that lies within the page to the page's end. */
static void advance(struct mr_key *position, struct mr_key from, struct mr_key to)
{
    if (!mr_key_before(*position, from) && mr_key_before(*position, to))
        *position = to;
}

bool mr_paging_take_locked(struct mr_destination *destination, struct mr_row *row)
{
    struct mr_backlog *backlog = mr_destination_backlog(destination, row->key);
    struct mr_entry entry = {.row = *row, .stored = true};
    row->payload = NULL;
    mr_watermark_mark_locked(destination, &entry.row);
    mr_memory_adopt(&destination->shared->memory, &entry.row.payload, 1);
    if (!mr_backlog_add_locked(destination, &entry)) {
        mr_memory_drop(&destination->shared->memory, entry.row.payload);
        return false;
    }
    if (backlog == &destination->ready)
        mr_oldest_forget_locked(destination);
    if (backlog->paged > 0 && --backlog->paged == 0)
        backlog->boundary = MR_LAST_KEY;
    size_t stored = destination->lag.stored_bytes, cost = mr_memory_cost(entry.row.payload);
    if (destination->inherited_rows > 0)
        destination->inherited_rows--;
    else
        destination->lag.stored_bytes = stored > cost ? stored - cost : 0;
    return true;
}

/* Whether another's page searches for this binding too. */
static bool follows(const struct load *load, const struct mr_binding *binding)
{
    return !mr_key_before(mr_binding_horizon_locked(binding), load->request.from) &&
           (mr_parking_is_indexed_locked(binding) || skips_owned_rows(binding));
}

/* Consumers whose messages lie among each other's would otherwise each read all of them. */
static bool reads_ahead_locked(const struct load *load, struct mr_binding *binding,
                               const struct mr_entry *entry)
{
    struct mr_destination *destination = load->destination;
    size_t cost = mr_memory_cost(entry->row.payload);
    size_t share = destination->limit / 2 / mr_bindings_count_locked(destination);
    size_t most =
        mr_binding_is_ready_locked(binding) || share > MR_PAGE_BYTES ? MR_PAGE_BYTES : share;
    if (binding->read_ahead >= (most > LEAST_READ_AHEAD * cost ? most : LEAST_READ_AHEAD * cost) ||
        !follows(load, binding) || !has_room(destination, cost, false, false) ||
        !mr_binding_accepts_locked(binding, entry))
        return false;
    binding->read_ahead += cost;
    return true;
}

/* Whether the entry, which has no owner, is read ahead for one of the indexed selectors. */
static bool reads_ahead_for_selector_locked(const struct load *load, const struct mr_entry *entry)
{
    const struct mr_selector_class *class = mr_parking_search_locked(load->destination, entry);
    while ((class = class->next_found))
        mr_list_each (binding, &class->items, struct mr_binding, item.node)
            if (reads_ahead_locked(load, binding, entry))
                return true;
    return false;
}

/*
 * Moves the followers past the page, and then sends back those who want a row that it has left. The
 * index finds a selector's rows up to `end`. Others move only up to `owned_end`, before which each
 * such row has an owner.
 */
static void share_search_locked(const struct load *load, const struct mr_row *rows, size_t count,
                                struct mr_key owned_end, struct mr_key end)
{
    struct mr_destination *destination = load->destination;
    struct mr_key *owned_to = &destination->owner_index.owned_to;
    advance(owned_to, MR_FIRST_KEY, destination->ready.boundary);
    advance(owned_to, load->request.from, owned_end);
    mr_list_each (binding, &destination->bindings, struct mr_binding, node) {
        struct mr_key to = mr_parking_is_indexed_locked(binding) ? end : owned_end;
        if (!follows(load, binding) || !mr_key_before(mr_binding_horizon_locked(binding), to))
            continue;
        binding->searched_to = to;
        binding->has_skipped_group |= destination->groups.by_name.count > 0;
        note_search_locked(binding);
    }

    for (size_t i = 0; i < count && mr_key_before(rows[i].key, end); i++) {
        if (!mr_paging_is_paged_locked(destination, &rows[i]))
            continue;
        struct mr_entry entry = {.row = rows[i], .stored = true};
        mr_watermark_mark_locked(destination, &entry.row);
        struct mr_group *group = mr_bindings_owned_group_locked(destination, &entry);
        if (group)
            leave_to_owner_locked(group, &entry, entry.row.key);
        else if (mr_key_before(entry.row.key, owned_end)) /* the group has ended meanwhile */
            reopen_searches_locked(destination, &entry, entry.row.key);
        else
            reopen_classes_locked(mr_parking_search_locked(destination, &entry)->next_found, &entry,
                                  entry.row.key);
    }
}

/* Takes the payloads of the rows that it makes resident. True if the reader wants none of them. */
static bool take_page_locked(const struct load *load, struct mr_row *rows, size_t count, bool more)
{
    struct mr_destination *destination = load->destination;
    struct mr_backlog *backlog = load->backlog;
    struct mr_binding *reader = backlog == &destination->ready ? destination->reader : NULL;
    struct mr_key end = more && count > 0 ? mr_key_next(rows[count - 1].key) : MR_LAST_KEY;
    struct mr_key first_left = MR_LAST_KEY, first_unowned = MR_LAST_KEY; /* of those left */
    size_t loaded = 0;
    bool is_in_vain = reader != NULL;
    backlog->refused_cost = 0;

    for (size_t i = 0; i < count; i++) {
        struct mr_entry entry = {.row = rows[i], .stored = true};
        if (!mr_paging_is_paged_locked(destination, &rows[i]))
            continue;
        mr_watermark_mark_locked(destination, &entry.row);
        size_t cost = mr_memory_cost(entry.row.payload);
        bool is_others = reader && !mr_binding_accepts_locked(reader, &entry);
        is_in_vain &= is_others;
        if (is_others) {
            const struct mr_group *group = mr_bindings_owned_group_locked(destination, &entry);
            if (group ? !reads_ahead_locked(load, group->owner, &entry)
                      : !reads_ahead_for_selector_locked(load, &entry)) {
                first_left = mr_key_first(entry.row.key, first_left);
                first_unowned = group ? first_unowned : mr_key_first(entry.row.key, first_unowned);
                continue;
            }
        } else if (!has_room(destination, cost, load->may_overdraw && loaded < MR_SMALL_PAGE_BYTES,
                             loaded == 0)) {
            backlog->refused_cost = cost;
            end = entry.row.key;
            break;
        }
        loaded += cost + MR_ENTRY_COST;
        if (!mr_paging_take_locked(destination, &rows[i])) {
            end = entry.row.key;
            (void)mr_out_of_memory();
            retry_later_locked(destination);
            break;
        }
    }

    if (loaded > 0)
        mr_reclaim_note_locked(destination);
    if (reader) {
        advance(&reader->searched_to, MR_FIRST_KEY, backlog->boundary);
        advance(&reader->searched_to, load->request.from, end);
        note_search_locked(reader);
    }
    if (reader &&
        (destination->groups.by_name.count > 0 || mr_bindings_have_indexed_locked(destination)))
        share_search_locked(load, rows, count, mr_key_first(first_unowned, end), end);
    advance(&backlog->boundary, load->request.from, mr_key_first(first_left, end));
    if (backlog->paged == 0 || !mr_key_before(backlog->boundary, MR_LAST_KEY)) {
        backlog->paged = backlog->refused_cost = 0;
        backlog->boundary = MR_LAST_KEY;
    }
    return is_in_vain;
}

/*
 * One commit can page out many pages' worth. A search that got only one page for each commit would
 * fall ever further behind a fast producer, and never come to its reader's messages.
 */
static bool goes_on_searching_locked(struct load *load, size_t rows_read)
{
    struct mr_destination *destination = load->destination;
    struct mr_key from = mr_binding_horizon_locked(destination->reader);
    if (destination->search_debt < rows_read || load->extra_pages++ == MOST_EXTRA_PAGES ||
        !mr_key_before(load->request.from, from) || !mr_key_before(from, MR_LAST_KEY))
        return false;
    destination->search_debt -= (unsigned)rows_read;
    load->request.from = from;
    return true;
}

/* True if another page is to be read at once. */
static bool load_page(struct load *load, struct mr_store *store)
{
    struct mr_destination *destination = load->destination;
    struct mr_row rows[MR_PAGE_ROWS];
    size_t count = 0;
    bool more = false;
    load->request.max_bytes = mr_destination_crowds_broker(destination, MR_PAGE_BYTES)
                                  ? MR_SMALL_PAGE_BYTES
                                  : MR_PAGE_BYTES;
    struct mr_journal *journal = &destination->shared->journal;
    mr_status status = mr_journal_read(journal, store, &load->request, rows, &count, &more);
    if (journal->has_deferred)
        return false;

    bool goes_on = false;
    pthread_mutex_lock(&destination->lock);
    if (status == MR_EFULL)
        destination->read_after = await_room_locked(destination, load->backlog);
    else if (status != MR_OK)
        retry_later_locked(destination);
    else if (load->backlog->returning == 0 &&
             (load->backlog == &destination->delayed || destination->reader))
        goes_on =
            take_page_locked(load, rows, count, more) && goes_on_searching_locked(load, count);
    load->backlog->loading = goes_on;
    if (load->backlog == &destination->delayed && status == MR_OK)
        mr_destination_wake_at_locked(destination, 0);
    mr_lane_wake(&destination->lane, MR_WAKE_POOL);
    pthread_mutex_unlock(&destination->lock);

    for (size_t i = 0; status == MR_OK && i < count; i++)
        mr_payload_release(rows[i].payload);
    return goes_on;
}

static void run_load(struct mr_journal_task *task, struct mr_store *store)
{
    struct load *load = mr_container_of(task, struct load, task);
    while (load_page(load, store))
        continue;
    if (load->destination->shared->journal.has_deferred)
        return;
    mr_lane_release(&load->destination->lane);
    free(load);
}

void mr_paging_load_locked(struct mr_destination *destination, struct mr_backlog *backlog,
                           struct mr_binding *reader, bool may_overdraw)
{
    if (backlog->loading || backlog->returning > 0 ||
        !mr_paging_has_room_locked(destination, backlog, may_overdraw))
        return;
    if (mr_timers_now(destination->shared->timers) < destination->read_after) {
        mr_destination_wake_at_locked(destination, destination->read_after);
        return;
    }
    struct load *load = malloc(sizeof *load);
    if (!load) {
        (void)mr_out_of_memory();
        retry_later_locked(destination);
        return;
    }
    *load = (struct load){.task.run = run_load,
                          .destination = destination,
                          .backlog = backlog,
                          .may_overdraw = may_overdraw};
    load->request = (struct mr_page_request){
        .queue = destination->definition.stored.id,
        .from = reader ? mr_binding_horizon_locked(reader) : backlog->boundary,
        .rank_limit = reader ? MR_FIRST_DUE_RANK : INT64_MAX,
        .max_rows = MR_PAGE_ROWS,
    };
    if (mr_journal_submit(&destination->shared->journal, &load->task) != MR_OK) {
        free(load);
        return;
    }
    /* The task cannot end first, since it needs the lock that is held here. */
    mr_lane_retain(&destination->lane);
    backlog->loading = true;
    if (reader)
        destination->reader = reader;
}

/* The store lists no sizes, so inherited rows count for the average of their first page. */
static void run_sample(struct mr_journal_task *task, struct mr_store *store)
{
    struct load *load = mr_container_of(task, struct load, task);
    struct mr_destination *destination = load->destination;
    struct mr_row rows[MR_PAGE_ROWS];
    size_t count = 0, bytes = 0;
    bool more = false;
    struct mr_journal *journal = &destination->shared->journal;
    if (mr_journal_read(journal, store, &load->request, rows, &count, &more) != MR_OK)
        count = 0;
    if (journal->has_deferred)
        return;
    for (size_t i = 0; i < count; i++) {
        bytes += mr_memory_cost(rows[i].payload);
        mr_payload_release(rows[i].payload);
    }

    pthread_mutex_lock(&destination->lock);
    destination->is_sampling = false;
    if (count > 0) {
        destination->lag.stored_bytes += destination->inherited_rows * (bytes / count);
        destination->inherited_rows = 0;
    }
    pthread_mutex_unlock(&destination->lock);
    mr_lane_release(&destination->lane);
    free(load);
}

static void sample_locked(struct mr_destination *destination)
{
    struct load *load = malloc(sizeof *load);
    if (!load)
        return;
    *load =
        (struct load){.task.run = run_sample,
                      .destination = destination,
                      .request = {destination->definition.stored.id, destination->ready.boundary,
                                  MR_FIRST_DUE_RANK, MR_PAGE_ROWS, .max_bytes = MR_PAGE_BYTES}};
    destination->is_sampling =
        mr_journal_submit(&destination->shared->journal, &load->task) == MR_OK;
    if (destination->is_sampling)
        mr_lane_retain(&destination->lane); /* in time, since the task needs the lock */
    else
        free(load);
}

struct mr_backlog_weight mr_destination_weigh(struct mr_destination *durable)
{
    struct mr_backlog_weight weight = {0};
    pthread_mutex_lock(&durable->lock);
    if (mr_list_is_empty(&durable->bindings)) {
        size_t resident = mr_destination_bytes(durable);
        bool has_paged = durable->ready.paged > 0;
        weight.bytes = resident + (has_paged ? durable->lag.stored_bytes : 0);
        weight.is_full = durable->has_overflowed;
        if (has_paged && durable->inherited_rows > 0 && !durable->is_sampling)
            sample_locked(durable);
    }
    pthread_mutex_unlock(&durable->lock);
    return weight;
}
