/* JMS messages to payloads and back. */
#include "openwire/codec/convert.h"

#include <stdlib.h>
#include <zlib.h>

#include "message/java_data.h"
#include "message/map_body.h"
#include "message/property.h"
#include "openwire/codec/names.h"
#include "topics.h"

enum {
    BODY_LIMIT = 100000
};

static struct mr_ow_scratch scratch;
static struct mr_buffer bytes, converted;
static struct mr_payload *payload;
static struct mr_ow_message sent, received;
static enum mr_ow_client consumer;

static void set_up(void)
{
    consumer = MR_OW_OTHER_CLIENT;
    sent = (struct mr_ow_message){.head.type = MR_OW_TEXT_MESSAGE,
                                  .destination = {MR_OW_QUEUE, MR_TEXT("q")},
                                  .id = {MR_OW_MESSAGE_ID,
                                         .producer = {MR_OW_PRODUCER_ID, MR_TEXT("ID:c"), 2, 3},
                                         .sequence = 4}};
}

static void tear_down(void)
{
    mr_payload_release(payload);
    payload = NULL;
    mr_ow_scratch_trim(&scratch, 0);
    mr_buffer_free(&bytes);
    mr_buffer_free(&converted);
}

/* Leaves the content as it goes on the wire. */
static void export(void)
{
    struct mr_delivery delivery = {.payload = payload, .count = 1};
    assert_ok(mr_ow_message_export(&delivery, consumer, &scratch, &received, NULL));
    struct mr_ow_content *content = &received.content;
    if (content->growth == 0)
        return;
    converted.size = 0;
    mr_java_write_text(&converted, content->bytes);
    ck_assert_uint_eq(converted.size, content->bytes.size + content->growth);
    content->bytes = mr_buffer_text(&converted);
}

/* Imports `sent` as `payload`, and exports that as `received`. */
static mr_status pass(void)
{
    mr_payload_release(payload);
    payload = NULL;
    struct mr_ow_limits limits = {.max_body_size = BODY_LIMIT, .max_properties = 20};
    mr_status status = mr_ow_message_import(&sent, &limits, &scratch, &payload);
    if (status == MR_OK)
        export();
    return status;
}

START_TEST(text_is_utf8_inside_the_broker)
{
    sent.content.bytes = MR_TEXT("\0\0\0\x08\xC0\x80" MODIFIED_GRIN);
    assert_ok(pass());
    assert_text(mr_payload_field(payload, MR_FIELD_BODY), MR_TEXT("\0" GRIN));
    assert_text(received.content.bytes, MR_TEXT("\xC0\x80" MODIFIED_GRIN));
    ck_assert(received.content.counted);
}
END_TEST

/* Loops over where in a pair of surrogates the slices are cut. */
START_TEST(huge_text_is_converted_whole)
{
    size_t size = (size_t)_i + (size_t)MR_HUGE_SIZE / 4 * 6;
    mr_java_write(&bytes, size, 4);
    mr_buffer_append(&bytes, "aaaaa", (size_t)_i);
    mr_buffer_append(&converted, "aaaaa", (size_t)_i);
    while (bytes.size < 4 + size) {
        mr_buffer_append(&bytes, MODIFIED_GRIN, 6);
        mr_buffer_append(&converted, GRIN, 4);
    }
    sent.content.bytes = mr_buffer_text(&bytes);
    assert_ok(mr_ow_message_import(&sent, &(struct mr_ow_limits){0}, &scratch, &payload));
    ck_assert(mr_text_equal(mr_payload_field(payload, MR_FIELD_BODY), mr_buffer_text(&converted)));
    export();
    ck_assert_uint_eq(received.content.bytes.size, size);
}
END_TEST

START_TEST(one_late_character_keeps_huge_text_verbatim)
{
    mr_java_write(&bytes, 6 + MR_HUGE_SIZE + 4, 4);
    mr_buffer_append(&bytes, MODIFIED_GRIN, 6);
    memset(mr_buffer_reserve(&bytes, MR_HUGE_SIZE), 'a', MR_HUGE_SIZE);
    bytes.size += MR_HUGE_SIZE;
    mr_buffer_append(&bytes, GRIN, 4);
    mr_buffer_append(&converted, bytes.data + 4, bytes.size - 4);
    sent.content.bytes = mr_buffer_text(&bytes);
    assert_ok(pass());
    ck_assert(mr_text_equal(mr_payload_field(payload, MR_FIELD_BODY), mr_buffer_text(&converted)));
    ck_assert(mr_text_equal(received.content.bytes, mr_buffer_text(&converted)));
}
END_TEST

