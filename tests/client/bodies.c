/* Large bodies pass through the process without being copied. */
#include <stdlib.h>

#include "client/fixture.h"

enum {
    SIZE = 1 << 20
};

static struct latch freed = LATCH_INIT;

static void count_free(void *buffer, void *latch)
{
    free(buffer);
    latch_open(latch);
}

static mr_message *adopting(char *buffer, size_t capacity)
{
    mr_message *message;
    memset(buffer, 'x', capacity);
    assert_ok(mr_message_create(&message));
    assert_status(mr_message_adopt_body(message, buffer, SIZE, SIZE - 1, count_free, &freed),
                  MR_EINVAL);
    assert_ok(mr_message_adopt_body(message, buffer, SIZE, capacity, count_free, &freed));
    return message;
}

static mr_status forward_changed(mr_message *message, void *session)
{
    mr_message *copy = NULL;
    mr_status status = mr_message_copy(message, &copy);
    if (status == MR_OK)
        status = mr_message_set_int(copy, "stage", 2);
    if (status == MR_OK)
        status = mr_send(session, OTHER_QUEUE, copy);
    mr_message_release(copy);
    return status;
}

static mr_message *next_of_size(mr_consumer *consumer, size_t expected)
{
    mr_message *message;
    assert_ok(mr_receive(consumer, PATIENCE, &message));
    size_t size;
    const char *body = mr_message_body(message, &size);
    ck_assert(size == expected && strspn(body, "x") == size && body[size] == '\0');
    return message;
}

static mr_message *next_from(mr_consumer *consumer)
{
    return next_of_size(consumer, SIZE);
}

START_TEST(an_adopted_buffer_crosses_two_stages_and_is_freed_once)
{
    mr_session *session = session_in(_i, MR_ACK_AUTO);
    assert_ok(mr_listen(session, QUEUE, forward_changed, session, NULL));
    char *buffer = malloc(SIZE + 1);
    mr_message *message = adopting(buffer, SIZE + 1);
    assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);

    message = next_from(consumer_on(session, OTHER_QUEUE));
    ck_assert_ptr_eq(mr_message_body(message, NULL), buffer);
    ck_assert_int_eq(latch_count(&freed), 0);
    mr_message_release(message);
    ck_assert(latch_wait(&freed));
}
END_TEST

START_TEST(a_buffer_without_room_for_the_nul_is_copied_once)
{
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    mr_message *message = adopting(malloc(SIZE), SIZE);
    ck_assert_int_eq(latch_count(&freed), 1);
    assert_ok(mr_send(session, QUEUE, message));
    mr_message *received = next_from(consumer_on(session, QUEUE));
    ck_assert_ptr_eq(mr_message_body(received, NULL), mr_message_body(message, NULL));
    assert_ok(mr_message_set_text(message, "small"));
    ck_assert_str_eq(mr_message_body(message, NULL), "small");
    mr_message_release(message);
    mr_message_release(received);
}
END_TEST

START_TEST(a_delivered_body_is_sent_on_as_it_lies)
{
    static char bytes[SIZE];
    size_t size = _i ? SIZE : 1 << 10;
    mr_session *session = session_in(STRAIGHT, MR_ACK_AUTO);
    assert_ok(mr_send_bytes(session, QUEUE, memset(bytes, 'x', SIZE), size));
    mr_message *first = next_of_size(consumer_on(session, QUEUE), size);
    const void *body = mr_message_body(first, NULL);
    assert_ok(mr_send(session, OTHER_QUEUE, first));
    mr_message_release(first);
    mr_message *second = next_of_size(consumer_on(session, OTHER_QUEUE), size);
    ck_assert_ptr_eq(mr_message_body(second, NULL), body);
    mr_message_release(second);
}
END_TEST

START_TEST(a_shared_body_is_stored_whole)
{
    use_store();
    set_queues("memoryLimit", "64KiB"); /* so that the second is read back */
    mr_session *session = session_in(ISOLATED, MR_ACK_AUTO);
    mr_message *message = adopting(malloc(SIZE + 1), SIZE + 1);
    assert_ok(mr_message_set_persistent(message, true));
    for (int i = 0; i < 2; i++)
        assert_ok(mr_send(session, QUEUE, message));
    mr_message_release(message);
    eventually(report_on(QUEUE).paged > 0);
    mr_consumer *consumer = consumer_on(session, QUEUE);
    for (int i = 0; i < 2; i++)
        mr_message_release(next_from(consumer));
}
END_TEST

void add_body_tests(Suite *suite)
{
    TCase *tcase = broker_case(suite, "bodies");
    tcase_add_loop_test(tcase, an_adopted_buffer_crosses_two_stages_and_is_freed_once, 0, MODES);
    tcase_add_test(tcase, a_buffer_without_room_for_the_nul_is_copied_once);
    tcase_add_loop_test(tcase, a_delivered_body_is_sent_on_as_it_lies, 0, 2);
    tcase_add_test(tcase, a_shared_body_is_stored_whole);
}
