/* What a protocol may rely on once its stream is open, with and without TLS. */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "net/fixture.h"

enum {
    MIB = 1024 * 1024
};

static struct peer open_first(enum security security)
{
    listen_with(security, default_options());
    struct peer peer = peer_connect(security);
    ck_assert(latch_wait(&probe.opened));
    return peer;
}

static struct mr_payload *make_payload(size_t size)
{
    char *letters = make_letters(size);
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = {letters, size}};
    struct mr_payload *payload;
    assert_ok(mr_payload_create(&draft, &payload));
    free(letters);
    return payload;
}

static bool deliver(struct mr_payload *payload)
{
    struct mr_buffer *out = mr_stream_lock(probe.first);
    mr_buffer_append(out, "<", 1);
    mr_stream_attach(probe.first, payload, mr_payload_field(payload, MR_FIELD_BODY));
    mr_buffer_append(out, ">", 1);
    return mr_stream_unlock_paced(probe.first);
}

static void expect_delivery(struct peer peer, const struct mr_payload *payload)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    peer_expect(peer, "<");
    peer_expect_bytes(peer, body.data, body.size);
    peer_expect(peer, ">");
}

START_TEST(leftovers_are_joined_to_later_reads)
{
    struct peer peer = open_first(_i);
    peer_send(peer, "one\ntw");
    peer_expect(peer, "one\n");
    peer_send(peer, "o\nthree and a long tail");
    peer_expect(peer, "two\n");
    peer_send(peer, "\n");
    peer_expect(peer, "three and a long tail\n");
    ck_assert_ptr_eq(strstr(mr_stream_address(probe.first), "127.0.0.1:"),
                     mr_stream_address(probe.first));
    peer_close(peer);
}
END_TEST

START_TEST(a_large_frame_is_offered_only_when_whole)
{
    struct peer peer = open_first(_i);
    char *block = make_letters(3 * MIB);
    peer_send(peer, "block 3145728\n");
    peer_send_bytes(peer, block, 3 * MIB);
    peer_expect_bytes(peer, block, 3 * MIB);
    ck_assert_uint_eq(probe.reads, 2);
    peer_send(peer, "next\n");
    peer_expect(peer, "next\n");
    free(block);
    peer_close(peer);
}
END_TEST

START_TEST(frames_of_any_size_survive_any_cut)
{
    struct peer peer = open_first(_i);
    char *letters = make_letters(MIB);
    unsigned seed = 1;
    for (int round = 0; round < 20; round++) {
        struct mr_buffer sent = {0}, wanted = {0};
        while (sent.size < MIB / 4) {
            size_t size = 1 + (size_t)rand_r(&seed) % ((size_t)1 << rand_r(&seed) % 19);
            mr_buffer_printf(&sent, "block %zu\n", size);
            mr_buffer_append(&sent, letters, size);
            mr_buffer_append(&wanted, letters, size);
        }
        for (size_t done = 0, size; done < sent.size; done += size) {
            size = 1 + (size_t)rand_r(&seed) % (sent.size - done);
            peer_send_bytes(peer, sent.data + done, size);
        }
        peer_expect_bytes(peer, wanted.data, wanted.size);
        mr_buffer_free(&sent);
        mr_buffer_free(&wanted);
    }
    free(letters);
    peer_close(peer);
}
END_TEST

START_TEST(a_pause_holds_back_input_and_its_end)
{
    struct peer peer = open_first(_i);
    peer_send(peer, "pause\nheld\npause\nheld again\n");
    ck_assert(latch_wait(&probe.paused));
    peer_send(peer, "unread\n");
    peer_finish(peer);
    serve_others(_i);

    mr_stream_wake(probe.first);
    peer_expect(peer, "held\n");
    ck_assert(latch_wait_for(&probe.paused, 2));
    mr_stream_write(probe.first, MR_TEXT("still paused\n"));
    peer_expect(peer, "still paused\n");

    mr_stream_wake(probe.first);
    peer_expect(peer, "held again\nunread\nend\n");
    peer_expect_end(peer);
    ck_assert(latch_wait(&probe.closed));
    ck_assert_int_eq(probe.status, MR_OK);
    peer_close(peer);
}
END_TEST

