/* WebSocket framing, byte by byte. A mask of zeros leaves the payloads readable here. */
#include <stdlib.h>

#include "net/fixture.h"

#define REQUEST                                                                                    \
    "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"                   \
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
#define MASK "\0\0\0\0"

#define send_literal(peer, bytes)   peer_send_bytes(peer, bytes, sizeof(bytes) - 1)
#define expect_literal(peer, bytes) peer_expect_bytes(peer, bytes, sizeof(bytes) - 1)

static struct peer connect_to_websocket(enum security security)
{
    struct mr_acceptor_options options = default_options();
    options.websocket = true;
    listen_with(security, options);
    return peer_connect(security);
}

static void expect_upgrade(struct peer peer)
{
    char answer[MR_ERROR_SIZE] = "";
    peer_expect(peer, "HTTP/1.1 101 ");
    for (size_t size = 0; !strstr(answer, "\r\n\r\n"); size++)
        ck_assert_uint_eq(peer_receive(peer, answer + size, 1), 1);
    ck_assert(latch_wait(&probe.opened));
}

static struct peer open_websocket(enum security security)
{
    struct peer peer = connect_to_websocket(security);
    peer_send(peer, REQUEST "\r\n");
    expect_upgrade(peer);
    return peer;
}

START_TEST(payloads_are_one_stream_and_each_frame_one_message)
{
    struct peer peer = connect_to_websocket(_i);
    send_literal(peer, REQUEST "\r\n\x81\x86" MASK "one\ntw");
    expect_upgrade(peer);
    expect_literal(peer, "\x81\x04one\n");
    send_literal(peer, "\x02\x82" MASK "o\n\x89\x82" MASK "hi\x80");
    expect_literal(peer, "\x8a\x02hi\x81\x04two\n");
    send_literal(peer, "\x84" MASK "\xff\nx\n");
    expect_literal(peer, "\x82\x02\xff\n\x81\x02x\n");
    peer_close(peer);
}
END_TEST

START_TEST(lengths_take_as_few_bytes_as_they_can)
{
    static const struct {
        size_t size, header_size;
        const char *header;
    } lengths[] = {{125, 2, "\x81\x7d"},
                   {126, 4, "\x81\x7e\0\x7e"},
                   {65535, 4, "\x81\x7e\xff\xff"},
                   {65536, 10, "\x81\x7f\0\0\0\0\0\1\0\0"}};
    struct peer peer = open_websocket(PLAIN);
    char *letters = make_letters(lengths[_i].size);
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = {letters, lengths[_i].size}};
    struct mr_payload *payload;
    assert_ok(mr_payload_create(&draft, &payload));

    mr_stream_lock(probe.first);
    for (int i = 0; i < 2; i++) {
        mr_stream_attach(probe.first, payload, mr_payload_field(payload, MR_FIELD_BODY));
        mr_stream_end_frame(probe.first);
    }
    mr_stream_unlock_paced(probe.first);
    mr_payload_release(payload);
    for (int i = 0; i < 2; i++) {
        peer_expect_bytes(peer, lengths[_i].header, lengths[_i].header_size);
        peer_expect_bytes(peer, letters, lengths[_i].size);
    }
    free(letters);
    peer_close(peer);
}
END_TEST

START_TEST(a_close_is_answered_after_the_last_frames)
{
    struct peer peer = open_websocket(_i);
    send_literal(peer, "\x81\x82" MASK "x\n\x88\x82" MASK "\x03\xe9");
    expect_literal(peer, "\x81\x02x\n\x81\x04"
                         "end\n\x88\x02\x03\xe9");
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(the_protocol_closes_with_a_normal_closure)
{
    struct peer peer = open_websocket(PLAIN);
    send_literal(peer, "\x81\x86" MASK "close\n");
    expect_literal(peer, "\x81\x04"
                         "bye\n\x88\x02\x03\xe8");
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(broken_framing_closes_with_its_code)
{
    static const struct {
        struct mr_text frame;
        const char *close;
    } cases[] = {{{"\x81\x02x\n", 4}, "\x88\x02\x03\xea"},
                 {{"\x80\x82" MASK "x\n", 8}, "\x88\x02\x03\xea"},
                 {{"\x81\x82" MASK "\xff\n", 8}, "\x88\x02\x03\xef"}};
    struct peer peer = open_websocket(PLAIN);
    peer_send_bytes(peer, cases[_i].frame.data, cases[_i].frame.size);
    expect_literal(peer, "\x81\x04"
                         "end\n");
    peer_expect(peer, cases[_i].close);
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(a_refused_upgrade_never_reaches_the_protocol)
{
    struct peer peer = connect_to_websocket(_i);
    peer_send(peer, REQUEST "Origin: https://elsewhere.example\r\n\r\n");
    peer_expect_last_words(peer, "not in allowedOrigins\n");
    ck_assert_int_eq(latch_count(&probe.opened), 0);
    peer_close(peer);
}
END_TEST

void add_websocket_tests(Suite *suite)
{
    TCase *tests = net_case(suite, "websocket");
    tcase_add_loop_test(tests, payloads_are_one_stream_and_each_frame_one_message, 0,
                        SECURITY_COUNT);
    tcase_add_loop_test(tests, lengths_take_as_few_bytes_as_they_can, 0, 4);
    tcase_add_loop_test(tests, a_close_is_answered_after_the_last_frames, 0, SECURITY_COUNT);
    tcase_add_test(tests, the_protocol_closes_with_a_normal_closure);
    tcase_add_loop_test(tests, broken_framing_closes_with_its_code, 0, 3);
    tcase_add_loop_test(tests, a_refused_upgrade_never_reaches_the_protocol, 0, SECURITY_COUNT);
}
