/* A listener that speaks a small line protocol, and a blocking client to play the other side. */
#ifndef TESTS_NET_FIXTURE_H
#define TESTS_NET_FIXTURE_H

#include <stdatomic.h>

#include "base/error.h"
#include "net/net.h"
#include "support/latch.h"
#include "support/runner.h"

/* Most tests run once for each. */
enum security {
    PLAIN,
    SECURE,
    SECURITY_COUNT
};

/*
 * What the protocol saw. It echoes each line, except these:
 *
 *   "pause"      pauses, until a wake
 *   "toil"       yields with the line unconsumed, until a wake
 *   "close"      answers "bye" and closes
 *   "login"      stops the login time-out, and is echoed
 *   "alive I P"  calls mr_stream_keep_alive(I, P); a beat is the line "beat"
 *   "block N"    is followed by N bytes, which are echoed once all are there
 *
 * It answers the end of input with "end", and a refusal with its reason. Read a field only after
 * waiting for the latch that is named beside it.
 */
struct probe {
    struct latch opened, paused, yielded, woken, drained, ended, closed;
    struct mr_stream *first;    /* opened: retained */
    atomic_size_t reads, lines; /* calls, and lines that were consumed */
    mr_status status;           /* closed: of the first stream */
    char reason[MR_ERROR_SIZE]; /* likewise */
};

extern struct probe probe;
extern const struct mr_protocol probe_protocol;

extern struct mr_net *net;
extern struct mr_acceptor *acceptor;

/* A case whose tests each have a fresh `net` of two loops. */
TCase *net_case(Suite *suite, const char *name);

struct mr_acceptor_options default_options(void);
void listen_with(enum security security, struct mr_acceptor_options options);

/* A self-signed certificate and its key, in one file that the fixture removes. */
const char *make_certificate(const char *name);

struct peer {
    int socket;
    struct ssl_st *ssl;
};

struct peer peer_connect(enum security security);
void peer_send_bytes(struct peer peer, const void *bytes, size_t size);
void peer_send(struct peer peer, const char *text);
void peer_finish(struct peer peer);
size_t peer_receive(struct peer peer, char *to, size_t size); /* short only at the end */
void peer_expect_bytes(struct peer peer, const void *bytes, size_t size);
void peer_expect(struct peer peer, const char *text);
void peer_expect_end(struct peer peer);
void peer_expect_last_words(struct peer peer, const char *part);
void peer_close(struct peer peer);

/* Returns once each loop has served a new connection, and so has seen all that came before. */
void serve_others(enum security security);

/* Letters with a long period, to be freed. */
char *make_letters(size_t size);

void add_stream_tests(Suite *suite);
void add_connection_tests(Suite *suite);
void add_upgrade_tests(Suite *suite);
void add_websocket_tests(Suite *suite);

#endif
