/* A second load, which a thread of its own keeps as busy as it can be. */
#include <stdatomic.h>

#include "measure.h"

struct neighbour {
    struct load *load;
    atomic_bool stop;
    bool ok; /* the thread's until it is joined */
};

static void *keep_busy(void *context)
{
    struct neighbour *neighbour = context;
    do {
        struct trial trial = {.duration = 50 * MILLISECOND};
        neighbour->ok = neighbour->load->run(neighbour->load, &trial);
    } while (neighbour->ok && !neighbour->stop);
    return NULL;
}

bool mr_bench_measure_beside(struct load *load, struct load *busy, const struct plan *plan,
                             unsigned flat_out, unsigned at_rate, struct row *row)
{
    struct neighbour neighbour = {.load = busy, .ok = true};
    pthread_t thread;
    if (busy && !mr_bench_start_thread(&thread, keep_busy, &neighbour))
        return false;

    bool ok = mr_bench_measure_both(load, plan, flat_out, at_rate, row);
    neighbour.stop = true;
    if (busy)
        pthread_join(thread, NULL);
    return ok && neighbour.ok;
}
