#include "broker/identity.h"

#include <stdlib.h>

#include "broker/rights.h"

enum {
    CLIENT_ID_GRACE_MS = 1000, /* for a holder whose closing has not been read yet */
    REMEMBERED_SENDS = 1024,
    REMEMBERED_CONNECTIONS = 1024
};

/* What outlives a connection that may be resumed. */
struct mr_resumable {
    struct mr_list node;   /* guarded by the registry's lock */
    struct mr_peer *peer;  /* guarded by the registry's lock; whose lock guards the rest */
    char *user;            /* or NULL; nobody else may resume it */
    struct mr_buffer sent; /* of uint64_t: a ring of the hashes of its latest message ids */
    char *loss;            /* or NULL: why its last connection was closed with messages lost */
    size_t sent_count;
    size_t suspects; /* how many more sends may be repeats, which come first after a reconnect */
    size_t old_suspects; /* likewise, of what it may have sent to an earlier broker on this store */
    char id[];
};

struct password_check {
    struct mr_task task;
    struct mr_peer *peer; /* retained */
    size_t size;
    char texts[]; /* the user, then the password */
};

static void forget_locked(struct mr_core *core, struct mr_resumable *resumable)
{
    mr_map_remove(&core->resumables, mr_text_of(resumable->id));
    mr_list_remove(&resumable->node);
    mr_buffer_free(&resumable->sent);
    free(resumable->user);
    free(resumable->loss);
    free(resumable);
}

void mr_identity_forget_all_locked(struct mr_core *core)
{
    mr_list_each (resumable, &core->resumables_left, struct mr_resumable, node)
        forget_locked(core, resumable);
    core->resumables_left_count = 0;
}

static struct mr_resumable *add_resumable_locked(struct mr_peer *peer)
{
    size_t size = strlen(peer->resume_id) + 1;
    struct mr_resumable *resumable = calloc(1, sizeof *resumable + size);
    if (!resumable)
        return NULL;
    memcpy(resumable->id, peer->resume_id, size);
    mr_list_init(&resumable->node);
    resumable->user = peer->user ? strdup(mr_user_name(peer->user)) : NULL;
    if ((resumable->user || !peer->user) &&
        mr_map_put(&peer->core->resumables, mr_text_of(resumable->id), resumable))
        return resumable;
    forget_locked(peer->core, resumable);
    return NULL;
}

static mr_status claim_resumable_locked(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    struct mr_resumable *resumable = mr_map_get(&core->resumables, mr_text_of(peer->resume_id));
    if (resumable && resumable->user && peer->user &&
        strcmp(resumable->user, mr_user_name(peer->user)) != 0)
        return mr_fail(MR_EDENIED, "the connection id %s belongs to another user", peer->resume_id);
    if (resumable && resumable->peer) {
        mr_peer_evict(resumable->peer, MR_ECLOSED, "its client has reconnected");
        peer->claim_deadline = peer->login_deadline;
        return mr_fail(MR_EBUSY, "the earlier connection with the id %s has not ended",
                       peer->resume_id);
    }
    core->resumables_left_count -= resumable != NULL;
    if (!resumable)
        resumable = add_resumable_locked(peer);
    if (!resumable)
        return mr_out_of_memory();
    mr_list_remove(&resumable->node);
    resumable->peer = peer;
    resumable->suspects = resumable->sent_count ? REMEMBERED_SENDS : 0;
    resumable->old_suspects = REMEMBERED_SENDS;
    peer->resumable = resumable;
    return MR_OK;
}

static mr_status claim_locked(struct mr_peer *peer)
{
    struct mr_map *client_ids = &peer->core->client_ids;
    mr_status status = peer->resume_id && !peer->resumable ? claim_resumable_locked(peer) : MR_OK;
    if (status != MR_OK || !peer->client_id)
        return status;
    if (mr_map_get(client_ids, mr_text_of(peer->client_id)))
        return mr_fail(MR_EBUSY, "the client id %s is in use by another connection",
                       peer->client_id);
    return mr_map_put(client_ids, mr_text_of(peer->client_id), peer) ? MR_OK : mr_out_of_memory();
}

void mr_identity_note_loss(struct mr_peer *peer, const char *reason)
{
    if (peer->resumable && !peer->resumable->loss)
        peer->resumable->loss = strdup(reason);
}

static void repeat_loss(struct mr_peer *peer)
{
    struct mr_resumable *resumable = peer->resumable;
    if (!resumable || !resumable->loss)
        return;
    mr_peer_answer_locked(peer, 0, mr_fail(MR_EFULL, "before it reconnected, %s", resumable->loss));
    free(resumable->loss);
    resumable->loss = NULL;
}

