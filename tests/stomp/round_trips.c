/* What the writers write, the readers read back. */
#include "base/error.h"
#include "message/property.h"
#include "stomp/codec.h"
#include "stomp/codec/extension.h"
#include "stomp/codec/message.h"

#define AWKWARD MR_TEXT(" a:b\\n\nc\r ")

static const struct mr_stomp_dialect extended = {MR_STOMP_1_2, true, false};

static struct mr_stomp_parser parser;
static struct mr_buffer wire;

static void set_up(void)
{
    parser = (struct mr_stomp_parser){
        .limits = {1 << 20, 1 << 16, 100, .frame_setting = "maxFrameSize"}};
    wire = (struct mr_buffer){0};
}

static void tear_down(void)
{
    mr_stomp_parser_free(&parser);
    mr_buffer_free(&wire);
}

static void assert_text(struct mr_text got, struct mr_text wanted)
{
    ck_assert_msg(!got.data == !wanted.data && mr_text_equal(got, wanted), "'%.*s' is not '%.*s'",
                  MR_TEXT_ARGS(got), MR_TEXT_ARGS(wanted));
}

/* The one frame on the wire, which is then free for the next. */
static const struct mr_stomp_frame *read_back(enum mr_stomp_version version)
{
    struct mr_text input = mr_buffer_text(&wire);
    const struct mr_stomp_frame *frame;
    parser.version = version;
    assert_ok(mr_stomp_parse(&parser, &input, &frame));
    ck_assert_ptr_nonnull(frame);
    assert_text(input, MR_TEXT("\n"));
    wire.size = 0;
    return frame;
}

static void end_message(const char *end, size_t bound, const struct mr_payload *payload)
{
    wire.size = (size_t)(end - wire.data);
    ck_assert_uint_le(wire.size, bound);
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    mr_buffer_append(&wire, body.data, body.size);
    mr_buffer_append(&wire, MR_STOMP_FRAME_END.data, MR_STOMP_FRAME_END.size);
}

static const struct mr_stomp_frame *as_send(const struct mr_payload *payload,
                                            struct mr_stomp_dialect dialect)
{
    size_t bound = mr_stomp_send_bound(payload);
    char *to = mr_buffer_reserve(&wire, bound);
    end_message(mr_stomp_write_send(to, payload, dialect, INT64_MAX, 7), bound, payload);
    return read_back(dialect.version);
}

static const struct mr_stomp_frame *as_message(const struct mr_delivery *delivery,
                                               struct mr_stomp_dialect dialect)
{
    struct mr_stomp_template template;
    ck_assert(mr_stomp_template_init(&template, dialect, MR_TEXT("s:1"), INT64_MAX, true));
    size_t bound = mr_stomp_message_bound(&template, delivery);
    char *to = mr_buffer_reserve(&wire, bound);
    end_message(mr_stomp_write_message(to, &template, delivery), bound, delivery->payload);
    mr_buffer_free(&template.text);
    return read_back(dialect.version);
}

/* Every field is set, and every number is as long as it can be. */
static struct mr_payload *full_payload(struct mr_text text, enum mr_body_format format,
                                       struct mr_property property)
{
    struct mr_buffer packed = {0};
    ck_assert(mr_property_append(&packed, &property));
    struct mr_draft draft = {
        .envelope = {INT64_MAX, INT64_MAX, INT32_MIN, MR_MAX_PRIORITY, format, MR_TRAIT_PERSISTENT},
        .fields = {[MR_FIELD_DESTINATION] = MR_TEXT("/queue/a:b"),
                   [MR_FIELD_CORRELATION_ID] = text,
                   [MR_FIELD_REPLY_TO] = text,
                   [MR_FIELD_TYPE] = text,
                   [MR_FIELD_GROUP_ID] = text,
                   [MR_FIELD_PROPERTIES] = mr_buffer_text(&packed),
                   [MR_FIELD_BODY] = MR_TEXT("a\0b\n")}};
    if (format >= MR_FORMAT_MAP)
        draft.envelope.traits |= MR_TRAIT_COMPRESSED;
    struct mr_payload *payload;
    assert_ok(mr_payload_create(&draft, &payload));
    payload->sequence = INT64_MAX;
    mr_buffer_free(&packed);
    return payload;
}

static void assert_same_content(const struct mr_payload *got, const struct mr_payload *wanted)
{
    for (int field = 0; field < MR_FIELD_COUNT; field++)
        if (field != MR_FIELD_ID)
            assert_text(mr_payload_field(got, field), mr_payload_field(wanted, field));
    ck_assert_int_eq(got->envelope.timestamp, wanted->envelope.timestamp);
    ck_assert_int_eq(got->envelope.expires, wanted->envelope.expires);
    ck_assert_int_eq(got->envelope.group_sequence, wanted->envelope.group_sequence);
    ck_assert_int_eq(got->envelope.priority, wanted->envelope.priority);
    ck_assert_int_eq(got->envelope.format, wanted->envelope.format);
    ck_assert_int_eq(got->envelope.traits, wanted->envelope.traits);
}

