/* The copy goes through the store interface, a page at a time, so it needs little memory. */
#include "store/copy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/damage.h"
#include "store/open.h"
#include "store/stage.h"

enum {
    PAGE_ROWS = 2048,
    PAGE_BYTES = 4 << 20
};

/* Brokers number their queues upwards, so the source has none with this id. */
static const struct mr_stored_queue unfinished = {.id = INT64_MAX,
                                                  .destination = MR_UNFINISHED_QUEUE};

/* What the target held when it was opened. */
struct remains {
    struct mr_buffer drops; /* of struct mr_change, one for each queue but `unfinished` */
    char first[256];        /* the destination of the first of those */
    bool unfinished;
};

struct copy {
    struct mr_store *from, *to; /* a check has no `to` */
    char damage[MR_ERROR_SIZE]; /* the first finding, if that ends the copy */
    struct mr_buffer queues;    /* of struct mr_stored_queue, which own their strings */
    struct mr_buffer void_rows; /* of transactions that were cut short: see stage.h */
    int64_t high_water, copied, total;
    mr_copy_progress *progress;
    void *context;
    struct mr_row rows[PAGE_ROWS];
    struct mr_change changes[PAGE_ROWS];
};

static bool own_string(const char **string)
{
    if (!*string)
        return true;
    *string = strdup(*string);
    return *string != NULL;
}

static void free_strings(const struct mr_stored_queue *queue)
{
    free((char *)queue->destination);
    free((char *)queue->client_id);
    free((char *)queue->durable_name);
    free((char *)queue->selector);
}

static mr_status note_queue(const struct mr_stored_queue *queue, void *context)
{
    struct copy *copy = context;
    if (mr_stored_queue_is_unfinished(queue)) {
        mr_report_damage(copy->from, MR_UNCOUNTED,
                         "a copy or salvage into this store did not finish");
        return MR_OK;
    }
    if (mr_stored_queue_is_stage(queue))
        return MR_OK;
    /* These are of use only to clients that are still connected, or reconnecting. */
    if (mr_stored_queue_is_dedup(queue) || queue->transient)
        return MR_OK;
    struct mr_stored_queue own = *queue;
    bool owned = own_string(&own.destination);
    owned &= own_string(&own.client_id);
    owned &= own_string(&own.durable_name);
    owned &= own_string(&own.selector);
    if (!owned || !mr_buffer_append(&copy->queues, &own, sizeof own)) {
        free_strings(&own);
        return mr_out_of_memory();
    }
    copy->total += queue->ready_rows + queue->due_rows;
    return MR_OK;
}

static mr_status note_remains(const struct mr_stored_queue *queue, void *context)
{
    struct remains *remains = context;
    if (mr_stored_queue_is_unfinished(queue)) {
        remains->unfinished = true;
        return MR_OK;
    }
    if (!*remains->first)
        (void)snprintf(remains->first, sizeof remains->first, "%s", queue->destination);
    struct mr_change drop = {.kind = MR_CHANGE_DROP, .queue = queue->id};
    return mr_buffer_append(&remains->drops, &drop, sizeof drop) ? MR_OK : mr_out_of_memory();
}

static void report(const struct copy *copy)
{
    if (copy->progress)
        copy->progress(copy->copied, copy->total, copy->context);
}

/* The target's lease is renewed by its commits, and the source's by its upkeep. */
static mr_status write_changes(struct copy *copy, size_t count)
{
    int64_t again_in;
    mr_status status =
        copy->to ? copy->to->ops->commit(copy->to, copy->changes, count, copy->high_water) : MR_OK;
    return status == MR_OK ? copy->from->ops->maintain(copy->from, false, &again_in) : status;
}

static void note_damage(const char *finding, int64_t messages, void *context)
{
    (void)messages;
    struct copy *copy = context;
    if (!*copy->damage)
        (void)snprintf(copy->damage, sizeof copy->damage, "%s", finding);
}

static mr_status refuse_damage(const struct copy *copy)
{
    return *copy->damage
               ? mr_fail(MR_ESTORE,
                         "the source is damaged: %s; `millrace store salvage` saves what is sound",
                         copy->damage)
               : MR_OK;
}

static mr_status copy_page(struct copy *copy, struct mr_page_request *request, bool *more)
{
    size_t count;
    mr_status status = copy->from->ops->read(copy->from, request, copy->rows, &count, more);
    if (status != MR_OK || count == 0)
        return status;
    request->from = mr_stored_key_after(copy->rows[count - 1].key);
    size_t found = count;
    count = mr_row_names_filter(&copy->void_rows, request->queue, copy->rows, found);
    copy->total -= (int64_t)(found - count);
    for (size_t i = 0; i < count; i++)
        copy->changes[i] = (struct mr_change){MR_CHANGE_ADD, request->queue, .row = copy->rows[i]};
    status = write_changes(copy, count);
    for (size_t i = 0; i < count; i++)
        mr_payload_release(copy->rows[i].payload);
    if (status != MR_OK)
        return status;

    copy->copied += (int64_t)count;
    report(copy);
    return MR_OK;
}

