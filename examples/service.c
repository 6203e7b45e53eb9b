/*
 * A service in four stages, which runs in its own libevent loop and loses nothing on SIGTERM.
 *
 *     service vm://shop DATA-FOLDER      (with any thread mode's options)
 *     service stomp://127.0.0.1:61613
 *
 *   ingest    reads "CUSTOMER AMOUNT" lines from sockets, and answers "ok" once the broker has each
 *   enrich    adds the tax on four threads, and keeps each customer's orders in order
 *   persist   writes them to the persistent queue example.ledger, in one transaction a batch
 *   answer    replies to a request on example.count with how many have been written
 *
 * Only the second stage has threads, so nothing here needs a lock.
 */
#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <millrace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ORDERS   "/queue/example.orders"
#define ENRICHED "/queue/example.enriched"
#define LEDGER   "/queue/example.ledger"
#define COUNT    "/queue/example.count"

enum {
    LONGEST_LINE = 200,
    MOST_UNCONFIRMED = 500, /* of all clients' lines; past that, their sockets are not read */
    DRAIN_TIMEOUT = 30000
};

struct client {
    struct client *next;
    struct bufferevent *socket;
    unsigned unconfirmed;
    bool gone;
};

static struct event_base *base;
static mr_connection *connection;
static mr_session *front, *workers, *books; /* the loop runs the first and the last */
static mr_consumer *questions;
static struct client *clients;
static unsigned unconfirmed;
static long written, uncommitted;
static bool stopping, failed;

static bool check(mr_status status)
{
    if (status == MR_OK)
        return true;
    (void)fprintf(stderr, "service: %s\n", mr_last_error());
    failed = true;
    event_base_loopbreak(base);
    return false;
}

/* Ingest */

static void on_confirmed(mr_status status, const char *message_id, void *context)
{
    (void)message_id;
    struct client *client = context;
    client->unconfirmed--;
    unconfirmed--;
    evbuffer_add_printf(bufferevent_get_output(client->socket), "%s\n",
                        status == MR_OK ? "ok" : mr_last_error());
}

/* The line's buffer becomes the body, with no copy. */
static void free_line(void *line, void *context)
{
    (void)context;
    free(line);
}

static void ingest(struct client *client, char *line, size_t size)
{
    char customer[LONGEST_LINE];
    (void)snprintf(customer, sizeof customer, "%.*s", (int)strcspn(line, " "), line);
    mr_message *order = NULL;
    mr_status status = mr_message_create(&order);
    if (status == MR_OK)
        status = mr_message_adopt_body(order, line, size, size + 1, free_line, NULL);
    if (status != MR_OK)
        free(line);
    if (status == MR_OK)
        status = mr_message_set_header(order, MR_HEADER_GROUP_ID, customer);
    if (status == MR_OK)
        status = mr_send_async(front, ORDERS, order, on_confirmed, client);
    mr_message_release(order);
    client->unconfirmed += status == MR_OK;
    unconfirmed += status == MR_OK;
    client->gone |= status != MR_OK; /* an answer now would overtake those of earlier lines */
}

/* Takes the lines that there is room for, and frees the clients that have gone. */
static void serve_clients(void)
{
    for (struct client **link = &clients, *client; (client = *link);) {
        struct evbuffer *input = bufferevent_get_input(client->socket);
        size_t size;
        char *line;
        while (!stopping && !client->gone && unconfirmed < MOST_UNCONFIRMED &&
               (line = evbuffer_readln(input, &size, EVBUFFER_EOL_CRLF)))
            ingest(client, line, size);
        if (client->gone && client->unconfirmed == 0) {
            *link = client->next;
            bufferevent_free(client->socket);
            free(client);
        } else {
            link = &client->next;
        }
    }
}

static void on_input(struct bufferevent *socket, void *client)
{
    (void)socket, (void)client;
    serve_clients();
}

static void on_hangup(struct bufferevent *socket, short what, void *client)
{
    (void)socket, (void)what;
    ((struct client *)client)->gone = true;
    serve_clients();
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t socket,
                      struct sockaddr *address, int size, void *context)
{
    (void)listener, (void)address, (void)size, (void)context;
    struct client *client = calloc(1, sizeof *client);
    if (!client ||
        !(client->socket = bufferevent_socket_new(base, socket, BEV_OPT_CLOSE_ON_FREE))) {
        free(client);
        evutil_closesocket(socket);
        return;
    }
    client->next = clients;
    clients = client;
    bufferevent_setcb(client->socket, on_input, NULL, on_hangup, client);
    bufferevent_setwatermark(client->socket, EV_READ, 0, (size_t)LONGEST_LINE * MOST_UNCONFIRMED);
    bufferevent_enable(client->socket, EV_READ);
}

/* Enrich, persist and answer */

static mr_status enrich(mr_message *order, void *context)
{
    (void)context;
    const char *amount = strchr(mr_message_body(order, NULL), ' ');
    if (!amount)
        return mr_message_reject(order, "the line has no amount");
    mr_message *enriched = NULL;
    mr_status status = mr_message_copy(order, &enriched);
    if (status == MR_OK)
        status = mr_message_set_int(enriched, "tax", strtol(amount, NULL, 10) / 5);
    if (status == MR_OK)
        status = mr_send(workers, ENRICHED, enriched);
    mr_message_release(enriched);
    return status;
}