/* Releases the payload. */
static void assert_survives(struct mr_payload *payload, struct mr_stomp_dialect dialect)
{
    struct mr_payload *sent;
    const struct mr_stomp_frame *frame = as_send(payload, dialect);
    assert_text(mr_stomp_get(frame, MR_STOMP_HEADER_RECEIPT), MR_TEXT("9223372036854775807"));
    assert_text(mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION), MR_TEXT("7"));
    assert_ok(mr_stomp_read_send(frame, 1, false, &sent));
    assert_same_content(sent, payload);
    mr_payload_release(sent);

    struct mr_delivery given = {payload, .tag = 42, .count = UINT32_MAX,
                                .flags = MR_DELIVERY_FIRST_OF_GROUP},
                       got;
    frame = as_message(&given, dialect);
    assert_text(mr_stomp_get(frame, MR_STOMP_HEADER_SUBSCRIPTION), MR_TEXT("s:1"));
    assert_text(mr_stomp_get(frame, MR_STOMP_HEADER_ACK), dialect.version == MR_STOMP_1_2
                                                              ? MR_TEXT("9223372036854775807-42")
                                                              : (struct mr_text){0});
    assert_ok(mr_stomp_read_message(frame, &got));
    assert_same_content(got.payload, payload);
    char id[MR_ID_SIZE];
    assert_text(mr_payload_field(got.payload, MR_FIELD_ID), mr_payload_id(payload, id));
    ck_assert_uint_eq(got.count, given.count);
    ck_assert_uint_eq(got.flags, given.flags);
    mr_delivery_release(&got);
    mr_payload_release(payload);
}

START_TEST(a_message_survives_in_each_version)
{
    struct mr_text text = _i == MR_STOMP_1_0 ? MR_TEXT("C:\\new") : AWKWARD;
    struct mr_property property = {_i == MR_STOMP_1_0 ? MR_TEXT("k") : text,
                                   {MR_VALUE_UNTYPED, .text = text}};
    struct mr_stomp_dialect dialect = {.version = _i};
    assert_survives(full_payload(text, MR_FORMAT_BYTES, property), dialect);
    assert_survives(full_payload(text, MR_FORMAT_TEXT, property), dialect);
}
END_TEST

START_TEST(the_extension_keeps_types_formats_and_reserved_names)
{
    const struct mr_property properties[] = {
        {MR_TEXT("n"), {MR_VALUE_INT, .integer = -5}},
        {MR_TEXT("s"), {MR_VALUE_STRING, .text = MR_TEXT("a\0b")}},
        {MR_TEXT("receipt"), {MR_VALUE_UNTYPED, .text = MR_TEXT("mine")}},
    };
    for (int i = 0; i < COUNT(properties); i++)
        assert_survives(full_payload(AWKWARD, _i, properties[i]), extended);
}
END_TEST

START_TEST(a_plain_client_gets_properties_as_text_but_none_with_a_reserved_name)
{
    struct mr_stomp_dialect plain = {MR_STOMP_1_2, false, false};
    struct mr_property number = {MR_TEXT("n"), {MR_VALUE_LONG, .integer = INT64_MIN}};
    struct mr_delivery delivery = {full_payload(AWKWARD, MR_FORMAT_BYTES, number), .count = 1};
    assert_text(mr_stomp_find(as_message(&delivery, plain), "n"), MR_TEXT("-9223372036854775808"));
    mr_delivery_release(&delivery);

    struct mr_property mark = {MR_TEXT("redelivered"), {MR_VALUE_BOOL, .integer = 1}};
    delivery.payload = full_payload(AWKWARD, MR_FORMAT_BYTES, mark);
    ck_assert_ptr_null(
        mr_stomp_get(as_message(&delivery, plain), MR_STOMP_HEADER_REDELIVERED).data);
    mr_delivery_release(&delivery);
}
END_TEST

START_TEST(each_version_has_its_own_escapes)
{
    static const char *const wanted[] = {
        [MR_STOMP_1_0] = "k\\c::\\\\n\\r\xEF\xBF\xBD\n",
        [MR_STOMP_1_1] = "k\\c:\\c\\\\\\n\r\xEF\xBF\xBD\n",
        [MR_STOMP_1_2] = "k\\c:\\c\\\\\\n\\r\xEF\xBF\xBD\n",
    };
    char line[32];
    char *end = mr_stomp_write_name(line, MR_TEXT("k:"), _i);
    end = mr_stomp_write_value(end, MR_TEXT(":\\\n\r\0"), _i);
    assert_text((struct mr_text){line, (size_t)(end - line)}, mr_text_of(wanted[_i]));
}
END_TEST

