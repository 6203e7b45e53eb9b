#include "broker/connection/login.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "broker/connection/crowding.h"

enum {
    CLIENT_ID_GRACE_MS = 1000, /* for a holder whose closing has not been read yet */
    REMEMBERED_SENDS = 4096,   /* more than a session of the C client may have unconfirmed */
    REMEMBERED_CONNECTIONS = 1024
};

/* What outlives a connection that may be resumed. */
struct mr_resumable {
    struct mr_list node;   /* guarded by the table's lock */
    struct mr_conn *conn;  /* likewise; this connection's lock guards the rest */
    char *user;            /* or NULL; nobody else may resume it */
    struct mr_buffer sent; /* of uint64_t: a ring of the hashes of its latest message ids */
    char *loss;            /* or NULL: why its last connection was closed with messages lost */
    size_t sent_count;
    size_t suspects; /* how many more sends may be repeats, which come first after a reconnect */
    size_t old_suspects; /* likewise, of what it may have sent to an earlier broker on this store */
    char id[];
};

struct password_check {
    struct mr_fair_node node;
    struct mr_conn *conn; /* retained */
    size_t size;
    char texts[]; /* the user, then the password */
};

static void forget_locked(struct mr_conn_table *table, struct mr_resumable *resumable)
{
    mr_map_remove(&table->resumables, mr_text_of(resumable->id));
    mr_list_remove(&resumable->node);
    mr_buffer_free(&resumable->sent);
    free(resumable->user);
    free(resumable->loss);
    free(resumable);
}

void mr_login_forget_all(struct mr_conn_table *table)
{
    mr_list_each (resumable, &table->resumables_left, struct mr_resumable, node)
        forget_locked(table, resumable);
    table->resumables_left_count = 0;
}

static struct mr_resumable *add_resumable_locked(struct mr_conn *conn)
{
    size_t size = strlen(conn->resume_id) + 1;
    struct mr_resumable *resumable = calloc(1, sizeof *resumable + size);
    if (!resumable)
        return NULL;
    memcpy(resumable->id, conn->resume_id, size);
    mr_list_init(&resumable->node);
    resumable->user = conn->sink.user ? strdup(mr_user_name(conn->sink.user)) : NULL;
    if ((resumable->user || !conn->sink.user) &&
        mr_map_put(&conn->table->resumables, mr_text_of(resumable->id), resumable))
        return resumable;
    forget_locked(conn->table, resumable);
    return NULL;
}

static void wait_for(struct mr_conn *conn, struct mr_conn *holder)
{
    mr_waiter_enlist(&conn->sink.shared->memory, &conn->waiter, &holder->id_waiters);
}

static mr_status claim_resumable_locked(struct mr_conn *conn)
{
    struct mr_conn_table *table = conn->table;
    struct mr_resumable *resumable = mr_map_get(&table->resumables, mr_text_of(conn->resume_id));
    if (resumable && resumable->user && conn->sink.user &&
        strcmp(resumable->user, mr_user_name(conn->sink.user)) != 0)
        return mr_fail(MR_EDENIED, "the connection id %s belongs to another user", conn->resume_id);
    if (resumable && resumable->conn) {
        mr_sink_evict(&resumable->conn->sink, MR_ECLOSED, "its client has reconnected");
        wait_for(conn, resumable->conn);
        conn->claim_deadline = conn->login_deadline;
        return mr_fail(MR_EBUSY, "the earlier connection with the id %s has not ended",
                       conn->resume_id);
    }
    table->resumables_left_count -= resumable != NULL;
    if (!resumable)
        resumable = add_resumable_locked(conn);
    if (!resumable)
        return mr_out_of_memory();
    mr_list_remove(&resumable->node);
    resumable->conn = conn;
    resumable->suspects = resumable->sent_count ? REMEMBERED_SENDS : 0;
    resumable->old_suspects = REMEMBERED_SENDS;
    conn->resumable = resumable;
    return MR_OK;
}

static mr_status claim_locked(struct mr_conn *conn)
{
    struct mr_map *client_ids = &conn->table->client_ids;
    mr_status status = conn->resume_id && !conn->resumable ? claim_resumable_locked(conn) : MR_OK;
    if (status != MR_OK || !conn->sink.client_id)
        return status;
    struct mr_conn *holder = mr_map_get(client_ids, mr_text_of(conn->sink.client_id));
    if (holder && conn->takes_over && holder->takes_over &&
        mr_text_equal(mr_text_of(conn->sink.user_name), mr_text_of(holder->sink.user_name))) {
        mr_set_error("another connection has taken over its client id %.200s",
                     conn->sink.client_id);
        if (holder->serial > conn->serial) { /* both have waited for a third, and the later wins */
            conn->claim_deadline = 0;
            return MR_EBUSY;
        }
        mr_sink_evict(&holder->sink, MR_EBUSY, mr_last_error());
        conn->claim_deadline = conn->login_deadline;
    }
    if (holder) {
        if (holder->is_returning)
            conn->claim_deadline = conn->login_deadline;
        wait_for(conn, holder);
        return mr_fail(MR_EBUSY, "the client id %s is in use by another connection",
                       conn->sink.client_id);
    }
    return mr_map_put(client_ids, mr_text_of(conn->sink.client_id), conn) ? MR_OK
                                                                          : mr_out_of_memory();
}

