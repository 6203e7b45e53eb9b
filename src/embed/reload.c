/*
 * Live changes. A reloaded file, the admin API and the C API all end in `apply`, which builds all
 * that can fail before it replaces anything.
 */
#include "embed/broker.h"

#include "base/error.h"
#include "base/log.h"
#include "exec/redelivery.h"

/* The caller holds `changing`. Pools go first, since the core looks its destinations' pools up. */
static mr_status reconfigure(mr_broker *broker, const mr_settings *settings)
{
    mr_status status = mr_pools_reconfigure(broker->pools, settings);
    if (status != MR_OK || !broker->core)
        return status;
    status = mr_core_reconfigure(broker->core, settings);
    if (status != MR_OK)
        mr_pools_reconfigure(broker->pools, broker->settings);
    return status;
}

/* The caller holds `changing`. Leaves in *settings whichever of the old and new is not in use. */
static mr_status apply(mr_broker *broker, mr_settings **settings)
{
    mr_status status = mr_core_check_settings(*settings);
    if (status == MR_OK)
        status = reconfigure(broker, *settings);
    if (status != MR_OK)
        return status;
    mr_settings *previous = broker->settings;
    broker->settings = *settings;
    *settings = previous;
    return MR_OK;
}

/* The caller holds `changing`. The same, for settings whose users and TLS files may be new. */
static mr_status apply_with_credentials(mr_broker *broker, mr_settings **settings)
{
    struct mr_access *access = NULL;
    struct mr_endpoints fresh = {0};
    mr_status status = mr_access_create(*settings, &access);
    if (status == MR_OK)
        status = mr_endpoints_prepare(*settings, &fresh);
    if (status == MR_OK)
        status = mr_bridges_check(*settings);
    if (status == MR_OK)
        status = apply(broker, settings);

    if (status == MR_OK) {
        mr_endpoints_renew(&broker->endpoints, &fresh);
        if (broker->endpoints.admin_tls)
            mr_admin_set_tls(broker->admin, broker->endpoints.admin_tls);
        pthread_mutex_lock(&broker->lock);
        struct mr_access *previous = broker->access;
        mr_access_inherit(access, previous);
        broker->access = access;
        access = previous;
        pthread_mutex_unlock(&broker->lock);
    }
    mr_endpoints_free(&fresh);
    mr_access_release(access);
    return status;
}

mr_status mr_broker_reload(mr_broker *broker, const mr_settings *settings)
{
    if (!settings)
        return mr_fail(MR_EINVAL, "a reload needs settings");
    struct mr_buffer kept = {0};
    mr_settings *merged = NULL;

    pthread_mutex_lock(&broker->changing);
    mr_status status = mr_settings_merge_live(broker->settings, settings, &merged, &kept);
    if (status == MR_OK)
        status = apply_with_credentials(broker, &merged);
    if (status == MR_OK && broker->core &&
        mr_bridges_configure(broker->bridges, broker->core, broker->settings) != MR_OK)
        mr_log(MR_LOG_ERROR, "a bridge has not started, until the next reload: %s",
               mr_last_error());
    pthread_mutex_unlock(&broker->changing);

    struct mr_core *core = status == MR_OK ? mr_broker_retain_core(broker) : NULL;
    if (core) {
        mr_core_review_rights(core);
        if (mr_core_declare_queues(core, settings) != MR_OK)
            mr_log(MR_LOG_WARNING, "a deleted queue is not made again: %s", mr_last_error());
        mr_core_release(core);
    }
    if (status == MR_OK)
        mr_redelivery_prepare(settings);
    if (status == MR_OK && kept.size)
        mr_log(MR_LOG_WARNING, "these changes need a restart: %s", kept.data);
    mr_settings_destroy(merged);
    mr_buffer_free(&kept);
    return status;
}

mr_status mr_broker_change(mr_broker *broker, mr_status (*edit)(mr_settings *, void *),
                           void *argument)
{
    mr_settings *copy = NULL;
    pthread_mutex_lock(&broker->changing);
    mr_status status = mr_settings_copy(broker->settings, &copy);
    if (status == MR_OK)
        status = edit(copy, argument);
    if (status == MR_OK)
        status = apply(broker, &copy);
    pthread_mutex_unlock(&broker->changing);
    mr_settings_destroy(copy);
    return status;
}

struct assignment {
    mr_status (*set)(mr_settings *settings, const char *id, const char *name, const char *value);
    const char *id, *name, *value;
};

static mr_status assign(mr_settings *settings, void *context)
{
    const struct assignment *assignment = context;
    return assignment->set(settings, assignment->id, assignment->name, assignment->value);
}

mr_status mr_broker_set_pool(mr_broker *broker, const char *id, const char *name, const char *value)
{
    return mr_broker_change(broker, assign,
                            &(struct assignment){mr_settings_set_pool, id, name, value});
}

mr_status mr_broker_set_destination(mr_broker *broker, const char *pattern, const char *name,
                                    const char *value)
{
    return mr_broker_change(
        broker, assign, &(struct assignment){mr_settings_set_destination, pattern, name, value});
}
