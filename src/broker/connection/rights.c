/*
 * Applies reloaded users and rights to connections that have logged in already. Rights are checked
 * when a subscription starts and at the first send to each destination, so a reload has to check
 * again all that those checks let through.
 */
#include "broker/connection/login.h"

#include "broker/connection/requests.h"
#include "broker/connection/transaction.h"

const char *mr_conn_user_name(struct mr_link *link)
{
    return mr_container_of(link, struct mr_conn, link)->sink.user_name;
}

mr_status mr_conn_check_send(struct mr_link *link, struct mr_text destination)
{
    struct mr_conn *conn = mr_container_of(link, struct mr_conn, link);
    pthread_mutex_lock(&conn->lock);
    mr_status status = mr_names_check(&conn->sink, destination, MR_RIGHT_WRITE);
    pthread_mutex_unlock(&conn->lock);
    return status;
}

static mr_status find_user(const struct mr_conn *conn, const struct mr_access *access,
                           const struct mr_user **out)
{
    *out = mr_access_find(access, conn->sink.user_name);
    if (!conn->sink.user && mr_access_has_users(access) && !conn->needs_no_login)
        return mr_fail(MR_EDENIED, "the broker has users now, and needs a login");
    if (conn->sink.user && !*out)
        return mr_fail(MR_EDENIED, "the user %s has been removed", mr_user_name(conn->sink.user));
    if (conn->is_anonymous && *out != mr_access_anonymous(access))
        return mr_fail(MR_EDENIED, "anonymousUser is no longer %s", conn->sink.user_name);
    if (conn->gave_password && !mr_user_has_same_password(*out, conn->sink.user))
        return mr_fail(MR_EDENIED, "the password of the user %s has changed", conn->sink.user_name);
    return MR_OK;
}

mr_status mr_rights_renew_login_locked(struct mr_conn *conn)
{
    pthread_mutex_lock(&conn->table->lock);
    struct mr_access *access = mr_access_retain(conn->table->access);
    pthread_mutex_unlock(&conn->table->lock);

    const struct mr_user *user;
    mr_status status = find_user(conn, access, &user);
    pthread_mutex_lock(&conn->sink.lock);
    conn->sink.user = status == MR_OK ? user : mr_user_without_rights();
    pthread_mutex_unlock(&conn->sink.lock);
    mr_access_release(conn->access);
    conn->access = access;
    return status;
}

static mr_status review_locked(struct mr_conn *conn)
{
    struct mr_access *old_access = mr_access_retain(conn->access);
    const struct mr_user *old_user = conn->sink.user;
    mr_status status = mr_rights_renew_login_locked(conn);
    bool unchanged =
        status == MR_OK && (!old_user || mr_user_has_same_rights(old_user, conn->sink.user));
    mr_access_release(old_access);
    if (unchanged)
        return MR_OK;

    /* A send that waits for room looks its destination up again, and is refused there. */
    mr_targets_forget(&conn->targets);
    mr_lane_wake(&conn->sink.lane, MR_WAKE_POOL);

    size_t cursor = 0;
    for (struct mr_conn_consumer *consumer;
         status == MR_OK && (consumer = mr_idmap_next(&conn->consumers, &cursor));) {
        const char *names = mr_subscription_options(consumer->subscription)->destination;
        status = mr_names_check(&conn->sink, mr_text_of(names), MR_RIGHT_READ);
        /* A new right may cover dead letters, or a virtual topic's copies, that were skipped. */
        mr_subscription_rewind(consumer->subscription);
    }
    if (status == MR_OK)
        mr_transactions_check_rights(conn);
    return status;
}

static void review(struct mr_conn *conn, void *context)
{
    (void)context;
    mr_wakes_hold();
    pthread_mutex_lock(&conn->lock);
    /* A login in progress is renewed when it ends. Waiting sends can outlive their connection. */
    bool logged_in =
        conn->state == MR_CONN_CLAIMING || conn->state == MR_CONN_OPEN || conn->blocked.sends > 0;
    mr_status status = logged_in ? review_locked(conn) : MR_OK;
    if (status != MR_OK)
        mr_conn_close_now_locked(conn, status, mr_last_error());
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
}

void mr_conn_table_review_rights(struct mr_conn_table *table)
{
    if (mr_conn_table_each(table, review, NULL) == MR_OK)
        return;
    /* Some were not reviewed, and none may keep a right that it has lost. */
    mr_wakes_hold();
    pthread_mutex_lock(&table->lock);
    mr_list_each (conn, &table->all, struct mr_conn, node)
        mr_sink_evict(&conn->sink, MR_ENOMEM, "the broker has no memory to apply new rights");
    pthread_mutex_unlock(&table->lock);
    mr_wakes_release();
}
