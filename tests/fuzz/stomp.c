/*
 * STOMP frames. The input's first byte chooses the version and where the rest is cut. Frames must
 * read the same whole or in pieces, and what is written for a message must be one frame in every
 * dialect, whatever its sender put in it.
 */
#include "fuzz/fuzz.h"
#include "stomp/codec/extension.h"
#include "stomp/codec/message.h"
#include "stomp/codec/transform.h"

enum {
    VERSIONS = 3,
    MAX_HEADERS = 20
};

static const struct mr_stomp_limits tight = {2048, 256, MAX_HEADERS,
                                             .frame_setting = "maxFrameSize"};
static const struct mr_stomp_limits loose = {1 << 20, 1 << 20, 1000,
                                             .frame_setting = "maxFrameSize"};

static void require_one_frame(struct mr_text head, const struct mr_payload *payload,
                              enum mr_stomp_version version, enum mr_stomp_command command)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    struct mr_buffer whole = {0};
    mr_buffer_append(&whole, head.data, head.size);
    mr_buffer_append(&whole, body.data, body.size);
    require(mr_buffer_append(&whole, "", 1));

    struct mr_stomp_parser parser = {.version = version, .limits = loose};
    struct mr_text input = mr_buffer_text(&whole);
    const struct mr_stomp_frame *frame;
    require(mr_stomp_parse(&parser, &input, &frame) == MR_OK);
    require(frame && input.size == 0);
    require(frame->command == command && mr_text_equal(frame->body, body));
    require(!mr_stomp_get(frame, MR_STOMP_HEADER_TRANSACTION).data);
    mr_stomp_parser_free(&parser);
    mr_buffer_free(&whole);
}

/* Each buffer has exactly the promised size, so that writing past it is noticed. */
static void write_in(struct mr_stomp_dialect dialect, const struct mr_delivery *delivery)
{
    struct mr_stomp_template template = {0};
    require(mr_stomp_template_init(&template, dialect, MR_TEXT("s"), UINT64_MAX, true));
    char *head = malloc(mr_stomp_message_bound(&template, delivery));
    char *end = mr_stomp_write_message(head, &template, delivery);
    require_one_frame((struct mr_text){head, (size_t)(end - head)}, delivery->payload,
                      dialect.version, MR_STOMP_MESSAGE);
    struct mr_buffer start = {0};
    fuzz_require_same(&start, mr_stomp_start_message(&start, &template, delivery),
                      (struct mr_text){head, (size_t)(end - head)});
    free(head);
    mr_buffer_free(&template.text);

    head = malloc(mr_stomp_send_bound(delivery->payload));
    end = mr_stomp_write_send(head, delivery->payload, dialect, UINT64_MAX, 0);
    require_one_frame((struct mr_text){head, (size_t)(end - head)}, delivery->payload,
                      dialect.version, MR_STOMP_SEND);
    free(head);
}

/* Any body may claim to be a map, as bytes or as text, and must then come out in both forms. */
static void transform(struct mr_payload *sent)
{
    struct mr_payload *payload = mr_payload_retain(sent), *shown;
    require(mr_stomp_transform_send(&payload) == MR_OK);
    for (int form = MR_STOMP_AS_IT_IS; form <= MR_STOMP_AS_XML; form++) {
        require(mr_stomp_transform_message(payload, form, &shown) == MR_OK);
        if (payload->envelope.format != sent->envelope.format)
            require(shown && shown->envelope.format == MR_FORMAT_TEXT);
        mr_payload_release(shown);
    }
    mr_payload_release(payload);
}

static void pass_on(const struct mr_stomp_frame *frame)
{
    struct mr_delivery delivery = {.count = 1};
    mr_status status = frame->command == MR_STOMP_MESSAGE
                           ? mr_stomp_read_message(frame, &delivery)
                           : mr_stomp_read_send(frame, MAX_HEADERS, true, &delivery.payload);
    if (status != MR_OK)
        return;
    transform(delivery.payload);
    delivery.tag = UINT64_MAX;
    for (int version = 0; version < VERSIONS; version++)
        write_in((struct mr_stomp_dialect){.version = version}, &delivery);
    write_in((struct mr_stomp_dialect){MR_STOMP_1_2, true, true}, &delivery);
    mr_delivery_release(&delivery);
}

static void read_values(const struct mr_stomp_frame *frame)
{
    int64_t sends, wants;
    uint64_t subscription, tag;
    mr_stomp_heart_beat(frame, &sends, &wants);
    struct mr_text id = mr_stomp_find(frame, "id");
    if (id.data)
        mr_stomp_read_ack(id, &subscription, &tag);
    mr_stomp_read_control(frame, &(struct mr_request){0}, &(union mr_stomp_control_details){0});
    mr_stomp_read_credit(frame, &(struct mr_credit){0});
    mr_stomp_read_pause(frame, &(struct mr_pause){0});
}

static void record_text(struct mr_buffer *record, struct mr_text text)
{
    mr_buffer_append(record, &text.size, sizeof text.size);
    mr_buffer_append(record, text.data, text.size);
}

static void record_frame(struct mr_buffer *record, const struct mr_stomp_frame *frame)
{
    record_text(record, mr_text_of(mr_stomp_command_name(frame->command)));
    for (int header = 0; header < MR_STOMP_HEADER_COUNT; header++)
        record_text(record, mr_stomp_get(frame, header));
    record_text(record, frame->properties);
    record_text(record, frame->body);
}

/* Offers `step` more bytes each time, at a new address, as a stream may. */
static struct mr_buffer parse_all(struct mr_text bytes, int version, size_t step)
{
    struct mr_stomp_parser parser = {.version = version, .limits = tight};
    struct mr_buffer record = {0};
    mr_status status = MR_OK;
    for (size_t used = 0, arrived = 0; status == MR_OK && arrived < bytes.size;) {
        arrived = bytes.size - arrived > step ? arrived + step : bytes.size;
        char *copy = malloc(arrived - used);
        struct mr_text input = {memcpy(copy, bytes.data + used, arrived - used), arrived - used};
        const struct mr_stomp_frame *frame;
        while ((status = mr_stomp_parse(&parser, &input, &frame)) == MR_OK && frame) {
            record_frame(&record, frame);
            if (step == SIZE_MAX) {
                read_values(frame);
                pass_on(frame);
            }
        }
        require(status != MR_OK || input.size <= tight.frame_size);
        used = arrived - input.size;
        free(copy);
    }
    mr_stomp_parser_free(&parser);
    return record;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct mr_text bytes = {(const char *)data + 1, size - 1};
    struct mr_buffer whole = parse_all(bytes, data[0] % VERSIONS, SIZE_MAX);
    struct mr_buffer cut = parse_all(bytes, data[0] % VERSIONS, 1 + data[0] / VERSIONS);
    require(mr_text_equal(mr_buffer_text(&whole), mr_buffer_text(&cut)));
    mr_buffer_free(&whole);
    mr_buffer_free(&cut);
    return 0;
}
