/*
 * Assembles a broker and takes it apart. The pools and the admin listener last as long as it does;
 * the store, the core and the client listeners only while it is active (see standby.c).
 */
#include "embed/broker.h"

#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "exec/redelivery.h"

static bool names_store(const struct mr_service_options *options)
{
    return options->data && strcasecmp(options->data, "none") != 0;
}

static mr_status check_persistence(const mr_settings *settings)
{
    struct mr_service_options service;
    struct mr_broker_options broker;
    mr_settings_service_options(settings, &service);
    mr_settings_broker_options(settings, &broker);
    if (!broker.persistent && names_store(&service))
        return mr_fail(MR_EINVAL, "persistent is false, but data names a store: drop one of them");
    return MR_OK;
}

static mr_status prepare(const mr_settings *settings, struct mr_access **access,
                         struct mr_endpoints *endpoints)
{
    mr_status status = mr_core_check_settings(settings);
    if (status == MR_OK)
        status = check_persistence(settings);
    if (status == MR_OK)
        status = mr_bridges_check(settings);
    if (status == MR_OK)
        status = mr_access_create(settings, access);
    return status == MR_OK ? mr_endpoints_prepare(settings, endpoints) : status;
}

/* A start learns this by opening the listeners and the store. */
static mr_status try_places(const mr_settings *settings, const struct mr_access *access,
                            const struct mr_endpoints *endpoints)
{
    struct mr_service_options service;
    mr_settings_service_options(settings, &service);
    struct mr_uri *admin = NULL;
    mr_status status = service.admin ? mr_admin_parse_address(service.admin, &admin) : MR_OK;
    if (admin)
        status = mr_admin_check_exposure(admin->host, access);
    if (status == MR_OK)
        status = mr_endpoints_try(endpoints, admin);
    mr_uri_free(admin);
    return status == MR_OK && names_store(&service) ? mr_store_try(service.data) : status;
}

mr_status mr_broker_check(const mr_settings *settings)
{
    struct mr_access *access = NULL;
    struct mr_endpoints endpoints = {0};
    mr_status status = prepare(settings, &access, &endpoints);
    if (status == MR_OK)
        status = try_places(settings, access, &endpoints);
    if (status == MR_OK)
        mr_redelivery_prepare(settings);
    mr_endpoints_free(&endpoints);
    mr_access_release(access);
    return status;
}

static mr_status take_names(mr_broker *broker, const char *name)
{
    struct mr_service_options options;
    mr_settings_service_options(broker->settings, &options);
    if (name && !*name)
        return mr_fail(MR_EINVAL, "a broker needs a name, as in vm://NAME");
    bool has_store = names_store(&options);
    broker->name = strdup(name ? name : options.broker_name);
    broker->data = has_store ? strdup(options.data) : NULL;
    return broker->name && (broker->data || !has_store) ? MR_OK : mr_out_of_memory();
}

mr_status mr_broker_create(const char *name, const mr_settings *settings, mr_broker **out)
{
    mr_broker *broker = calloc(1, sizeof *broker);
    if (!broker)
        return mr_out_of_memory();
    mr_list_init(&broker->node);
    pthread_mutex_init(&broker->changing, NULL);
    pthread_mutex_init(&broker->lock, NULL);
    mr_steady_cond_init(&broker->signalled);

    mr_status status = mr_settings_copy(settings, &broker->settings);
    if (status == MR_OK)
        status = take_names(broker, name);
    if (status == MR_OK)
        status = prepare(broker->settings, &broker->access, &broker->endpoints);
    if (status == MR_OK)
        status = mr_pools_create(broker->settings, &broker->pools);
    if (status == MR_OK && !(broker->bridges = mr_bridges_create()))
        status = mr_out_of_memory();
    if (status != MR_OK) {
        mr_broker_close(broker);
        return status;
    }
    mr_redelivery_prepare(broker->settings);
    *out = broker;
    return MR_OK;
}

