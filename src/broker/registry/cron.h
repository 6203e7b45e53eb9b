/* Cron entries: "MINUTE HOUR DAY MONTH WEEKDAY", in the broker's time zone. */
#ifndef MR_BROKER_REGISTRY_CRON_H
#define MR_BROKER_REGISTRY_CRON_H

#include <millrace/status.h>

#include "base/text.h"

/* Each field has a bit for each value that it allows. Sunday is weekday 0. */
struct mr_cron {
    uint64_t minutes, hours, days, months, weekdays;
};

/* Refuses an entry that is malformed or that names no date, such as 30 February. */
mr_status mr_cron_parse(struct mr_text entry, struct mr_cron *out);

/* The entry's first minute after that time. Both are ms since 1970. */
int64_t mr_cron_next(const struct mr_cron *cron, int64_t after);

#endif
