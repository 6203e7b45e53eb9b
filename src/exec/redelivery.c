/*
 * Redelivery strategies by name.
 * A name is resolved once: one that cannot be is remembered as such, so it warns once and
 * not for each message. Names last as long as the process, because a loaded plug-in does.
 */
#include "exec/redelivery.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/map.h"
#include "exec/delay.h"
#include "settings/table.h"

struct mr_retry {
    const struct mr_retry_options *options;
    unsigned attempt;
    uint64_t outstanding;
    mr_executor *pool;
};

struct strategy {
    const char *name;
    mr_redelivery_strategy *choose; /* NULL: unknown, or it failed to load */
    void *context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mr_map added; /* guarded by lock: of struct strategy */

unsigned mr_retry_attempt(const mr_retry *retry)
{
    return retry->attempt;
}

uint64_t mr_retry_outstanding(const mr_retry *retry)
{
    return retry->outstanding;
}

mr_status mr_retry_setting(const mr_retry *retry, const char *name, double *out)
{
    const struct mr_retry_options *options = retry->options;
    const struct {
        const char *name;
        double value;
    } settings[] = {
        {"redeliveryDelay", (double)options->delay},
        {"maximumRedeliveryDelay", (double)options->maximum_delay},
        {"redeliveryFactor", options->factor},
        {"redeliveryJitter", options->jitter},
        {"maximumRedeliveries", (double)options->maximum_redeliveries},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (strcmp(name, settings[i].name) == 0) {
            *out = settings[i].value;
            return MR_OK;
        }
    }
    return mr_fail(MR_EINVAL, "a strategy has no setting named %s", name);
}

mr_status mr_retry_pool_statistic(const mr_retry *retry, const char *name, int64_t *out)
{
    return mr_executor_statistic(retry->pool, name, out);
}

static int64_t with_jitter(const mr_retry *retry, int64_t delay)
{
    return mr_delay_jitter(delay, retry->options->jitter, retry->options->maximum_delay);
}

static bool powers_of_five(const mr_retry *retry, void *context, int64_t *delay)
{
    (void)context;
    *delay = with_jitter(retry, mr_delay_exponential(5000, 5, MR_MAXIMUM_DELAY, retry->attempt));
    return true;
}

static bool fixed(const mr_retry *retry, void *context, int64_t *delay)
{
    (void)context;
    *delay = with_jitter(retry, retry->options->delay);
    return true;
}

static bool exponential(const mr_retry *retry, void *context, int64_t *delay)
{
    (void)context;
    const struct mr_retry_options *options = retry->options;
    int64_t plain = mr_delay_exponential(options->delay, options->factor, options->maximum_delay,
                                         retry->attempt);
    *delay = with_jitter(retry, plain);
    return true;
}

/*
 * The exponential delay, once more for each thousand outstanding messages, and all of that once
 * more for each running or queued task that a core thread has.
 */
static bool load_aware(const mr_retry *retry, void *context, int64_t *delay)
{
    struct mr_executor_report pool;
    mr_executor_report(retry->pool, &pool);
    int64_t threads = pool.options.core_pool_size > 0 ? pool.options.core_pool_size : 1;
    double load = (double)(pool.active + pool.queued) / (double)threads;
    double backlog = (double)retry->outstanding / 1000;

    exponential(retry, context, delay);
    *delay =
        mr_delay_clamp((double)*delay * (1 + backlog) * (1 + load), retry->options->maximum_delay);
    return true;
}

static const struct strategy *built_in(const char *name)
{
    static const struct strategy strategies[] = {
        {"default", powers_of_five, NULL},
        {"fixed", fixed, NULL},
        {"exponential", exponential, NULL},
        {"loadAware", load_aware, NULL},
    };
    for (size_t i = 0; i < sizeof strategies / sizeof *strategies; i++) {
        if (strcasecmp(name, strategies[i].name) == 0)
            return &strategies[i];
    }
    return NULL;
}

bool mr_redelivery_is_built_in(const char *name)
{
    return built_in(name) != NULL;
}

/* MR_EBUSY if the name has a working strategy already. */
static mr_status add_locked(struct strategy strategy)
{
    struct strategy *entry = mr_map_get(&added, mr_text_of(strategy.name));
    if (entry && entry->choose)
        return MR_EBUSY;
    if (!entry) {
        size_t name_size = strlen(strategy.name) + 1;
        entry = malloc(sizeof *entry + name_size);
        if (!entry)
            return MR_ENOMEM;
        entry->name = memcpy(entry + 1, strategy.name, name_size);
        if (!mr_map_put(&added, mr_text_of(entry->name), entry)) {
            free(entry);
            return MR_ENOMEM;
        }
    }
    entry->choose = strategy.choose;
    entry->context = strategy.context;
    return MR_OK;
}

static mr_status add(struct strategy strategy)
{
    pthread_mutex_lock(&lock);
    mr_status status = add_locked(strategy);
    pthread_mutex_unlock(&lock);
    return status;
}

mr_status mr_redelivery_register(const char *name, mr_redelivery_strategy *strategy, void *context)
{
    if (!name || !*name || strchr(name, '/') || !strategy)
        return mr_fail(MR_EINVAL, "a strategy needs a function, and a name without a slash");
    mr_status status = built_in(name) ? MR_EBUSY : add((struct strategy){name, strategy, context});
    if (status == MR_EBUSY)
        return mr_fail(MR_EBUSY, "there is a strategy named %s already", name);
    return status == MR_OK ? MR_OK : mr_out_of_memory();
}

/* A plug-in calls the library by name, and a host that used dlopen may have kept those private. */
static void share_own_symbols(void)
{
    Dl_info own;
    void *library =
        dladdr(&added, &own) ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL) : NULL;
    if (library)
        dlclose(library);
}

