#include "bridge/ledger.h"

#include <endian.h>

enum {
    MOST_UNSETTLED = 4096,
    MOST_INHERITED = 16384 /* what several sessions in a row can leave, each cut short */
};

bool mr_ledger_inherit(struct mr_ledger *ledger, struct mr_text record)
{
    size_t count = record.size / sizeof(uint64_t);
    for (size_t i = count > MOST_INHERITED ? count - MOST_INHERITED : 0; i < count; i++) {
        uint64_t hash;
        memcpy(&hash, record.data + i * sizeof hash, sizeof hash);
        hash = le64toh(hash);
        if (!mr_ledger_append(&ledger->inherited, hash) ||
            !mr_idmap_put(&ledger->inherited_set, hash, ledger))
            return false;
    }
    return true;
}

void mr_ledger_forget_inherited(struct mr_ledger *ledger)
{
    mr_buffer_free(&ledger->inherited);
    mr_idmap_free(&ledger->inherited_set);
}

bool mr_ledger_append(struct mr_buffer *hashes, uint64_t hash)
{
    hash = htole64(hash);
    return mr_buffer_append(hashes, &hash, sizeof hash);
}

void mr_ledger_settle(struct mr_ledger *ledger, size_t count)
{
    struct mr_buffer *unsettled = &ledger->unsettled;
    unsettled->size -= count * sizeof(uint64_t);
    memmove(unsettled->data, unsettled->data + count * sizeof(uint64_t), unsettled->size);
}

bool mr_ledger_is_full(const struct mr_ledger *ledger)
{
    return mr_buffer_count(&ledger->unsettled, uint64_t) > MOST_UNSETTLED;
}

void mr_ledger_write(const struct mr_ledger *ledger, struct mr_buffer *record)
{
    mr_buffer_append(record, ledger->inherited.data, ledger->inherited.size);
    mr_buffer_append(record, ledger->unsettled.data, ledger->unsettled.size);
}

void mr_ledger_free(struct mr_ledger *ledger)
{
    mr_ledger_forget_inherited(ledger);
    mr_buffer_free(&ledger->unsettled);
}
