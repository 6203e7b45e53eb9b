/*
 * OpenWire commands. The input's first byte chooses the version, and the rest is a frame without
 * its prefix. A message that is taken in must go out again as a frame that can be read.
 */
#include "fuzz/fuzz.h"
#include "openwire/codec/convert.h"

enum {
    VERSIONS = MR_OW_NEWEST_VERSION - MR_OW_OLDEST_VERSION + 1
};

static void dispatch(struct mr_payload *payload, int version)
{
    struct mr_ow_scratch scratch = {0};
    struct mr_delivery delivery = {.payload = payload, .tag = 1, .count = 1};
    struct mr_ow_message message;
    mr_status status =
        mr_ow_message_export(&delivery, (enum mr_ow_client)(version % 3), &scratch, &message, NULL);
    require(status == MR_OK || status == MR_ELIMIT);

    struct mr_buffer frame = {0}, strings = {0};
    union mr_ow_command again;
    mr_ow_encode(&message.head, version, &frame, NULL);
    require(!frame.failed);
    struct mr_text unprefixed = mr_text_after(mr_buffer_text(&frame), MR_OW_PREFIX_SIZE);
    require(mr_ow_decode(unprefixed, version, &strings, &again) == MR_OK);

    struct mr_buffer start = {0};
    struct mr_rendering later;
    require(mr_ow_message_export(&delivery, (enum mr_ow_client)(version % 3), &scratch, &message,
                                 &later) == status);
    mr_buffer_append(&start, message.properties.data, message.properties.size);
    if (again.message.properties.size)
        fuzz_require_same(&start, later, again.message.properties);
    mr_buffer_free(&start);
    mr_buffer_free(&strings);
    mr_buffer_free(&frame);
    mr_ow_scratch_trim(&scratch, 0);
}

static void take_in(const struct mr_ow_message *message, int version)
{
    struct mr_ow_limits limits = {.max_body_size = 1 << 16, .max_properties = 20};
    struct mr_ow_scratch scratch = {0};
    struct mr_payload *payload;
    if (mr_ow_message_import(message, &limits, &scratch, &payload) == MR_OK) {
        dispatch(payload, version);
        mr_payload_release(payload);
    }
    mr_ow_scratch_trim(&scratch, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    int version = MR_OW_OLDEST_VERSION + data[0] % VERSIONS;
    struct mr_text frame = {(const char *)data + 1, size - 1};
    struct mr_buffer strings = {0};
    union mr_ow_command command;
    if (mr_ow_decode(frame, version, &strings, &command) == MR_OK &&
        command.head.type >= MR_OW_MESSAGE && command.head.type <= MR_OW_TEXT_MESSAGE)
        take_in(&command.message, version);
    mr_buffer_free(&strings);
    return 0;
}
