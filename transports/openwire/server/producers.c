/*
 * Sends and transactions. A message names its own destination, so a send looks its producer up
 * only if some have a window: its sends then carry a token, and the ProducerAck waits for as long
 * as they do.
 */
#include <stdlib.h>

#include "base/error.h"
#include "broker/sockets.h"
#include "message/name.h"
#include "openwire/codec/layout.h"
#include "openwire/codec/names.h"
#include "openwire/server/peer.h"

enum {
    MOST_UNCOUNTED = 8,    /* windows of producers that the broker has refused */
    WINDOW_OVERHEAD = 1024 /* what the client charges a message beyond its content and properties */
};

struct announced {
    struct mr_ow_part part;
    uint64_t number;
};

/* Has the broker count a producer, unless it has neither a destination nor a window. */
static mr_status announce(struct mr_ow_peer *peer, const struct mr_ow_producer_info *info)
{
    struct mr_ow_key key = mr_ow_key_of(&info->producer);
    struct mr_buffer *room = &peer->incoming.fields[MR_FIELD_DESTINATION];
    struct mr_producer producer = {mr_ow_destination_import(&info->destination, room),
                                   {key.session, key.value}};
    if (room->failed)
        return mr_out_of_memory();
    if ((!producer.destination.size && info->window_size <= 0) ||
        mr_ow_parts_find(&peer->announced, key))
        return MR_OK;
    struct announced *announced = malloc(sizeof *announced);
    if (announced)
        *announced = (struct announced){.part.key = key, .number = ++peer->last_subscription};
    if (!announced || !mr_ow_parts_add(&peer->announced, &announced->part)) {
        free(announced);
        return mr_out_of_memory();
    }
    struct mr_request request = {MR_REQUEST_ADD_PRODUCER, .subscription = announced->number,
                                 .producer = &producer};
    mr_status status = mr_link_submit(peer->server.link, &request);
    if (status != MR_OK) {
        mr_ow_parts_remove(&peer->announced, &announced->part);
        free(announced);
    }
    return status;
}

mr_status mr_ow_add_producer(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    (void)answer;
    const struct mr_ow_producer_info *info = &command->producer_info;
    struct mr_ow_key key = mr_ow_key_of(&info->producer);
    /* A refused producer goes unannounced, and its sends get the exception. A window needs room. */
    mr_status status = announce(peer, info);
    if (info->window_size <= 0 || mr_ow_parts_find(&peer->producers, key))
        return MR_OK;
    if (status != MR_OK &&
        peer->producers.by_key.count >= peer->announced.by_key.count + MOST_UNCOUNTED)
        return status;

    struct mr_ow_part *producer = malloc(sizeof *producer);
    if (!producer)
        return mr_out_of_memory();
    producer->key = key;
    if (!mr_ow_parts_add(&peer->producers, producer)) {
        free(producer);
        return mr_out_of_memory();
    }
    return MR_OK;
}

void mr_ow_remove_producers(struct mr_ow_peer *peer, const struct mr_ow_id *owner)
{
    struct mr_list gone;
    mr_ow_parts_take(&peer->producers, owner, &gone);
    mr_list_each (producer, &gone, struct mr_ow_part, node)
        free(producer);
    mr_ow_parts_take(&peer->announced, owner, &gone);
    mr_list_each (announced, &gone, struct announced, part.node) {
        struct mr_request request = {MR_REQUEST_REMOVE_PRODUCER, .subscription = announced->number};
        if (peer->server.link)
            mr_link_submit(peer->server.link, &request); /* refused only if it has ended already */
        free(announced);
    }
}

static void note_window(struct mr_ow_peer *peer, const struct mr_ow_message *message, size_t size,
                        struct mr_ow_answer *answer)
{
    answer->part = mr_ow_key_of(&message->producer);
    if (!message->head.response_required && mr_ow_parts_find(&peer->producers, answer->part))
        answer->window =
            size < INT32_MAX - WINDOW_OVERHEAD ? (int32_t)size + WINDOW_OVERHEAD : INT32_MAX;
}

void mr_ow_refuse_message(struct mr_ow_peer *peer, const struct mr_ow_message *message, size_t size,
                          struct mr_ow_answer *answer)
{
    note_window(peer, message, size, answer);
    mr_server_set_rollback_only(&peer->server, mr_ow_transaction_of(peer, &message->transaction));
}

/* Chooses the exception for a failed send, and leaves mr_last_error as it was. */
static bool has_bad_destination(struct mr_ow_peer *peer, const struct mr_ow_message *message)
{
    struct mr_error error;
    mr_error_save(&error, MR_EINVAL);
    struct mr_text rest = mr_ow_destination_import(&message->destination, &peer->words), part;
    bool bad = !rest.data;
    for (struct mr_name name; !bad && mr_text_split(&rest, ',', &part);)
        bad = mr_name_parse(part, (size_t)peer->server.options->max_name_length, &name) != MR_OK ||
              name.wildcard;
    (void)mr_error_restore(&error);
    return bad;
}

mr_status mr_ow_send_message(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    const struct mr_ow_message *message = &command->message;
    const struct mr_ow_limits limits = {
        .max_body_size = (size_t)peer->server.options->max_frame_size,
        .max_properties = (size_t)peer->server.options->max_headers};
    size_t size = message->content.bytes.size + message->properties.size;
    note_window(peer, message, size, answer);

    struct mr_request request = {MR_REQUEST_SEND,
                                 .transaction = mr_ow_transaction_of(peer, &message->transaction)};
    mr_status status = mr_core_check_headers(peer->server.core, message->properties.size);
    if (status == MR_OK)
        status = mr_ow_message_import(message, &limits, &peer->incoming, &request.payload);
    if (status == MR_OK)
        status = mr_ow_submit(peer, request, answer);
    if (status != MR_OK) {
        peer->last_destination.size = 0; /* the next goes alone, for its own exception */
        answer->bad_destination = has_bad_destination(peer, message);
        mr_ow_refuse_message(peer, message, size, answer);
    }
    return status;
}

mr_status mr_ow_transact(struct mr_ow_peer *peer, const union mr_ow_command *command,
                         struct mr_ow_answer *answer)
{
    const struct mr_ow_transaction_info *info = &command->transaction_info;
    if (info->transaction.type == MR_OW_XA_TRANSACTION_ID || info->operation == MR_OW_RECOVER)
        return mr_ow_xa_transact(peer, command, answer);
    struct mr_request request = {.transaction = mr_ow_transaction_of(peer, &info->transaction)};
    if (info->operation == MR_OW_BEGIN)
        request.kind = MR_REQUEST_BEGIN;
    else if (info->operation == MR_OW_COMMIT)
        request.kind = MR_REQUEST_COMMIT;
    else if (info->operation == MR_OW_ROLLBACK)
        request.kind = MR_REQUEST_ROLLBACK;
    else
        return mr_fail(MR_EINVAL, "a local transaction has no operation %d", info->operation);
    answer->is_commit = request.kind == MR_REQUEST_COMMIT;
    if (request.kind != MR_REQUEST_BEGIN) {
        peer->replay.ends = 0; /* a replay ends no local transaction, so it is over */
        mr_ow_replay_judge(peer, request.transaction);
    }
    mr_status status = mr_ow_submit(peer, request, answer);
    if (status == MR_OK && request.kind == MR_REQUEST_BEGIN)
        mr_ow_replay_watch(peer, request.transaction);
    return status;
}
