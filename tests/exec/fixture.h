/* What the tests of src/exec share. */
#ifndef TESTS_EXEC_FIXTURE_H
#define TESTS_EXEC_FIXTURE_H

#include <millrace.h>

#include "exec/lane.h"
#include "support/latch.h"
#include "support/runner.h"

void add_executor_tests(Suite *suite);
void add_lane_tests(Suite *suite);
void add_pools_tests(Suite *suite);
void add_redelivery_tests(Suite *suite);
void add_timers_tests(Suite *suite);

mr_executor *executor_with(const char *options);
int64_t figure(mr_executor *executor, const char *name);

/* Polls, for a change that no task sees. */
void await_figure(mr_executor *executor, const char *name, int64_t value);

/* Holds the threads that run wait_at_gate with it, until it is released. */
struct gate {
    struct latch entered, released;
};

#define GATE_INIT                                                                                  \
    {                                                                                              \
        LATCH_INIT, LATCH_INIT                                                                     \
    }

void wait_at_gate(void *argument);

/* Submits that many wait_at_gate tasks, and waits until each has a thread. */
void occupy(mr_executor *executor, struct gate *gate, long count);

/* Counts the warnings that hold `text`, from now on. */
void watch_log_for(const char *text);
int warnings_seen(void);

#endif
