/*
 * Shows a subscription the messages of some queues, in delivery order and without taking them. A
 * page of ready messages covers a range of keys, and those in flight from that range are then
 * merged into it, from an index. A message that is dispatched in between is therefore seen twice
 * and shown once.
 */
#include "broker/queue/subscription.h"

#include <stdlib.h>

#include "broker/queue/direct.h"
#include "broker/queue/paging.h"
#include "broker/queue/walk.h"

enum {
    MOST_ROWS = 4 * MR_WALK_ROWS,
    USUAL_SHOWN = 1024,           /* unacknowledged deliveries that any browser is counted with */
    SMALL_INDEX_BYTES = 256 << 10 /* up to this, no browser is evicted for its index */
};

struct mr_browser {
    struct mr_subscription *subscription;
    struct mr_buffer queues; /* of struct mr_destination *, retained */
    int64_t started_at;      /* the first serial that is not shown */
    struct mr_journal_task task;
    size_t footprint;    /* of its unacknowledged deliveries beyond the usual */
    size_t index_bytes;  /* that are counted, likewise as footprint */
    atomic_bool reading; /* while it is set, what follows belongs to the store's thread */

    size_t queue;           /* the index of the queue being shown */
    struct mr_key from, to; /* the page's range in that queue */
    struct mr_buffer page;  /* of struct mr_row, each with a hold on its payload */
    size_t next;            /* the first row that is yet to be shown */
    bool gathering;         /* the page is incomplete, and the walk is among messages in flight */
    bool ended;
    struct mr_unacked_index index; /* of that queue */
    struct mr_walk walk;
};

static size_t queue_count(const struct mr_browser *browser)
{
    return mr_buffer_count(&browser->queues, struct mr_destination *);
}

static struct mr_destination *queue_at(const struct mr_browser *browser, size_t index)
{
    return mr_buffer_items(&browser->queues, struct mr_destination *)[index];
}

static bool is_short_of_memory(const struct mr_browser *browser)
{
    return mr_destination_crowds_broker(queue_at(browser, browser->queue), MR_PAGE_BYTES);
}

static size_t row_count(const struct mr_browser *browser)
{
    return mr_buffer_count(&browser->page, struct mr_row);
}

static struct mr_row *row_at(const struct mr_browser *browser, size_t index)
{
    return &mr_buffer_items(&browser->page, struct mr_row)[index];
}

static void release_row(const struct mr_browser *browser, size_t index)
{
    mr_memory_drop(&browser->subscription->sink->shared->memory, row_at(browser, index)->payload);
}

static void release_queues(struct mr_buffer *queues)
{
    for (size_t i = 0; i < mr_buffer_count(queues, struct mr_destination *); i++)
        mr_destination_release(mr_buffer_items(queues, struct mr_destination *)[i]);
    mr_buffer_free(queues);
}

mr_status mr_subscription_browse(struct mr_subscription *subscription, struct mr_buffer *queues)
{
    struct mr_browser *browser = queues->failed ? NULL : calloc(1, sizeof *browser);
    if (!browser) {
        release_queues(queues);
        return mr_out_of_memory();
    }
    browser->subscription = subscription;
    browser->queues = *queues;
    browser->started_at = mr_sequence_peek(&subscription->sink->shared->sequence);
    subscription->browser = browser;
    return MR_OK;
}

void mr_browser_free(struct mr_browser *browser)
{
    if (!browser)
        return;
    while (browser->next < row_count(browser))
        release_row(browser, browser->next++);
    mr_buffer_free(&browser->page);
    mr_unacked_index_free(&browser->index);
    mr_memory_resize_footprint(&browser->subscription->sink->shared->memory,
                               browser->footprint + browser->index_bytes, 0);
    release_queues(&browser->queues);
    free(browser);
}

static void start_walk(struct mr_browser *browser, enum mr_message_state state)
{
    mr_walk_start(&browser->walk, queue_at(browser, browser->queue), state);
    browser->walk.next.below = browser->started_at;
}

