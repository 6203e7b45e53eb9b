/* Inside an mr_broker: the parts that it is assembled from, and who may touch them. */
#ifndef MR_EMBED_BROKER_H
#define MR_EMBED_BROKER_H

#include <millrace/broker.h>
#include <pthread.h>

#include "admin/admin.h"
#include "base/list.h"
#include "embed/endpoints.h"

/* Lock order: the registry's lock, `changing`, `lock`. */
struct mr_broker {
    char *name; /* this and the next four: fixed once it has started */
    char *data; /* or NULL */
    mr_pools *pools;
    struct mr_bridges *bridges; /* configured under `changing` */
    struct mr_admin *admin;     /* or NULL */

    struct mr_list node; /* this and the next: guarded by the registry's lock */
    size_t connections;  /* that keep it running; 0 unless mr_connect made it */

    pthread_mutex_t changing; /* one reload, or opening or closing of listeners, at a time */
    mr_settings *settings;    /* this and the next: guarded by changing */
    struct mr_endpoints endpoints;

    pthread_mutex_t lock;     /* innermost */
    pthread_cond_t signalled; /* with lock: stopping or store_lost was set */
    struct mr_core *core;     /* NULL on a standby. This and the next: written under both locks */
    struct mr_access *access;
    bool stopping, store_lost; /* guarded by lock */

    /* Owned by the standby thread while it runs, and otherwise by whoever starts or stops. */
    struct mr_store *store;
    struct mr_net *net;

    bool has_standby_thread; /* this and the next: fixed once it has started */
    pthread_t standby_thread;
};

/* broker.c */

/* Makes a broker that serves nobody yet. On failure of mr_broker_serve, close it. */
mr_status mr_broker_create(const char *name, const mr_settings *settings, mr_broker **out);
mr_status mr_broker_serve(mr_broker *broker);

/* Waits for the broker's threads, so it is not for them. The registry has let go already. */
void mr_broker_close(mr_broker *broker);

/* All that mr_broker_start would check before it opens anything. */
mr_status mr_broker_check(const mr_settings *settings);

/* NULL on a standby. */
struct mr_core *mr_broker_retain_core(mr_broker *broker);

/* The broker as the admin listener sees it, whether or not it has one. */
struct mr_admin_subject mr_broker_subject(mr_broker *broker);

/* standby.c */

/* Becomes active, or, with a shared store, leaves a thread to do so whenever it can. */
mr_status mr_standby_start(mr_broker *broker);

/* Ends the standby thread, and drops the clients and the store. */
void mr_standby_stop(mr_broker *broker);

/* reload.c */

/* Lets `edit` change the pools and destinations in a copy of the settings, and applies it. */
mr_status mr_broker_change(mr_broker *broker, mr_status (*edit)(mr_settings *, void *),
                           void *argument);

/* The brokers of this process, by the name that vm://NAME gives. Thread-safe. */

/* What one vm connection holds of its broker. */
struct mr_broker_use {
    struct mr_core *core;
    mr_broker *kept; /* NULL unless it runs only for its connections */
};

/* Finds a broker, or with `create` starts one that runs until its last connection closes. */
mr_status mr_broker_use_begin(const char *name, const struct mr_connection_options *options,
                              struct mr_broker_use *out);

/* May stop the broker, so it is not for the broker's own threads. */
void mr_broker_use_end(const struct mr_broker_use *use);

#endif
