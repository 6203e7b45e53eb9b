/*
 * The settings hold the tree of ids, so this file keeps only a map of the pools in use, by name. A
 * shared pool is named after its entry and a dedicated one after its id, so either name, looked up
 * in the settings again, gives that pool's options.
 */
#include "exec/pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"

struct member {
    mr_executor *executor;
    size_t users; /* mr_pools_take calls that are not given back yet */
    bool pinned;  /* by mr_pools_get, until the tree closes */
};

struct mr_pools {
    atomic_size_t references;
    pthread_mutex_t lock;  /* guards the rest; an executor's lock may be taken under it */
    mr_settings *settings; /* the tree's own copy */
    struct mr_map members; /* by their executors' names */
    bool closed;
};

static struct mr_text name_of(const mr_executor *executor)
{
    return mr_text_of(mr_executor_name(executor));
}

static void member_free(struct member *member)
{
    mr_executor_release(member->executor);
    free(member);
}

static mr_status add_locked(mr_pools *pools, struct mr_text name,
                            const struct mr_pool_options *options, struct member **out)
{
    struct member *member = calloc(1, sizeof *member);
    char *string = strndup(name.data, name.size);
    bool added = member && string &&
                 mr_executor_open(string, options, &member->executor) == MR_OK &&
                 mr_map_put(&pools->members, name_of(member->executor), member);
    free(string);
    if (!added) {
        if (member)
            member_free(member);
        return mr_out_of_memory();
    }
    *out = member;
    return MR_OK;
}

static mr_status find(mr_pools *pools, struct mr_text id, bool pin, mr_executor **out)
{
    pthread_mutex_lock(&pools->lock);
    struct mr_pool_options options;
    struct mr_text entry = mr_text_of(mr_settings_pool_options(pools->settings, id, &options));
    struct mr_text name = options.dedicated ? id : entry;
    struct member *member = mr_map_get(&pools->members, name);
    mr_status status = pools->closed ? mr_fail(MR_ECLOSED, "the pools have shut down") : MR_OK;
    if (status == MR_OK && !member)
        status = add_locked(pools, name, &options, &member);
    if (status == MR_OK) {
        member->pinned |= pin;
        member->users += !pin;
        *out = pin ? member->executor : mr_executor_retain(member->executor);
    }
    pthread_mutex_unlock(&pools->lock);
    return status;
}

mr_status mr_pools_take(mr_pools *pools, struct mr_text id, mr_executor **out)
{
    return find(pools, id, false, out);
}

mr_status mr_pools_get(mr_pools *pools, const char *id, mr_executor **out)
{
    if (!id || !*id)
        return mr_fail(MR_EINVAL, "a pool needs an id, such as component.billing");
    return find(pools, mr_text_of(id), true, out);
}

/* An entry's shared pool stays while unused, and so keeps its statistics. */
static bool is_shared_locked(const mr_pools *pools, struct mr_text name)
{
    struct mr_pool_options options;
    const char *entry = mr_settings_pool_options(pools->settings, name, &options);
    return !options.dedicated && mr_text_equal(name, mr_text_of(entry));
}

void mr_pools_give_back(mr_pools *pools, mr_executor *executor)
{
    struct mr_text name = name_of(executor);
    pthread_mutex_lock(&pools->lock);
    struct member *member = mr_map_get(&pools->members, name);
    if (--member->users == 0 && !member->pinned && !pools->closed && !is_shared_locked(pools, name))
        member_free(mr_map_remove(&pools->members, name));
    pthread_mutex_unlock(&pools->lock);
    mr_executor_release(executor);
}

static mr_status replace_options(struct mr_pool_options *options, const void *replacement)
{
    *options = *(const struct mr_pool_options *)replacement;
    return MR_OK;
}

mr_status mr_pools_reconfigure(mr_pools *pools, const mr_settings *settings)
{
    mr_settings *copy;
    mr_status status = mr_settings_copy(settings, &copy);
    if (status != MR_OK)
        return status;

    pthread_mutex_lock(&pools->lock);
    mr_settings *old = pools->settings;
    pools->settings = copy;
    size_t cursor = 0;
    for (struct member *member; (member = mr_map_next(&pools->members, &cursor));) {
        struct mr_pool_options options;
        mr_settings_pool_options(copy, name_of(member->executor), &options);
        mr_executor_edit(member->executor, replace_options, &options);
    }
    pthread_mutex_unlock(&pools->lock);
    mr_settings_destroy(old);
    return MR_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(mr_executor_name(*(mr_executor *const *)a),
                  mr_executor_name(*(mr_executor *const *)b));
}

mr_status mr_pools_each(mr_pools *pools, void (*visit)(mr_executor *pool, void *context),
                        void *context)
{
    pthread_mutex_lock(&pools->lock);
    size_t count = pools->members.count;
    mr_executor **executors = calloc(count + 1, sizeof(mr_executor *));
    for (size_t i = 0, cursor = 0; executors && i < count; i++) {
        const struct member *member = mr_map_next(&pools->members, &cursor);
        executors[i] = mr_executor_retain(member->executor);
    }
    pthread_mutex_unlock(&pools->lock);
    if (!executors)
        return mr_out_of_memory();

    qsort(executors, count, sizeof(mr_executor *), compare_names);
    for (size_t i = 0; i < count; i++) {
        visit(executors[i], context);
        mr_executor_release(executors[i]);
    }
    free(executors);
    return MR_OK;
}

mr_status mr_pools_create(const mr_settings *settings, mr_pools **out)
{
    mr_pools *pools = calloc(1, sizeof *pools);
    if (!pools)
        return mr_out_of_memory();
    mr_status status = mr_settings_copy(settings, &pools->settings);
    if (status != MR_OK) {
        free(pools);
        return status;
    }
    atomic_init(&pools->references, 1);
    pthread_mutex_init(&pools->lock, NULL);
    *out = pools;
    return MR_OK;
}

mr_pools *mr_pools_retain(mr_pools *pools)
{
    atomic_fetch_add_explicit(&pools->references, 1, memory_order_relaxed);
    return pools;
}

void mr_pools_release(mr_pools *pools)
{
    if (!pools || atomic_fetch_sub(&pools->references, 1) != 1)
        return;
    size_t cursor = 0;
    for (struct member *member; (member = mr_map_next(&pools->members, &cursor));)
        member_free(member);
    mr_map_free(&pools->members);
    mr_settings_destroy(pools->settings);
    pthread_mutex_destroy(&pools->lock);
    free(pools);
}

void mr_pools_close(mr_pools *pools)
{
    if (!pools)
        return;
    pthread_mutex_lock(&pools->lock);
    pools->closed = true;
    pthread_mutex_unlock(&pools->lock);

    /* The map no longer changes, so it is walked without the lock that queued tasks may want. */
    size_t cursor = 0;
    for (struct member *member; (member = mr_map_next(&pools->members, &cursor));)
        mr_executor_shutdown(member->executor);
    mr_pools_release(pools);
}