/* Moves what the walk has found to the page. */
static void take_rows(struct mr_browser *browser)
{
    struct mr_walk *walk = &browser->walk;
    for (size_t i = 0; i < walk->count; i++) {
        struct mr_row row = walk->page[i].row;
        /* A message in flight is shown as its consumer has it. */
        row.deliveries -= walk->page[i].state == MR_STATE_IN_FLIGHT;
        if (mr_buffer_append(&browser->page, &row, sizeof row))
            mr_memory_hold(&walk->destination->shared->memory, mr_payload_retain(row.payload));
    }
    mr_walk_clear(walk);
}

/* The page is counted already. One that fits stays, or most of each read would be thrown away. */
static size_t most_page_bytes(const struct mr_browser *browser)
{
    if (mr_destination_crowds_broker(queue_at(browser, browser->queue), 0))
        return MR_SMALL_PAGE_BYTES;
    return is_short_of_memory(browser) ? MR_PAGE_BYTES : 2 * MR_PAGE_BYTES;
}

/*
 * Sorts the page and drops repeats. If it has grown too large, its range ends sooner. It always
 * includes `last_in_flight`, since the index gives each message only once.
 */
static void merge(struct mr_browser *browser, struct mr_key last_in_flight)
{
    size_t most_bytes = most_page_bytes(browser);
    size_t kept = 0, bytes = 0;
    qsort(browser->page.data, row_count(browser), sizeof(struct mr_row), mr_row_compare);
    for (size_t i = 0; i < row_count(browser); i++) {
        struct mr_row row = *row_at(browser, i);
        bool is_repeat = kept > 0 && mr_row_compare(row_at(browser, kept - 1), &row) == 0;
        if (is_repeat || !mr_key_before(row.key, browser->to)) {
            release_row(browser, i);
            continue;
        }
        bytes += mr_memory_cost(row.payload);
        *row_at(browser, kept++) = row;
        if ((kept >= MOST_ROWS || bytes >= most_bytes) && !mr_key_before(row.key, last_in_flight))
            browser->to = mr_key_next(row.key);
    }
    browser->page.size = kept * sizeof(struct mr_row);
}

static void take_rows_in_flight(struct mr_browser *browser)
{
    size_t before = row_count(browser);
    take_rows(browser);
    if (row_count(browser) > before)
        merge(browser, row_at(browser, row_count(browser) - 1)->key);
    browser->gathering = !mr_walk_has_ended(&browser->walk);
}

static void take_ready_rows(struct mr_browser *browser)
{
    browser->to = browser->walk.next.key;
    take_rows(browser);
    browser->gathering = true;
    start_walk(browser, MR_STATE_IN_FLIGHT);
    browser->walk.index = &browser->index;
    browser->index.queue = browser->walk.destination;
    browser->index.below = browser->started_at;
    mr_unacked_index_refresh(&browser->index, browser->from);
}

static void take_walked(struct mr_browser *browser)
{
    if (browser->gathering)
        take_rows_in_flight(browser);
    else
        take_ready_rows(browser);
}

static void read_page(struct mr_journal_task *task, struct mr_store *store)
{
    struct mr_browser *browser = mr_container_of(task, struct mr_browser, task);
    struct mr_subscription *subscription = browser->subscription;
    mr_status status = mr_walk_turn_in_store(&browser->walk, store);
    if (subscription->sink->shared->journal.has_deferred)
        return;
    if (status == MR_OK) {
        take_walked(browser);
        browser->reading = false;
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    } else { /* to end the listing here would pass a part off as the whole */
        mr_sink_evict(subscription->sink, status, mr_last_error());
    }
    mr_lane_release(&subscription->lane);
}

static void walk_on(struct mr_browser *browser)
{
    if (mr_walk_turn_in_memory(&browser->walk)) {
        take_walked(browser);
        return;
    }
    struct mr_subscription *subscription = browser->subscription;
    browser->reading = true;
    browser->task.run = read_page;
    mr_lane_retain(&subscription->lane);
    if (mr_journal_submit(&subscription->sink->shared->journal, &browser->task) != MR_OK)
        mr_lane_release(&subscription->lane); /* the broker is stopping */
}

static void turn_page(struct mr_browser *browser)
{
    browser->page.size = browser->next = 0;
    browser->from = browser->to;
    if (!mr_key_before(browser->from, MR_LAST_KEY)) {
        browser->queue++;
        browser->to = MR_FIRST_KEY;
        mr_unacked_index_free(&browser->index);
        browser->index = (struct mr_unacked_index){0};
        return;
    }
    start_walk(browser, MR_STATE_READY);
    browser->walk.next.key = browser->from;
    walk_on(browser);
}

