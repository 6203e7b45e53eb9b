/* Plain STOMP settles one message at a time, by an id of the broker's, which is kept here. */
#include <stdlib.h>

#include "stomp/client/client.h"

bool mr_stomp_client_keep_ack_id(struct mr_stomp_client_subscription *subscription, uint64_t tag,
                                 struct mr_text id)
{
    char *copy = strndup(id.data, id.size);
    if (copy && mr_idmap_put(&subscription->ack_ids, tag, copy))
        return true;
    free(copy);
    return false;
}

static void add_ack(struct mr_buffer *to, const char *id, enum mr_outcome outcome,
                    const struct mr_stomp_client_transaction *transaction, uint64_t receipt)
{
    bool failed = outcome == MR_FAILED || outcome == MR_REJECTED;
    struct mr_stomp_writer writer =
        mr_stomp_start(to, MR_STOMP_1_2, failed ? MR_STOMP_NACK : MR_STOMP_ACK);
    mr_stomp_add(writer, "id", mr_text_of(id));
    if (outcome == MR_REJECTED)
        mr_stomp_add(writer, "requeue", MR_TEXT("false"));
    if (transaction)
        mr_stomp_add_number(writer, "transaction", (int64_t)transaction->number);
    if (receipt)
        mr_stomp_add_number(writer, "receipt", (int64_t)receipt);
    mr_stomp_finish(writer, (struct mr_text){0});
}

/* An id that a transaction has used stays until the commit, since a rollback needs it again. */
void mr_stomp_client_add_acks(struct mr_buffer *to,
                              struct mr_stomp_client_subscription *subscription,
                              const struct mr_settlement *settlement,
                              struct mr_stomp_client_transaction *transaction, uint64_t receipt)
{
    struct mr_idmap *ids = &subscription->ack_ids;
    while (subscription->oldest_tag < settlement->last &&
           !mr_idmap_get(ids, subscription->oldest_tag))
        subscription->oldest_tag++;
    uint64_t first =
        settlement->first > subscription->oldest_tag ? settlement->first : subscription->oldest_tag;

    for (uint64_t tag = first; tag <= settlement->last; tag++) {
        const char *id = mr_idmap_get(ids, tag);
        if (!id)
            continue;
        add_ack(to, id, settlement->outcome, transaction, tag == settlement->last ? receipt : 0);
        struct mr_stomp_client_tag used = {subscription->number, tag};
        if (transaction)
            mr_buffer_append(&transaction->settled, &used, sizeof used);
        else
            free(mr_idmap_remove(ids, tag));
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
            free(mr_idmap_remove(&subscription->ack_ids, used[i].tag));
    }
}

void mr_stomp_client_free_ack_ids(struct mr_stomp_client_subscription *subscription)
{
    char *id;
    for (size_t cursor = 0; (id = mr_idmap_next(&subscription->ack_ids, &cursor));)
        free(id);
    mr_idmap_free(&subscription->ack_ids);
    subscription->oldest_tag = subscription->last_tag + 1;
}
