/* Cuts the stream into packets, runs steps, and passes the broker's answers to whoever asked. */
#include <stdlib.h>

#include "base/log.h"
#include "mqtt/codec/topic.h"
#include "mqtt/mqtt.h"
#include "mqtt/server/peer.h"

#define TRANSACTION UINT64_MAX /* only one is open at a time, and no filter has this number */

enum mr_mqtt_code mr_mqtt_code_of(mr_status status)
{
    switch (status) {
    case MR_OK:
        return MR_MQTT_SUCCESS;
    case MR_EDENIED:
        return MR_MQTT_NOT_AUTHORIZED;
    case MR_EFULL:
    case MR_ELIMIT:
        return MR_MQTT_QUOTA_EXCEEDED;
    default:
        return MR_MQTT_FAILURE;
    }
}

void mr_mqtt_close(struct mr_mqtt_peer *peer, enum mr_mqtt_code code, const char *reason)
{
    struct mr_stream *stream = peer->server.stream;
    struct mr_buffer *outbox = mr_stream_lock(stream);
    mr_mqtt_write_farewell(outbox, &peer->dialect, peer->connected,
                           (struct mr_mqtt_outcome){code, reason});
    mr_stream_unlock_and_close(stream);
}

static void close_and_log(struct mr_mqtt_peer *peer, enum mr_mqtt_code code, const char *reason)
{
    mr_server_log_closing(&peer->server, reason);
    mr_mqtt_close(peer, code, reason);
}

void mr_mqtt_give_up(struct mr_mqtt_peer *peer, enum mr_mqtt_code code)
{
    close_and_log(peer, code, mr_last_error());
    peer->step = NULL;
    if (peer->server.phase != MR_SERVER_CLOSING)
        mr_server_hang_up(&peer->server, (struct mr_note){0});
}

static void on_last_error(struct mr_server *server, mr_status status, const char *reason,
                          struct mr_note note)
{
    (void)note;
    struct mr_mqtt_peer *peer = (struct mr_mqtt_peer *)server;
    enum mr_mqtt_code code = mr_mqtt_code_of(status);
    if (!peer->connected)
        code = code == MR_MQTT_FAILURE ? MR_MQTT_UNAVAILABLE : code;
    else if (status == MR_EBUSY)
        code = MR_MQTT_TAKEN_OVER;
    else if (status == MR_ETIMEDOUT)
        code = MR_MQTT_KEEP_ALIVE_TIMEOUT;
    else if (status == MR_ECLOSED)
        code = mr_core_is_stopping(server->core) ? MR_MQTT_SHUTTING_DOWN
                                                 : MR_MQTT_ADMINISTRATIVE_ACTION;
    mr_mqtt_close(peer, code, reason);
}

struct mr_mqtt_note mr_mqtt_await(struct mr_mqtt_peer *peer)
{
    peer->awaited++;
    return (struct mr_mqtt_note){.purpose = MR_MQTT_FOR_STEP};
}

void mr_mqtt_end_wait(struct mr_mqtt_peer *peer)
{
    if (--peer->awaited == 0)
        mr_stream_wake(peer->server.stream);
}

static void keep_refusal(struct mr_mqtt_peer *peer, const struct mr_reply *reply)
{
    size_t size = strlen(reply->reason) + 1;
    pthread_mutex_lock(&peer->server.lock);
    if (!peer->refusal && (peer->refusal = malloc(sizeof *peer->refusal + size))) {
        peer->refusal->status = reply->status;
        memcpy(peer->refusal->reason, reply->reason, size);
    }
    if (!peer->refusal)
        mr_mqtt_close(peer, MR_MQTT_FAILURE, reply->reason);
    pthread_mutex_unlock(&peer->server.lock);
}

mr_status mr_mqtt_take_refusal(struct mr_mqtt_peer *peer)
{
    pthread_mutex_lock(&peer->server.lock);
    struct mr_mqtt_refusal *refusal = peer->refusal;
    peer->refusal = NULL;
    pthread_mutex_unlock(&peer->server.lock);
    mr_status status = refusal ? mr_fail(refusal->status, "%s", refusal->reason) : MR_OK;
    free(refusal);
    return status;
}

/* MQTT has no way to refuse a message at QoS 0, or an acknowledgement, other than to close. */
static void on_unawaited_failure(struct mr_mqtt_peer *peer, const struct mr_reply *reply)
{
    if (reply->kind == MR_REQUEST_CONNECT) {
        enum mr_mqtt_code code = MR_MQTT_UNAVAILABLE;
        if (reply->status == MR_EBUSY || reply->status == MR_ELIMIT)
            code = MR_MQTT_BAD_CLIENT_ID;
        mr_mqtt_close(peer, reply->status == MR_EDENIED ? MR_MQTT_BAD_LOGIN : code, reply->reason);
    } else if (reply->status != MR_ESTALE && reply->status != MR_ENOTFOUND) {
        /* Those two are for a subscription or a reply's destination that has gone. */
        close_and_log(peer, mr_mqtt_code_of(reply->status), reply->reason);
    }
}

