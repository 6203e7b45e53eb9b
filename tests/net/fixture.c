/* The protocol's calls only record; the test's own thread asserts. */
#include "net/fixture.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/tls.h"

enum {
    LOOPS = 2,
    MAX_CERTIFICATES = 4
};

struct probe probe = {.opened = LATCH_INIT,
                      .paused = LATCH_INIT,
                      .yielded = LATCH_INIT,
                      .woken = LATCH_INIT,
                      .drained = LATCH_INIT,
                      .ended = LATCH_INIT,
                      .closed = LATCH_INIT};
struct mr_net *net;
struct mr_acceptor *acceptor;

static _Atomic(struct mr_stream *) first_stream;
static char certificates[MAX_CERTIFICATES][sizeof "/tmp/millrace-XXXXXX"];
static size_t certificate_count;

static mr_status on_open(struct mr_stream *stream, void **context)
{
    struct mr_stream *none = NULL;
    if (atomic_compare_exchange_strong(&first_stream, &none, stream))
        probe.first = mr_stream_retain(stream);
    *context = stream;
    latch_open(&probe.opened);
    return MR_OK;
}

/* False if no further line is to be read. */
static bool obey(struct mr_stream *stream, struct mr_text line)
{
    if (mr_text_equal(line, MR_TEXT("pause\n"))) {
        mr_stream_pause(stream);
        latch_open(&probe.paused);
        return false;
    }
    if (mr_text_equal(line, MR_TEXT("close\n"))) {
        mr_stream_write(stream, MR_TEXT("bye\n"));
        mr_stream_close(stream);
        return false;
    }
    if (mr_text_starts(line, MR_TEXT("alive "))) {
        char *rest;
        long interval = strtol(line.data + strlen("alive "), &rest, 10);
        mr_stream_keep_alive(stream, interval, strtol(rest, NULL, 10));
        return true;
    }
    if (mr_text_equal(line, MR_TEXT("login\n")))
        mr_stream_logged_in(stream);
    mr_stream_write(stream, line);
    return true;
}

static struct mr_intake on_read(void *stream, char *bytes, size_t size)
{
    probe.reads++;
    size_t used = 0;
    for (bool more = true; more;) {
        char *start = bytes + used, *end = memchr(start, '\n', size - used);
        if (!end)
            break;
        struct mr_text line = {start, (size_t)(end - start) + 1};
        if (mr_text_equal(line, MR_TEXT("toil\n")) && latch_count(&probe.woken) == 0) {
            mr_stream_yield_in_frame(stream);
            latch_open(&probe.yielded);
            break;
        }
        if (mr_text_starts(line, MR_TEXT("block "))) {
            size_t block = strtoul(start + strlen("block "), NULL, 10);
            if (size - used < line.size + block)
                return (struct mr_intake){used, .needed = line.size + block};
            mr_stream_write(stream, (struct mr_text){end + 1, block});
            used += block;
        } else {
            more = obey(stream, line);
        }
        used += line.size;
        probe.lines++;
    }
    return (struct mr_intake){.consumed = used};
}

static void on_end(void *stream)
{
    mr_stream_write(stream, MR_TEXT("end\n"));
    mr_stream_close(stream);
    latch_open(&probe.ended);
}

static void on_wake(void *stream)
{
    mr_stream_resume(stream);
    latch_open(&probe.woken);
}

static void on_drained(void *stream)
{
    (void)stream;
    latch_open(&probe.drained);
}

static void on_beat(void *stream)
{
    mr_stream_write(stream, MR_TEXT("beat\n"));
}

static void on_refuse(void *stream, mr_status status, const char *reason)
{
    (void)status;
    mr_stream_write(stream, mr_text_of(reason));
}

/* A dialled stream that never opened still has the dial's context, which is NULL. */
static void on_closed(void *stream, mr_status status, const char *reason)
{
    if (!stream || stream == first_stream) {
        probe.status = status;
        snprintf(probe.reason, sizeof probe.reason, "%s", reason);
        latch_open(&probe.closed);
    }
}

const struct mr_protocol probe_protocol = {.open = on_open,
                                           .read = on_read,
                                           .end = on_end,
                                           .wake = on_wake,
                                           .drained = on_drained,
                                           .beat = on_beat,
                                           .refuse = on_refuse,
                                           .closed = on_closed};

static void set_up(void)
{
    assert_ok(mr_net_create("test", LOOPS, &net));
}

static void tear_down(void)
{
    mr_acceptor_close(acceptor);
    mr_net_destroy(net);
    if (probe.first)
        mr_stream_release(probe.first);
    while (certificate_count)
        unlink(certificates[--certificate_count]);
}

