/* Delays are worked out in floating point, where too large is merely infinite, and clamped once. */
#include "exec/delay.h"

#include <math.h>
#include <unistd.h>

int64_t mr_delay_clamp(double delay, int64_t maximum)
{
    int64_t cap = maximum >= 0 && maximum < MR_MAXIMUM_DELAY ? maximum : MR_MAXIMUM_DELAY;
    if (delay >= (double)cap)
        return cap;
    return delay > 0 ? llround(delay) : 0;
}

int64_t mr_delay_exponential(int64_t initial, double factor, int64_t maximum, unsigned attempt)
{
    return mr_delay_clamp((double)initial * pow(factor, attempt > 1 ? attempt - 1 : 0), maximum);
}

int64_t mr_delay_jitter(int64_t delay, double fraction, int64_t maximum)
{
    int32_t draw = 0;
    if (fraction > 0 && getentropy(&draw, sizeof draw) != 0)
        draw = 0;
    return mr_delay_clamp((double)delay * (1 + fraction * draw / INT32_MAX), maximum);
}