START_TEST(destinations_get_one_spelling)
{
    static const char *const spellings[][2] = {
        {"/topic/a", "/topic/a"},
        {"a", "/queue/a"},
        {"topic://a, b ,queue://c", "/topic/a,/topic/b,/queue/c"},
        {"/temp-queue/a?consumer.priority=1", "/temp-queue/a"},
    };
    struct mr_text spelt;
    for (int i = 0; i < COUNT(spellings); i++, wire.size = 0) {
        assert_ok(mr_stomp_destination(mr_text_of(spellings[i][0]), &wire, &spelt));
        assert_text(spelt, mr_text_of(spellings[i][1]));
    }
    assert_status(mr_stomp_destination(MR_TEXT("/queue/ "), &wire, &spelt), MR_EINVAL);
}
END_TEST

static struct mr_request through_control(struct mr_request request)
{
    ck_assert(mr_stomp_is_control(request.kind));
    struct mr_stomp_writer writer = mr_stomp_start(&wire, MR_STOMP_1_2, MR_STOMP_CONTROL);
    mr_stomp_add_control(writer, &request);
    mr_stomp_finish(writer, (struct mr_text){0});
    struct mr_request got = {0};
    static union mr_stomp_control_details details;
    assert_ok(mr_stomp_read_control(read_back(MR_STOMP_1_2), &got, &details));
    ck_assert_int_eq(got.kind, request.kind);
    return got;
}

START_TEST(a_settlement_survives_with_each_outcome)
{
    bool has_cause = _i == MR_FAILED || _i == MR_REJECTED;
    struct mr_request request = {MR_REQUEST_SETTLE, .settlement = {3, 9, _i, .duration = 250}};
    if (has_cause)
        request.settlement.cause = AWKWARD.data;
    struct mr_settlement got = through_control(request).settlement;
    ck_assert(got.first == 3 && got.last == 9 && got.outcome == request.settlement.outcome);
    if (has_cause)
        ck_assert_str_eq(got.cause, request.settlement.cause);
    else if (_i == MR_EXTENDED)
        ck_assert_int_eq(got.duration, 250);
}
END_TEST

START_TEST(the_other_controls_survive)
{
    static const uint64_t seen[] = {0, 12, MR_ALL_SEEN};
    for (int i = 0; i < COUNT(seen); i++) {
        struct mr_request request = {MR_REQUEST_UNSUBSCRIBE, .last_seen = seen[i]};
        ck_assert_uint_eq(through_control(request).last_seen, seen[i]);
    }
    ck_assert_int_eq(through_control((struct mr_request){MR_REQUEST_PULL, .amount = -1}).amount,
                     -1);
    struct mr_request prefetch = {MR_REQUEST_PREFETCH, .amount = 8};
    ck_assert_int_eq(through_control(prefetch).amount, 8);
    struct mr_credit_request asked = {{1ULL << 40, 2, 3}, MR_TEXT("/queue/a:b"), true};
    const struct mr_credit_request *got =
        through_control((struct mr_request){MR_REQUEST_CREDIT, .credit = &asked}).credit;
    ck_assert(got->amounts.position == 1ULL << 40 && got->amounts.wanted == 2 &&
              got->amounts.needed == 3 && got->persistent);
    assert_text(got->destination, asked.destination);
    static const enum mr_request_kind named[] = {
        MR_REQUEST_DELETE_DURABLE, MR_REQUEST_CREATE_TEMPORARY, MR_REQUEST_DELETE_TEMPORARY};
    for (int i = 0; i < COUNT(named); i++) {
        const char *name = through_control((struct mr_request){named[i], .name = "a:b"}).name;
        ck_assert_str_eq(name, "a:b");
    }
}
END_TEST

START_TEST(a_pause_and_a_status_survive)
{
    struct mr_pause given = {_i, "/queue/a", "memoryLimit: 1MiB", 30000}, got;
    struct mr_stomp_writer writer = mr_stomp_start(&wire, MR_STOMP_1_2, MR_STOMP_PAUSE);
    mr_stomp_add_pause(writer, &given);
    if (_i)
        mr_stomp_add_status(writer, MR_ESTALE);
    mr_stomp_finish(writer, (struct mr_text){0});
    const struct mr_stomp_frame *frame = read_back(MR_STOMP_1_2);
    assert_ok(mr_stomp_read_pause(frame, &got));
    ck_assert(got.paused == given.paused && got.timeout == given.timeout);
    ck_assert_str_eq(got.destination, given.destination);
    ck_assert_str_eq(got.reason, given.reason);
    ck_assert_int_eq(mr_stomp_read_status(frame), _i ? MR_ESTALE : MR_EFAILED);
}
END_TEST