START_TEST(a_stream_that_yields_goes_on_while_others_are_served)
{
    struct peer peer = open_first(_i);
    peer_send(peer, "before\ntoil\nheld\n");
    peer_expect(peer, "before\n");
    ck_assert(latch_wait_for(&probe.yielded, 3));
    peer_send(peer, "unread\n");
    peer_finish(peer);
    serve_others(_i);

    mr_stream_wake(probe.first);
    peer_expect(peer, "toil\nheld\nunread\nend\n");
    peer_expect_end(peer);
    peer_close(peer);
}
END_TEST

START_TEST(input_outlives_a_failed_write)
{
    struct peer peer = open_first(PLAIN);
    peer_send(peer, "pause\n");
    ck_assert(latch_wait(&probe.paused));
    peer_send(peer, "one\ntwo\n");
    peer_close(peer);

    struct mr_payload *payload = make_payload(MIB);
    deliver(payload);
    while (payload->references > 1) /* until the reset makes the stream drop its outbox */
        sched_yield();
    mr_stream_wake(probe.first);
    ck_assert(latch_wait(&probe.closed));
    ck_assert_uint_eq(probe.lines, 3);
    mr_payload_release(payload);
}
END_TEST

START_TEST(a_full_outbox_says_so_and_reports_room)
{
    static const size_t sizes[] = {100, 5000, 20000};
    struct peer peer = open_first(_i % SECURITY_COUNT);
    struct mr_payload *payload = make_payload(sizes[_i / SECURITY_COUNT]);
    size_t count = 1;
    while (deliver(payload))
        count++;
    serve_others(_i % SECURITY_COUNT);

    struct mr_buffer wanted = {0};
    while (count--)
        mr_buffer_printf(&wanted, "<%s>", mr_payload_field(payload, MR_FIELD_BODY).data);
    peer_expect_bytes(peer, wanted.data, wanted.size);
    ck_assert(latch_wait(&probe.drained));
    mr_buffer_free(&wanted);
    mr_payload_release(payload);
    peer_close(peer);
}
END_TEST

START_TEST(a_large_body_is_held_by_reference_until_written)
{
    struct peer peer = open_first(_i);
    struct mr_payload *payload = make_payload(16 * MIB);
    ck_assert(!deliver(payload));
    ck_assert_uint_eq(payload->references, 2);
    peer_send(peer, "reads go on\n");
    expect_delivery(peer, payload);
    peer_expect(peer, "reads go on\n");
    serve_others(_i); /* the loop lets go of the body only after its write has returned */
    ck_assert_uint_eq(payload->references, 1);
    mr_payload_release(payload);
    peer_close(peer);
}
END_TEST

enum {
    WRITERS = 3,
    WRITES = 20000
};

static void *write_numbers(void *argument)
{
    for (int i = 0; i < WRITES; i++) {
        char frame[] = {*(char *)argument, (char)i};
        mr_stream_write(probe.first, (struct mr_text){frame, sizeof frame});
    }
    return NULL;
}

START_TEST(frames_from_many_threads_stay_whole_and_in_order)
{
    struct peer peer = open_first(_i);
    static char names[WRITERS] = {0, 1, 2}, got[WRITERS * WRITES * 2];
    pthread_t threads[WRITERS];
    for (int i = 0; i < WRITERS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, write_numbers, &names[i]), 0);
    ck_assert_uint_eq(peer_receive(peer, got, sizeof got), sizeof got);

    int next[WRITERS] = {0};
    size_t at = 0;
    while (at < sizeof got && (unsigned char)got[at] < WRITERS &&
           got[at + 1] == (char)next[(unsigned char)got[at]]++)
        at += 2;
    ck_assert_uint_eq(at, sizeof got);
    for (int i = 0; i < WRITERS; i++)
        pthread_join(threads[i], NULL);
    peer_close(peer);
}
END_TEST

