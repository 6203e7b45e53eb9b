/* Who may use the admin listener. Each refusal sets the error's sentence. */
#ifndef MR_ADMIN_GUARD_H
#define MR_ADMIN_GUARD_H

#include <event2/http.h>
#include <stdbool.h>

#include "broker/auth/access.h"

/* Whether the Host header names this machine, or is on the list `hosts`. */
bool mr_guard_host(struct evhttp_request *request, const char *hosts);

/* Whether the request comes from anything but another site's page. */
bool mr_guard_site(struct evhttp_request *request);

/* Slow. The user whom an Authorization header, which may be NULL, logs in; or NULL. */
const struct mr_user *mr_guard_login(struct mr_access *access, const char *authorization);

#endif
