/*
 * Strategies that choose a delay: before a failed message is delivered again, and before a worker
 * offers its executor more after a refusal. Delays are milliseconds.
 */
#ifndef MILLRACE_RETRY_H
#define MILLRACE_RETRY_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/** 30 days. Any answer is brought between 0 and this, or maximumRedeliveryDelay if lower. */
#define MR_MAXIMUM_DELAY INT64_C(2592000000)

/** One failed delivery, as a strategy sees it. Valid during the strategy's call, on its thread. */
typedef struct mr_retry mr_retry;

/**
 * Sets *delay and returns true, or returns false to give up, which dead-letters the message.
 * It runs on a thread that each broker keeps for strategies, with no lock held, so it may send.
 * While it runs, that broker's other messages that need a user's strategy wait.
 */
typedef bool mr_redelivery_strategy(const mr_retry *retry, void *context, int64_t *delay);

/** Which redelivery this would be: 1 after the first failure. */
MR_API unsigned mr_retry_attempt(const mr_retry *retry);

/** How many messages the destination holds that are not consumed yet. */
MR_API uint64_t mr_retry_outstanding(const mr_retry *retry);

/**
 * Reads one of the destination's settings: redeliveryDelay, maximumRedeliveryDelay,
 * redeliveryFactor, redeliveryJitter or maximumRedeliveries.
 *
 * Returns:   MR_OK, or MR_EINVAL for any other name.
 */
MR_API mr_status mr_retry_setting(const mr_retry *retry, const char *name, double *out);

/**
 * Reads a figure of the destination's pool, named as for mr_executor_statistic.
 *
 * Returns:   MR_OK, or MR_EINVAL for an unknown name.
 */
MR_API mr_status mr_retry_pool_statistic(const mr_retry *retry, const char *name, int64_t *out);

/**
 * Makes `name` a value for `redeliveryStrategy` in every broker of this process, beside the
 * built-in default, fixed, exponential and loadAware.
 *
 * Threads:   call from any thread.
 * Ownership: name is copied. context stays the caller's, and must outlive the brokers that use it.
 * Returns:   MR_OK, MR_EINVAL, MR_EBUSY if the name is taken, or MR_ENOMEM.
 */
MR_API mr_status mr_redelivery_register(const char *name, mr_redelivery_strategy *strategy,
                                        void *context);

/**
 * The function that a plug-in defines; the library does not. A `redeliveryStrategy` that holds a
 * slash is the path of such a shared object. It is loaded once, and called with a NULL context.
 */
MR_API mr_redelivery_strategy mr_redelivery_plugin;

/**
 * Returns how long a session pauses after its executor has refused that many tasks in a row, from
 * 1 up. It runs on any of the session's threads, with no lock held, and must not block.
 */
typedef int64_t mr_backoff_strategy(unsigned refusals, void *context);

#ifdef __cplusplus
}
#endif

#endif
