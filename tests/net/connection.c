/* How streams begin and end: accepting, dialling, certificates, and stopping. */
#include <arpa/inet.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "net/fixture.h"
#include "net/tls.h"

static struct latch answered = LATCH_INIT, dial_closed = LATCH_INIT;
static mr_status dial_status;
static char dial_reason[MR_ERROR_SIZE];

static mr_status client_open(struct mr_stream *stream, void **context)
{
    (void)stream, (void)context;
    return MR_OK;
}

static struct mr_intake client_read(void *context, char *bytes, size_t size)
{
    (void)context;
    if (memchr(bytes, '\n', size))
        latch_open(&answered);
    return (struct mr_intake){.consumed = size};
}

/* The context is a group to destroy from its own thread, or NULL. */
static void client_closed(void *context, mr_status status, const char *reason)
{
    dial_status = status;
    snprintf(dial_reason, sizeof dial_reason, "%s", reason);
    mr_net_destroy(context);
    latch_open(&dial_closed);
}

static const struct mr_protocol client = {
    .open = client_open, .read = client_read, .closed = client_closed};

static struct mr_dial_options to_acceptor(void)
{
    return (struct mr_dial_options){
        .host = "localhost", .port = mr_acceptor_port(acceptor), .protocol = &client};
}

static void dial_and_greet(struct mr_dial_options options)
{
    struct mr_stream *stream;
    assert_ok(mr_net_dial(net, &options, &stream));
    mr_stream_write(stream, MR_TEXT("hello\n"));
    mr_stream_release(stream);
}

static void expect_dial_closed(mr_status status, const char *part)
{
    ck_assert(latch_wait(&dial_closed));
    ck_assert_int_eq(dial_status, status);
    ck_assert_msg(strstr(dial_reason, part), "\"%s\" lacks \"%s\"", dial_reason, part);
}

static void listen_securely(struct mr_listener_options files)
{
    struct mr_acceptor_options options = default_options();
    assert_ok(mr_tls_for_server(&files, &options.tls));
    listen_with(PLAIN, options);
    mr_tls_release(options.tls);
}

static void dial_securely(struct mr_connection_options files)
{
    struct mr_dial_options options = to_acceptor();
    files.verify_peer = files.verify_host_name = true;
    assert_ok(mr_tls_for_client(&files, &options.tls));
    dial_and_greet(options);
    mr_tls_release(options.tls);
}

START_TEST(a_port_is_busy_until_its_acceptor_closes)
{
    struct mr_acceptor_options options = default_options();
    listen_with(PLAIN, options);
    struct peer peer = peer_connect(PLAIN);
    ck_assert(latch_wait(&probe.opened));
    options.port = mr_acceptor_port(acceptor);
    struct mr_acceptor *second;
    assert_status(mr_acceptor_open(net, &options, &second), MR_EBUSY);

    mr_acceptor_close(acceptor);
    listen_with(PLAIN, options);
    serve_others(PLAIN);
    peer_send(peer, "still here\n");
    peer_expect(peer, "still here\n");
    peer_close(peer);
}
END_TEST

START_TEST(loopback_only_refuses_other_addresses)
{
    struct mr_acceptor_options options = default_options();
    options.loopback_only = true;
    listen_with(PLAIN, options);
    options.host = "0.0.0.0";
    struct mr_acceptor *open_to_all;
    assert_status(mr_acceptor_open(net, &options, &open_to_all), MR_EDENIED);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "allowAnonymous"));
}
END_TEST

START_TEST(max_connections_turns_away_only_the_excess)
{
    struct mr_acceptor_options options = default_options();
    options.max_connections = 1;
    listen_with(_i, options);
    struct peer first = peer_connect(_i);
    ck_assert(latch_wait(&probe.opened));
    struct peer excess = peer_connect(_i);
    peer_send(excess, "unheard\n");
    peer_expect_last_words(excess, "maxConnections is 1");
    peer_close(excess);

    peer_send(first, "close\n");
    peer_expect(first, "bye\n");
    ck_assert(latch_wait(&probe.closed));
    struct peer next = peer_connect(_i);
    peer_send(next, "heard\n");
    peer_expect(next, "heard\n");
    peer_close(next);
    peer_close(first);
}
END_TEST

