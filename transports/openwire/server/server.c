/*
 * Cuts the stream into frames and hands each command to its handler. A command that is refused gets
 * an exception and the connection goes on. Only input that is not OpenWire ends it.
 */
#include "openwire/openwire.h"

#include "message/java_data.h"
#include "openwire/codec/layout.h"
#include "openwire/codec/names.h"
#include "openwire/server/peer.h"

enum {
    PREVIEW_SIZE = 4096, /* of a frame that is too large: enough to see who sent it, and in what */
    MOST_INFLATED = 1 << 20 /* after this much, a read lets the loop's other streams have a turn */
};

static bool is_message(uint8_t type)
{
    return type >= MR_OW_MESSAGE && type <= MR_OW_BLOB_MESSAGE;
}

static mr_status remove_object(struct mr_ow_peer *peer, const union mr_ow_command *command,
                               struct mr_ow_answer *answer)
{
    const struct mr_ow_id *id = &command->remove_info.object;
    if (id->type < MR_OW_CONNECTION_ID || id->type > MR_OW_PRODUCER_ID)
        return mr_fail(MR_EINVAL, "the command names nothing to remove");
    if (id->type != MR_OW_CONSUMER_ID)
        mr_ow_remove_producers(peer, id);
    if (id->type != MR_OW_PRODUCER_ID)
        mr_ow_remove_consumers(peer, id, command->remove_info.last_delivered);
    if (id->type == MR_OW_CONSUMER_ID || id->type == MR_OW_SESSION_ID)
        mr_ow_remove_watcher(peer, id);
    if (id->type != MR_OW_CONNECTION_ID)
        return MR_OK;
    mr_status status = mr_server_log_out(&peer->server, mr_ow_note(answer));
    answer->deferred = status == MR_OK;
    return status;
}

/* The commands that need a login. */
static mr_ow_handler *const handlers[UINT8_MAX + 1] = {
    [MR_OW_CONSUMER_INFO] = mr_ow_add_consumer,
    [MR_OW_PRODUCER_INFO] = mr_ow_add_producer,
    [MR_OW_TRANSACTION_INFO] = mr_ow_transact,
    [MR_OW_DESTINATION_INFO] = mr_ow_change_destination,
    [MR_OW_REMOVE_SUBSCRIPTION_INFO] = mr_ow_delete_durable,
    [MR_OW_REMOVE_INFO] = remove_object,
    [MR_OW_CONSUMER_CONTROL] = mr_ow_set_prefetch,
    [MR_OW_MESSAGE_PULL] = mr_ow_pull,
    [MR_OW_MESSAGE_ACK] = mr_ow_acknowledge,
    [MR_OW_MESSAGE] = mr_ow_send_message,
    [MR_OW_BYTES_MESSAGE] = mr_ow_send_message,
    [MR_OW_MAP_MESSAGE] = mr_ow_send_message,
    [MR_OW_OBJECT_MESSAGE] = mr_ow_send_message,
    [MR_OW_STREAM_MESSAGE] = mr_ow_send_message,
    [MR_OW_TEXT_MESSAGE] = mr_ow_send_message,
};

static void on_beat(void *context)
{
    mr_ow_send(context, &(struct mr_ow_head){.type = MR_OW_KEEP_ALIVE_INFO});
}

static mr_status serve(struct mr_ow_peer *peer, const union mr_ow_command *command,
                       struct mr_ow_answer *answer)
{
    uint8_t type = command->head.type;
    if (handlers[type] && peer->server.phase == MR_SERVER_LOGGED_IN)
        return handlers[type](peer, command, answer);
    if (type == MR_OW_WIRE_FORMAT_INFO)
        return mr_ow_negotiate(peer, command, answer);
    if (!peer->negotiated)
        return mr_fail(MR_EPROTOCOL, "an OpenWire connection must start with its wire format");

    switch (type) {
    case MR_OW_CONNECTION_INFO:
        return mr_ow_log_in(peer, command, answer);
    case MR_OW_KEEP_ALIVE_INFO:
        if (answer->command.response_required)
            on_beat(peer);
        answer->command.response_required = false;
        return MR_OK;
    case MR_OW_SHUTDOWN_INFO: /* the connection ends once this is answered */
    case MR_OW_NONE:
    case MR_OW_SESSION_INFO: /* a session is only a number in the ids of its parts */
    case MR_OW_CONNECTION_CONTROL:
    case MR_OW_CONNECTION_ERROR:
    case MR_OW_RESPONSE: /* a failover client replays one for a request that it had no answer to */
        return MR_OK;
    case MR_OW_BROKER_INFO:
        return mr_fail(MR_EPROTOCOL, MR_OW_NO_NETWORKS);
    default:
        return handlers[type]
                   ? mr_fail(MR_EDENIED, "the connection has not logged in")
                   : mr_fail(MR_EPROTOCOL, "OpenWire type %d is not for a client to send", type);
    }
}

