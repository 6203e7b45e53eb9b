#include "broker/rights.h"

#include "broker/interest.h"
#include "broker/transaction.h"

static mr_status find_user(const struct mr_peer *peer, const struct mr_access *access,
                           const struct mr_user **out)
{
    *out = mr_access_find(access, peer->user_name);
    if (!peer->user && mr_access_has_users(access) && !peer->needs_no_login)
        return mr_fail(MR_EDENIED, "the broker has users now, and needs a login");
    if (peer->user && !*out)
        return mr_fail(MR_EDENIED, "the user %s has been removed", mr_user_name(peer->user));
    if (peer->gave_password && !mr_user_has_same_password(*out, peer->user))
        return mr_fail(MR_EDENIED, "the password of the user %s has changed", peer->user_name);
    return MR_OK;
}

mr_status mr_rights_renew_login_locked(struct mr_peer *peer)
{
    pthread_mutex_lock(&peer->core->lock);
    struct mr_access *access = mr_access_retain(peer->core->access);
    pthread_mutex_unlock(&peer->core->lock);

    const struct mr_user *user;
    mr_status status = find_user(peer, access, &user);
    pthread_mutex_lock(&peer->user_lock);
    peer->user = status == MR_OK ? user : mr_user_without_rights();
    pthread_mutex_unlock(&peer->user_lock);
    mr_access_release(peer->access);
    peer->access = access;
    return status;
}

static mr_status check_subscription(struct mr_subscription *subscription)
{
    struct mr_peer *peer = subscription->peer;
    struct mr_text rest = mr_text_of(subscription->names), part;
    struct mr_name name;
    mr_status status = MR_OK;
    while (status == MR_OK && mr_text_split(&rest, ',', &part))
        status = mr_peer_parse_name(peer, part, MR_RIGHT_READ, &name);
    return status;
}

/* A new right may cover dead letters, or a virtual topic's copies, that were skipped before. */
static void offer_skipped_messages(struct mr_subscription *subscription)
{
    struct mr_core *core = subscription->peer->core;
    pthread_mutex_lock(&core->lock);
    if (subscription->interest)
        mr_interest_rewind_locked(subscription->interest);
    pthread_mutex_unlock(&core->lock);
}

static mr_status review_locked(struct mr_peer *peer)
{
    struct mr_access *old_access = mr_access_retain(peer->access);
    const struct mr_user *old_user = peer->user;
    mr_status status = mr_rights_renew_login_locked(peer);
    bool unchanged =
        status == MR_OK && (!old_user || mr_user_has_same_rights(old_user, peer->user));
    mr_access_release(old_access);
    if (unchanged)
        return MR_OK;

    /* A send that waits for room looks its destination up again, and is refused there. */
    mr_targets_forget(&peer->targets);
    mr_lane_wake(&peer->lane, MR_WAKE_POOL);

    size_t cursor = 0;
    for (struct mr_subscription *subscription;
         status == MR_OK && (subscription = mr_idmap_next(&peer->subscriptions, &cursor));) {
        status = check_subscription(subscription);
        offer_skipped_messages(subscription);
    }
    if (status == MR_OK)
        mr_transactions_check_rights(peer);
    return status;
}

static void review(struct mr_peer *peer, void *context)
{
    (void)context;
    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    /* A login in progress is renewed when it ends. Waiting sends can outlive their connection. */
    bool logged_in =
        peer->state == MR_PEER_CLAIMING || peer->state == MR_PEER_OPEN || peer->stalls.sends > 0;
    mr_status status = logged_in ? review_locked(peer) : MR_OK;
    if (status != MR_OK)
        mr_peer_close_now_locked(peer, status, mr_last_error());
    pthread_mutex_unlock(&peer->lock);
    mr_wakes_release();
}

void mr_core_review_rights(struct mr_core *core)
{
    if (mr_peers_each(core, review, NULL) == MR_OK)
        return;
    /* Some were not reviewed, and none may keep a right that it has lost. */
    mr_wakes_hold();
    pthread_mutex_lock(&core->lock);
    mr_list_each (peer, &core->peers, struct mr_peer, node)
        mr_peer_evict(peer, MR_ENOMEM, "the broker has no memory to apply new rights");
    pthread_mutex_unlock(&core->lock);
    mr_wakes_release();
}
