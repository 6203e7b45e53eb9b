#include "store/damage.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <xxhash.h>

#include "base/log.h"

static int32_t checksum_from(XXH64_hash_t hash)
{
    int32_t checksum = (int32_t)(uint32_t)hash;
    return checksum == MR_NO_CHECKSUM ? 1 : checksum;
}

int32_t mr_checksum(struct mr_text bytes, uint64_t seed)
{
    return checksum_from(XXH3_64bits_withSeed(bytes.data, bytes.size, seed));
}

int32_t mr_checksum_of_parts(struct mr_text first, struct mr_text second)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        return MR_NO_CHECKSUM;
    XXH3_64bits_reset(state);
    XXH3_64bits_update(state, first.data, first.size);
    XXH3_64bits_update(state, second.data, second.size);
    int32_t checksum = checksum_from(XXH3_64bits_digest(state));
    XXH3_freeState(state);
    return checksum;
}

mr_status mr_decode_checked(struct mr_text bytes, struct mr_buffer *owner, int64_t checksum,
                            struct mr_payload **out, const char **flaw)
{
    *flaw = NULL;
    if (checksum != MR_NO_CHECKSUM && checksum != mr_checksum(bytes, 0)) {
        *flaw = "its checksum does not match";
        return MR_OK;
    }
    mr_status status =
        owner ? mr_payload_decode_in_place(owner, out) : mr_payload_decode(bytes, out);
    if (status != MR_ESTORE)
        return status;
    *flaw = "it cannot be decoded";
    return MR_OK;
}

void mr_report_damage(struct mr_store *store, int64_t messages, const char *format, ...)
{
    char finding[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(finding, sizeof finding, format, arguments);
    va_end(arguments);

    if (messages > 0)
        store->damaged += (uint64_t)messages;
    if (store->inspector)
        store->inspector->report(finding, messages, store->inspector->context);
    else
        mr_log(MR_LOG_ERROR, "the store is damaged: %s", finding);
}

void mr_report_damaged_row(struct mr_store *store, const char *destination,
                           const struct mr_row *row, const char *flaw)
{
    char arrived[32] = "an unknown time";
    time_t seconds = row->arrived / 1000;
    struct tm parts;
    if (gmtime_r(&seconds, &parts))
        (void)strftime(arrived, sizeof arrived, "%Y-%m-%dT%H:%M:%SZ", &parts);
    mr_report_damage(store, 1, "message %lld of %s, which arrived at %s, is %s: %s",
                     (long long)row->key.serial, destination, arrived,
                     store->inspector ? "lost" : "set aside", flaw);
}