static mr_status start_admin(mr_broker *broker)
{
    struct mr_service_options service;
    mr_settings_service_options(broker->settings, &service);
    if (!service.admin)
        return MR_OK;
    struct mr_admin_options options = {service.admin, service.admin_hosts,
                                       broker->endpoints.admin_tls, mr_broker_subject(broker)};
    mr_status status = mr_admin_start(&options, &broker->admin);
    if (status == MR_OK)
        mr_log(MR_LOG_INFO, "admin listening on %s", mr_admin_uri(broker->admin));
    return status;
}

mr_status mr_broker_serve(mr_broker *broker)
{
    pthread_mutex_lock(&broker->changing); /* a first request may ask for a change */
    mr_status status = start_admin(broker);
    pthread_mutex_unlock(&broker->changing);
    return status == MR_OK ? mr_standby_start(broker) : status;
}

void mr_broker_close(mr_broker *broker)
{
    mr_admin_stop(broker->admin);
    mr_standby_stop(broker);
    mr_bridges_destroy(broker->bridges);
    mr_pools_close(broker->pools);
    mr_endpoints_free(&broker->endpoints);
    mr_access_release(broker->access);
    mr_settings_destroy(broker->settings);
    pthread_cond_destroy(&broker->signalled);
    pthread_mutex_destroy(&broker->lock);
    pthread_mutex_destroy(&broker->changing);
    free(broker->data);
    free(broker->name);
    free(broker);
}

struct mr_core *mr_broker_retain_core(mr_broker *broker)
{
    pthread_mutex_lock(&broker->lock);
    struct mr_core *core = broker->core ? mr_core_retain(broker->core) : NULL;
    pthread_mutex_unlock(&broker->lock);
    return core;
}

static struct mr_core *retain_core(void *broker)
{
    return mr_broker_retain_core(broker);
}

static struct mr_access *retain_access(void *context)
{
    mr_broker *broker = context;
    pthread_mutex_lock(&broker->lock);
    struct mr_access *access = mr_access_retain(broker->access);
    pthread_mutex_unlock(&broker->lock);
    return access;
}

static mr_status change_settings(void *broker, mr_status (*edit)(mr_settings *, void *),
                                 void *argument)
{
    return mr_broker_change(broker, edit, argument);
}

struct mr_admin_subject mr_broker_subject(mr_broker *broker)
{
    return (struct mr_admin_subject){broker->name,    broker->pools, retain_core,    retain_access,
                                     change_settings, broker,        broker->bridges};
}

static mr_status copy_uri(const char *uri, char *buffer, size_t size)
{
    size_t needed = strlen(uri) + 1;
    if (needed > size)
        return mr_fail(MR_ELIMIT, "the URI needs a buffer of %zu bytes", needed);
    memcpy(buffer, uri, needed);
    return MR_OK;
}

mr_status mr_broker_uri(mr_broker *broker, size_t index, char *buffer, size_t size)
{
    struct mr_buffer uri = {0};
    pthread_mutex_lock(&broker->changing);
    bool open = mr_endpoints_append_uri(&broker->endpoints, index, &uri);
    pthread_mutex_unlock(&broker->changing);
    if (!open)
        return mr_fail(MR_ENOTFOUND, "broker %s has no open listener %zu", broker->name, index);
    mr_status status = uri.failed ? mr_out_of_memory() : copy_uri(uri.data, buffer, size);
    mr_buffer_free(&uri);
    return status;
}

mr_status mr_broker_admin_uri(mr_broker *broker, char *buffer, size_t size)
{
    if (!broker->admin)
        return mr_fail(MR_ENOTFOUND, "broker %s has no admin listener", broker->name);
    return copy_uri(mr_admin_uri(broker->admin), buffer, size);
}

bool mr_broker_is_active(mr_broker *broker)
{
    pthread_mutex_lock(&broker->lock);
    bool active = broker->core != NULL;
    pthread_mutex_unlock(&broker->lock);
    return active;
}

struct mr_pools *mr_broker_pools(mr_broker *broker)
{
    return broker->pools;
}
