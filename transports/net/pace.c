#include "net/pace.h"

enum {
    PERIOD = 100,
    MANY_READS = 4, /* in a millisecond */
    RUNS_AHEAD = 2, /* frames in a read */
    MOST_REST = 60000
};

void mr_pace_note_time(struct mr_pace *pace, int64_t now)
{
    int64_t elapsed = now - pace->period_began;
    if (elapsed < PERIOD)
        return;
    int64_t rate = pace->frames / elapsed;
    bool runs_ahead = pace->frames >= RUNS_AHEAD * pace->reads;
    if (!pace->defers) {
        pace->defers =
            runs_ahead && pace->reads >= MANY_READS * elapsed && now >= pace->rests_until;
        pace->rate_before = rate;
        pace->has_paid = false;
    } else if (runs_ahead && 3 * rate >= 2 * pace->rate_before) {
        pace->has_paid = true;
    } else {
        int64_t longer = 2 * pace->rest + PERIOD;
        pace->rest = pace->has_paid ? 0 : longer < MOST_REST ? longer : MOST_REST;
        pace->rests_until = now + pace->rest;
        pace->defers = false;
    }
    pace->period_began = now;
    pace->reads = pace->frames = 0;
}

void mr_pace_note_read(struct mr_pace *pace, size_t frames, int64_t now)
{
    mr_pace_note_time(pace, now);
    pace->reads++;
    pace->frames += (int64_t)frames;
}
