/* Executors as applications use them: tasks that are closures, and options and figures by name. */
#include <stdlib.h>

#include "base/error.h"
#include "exec/executor.h"

struct closure {
    struct mr_task task;
    mr_task_fn *function;
    void *argument;
};

void mr_executor_each_figure(mr_executor *executor,
                             void (*visit)(const char *name, int64_t value, void *context),
                             void *context)
{
    struct mr_executor_report now;
    mr_executor_report(executor, &now);
    const struct {
        const char *name;
        int64_t value;
    } figures[] = {
        {"corePoolSize", now.options.core_pool_size},
        {"maximumPoolSize", now.options.maximum_pool_size},
        {"queueSize", now.options.queue_size},
        {"keepAliveTime", now.options.keep_alive_time},
        {"threads", now.threads},
        {"largestThreads", now.largest_threads},
        {"active", now.active},
        {"queued", now.queued},
        {"completed", now.completed},
        {"callerRuns", now.caller_runs},
        {"refused", now.refused},
        {"deferred", now.deferred},
    };
    for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
        visit(figures[i].name, figures[i].value, context);
}

struct search {
    const char *name;
    int64_t *out;
    bool found;
};

static void compare_figure(const char *name, int64_t value, void *context)
{
    struct search *search = context;
    if (strcmp(name, search->name) == 0) {
        *search->out = value;
        search->found = true;
    }
}

mr_status mr_executor_statistic(mr_executor *executor, const char *name, int64_t *out)
{
    struct search search = {name, out, false};
    mr_executor_each_figure(executor, compare_figure, &search);
    return search.found ? MR_OK : mr_fail(MR_EINVAL, "an executor has no statistic named %s", name);
}

static mr_status read_pairs(struct mr_pool_options *options, char *pairs)
{
    mr_status status = MR_OK;
    for (char *value; status == MR_OK && (value = strsep(&pairs, "&"));) {
        const char *name = strsep(&value, "=");
        if (value)
            status = mr_pool_options_set(options, name, value);
        else if (*name)
            status = mr_fail(MR_EINVAL, "the option %s needs a value, as in queueSize=16", name);
    }
    return status;
}

/* A bound that was not named gives way to one that was. */
static mr_status read_options(struct mr_pool_options *options, const void *text)
{
    char *pairs = strdup(text ? text : "");
    if (!pairs)
        return mr_out_of_memory();
    struct mr_pool_options before = *options;
    options->core_pool_size = options->maximum_pool_size = INT64_MIN;
    mr_status status = read_pairs(options, pairs);
    free(pairs);

    int64_t *core = &options->core_pool_size, *maximum = &options->maximum_pool_size;
    bool core_named = *core != INT64_MIN, maximum_named = *maximum != INT64_MIN;
    if (!core_named)
        *core = before.core_pool_size;
    if (!maximum_named)
        *maximum = before.maximum_pool_size;
    if (status != MR_OK || *maximum == MR_UNLIMITED || *core <= *maximum)
        return status;
    if (core_named && maximum_named)
        return mr_fail(MR_EINVAL, "corePoolSize cannot be above maximumPoolSize");
    *core = *maximum = core_named ? *core : *maximum;
    return MR_OK;
}

mr_status mr_executor_create(const char *name, const char *options, mr_executor **out)
{
    if (!name || !*name)
        return mr_fail(MR_EINVAL, "an executor needs a name");
    struct mr_pool_options chosen;
    mr_pool_options_init(&chosen);
    mr_status status = read_options(&chosen, options);
    return status == MR_OK ? mr_executor_open(name, &chosen, out) : status;
}

mr_status mr_executor_configure(mr_executor *executor, const char *options)
{
    return mr_executor_edit(executor, read_options, options);
}

void mr_executor_close(mr_executor *executor)
{
    if (!executor)
        return;
    mr_executor_shutdown(executor);
    mr_executor_release(executor);
}

static void run_closure(struct mr_task *task)
{
    struct closure closure = *mr_container_of(task, struct closure, task);
    free(task);
    closure.function(closure.argument);
}

static mr_status place_closure(mr_executor *executor, mr_task_fn *function, void *argument,
                               enum mr_overflow overflow)
{
    if (!function)
        return mr_fail(MR_EINVAL, "a task needs a function");
    struct closure *closure = malloc(sizeof *closure);
    if (!closure)
        return mr_out_of_memory();
    *closure = (struct closure){{.run = run_closure}, function, argument};

    mr_status status = mr_executor_place(executor, &closure->task, overflow);
    if (status == MR_OK)
        return MR_OK;
    free(closure);
    if (status == MR_EFULL && overflow == MR_OVERFLOW_CALLER_RUNS) {
        function(argument);
        return MR_OK;
    }
    return mr_fail(status, "the executor %s %s", mr_executor_name(executor),
                   status == MR_EFULL     ? "has reached its maximumPoolSize and queueSize"
                   : status == MR_ECLOSED ? "has shut down"
                                          : "cannot start a thread");
}

mr_status mr_executor_submit(mr_executor *executor, mr_task_fn *task, void *argument)
{
    return place_closure(executor, task, argument, MR_OVERFLOW_CALLER_RUNS);
}

mr_status mr_executor_try_submit(mr_executor *executor, mr_task_fn *task, void *argument)
{
    return place_closure(executor, task, argument, MR_OVERFLOW_REFUSE);
}

mr_status mr_executor_run_job(void *executor, mr_task_fn *task, void *argument)
{
    return mr_executor_try_submit(executor, task, argument);
}

size_t mr_executor_capacity(void *executor)
{
    struct mr_executor_report report;
    mr_executor_report(executor, &report);
    const struct mr_pool_options *options = &report.options;
    int64_t threads =
        options->queue_size == 0 ? options->maximum_pool_size : options->core_pool_size;
    if (threads == MR_UNLIMITED)
        return SIZE_MAX;
    return threads > 0 ? (size_t)threads : 1;
}