void mr_login_note_loss(struct mr_conn *conn, const char *reason)
{
    if (conn->resumable && !conn->resumable->loss)
        conn->resumable->loss = strdup(reason);
}

static void repeat_loss(struct mr_conn *conn)
{
    struct mr_resumable *resumable = conn->resumable;
    if (!resumable || !resumable->loss)
        return;
    mr_conn_answer_locked(conn, 0, mr_fail(MR_EFULL, "before it reconnected, %s", resumable->loss));
    free(resumable->loss);
    resumable->loss = NULL;
}

static void conclude(struct mr_conn *conn, mr_status status)
{
    conn->state = status == MR_OK ? MR_CONN_OPEN : MR_CONN_ENDED;
    if (status == MR_OK)
        conn->party = mr_party_join(conn->sink.shared,
                                    (struct mr_advice){MR_ADVICE_CONNECTION, .sink = &conn->sink});
    if (status == MR_OK)
        mr_crowding_begin_ration(conn);
    mr_conn_answer_locked(conn, conn->connect_token, status);
    if (status == MR_OK)
        repeat_loss(conn);
    mr_conn_check_finished_locked(conn);
}

void mr_login_claim(struct mr_conn *conn)
{
    struct mr_conn_table *table = conn->table;
    pthread_mutex_lock(&table->lock);
    mr_status status = claim_locked(conn);
    pthread_mutex_unlock(&table->lock);
    if (status == MR_EBUSY && mr_timers_now(conn->sink.shared->timers) < conn->claim_deadline)
        mr_timer_set(conn->sink.shared->timers, &conn->timer, conn->claim_deadline);
    else
        conclude(conn, status);
}

static void admit(struct mr_conn *conn, const struct mr_user *user)
{
    conn->sink.user = user;
    conn->sink.user_name = user ? strdup(mr_user_name(user)) : NULL;
    /* The settings may have been reloaded while the password was being checked. */
    mr_status status =
        user && !conn->sink.user_name ? mr_out_of_memory() : mr_rights_renew_login_locked(conn);
    if (status != MR_OK) {
        conclude(conn, status);
        return;
    }
    conn->state = MR_CONN_CLAIMING;
    conn->claim_deadline = mr_timers_now(conn->sink.shared->timers) + CLIENT_ID_GRACE_MS;
    mr_login_claim(conn);
}

static void admit_if_known(struct mr_conn *conn, const struct mr_user *user)
{
    if (user) {
        admit(conn, user);
        return;
    }
    conn->table->refused_logins++;
    if (mr_log_gate_pass(&conn->table->login_gate))
        mr_log(MR_LOG_WARNING, "a login from %s is refused", conn->sink.address);
    conclude(conn, mr_fail(MR_EDENIED, "the user name or the password is wrong"));
}

static bool is_checking(struct mr_conn *conn)
{
    pthread_mutex_lock(&conn->lock);
    bool checking = conn->state == MR_CONN_CHECKING;
    pthread_mutex_unlock(&conn->lock);
    return checking;
}

static void free_check(struct password_check *check)
{
    mr_lane_release(&check->conn->sink.lane);
    explicit_bzero(check->texts, check->size);
    free(check);
}

static void check_password(struct password_check *check)
{
    struct mr_conn *conn = check->conn;
    const char *password = check->texts + strlen(check->texts) + 1;
    /* No hash is worked out for a client that has left, so maxConnections bounds the work. */
    const struct mr_user *user =
        is_checking(conn) ? mr_access_verify(conn->access, check->texts, password) : NULL;

    mr_wakes_hold();
    pthread_mutex_lock(&conn->lock);
    if (conn->state == MR_CONN_CHECKING)
        admit_if_known(conn, user);
    pthread_mutex_unlock(&conn->lock);
    mr_wakes_release();
    free_check(check);
}

static void check_passwords(struct mr_task *task)
{
    struct mr_conn_table *table = mr_container_of(task, struct mr_conn_table, checker);
    for (;;) {
        pthread_mutex_lock(&table->lock);
        struct mr_fair_node *next = mr_fair_queue_take(&table->password_checks);
        if (!next)
            task->run = NULL;
        pthread_mutex_unlock(&table->lock);
        if (!next)
            return;
        check_password(mr_container_of(next, struct password_check, node));
    }
}