START_TEST(each_message_of_a_subscription_has_its_own_timestamp)
{
    static const struct {
        int64_t time;
        const char *text;
    } stamps[] = {{0, "0"},
                  {1700000000000, "1700000000000"},
                  {1700000000000, "1700000000000"},
                  {1700000009999, "1700000009999"},
                  {1700000010000, "1700000010000"},
                  {1700000000203, "1700000000203"},
                  {INT64_MAX, "9223372036854775807"},
                  {10000, "10000"},
                  {9999, "9999"},
                  {1005, "1005"},
                  {100, "100"},
                  {99, "99"},
                  {10, "10"},
                  {INT64_MIN, "-9223372036854775808"},
                  {7, "7"}};
    struct mr_stomp_template template;
    ck_assert(mr_stomp_template_init(&template, extended, MR_TEXT("s"), 1, false));
    struct mr_draft draft = {.fields = {[MR_FIELD_DESTINATION] = MR_TEXT("/queue/a")}};
    for (size_t i = 0; i < sizeof stamps / sizeof *stamps; i++) {
        struct mr_delivery delivery = {.count = 1};
        draft.envelope.timestamp = stamps[i].time;
        assert_ok(mr_payload_create(&draft, &delivery.payload));
        size_t bound = mr_stomp_message_bound(&template, &delivery);
        char *to = mr_buffer_reserve(&wire, bound);
        end_message(mr_stomp_write_message(to, &template, &delivery), bound, delivery.payload);
        assert_text(mr_stomp_get(read_back(MR_STOMP_1_2), MR_STOMP_HEADER_TIMESTAMP),
                    mr_text_of(stamps[i].text));
        mr_payload_release(delivery.payload);
    }
    mr_buffer_free(&template.text);
}
END_TEST

START_TEST(a_special_byte_survives_at_any_place_in_a_header)
{
    for (size_t size = 1; size <= 50; size++) {
        for (size_t at = 0; at < size; at++) {
            char text[51] = {0};
            for (size_t i = 0; i < size; i++)
                text[i] = (char)('A' + i % 26);
            text[at] = ":\\\n\r\t-"[_i];
            struct mr_property property = {mr_text_of(text),
                                           {MR_VALUE_UNTYPED, .text = mr_text_of(text)}};
            struct mr_payload *payload = full_payload(property.name, MR_FORMAT_BYTES, property);
            const struct mr_stomp_frame *frame = as_send(payload, extended);
            assert_text(mr_stomp_get(frame, MR_STOMP_HEADER_TYPE), property.name);
            assert_text(mr_stomp_find(frame, text), property.name);
            mr_payload_release(payload);
        }
    }
}
END_TEST

START_TEST(each_reserved_name_is_known_only_in_full)
{
    struct mr_text name = mr_stomp_header_names[_i];
    ck_assert_int_eq(mr_stomp_header_named(name), _i);
    name.size--;
    ck_assert_int_eq(mr_stomp_header_named(name), MR_STOMP_HEADER_COUNT);
}
END_TEST

void add_round_trip_tests(Suite *suite)
{
    TCase *tests = test_case(suite, "round trips");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, a_message_survives_in_each_version, 0, MR_STOMP_1_2 + 1);
    tcase_add_loop_test(tests, the_extension_keeps_types_formats_and_reserved_names, 0,
                        MR_FORMAT_OBJECT + 1);
    tcase_add_test(tests, a_plain_client_gets_properties_as_text_but_none_with_a_reserved_name);
    tcase_add_loop_test(tests, each_version_has_its_own_escapes, 0, MR_STOMP_1_2 + 1);
    tcase_add_loop_test(tests, a_special_byte_survives_at_any_place_in_a_header, 0, 6);
    tcase_add_loop_test(tests, each_reserved_name_is_known_only_in_full, 0, MR_STOMP_HEADER_COUNT);
    tcase_add_test(tests, destinations_get_one_spelling);
    tcase_add_test(tests, each_message_of_a_subscription_has_its_own_timestamp);
    tcase_add_loop_test(tests, a_settlement_survives_with_each_outcome, 0, MR_RELEASED + 1);
    tcase_add_test(tests, the_other_controls_survive);
    tcase_add_loop_test(tests, a_pause_and_a_status_survive, 0, 2);
}
