/*
 * This consumer always reads on to the end of its stream. So just what it has read is consumed:
 * none of that may come again, and all the rest must.
 */
#include "whole/auto_ack.h"

#include "whole/raw.h"

void auto_ack_consume(const struct trip *trip)
{
    struct raw raw;
    raw_log_in(&raw, trip, &raw_stomp, AUTOMATICALLY);
    raw_subscribe(&raw);
    for (int reads = roll(trip->dice, 4); reads > 0 && raw_read(&raw, false); reads--)
        continue;
    pthread_t restarter;
    if (stage_restart_by_chance(trip, 4, &restarter)) {
        while (raw_read(&raw, true))
            continue;
        pthread_join(restarter, NULL);
    }
    raw_close(&raw);
}
