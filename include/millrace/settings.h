/*
 * Settings for a broker or a pool tree. Names and values are those of the settings file, which
 * millrace.yaml(5) describes: "true", "8", "256MiB", "30s", or "a,b" for a list.
 *
 * An mr_settings is not locked: any thread may use it, but only one at a time may change it. Those
 * who are handed one keep a copy. A call that fails changes nothing.
 */
#ifndef MILLRACE_SETTINGS_H
#define MILLRACE_SETTINGS_H

#include <millrace/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mr_settings mr_settings;

/**
 * Makes settings with every default: no listener, no store and no users.
 *
 * Threads:   call from any thread.
 * Ownership: the caller passes *out to mr_settings_destroy.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_settings_create(mr_settings **out);

/**
 * Frees the settings. Takes NULL too.
 *
 * Threads:   no other call on them may be in progress.
 * Ownership: takes settings.
 */
MR_API void mr_settings_destroy(mr_settings *settings);

/**
 * Reads a YAML settings file over what is set already.
 *
 * Threads:   one at a time.
 * Ownership: borrows path.
 * Returns:   MR_OK, MR_EIO, MR_ENOMEM, or MR_EINVAL with the line and the cause in mr_last_error.
 */
MR_API mr_status mr_settings_load(mr_settings *settings, const char *path);

/**
 * Sets a top-level key, such as "memoryLimit" or "data".
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set(mr_settings *settings, const char *name, const char *value);

/**
 * Sets a key of the `pools` entry with a dotted id, such as "default" or "queue.orders".
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for a bad id, an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set_pool(mr_settings *settings, const char *id, const char *name,
                                      const char *value);

/**
 * Sets a key of the `destinations` entry for a pattern, such as "queue.orders.>" or
 * "/queue/orders". An entry that names one queue also declares it.
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for a bad pattern, an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set_destination(mr_settings *settings, const char *pattern,
                                             const char *name, const char *value);

/**
 * Sets a key of a `users` entry: "password" (a hash from `millrace passwd`), "groups", or the
 * patterns on which the user may "read", "write" or "admin".
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set_user(mr_settings *settings, const char *user, const char *name,
                                      const char *value);

/**
 * Sets a key of a `groups` entry: the patterns on which its members may "read", "write" or "admin".
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set_group(mr_settings *settings, const char *group, const char *name,
                                       const char *value);

/**
 * Sets a key of a `bridges` entry, such as "remote", "push" or "pull".
 *
 * Threads:   one at a time.
 * Ownership: copies the strings.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL for an unknown name or a bad value.
 */
MR_API mr_status mr_settings_set_bridge(mr_settings *settings, const char *bridge, const char *name,
                                        const char *value);

/**
 * Adds to `listen` a URI such as "stomp://127.0.0.1:61613". Port 0 asks for any free port.
 *
 * Threads:   one at a time.
 * Ownership: copies uri.
 * Returns:   MR_OK, MR_ENOMEM, or MR_EINVAL.
 */
MR_API mr_status mr_settings_add_listener(mr_settings *settings, const char *uri);

/**
 * Writes the effective settings as YAML, in a fixed order and without secrets.
 *
 * Threads:   call from any thread.
 * Ownership: the caller passes *out to free.
 * Returns:   MR_OK or MR_ENOMEM.
 */
MR_API mr_status mr_settings_describe(const mr_settings *settings, char **out);

#ifdef __cplusplus
}
#endif

#endif
