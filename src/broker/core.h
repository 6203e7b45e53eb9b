/*
 * The broker as the layers above it see it. It knows no protocol: adapters open links to it.
 * Every call is thread-safe.
 */
#ifndef MR_BROKER_CORE_H
#define MR_BROKER_CORE_H

#include "exec/pools.h"
#include "exec/timers.h"
#include "message/link.h"
#include "settings/settings.h"
#include "store/store.h"

struct mr_core;

struct mr_core_parts {
    const char *name;
    const mr_settings *settings; /* copied */
    mr_pools *pools;             /* retained */
    struct mr_store *store;      /* or NULL; borrowed until mr_core_stop returns */
    /* Runs once, on the store's thread, if the store is lost. It must only signal. May be NULL. */
    void (*on_store_lost)(void *context, const char *reason);
    void *context;
    int64_t injected_clock; /* 0, or the time that the core starts at: see mr_timers_set_clock */
};

/* Reads the store's list of queues but none of their messages. The caller holds one reference. */
mr_status mr_core_start(const struct mr_core_parts *parts, struct mr_core **out);

/*
 * Stops dispatch, and tells each link that it is lost. A network link still takes requests until
 * it is closed, so that its transport can settle what it goes on to send. mr_core_stop must follow.
 */
void mr_core_announce_stop(struct mr_core *core);

/* Tells each link that it is lost, requeues what it held, and commits what is outstanding. */
void mr_core_stop(struct mr_core *core);

/* Each link holds a reference too. The last release never waits, and must follow mr_core_stop. */
struct mr_core *mr_core_retain(struct mr_core *core);
void mr_core_release(struct mr_core *core);

/* Takes on new destination entries, users and memoryLimit. On failure nothing changes. */
mr_status mr_core_reconfigure(struct mr_core *core, const mr_settings *settings);

/* Makes every queue that the settings declare. mr_core_reconfigure leaves deleted ones deleted. */
mr_status mr_core_declare_queues(struct mr_core *core, const mr_settings *settings);

/*
 * Applies the users from mr_core_reconfigure to the links that are open, and closes those that rest
 * on a login or a right that has gone. Hold no lock, since listeners may run.
 */
void mr_core_review_rights(struct mr_core *core);

/* The options as they were at the start. */
const struct mr_broker_options *mr_core_options(const struct mr_core *core);
const char *mr_core_name(const struct mr_core *core);

/* Unlike the name, which is often left as it is, no other broker has this. */
const char *mr_core_id(const struct mr_core *core);

/* Tells this run of a broker from any other: what is kept only in memory lasts as long. */
uint64_t mr_core_run_id(const struct mr_core *core);

/*
 * False while the broker confirms and delivers nothing, because its hold on the store has lapsed.
 */
bool mr_core_is_serving(const struct mr_core *core);

struct mr_timers *mr_core_timers(struct mr_core *core);

mr_status mr_core_open_link(struct mr_core *core, const struct mr_link_origin *origin,
                            const struct mr_link_events *events, void *context,
                            struct mr_link **out);

/* Visits the records whose keys have that prefix, in no order. It looks at every record. */
mr_status mr_core_each_record(struct mr_core *core, struct mr_text prefix,
                              void (*visit)(const struct mr_record *, void *), void *context);

/* mr_settings_check, and what only the core can check. A start and a reconfiguration need settings
 * that pass. */
mr_status mr_core_check_settings(const mr_settings *settings);

#endif
