/*
 * Becoming active, and ceasing to be. A broker with its own store does each once. One with a shared
 * store keeps a thread that waits for the store, serves until it is lost, and waits again. Each
 * turn has a new core, so nothing that was known before a loss can be acted on after it.
 */
#include "embed/broker.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "mqtt/mqtt.h"

enum {
    RETRY_INTERVAL = 250
};

static void raise_flag(mr_broker *broker, bool *flag)
{
    pthread_mutex_lock(&broker->lock);
    *flag = true;
    pthread_cond_signal(&broker->signalled);
    pthread_mutex_unlock(&broker->lock);
}

static void on_store_lost(void *context, const char *reason)
{
    mr_broker *broker = context;
    mr_log(MR_LOG_ERROR, "lost the store: %s", reason);
    raise_flag(broker, &broker->store_lost);
}

/* The caller holds `changing`. */
static struct mr_core *swap_core(mr_broker *broker, struct mr_core *core)
{
    pthread_mutex_lock(&broker->lock);
    struct mr_core *previous = broker->core;
    broker->core = core;
    pthread_mutex_unlock(&broker->lock);
    return previous;
}

/* Undoes as much of `activate` as was done. */
static void deactivate(mr_broker *broker)
{
    pthread_mutex_lock(&broker->changing);
    mr_endpoints_close(&broker->endpoints);
    if (broker->bridges)
        mr_bridges_configure(broker->bridges, NULL, NULL);
    struct mr_core *core = swap_core(broker, NULL);
    pthread_mutex_unlock(&broker->changing);

    if (core)
        mr_core_announce_stop(core);
    mr_net_destroy(broker->net);
    broker->net = NULL;
    if (core) {
        mr_core_stop(core);
        mr_core_release(core);
    }
    if (broker->store)
        broker->store->ops->close(broker->store);
    broker->store = NULL;

    pthread_mutex_lock(&broker->lock);
    broker->store_lost = false;
    pthread_mutex_unlock(&broker->lock);
}

/* The caller holds `changing`. */
static mr_status start_serving(mr_broker *broker)
{
    struct mr_core_parts parts = {.name = broker->name,
                                  .settings = broker->settings,
                                  .pools = broker->pools,
                                  .store = broker->store,
                                  .on_store_lost = on_store_lost,
                                  .context = broker};
    struct mr_core *core;
    mr_status status = mr_core_start(&parts, &core);
    if (status != MR_OK)
        return status;
#ifdef HAVE_MQTT
    /* Stored sessions expire, and operators see them, even with no listener for their clients. */
    status = mr_mqtt_start(core);
    if (status != MR_OK) {
        struct mr_error error;
        mr_error_save(&error, status);
        mr_core_stop(core);
        mr_core_release(core);
        return mr_error_restore(&error);
    }
#endif
    /* No client may publish before the bridges have subscribed. */
    status = mr_bridges_configure(broker->bridges, core, broker->settings);
    swap_core(broker, core);
    if (status != MR_OK || broker->endpoints.count == 0)
        return status;

    status =
        mr_net_create("transport", (size_t)mr_core_options(core)->transport_threads, &broker->net);
    if (status != MR_OK)
        return status;
    return mr_endpoints_open(&broker->endpoints, broker->settings, broker->net, core);
}

static void log_store(const mr_broker *broker)
{
    char path[PATH_MAX];
    struct mr_buffer shown = {0};
    if (!broker->data)
        mr_log(MR_LOG_INFO, "there is no store, so no message outlives the broker");
    else if (!mr_store_is_shared(broker->data))
        mr_log(MR_LOG_INFO, "the store is %s", realpath(broker->data, path) ? path : broker->data);
    else if (mr_uri_append_redacted(&shown, broker->data))
        mr_log(MR_LOG_INFO, "the store is %s", shown.data);
    mr_buffer_free(&shown);
}

/* Takes the store that is open, if there is one. */
static mr_status activate(mr_broker *broker)
{
    pthread_mutex_lock(&broker->changing);
    mr_status status = start_serving(broker);
    pthread_mutex_unlock(&broker->changing);
    if (status == MR_OK) {
        log_store(broker);
        mr_log(MR_LOG_INFO, "broker %s is ready", broker->name);
        return MR_OK;
    }
    struct mr_error error;
    mr_error_save(&error, status);
    deactivate(broker);
    return mr_error_restore(&error);
}

/* Returns early once the store is lost, and false once the broker is stopping. */
static bool rest_until(mr_broker *broker, int64_t deadline)
{
    pthread_mutex_lock(&broker->lock);
    while (!broker->stopping && !broker->store_lost &&
           mr_cond_wait_until(&broker->signalled, &broker->lock, deadline))
        continue;
    bool stopping = broker->stopping;
    pthread_mutex_unlock(&broker->lock);
    return !stopping;
}

/* Tries until the broker is active, and logs each new reason why not. False once it is stopping. */
static bool take_over(mr_broker *broker)
{
    char logged[MR_ERROR_SIZE] = "";
    while (rest_until(broker, mr_steady_ms() + RETRY_INTERVAL)) {
        mr_status status = mr_store_open(broker->data, broker->name, &broker->store);
        if (status == MR_OK && activate(broker) == MR_OK)
            return true;
        if (strcmp(logged, mr_last_error()) != 0) {
            snprintf(logged, sizeof logged, "%s", mr_last_error());
            mr_log(status == MR_EBUSY ? MR_LOG_INFO : MR_LOG_WARNING, "standing by: %s", logged);
        }
    }
    return false;
}

static void alternate(void *context)
{
    mr_broker *broker = context;
    while ((mr_broker_is_active(broker) || take_over(broker)) && rest_until(broker, MR_NEVER)) {
        deactivate(broker);
        mr_log(MR_LOG_WARNING, "standing by: dropped all clients, since the store was lost");
    }
}

mr_status mr_standby_start(mr_broker *broker)
{
    bool shared = broker->data && mr_store_is_shared(broker->data);
    mr_status status =
        broker->data ? mr_store_open(broker->data, broker->name, &broker->store) : MR_OK;
    if (status == MR_OK) {
        status = activate(broker);
    } else if (shared && (status == MR_EBUSY || status == MR_EIO)) {
        log_store(broker);
        status = MR_OK; /* worth waiting for */
    }
    if (status != MR_OK || !shared)
        return status;

    status =
        mr_thread_start(&broker->standby_thread, "standby", MR_THREAD_SERVICE, alternate, broker);
    broker->has_standby_thread = status == MR_OK;
    return status;
}

void mr_standby_stop(mr_broker *broker)
{
    raise_flag(broker, &broker->stopping);
    if (broker->has_standby_thread)
        pthread_join(broker->standby_thread, NULL);
    deactivate(broker);
}
