/* Plain STOMP settles one message at a time, by an id of the broker's, which is kept here. */
#include <stdlib.h>

#include "stomp/client/client.h"

void mr_stomp_client_free_unacked(struct mr_stomp_client_unacked *unacked)
{
    if (unacked)
        mr_delivery_release(&unacked->delivery);
    free(unacked);
}

bool mr_stomp_client_keep_ack_id(struct mr_stomp_client_subscription *subscription,
                                 const struct mr_delivery *delivery, struct mr_text id)
{
    struct mr_stomp_client_unacked *unacked = malloc(sizeof *unacked + id.size + 1);
    if (!unacked || !mr_idmap_put(&subscription->ack_ids, delivery->tag, unacked)) {
        free(unacked);
        return false;
    }
    unacked->delivery = *delivery;
    mr_delivery_retain(delivery);
    *mr_stomp_copy(unacked->id, id) = '\0';
    return true;
}

void mr_stomp_client_add_ack(struct mr_buffer *to, enum mr_stomp_command command, const char *id,
                             uint64_t transaction, uint64_t receipt)
{
    struct mr_stomp_writer writer = mr_stomp_start(to, MR_STOMP_1_2, command);
    mr_stomp_add(writer, "id", mr_text_of(id));
    if (transaction)
        mr_stomp_add_number(writer, "transaction", (int64_t)transaction);
    if (receipt)
        mr_stomp_add_number(writer, "receipt", (int64_t)receipt);
    mr_stomp_finish(writer, (struct mr_text){0});
}

uint64_t mr_stomp_client_first_tag(struct mr_stomp_client_subscription *subscription,
                                   const struct mr_settlement *settlement)
{
    while (subscription->oldest_tag < settlement->last &&
           !mr_idmap_get(&subscription->ack_ids, subscription->oldest_tag))
        subscription->oldest_tag++;
    return settlement->first > subscription->oldest_tag ? settlement->first
                                                        : subscription->oldest_tag;
}

/* An id that a transaction has used stays until the commit, since a rollback needs it again. */
void mr_stomp_client_add_acks(struct mr_buffer *to,
                              struct mr_stomp_client_subscription *subscription,
                              const struct mr_settlement *settlement,
                              struct mr_stomp_client_transaction *transaction, uint64_t receipt)
{
    struct mr_idmap *ids = &subscription->ack_ids;
    for (uint64_t tag = mr_stomp_client_first_tag(subscription, settlement);
         tag <= settlement->last; tag++) {
        const struct mr_stomp_client_unacked *unacked = mr_idmap_get(ids, tag);
        if (!unacked)
            continue;
        mr_stomp_client_add_ack(to, MR_STOMP_ACK, unacked->id,
                                transaction ? transaction->number : 0,
                                tag == settlement->last ? receipt : 0);
        struct mr_stomp_client_tag used = {subscription->number, tag};
        if (transaction)
            mr_buffer_append(&transaction->settled, &used, sizeof used);
        else
            mr_stomp_client_free_unacked(mr_idmap_remove(ids, tag));
    }
}

void mr_stomp_client_commit_acks_locked(struct mr_stomp_client *client,
                                        const struct mr_stomp_client_transaction *transaction)
{
    const struct mr_stomp_client_tag *used =
        mr_buffer_items(&transaction->settled, struct mr_stomp_client_tag);
    for (size_t i = 0; i < mr_buffer_count(&transaction->settled, struct mr_stomp_client_tag);
         i++) {
        struct mr_stomp_client_subscription *subscription =
            mr_idmap_get(&client->subscriptions, used[i].subscription);
        if (subscription)
            mr_stomp_client_free_unacked(mr_idmap_remove(&subscription->ack_ids, used[i].tag));
    }
}

void mr_stomp_client_free_ack_ids(struct mr_stomp_client_subscription *subscription)
{
    struct mr_stomp_client_unacked *unacked;
    for (size_t cursor = 0; (unacked = mr_idmap_next(&subscription->ack_ids, &cursor));)
        mr_stomp_client_free_unacked(unacked);
    mr_list_each (waiting, &subscription->retries, struct mr_stomp_client_unacked, node)
        mr_stomp_client_free_unacked(waiting);
    mr_list_init(&subscription->retries);
    mr_idmap_free(&subscription->ack_ids);
    subscription->oldest_tag = subscription->last_tag + 1;
}