START_TEST(the_login_timeout_covers_a_silent_handshake)
{
    struct mr_acceptor_options options = default_options();
    options.login_timeout = 20;
    listen_with(_i, options);
    struct peer peer = peer_connect(PLAIN);
    if (_i == PLAIN)
        peer_expect_last_words(peer, "loginTimeout (20 ms)");
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(a_group_is_refused_when_descriptors_run_short)
{
    int lowest_free = dup(STDIN_FILENO);
    close(lowest_free);
    struct rlimit before, scarce;
    getrlimit(RLIMIT_NOFILE, &before);
    scarce = (struct rlimit){(rlim_t)(lowest_free + _i), before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &scarce);
    struct mr_net *second;
    mr_status status = mr_net_create("second", 1, &second);
    setrlimit(RLIMIT_NOFILE, &before);
    assert_status(status, MR_EIO);
}
END_TEST

START_TEST(a_dialled_stream_sends_what_was_written_early)
{
    listen_with(PLAIN, default_options());
    struct mr_dial_options options = to_acceptor();
    options.delay = 10;
    dial_and_greet(options);
    ck_assert(latch_wait(&answered));
    mr_stream_close(probe.first);
    expect_dial_closed(MR_ECLOSED, "the other side closed");
}
END_TEST

START_TEST(a_dial_reports_a_refusal_or_a_silent_server)
{
    int server = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    ck_assert_int_eq(bind(server, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(getsockname(server, (struct sockaddr *)&address, &size), 0);
    struct mr_dial_options options = {
        .host = "127.0.0.1", .port = ntohs(address.sin_port), .protocol = &client};
    if (_i == SECURE) {
        ck_assert_int_eq(listen(server, 1), 0);
        assert_ok(mr_tls_for_client(&(struct mr_connection_options){0}, &options.tls));
        options.timeout = 20;
    }
    dial_and_greet(options);
    if (_i == SECURE)
        expect_dial_closed(MR_ETIMEDOUT, "connectTimeout (20 ms)");
    else
        expect_dial_closed(MR_EIO, "Connection refused");
    mr_tls_release(options.tls);
    close(server);
}
END_TEST

START_TEST(a_delayed_dial_can_be_closed_and_its_group_destroyed_from_inside)
{
    listen_with(PLAIN, default_options());
    struct mr_net *own;
    assert_ok(mr_net_create("own", 1, &own));
    ck_assert(!mr_net_owns_this_thread(own));
    struct mr_dial_options options = to_acceptor();
    options.delay = INT64_MAX - 1;
    options.context = own;
    struct mr_stream *stream;
    assert_ok(mr_net_dial(own, &options, &stream));
    mr_stream_close(stream);
    expect_dial_closed(MR_OK, "closed");
    mr_stream_write(stream, MR_TEXT("harmless\n"));
    mr_stream_release(stream);
    ck_assert_int_eq(latch_count(&probe.opened), 0);
}
END_TEST

START_TEST(stopping_flushes_and_does_not_wait_for_peers_to_close)
{
    listen_with(_i, default_options());
    struct peer peer = peer_connect(_i);
    ck_assert(latch_wait(&probe.opened));
    mr_stream_write(probe.first, MR_TEXT("stopping\n"));
    mr_acceptor_close(acceptor);
    mr_net_destroy(net);
    acceptor = NULL;
    net = NULL;
    ck_assert_int_eq(probe.status, MR_ECLOSED);
    peer_expect(peer, "stopping\n");
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(a_client_certificate_gives_its_name)
{
    const char *server = make_certificate("localhost"), *user = make_certificate("ann");
    listen_securely((struct mr_listener_options){.certificate = server, .client_ca = user});
    dial_securely((struct mr_connection_options){.ca = server, .certificate = _i ? user : NULL});
    ck_assert(latch_wait(&answered));
    ck_assert_pstr_eq(mr_stream_certified_name(probe.first), _i ? "ann" : NULL);
}
END_TEST

START_TEST(a_client_refuses_the_wrong_name_or_issuer)
{
    const char *server = make_certificate(_i ? "elsewhere" : "localhost");
    listen_securely((struct mr_listener_options){.certificate = server});
    dial_securely((struct mr_connection_options){.ca = _i ? server : make_certificate("other")});
    expect_dial_closed(MR_EIO, _i ? "hostname mismatch" : "self-signed certificate");
    ck_assert_int_eq(latch_count(&probe.opened), 0);
}
END_TEST

START_TEST(bad_files_are_named)
{
    struct mr_tls *tls;
    struct mr_listener_options files = {.certificate = "/nonexistent.pem"};
    assert_status(mr_tls_for_server(&files, &tls), MR_EINVAL);
    ck_assert_str_eq(mr_last_error(),
                     "cannot use tlsCertificate /nonexistent.pem: No such file or directory");
    files.certificate = make_certificate("one");
    files.key = make_certificate("another");
    assert_status(mr_tls_for_server(&files, &tls), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "tlsKey"));
    files.key = NULL;
    files.need_client_auth = true;
    assert_status(mr_tls_for_server(&files, &tls), MR_EINVAL);
    ck_assert_ptr_nonnull(strstr(mr_last_error(), "tlsClientCa"));
}
END_TEST

void add_connection_tests(Suite *suite)
{
    TCase *tests = net_case(suite, "connection");
    tcase_add_test(tests, a_port_is_busy_until_its_acceptor_closes);
    tcase_add_test(tests, loopback_only_refuses_other_addresses);
    tcase_add_loop_test(tests, max_connections_turns_away_only_the_excess, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, the_login_timeout_covers_a_silent_handshake, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, a_group_is_refused_when_descriptors_run_short, 0, 4);
    tcase_add_test(tests, a_dialled_stream_sends_what_was_written_early);
    tcase_add_loop_test(tests, a_dial_reports_a_refusal_or_a_silent_server, 0, SECURITY_COUNT);
    tcase_add_test(tests, a_delayed_dial_can_be_closed_and_its_group_destroyed_from_inside);
    tcase_add_loop_test(tests, stopping_flushes_and_does_not_wait_for_peers_to_close, 0,
                        SECURITY_COUNT);
    tcase_add_loop_test(tests, a_client_certificate_gives_its_name, 0, 2);
    tcase_add_loop_test(tests, a_client_refuses_the_wrong_name_or_issuer, 0, 2);
    tcase_add_test(tests, bad_files_are_named);
}
