/*
 * Shows a subscription what is ready in some queues, without taking it. It copies a page at a time,
 * merged from memory and the store, so it neither holds dispatch up nor pulls a backlog into
 * memory.
 */
#include "broker/queue/subscription.h"

#include <stdlib.h>

#include "broker/queue/direct.h"
#include "broker/queue/paging.h"

enum {
    PAGE_ROWS = 128
};

struct mr_browser {
    struct mr_subscription *subscription;
    struct mr_buffer queues; /* of struct mr_destination *, retained */
    int64_t started_at;      /* the first serial that is not shown */
    struct mr_journal_task task;
    atomic_bool reading; /* while it is set, what follows belongs to the store's thread */

    size_t queue;                  /* the index of the queue being shown */
    struct mr_key cursor;          /* in that queue: where the next page starts */
    struct mr_row page[PAGE_ROWS]; /* retains its payloads */
    size_t next, count;
    bool ended;
};

static size_t queue_count(const struct mr_browser *browser)
{
    return mr_buffer_count(&browser->queues, struct mr_destination *);
}

static struct mr_destination *queue_at(const struct mr_browser *browser, size_t index)
{
    return mr_buffer_items(&browser->queues, struct mr_destination *)[index];
}

static size_t page_bytes(const struct mr_destination *queue)
{
    return mr_destination_crowds_broker(queue, MR_PAGE_BYTES) ? MR_SMALL_PAGE_BYTES : MR_PAGE_BYTES;
}

/* A page is charged in full, since it keeps its payloads even if their queue lets them go. */
static void release_next(struct mr_browser *browser)
{
    struct mr_payload *payload = browser->page[browser->next++].payload;
    mr_memory_refund(&browser->subscription->sink->shared->memory, mr_memory_cost(payload));
    mr_payload_release(payload);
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
    while (browser->next < browser->count)
        release_next(browser);
    release_queues(&browser->queues);
    free(browser);
}

/* Fills the page from resident entries and from `rows`, all that the store has before `end`. */
static void merge_locked(struct mr_browser *browser, const struct mr_row *rows, size_t count,
                         struct mr_key end)
{
    struct mr_destination *queue = queue_at(browser, browser->queue);
    const struct mr_row *rows_end = count ? rows + count : rows;
    browser->next = browser->count = 0;
    size_t bytes = 0, most_bytes = page_bytes(queue);
    for (int budget = PAGE_ROWS; budget > 0 && bytes < most_bytes; budget--) {
        while (rows != rows_end && (mr_key_before(rows->key, browser->cursor) ||
                                    !mr_paging_is_paged_locked(queue, rows)))
            rows++;
        const struct mr_entry *entry = mr_entries_from(&queue->ready.resident, browser->cursor);
        bool is_resident = entry && (rows == rows_end || mr_key_before(entry->row.key, rows->key));
        const struct mr_row *row = is_resident ? &entry->row : rows;
        if ((!is_resident && rows == rows_end) || !mr_key_before(row->key, end)) {
            browser->cursor = mr_key_before(end, browser->cursor) ? browser->cursor : end;
            return;
        }
        bool is_newer = row->key.serial >= browser->started_at;
        browser->cursor = is_newer ? (struct mr_key){row->key.rank + 1, 0} : mr_key_next(row->key);
        if (!is_newer && !(is_resident && entry->pending)) {
            size_t cost = mr_memory_cost(mr_payload_retain(row->payload));
            bytes += cost;
            queue->shared->memory.used += cost;
            browser->page[browser->count++] = *row;
        }
    }
}

static void read_page(struct mr_journal_task *task, struct mr_store *store)
{
    struct mr_browser *browser = mr_container_of(task, struct mr_browser, task);
    struct mr_subscription *subscription = browser->subscription;
    struct mr_destination *queue = queue_at(browser, browser->queue);
    struct mr_page_request request = {queue->definition.stored.id, browser->cursor,
                                      MR_FIRST_DUE_RANK, PAGE_ROWS, page_bytes(queue)};
    struct mr_row rows[PAGE_ROWS];
    size_t count = 0;
    bool more = false;
    mr_status status =
        mr_journal_read(&queue->shared->journal, store, &request, rows, &count, &more);
    if (status == MR_OK) {
        pthread_mutex_lock(&queue->lock);
        merge_locked(browser, rows, count,
                     more && count > 0 ? mr_key_next(rows[count - 1].key) : MR_LAST_KEY);
        pthread_mutex_unlock(&queue->lock);
        for (size_t i = 0; i < count; i++)
            mr_payload_release(rows[i].payload);
        browser->reading = false;
        mr_lane_wake(&subscription->lane, MR_WAKE_POOL);
    } else { /* to end the listing here would pass a part off as the whole */
        mr_sink_evict(subscription->sink, status, mr_last_error());
    }
    mr_lane_release(&subscription->lane);
}

static void turn_page(struct mr_browser *browser)
{
    if (!mr_key_before(browser->cursor, MR_LAST_KEY)) {
        browser->queue++;
        browser->cursor = MR_FIRST_KEY;
        return;
    }
    struct mr_destination *queue = queue_at(browser, browser->queue);
    pthread_mutex_lock(&queue->lock);
    bool paged = queue->ready.paged > 0;
    if (!paged)
        merge_locked(browser, NULL, 0, MR_LAST_KEY);
    pthread_mutex_unlock(&queue->lock);
    if (!paged)
        return;

    browser->reading = true;
    browser->task.run = read_page;
    mr_lane_retain(&browser->subscription->lane);
    if (mr_journal_submit(&queue->shared->journal, &browser->task) != MR_OK)
        mr_lane_release(&browser->subscription->lane); /* the broker is stopping */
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
        *mr_subscription_add_unacked_locked(subscription, NULL) =
            (struct mr_entry){.row.arrived = row.arrived};
    }
    row.deliveries++;
    struct mr_delivery delivery = mr_subscription_describe_locked(subscription, queue, &row, 0);
    mr_subscription_deliver_locked(subscription, &delivery, 1);
}

enum mr_drained mr_browser_advance(struct mr_browser *browser)
{
    struct mr_subscription *subscription = browser->subscription;
    struct mr_sink *sink = subscription->sink;
    if (browser->reading || browser->ended)
        return MR_DRAINED;

    mr_subscription_lock(subscription);
    while (browser->next < browser->count && mr_subscription_credit_locked(subscription) > 0) {
        show_locked(browser, browser->page[browser->next]);
        release_next(browser);
    }
    bool needs_page = subscription->open && browser->next == browser->count;
    bool has_credit = mr_subscription_credit_locked(subscription) > 0;
    browser->ended = needs_page && browser->queue == queue_count(browser);
    if (browser->ended)
        sink->events->end(sink->context, subscription->options->consumer);
    pthread_mutex_unlock(&subscription->lock);

    if (!needs_page || browser->ended)
        return MR_DRAINED;
    /* While memory is short, nothing is read ahead of the client. */
    if (!has_credit && mr_key_before(browser->cursor, MR_LAST_KEY) &&
        page_bytes(queue_at(browser, browser->queue)) < MR_PAGE_BYTES)
        return MR_DRAINED;
    turn_page(browser);
    return MR_DRAIN_AGAIN;
}