/* Counts a part of the browser at its new size. False if it has grown, and there is no room. */
static bool recount(const struct mr_browser *browser, size_t *counted, size_t size)
{
    struct mr_memory *memory = &browser->subscription->sink->shared->memory;
    size_t before = *counted;
    *counted = size;
    if (size != before)
        mr_memory_resize_footprint(memory, before, size);
    return size <= before || mr_memory_has_room_for_footprint(memory, MR_MANY_HELD, false, 0);
}

/* No queue counts what a browser has been shown, and the client chooses how much that may be. */
static void count_shown(struct mr_browser *browser, size_t capacity)
{
    size_t size = capacity > USUAL_SHOWN ? (capacity - USUAL_SHOWN) * sizeof(struct mr_unacked) : 0;
    if (!recount(browser, &browser->footprint, size))
        mr_sink_evict(
            browser->subscription->sink, MR_EFULL,
            "the broker's memoryLimit has no room for all that a browser leaves unacknowledged");
}

static void count_index(struct mr_browser *browser)
{
    size_t size = mr_unacked_index_bytes(&browser->index);
    if (!recount(browser, &browser->index_bytes, size) && size > SMALL_INDEX_BYTES)
        mr_sink_evict(browser->subscription->sink, MR_EFULL,
                      "the broker's memoryLimit has no room to browse so many messages in flight");
}

static void show_locked(struct mr_browser *browser, struct mr_row row)
{
    struct mr_subscription *subscription = browser->subscription;
    struct mr_destination *queue = queue_at(browser, browser->queue);
    int64_t expires = row.payload->envelope.expires;
    if ((expires > 0 && expires <= mr_timers_wall(queue->shared->timers)) ||
        !mr_subscription_wants(subscription, row.payload, row.deliveries + 1))
        return;
    if (!subscription->presettled) {
        if (!mr_unacked_reserve(&subscription->unacked, 1)) {
            subscription->stalled = true;
            mr_sink_evict(subscription->sink, MR_ENOMEM, "out of memory");
            return;
        }
        *mr_subscription_add_unacked_locked(subscription, NULL,
                                            mr_timers_now_coarse(queue->shared->timers)) =
            (struct mr_entry){.row.arrived = row.arrived};
    }
    row.deliveries++;
    struct mr_delivery delivery;
    mr_subscription_describe_locked(subscription, queue, &row, 0, &delivery);
    mr_subscription_deliver_locked(subscription, &delivery, 1);
}

enum mr_drained mr_browser_advance(struct mr_browser *browser)
{
    struct mr_subscription *subscription = browser->subscription;
    struct mr_sink *sink = subscription->sink;
    if (browser->reading || browser->ended)
        return MR_DRAINED;
    if (browser->page.failed || mr_unacked_index_has_failed(&browser->index)) {
        mr_sink_evict(sink, MR_ENOMEM, "out of memory");
        return MR_DRAINED;
    }
    count_index(browser);
    if (browser->gathering) {
        browser->walk.to = browser->to;
        walk_on(browser);
        return MR_DRAIN_AGAIN;
    }

    mr_subscription_lock(subscription);
    while (browser->next < row_count(browser) && mr_subscription_credit_locked(subscription) > 0) {
        show_locked(browser, *row_at(browser, browser->next));
        release_row(browser, browser->next++);
    }
    bool needs_page = subscription->open && browser->next == row_count(browser);
    bool has_credit = mr_subscription_credit_locked(subscription) > 0;
    browser->ended = needs_page && browser->queue == queue_count(browser);
    if (browser->ended)
        sink->events->end(sink->context, subscription->options->consumer);
    size_t capacity = subscription->unacked.capacity;
    pthread_mutex_unlock(&subscription->lock);
    count_shown(browser, capacity);

    if (!needs_page || browser->ended)
        return MR_DRAINED;
    /* While memory is short, nothing is read ahead of the client. */
    if (!has_credit && mr_key_before(browser->to, MR_LAST_KEY) && is_short_of_memory(browser))
        return MR_DRAINED;
    turn_page(browser);
    return MR_DRAIN_AGAIN;
}