static void conclude(struct mr_peer *peer, mr_status status)
{
    peer->state = status == MR_OK ? MR_PEER_OPEN : MR_PEER_ENDED;
    mr_peer_answer_locked(peer, peer->connect_token, status);
    if (status == MR_OK)
        repeat_loss(peer);
    mr_peer_check_finished_locked(peer);
}

void mr_identity_claim(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    pthread_mutex_lock(&core->lock);
    mr_status status = claim_locked(peer);
    pthread_mutex_unlock(&core->lock);
    if (status == MR_EBUSY && mr_timers_now(core->timers) < peer->claim_deadline)
        mr_timer_set(core->timers, &peer->timer, peer->claim_deadline);
    else
        conclude(peer, status);
}

static void admit(struct mr_peer *peer, const struct mr_user *user)
{
    peer->user = user;
    peer->user_name = user ? strdup(mr_user_name(user)) : NULL;
    /* The settings may have been reloaded while the password was being checked. */
    mr_status status =
        user && !peer->user_name ? mr_out_of_memory() : mr_rights_renew_login_locked(peer);
    if (status != MR_OK) {
        conclude(peer, status);
        return;
    }
    peer->state = MR_PEER_CLAIMING;
    peer->claim_deadline = mr_timers_now(peer->core->timers) + CLIENT_ID_GRACE_MS;
    mr_identity_claim(peer);
    if (peer->state == MR_PEER_CLAIMING)
        mr_lane_wake(&peer->lane, MR_WAKE_POOL); /* to enlist, and then look again */
}

static void admit_if_known(struct mr_peer *peer, const struct mr_user *user)
{
    if (user) {
        admit(peer, user);
        return;
    }
    peer->core->refused_logins++;
    if (mr_log_gate_pass(&peer->core->login_gate))
        mr_log(MR_LOG_WARNING, "a login from %s is refused", peer->address);
    conclude(peer, mr_fail(MR_EDENIED, "the user name or the password is wrong"));
}

static bool is_checking(struct mr_peer *peer)
{
    pthread_mutex_lock(&peer->lock);
    bool checking = peer->state == MR_PEER_CHECKING;
    pthread_mutex_unlock(&peer->lock);
    return checking;
}

static void free_check(struct password_check *check)
{
    mr_lane_release(&check->peer->lane);
    explicit_bzero(check->texts, check->size);
    free(check);
}

static void check_password(struct mr_task *task)
{
    struct password_check *check = mr_container_of(task, struct password_check, task);
    struct mr_peer *peer = check->peer;
    const char *password = check->texts + strlen(check->texts) + 1;
    /* No hash is worked out for a client that has left, so connections bound the backlog's cost. */
    const struct mr_user *user =
        is_checking(peer) ? mr_access_verify(peer->access, check->texts, password) : NULL;

    mr_wakes_hold();
    pthread_mutex_lock(&peer->lock);
    if (peer->state == MR_PEER_CHECKING)
        admit_if_known(peer, user);
    pthread_mutex_unlock(&peer->lock);
    mr_wakes_release();
    free_check(check);
}

static mr_status start_check(struct mr_peer *peer, const char *user, const char *password)
{
    size_t size = strlen(user) + strlen(password) + 2;
    struct password_check *check = malloc(sizeof *check + size);
    if (!check)
        return mr_out_of_memory();
    *check = (struct password_check){.task.run = check_password, .peer = peer, .size = size};
    stpcpy(stpcpy(check->texts, user) + 1, password);
    mr_lane_retain(&peer->lane);
    if (mr_executor_offer(peer->core->porter, &check->task, false))
        return MR_OK;
    free_check(check);
    return mr_fail(MR_ENOMEM, "no thread can be started to check the password");
}

static mr_status copy_id(const struct mr_core *core, const char *id, char **out)
{
    if (!id || !*id)
        return MR_OK;
    if (strlen(id) > (size_t)core->options.max_name_length)
        return mr_fail(MR_ELIMIT, "the client id is longer than maxNameLength (%lld)",
                       (long long)core->options.max_name_length);
    *out = strdup(id);
    return *out ? MR_OK : mr_out_of_memory();
}

