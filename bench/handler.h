/* The work that a consumer does for each message: a modelled cost, or the user's own listener. */
#ifndef MR_BENCH_HANDLER_H
#define MR_BENCH_HANDLER_H

#include "bench.h"

bool mr_bench_has_handler(const struct plan *plan);

/* Runs the plan's handler on the message with this number. On failure it has said why. */
bool mr_bench_handle(const struct plan *plan, mr_message *message, int64_t number);

/* Keeps that many handlers busy, but leaves no backlog that takes long to finish after a trial. */
int64_t mr_bench_handler_window(const struct plan *plan, int64_t threads);

/* A shorter trial at this rate, or flat out for 0, could not hold two of the slow calls. */
int64_t mr_bench_shortest_trial(const struct plan *plan, int64_t rate);

/* Loads --listener, if there is one, and times it. It stays loaded until the program ends. */
bool mr_bench_load_listener(struct plan *plan);

/* Takes that long, asleep or on the CPU. */
void mr_bench_spend(int64_t cost, bool computes);

void mr_bench_sleep_until(int64_t time);

#endif
