/* The codec, against frames that ActiveMQ 5.17.2's own marshaller wrote. */
#include "openwire/codec/codec.h"

#include <stdlib.h>

#include "topics.h"

struct sample {
    int version;
    const char *hex;
};

static const struct sample texts[] = {
    {9, "1c0000000501017b01000449443a63000000000000000300000000000000020164010001710000016e017b01"
        "000449443a630000000000000003000000000000000200000000000000040000000000000000000000000000"
        "0100016b0100000000000007d007016701000649443a633a3100000000000003e800010000000d0000000961"
        "c080eda0bdedb880010000000a0000000100016e04fffe000000000000000000000000000000000000000000"
        "000000000000000000000000000000"},
    {12, "1c0000000501017b01000449443a63000000000000000300000000000000020164010001710000016e00017b"
         "01000449443a6300000000000000030000000000000002000000000000000400000000000000000000000000"
         "000100016b0100000000000007d007016701000649443a633a3100000000000003e800010000000d00000009"
         "61c080eda0bdedb880010000000a0000000100016e04fffe0000000000000000000000000000000000000000"
         "0000000000000000000000000000000000"}};

static const struct sample consumers[] = {
    {9, "050000000000017a01000449443a630000000000000002000000000000000300016501000174000000640000"
        "0000000100036e3d3101000373756200010000000000000000"},
    {12, "050000000000017a01000449443a630000000000000002000000000000000300016501000174000000640000"
         "0000000100036e3d310001000373756200010000000000000000"}};

static struct mr_buffer frame, strings, encoded;
static union mr_ow_command command;

static void free_buffers(void)
{
    mr_buffer_free(&frame);
    mr_buffer_free(&strings);
    mr_buffer_free(&encoded);
}

static mr_status decode(int version, const char *hex)
{
    frame.size = 0;
    for (; *hex; hex += 2) {
        char byte = (char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16);
        mr_buffer_append(&frame, &byte, 1);
    }
    return mr_ow_decode(mr_buffer_text(&frame), version, &strings, &command);
}

static void assert_encodes_as_it_came(int version)
{
    mr_ow_encode(&command.head, version, &encoded, NULL);
    assert_text(mr_text_after(mr_buffer_text(&encoded), MR_OW_PREFIX_SIZE), mr_buffer_text(&frame));
    ck_assert_mem_eq(encoded.data, ((char[]){0, 0, 0, (char)frame.size}), MR_OW_PREFIX_SIZE);
}

START_TEST(text_message_is_read_and_written_as_java_does)
{
    assert_ok(decode(texts[_i].version, texts[_i].hex));
    const struct mr_ow_message *message = &command.message;
    ck_assert(message->head.type == MR_OW_TEXT_MESSAGE && message->head.response_required);
    ck_assert_int_eq(message->head.id, 5);
    assert_text(message->id.producer.name, MR_TEXT("ID:c"));
    ck_assert(message->id.producer.session == 2 && message->id.producer.value == 3);
    ck_assert_int_eq(message->id.sequence, 4);
    assert_text(message->destination.name, MR_TEXT("q"));
    ck_assert_int_eq(message->reply_to.type, MR_OW_TEMP_TOPIC);
    assert_text(message->correlation_id, MR_TEXT("k"));
    ck_assert(message->persistent && message->priority == 7);
    ck_assert(message->timestamp == 1000 && message->expiration == 2000);
    assert_text(message->content.bytes, MR_TEXT("\0\0\0\x09"
                                                "a\xC0\x80" MODIFIED_GRIN));
    ck_assert(!message->transaction.type && !message->jms_type.data);
    assert_encodes_as_it_came(texts[_i].version);
}
END_TEST

START_TEST(consumer_is_read_and_written_as_java_does)
{
    assert_ok(decode(consumers[_i].version, consumers[_i].hex));
    const struct mr_ow_consumer_info *info = &command.consumer_info;
    ck_assert(info->consumer.session == 2 && info->consumer.value == 3);
    ck_assert_int_eq(info->destination.type, MR_OW_TOPIC);
    ck_assert_int_eq(info->prefetch, 100);
    assert_text(info->selector, MR_TEXT("n=1"));
    assert_text(info->subscription_name, MR_TEXT("sub"));
    ck_assert(info->exclusive && !info->no_local && !info->browser);
    assert_encodes_as_it_came(consumers[_i].version);
}
END_TEST

START_TEST(frame_of_the_wrong_size_is_refused)
{
    assert_ok(decode(12, texts[1].hex));
    size_t right = frame.size;
    mr_buffer_append(&frame, "", 1);
    for (size_t size = 1; size <= frame.size; size++)
        assert_status(mr_ow_decode((struct mr_text){frame.data, size}, 12, &strings, &command),
                      size == right ? MR_OK : MR_EPROTOCOL);
}
END_TEST

START_TEST(unknown_and_misplaced_types_are_refused)
{
    assert_status(decode(12, "ff"), MR_EPROTOCOL);
    assert_status(decode(12, "6400"), MR_EPROTOCOL);             /* a queue, which is no command */
    assert_status(decode(12, "0c0000000000010c"), MR_EPROTOCOL); /* RemoveInfo inside itself */
    assert_status(decode(12, "014e6f744d616769630000000c00"), MR_EPROTOCOL);
}
END_TEST

START_TEST(refusal_leaves_the_head_to_answer)
{
    assert_status(decode(12, "0500000009010000000000000000000000000000000000000000015b"),
                  MR_EUNSUPPORTED);
    assert_mentions(mr_text_of(mr_last_error()), "networks of brokers");
    ck_assert(command.head.id == 9 && command.head.response_required);
}
END_TEST

START_TEST(body_can_be_left_out_for_the_caller_to_insert)
{
    struct mr_ow_message message = {.head.type = MR_OW_TEXT_MESSAGE,
                                    .content = {MR_TEXT("body"), .counted = true}};
    size_t body_at;
    mr_ow_encode(&message.head, 12, &encoded, &body_at);
    mr_buffer_append(&strings, encoded.data, body_at);
    mr_buffer_append(&strings, "body", 4);
    mr_buffer_append(&strings, encoded.data + body_at, encoded.size - body_at);
    mr_ow_encode(&message.head, 12, &frame, NULL);
    assert_text(mr_buffer_text(&strings), mr_buffer_text(&frame));
}
END_TEST

void add_codec_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "codec");
    tcase_add_checked_fixture(tests, NULL, free_buffers);
    tcase_add_loop_test(tests, text_message_is_read_and_written_as_java_does, 0, 2);
    tcase_add_loop_test(tests, consumer_is_read_and_written_as_java_does, 0, 2);
    tcase_add_test(tests, frame_of_the_wrong_size_is_refused);
    tcase_add_test(tests, unknown_and_misplaced_types_are_refused);
    tcase_add_test(tests, refusal_leaves_the_head_to_answer);
    tcase_add_test(tests, body_can_be_left_out_for_the_caller_to_insert);
}
