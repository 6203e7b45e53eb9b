/*
 * A redelivery strategy as a plug-in: each retry waits one redeliveryDelay longer than the last,
 * and with a large backlog a message gets only three.
 *
 *     cc -shared -fPIC $(pkg-config --cflags millrace) retry_plugin.c -o retry_plugin.so
 *
 *     destinations:
 *       queue.orders.>:
 *         redeliveryStrategy: /usr/local/lib/retry_plugin.so
 */
#include <millrace.h>

bool mr_redelivery_plugin(const mr_retry *retry, void *context, int64_t *delay)
{
    (void)context;
    unsigned attempt = mr_retry_attempt(retry);
    if (attempt > 3 && mr_retry_outstanding(retry) > 100000)
        return false;

    double step = 1000;
    mr_retry_setting(retry, "redeliveryDelay", &step);
    double wanted = step * attempt;
    *delay = wanted < MR_MAXIMUM_DELAY ? (int64_t)wanted : MR_MAXIMUM_DELAY;
    return true;
}
