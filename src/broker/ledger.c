#include "broker/ledger.h"

#include <stdlib.h>

static void close_gaps(struct mr_ledger *ledger)
{
    size_t kept = 0;
    for (size_t i = ledger->begin; i < ledger->end; i++)
        if (!ledger->loans[i].gone)
            ledger->loans[kept++] = ledger->loans[i];
    ledger->begin = 0;
    ledger->end = kept;
}

bool mr_ledger_reserve(struct mr_ledger *ledger, size_t extra)
{
    if (ledger->count == 0)
        ledger->begin = ledger->end = 0;
    if (ledger->capacity - ledger->end >= extra)
        return true;
    close_gaps(ledger);

    /* With half of it free, closing the gaps costs a constant for each append. */
    size_t wanted = 2 * ledger->count + extra;
    if (ledger->capacity >= wanted)
        return true;
    struct mr_loan *loans = reallocarray(ledger->loans, wanted, sizeof *loans);
    if (!loans)
        return false;
    ledger->loans = loans;
    ledger->capacity = wanted;
    return true;
}

static int compare_tags(const void *left, const void *right)
{
    const struct mr_loan *a = left, *b = right;
    return (a->tag > b->tag) - (a->tag < b->tag);
}

bool mr_ledger_restore(struct mr_ledger *ledger, const struct mr_loan *loans, size_t count)
{
    close_gaps(ledger);
    if (!mr_ledger_reserve(ledger, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        ledger->loans[ledger->end] = loans[i];
        ledger->loans[ledger->end++].received = true;
    }
    ledger->count += count;
    qsort(ledger->loans, ledger->end, sizeof *loans, compare_tags);
    return true;
}

static struct mr_loan *skip_gaps(const struct mr_ledger *ledger, size_t index)
{
    while (index < ledger->end && ledger->loans[index].gone)
        index++;
    return index < ledger->end ? &ledger->loans[index] : NULL;
}

struct mr_loan *mr_ledger_from(const struct mr_ledger *ledger, uint64_t tag)
{
    if (ledger->count == 0)
        return NULL;
    size_t low = ledger->begin, high = ledger->end;
    if (ledger->loans[low].tag >= tag)
        return &ledger->loans[low];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (ledger->loans[middle].tag < tag)
            low = middle + 1;
        else
            high = middle;
    }
    return skip_gaps(ledger, low);
}

struct mr_loan *mr_ledger_next(const struct mr_ledger *ledger, struct mr_loan *loan)
{
    return skip_gaps(ledger, (size_t)(loan - ledger->loans) + 1);
}

void mr_ledger_receive(struct mr_ledger *ledger, struct mr_loan *loan)
{
    ledger->held -= !loan->received;
    loan->received = true;
}

void mr_ledger_remove(struct mr_ledger *ledger, struct mr_loan *loan)
{
    ledger->held -= !loan->received;
    ledger->count--;
    loan->gone = true;
    while (ledger->begin < ledger->end && ledger->loans[ledger->begin].gone)
        ledger->begin++;
}

void mr_ledger_free(struct mr_ledger *ledger)
{
    free(ledger->loans);
    *ledger = (struct mr_ledger){0};
}