/* A small frame may hold a large body, which then needs room as a large frame does. */
static mr_status begin_content(struct mr_ow_peer *peer, const struct mr_ow_message *message)
{
    size_t size = mr_ow_inflated_size(message, &peer->incoming);
    if (size > (uint64_t)peer->server.options->max_frame_size)
        return MR_OK; /* the import refuses it */
    if (size > MR_SMALL_INPUT) {
        mr_server_flush(&peer->server); /* so that earlier sends are counted */
        mr_status status = mr_stream_claim_room(peer->server.stream, size);
        if (status != MR_OK)
            return status;
    }
    peer->inflated += size;
    return mr_ow_huge_begin(message, size, &peer->incoming);
}

/* MR_EBUSY: the frame waits for room, or has more slices to go. It will be offered again. */
static mr_status prepare_content(struct mr_ow_peer *peer, const struct mr_ow_message *message)
{
    mr_status status = peer->incoming.huge ? MR_OK : begin_content(peer, message);
    if (!peer->incoming.huge)
        return status;
    bool is_ready = mr_ow_huge_advance(message, &peer->incoming);
    if (is_ready)
        peer->inflated = MOST_INFLATED;
    else
        mr_stream_yield_in_frame(peer->server.stream);
    return is_ready ? MR_OK : MR_EBUSY;
}

/*
 * A frame past the limit comes as a preview, so that the call that sent it can be failed. False if
 * the frame must be offered again.
 */
static bool read_frame(struct mr_ow_peer *peer, struct mr_text frame, size_t full_size)
{
    uint8_t type = frame.size > 0 ? (uint8_t)frame.data[0] : MR_OW_NONE;
    if (!is_message(type) && type != MR_OW_MESSAGE_ACK)
        mr_server_flush(&peer->server);

    union mr_ow_command command;
    mr_status status = mr_ow_decode(frame, peer->version, &peer->strings, &command);
    if (full_size > (uint64_t)peer->server.options->max_frame_size)
        status = mr_fail(MR_ELIMIT, "a frame of %zu bytes is larger than maxFrameSize (%lld)",
                         full_size, (long long)peer->server.options->max_frame_size);

    if (status == MR_OK && is_message(type) && mr_ow_may_be_huge(&command.message) &&
        peer->server.phase == MR_SERVER_LOGGED_IN &&
        (status = prepare_content(peer, &command.message)) == MR_EBUSY)
        return false;

    mr_ow_note_command(&peer->replay, command.head.id);
    struct mr_ow_answer answer = {.command = command.head};
    if (status == MR_OK)
        status = serve(peer, &command, &answer);
    else if (is_message(command.head.type))
        mr_ow_refuse_message(peer, &command.message, full_size, &answer);
    else if (status != MR_EUNSUPPORTED)
        status = MR_EPROTOCOL; /* it may have been part of a transaction, so nothing can follow */

    if (peer->incoming.huge) /* it was refused before its content was asked for */
        mr_ow_huge_drop(&peer->incoming);

    if (!answer.deferred && (status != MR_EPROTOCOL || answer.command.response_required))
        mr_ow_give_answer(peer, &answer, status, status == MR_OK ? NULL : mr_last_error());
    if (status == MR_EPROTOCOL)
        mr_server_give_up(&peer->server, status, (struct mr_note){0});
    else if (type == MR_OW_SHUTDOWN_INFO)
        mr_server_hang_up(&peer->server, (struct mr_note){0});
    return true;
}

