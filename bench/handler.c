/* Slow calls come by count and not by chance, so that every mode meets the same ones. */
#include "handler.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "load.h"
#include "shape.h"

/* The most work that waits for one handler thread. */
#define LONGEST_BACKLOG (20 * MILLISECOND)

/* Linux lets a sleep run over by this much, so no sleeping handler is quicker. */
#define TIMER_SLACK (50 * MICROSECOND)

void mr_bench_sleep_until(int64_t time)
{
    struct timespec until = to_timespec(time);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

/* Computing counts the thread's own CPU time, so that threads which share a core do no less. */
void mr_bench_spend(int64_t cost, bool computes)
{
    if (cost == 0)
        return;
    if (!computes) {
        mr_bench_sleep_until(now() + cost);
        return;
    }
    int64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) - start < cost)
        continue;
}

bool mr_bench_has_handler(const struct plan *plan)
{
    return plan->handler_cost > 0 || plan->slow_every > 0 || plan->listener;
}

bool mr_bench_handle(const struct plan *plan, mr_message *message, int64_t number)
{
    if (plan->listener)
        return plan->listener(message, NULL) == MR_OK ||
               mr_bench_fail("the listener in %s did not return MR_OK", plan->listener_path);

    bool slow = plan->slow_every > 0 && number % plan->slow_every == plan->slow_every / 2;
    mr_bench_spend(slow ? plan->slow_cost : plan->handler_cost, plan->handler_computes);
    return true;
}

static int64_t usual_cost(const struct plan *plan)
{
    if (plan->listener)
        return plan->listener_cost;
    bool sleeps = plan->handler_cost > 0 && !plan->handler_computes;
    return larger(plan->handler_cost, sleeps ? TIMER_SLACK : 0);
}

int64_t mr_bench_shortest_trial(const struct plan *plan, int64_t rate)
{
    int64_t gap = larger(rate > 0 ? SECOND / rate : 0, usual_cost(plan));
    return 2 * plan->slow_every * gap;
}

int64_t mr_bench_handler_window(const struct plan *plan, int64_t threads)
{
    int64_t jobs = LONGEST_BACKLOG / larger(usual_cost(plan), 1);

    /* What queues behind one slow call must fit, or the window would hold up the producer. */
    if (plan->slow_every > 0)
        jobs = smaller(jobs, plan->slow_every * larger(2, LONGEST_BACKLOG / plan->slow_cost));
    return smaller(plan->window, larger(2, jobs) * threads);
}

/* With no hop and one message in flight, a trial's time is the listener's. */
static bool time_listener(struct plan *plan, const struct shape *shape)
{
    struct client_setup setup = {
        .uri = "vm://listener?async=false&dispatchAsync=false&optimizedDispatch=true",
        .destination = "/queue/bench",
        .shape = shape,
        .work = WORK_HANDLER,
        .window = 1};
    struct load *load = mr_bench_client_load(plan, &setup);
    if (!load)
        return false;

    struct trial trial = {.duration = 100 * MILLISECOND};
    bool ok = load->run(load, &trial);
    if (ok)
        plan->listener_cost = trial.elapsed / larger(trial.delivered, 1);
    return load->close(load) && ok;
}

bool mr_bench_load_listener(struct plan *plan)
{
    if (!plan->listener_path)
        return true;

    /* dlopen would look for a bare name among the system's libraries. */
    char path[PATH_MAX];
    if (!realpath(plan->listener_path, path))
        return mr_bench_fail("cannot load %s: %s", plan->listener_path, strerror(errno));
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return mr_bench_fail("cannot load the listener: %s", dlerror());
    void *function = dlsym(library, plan->listener_name);
    if (!function)
        return mr_bench_fail("%s exports no function %s; --function names another",
                             plan->listener_path, plan->listener_name);
    memcpy(&plan->listener, &function, sizeof function);

    /* The listener may read the properties, so it is timed on the messages that it will get. */
    const struct shape *shapes[MOST_SHAPES];
    if (mr_bench_choose_shapes(plan->shapes, shapes) == 0)
        return false;
    return time_listener(plan, &(struct shape){.properties = shapes[0]->properties});
}
