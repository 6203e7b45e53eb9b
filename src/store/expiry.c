#include "store/expiry.h"

struct mr_expiry_step mr_expiry_step_start(struct mr_expiry_search *search)
{
    search->span = 0;
    search->more = false;
    return (struct mr_expiry_step){.search = search};
}

bool mr_expiry_step_take(struct mr_expiry_step *step, struct mr_key key, int64_t expires)
{
    struct mr_expiry_search *search = step->search;
    bool expired = expires == MR_UNKNOWN_EXPIRY || (expires > 0 && expires <= search->now);
    if (expired && search->span == 0)
        search->from = key;
    if (expired || search->span > 0) {
        step->rows_in_span++;
    } else {
        search->from = mr_stored_key_after(key);
        search->passed++;
        if (expires > 0 && expires < search->earliest)
            search->earliest = expires;
    }
    if (expired)
        search->span = step->rows_in_span;
    bool goes_on = ++step->rows < MR_EXPIRY_STEP_ROWS && step->rows_in_span < search->max_span;
    search->more = !goes_on || search->span > 0;
    return goes_on;
}
