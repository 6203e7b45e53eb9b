/* Users, their passwords and rights. An mr_access is immutable to its callers, and counted. */
#ifndef MR_BROKER_AUTH_ACCESS_H
#define MR_BROKER_AUTH_ACCESS_H

#include <stdbool.h>

#include "message/name.h"
#include "settings/settings.h"

enum mr_right {
    MR_RIGHT_READ = 1,
    MR_RIGHT_WRITE = 2,
    MR_RIGHT_ADMIN = 4 /* to delete */
};

struct mr_access;
struct mr_user; /* lives as long as its mr_access */

mr_status mr_access_create(const mr_settings *settings, struct mr_access **out);
struct mr_access *mr_access_retain(struct mr_access *access);
void mr_access_release(struct mr_access *access);

/* Takes what `previous`, if any, recalls of unchanged passwords. Call before sharing `access`. */
void mr_access_inherit(struct mr_access *access, struct mr_access *previous);

bool mr_access_has_users(const struct mr_access *access);

/* NULL if there is none of that name. It checks no password. */
const struct mr_user *mr_access_find(const struct mr_access *access, const char *name);

/* The user that anonymousUser names, or NULL. */
const struct mr_user *mr_access_anonymous(const struct mr_access *access);

/* Quick: the user, if mr_access_verify has accepted this same password before; otherwise NULL. */
const struct mr_user *mr_access_recall(struct mr_access *access, const char *name,
                                       const char *password);

/* Slow, and as slow for an unknown name: never call it on a network thread. NULL refuses. */
const struct mr_user *mr_access_verify(struct mr_access *access, const char *name,
                                       const char *password);

/* Stands in for a user whose login a reload has ended. It belongs to no mr_access. */
const struct mr_user *mr_user_without_rights(void);

const char *mr_user_name(const struct mr_user *user);
bool mr_user_has_same_password(const struct mr_user *a, const struct mr_user *b);
bool mr_user_has_same_rights(const struct mr_user *a, const struct mr_user *b); /* read and write */

/* Whether the user has the right on every public destination that the name or pattern matches. */
bool mr_user_may(const struct mr_user *user, enum mr_right right, const struct mr_name *name);

/* Whether the user has the admin right on everything, as the admin listener demands. */
bool mr_user_is_admin(const struct mr_user *user);
bool mr_access_has_admin(const struct mr_access *access);

#endif
