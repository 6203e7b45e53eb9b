/* The checksums of rows: in C for entries, which are many, and in SQL for the catalogue. */
#include <endian.h>

#include "store/damage.h"
#include "store/sqlite.h"

static int32_t entry_checksum(const struct mr_stored *entry)
{
    uint64_t numbers[MR_ENTRY_CHECKSUM];
    for (int i = 0; i < MR_ENTRY_CHECKSUM; i++)
        numbers[i] = htole64((uint64_t)entry->column[i]);
    return mr_checksum((struct mr_text){(const char *)numbers, sizeof numbers}, 0);
}

void mr_entry_seal(struct mr_stored *entry)
{
    entry->column[MR_ENTRY_CHECKSUM] = entry_checksum(entry);
}

bool mr_entry_load(sqlite3_stmt *row, struct mr_stored *out)
{
    int present = sqlite3_column_count(row); /* fewer in a table of version 1 */
    int64_t *column = out->column;
    for (int i = 0; i < MR_ENTRY_NUMBERS; i++)
        column[i] = i < present ? sqlite3_column_int64(row, i) : 0;
    if (column[MR_ENTRY_CHECKSUM] != MR_NO_CHECKSUM ||
        column[MR_ENTRY_PAYLOAD_CHECKSUM] != MR_NO_CHECKSUM)
        return column[MR_ENTRY_CHECKSUM] == entry_checksum(out);
    return column[MR_ENTRY_QUEUE] > 0 && column[MR_ENTRY_RANK] >= 0 &&
           column[MR_ENTRY_SERIAL] >= 0 && column[MR_ENTRY_PACK] > 0;
}

bool mr_entry_next(struct mr_sqlite *self, sqlite3_stmt *scan, struct mr_stored *out)
{
    if (!mr_sqlite_next(self, scan))
        return false;
    if (mr_entry_load(scan, out))
        return true;
    mr_sqlite_damaged(self, "an entry's checksum does not match");
    sqlite3_reset(scan);
    return false;
}

int mr_entry_compare(const struct mr_stored *a, const struct mr_stored *b)
{
    for (int i = 0; i < MR_ENTRY_KEY_SIZE; i++)
        if (a->column[i] != b->column[i])
            return a->column[i] < b->column[i] ? -1 : 1;
    return 0;
}

/* Each value's checksum seeds that of the next. */
void mr_sqlite_checksum_function(sqlite3_context *call, int count, sqlite3_value **values)
{
    int32_t checksum = 0;
    for (int i = 0; i < count; i++) {
        int type = sqlite3_value_type(values[i]);
        uint64_t number = 0;
        struct mr_text bytes = {(const char *)&number, sizeof number};
        if (type == SQLITE_INTEGER) {
            number = htole64((uint64_t)sqlite3_value_int64(values[i]));
        } else {
            bytes.data = sqlite3_value_blob(values[i]);
            bytes.size = bytes.data ? (size_t)sqlite3_value_bytes(values[i]) : 0;
        }
        checksum = mr_checksum(bytes, (uint64_t)type << 32 | (uint32_t)checksum);
    }
    sqlite3_result_int(call, checksum);
}