START_TEST(a_peer_that_never_reads_is_no_longer_read)
{
    enum {
        LINE = 1024,
        FAR_PAST_ALL_BUFFERS = 128 * MIB,
        STALLED = 200
    };
    struct peer peer = open_first(PLAIN);
    char *line = make_letters(LINE);
    line[LINE - 1] = '\n';
    size_t sent = 0;
    struct pollfd writable = {.fd = peer.socket, .events = POLLOUT};
    while (sent < FAR_PAST_ALL_BUFFERS) {
        ssize_t count = send(peer.socket, line + sent % LINE, LINE - sent % LINE, MSG_DONTWAIT);
        if (count > 0)
            sent += (size_t)count;
        else if (poll(&writable, 1, STALLED) == 0)
            break;
    }
    ck_assert_uint_lt(sent, FAR_PAST_ALL_BUFFERS);
    serve_others(PLAIN);

    size_t echoed = sent - sent % LINE;
    char *all = malloc(echoed + 1);
    ck_assert_uint_eq(peer_receive(peer, all, echoed), echoed);
    free(all);
    free(line);
    peer_close(peer);
}
END_TEST

START_TEST(last_words_survive_a_peer_that_keeps_sending)
{
    struct peer peer = open_first(_i);
    struct mr_payload *payload = make_payload(8 * MIB);
    deliver(payload);
    peer_send(peer, "close\n");
    ck_assert(latch_wait(&probe.closed));
    mr_stream_write(probe.first, MR_TEXT("too late\n"));
    ck_assert(!deliver(payload));

    peer_send_bytes(peer, mr_payload_field(payload, MR_FIELD_BODY).data, 8 * MIB);
    expect_delivery(peer, payload);
    peer_expect(peer, "bye\n");
    peer_expect_end(peer);
    mr_payload_release(payload);
    peer_close(peer);
}
END_TEST

START_TEST(an_abort_drops_the_outbox)
{
    struct peer peer = open_first(_i);
    struct mr_payload *payload = make_payload(16 * MIB);
    deliver(payload);
    mr_stream_abort(probe.first);
    ck_assert(latch_wait(&probe.closed));
    ck_assert_uint_eq(payload->references, 1);
    mr_payload_release(payload);
    peer_close(peer);
}
END_TEST

START_TEST(an_idle_stream_beats)
{
    struct peer peer = open_first(PLAIN);
    peer_send(peer, "alive 10 0\n");
    peer_expect(peer, "beat\nbeat\nbeat\n");
    peer_close(peer);
}
END_TEST

START_TEST(silence_counts_only_while_reads_are_not_paused)
{
    struct peer peer = open_first(PLAIN);
    peer_send(peer, "alive 20 10\npause\n");
    peer_expect(peer, "beat\nbeat\nbeat\n");
    ck_assert_int_eq(latch_count(&probe.closed), 0);
    mr_stream_wake(probe.first);
    peer_expect_last_words(peer, "no heart-beat or other input came for 10 ms");
    ck_assert(latch_wait(&probe.closed));
    ck_assert_int_eq(probe.status, MR_ETIMEDOUT);
    peer_close(peer);
}
END_TEST

void add_stream_tests(Suite *suite)
{
    TCase *tests = net_case(suite, "stream");
    tcase_add_loop_test(tests, leftovers_are_joined_to_later_reads, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, a_large_frame_is_offered_only_when_whole, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, frames_of_any_size_survive_any_cut, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, a_pause_holds_back_input_and_its_end, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, a_stream_that_yields_goes_on_while_others_are_served, 0,
                        SECURITY_COUNT);
    tcase_add_test(tests, input_outlives_a_failed_write);
    tcase_add_loop_test(tests, a_full_outbox_says_so_and_reports_room, 0, 3 * SECURITY_COUNT);
    tcase_add_loop_test(tests, a_large_body_is_held_by_reference_until_written, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, frames_from_many_threads_stay_whole_and_in_order, 0, SECURITY_COUNT);
    tcase_add_test(tests, a_peer_that_never_reads_is_no_longer_read);
    tcase_add_loop_test(tests, last_words_survive_a_peer_that_keeps_sending, 0, SECURITY_COUNT);
    tcase_add_loop_test(tests, an_abort_drops_the_outbox, 0, SECURITY_COUNT);
    tcase_add_test(tests, an_idle_stream_beats);
    tcase_add_test(tests, silence_counts_only_while_reads_are_not_paused);
}
