/*
 * Sends and transactions. A message names its own destination, so a producer is remembered only if
 * it has a window: its sends then carry a token, and the ProducerAck waits for as long as they do.
 */
#include <stdlib.h>

#include "base/error.h"
#include "message/name.h"
#include "openwire/layout.h"
#include "openwire/names.h"
#include "openwire/peer.h"

enum {
    WINDOW_OVERHEAD = 1024 /* what the client charges a message beyond its content and properties */
};

mr_status mr_ow_add_producer(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    (void)answer;
    const struct mr_ow_producer_info *info = &command->producer_info;
    struct mr_ow_key key = mr_ow_key_of(&info->producer);
    if (info->window_size <= 0 || mr_ow_parts_find(&peer->producers, key))
        return MR_OK;
    if (peer->producers.by_key.count >= (uint64_t)peer->options->max_subscriptions)
        return mr_fail(MR_ELIMIT,
                       "the connection has maxSubscriptions (%zu) producers with a window",
                       peer->producers.by_key.count);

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
}

static void note_window(struct mr_ow_peer *peer, const struct mr_ow_message *message, size_t size,
                        struct mr_ow_answer *answer)
{
    answer->part = mr_ow_key_of(&message->producer);
    if (!message->head.response_required && mr_ow_parts_find(&peer->producers, answer->part))
        answer->window =
            size < INT32_MAX - WINDOW_OVERHEAD ? (int32_t)size + WINDOW_OVERHEAD : INT32_MAX;
}

void mr_ow_doom(struct mr_ow_peer *peer, uint64_t transaction)
{
    if (!transaction || mr_idmap_get(&peer->doomed, transaction))
        return;
    bool has_room = peer->doomed.count < (uint64_t)peer->options->max_transactions;
    char *cause = has_room ? strdup(mr_last_error()) : NULL;
    if (!cause || !mr_idmap_put(&peer->doomed, transaction, cause)) {
        free(cause);
        peer->phase = MR_OW_CLOSING; /* which rolls it back too */
        mr_ow_hang_up(peer, MR_EROLLEDBACK, mr_last_error());
    }
}

void mr_ow_refuse_message(struct mr_ow_peer *peer, const struct mr_ow_message *message, size_t size,
                          struct mr_ow_answer *answer)
{
    note_window(peer, message, size, answer);
    mr_ow_doom(peer, mr_ow_transaction_of(&message->transaction));
}

/* Only asked after a failure, to choose the exception. Keeps the sentence that there is. */
static bool has_bad_destination(struct mr_ow_peer *peer, const struct mr_ow_message *message)
{
    char reason[MR_ERROR_SIZE];
    strncpy(reason, mr_last_error(), sizeof reason - 1)[sizeof reason - 1] = '\0';
    struct mr_text rest = mr_ow_destination_import(&message->destination, &peer->words), part;
    bool bad = !rest.data;
    for (struct mr_name name; !bad && mr_text_split(&rest, ',', &part);)
        bad = mr_name_parse(part, (size_t)peer->options->max_name_length, &name) != MR_OK ||
              name.wildcard;
    mr_set_error("%s", reason);
    return bad;
}

mr_status mr_ow_send_message(struct mr_ow_peer *peer, const union mr_ow_command *command,
                             struct mr_ow_answer *answer)
{
    const struct mr_ow_message *message = &command->message;
    const struct mr_ow_limits limits = {.max_body_size = (size_t)peer->options->max_frame_size,
                                        .max_properties = (size_t)peer->options->max_headers};
    size_t size = message->content.bytes.size + message->properties.size;
    note_window(peer, message, size, answer);

    struct mr_request request = {MR_REQUEST_SEND,
                                 .transaction = mr_ow_transaction_of(&message->transaction)};
    mr_status status = mr_ow_message_import(message, &limits, &peer->incoming, &request.payload);
    if (status == MR_OK)
        status = mr_ow_submit(peer, request, answer);
    if (status != MR_OK) {
        peer->gathered.destination.size = 0; /* the next goes alone, for its own exception */
        answer->bad_destination = has_bad_destination(peer, message);
        mr_ow_refuse_message(peer, message, size, answer);
    }
    return status;
}

static mr_status roll_back(struct mr_ow_peer *peer, uint64_t transaction,
                           struct mr_ow_answer *answer)
{
    pthread_mutex_lock(&peer->lock);
    mr_ow_end_transaction_locked(peer, transaction, false);
    pthread_mutex_unlock(&peer->lock);
    return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_ROLLBACK, .transaction = transaction},
                        answer);
}

static mr_status commit(struct mr_ow_peer *peer, uint64_t transaction, struct mr_ow_answer *answer)
{
    char *cause = mr_idmap_remove(&peer->doomed, transaction);
    if (cause) {
        roll_back(peer, transaction, &(struct mr_ow_answer){0});
        mr_set_error("the transaction was rolled back: %s", cause);
        free(cause);
        return MR_EROLLEDBACK;
    }
    answer->sequel = MR_OW_END_COMMIT;
    answer->subject = transaction;
    return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_COMMIT, .transaction = transaction},
                        answer);
}

mr_status mr_ow_transact(struct mr_ow_peer *peer, const union mr_ow_command *command,
                         struct mr_ow_answer *answer)
{
    uint64_t transaction = mr_ow_transaction_of(&command->transaction_info.transaction);
    switch (command->transaction_info.operation) {
    case MR_OW_BEGIN:
        return mr_ow_submit(peer, (struct mr_request){MR_REQUEST_BEGIN, .transaction = transaction},
                            answer);
    case MR_OW_COMMIT:
        return commit(peer, transaction, answer);
    case MR_OW_ROLLBACK:
        free(mr_idmap_remove(&peer->doomed, transaction));
        return roll_back(peer, transaction, answer);
    default:
        return mr_fail(MR_EUNSUPPORTED, MR_OW_NO_XA);
    }
}
