/*
 * A fixed group of event loops, with the listeners and outgoing connections that give it streams.
 * A broker has one group. A client's connection has its own, of one loop, so that a listener which
 * runs there delays no other connection. Every call is thread-safe.
 */
#ifndef MR_NET_NET_H
#define MR_NET_NET_H

#include "net/stream.h"
#include "net/upgrade.h"
#include "settings/settings.h"

struct mr_net;
struct mr_acceptor;
struct mr_tls;

/* Starts the threads, which are called NAME-1, NAME-2 and so on. */
mr_status mr_net_create(const char *name, size_t threads, struct mr_net **out);

/*
 * Closes every stream, gives outboxes a moment to empty, and joins the threads. Close the acceptors
 * first. On one of the group's own threads it returns at once, and all that follows. Takes NULL.
 */
void mr_net_destroy(struct mr_net *net);

bool mr_net_owns_this_thread(const struct mr_net *net);

/* Accounts for the memory of accepted streams. Each call gets the acceptor's service. */
struct mr_net_account {
    mr_status (*resize_frame)(void *service, size_t from, size_t to);
    bool (*fits)(void *service, size_t size, size_t held); /* false: it may not even overdraw */
    bool (*has_room)(void *service, size_t size);          /* for a frame of that size to grow */
    bool (*may_overdraw)(void *service,
                         bool is_relayed); /* whether one frame may grow without room */
    bool (*is_crowded)(void *service);     /* by input that paused streams have read ahead */
    bool (*may_pass)(void *service, struct mr_text destination); /* the frames of such a crowd */
    void (*resize_connection)(void *service, size_t from, size_t to); /* once it has logged in */
    void (*resize_buffers)(void *service, size_t from, size_t to);
    bool (*may_keep_buffers)(void *service);                             /* that are empty */
    mr_status (*check_stuck)(void *service, size_t size, bool by_peers); /* fails: close one */
    /*
     * For payloads that are held: see attached.c. Checking a part that has stalled fails likewise.
     */
    void (*let_go)(void *service, struct mr_payload *payload);
    size_t (*own_part)(const struct mr_payload *payload);
    void (*resize_stalled)(void *service, size_t from, size_t to);
    mr_status (*check_stalled)(void *service);
    /* These are called on any thread, under an outbox's lock. */
    void (*hold)(void *service, struct mr_payload *payload);
    void (*resize_unseen)(void *service, size_t from, size_t to); /* growth of its buffers */
    void (*resize_outbox)(void *service, size_t from, size_t to);
    size_t (*outbox_room)(void *service, size_t counted); /* the most that it may hold now */
};

/*
 * Everything is copied or retained, except the protocols, their options, `service` and `account`.
 */
struct mr_acceptor_options {
    const char *host; /* a name or an address */
    int port;         /* 0: any free one */
    const struct mr_protocol *protocol;
    void *service;                /* for `open`; must outlive the acceptor */
    const void *protocol_options; /* likewise; see mr_stream_protocol_options */
    struct mr_tls *tls;           /* or NULL */
    bool websocket;               /* MR_EUNSUPPORTED in a build without wslay */
    const char *allowed_origins;  /* a list, or NULL */
    bool loopback_only;           /* any other address fails with MR_EDENIED, before it is bound */
    bool ipv6_only;               /* [::] leaves IPv4 clients to another listener */
    int64_t max_connections;      /* of the whole group */
    int64_t login_timeout;        /* from the accept, so handshakes count; 0: none */
    const struct mr_subprotocol *subprotocols; /* that a WebSocket client may ask for instead */
    const struct mr_net_account *account;      /* or NULL */
};

/* Binds and starts accepting. MR_EBUSY if the port is in use. */
mr_status mr_acceptor_open(struct mr_net *net, const struct mr_acceptor_options *options,
                           struct mr_acceptor **out);

int mr_acceptor_port(const struct mr_acceptor *acceptor);

/* Replaces the certificates for new connections only. `tls` is NULL only if it always was. */
void mr_acceptor_set_tls(struct mr_acceptor *acceptor, struct mr_tls *tls);

/* Frees the port. No `open` runs once it returns, and open streams go on. Takes NULL. */
void mr_acceptor_close(struct mr_acceptor *acceptor);

/* Everything is copied or retained, except `protocol` and `context`. */
struct mr_dial_options {
    const char *host;
    int port;
    const struct mr_protocol *protocol;
    void *context;
    struct mr_tls *tls; /* or NULL */
    int64_t delay;      /* before the attempt starts: a reconnect's back-off */
    int64_t timeout;    /* for connecting and the TLS handshake; 0: none */
};

/*
 * Never waits: the loop looks the name up and tries each address. After MR_OK exactly one `closed`
 * comes, with no `open` before it if the attempt failed. *out is set before either, and is the
 * caller's to release. It may be written to or closed at once.
 */
mr_status mr_net_dial(struct mr_net *net, const struct mr_dial_options *options,
                      struct mr_stream **out);

#endif