START_TEST(absent_text_differs_from_empty)
{
    assert_ok(pass());
    ck_assert(received.head.type == MR_OW_TEXT_MESSAGE && !received.content.bytes.data);
    sent.content.bytes = MR_TEXT("\xFF\xFF\xFF\xFF");
    assert_ok(pass());
    ck_assert_ptr_null(received.content.bytes.data);
    sent.content.bytes = MR_TEXT("\0\0\0\0");
    assert_ok(pass());
    assert_text(received.content.bytes, MR_TEXT(""));
    sent.content.bytes = MR_TEXT("\0\0\0\x09short");
    assert_status(pass(), MR_EPROTOCOL);
}
END_TEST

/* Makes `sent` that many compressed zeros, of which it claims `stated`. */
static void compress_zeros(size_t count, size_t stated)
{
    static Bytef zeros[MR_HUGE_SIZE + 2];
    uLongf size = compressBound(count);
    bytes.size = 0;
    mr_java_write(&bytes, stated, 4);
    ck_assert_int_eq(compress((Bytef *)mr_buffer_reserve(&bytes, size), &size, zeros, count), Z_OK);
    bytes.size += size;
    sent.head.type = MR_OW_BYTES_MESSAGE;
    sent.content.bytes = mr_buffer_text(&bytes);
    sent.compressed = true;
}

START_TEST(inflating_stops_at_the_limit)
{
    compress_zeros(BODY_LIMIT, BODY_LIMIT);
    assert_ok(pass());
    ck_assert_uint_eq(mr_payload_field(payload, MR_FIELD_BODY).size, BODY_LIMIT);
    sent.content.bytes.size--;
    assert_status(pass(), MR_EINVAL);
    compress_zeros(BODY_LIMIT + 1, BODY_LIMIT + 1);
    assert_status(pass(), MR_ELIMIT);

    sent.head.type = MR_OW_TEXT_MESSAGE;
    sent.content.bytes = mr_text_after(sent.content.bytes, 4);
    assert_ok(pass()); /* as text, the zeros state a size of 0 */
    ck_assert_uint_lt(scratch.fields[MR_FIELD_BODY].size, BODY_LIMIT / 2);

    char count[4];
    mr_java_store(count, BODY_LIMIT, sizeof count);
    uLongf size = bytes.size;
    ck_assert_int_eq(compress((Bytef *)bytes.data, &size, (Bytef *)count, sizeof count), Z_OK);
    sent.content.bytes = (struct mr_text){bytes.data, size};
    assert_status(pass(), MR_ELIMIT);
}
END_TEST

START_TEST(huge_content_is_inflated_in_slices_from_a_frame_that_moves)
{
    const struct mr_ow_limits limits = {.max_body_size = SIZE_MAX};
    size_t size = MR_HUGE_SIZE + 1, slices = 1;
    compress_zeros(size + (size_t)_i, size);
    assert_ok(mr_ow_huge_begin(&sent, size, &scratch));
    for (; !mr_ow_huge_advance(&sent, &scratch); slices++) {
        struct mr_buffer moved = {0};
        mr_buffer_append(&moved, bytes.data, bytes.size);
        mr_buffer_free(&bytes);
        bytes = moved;
        sent.content.bytes = mr_buffer_text(&bytes);
    }
    ck_assert_uint_ge(slices, 16);
    assert_ok(mr_ow_message_import(&sent, &limits, &scratch, &payload));
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    ck_assert(body.size == size && !body.data[0] && memcmp(body.data, body.data + 1, size) == 0);
    export();
    assert_text(received.content.bytes, sent.content.bytes);
}
END_TEST

START_TEST(huge_content_that_is_short_or_damaged_is_refused)
{
    const struct mr_ow_limits limits = {.max_body_size = SIZE_MAX};
    compress_zeros(MR_HUGE_SIZE + (_i > 0), MR_HUGE_SIZE + 1);
    if (_i == 1)
        sent.content.bytes.size--;
    else if (_i == 2)
        bytes.data[bytes.size - 1] ^= 1;
    assert_status(mr_ow_message_import(&sent, &limits, &scratch, &payload), MR_EINVAL);
    ck_assert_ptr_null(scratch.huge);
}
END_TEST