/* The address without its port. One IPv6 host may use all of a /64, so that counts as one. */
static struct mr_text network_of(const char *address, struct in6_addr *scratch)
{
    const char *colon = strrchr(address, ':');
    struct mr_text host = {address, colon ? (size_t)(colon - address) : strlen(address)};
    char text[INET6_ADDRSTRLEN] = "";
    if (sscanf(address, "[%45[^]%]", text) == 1 && inet_pton(AF_INET6, text, scratch) == 1 &&
        !IN6_IS_ADDR_V4MAPPED(scratch))
        return (struct mr_text){(const char *)scratch->s6_addr, sizeof scratch->s6_addr / 2};
    return host;
}

static mr_status queue_check_locked(struct mr_conn_table *table, struct password_check *check)
{
    struct in6_addr scratch;
    struct mr_text keys[] = {network_of(check->conn->sink.address, &scratch),
                             mr_text_of(check->texts)};
    if (!mr_fair_queue_add(&table->password_checks, keys, 2, &check->node))
        return mr_out_of_memory();
    if (table->checker.run)
        return MR_OK;
    table->checker.run = check_passwords;
    if (mr_executor_offer(table->shared->login_pool, &table->checker, false))
        return MR_OK;
    table->checker.run = NULL;
    mr_fair_queue_take(&table->password_checks); /* no other waits while the checker is idle */
    return mr_fail(MR_ENOMEM, "no thread can be started to check the password");
}

static mr_status start_check(struct mr_conn *conn, const char *user, const char *password)
{
    size_t size = strlen(user) + strlen(password) + 2;
    struct password_check *check = malloc(sizeof *check + size);
    if (!check)
        return mr_out_of_memory();
    *check = (struct password_check){.conn = conn, .size = size};
    stpcpy(stpcpy(check->texts, user) + 1, password);
    mr_lane_retain(&conn->sink.lane);
    pthread_mutex_lock(&conn->table->lock);
    mr_status status = queue_check_locked(conn->table, check);
    pthread_mutex_unlock(&conn->table->lock);
    if (status != MR_OK)
        free_check(check);
    return status;
}

static mr_status copy_id(const struct mr_shared *shared, const char *id, char **out)
{
    if (!id || !*id)
        return MR_OK;
    if (strlen(id) > (size_t)shared->options.max_name_length)
        return mr_fail(MR_ELIMIT, "the client id is longer than maxNameLength (%lld)",
                       (long long)shared->options.max_name_length);
    *out = strdup(id);
    return *out ? MR_OK : mr_out_of_memory();
}

static mr_status log_in(struct mr_conn *conn, const struct mr_hello *hello)
{
    struct mr_access *access = conn->access;
    conn->needs_no_login = conn->trusted && !hello->user;
    if (!mr_access_has_users(access) || conn->needs_no_login) {
        admit(conn, NULL);
    } else if (hello->certified_user) {
        admit_if_known(conn, mr_access_find(access, hello->certified_user));
    } else if (!hello->user) {
        conn->is_anonymous = true;
        admit_if_known(conn, mr_access_anonymous(access));
    } else if (!hello->password) {
        admit_if_known(conn, NULL);
    } else {
        conn->gave_password = true;
        const struct mr_user *user = mr_access_recall(access, hello->user, hello->password);
        if (!user)
            return start_check(conn, hello->user, hello->password);
        admit(conn, user);
    }
    return MR_OK;
}

mr_status mr_login_connect(struct mr_operation *operation, const struct mr_hello *hello)
{
    struct mr_conn *conn = operation->conn;
    struct mr_conn_table *table = conn->table;
    if (conn->state != MR_CONN_NEW)
        return mr_fail(MR_EPROTOCOL, "this connection has connected already");
    conn->state = MR_CONN_CHECKING;
    conn->obeys_pauses = hello->obeys_pauses;
    conn->takes_over = hello->takes_over;
    conn->connect_token = operation->token;
    operation->token = 0;

    pthread_mutex_lock(&table->lock);
    conn->access = mr_access_retain(table->access);
    pthread_mutex_unlock(&table->lock);

    mr_status status = copy_id(conn->sink.shared, hello->client_id, &conn->sink.client_id);
    if (status == MR_OK)
        status = copy_id(conn->sink.shared, hello->resume_id, &conn->resume_id);
    if (status == MR_OK)
        status = copy_id(conn->sink.shared, hello->connection_id, &conn->sink.connection_id);
    if (status == MR_OK)
        status = log_in(conn, hello);
    if (status != MR_OK)
        conn->state = MR_CONN_ENDED;
    return status;
}