/* Runs the plug-in's constructors, so no lock is held. */
static mr_redelivery_strategy *load(const char *name)
{
    if (!strchr(name, '/')) {
        mr_log(MR_LOG_WARNING, "redeliveryStrategy %s is unknown, so default is used", name);
        return NULL;
    }
    share_own_symbols();
    void *plugin = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    void *entry = plugin ? dlsym(plugin, "mr_redelivery_plugin") : NULL;
    if (!entry) {
        mr_log(MR_LOG_WARNING, "redeliveryStrategy %s failed to load, so default is used: %s", name,
               dlerror());
        if (plugin)
            dlclose(plugin);
    }
    return (mr_redelivery_strategy *)entry;
}

static struct strategy resolve(const char *name)
{
    if (built_in(name))
        return *built_in(name);
    struct strategy strategy = {.name = name};
    pthread_mutex_lock(&lock);
    const struct strategy *known = mr_map_get(&added, mr_text_of(name));
    if (known)
        strategy = *known;
    pthread_mutex_unlock(&lock);

    if (!known) {
        strategy.choose = load(name);
        add(strategy); /* if that fails, the name is merely resolved again next time */
    }
    if (!strategy.choose)
        strategy.choose = powers_of_five;
    return strategy;
}

static void warn_of_unused_keys(const struct mr_retry_options *options,
                                mr_redelivery_strategy *choose)
{
    struct mr_destination_options defaults;
    mr_setting_defaults(MR_GROUP_DESTINATION, &defaults);
    if (choose == powers_of_five && options->delay != defaults.retry.delay)
        mr_log(MR_LOG_WARNING, "redeliveryDelay has no effect with redeliveryStrategy default");
    if ((choose == powers_of_five || choose == fixed) && options->factor != defaults.retry.factor)
        mr_log(MR_LOG_WARNING, "redeliveryFactor has no effect with redeliveryStrategy %s",
               options->strategy);
}

void mr_redelivery_prepare(const mr_settings *settings)
{
    struct mr_destination_options entry;
    for (size_t i = 0; mr_settings_destination_entry(settings, i, &entry); i++)
        warn_of_unused_keys(&entry.retry, resolve(entry.retry.strategy).choose);
}

bool mr_redelivery_delay(const struct mr_retry_options *options, unsigned attempt,
                         uint64_t outstanding, mr_executor *pool, int64_t *delay)
{
    int64_t cap = options->maximum_delay;
    struct strategy strategy = resolve(options->strategy);
    mr_retry retry = {options, attempt, outstanding, pool};
    int64_t chosen = 0;
    if (!strategy.choose(&retry, strategy.context, &chosen))
        return false;
    *delay = mr_delay_clamp((double)chosen, cap);
    return true;
}