static mr_status copy_queue(struct copy *copy, const struct mr_stored_queue *queue)
{
    copy->changes[0] = (struct mr_change){MR_CHANGE_DEFINE, queue->id, .definition = queue};
    copy->changes[1] = (struct mr_change){MR_CHANGE_DELIVERED, queue->id,
                                          .old_key.serial = queue->delivered_below};
    mr_status status = write_changes(copy, 2);
    struct mr_page_request request = {
        queue->id, {0, 0}, INT64_MAX, PAGE_ROWS, .max_bytes = PAGE_BYTES};
    for (bool more = true; status == MR_OK && more;)
        if ((status = copy_page(copy, &request, &more)) == MR_OK)
            status = refuse_damage(copy);
    return status;
}

static mr_status write_change(struct copy *copy, struct mr_change change)
{
    copy->changes[0] = change;
    return write_changes(copy, 1);
}

/* Leaves the target empty, and marked as unfinished. */
static mr_status claim_target(struct copy *copy)
{
    struct remains remains = {0};
    int64_t high_water = 0;
    mr_status status = copy->to->ops->list(copy->to, note_remains, &remains, &high_water);
    if (high_water > copy->high_water)
        copy->high_water = high_water;
    size_t count = mr_buffer_count(&remains.drops, struct mr_change);
    /* A queue without messages counts too, since its id may be one of the source's. */
    if (status == MR_OK && !remains.unfinished)
        status =
            count ? mr_fail(MR_EINVAL, "the target store is not empty: it holds %s", remains.first)
                  : write_change(copy, (struct mr_change){MR_CHANGE_DEFINE, unfinished.id,
                                                          .definition = &unfinished});
    for (size_t i = 0; status == MR_OK && i < count; i++)
        status = write_change(copy, mr_buffer_items(&remains.drops, struct mr_change)[i]);
    mr_buffer_free(&remains.drops);
    for (int64_t again_in; status == MR_OK && copy->to->sweeping;)
        if ((status = copy->to->ops->maintain(copy->to, false, &again_in)) == MR_OK)
            status = copy->from->ops->maintain(copy->from, false, &again_in);
    return status;
}

static mr_status copy_queues(struct copy *copy)
{
    mr_status status = MR_OK;
    report(copy);
    for (size_t i = 0;
         status == MR_OK && i < mr_buffer_count(&copy->queues, struct mr_stored_queue); i++)
        status = copy_queue(copy, &mr_buffer_items(&copy->queues, struct mr_stored_queue)[i]);
    if (status != MR_OK)
        return status;
    return write_change(copy, (struct mr_change){.kind = MR_CHANGE_DROP, .queue = unfinished.id});
}

static mr_status run_copy(const char *from, const char *to, const char *broker_name,
                          mr_copy_progress *progress, void *context,
                          const struct mr_inspector *inspector)
{
    struct copy *copy = calloc(1, sizeof *copy);
    if (!copy)
        return mr_out_of_memory();
    copy->progress = progress;
    copy->context = context;

    struct mr_inspector strict = {note_damage, copy};
    struct mr_store_place source = {from, broker_name,
                                    .inspector = inspector ? inspector : &strict};
    struct mr_store_place target = {to, broker_name, .create = true};
    mr_status status = to ? mr_check_target(from, to) : MR_OK;
    if (status == MR_OK)
        status = mr_store_open_at(&source, &copy->from);
    if (status == MR_OK)
        status = copy->from->ops->list(copy->from, note_queue, copy, &copy->high_water);
    if (status == MR_OK)
        status = mr_stages_read(copy->from, &copy->void_rows);
    if (status == MR_OK)
        status = refuse_damage(copy);
    if (status == MR_OK && to)
        status = mr_store_open_at(&target, &copy->to);
    if (status == MR_OK && to)
        status = claim_target(copy);
    if (status == MR_OK)
        status = copy_queues(copy);

    if (copy->to)
        copy->to->ops->close(copy->to);
    if (copy->from)
        copy->from->ops->close(copy->from);
    for (size_t i = 0; i < mr_buffer_count(&copy->queues, struct mr_stored_queue); i++)
        free_strings(&mr_buffer_items(&copy->queues, struct mr_stored_queue)[i]);
    mr_buffer_free(&copy->queues);
    mr_buffer_free(&copy->void_rows);
    free(copy);
    return status;
}

mr_status mr_store_copy(const char *from, const char *to, const char *broker_name,
                        mr_copy_progress *progress, void *context)
{
    return run_copy(from, to, broker_name, progress, context, NULL);
}

mr_status mr_store_salvage(const char *from, const char *to, const char *broker_name,
                           mr_copy_progress *progress, const struct mr_inspector *inspector)
{
    return run_copy(from, to, broker_name, progress, inspector->context, inspector);
}