START_TEST(compressed_bytes_have_their_stated_size_and_pass_as_they_came)
{
    const size_t sizes[] = {0, 100, 16383, 16384, 16385, BODY_LIMIT};
    compress_zeros(BODY_LIMIT + 1, sizes[_i]);
    assert_ok(pass());
    ck_assert_uint_eq(mr_payload_field(payload, MR_FIELD_BODY).size, sizes[_i]);
    ck_assert(received.compressed && !mr_payload_is(payload, MR_TRAIT_COMPRESSED));
    assert_text(received.content.bytes, sent.content.bytes);

    compress_zeros(99, 100);
    assert_status(pass(), MR_EINVAL);
}
END_TEST

/* Appends pieces of UTF-8, of modified UTF-8 and of neither, after a count of that width. */
static void append_mixture(struct mr_buffer *to, size_t width, unsigned *seed)
{
    const struct mr_text pieces[] = {
        MR_TEXT("a"),  MR_TEXT("\xC3\xA9"), MR_TEXT(MODIFIED_GRIN), MR_TEXT("\xC0\x80"),
        MR_TEXT(GRIN), MR_TEXT("\0"),       MR_TEXT("\xE9"),        MR_TEXT("\xED\xA0\xBD")};
    mr_java_write(to, 0, width);
    size_t start = to->size;
    for (int left = rand_r(seed) % 4; left > 0; left--) {
        struct mr_text piece = pieces[rand_r(seed) % 8];
        mr_buffer_append(to, piece.data, piece.size);
    }
    mr_java_store(to->data + start - width, to->size - start, width);
}

START_TEST(any_strings_pass_as_they_came)
{
    consumer = _i ? MR_OW_CPP_CLIENT : MR_OW_OTHER_CLIENT;
    unsigned seed = 1;
    for (int round = 0; round < 3000; round++) {
        bytes.size = 0;
        append_mixture(&bytes, 4, &seed);
        size_t content_size = bytes.size;
        mr_buffer_append(&bytes, "\0\0\0\2\0\1x\x09", 8);
        append_mixture(&bytes, 2, &seed);
        mr_buffer_append(&bytes, "\0\1y\x09", 4);
        append_mixture(&bytes, 2, &seed);
        sent.content.bytes = (struct mr_text){bytes.data, content_size};
        sent.properties = mr_text_after(mr_buffer_text(&bytes), content_size);

        assert_ok(pass());
        ck_assert(received.head.type == MR_OW_TEXT_MESSAGE && received.content.counted);
        assert_text(received.content.bytes, mr_text_after(sent.content.bytes, 4));
        assert_text(received.properties, sent.properties);
    }
}
END_TEST

START_TEST(java_gets_strings_that_it_can_read)
{
    consumer = MR_OW_JAVA_CLIENT;
    sent.content.bytes = MR_TEXT("\0\0\0\4" GRIN);
    sent.properties = MR_TEXT("\0\0\0\1\0\1x\x09\0\6" MODIFIED_GRIN);
    assert_ok(pass());
    assert_text(received.content.bytes, MR_TEXT(MODIFIED_GRIN));
    assert_text(received.properties, MR_TEXT("\0\0\0\1\0\1x\x09\0\4" GRIN));

    sent.content.bytes = MR_TEXT("\0\0\0\1\xE9");
    assert_ok(pass());
    ck_assert(received.head.type == MR_OW_BYTES_MESSAGE && !received.content.counted);
    assert_text(received.content.bytes, MR_TEXT("\xE9"));
}
END_TEST

START_TEST(text_from_another_protocol_suits_each_client)
{
    mr_property_append(
        &bytes, &(struct mr_property){MR_TEXT("x"), {MR_VALUE_UNTYPED, .text = MR_TEXT(GRIN)}});
    struct mr_draft draft = {
        .envelope.format = MR_FORMAT_TEXT,
        .fields = {
            [MR_FIELD_PROPERTIES] = mr_buffer_text(&bytes), [MR_FIELD_BODY] = MR_TEXT(GRIN)}};
    assert_ok(mr_payload_create(&draft, &payload));
    consumer = (enum mr_ow_client)_i;
    export();
    assert_text(received.content.bytes,
                mr_text_of(consumer == MR_OW_CPP_CLIENT ? GRIN : MODIFIED_GRIN));
    assert_text(mr_text_after(received.properties, 10),
                mr_text_of(consumer == MR_OW_OTHER_CLIENT ? MODIFIED_GRIN : GRIN));
}
END_TEST

