/*
 * An embedded broker that is configured before use: it may have a store, users and network
 * listeners. mr_connect reaches it at vm://NAME. A program that needs none of those can skip this
 * header, because the first connection to vm://NAME makes an in-memory broker.
 */
#ifndef MILLRACE_BROKER_H
#define MILLRACE_BROKER_H

#include <millrace/executor.h>
#include <millrace/settings.h>
#include <millrace/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mr_broker mr_broker;

/**
 * Opens the store and the listeners that the settings name, and starts serving. With a
 * postgresql:// store that another broker holds or that is away, it starts as a standby instead.
 * A NULL name means the `brokerName` setting, and NULL settings mean the defaults.
 *
 * Threads:   call from any thread.
 * Ownership: copies name and settings. The caller passes *out to mr_broker_stop.
 * Returns:   MR_OK; MR_EBUSY if the name, a port or the data folder is in use; MR_EINVAL for
 *            settings that contradict each other or would let strangers in; MR_EIO, MR_ESTORE,
 *            MR_EUNSUPPORTED or MR_ENOMEM.
 */
MR_API mr_status mr_broker_start(const char *name, const mr_settings *settings, mr_broker **out);

/**
 * Drains every vm:// connection to the broker as mr_connection_drain does, and waits until no
 * consumer that is not paused, here or remote, has a message ready or unacknowledged. Messages that
 * have no consumer stay where they are. The broker goes on serving, and is still to be stopped.
 *
 * Threads:   call from any thread, but not inside a callback.
 * Returns:   MR_OK, or what mr_connection_drain does.
 */
MR_API mr_status mr_broker_drain(mr_broker *broker, int64_t timeout_ms);

/**
 * Closes the listeners, drops the clients, commits what is outstanding and frees the broker.
 * Connections to it fail with MR_ECLOSED from then on, and are still theirs to close. Takes NULL.
 * If it discards messages that no store keeps, it logs a warning that says how many.
 *
 * Threads:   no other call on the broker may be in progress. Inside a listener or another
 *            callback it returns at once, and the teardown follows.
 * Ownership: takes broker.
 */
MR_API void mr_broker_stop(mr_broker *broker);

/**
 * Applies what can change while running: pools, destinations, users, memoryLimit and TLS files,
 * which it reads again. Logs a warning that names each other change, which needs a restart.
 * Users and rights apply to open connections too, by the time that it returns.
 *
 * Threads:   call from any thread.
 * Ownership: copies settings.
 * Returns:   MR_OK, or MR_EINVAL, MR_EIO or MR_ENOMEM with nothing changed.
 */
MR_API mr_status mr_broker_reload(mr_broker *broker, const mr_settings *settings);

/**
 * Changes one key of a `pools` entry while running, as mr_settings_set_pool would.
 *
 * Threads:   call from any thread.
 * Ownership: copies the strings.
 * Returns:   MR_OK, or MR_EINVAL or MR_ENOMEM with nothing changed.
 */
MR_API mr_status mr_broker_set_pool(mr_broker *broker, const char *id, const char *name,
                                    const char *value);

/**
 * Changes one key of a `destinations` entry while running, as mr_settings_set_destination would.
 *
 * Threads:   call from any thread.
 * Ownership: copies the strings.
 * Returns:   MR_OK, or MR_EINVAL or MR_ENOMEM with nothing changed.
 */
MR_API mr_status mr_broker_set_destination(mr_broker *broker, const char *pattern, const char *name,
                                           const char *value);

/**
 * Writes the URI of the listener at `index` in `listen`, with the port that it really has.
 *
 * Threads:   call from any thread.
 * Ownership: buffer stays the caller's.
 * Returns:   MR_OK; MR_ENOTFOUND past the last listener or on a standby; MR_ELIMIT if the URI and
 *            its NUL do not fit in `size`.
 */
MR_API mr_status mr_broker_uri(mr_broker *broker, size_t index, char *buffer, size_t size);

/**
 * Like mr_broker_uri, for the admin listener: "http://127.0.0.1:8161".
 *
 * Threads:   call from any thread.
 * Ownership: buffer stays the caller's.
 * Returns:   MR_OK, MR_ENOTFOUND if there is none, or MR_ELIMIT.
 */
MR_API mr_status mr_broker_admin_uri(mr_broker *broker, char *buffer, size_t size);

/**
 * Tells whether the broker serves clients now, as opposed to standing by.
 *
 * Threads:   call from any thread.
 */
MR_API bool mr_broker_is_active(mr_broker *broker);

/**
 * Returns the broker's pool tree, from which the application may take pools for its own work.
 *
 * Threads:   call from any thread.
 * Ownership: the broker's, valid until mr_broker_stop.
 */
MR_API mr_pools *mr_broker_pools(mr_broker *broker);

#ifdef __cplusplus
}
#endif

#endif