static void on_reply(struct mr_server *server, const struct mr_reply *reply)
{
    struct mr_mqtt_peer *peer = (struct mr_mqtt_peer *)server;
    const struct mr_mqtt_note *note = reply->note.data;
    if (note && note->purpose == MR_MQTT_FOR_ACK) {
        mr_mqtt_answer_ack(peer, note->ack,
                           (struct mr_mqtt_outcome){mr_mqtt_code_of(reply->status), reply->reason});
    } else if (note && note->purpose == MR_MQTT_FOR_STEP) {
        if (note->filter)
            note->filter->refusal = (int)reply->status;
        if (reply->status != MR_OK)
            keep_refusal(peer, reply);
        mr_mqtt_end_wait(peer);
    } else if (note && reply->status == MR_OK) {
        mr_mqtt_on_outgoing_saved(peer, note->id);
    } else if (note) {
        close_and_log(peer, mr_mqtt_code_of(reply->status), reply->reason);
    } else {
        on_unawaited_failure(peer, reply);
    }
}

static void refuse(struct mr_mqtt_peer *peer, mr_status status, const struct mr_mqtt_note *note)
{
    on_reply(&peer->server, &(struct mr_reply){MR_REQUEST_SEND, .note = mr_mqtt_as_note(note),
                                               .status = status, .reason = mr_last_error()});
}

void mr_mqtt_submit(struct mr_mqtt_peer *peer, struct mr_request request, struct mr_mqtt_note note)
{
    mr_status status = mr_server_submit(&peer->server, &request, mr_mqtt_as_note(&note));
    if (status != MR_OK)
        refuse(peer, status, &note);
}

/* Leaves the transaction open only on MR_OK. Takes a send's payload whatever the result. */
static mr_status begin_with(struct mr_server *server, struct mr_request change,
                            struct mr_request *record)
{
    struct mr_note none = {0};
    struct mr_request begin = {MR_REQUEST_BEGIN, .transaction = TRANSACTION};
    mr_status begun = mr_server_submit(server, &begin, none);
    change.transaction = record->transaction = TRANSACTION;
    mr_status status = mr_server_submit(server, &change, none);
    /* The client's answer counts even if the broker has meanwhile let go of that message. */
    if (change.kind == MR_REQUEST_SETTLE && (status == MR_ENOTFOUND || status == MR_ESTALE))
        status = MR_OK;
    if (status == MR_OK)
        status = mr_server_submit(server, record, none);
    if (status != MR_OK && begun == MR_OK) {
        struct mr_error error;
        mr_error_save(&error, status);
        mr_server_submit(
            server, &(struct mr_request){MR_REQUEST_ROLLBACK, .transaction = TRANSACTION}, none);
        return mr_error_restore(&error);
    }
    return status;
}

void mr_mqtt_submit_record(struct mr_mqtt_peer *peer, struct mr_mqtt_record *record,
                           const struct mr_request *change, struct mr_mqtt_note note)
{
    struct mr_record texts = {mr_buffer_text(&record->key),
                              .value = mr_buffer_text(&record->value)};
    struct mr_request request = {MR_REQUEST_RECORD, .record = &texts};
    mr_status status = record->key.failed || record->value.failed ? mr_out_of_memory() : MR_OK;
    if (status != MR_OK && change && change->kind == MR_REQUEST_SEND)
        mr_payload_release(change->payload);
    if (status == MR_OK && change) {
        status = begin_with(&peer->server, *change, &request);
        request = (struct mr_request){MR_REQUEST_COMMIT, .transaction = TRANSACTION};
    }
    if (status == MR_OK)
        mr_mqtt_submit(peer, request, note);
    else
        refuse(peer, status, &note);
    mr_mqtt_record_free(record);
}

/* A session may have thousands of filters, and so many steps that others need turns in between. */
static void take_steps(struct mr_mqtt_peer *peer)
{
    int64_t turn_ends = peer->step ? mr_steady_ms() + MR_SERVER_TURN_MS : 0;
    while (peer->step && peer->awaited == 0 && peer->server.phase == MR_SERVER_LOGGED_IN) {
        if (mr_steady_ms() >= turn_ends) {
            mr_stream_wake(peer->server.stream);
            break;
        }
        mr_mqtt_step *step = peer->step;
        peer->step = NULL;
        step(peer);
    }
    peer->server.paused |= peer->step != NULL;
}

