/* The handshake, the login, and the events that the link is opened with. */
#include "base/clock.h"
#include "base/error.h"
#include "message/map_body.h"
#include "message/property.h"
#include "openwire/server/peer.h"

#define INACTIVITY_OPTION MR_TEXT("MaxInactivityDuration")
#define GRACE_OPTION      MR_TEXT("MaxInactivityDurationInitalDelay") /* sic */
#define FRAME_SIZE_OPTION MR_TEXT("MaxFrameSize")

enum {
    REPLAY_MS = 60000, /* for a client that has reconnected to replay its transactions */
    INACTIVITY_MS = 30000,
    GRACE_MS = 10000,
    BEATS_PER_INACTIVITY = 3,
    MAX_OPTIONS = 100
};

/* An option needs both sides, so these refusals leave the one encoding that the codec has. */
void mr_ow_offer(struct mr_ow_peer *peer)
{
    const struct mr_property options[] = {
        {MR_TEXT("TightEncodingEnabled"), {MR_VALUE_BOOL, .integer = false}},
        {MR_TEXT("CacheEnabled"), {MR_VALUE_BOOL, .integer = false}},
        {MR_TEXT("StackTraceEnabled"), {MR_VALUE_BOOL, .integer = false}},
        {MR_TEXT("SizePrefixDisabled"), {MR_VALUE_BOOL, .integer = false}},
        {MR_TEXT("TcpNoDelayEnabled"), {MR_VALUE_BOOL, .integer = true}},
        {INACTIVITY_OPTION, {MR_VALUE_LONG, .integer = INACTIVITY_MS}},
        {GRACE_OPTION, {MR_VALUE_LONG, .integer = GRACE_MS}},
        /* Clients apply this to what they read, and a dispatch can be larger than its send. */
        {FRAME_SIZE_OPTION, {MR_VALUE_LONG, .integer = INT32_MAX}},
        {MR_TEXT("ProviderName"), {MR_VALUE_STRING, .text = MR_TEXT("Millrace")}},
        {MR_TEXT("ProviderVersion"), {MR_VALUE_STRING, .text = mr_text_of(mr_version())}}};

    struct mr_buffer packed = {0}, map = {0};
    bool complete = true;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        complete &= mr_property_append(&packed, &options[i]);
    mr_java_write_map(&map, mr_buffer_text(&packed), false);
    struct mr_ow_wire_format_info offer = {.head.type = MR_OW_WIRE_FORMAT_INFO,
                                           .version = MR_OW_NEWEST_VERSION,
                                           .options = mr_buffer_text(&map)};
    if (complete && !map.failed)
        mr_ow_send(peer, &offer.head);
    else
        mr_stream_abort(peer->server.stream);
    mr_buffer_free(&packed);
    mr_buffer_free(&map);
}

/* The lower of the client's number and ours. */
static int64_t agree(struct mr_text options, struct mr_text name, int64_t ours)
{
    struct mr_value value;
    int64_t theirs;
    if (!mr_property_find(options, name, &value) || !mr_value_to_int(&value, &theirs) || theirs < 0)
        return 0;
    return theirs < ours ? theirs : ours;
}

static size_t frame_limit_of(struct mr_text options)
{
    struct mr_value enabled;
    if (mr_property_find(options, MR_TEXT("MaxFrameSizeEnabled"), &enabled) &&
        enabled.type == MR_VALUE_BOOL && !enabled.integer)
        return INT32_MAX;
    int64_t limit = agree(options, FRAME_SIZE_OPTION, INT32_MAX);
    return limit ? (size_t)limit : INT32_MAX;
}

static enum mr_ow_client client_of(struct mr_text options)
{
    struct mr_value value;
    /* Older Java clients name no platform, and are known by an option that the others lack. */
    if (!mr_property_find(options, MR_TEXT("PlatformDetails"), &value) ||
        value.type != MR_VALUE_STRING)
        return mr_property_find(options, FRAME_SIZE_OPTION, &value) ? MR_OW_JAVA_CLIENT
                                                                    : MR_OW_OTHER_CLIENT;
    if (mr_text_starts(value.text, MR_TEXT("Java")) || mr_text_starts(value.text, MR_TEXT("JVM")))
        return MR_OW_JAVA_CLIENT;
    return mr_text_starts(value.text, MR_TEXT("C++")) ? MR_OW_CPP_CLIENT : MR_OW_OTHER_CLIENT;
}

static void keep_alive(struct mr_ow_peer *peer, int64_t max_inactivity)
{
    int64_t interval = (peer->max_inactivity + BEATS_PER_INACTIVITY - 1) / BEATS_PER_INACTIVITY;
    mr_stream_keep_alive(peer->server.stream, interval, max_inactivity);
}

