/* Cuts a batch into rounds. Ending a round early is always safe, so a hash may stand for a row. */
#include "store/round.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"

enum {
    ROUND_BYTES = 8 << 20 /* of payloads; bounds the copies that a store makes of a batch */
};

struct cutter {
    const struct mr_change *next, *end;
    struct mr_round_step *steps; /* of the round being cut; a cancelled one has no change */
    size_t step_count, bytes;
    struct mr_idmap named; /* row hash -> the step that names it */
    struct mr_round round;
};

static struct mr_key named_key(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD ? change->row.key : change->old_key;
}

static uint64_t row_hash(int64_t queue, int64_t serial)
{
    return (uint64_t)queue * UINT64_C(0x9e3779b97f4a7c15) + (uint64_t)serial;
}

static int compare_numbers(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int compare_rows(const struct mr_change *a, const struct mr_change *b)
{
    struct mr_key first = named_key(a), second = named_key(b);
    if (a->queue != b->queue)
        return compare_numbers(a->queue, b->queue);
    return first.rank != second.rank ? compare_numbers(first.rank, second.rank)
                                     : compare_numbers(first.serial, second.serial);
}

static int compare_steps(const void *left, const void *right)
{
    const struct mr_change *a = ((const struct mr_round_step *)left)->change;
    const struct mr_change *b = ((const struct mr_round_step *)right)->change;
    if (!a || !b)
        return !a - !b;
    return a->kind != b->kind ? compare_numbers(a->kind, b->kind) : compare_rows(a, b);
}

static bool names_a_row(const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD || change->kind == MR_CHANGE_UPDATE ||
           change->kind == MR_CHANGE_REMOVE;
}

static bool cancels(const struct mr_change *change, const struct mr_change *earlier)
{
    return change->kind == MR_CHANGE_REMOVE && earlier && earlier->kind == MR_CHANGE_ADD &&
           compare_rows(change, earlier) == 0;
}

static bool starts_a_body(const struct cutter *cutter, const struct mr_change *change)
{
    return change->kind == MR_CHANGE_ADD &&
           (cutter->step_count == 0 || change[-1].kind != MR_CHANGE_ADD ||
            change[-1].row.payload != change->row.payload);
}

/* Takes changes that name rows for as long as they fit in one round. */
static mr_status take_steps(struct cutter *cutter)
{
    for (; cutter->next < cutter->end && names_a_row(cutter->next); cutter->next++) {
        const struct mr_change *change = cutter->next;
        uint64_t from = row_hash(change->queue, named_key(change).serial);
        uint64_t to = change->kind == MR_CHANGE_UPDATE
                          ? row_hash(change->queue, change->row.key.serial)
                          : from;
        struct mr_round_step *earlier = mr_idmap_get(&cutter->named, from);
        if (earlier && cancels(change, earlier->change)) {
            earlier->change = NULL;
            continue;
        }
        if (earlier || (to != from && mr_idmap_get(&cutter->named, to)))
            break;
        if (starts_a_body(cutter, change)) {
            if (cutter->bytes >= ROUND_BYTES)
                break;
            cutter->bytes += mr_payload_size(change->row.payload);
            cutter->round.body_count++;
        }
        struct mr_round_step *step = &cutter->steps[cutter->step_count++];
        *step = (struct mr_round_step){change, cutter->round.body_count - 1};
        if (!mr_idmap_put(&cutter->named, from, step) ||
            (to != from && !mr_idmap_put(&cutter->named, to, step)))
            return mr_out_of_memory();
    }
    return MR_OK;
}

static void sort_steps(struct cutter *cutter)
{
    struct mr_round *round = &cutter->round;
    qsort(cutter->steps, cutter->step_count, sizeof *cutter->steps, compare_steps);
    for (size_t i = 0; i < cutter->step_count && cutter->steps[i].change; i++) {
        enum mr_change_kind kind = cutter->steps[i].change->kind;
        struct mr_steps *steps = kind == MR_CHANGE_ADD      ? &round->adds
                                 : kind == MR_CHANGE_UPDATE ? &round->updates
                                                            : &round->removes;
        if (steps->count++ == 0)
            steps->items = &cutter->steps[i];
    }
}

static mr_status cut_round(struct cutter *cutter)
{
    cutter->round = (struct mr_round){0};
    cutter->step_count = cutter->bytes = 0;
    cutter->named = (struct mr_idmap){0};
    mr_status status = take_steps(cutter);
    mr_idmap_free(&cutter->named);
    sort_steps(cutter);
    if (cutter->next < cutter->end && !names_a_row(cutter->next))
        cutter->round.last = cutter->next++;
    return status;
}

mr_status mr_apply_rounds(const struct mr_change *changes, size_t count, mr_round_applier *apply,
                          void *context)
{
    if (count == 0)
        return MR_OK;
    struct mr_round_step *steps = malloc(count * sizeof *steps);
    if (!steps)
        return mr_out_of_memory();

    struct cutter cutter = {.next = changes, .end = changes + count, .steps = steps};
    mr_status status = MR_OK;
    while (status == MR_OK && cutter.next < cutter.end) {
        status = cut_round(&cutter);
        if (status == MR_OK)
            status = apply(&cutter.round, context);
    }
    free(steps);
    return status;
}

bool mr_steps_split(struct mr_steps *rest, struct mr_steps *queue)
{
    if (rest->count == 0)
        return false;
    size_t count = 1;
    while (count < rest->count && rest->items[count].change->queue == rest->items->change->queue)
        count++;
    *queue = (struct mr_steps){rest->items, count};
    *rest = (struct mr_steps){rest->items + count, rest->count - count};
    return true;
}
