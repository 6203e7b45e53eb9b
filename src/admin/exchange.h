/* One HTTP request on its way to a reply. Only one thread has it at a time. */
#ifndef MR_ADMIN_EXCHANGE_H
#define MR_ADMIN_EXCHANGE_H

#include <event2/http.h>

#include "admin/api.h"
#include "admin/clients.h"
#include "base/log.h"

/* What all of one listener's exchanges share. Fixed after the start. */
struct mr_site {
    struct mr_admin_subject subject;
    struct mr_buffer hosts; /* a list: the address's own name, and adminHosts */
    bool loopback;
    struct mr_rates rates;
    struct mr_log_gate refusal_gate;
};

struct mr_exchange {
    struct mr_site *site;
    struct evhttp_request *request; /* for the loop's thread only */
    char *authorization;
    struct evbuffer *body; /* of a POST, until it is parsed */
    struct mr_admin_call call;
};

/* On the loop: checks and copies the request. False if that has led to a reply already. */
bool mr_exchange_read(struct mr_exchange *exchange, struct mr_site *site,
                      struct evhttp_request *request);

/*
 * On any thread, and may wait unless the route is MR_ADMIN_ROUTE_OPEN: logs in and makes the reply.
 */
void mr_exchange_answer(struct mr_exchange *exchange);

/* Makes this thread's last error the reply, unless the status is MR_OK. */
void mr_exchange_conclude(struct mr_exchange *exchange, mr_status status);

/* On the loop: replies to the client, or NULL if it has gone, and frees all but the struct. */
void mr_exchange_finish(struct mr_exchange *exchange, struct mr_admin_client *client);

/* Who may use the admin listener. Each refusal sets the error's sentence. */

/* Whether the Host header names this machine, or is on the list `hosts`. */
bool mr_guard_host(struct evhttp_request *request, const char *hosts);

/* Whether the request comes from anything but another site's page. */
bool mr_guard_site(struct evhttp_request *request);

/* Slow. The user whom an Authorization header, which may be NULL, logs in; or NULL. */
const struct mr_user *mr_guard_login(struct mr_access *access, const char *authorization);

#endif