bool mr_conn_table_is_returning(struct mr_conn_table *table, const char *client_id)
{
    pthread_mutex_lock(&table->lock);
    const struct mr_conn *holder = mr_map_get(&table->client_ids, mr_text_of(client_id));
    bool is_returning = holder && holder->is_returning;
    pthread_mutex_unlock(&table->lock);
    return is_returning;
}

void mr_login_release_client_id(struct mr_conn *conn)
{
    struct mr_conn_table *table = conn->table;
    if (!conn->sink.client_id)
        return;
    pthread_mutex_lock(&table->lock);
    if (mr_map_get(&table->client_ids, mr_text_of(conn->sink.client_id)) == conn)
        mr_map_remove(&table->client_ids, mr_text_of(conn->sink.client_id));
    pthread_mutex_unlock(&table->lock);
    mr_waiters_wake(&conn->sink.shared->memory, &conn->id_waiters);
}

void mr_login_release_resumable(struct mr_conn *conn)
{
    struct mr_conn_table *table = conn->table;
    struct mr_resumable *resumable = conn->resumable;
    if (!resumable)
        return;
    conn->resumable = NULL;
    pthread_mutex_lock(&table->lock);
    resumable->conn = NULL;
    mr_list_append(&table->resumables_left, &resumable->node);
    if (table->resumables_left_count == REMEMBERED_CONNECTIONS)
        forget_locked(table, mr_list_first(&table->resumables_left, struct mr_resumable, node));
    else
        table->resumables_left_count++;
    pthread_mutex_unlock(&table->lock);
    mr_waiters_wake(&conn->sink.shared->memory, &conn->id_waiters);
}

/* 0 for a send that leaves no trace in the store. */
static uint64_t hash_of(const struct mr_resumable *resumable, const struct mr_payload *payload)
{
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    bool is_stored = id.data && mr_payload_is(payload, MR_TRAIT_PERSISTENT);
    return is_stored ? mr_dedup_hash(resumable->user, resumable->id, id) : 0;
}

static bool was_stored(struct mr_conn *conn, uint64_t hash)
{
    if (mr_dedup_inherited(&conn->sink.shared->journal.dedup, hash))
        return true;
    conn->resumable->old_suspects--;
    return false;
}

static bool was_remembered(struct mr_resumable *resumable, uint64_t hash)
{
    resumable->suspects--;
    for (size_t i = 0; i < mr_buffer_count(&resumable->sent, uint64_t); i++)
        if (mr_buffer_items(&resumable->sent, uint64_t)[i] == hash)
            return true;
    return false;
}

bool mr_login_is_repeat(struct mr_conn *conn, const struct mr_payload *payload)
{
    struct mr_resumable *resumable = conn->resumable;
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    return (resumable->old_suspects > 0 && was_stored(conn, hash_of(resumable, payload))) ||
           (resumable->suspects > 0 && id.data && was_remembered(resumable, mr_hash(id)));
}

void mr_login_remember(struct mr_conn *conn, uint64_t hash)
{
    struct mr_resumable *resumable = conn->resumable;
    if (resumable->sent_count >= REMEMBERED_SENDS)
        mr_buffer_items(&resumable->sent, uint64_t)[resumable->sent_count++ % REMEMBERED_SENDS] =
            hash;
    else
        resumable->sent_count += mr_buffer_append(&resumable->sent, &hash, sizeof hash);
}

static void remember_send(struct mr_operation *operation, mr_status status)
{
    if (status == MR_OK)
        mr_login_remember(operation->conn, operation->number);
}

uint64_t mr_login_note(struct mr_operation *operation, const char *deed, const char *subject)
{
    const struct mr_resumable *resumable = operation->conn->resumable;
    if (resumable)
        operation->update.id_hash = mr_dedup_hash(deed, resumable->id, mr_text_of(subject));
    return operation->update.id_hash;
}

bool mr_login_recalls(struct mr_conn *conn, const char *deed, const char *subject)
{
    struct mr_resumable *resumable = conn->resumable;
    if (!resumable)
        return false;
    uint64_t hash = mr_dedup_hash(deed, resumable->id, mr_text_of(subject));
    return (resumable->old_suspects > 0 && was_stored(conn, hash)) ||
           (resumable->suspects > 0 && was_remembered(resumable, hash));
}

void mr_login_note_send(struct mr_operation *operation, const struct mr_payload *payload)
{
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    if (!id.data)
        return;
    operation->then = remember_send;
    operation->number = mr_hash(id);
    operation->update.id_hash = hash_of(operation->conn->resumable, payload);
}
