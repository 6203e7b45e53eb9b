/*
 * A broker enters the list before it serves, so that two starts cannot both take one name, and
 * leaves it before it stops, so that the name is free while its threads are still winding down.
 */

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "client/notify.h"
#include "embed/broker.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mr_list brokers = {&brokers, &brokers}; /* guarded by lock */

static mr_broker *find_locked(const char *name)
{
    mr_list_each (broker, &brokers, mr_broker, node)
        if (strcmp(broker->name, name) == 0)
            return broker;
    return NULL;
}

static void unlist(mr_broker *broker)
{
    pthread_mutex_lock(&lock);
    mr_list_remove(&broker->node);
    pthread_mutex_unlock(&lock);
}

/* Closes a broker that failed to start, and keeps the sentence that says why. */
static mr_status abandon(mr_broker *broker, mr_status status)
{
    struct mr_error error;
    mr_error_save(&error, status);
    mr_broker_close(broker);
    (void)mr_error_restore(&error);
    return status;
}

mr_status mr_broker_start(const char *name, const mr_settings *settings, mr_broker **out)
{
    mr_broker *broker;
    mr_status status = mr_broker_create(name, settings, &broker);
    if (status != MR_OK)
        return status;

    pthread_mutex_lock(&lock);
    if (find_locked(broker->name))
        status = mr_fail(MR_EBUSY, "a broker named %s runs in this process already", broker->name);
    else
        mr_list_append(&brokers, &broker->node);
    pthread_mutex_unlock(&lock);

    if (status == MR_OK)
        status = mr_broker_serve(broker);
    if (status != MR_OK) {
        unlist(broker);
        return abandon(broker, status);
    }
    *out = broker;
    return MR_OK;
}

static void close_apart(void *broker)
{
    mr_broker_close(broker);
}

/* A callback may be running on any of the threads that closing waits for. */
void mr_broker_stop(mr_broker *broker)
{
    if (!broker)
        return;
    unlist(broker);
    if (mr_callback_depth == 0) {
        mr_broker_close(broker);
        return;
    }
    pthread_t thread;
    if (mr_thread_start(&thread, "broker-stop", MR_THREAD_SERVICE, close_apart, broker) == MR_OK)
        pthread_detach(thread);
    else
        mr_log(MR_LOG_ERROR, "broker %s cannot be stopped from a callback: %s", broker->name,
               mr_last_error());
}

/* With no store and no listener it starts at once, so the lock is not held for long. */
static mr_status start_locked(const char *name, bool persistent, mr_broker **out)
{
    mr_broker *broker;
    mr_settings *settings = NULL;
    mr_status status = mr_settings_create(&settings);
    if (status == MR_OK && !persistent)
        status = mr_settings_set(settings, "persistent", "false");
    if (status == MR_OK)
        status = mr_broker_create(name, settings, &broker);
    mr_settings_destroy(settings);
    if (status != MR_OK)
        return status;
    status = mr_broker_serve(broker);
    if (status != MR_OK)
        return abandon(broker, status);
    mr_list_append(&brokers, &broker->node);
    *out = broker;
    return MR_OK;
}

static mr_status use_locked(const char *name, const struct mr_connection_options *options,
                            struct mr_broker_use *out)
{
    mr_broker *broker = find_locked(name);
    bool kept = !broker || broker->connections > 0;
    if (!broker && !options->create)
        return mr_fail(MR_ENOTFOUND, "no broker named %.200s runs in this process", name);
    if (!broker) {
        mr_status status = start_locked(name, options->broker_persistent, &broker);
        if (status != MR_OK)
            return status;
    }

    struct mr_core *core = mr_broker_retain_core(broker);
    if (!core)
        return mr_fail(MR_EBUSY, "broker %.200s is starting or standing by", name);
    broker->connections += kept;
    *out = (struct mr_broker_use){core, kept ? broker : NULL};
    return MR_OK;
}

mr_status mr_broker_use_begin(const char *name, const struct mr_connection_options *options,
                              struct mr_broker_use *out)
{
    pthread_mutex_lock(&lock);
    mr_status status = use_locked(name, options, out);
    pthread_mutex_unlock(&lock);
    return status;
}

void mr_broker_use_end(const struct mr_broker_use *use)
{
    mr_core_release(use->core);
    if (!use->kept)
        return;
    pthread_mutex_lock(&lock);
    bool last = --use->kept->connections == 0;
    if (last)
        mr_list_remove(&use->kept->node);
    pthread_mutex_unlock(&lock);
    if (last)
        mr_broker_stop(use->kept);
}