/* How much of a frame of this size to read before acting on it. */
static mr_status size_to_read(const struct mr_ow_peer *peer, size_t size, size_t *out)
{
    int64_t login_limit = peer->server.options->max_login_frame_size;
    if (!peer->negotiated && size > (uint64_t)login_limit)
        return mr_fail(MR_EPROTOCOL, "this port speaks OpenWire, and the client does not");
    if (peer->server.phase == MR_SERVER_LOGGED_OUT && size > (uint64_t)login_limit)
        return mr_fail(MR_ELIMIT, "a frame of %zu bytes is larger than maxLoginFrameSize (%lld)",
                       size, (long long)login_limit);
    if (size > INT32_MAX)
        return mr_fail(MR_EPROTOCOL, "an OpenWire frame has a negative size");
    bool too_large = size > (uint64_t)peer->server.options->max_frame_size;
    *out = too_large && size > PREVIEW_SIZE ? PREVIEW_SIZE : size;
    return MR_OK;
}

/* Takes one frame, or part of one that is being discarded. Taking nothing ends the read. */
static struct mr_intake take_frame(struct mr_ow_peer *peer, struct mr_text input)
{
    if (peer->to_discard) {
        size_t size = input.size < peer->to_discard ? input.size : peer->to_discard;
        peer->to_discard -= size;
        return (struct mr_intake){.consumed = size};
    }
    if (input.size < MR_OW_PREFIX_SIZE)
        return (struct mr_intake){0};

    struct mr_java_reader reader = {.rest = input};
    size_t size = mr_java_read(&reader, MR_OW_PREFIX_SIZE), wanted = 0;
    mr_status status = size_to_read(peer, size, &wanted);
    if (status != MR_OK) {
        mr_server_give_up(&peer->server, status, (struct mr_note){0});
        return (struct mr_intake){0};
    }
    if (reader.rest.size < wanted)
        return (struct mr_intake){.needed = MR_OW_PREFIX_SIZE + wanted};

    struct mr_text frame = mr_java_read_bytes(&reader, wanted);
    /* A frame that is partly decoded must not pause, since it holds room that others wait for. */
    if (wanted > 0 && is_message((uint8_t)frame.data[0]) && !peer->incoming.huge &&
        !mr_server_may_send(&peer->server))
        return (struct mr_intake){0};
    if (!read_frame(peer, frame, size))
        return (struct mr_intake){0};
    peer->to_discard = size - wanted;
    return (struct mr_intake){.consumed = MR_OW_PREFIX_SIZE + wanted};
}

static struct mr_intake on_read(void *context, char *bytes, size_t size)
{
    struct mr_ow_peer *peer = context;
    mr_ow_end_grace_if_due(peer);
    mr_ow_reject_unfit(peer);

    struct mr_intake total = {0}, step = {.consumed = 1};
    for (peer->inflated = 0; step.consumed > 0 && mr_server_may_read(&peer->server);) {
        if (peer->inflated >= MOST_INFLATED) {
            mr_stream_yield(peer->server.stream);
            break;
        }
        step = take_frame(peer, (struct mr_text){bytes + total.consumed, size - total.consumed});
        total = (struct mr_intake){total.consumed + step.consumed, step.needed};
    }
    mr_ow_scratch_trim(&peer->incoming, MR_OW_SCRATCH_KEPT);
    mr_ow_buffer_trim(&peer->strings, MR_OW_SCRATCH_KEPT);
    mr_ow_buffer_trim(&peer->words, MR_OW_SCRATCH_KEPT);
    mr_ow_buffer_trim(&peer->last_destination, MR_OW_SCRATCH_KEPT);
    return mr_server_end_read(&peer->server, total, size);
}

static void on_wake(void *context)
{
    mr_ow_reject_unfit(context);
    mr_server_on_wake(context);
}

/* A message that is cut short fails to decode, but its first fields have been read by then. */
static struct mr_text destination_of(void *context, struct mr_text start, struct mr_buffer *scratch)
{
    const struct mr_ow_peer *peer = context;
    if (start.size <= MR_OW_PREFIX_SIZE || !is_message((uint8_t)start.data[MR_OW_PREFIX_SIZE]))
        return (struct mr_text){0};
    struct mr_buffer strings = {0};
    union mr_ow_command command;
    (void)mr_ow_decode(mr_text_after(start, MR_OW_PREFIX_SIZE), peer->version, &strings, &command);
    struct mr_text name = mr_ow_destination_import(&command.message.destination, scratch);
    mr_buffer_free(&strings);
    return name;
}

const struct mr_protocol mr_openwire_server = {
    .open = mr_ow_on_open,
    .read = on_read,
    .wake = on_wake,
    .beat = on_beat,
    .destination_of = destination_of,
    MR_SERVER_STREAM_CALLS,
};