static mr_status log_in(struct mr_peer *peer, const struct mr_hello *hello)
{
    struct mr_access *access = peer->access;
    peer->needs_no_login = peer->trusted && !hello->user;
    if (!mr_access_has_users(access) || peer->needs_no_login) {
        admit(peer, NULL);
    } else if (hello->certified_user) {
        admit_if_known(peer, mr_access_find(access, hello->certified_user));
    } else if (!hello->user || !hello->password) {
        admit_if_known(peer, NULL);
    } else {
        peer->gave_password = true;
        const struct mr_user *user = mr_access_recall(access, hello->user, hello->password);
        if (!user)
            return start_check(peer, hello->user, hello->password);
        admit(peer, user);
    }
    return MR_OK;
}

mr_status mr_identity_connect(struct mr_work *work, const struct mr_hello *hello)
{
    struct mr_peer *peer = work->peer;
    struct mr_core *core = peer->core;
    if (peer->state != MR_PEER_NEW)
        return mr_fail(MR_EPROTOCOL, "this connection has connected already");
    peer->state = MR_PEER_CHECKING;
    peer->obeys_pauses = hello->obeys_pauses;
    peer->connect_token = work->token;
    work->token = 0;

    pthread_mutex_lock(&core->lock);
    peer->access = mr_access_retain(core->access);
    pthread_mutex_unlock(&core->lock);

    mr_status status = copy_id(core, hello->client_id, &peer->client_id);
    if (status == MR_OK)
        status = copy_id(core, hello->resume_id, &peer->resume_id);
    if (status == MR_OK)
        status = log_in(peer, hello);
    if (status != MR_OK)
        peer->state = MR_PEER_ENDED;
    return status;
}

void mr_identity_release_client_id(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    if (!peer->client_id)
        return;
    pthread_mutex_lock(&core->lock);
    if (mr_map_get(&core->client_ids, mr_text_of(peer->client_id)) == peer)
        mr_map_remove(&core->client_ids, mr_text_of(peer->client_id));
    pthread_mutex_unlock(&core->lock);
    mr_memory_wake_waiters(&core->memory);
}

void mr_identity_release_resumable(struct mr_peer *peer)
{
    struct mr_core *core = peer->core;
    struct mr_resumable *resumable = peer->resumable;
    if (!resumable)
        return;
    peer->resumable = NULL;
    pthread_mutex_lock(&core->lock);
    resumable->peer = NULL;
    mr_list_append(&core->resumables_left, &resumable->node);
    if (core->resumables_left_count == REMEMBERED_CONNECTIONS)
        forget_locked(core, mr_list_first(&core->resumables_left, struct mr_resumable, node));
    else
        core->resumables_left_count++;
    pthread_mutex_unlock(&core->lock);
    mr_memory_wake_waiters(&core->memory);
}

/* 0 for a send that leaves no trace in the store. */
static uint64_t mark_of(const struct mr_resumable *resumable, const struct mr_payload *payload)
{
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    bool audited = id.data && mr_payload_is(payload, MR_TRAIT_PERSISTENT);
    return audited ? mr_audit_mark(resumable->user, resumable->id, id) : 0;
}

bool mr_identity_is_repeat(struct mr_peer *peer, const struct mr_payload *payload)
{
    struct mr_resumable *resumable = peer->resumable;
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    if (resumable->old_suspects > 0) {
        if (mr_audit_inherited(&peer->core->journal.audit, mark_of(resumable, payload)))
            return true;
        resumable->old_suspects--;
    }
    if (resumable->suspects == 0 || !id.data)
        return false;
    resumable->suspects--;
    uint64_t hash = mr_hash(id);
    for (size_t i = 0; i < mr_buffer_count(&resumable->sent, uint64_t); i++)
        if (mr_buffer_items(&resumable->sent, uint64_t)[i] == hash)
            return true;
    return false;
}

static void remember_send(struct mr_work *work, mr_status status)
{
    struct mr_resumable *resumable = work->peer->resumable;
    if (status != MR_OK)
        return;
    if (resumable->sent_count >= REMEMBERED_SENDS)
        mr_buffer_items(&resumable->sent, uint64_t)[resumable->sent_count++ % REMEMBERED_SENDS] =
            work->number;
    else
        resumable->sent_count +=
            mr_buffer_append(&resumable->sent, &work->number, sizeof work->number);
}

void mr_identity_note_send(struct mr_work *work, const struct mr_payload *payload)
{
    struct mr_text id = mr_payload_field(payload, MR_FIELD_ID);
    if (!id.data)
        return;
    work->then = remember_send;
    work->number = mr_hash(id);
    work->mark = mark_of(work->peer->resumable, payload);
}
