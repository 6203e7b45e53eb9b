/* Payloads, properties and names. */
#include "message/name.h"
#include "message/payload.h"
#include "message/property.h"
#include "message/topics.h"

static struct mr_payload *sample(void)
{
    struct mr_buffer packed = {0};
    mr_property_append(&packed, &(struct mr_property){MR_TEXT("n"), {MR_VALUE_INT, .integer = -7}});
    mr_property_append(&packed, &(struct mr_property){MR_TEXT("n"), {MR_VALUE_DOUBLE, .real = 2}});
    struct mr_draft draft = {.envelope = {.timestamp = 5, .group_sequence = -1, .priority = 9}};
    draft.fields[MR_FIELD_DESTINATION] = MR_TEXT("/queue/a");
    draft.fields[MR_FIELD_TYPE] = MR_TEXT("");
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);
    draft.fields[MR_FIELD_BODY] = MR_TEXT("a\0b");

    struct mr_payload *payload;
    assert_ok(mr_payload_create(&draft, &payload));
    mr_buffer_free(&packed);
    payload->sequence = 42;
    return payload;
}

static struct mr_buffer stored_sample(void)
{
    struct mr_buffer stored = {0};
    struct mr_payload *payload = sample();
    ck_assert(mr_payload_encode(payload, &stored));
    mr_payload_release(payload);
    return stored;
}

/* Loops over decoding a copy, and decoding in place. */
START_TEST(stored_payload_comes_back_whole)
{
    struct mr_buffer stored = stored_sample();
    struct mr_payload *copy;
    assert_ok(_i == 0 ? mr_payload_decode(mr_buffer_text(&stored), &copy)
                      : mr_payload_decode_in_place(&stored, &copy));

    char id[MR_ID_SIZE];
    struct mr_value first;
    ck_assert_str_eq(mr_payload_id(copy, id).data, MR_ID_PREFIX "42");
    ck_assert_int_eq(copy->envelope.group_sequence, -1);
    ck_assert_int_eq(copy->envelope.timestamp, 5);
    ck_assert(mr_text_equal(mr_payload_field(copy, MR_FIELD_BODY), MR_TEXT("a\0b")));
    ck_assert_str_eq(mr_payload_field(copy, MR_FIELD_TYPE).data, "");
    ck_assert_ptr_null(mr_payload_field(copy, MR_FIELD_REPLY_TO).data);
    ck_assert(mr_property_find(mr_payload_field(copy, MR_FIELD_PROPERTIES), MR_TEXT("n"), &first));
    ck_assert_int_eq(first.integer, -7);
    mr_payload_release(copy);
    mr_buffer_free(&stored);
}
END_TEST

START_TEST(damaged_payload_is_refused)
{
    struct mr_buffer stored = stored_sample();
    struct mr_payload *copy;
    size_t refused = 0;
    for (size_t at = 0; at < stored.size; at++) {
        assert_status(mr_payload_decode((struct mr_text){stored.data, at}, &copy), MR_ESTORE);
        stored.data[at] ^= 0x40;
        if (mr_payload_decode(mr_buffer_text(&stored), &copy) == MR_OK)
            mr_payload_release(copy);
        else
            refused++;
        stored.data[at] ^= 0x40;
    }
    ck_assert_uint_ge(refused, sizeof(uint32_t) * MR_FIELD_COUNT); /* each byte of each size */
    mr_buffer_free(&stored);
}
END_TEST

START_TEST(oversized_payload_is_refused_before_it_is_read)
{
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = {"", SIZE_MAX}};
    struct mr_payload *payload;
    assert_status(mr_payload_create(&draft, &payload), MR_ELIMIT);
}
END_TEST

START_TEST(payload_takes_no_user_id_from_its_sender)
{
    const char *names[] = {"JMSXUserID", "other", "JMSXUserID"};
    struct mr_buffer packed = {0};
    for (size_t i = 0; i < 3; i++)
        mr_property_append(&packed,
                           &(struct mr_property){mr_text_of(names[i]),
                                                 {MR_VALUE_STRING, .text = MR_TEXT("root")}});
    struct mr_draft draft = {.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed)};
    struct mr_payload *payload;
    assert_ok(mr_payload_create(&draft, &payload));

    struct mr_text kept = mr_payload_field(payload, MR_FIELD_PROPERTIES);
    struct mr_value value;
    ck_assert(!mr_property_find(kept, MR_TEXT("JMSXUserID"), &value));
    ck_assert(mr_property_find(kept, MR_TEXT("other"), &value));
    mr_payload_release(payload);
    mr_buffer_free(&packed);
}
END_TEST

START_TEST(values_read_as_text)
{
    static const struct {
        struct mr_value value;
        const char *text;
    } cases[] = {
        {{MR_VALUE_LONG, .integer = INT64_MIN}, "-9223372036854775808"},
        {{MR_VALUE_BOOL, .integer = 1}, "true"},
        {{MR_VALUE_CHAR, .integer = 0x20AC}, "€"},
        {{MR_VALUE_FLOAT, .real = 1.1F}, "1.1"},
        {{MR_VALUE_DOUBLE, .real = 10}, "10.0"},
        {{MR_VALUE_DOUBLE, .real = 0.1 + 0.2}, "0.30000000000000004"},
    };
    char scratch[MR_VALUE_TEXT_SIZE];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ck_assert_str_eq(mr_value_text(&cases[i].value, scratch).data, cases[i].text);
}
END_TEST

START_TEST(names_are_checked)
{
    struct mr_name name;
    assert_ok(mr_name_parse(MR_TEXT("/topic/a.*"), 3, &name));
    ck_assert(name.topic && name.wildcard && name.scope == MR_SCOPE_PUBLIC);
    assert_status(mr_name_parse(MR_TEXT("/topic/a.bc"), 3, &name), MR_ELIMIT);
    assert_status(mr_name_parse(MR_TEXT("/queue/"), 9, &name), MR_EINVAL);
    assert_status(mr_name_parse(MR_TEXT("/other/a"), 9, &name), MR_EINVAL);
    assert_status(mr_name_parse(MR_TEXT("/queue/a\nb"), 9, &name), MR_EINVAL);
    assert_status(mr_name_parse(MR_TEXT("/queue/\xFF"), 9, &name), MR_EINVAL);
    ck_assert_str_eq(mr_name_own(MR_TEXT("/remote-temp-queue/7/temp-queue/r")).data,
                     "/temp-queue/r");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("message");
    TCase *tests = test_case(suite, "payload");
    tcase_add_loop_test(tests, stored_payload_comes_back_whole, 0, 2);
    tcase_add_test(tests, damaged_payload_is_refused);
    tcase_add_test(tests, oversized_payload_is_refused_before_it_is_read);
    tcase_add_test(tests, payload_takes_no_user_id_from_its_sender);
    tcase_add_test(tests, values_read_as_text);
    tcase_add_test(tests, names_are_checked);
    add_selector_tests(suite);
    add_model_tests(suite);
    add_recycle_tests(suite);
    return suite;
}
