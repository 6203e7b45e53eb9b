/*
 * The handshake, and the link's opening and closing. A socket can outlive its link: a client may
 * try another client id after a refusal, or log out and in again, as connection pools do.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"
#include "message/property.h"
#include "openwire/peer.h"
#include "openwire/primitives.h"

#define INACTIVITY_OPTION MR_TEXT("MaxInactivityDuration")
#define GRACE_OPTION      MR_TEXT("MaxInactivityDurationInitalDelay") /* sic */
#define FRAME_SIZE_OPTION MR_TEXT("MaxFrameSize")

enum {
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
    mr_ow_write_map(&map, mr_buffer_text(&packed), false);
    struct mr_ow_wire_format_info offer = {.head.type = MR_OW_WIRE_FORMAT_INFO,
                                           .version = MR_OW_NEWEST_VERSION,
                                           .options = mr_buffer_text(&map)};
    if (complete && !map.failed)
        mr_ow_send(peer, &offer.head);
    else
        mr_stream_abort(peer->stream);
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

static void keep_alive(struct mr_ow_peer *peer, int64_t patience)
{
    int64_t interval = (peer->patience + BEATS_PER_INACTIVITY - 1) / BEATS_PER_INACTIVITY;
    mr_stream_keep_alive(peer->stream, interval, patience);
}

void mr_ow_end_grace_if_due(struct mr_ow_peer *peer)
{
    if (peer->grace_ends && mr_steady_ms() >= peer->grace_ends) {
        peer->grace_ends = 0;
        keep_alive(peer, peer->patience);
    }
}

mr_status mr_ow_negotiate(struct mr_ow_peer *peer, const union mr_ow_command *command,
                          struct mr_ow_answer *answer)
{
    (void)answer;
    const struct mr_ow_wire_format_info *offer = &command->wire_format_info;
    if (peer->phase != MR_OW_NEGOTIATING)
        return mr_fail(MR_EPROTOCOL, "the wire format is agreed already");
    if (offer->version < MR_OW_OLDEST_VERSION)
        return mr_fail(MR_EPROTOCOL, "OpenWire version %d is not supported: use %d or later",
                       offer->version, MR_OW_OLDEST_VERSION);
    peer->words.size = 0;
    enum mr_ow_encoding encoding;
    if (offer->options.size > 0 && mr_ow_read_map(offer->options, MAX_OPTIONS, &peer->strings,
                                                  &peer->words, &encoding) != MR_OK)
        return mr_fail(MR_EPROTOCOL, "the wire format's options are damaged");

    if (offer->version < peer->version)
        peer->version = offer->version;
    peer->client = client_of(mr_buffer_text(&peer->words));
    peer->frame_limit = frame_limit_of(mr_buffer_text(&peer->words));
    peer->patience = agree(mr_buffer_text(&peer->words), INACTIVITY_OPTION, INACTIVITY_MS);
    if (peer->patience) {
        int64_t grace = agree(mr_buffer_text(&peer->words), GRACE_OPTION, GRACE_MS);
        peer->grace_ends = mr_steady_ms() + grace;
        keep_alive(peer, peer->patience + grace);
    }