START_TEST(native_field_of_store_format_1_is_an_id)
{
    sent.id.text = MR_TEXT("ID:own");
    mr_ow_encode_message_id(&sent.id, &bytes);
    struct mr_draft draft = {
        .fields = {[MR_FIELD_ID] = sent.id.text, [MR_FIELD_NATIVE] = mr_buffer_text(&bytes)}};
    assert_ok(mr_payload_create(&draft, &payload));
    export();
    assert_text(received.id.text, sent.id.text);
    assert_text(mr_ow_message_id_key(&received.id, &bytes), MR_TEXT("ID:c:2:3:4"));
}
END_TEST

START_TEST(opaque_body_is_never_read)
{
    sent.head.type = MR_OW_OBJECT_MESSAGE;
    sent.content.bytes = MR_TEXT("not even zlib");
    sent.compressed = true;
    assert_ok(pass());
    ck_assert(received.head.type == MR_OW_OBJECT_MESSAGE && received.compressed);
    assert_text(received.content.bytes, sent.content.bytes);
}
END_TEST

static struct mr_value property(const char *name)
{
    struct mr_value value;
    ck_assert(
        mr_property_find(mr_payload_field(payload, MR_FIELD_PROPERTIES), mr_text_of(name), &value));
    return value;
}

START_TEST(properties_keep_their_types)
{
    sent.properties = MR_TEXT("\0\0\0\x0C"
                              "\0\1n\0"
                              "\0\1z\1\1"
                              "\0\1b\2\xFF"
                              "\0\1c\3\xFF\xFE"
                              "\0\1s\4\xFF\xFE"
                              "\0\1i\5\x80\0\0\0"
                              "\0\1l\6\x80\0\0\0\0\0\0\0"
                              "\0\1d\7\x3F\xF8\0\0\0\0\0\0"
                              "\0\1f\x08\xC0\x20\0\0"
                              "\0\1t\x09\0\4" GRIN "\0\1y\x0A\0\0\0\1\xED"
                              "\0\1m\x0B\0\0\0\1\0\1k\x0C\0\0\0\1\1\0");
    assert_ok(pass());
    assert_text(received.properties, sent.properties);
    ck_assert(property("b").integer == -1 && property("s").integer == -2);
    ck_assert_int_eq(property("c").integer, 0xFFFE);
    ck_assert(property("i").integer == INT32_MIN && property("l").integer == INT64_MIN);
    ck_assert(property("d").real == 1.5 && property("f").real == -2.5);
    assert_text(property("t").text, MR_TEXT(GRIN));
    ck_assert_int_eq(property("m").type, MR_VALUE_OPAQUE);
}
END_TEST

START_TEST(properties_are_bounded)
{
    sent.properties = MR_TEXT("\0\0\0\x15");
    assert_status(pass(), MR_ELIMIT);
    sent.properties = MR_TEXT("\0\0\0\1\0\1x\x0C\x7F\xFF\xFF\xFF");
    assert_status(pass(), MR_EPROTOCOL);
    sent.properties = MR_TEXT("\0\0\0\1\0\1x\x0E");
    assert_status(pass(), MR_EPROTOCOL);

    mr_buffer_append(&bytes, "\0\0\0\1\0\1x", 7);
    for (int depth = 1; depth <= MR_JAVA_MAX_NESTING + 1; depth++) {
        mr_buffer_append(&bytes, "\x0C\0\0\0\1\0", 6); /* a list of one null */
        sent.properties = mr_buffer_text(&bytes);
        assert_status(pass(), depth <= MR_JAVA_MAX_NESTING ? MR_OK : MR_ELIMIT);
        bytes.size--;
    }
}
END_TEST

START_TEST(producers_id_comes_back_whole)
{
    assert_ok(pass());
    assert_text(mr_payload_field(payload, MR_FIELD_ID), MR_TEXT("ID:c:2:3:4"));
    ck_assert_ptr_null(mr_payload_field(payload, MR_FIELD_NATIVE).data);
    assert_text(mr_ow_message_id_key(&received.id, &bytes), MR_TEXT("ID:c:2:3:4"));

    sent.id.producer.session = -1;
    assert_ok(pass());
    ck_assert_int_eq(received.id.producer.session, -1);

    sent.id.text = MR_TEXT("ID:own");
    assert_ok(pass());
    assert_text(mr_payload_field(payload, MR_FIELD_ID), sent.id.text);
    assert_text(received.id.text, sent.id.text);
    ck_assert_int_eq(received.id.sequence, 4);
}
END_TEST