void mr_ow_end_grace_if_due(struct mr_ow_peer *peer)
{
    if (peer->grace_ends && mr_steady_ms() >= peer->grace_ends) {
        peer->grace_ends = 0;
        keep_alive(peer, peer->max_inactivity);
    }
}

mr_status mr_ow_negotiate(struct mr_ow_peer *peer, const union mr_ow_command *command,
                          struct mr_ow_answer *answer)
{
    (void)answer;
    const struct mr_ow_wire_format_info *offer = &command->wire_format_info;
    if (peer->negotiated)
        return mr_fail(MR_EPROTOCOL, "the wire format is agreed already");
    if (offer->version < MR_OW_OLDEST_VERSION)
        return mr_fail(MR_EPROTOCOL, "OpenWire version %d is not supported: use %d or later",
                       offer->version, MR_OW_OLDEST_VERSION);
    peer->words.size = 0;
    enum mr_java_encoding encoding;
    if (offer->options.size > 0 && mr_java_read_map(offer->options, MAX_OPTIONS, &peer->strings,
                                                    &peer->words, &encoding) != MR_OK)
        return mr_fail(MR_EPROTOCOL, "the wire format's options are damaged");

    if (offer->version < peer->version)
        peer->version = offer->version;
    peer->client = client_of(mr_buffer_text(&peer->words));
    peer->frame_limit = frame_limit_of(mr_buffer_text(&peer->words));
    peer->max_inactivity = agree(mr_buffer_text(&peer->words), INACTIVITY_OPTION, INACTIVITY_MS);
    if (peer->max_inactivity) {
        int64_t grace = agree(mr_buffer_text(&peer->words), GRACE_OPTION, GRACE_MS);
        peer->grace_ends = mr_steady_ms() + grace;
        keep_alive(peer, peer->max_inactivity + grace);
    }

    struct mr_text name = mr_text_of(mr_core_name(peer->server.core));
    /* A transaction manager takes connections with one broker id for one resource. */
    struct mr_text id = mr_text_of(mr_core_id(peer->server.core));
    struct mr_ow_broker_info info = {.head.type = MR_OW_BROKER_INFO,
                                     .broker = {.type = MR_OW_BROKER_ID, .name = id},
                                     .name = name};
    mr_ow_send(peer, &info.head);
    peer->negotiated = true;
    return MR_OK;
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    struct mr_ow_peer *peer = context;
    /* A reconnection mends a stop. It does not bring back what a slow subscriber has lost. */
    if (peer->fault_tolerant && status == MR_ECLOSED)
        mr_stream_close(peer->server.stream);
    else
        mr_server_on_state(context, state, status, reason);
}

const struct mr_link_events mr_ow_events = {.deliver = mr_ow_on_deliver,
                                            .end = mr_ow_on_end,
                                            .confirm = mr_server_on_confirm,
                                            .fail = mr_server_on_fail,
                                            .pause = mr_server_on_pause,
                                            .since_large_write = mr_server_since_large_write,
                                            .state = on_state,
                                            .branch_ended = mr_server_on_branch_ended,
                                            .temporary = mr_ow_on_temporary};

mr_status mr_ow_log_in(struct mr_ow_peer *peer, const union mr_ow_command *command,
                       struct mr_ow_answer *answer)
{
    const struct mr_ow_connection_info *info = &command->connection_info;
    if (peer->server.link)
        return mr_text_equal(info->connection.name, mr_buffer_text(&peer->connection_id))
                   ? MR_OK
                   : mr_fail(MR_EUNSUPPORTED, "a socket can carry only one connection at a time");
    if (info->connection.name.size == 0)
        return mr_fail(MR_EPROTOCOL, "the connection has no id");

    const struct mr_text texts[] = {info->user, info->password, info->client_id,
                                    info->connection.name};
    const char *strings[4];
    mr_status status = mr_ow_to_strings(peer, 4, texts, strings);
    if (status != MR_OK)
        return status;
    if (!mr_buffer_append(&peer->connection_id, texts[3].data, texts[3].size) ||
        !mr_buffer_append(&peer->client_id, texts[2].data, texts[2].size))
        return mr_out_of_memory();
    peer->fault_tolerant = info->fault_tolerant;
    peer->has_reconnected = info->reconnects;
    peer->replay.ends = info->reconnects ? mr_steady_ms() + REPLAY_MS : 0;

    struct mr_hello hello = {.user = strings[0],
                             .password = strings[1],
                             .connection_id = strings[3],
                             .client_id = strings[2],
                             .resume_id = info->fault_tolerant ? strings[3] : NULL};
    status = mr_server_log_in(&peer->server, hello, mr_ow_note(answer));
    answer->deferred = status == MR_OK;
    return status;
}