    struct mr_text name = mr_text_of(mr_core_name(peer->core));
    struct mr_ow_broker_info info = {.head.type = MR_OW_BROKER_INFO,
                                     .broker = {.type = MR_OW_BROKER_ID, .name = name},
                                     .name = name};
    mr_ow_send(peer, &info.head);
    peer->phase = MR_OW_LOGGED_OUT;
    return MR_OK;
}

/* A single destination's pause needs nothing: its sends wait, and so do their answers. */
static void on_pause(void *context, const struct mr_pause *pause)
{
    struct mr_ow_peer *peer = context;
    if (pause->destination)
        return;
    atomic_store(&peer->sends_paused, pause->paused);
    if (!pause->paused)
        mr_stream_wake(peer->stream);
}

static void on_state(void *context, enum mr_link_state state, mr_status status, const char *reason)
{
    struct mr_ow_peer *peer = context;
    if (state != MR_LINK_LOST)
        return;
    /* A reconnection mends a stop. It does not bring back what a slow subscriber has lost. */
    if (peer->fault_tolerant && status == MR_ECLOSED)
        mr_stream_close(peer->stream);
    else
        mr_ow_hang_up(peer, status, reason);
}

static const struct mr_link_events events = {.deliver = mr_ow_on_deliver,
                                             .end = mr_ow_on_end,
                                             .confirm = mr_ow_on_confirm,
                                             .fail = mr_ow_on_fail,
                                             .pause = on_pause,
                                             .state = on_state,
                                             .temporary = mr_ow_on_temporary};

/* From here on, whatever the result, the answer leads to mr_ow_advance_phase. */
static void await_link(struct mr_ow_peer *peer, enum mr_ow_phase phase, struct mr_ow_answer *answer)
{
    peer->phase = phase;
    answer->sequel = MR_OW_CHANGE_PHASE;
}

mr_status mr_ow_log_in(struct mr_ow_peer *peer, const union mr_ow_command *command,
                       struct mr_ow_answer *answer)
{
    const struct mr_ow_connection_info *info = &command->connection_info;
    if (peer->link)
        return mr_text_equal(info->connection.name, mr_buffer_text(&peer->connection_id))
                   ? MR_OK
                   : mr_fail(MR_EUNSUPPORTED, "a socket can carry only one connection at a time");
    if (info->connection.name.size == 0)
        return mr_fail(MR_EPROTOCOL, "the connection has no id");

    await_link(peer, MR_OW_LOGGING_IN, answer);
    peer->fault_tolerant = info->fault_tolerant;
    if (!mr_buffer_append(&peer->connection_id, info->connection.name.data,
                          info->connection.name.size))
        return mr_out_of_memory();

    const struct mr_text texts[] = {info->user, info->password, info->client_id,
                                    info->connection.name};
    const char *strings[4];
    struct mr_link_origin origin = {.protocol = "openwire",
                                    .address = mr_stream_address(peer->stream)};
    mr_status status = mr_ow_to_strings(peer, 4, texts, strings);
    if (status == MR_OK)
        status = mr_core_open_link(peer->core, &origin, &events, peer, &peer->link);
    if (status != MR_OK)
        return status;

    struct mr_hello hello = {.user = strings[0],
                             .password = strings[1],
                             .certified_user = mr_stream_certified_name(peer->stream),
                             .client_id = strings[2],
                             .resume_id = info->fault_tolerant ? strings[3] : NULL};
    return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_CONNECT, .hello = &hello}, answer);
}

mr_status mr_ow_log_out(struct mr_ow_peer *peer, struct mr_ow_answer *answer)
{
    await_link(peer, MR_OW_LOGGING_OUT, answer);
    return mr_ow_submit(peer, (struct mr_request){.kind = MR_REQUEST_DISCONNECT}, answer);
}

void mr_ow_advance_phase(struct mr_ow_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    bool answered = peer->phase_answered;
    mr_status status = peer->phase_status;
    peer->phase_answered = false;
    pthread_mutex_unlock(&peer->lock);
    if (!answered)
        return;

    if (peer->phase == MR_OW_LOGGING_IN && status == MR_OK) {
        peer->phase = MR_OW_LOGGED_IN;
        mr_stream_logged_in(peer->stream);
        return;
    }
    mr_ow_drop_link(peer);
    peer->phase = MR_OW_LOGGED_OUT;
    if (status == MR_EDENIED) { /* one guess at a password for each socket */
        peer->phase = MR_OW_CLOSING;
        mr_stream_close(peer->stream);
    }
}

void mr_ow_drop_link(struct mr_ow_peer *peer)
{
    if (peer->link)
        mr_link_close(peer->link);
    peer->link = NULL;

    const struct mr_ow_id everything = {.type = MR_OW_CONNECTION_ID};
    mr_ow_remove_consumers(peer, &everything, 0);
    mr_ow_remove_producers(peer, &everything);
    size_t cursor = 0;
    for (char *cause; (cause = mr_idmap_next(&peer->doomed, &cursor));)
        free(cause);
    mr_idmap_free(&peer->doomed);

    /* With the link gone, no other thread is left to lock against. */
    mr_buffer_free(&peer->connection_id);
    mr_buffer_free(&peer->answers);
    mr_buffer_free(&peer->unfit);
    peer->free_answer = 0;
    peer->watcher = (struct mr_ow_watcher){0};
    atomic_store(&peer->sends_paused, false);
}
