/*
 * The admin listener's open connections, and their limit. Past the limit, the connection that has
 * been idle longest is closed. So idle sockets take neither the descriptors that message clients
 * need nor the place of a health check. Only the listener's thread calls these functions.
 */
#ifndef MR_ADMIN_CLIENTS_H
#define MR_ADMIN_CLIENTS_H

#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "admin/download.h"
#include "admin/upload.h"
#include "base/list.h"
#include "base/log.h"

enum {
    MR_ADMIN_MAX_CLIENTS = 256
};

struct mr_admin_client {
    struct mr_list node;
    struct mr_admin_clients *clients;
    struct evhttp_connection *connection;
    struct mr_upload upload; /* while its request is whole, the client is busy */
    struct mr_download download;
};

struct mr_admin_clients {
    struct evconnlistener *listener;
    struct event *adopt;
    struct bufferevent *newcomer; /* retained until `adopt` has run; no other is accepted */
    struct mr_list open;          /* idle longest first */
    struct mr_list spare;
    size_t limit;
    struct mr_uploads uploads;
    struct mr_log_gate full_gate;
    struct mr_admin_client places[MR_ADMIN_MAX_CLIENTS + 1];
};

/* False if memory ran out. */
bool mr_admin_clients_init(struct mr_admin_clients *clients, struct evconnlistener *listener,
                           const struct mr_admin_subject *subject);

/* Takes one that is all zero too. Call it between freeing the server and its event base. */
void mr_admin_clients_free(struct mr_admin_clients *clients);

/* For the stream that libevent is about to give a new connection. */
void mr_admin_clients_add(struct mr_admin_clients *clients, struct bufferevent *stream);

void mr_admin_clients_close(struct mr_admin_client *client);

/*
 * Counts as activity of the request's connection, which it returns, or NULL if that has closed. A
 * busy connection is not closed for a newcomer.
 */
struct mr_admin_client *mr_admin_clients_set_busy(struct mr_admin_clients *clients,
                                                  struct evhttp_request *request, bool busy);

#endif
