/* The admin listener: the JSON API, /metrics, /healthz and the console, over HTTP or HTTPS. */
#ifndef MR_ADMIN_ADMIN_H
#define MR_ADMIN_ADMIN_H

#include "bridge/bridges.h"
#include "broker/auth/access.h"
#include "broker/core.h"
#include "net/tls.h"

struct mr_admin;

/* The broker that is shown. Its functions are called on any thread, with no lock held. */
struct mr_admin_subject {
    const char *name;
    mr_pools *pools;
    struct mr_core *(*retain_core)(void *context); /* NULL while it stands by */
    struct mr_access *(*retain_access)(void *context);
    /* Lets `edit` change a copy of the settings, and applies that copy as a reload would. */
    mr_status (*change_settings)(void *context, mr_status (*edit)(mr_settings *, void *),
                                 void *argument);
    void *context;
    struct mr_bridges *bridges;
};

struct mr_admin_options {
    const char *address;             /* HOST:PORT; port 0 is any free one */
    const char *hosts;               /* adminHosts, or NULL; copied */
    struct mr_tls *tls;              /* or NULL; retained */
    struct mr_admin_subject subject; /* copied; what it points to must outlive the listener */
};

/* Takes HOST:PORT apart. The result is for mr_uri_free. */
mr_status mr_admin_parse_address(const char *address, struct mr_uri **out);

/* Refuses an address that is open to other hosts while no user is an admin. */
mr_status mr_admin_check_exposure(const char *host, const struct mr_access *access);

/* MR_EBUSY if the port is in use; MR_EINVAL off loopback with no user who is an admin. */
mr_status mr_admin_start(const struct mr_admin_options *options, struct mr_admin **out);

/* "http://127.0.0.1:8161", with the port that it really has. */
const char *mr_admin_uri(const struct mr_admin *admin);

/* Replaces the certificates for new connections. Only for a listener that started with TLS. */
void mr_admin_set_tls(struct mr_admin *admin, struct mr_tls *tls);

/* Waits for requests under way, so hold no lock that the subject's functions take. Takes NULL. */
void mr_admin_stop(struct mr_admin *admin);

#endif