TCase *net_case(Suite *suite, const char *name)
{
    TCase *tests = test_case(suite, name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    return tests;
}

const char *make_certificate(const char *name)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_NAME *subject = X509_get_subject_name(certificate);
    X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_UTF8, (const void *)name, -1, -1, 0);
    X509_set_issuer_name(certificate, subject);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    ck_assert(X509_sign(certificate, key, EVP_sha256()));

    ck_assert_uint_lt(certificate_count, MAX_CERTIFICATES);
    char *path =
        memcpy(certificates[certificate_count++], "/tmp/millrace-XXXXXX", sizeof *certificates);
    FILE *file = fdopen(mkstemp(path), "w");
    ck_assert(PEM_write_X509(file, certificate));
    ck_assert(PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    fclose(file);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return path;
}

struct mr_acceptor_options default_options(void)
{
    return (struct mr_acceptor_options){
        .host = "127.0.0.1", .protocol = &probe_protocol, .max_connections = 100};
}

void listen_with(enum security security, struct mr_acceptor_options options)
{
    if (security == SECURE) {
        struct mr_listener_options files = {.certificate = make_certificate("localhost")};
        assert_ok(mr_tls_for_server(&files, &options.tls));
    }
    assert_ok(mr_acceptor_open(net, &options, &acceptor));
    if (security == SECURE)
        mr_tls_release(options.tls);
}

struct peer peer_connect(enum security security)
{
    struct peer peer = {.socket = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)mr_acceptor_port(acceptor)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int on = 1;
    setsockopt(peer.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ck_assert_int_eq(connect(peer.socket, (struct sockaddr *)&address, sizeof address), 0);
    if (security == SECURE) {
        SSL_CTX *context = SSL_CTX_new(TLS_client_method());
        peer.ssl = SSL_new(context);
        SSL_CTX_free(context);
        SSL_set_fd(peer.ssl, peer.socket);
        ck_assert_int_eq(SSL_connect(peer.ssl), 1);
    }
    return peer;
}

void peer_send_bytes(struct peer peer, const void *bytes, size_t size)
{
    ssize_t sent = peer.ssl ? SSL_write(peer.ssl, bytes, (int)size)
                            : send(peer.socket, bytes, size, MSG_NOSIGNAL);
    ck_assert_int_eq(sent, size);
}

void peer_send(struct peer peer, const char *text)
{
    peer_send_bytes(peer, text, strlen(text));
}

void peer_finish(struct peer peer)
{
    ck_assert_int_eq(shutdown(peer.socket, SHUT_WR), 0);
}

size_t peer_receive(struct peer peer, char *to, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count = peer.ssl ? SSL_read(peer.ssl, to + done, (int)(size - done))
                                 : recv(peer.socket, to + done, size - done, 0);
        ck_assert_msg(count >= 0, "the connection was reset");
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return done;
}

void peer_expect_bytes(struct peer peer, const void *bytes, size_t size)
{
    char *got = malloc(size + 1);
    ck_assert_uint_eq(peer_receive(peer, got, size), size);
    ck_assert_msg(memcmp(got, bytes, size) == 0, "other bytes came: %.*s",
                  MR_TEXT_ARGS(((struct mr_text){got, size})));
    free(got);
}

void peer_expect(struct peer peer, const char *text)
{
    peer_expect_bytes(peer, text, strlen(text));
}

void peer_expect_end(struct peer peer)
{
    char byte;
    ck_assert_uint_eq(peer_receive(peer, &byte, 1), 0);
}

void peer_expect_last_words(struct peer peer, const char *part)
{
    char words[2 * MR_ERROR_SIZE];
    words[peer_receive(peer, words, sizeof words - 1)] = '\0';
    ck_assert_msg(strstr(words, part), "\"%s\" lacks \"%s\"", words, part);
}

void peer_close(struct peer peer)
{
    SSL_free(peer.ssl);
    close(peer.socket);
}

void serve_others(enum security security)
{
    for (int i = 0; i < LOOPS; i++) {
        struct peer other = peer_connect(security);
        peer_send(other, "other\n");
        peer_expect(other, "other\n");
        peer_close(other);
    }
}

char *make_letters(size_t size)
{
    char *letters = malloc(size);
    ck_assert_ptr_nonnull(letters);
    for (size_t i = 0; i < size; i++)
        letters[i] = (char)('a' + (i + i / 251) % 26);
    return letters;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("net");
    add_stream_tests(suite);
    add_connection_tests(suite);
    add_upgrade_tests(suite);
#ifdef HAVE_WSLAY
    add_websocket_tests(suite);
#endif
    return suite;
}
