/* The arithmetic of delays, shared by redelivery, back-off and reconnection. It never overflows. */
#ifndef MR_EXEC_DELAY_H
#define MR_EXEC_DELAY_H

#include <millrace/retry.h>
#include <stdint.h>

/* Brings any number, NaN included, between 0 and the lesser of `maximum` and MR_MAXIMUM_DELAY. */
int64_t mr_delay_clamp(double delay, int64_t maximum);

/* `initial` for attempt 1, and `factor` times as much for each one after; clamped. */
int64_t mr_delay_exponential(int64_t initial, double factor, int64_t maximum, unsigned attempt);

/* Moves the delay at random by up to that fraction of itself, either way; clamped. */
int64_t mr_delay_jitter(int64_t delay, double fraction, int64_t maximum);

#endif
