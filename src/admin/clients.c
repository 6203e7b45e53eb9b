/*
 * libevent 2.1 reports no new HTTP connection. It asks for a stream, and then makes the connection
 * the argument of that stream's callbacks, where the loop's next callback finds it.
 */
#include "admin/clients.h"

#include <event2/event.h>
#include <sys/resource.h>

enum {
    MIN_CLIENTS = 4,
    DESCRIPTORS_PER_CLIENT = 8
};

static size_t choose_limit(void)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return MR_ADMIN_MAX_CLIENTS;
    rlim_t share = descriptors.rlim_cur / DESCRIPTORS_PER_CLIENT;
    if (share < MIN_CLIENTS)
        return MIN_CLIENTS;
    return share < MR_ADMIN_MAX_CLIENTS ? (size_t)share : MR_ADMIN_MAX_CLIENTS;
}

static void move(struct mr_admin_client *client, struct mr_list *to)
{
    mr_list_remove(&client->node);
    mr_list_append(to, &client->node);
}

static void on_close(struct evhttp_connection *connection, void *argument)
{
    (void)connection;
    struct mr_admin_client *client = argument;
    mr_upload_close(&client->upload);
    mr_download_abandon(&client->download);
    move(client, &client->clients->spare);
}

void mr_admin_clients_close(struct mr_admin_client *client)
{
    move(client, &client->clients->spare);
    evhttp_connection_free(client->connection);
}

/* The newest connection is never busy, so there always is one to close. */
static void close_longest_idle(struct mr_admin_clients *clients)
{
    if (mr_log_gate_pass(&clients->full_gate))
        mr_log(MR_LOG_WARNING,
               "the admin listener has reached its limit of %zu connections, and closes idle ones",
               clients->limit);
    mr_list_each (client, &clients->open, struct mr_admin_client, node) {
        if (!client->upload.is_whole) {
            mr_admin_clients_close(client);
            return;
        }
    }
}

static void adopt(evutil_socket_t none, short what, void *argument)
{
    (void)none, (void)what;
    struct mr_admin_clients *clients = argument;
    void *connection = NULL; /* stays NULL if libevent has given up on it */
    bufferevent_getcb(clients->newcomer, NULL, NULL, NULL, &connection);
    bufferevent_decref(clients->newcomer);
    clients->newcomer = NULL;

    struct mr_admin_client *client = mr_list_first(&clients->spare, struct mr_admin_client, node);
    if (connection && client) {
        client->connection = connection;
        move(client, &clients->open);
        evhttp_connection_set_closecb(connection, on_close, client);
        if (!mr_upload_open(&client->upload, &clients->uploads,
                            evhttp_connection_get_bufferevent(connection)))
            evhttp_connection_free(connection);
    }
    if (mr_list_is_empty(&clients->spare))
        close_longest_idle(clients);
    evconnlistener_enable(clients->listener);
}

bool mr_admin_clients_init(struct mr_admin_clients *clients, struct evconnlistener *listener,
                           const struct mr_admin_subject *subject)
{
    clients->listener = listener;
    clients->limit = choose_limit();
    mr_list_init(&clients->open);
    mr_list_init(&clients->spare);
    for (size_t i = 0; i <= clients->limit; i++) {
        clients->places[i].clients = clients;
        mr_list_append(&clients->spare, &clients->places[i].node);
    }
    struct event_base *base = evconnlistener_get_base(listener);
    clients->adopt = event_new(base, -1, 0, adopt, clients);
    return clients->adopt && mr_uploads_init(&clients->uploads, base, subject);
}

void mr_admin_clients_free(struct mr_admin_clients *clients)
{
    if (clients->newcomer)
        bufferevent_decref(clients->newcomer);
    if (clients->adopt)
        event_free(clients->adopt);
    clients->newcomer = NULL;
    clients->adopt = NULL;
    mr_uploads_free(&clients->uploads);
}

void mr_admin_clients_add(struct mr_admin_clients *clients, struct bufferevent *stream)
{
    if (clients->newcomer) /* older versions of libevent accept on, although they are disabled */
        adopt(-1, 0, clients);
    bufferevent_incref(stream);
    clients->newcomer = stream;
    evconnlistener_disable(clients->listener);
    event_active(clients->adopt, 0, 0);
}

struct mr_admin_client *mr_admin_clients_set_busy(struct mr_admin_clients *clients,
                                                  struct evhttp_request *request, bool busy)
{
    const struct evhttp_connection *connection = evhttp_request_get_connection(request);
    mr_list_each (client, &clients->open, struct mr_admin_client, node) {
        if (client->connection == connection) {
            mr_upload_set_whole(&client->upload, busy);
            move(client, &clients->open);
            return client;
        }
    }
    return NULL;
}
