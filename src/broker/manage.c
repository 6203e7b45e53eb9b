/* What an operator can do to destinations, connections and the store. */
#include "broker/inspect.h"
#include "broker/peer.h"
#include "broker/registry.h"

static mr_status find_locked(struct mr_core *core, const char *name, struct mr_destination **out)
{
    *out = mr_map_get(&core->named, mr_text_of(name));
    return *out ? MR_OK : mr_fail(MR_ENOTFOUND, "there is no destination named %s", name);
}

static mr_status await_store(struct mr_core *core, int64_t shelf)
{
    return shelf ? mr_journal_await_shelf(&core->journal, shelf) : MR_OK;
}

mr_status mr_core_purge(struct mr_core *core, const char *name, uint64_t *purged)
{
    struct mr_destination *destination;
    mr_wakes_hold();
    pthread_mutex_lock(&core->lock);
    mr_status status = find_locked(core, name, &destination);
    int64_t shelf = status == MR_OK ? destination->shelf.id : 0;
    if (status == MR_OK) {
        pthread_mutex_lock(&destination->lock);
        *purged = mr_destination_purge_locked(destination);
        pthread_mutex_unlock(&destination->lock);
    }
    pthread_mutex_unlock(&core->lock);
    mr_wakes_release();
    return status == MR_OK ? await_store(core, shelf) : status;
}

mr_status mr_core_delete(struct mr_core *core, const char *name)
{
    struct mr_destination *destination;
    mr_wakes_hold();
    pthread_mutex_lock(&core->lock);
    mr_status status = find_locked(core, name, &destination);
    int64_t shelf = status == MR_OK ? destination->shelf.id : 0;
    if (status == MR_OK && destination->temporary)
        status = mr_fail(MR_EBUSY, "%s is temporary, and goes with its connection", name);
    else if (status == MR_OK && destination->namers > 0)
        status = mr_fail(MR_EBUSY, "%s has consumers or subscriptions: close them first", name);
    else if (status == MR_OK)
        mr_registry_remove_locked(destination);
    pthread_mutex_unlock(&core->lock);
    mr_wakes_release();
    return status == MR_OK ? await_store(core, shelf) : status;
}

static mr_status back_up(struct mr_store *store, const void *folder)
{
    return store->ops->backup(store, folder);
}

mr_status mr_core_backup(struct mr_core *core, const char *folder)
{
    if (!core->has_store)
        return mr_fail(MR_ESTORE, "this broker has no store to back up");
    return mr_journal_call(&core->journal, back_up, folder);
}

struct closing {
    uint64_t id;
    bool found;
};

static void close_if_named(struct mr_peer *peer, void *context)
{
    struct closing *closing = context;
    if (peer->serial != closing->id)
        return;
    closing->found = true;
    mr_log(MR_LOG_INFO, "the connection from %s is closed by an operator", peer->address);
    mr_peer_lose(peer, MR_ECLOSED, "an operator has closed this connection");
}

mr_status mr_core_close_connection(struct mr_core *core, uint64_t id)
{
    struct closing closing = {id, false};
    mr_status status = mr_peers_each(core, close_if_named, &closing);
    if (status == MR_OK && !closing.found)
        return mr_fail(MR_ENOTFOUND, "there is no connection with the id %llu",
                       (unsigned long long)id);
    return status;
}
