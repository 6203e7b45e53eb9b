/* How either kind of store finds damage, and says so. */
#ifndef MR_STORE_DAMAGE_H
#define MR_STORE_DAMAGE_H

#include "store/store.h"

/* What is stored for a payload or a row that was written before the format had checksums. */
enum {
    MR_NO_CHECKSUM = 0
};

/* Part of the format: the low half of XXH3, as a signed number, and 1 in place of 0. */
int32_t mr_checksum(struct mr_text bytes, uint64_t seed);

/* That of the two end to end, with a seed of 0; or MR_NO_CHECKSUM without memory. */
int32_t mr_checksum_of_parts(struct mr_text first, struct mr_text second);

/*
 * Decodes a stored payload if it is sound. Otherwise *flaw says what is wrong, and it is MR_OK.
 * `owner` is NULL, or a buffer that holds just those bytes and may lose them to the payload.
 */
mr_status mr_decode_checked(struct mr_text bytes, struct mr_buffer *owner, int64_t checksum,
                            struct mr_payload **out, const char **flaw);

/* Counts the messages that a finding costs, and logs it, or gives it to the store's inspector. */
void mr_report_damage(struct mr_store *store, int64_t messages, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void mr_report_damaged_row(struct mr_store *store, const char *destination,
                           const struct mr_row *row, const char *flaw);

#endif