static void take_packet(struct mr_mqtt_peer *peer, const struct mr_mqtt_packet *packet)
{
    switch (packet->type) {
    case MR_MQTT_CONNECT:
        mr_mqtt_on_connect(peer, packet);
        break;
    case MR_MQTT_PUBREL:
        mr_mqtt_on_pubrel(peer, packet->id);
        break;
    case MR_MQTT_SUBSCRIBE:
    case MR_MQTT_UNSUBSCRIBE:
        mr_mqtt_on_filters(peer, packet);
        take_steps(peer);
        break;
    case MR_MQTT_PINGREQ:
        mr_server_flush(&peer->server);
        mr_stream_write(peer->server.stream, MR_MQTT_PINGRESP_PACKET);
        break;
    case MR_MQTT_DISCONNECT:
        mr_mqtt_on_disconnect(peer, packet);
        break;
    default:
        mr_mqtt_on_ack(peer, packet);
    }
}

static struct mr_intake on_read(void *context, char *bytes, size_t size)
{
    struct mr_mqtt_peer *peer = context;
    struct mr_server *server = &peer->server;
    const struct mr_broker_options *options = server->options;
    struct mr_mqtt_converter converter = mr_mqtt_converter_for(server->core);
    size_t most =
        (size_t)(peer->dialect.version ? options->max_frame_size : options->max_login_frame_size);
    struct mr_text input = {bytes, size};
    size_t needed = 0;
    while (mr_server_may_read(server) && mr_server_may_send(server)) {
        struct mr_mqtt_packet packet;
        enum mr_mqtt_code code = mr_mqtt_parse(&input, peer->dialect.version, most, &packet);
        if (code != MR_MQTT_SUCCESS) {
            if (!peer->dialect.version)
                peer->dialect.version = packet.connect.version;
            mr_mqtt_give_up(peer, code);
        } else if (packet.type == MR_MQTT_PUBLISH) {
            mr_mqtt_on_publish(peer, &converter, &packet);
        } else if (packet.type != MR_MQTT_INCOMPLETE) {
            take_packet(peer, &packet);
        } else {
            needed = packet.size;
            break;
        }
    }
    mr_mqtt_converter_free(&converter);
    mr_mqtt_pump(peer);
    return mr_server_end_read(server, (struct mr_intake){size - input.size, needed}, size);
}

static void on_wake(void *context)
{
    struct mr_mqtt_peer *peer = context;
    mr_server_on_wake(context);
    take_steps(peer);
    mr_mqtt_pump(peer);
    if (peer->step && peer->server.phase == MR_SERVER_LOGGED_IN)
        mr_stream_pause(peer->server.stream);
}

/* A flush is either a step's, for a filter that another replaces, or part of resuming. */
static void on_flushed(void *context, void *consumer)
{
    const struct mr_mqtt_filter *filter = consumer;
    if (filter->source == MR_MQTT_PRESETTLED)
        mr_mqtt_end_wait(context);
    else
        mr_mqtt_end_inherited(context, filter->number);
}

static void free_peer(struct mr_server *server)
{
    struct mr_mqtt_peer *peer = (struct mr_mqtt_peer *)server;
    mr_mqtt_free_publishing(peer);
    mr_mqtt_free_aliases(peer);
    free(peer->refusal);
}

static const struct mr_link_events events = {
    .deliver = mr_mqtt_on_deliver,
    .end = on_flushed,
    .confirm = mr_server_on_confirm,
    .fail = mr_server_on_fail,
    .pause = mr_server_on_pause,
    .since_large_write = mr_server_since_large_write,
    .state = mr_server_on_state,
};

static const struct mr_server_ops ops = {
    .protocol = "mqtt",
    .title = "MQTT",
    .events = &events,
    .reply = on_reply,
    .last_error = on_last_error,
    .logged_in = mr_mqtt_on_logged_in,
    .logged_out = mr_mqtt_on_logged_out,
    .free = free_peer,
};

static mr_status on_open(struct mr_stream *stream, void **context)
{
    const struct mr_listener_options *listener = mr_stream_protocol_options(stream);
    struct mr_mqtt_peer *peer = mr_server_create(sizeof *peer, &ops, stream, *context);
    if (!peer)
        return mr_out_of_memory();
    peer->table = mr_mqtt_sessions_of(peer->server.core);
    peer->dispatch_async = listener->mqtt_dispatch_async;
    peer->dialect.max_packet_size = MR_MQTT_MAX_PACKET;
    mr_list_init(&peer->waiting);
    *context = peer;
    return MR_OK;
}

static struct mr_text destination_of(void *context, struct mr_text start, struct mr_buffer *scratch)
{
    (void)context;
    struct mr_text topic = mr_mqtt_peek_topic(start);
    return topic.size && mr_mqtt_append_destination(scratch, topic) ? mr_buffer_text(scratch)
                                                                    : (struct mr_text){0};
}

const struct mr_protocol mr_mqtt_server = {
    .is_binary = true,
    .open = on_open,
    .read = on_read,
    .wake = on_wake,
    .destination_of = destination_of,
    MR_SERVER_STREAM_CALLS,
};