START_TEST(other_ids_read_the_same_in_jms)
{
    const char *ids[] = {NULL, "order-17", "ID:x:01:2:3", "ID:x:1:2:-3"};
    struct mr_draft draft = {.fields[MR_FIELD_ID] = mr_text_of(ids[_i])};
    assert_ok(mr_payload_create(&draft, &payload));
    payload->sequence = 99;
    export();
    char room[MR_ID_SIZE];
    struct mr_text key = mr_ow_message_id_key(&received.id, &bytes);
    assert_text(key, MR_TEXT(MR_ID_PREFIX "99"));
    assert_text(received.id.text.data ? received.id.text : key, mr_payload_id(payload, room));
}
END_TEST

START_TEST(broker_made_id_keeps_its_text_and_has_a_small_sequence)
{
    const char *text = MR_ID_PREFIX "1798690496096000007";
    struct mr_draft draft = {.fields[MR_FIELD_ID] = mr_text_of(_i ? text : NULL)};
    assert_ok(mr_payload_create(&draft, &payload));
    payload->sequence = _i ? 99 : UINT64_C(1798690496096000007);
    export();
    assert_text(received.id.text, mr_text_of(text));
    ck_assert_int_lt(received.id.sequence, 1 << 20);
    ck_assert_int_eq(((received.id.producer.value - 1) << 20) + received.id.sequence,
                     INT64_C(1798690496096000007));
}
END_TEST

START_TEST(destinations_are_translated)
{
    sent.destination = (struct mr_ow_destination){MR_OW_TOPIC, MR_TEXT("a, queue://b,c")};
    sent.reply_to = (struct mr_ow_destination){MR_OW_TEMP_QUEUE, MR_TEXT("ID:c:1")};
    assert_ok(pass());
    assert_text(mr_payload_field(payload, MR_FIELD_DESTINATION),
                MR_TEXT("/topic/a,/queue/b,/topic/c"));
    assert_text(mr_payload_field(payload, MR_FIELD_REPLY_TO), MR_TEXT("/remote-temp-queue/ID:c:1"));
    assert_text(received.destination.name, MR_TEXT("a,queue://b,c"));
    ck_assert(received.destination.type == MR_OW_TOPIC &&
              received.reply_to.type == MR_OW_TEMP_QUEUE);

    ck_assert_int_eq(mr_ow_destination_export(MR_TEXT("bare"), &bytes).type, MR_OW_QUEUE);
    ck_assert_int_eq(mr_ow_destination_export(MR_TEXT("/topic/ "), &bytes).type, MR_OW_NONE);
    ck_assert_int_eq(mr_ow_destination_export(MR_TEXT(",?x"), &bytes).type, MR_OW_NONE);
}
END_TEST

void add_convert_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "convert");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, text_is_utf8_inside_the_broker);
    tcase_add_loop_test(tests, huge_text_is_converted_whole, 0, 6);
    tcase_add_test(tests, one_late_character_keeps_huge_text_verbatim);
    tcase_add_loop_test(tests, huge_content_is_inflated_in_slices_from_a_frame_that_moves, 0, 2);
    tcase_add_loop_test(tests, huge_content_that_is_short_or_damaged_is_refused, 0, 3);
    tcase_add_test(tests, absent_text_differs_from_empty);
    tcase_add_test(tests, inflating_stops_at_the_limit);
    tcase_add_loop_test(tests, compressed_bytes_have_their_stated_size_and_pass_as_they_came, 0, 6);
    tcase_add_loop_test(tests, any_strings_pass_as_they_came, 0, 2);
    tcase_add_test(tests, java_gets_strings_that_it_can_read);
    tcase_add_loop_test(tests, text_from_another_protocol_suits_each_client, 0, 3);
    tcase_add_test(tests, native_field_of_store_format_1_is_an_id);
    tcase_add_test(tests, opaque_body_is_never_read);
    tcase_add_test(tests, properties_keep_their_types);
    tcase_add_test(tests, properties_are_bounded);
    tcase_add_test(tests, producers_id_comes_back_whole);
    tcase_add_loop_test(tests, other_ids_read_the_same_in_jms, 0, 4);
    tcase_add_loop_test(tests, broker_made_id_keeps_its_text_and_has_a_small_sequence, 0, 2);
    tcase_add_test(tests, destinations_are_translated);
}