static mr_status persist(mr_message *order, void *context)
{
    (void)context;
    mr_message *entry = NULL;
    mr_status status = mr_message_copy(order, &entry);
    if (status == MR_OK)
        status = mr_message_set_persistent(entry, true);
    if (status == MR_OK)
        status = mr_send(books, LEDGER, entry);
    mr_message_release(entry);
    uncommitted = status == MR_OK ? uncommitted + 1 : 0; /* a failure rolls the batch back */
    return status;
}

static void commit(void)
{
    if (uncommitted > 0 && check(mr_commit(books)))
        written += uncommitted;
    uncommitted = 0;
}

static mr_status answer(mr_message *request, void *context)
{
    (void)context;
    char text[32];
    (void)snprintf(text, sizeof text, "%ld", written);
    mr_message *reply = NULL;
    mr_status status = mr_message_create(&reply);
    if (status == MR_OK)
        status = mr_message_set_text(reply, text);
    if (status == MR_OK)
        status = mr_send_reply(front, request, reply);
    mr_message_release(reply);
    return status;
}

/* The loop */

static void on_readable(evutil_socket_t descriptor, short what, void *session)
{
    (void)descriptor, (void)what;
    if (!check(mr_session_dispatch(session)))
        return;
    commit();
    serve_clients();
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)number, (void)what, (void)context;
    event_base_loopbreak(base);
}

static struct event *open_polled(mr_ack_mode mode, mr_session **session)
{
    int descriptor;
    if (!check(mr_session_open(connection, mode, session)) ||
        !check(mr_session_descriptor(*session, &descriptor)))
        return NULL;
    return event_new(base, descriptor, EV_READ | EV_PERSIST, on_readable, *session);
}

static bool start_stages(void)
{
    return check(mr_session_open(connection, MR_ACK_AUTO, &workers)) &&
           check(mr_session_set_threads(workers, 4)) &&
           check(mr_listen(workers, ORDERS, enrich, NULL, NULL)) &&
           check(mr_listen(books, ENRICHED, persist, NULL, NULL)) &&
           check(mr_listen(front, COUNT, answer, NULL, &questions));
}

static struct evconnlistener *open_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, on_accept, NULL, LEV_OPT_CLOSE_ON_FREE, -1, (struct sockaddr *)&address, (int)size);
    if (listener &&
        getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&address, &size) == 0)
        printf("orders on 127.0.0.1:%d\n", ntohs(address.sin_port));
    (void)fflush(stdout);
    return listener;
}

/* Whatever has been answered with "ok" reaches the ledger before this returns. */
static void finish(void)
{
    stopping = true;
    if (check(mr_consumer_pause(questions)) &&
        check(mr_connection_drain(connection, DRAIN_TIMEOUT)))
        commit();
    printf("%ld written\n", written);
}

static void run(void)
{
    struct event *events[] = {
        open_polled(MR_ACK_AUTO, &front), open_polled(MR_ACK_TRANSACTED, &books),
        evsignal_new(base, SIGTERM, on_signal, NULL), evsignal_new(base, SIGINT, on_signal, NULL)};
    const size_t count = sizeof events / sizeof(struct event *);
    for (size_t i = 0; i < count; i++)
        failed |= !events[i] || event_add(events[i], NULL) != 0;
    struct evconnlistener *listener = !failed && start_stages() ? open_port() : NULL;
    failed |= !listener;
    if (listener) {
        event_base_dispatch(base);
        evconnlistener_free(listener);
        finish();
    }
    for (size_t i = 0; i < count; i++)
        if (events[i])
            event_free(events[i]); /* before the close, which ends the sessions' descriptors */
}

/* The broker also listens on a free port, for the requests. */
static bool start_broker(const char *folder, mr_broker **broker)
{
    char uri[64];
    mr_settings *settings = NULL;
    bool started = check(mr_settings_create(&settings)) &&
                   check(mr_settings_set(settings, "data", folder)) &&
                   check(mr_settings_add_listener(settings, "stomp://127.0.0.1:0")) &&
                   check(mr_broker_start("shop", settings, broker)) &&
                   check(mr_broker_uri(*broker, 0, uri, sizeof uri));
    if (started)
        printf("broker on %s\n", uri);
    mr_settings_destroy(settings);
    return started;
}

int main(int argc, char **argv)
{
    if (argc < 2 || !(base = event_base_new())) {
        (void)fputs("usage: service URI [DATA-FOLDER]\n", stderr);
        return 2;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    mr_broker *broker = NULL;
    if ((argc < 3 || start_broker(argv[2], &broker)) && check(mr_connect(argv[1], &connection)))
        run();
    mr_connection_close(connection);
    mr_broker_stop(broker);

    event_base_loop(base, EVLOOP_NONBLOCK); /* writes the last answers */
    for (struct client *client = clients; client; client = client->next)
        client->gone = true;
    serve_clients();
    event_base_free(base);
    return failed;
}
