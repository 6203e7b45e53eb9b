#include "broker/durable.h"

#include <limits.h>

#include "broker/interest.h"
#include "broker/registry.h"
#include "message/selector.h"

struct mr_text mr_durable_key(const struct mr_destination *durable)
{
    const struct mr_shelf *shelf = &durable->shelf;
    return (struct mr_text){shelf->client_id,
                            strlen(shelf->client_id) + 1 + strlen(shelf->durable_name)};
}

/* Returns where the copy starts. */
static size_t append_string(struct mr_buffer *block, const char *string)
{
    size_t start = block->size;
    mr_buffer_append(block, string, strlen(string) + 1);
    return start;
}

static mr_status copy_definition(struct mr_destination *durable, const struct mr_shelf *shelf)
{
    struct mr_buffer block = {0};
    append_string(&block, shelf->client_id);
    size_t name = append_string(&block, shelf->durable_name);
    size_t selector = append_string(&block, shelf->selector ? shelf->selector : "");
    if (block.failed) {
        mr_buffer_free(&block);
        return mr_out_of_memory();
    }
    durable->shelf.client_id = block.data;
    durable->shelf.durable_name = block.data + name;
    durable->shelf.selector = shelf->selector ? block.data + selector : NULL;
    durable->shelf.no_local = shelf->no_local;
    durable->filter.not_from_client = shelf->no_local ? block.data : NULL;
    /* It was held to maxSelectorDepth when it was made, and must open even if that is lower now. */
    return shelf->selector ? mr_selector_compile(mr_text_of(shelf->selector), UINT_MAX,
                                                 &durable->filter.selector)
                           : MR_OK;
}

mr_status mr_durable_add_locked(struct mr_core *core, const struct mr_shelf *shelf,
                                struct mr_destination **out)
{
    struct mr_text names = mr_text_of(shelf->destination);
    struct mr_destination *durable;
    mr_status status = mr_destination_create(core, MR_KIND_DURABLE, names, &durable);
    if (status != MR_OK)
        return status;
    durable->shelf.id = shelf->id;
    status = copy_definition(durable, shelf);
    if (status == MR_OK && !mr_map_put(&core->durables, mr_durable_key(durable), durable))
        status = mr_out_of_memory();
    if (status != MR_OK) {
        mr_lane_release(&durable->lane);
        return status;
    }

    mr_list_append(&core->destinations, &durable->node);
    status = mr_interest_open_locked(core, names, NULL, durable, &durable->interest);
    if (status == MR_OK)
        *out = durable;
    else
        mr_registry_remove_locked(durable);
    return status;
}

/* Whoever cannot read its topics cannot replace or delete it either, whatever their client id. */
static mr_status check_rights(const struct mr_peer *peer, const struct mr_destination *durable)
{
    struct mr_text rest = mr_destination_name(durable), part;
    struct mr_name name;
    mr_status status = MR_OK;
    while (status == MR_OK && mr_text_split(&rest, ',', &part))
        status = mr_peer_parse_name(peer, part, MR_RIGHT_READ, &name);
    return status;
}

/* Leaves *out NULL if there is none. Fails if there is one that the peer may not touch now. */
static mr_status find_free_locked(struct mr_peer *peer, const char *name,
                                  struct mr_destination **out)
{
    if (strlen(name) > (size_t)peer->core->options.max_name_length)
        return mr_core_refuse(
            peer->core, mr_fail(MR_ELIMIT, "the subscription's name is longer than maxNameLength"));
    struct mr_buffer key = {0};
    append_string(&key, mr_peer_client_id(peer));
    bool built = mr_buffer_append(&key, name, strlen(name)) && !key.failed;
    *out = built ? mr_map_get(&peer->core->durables, mr_buffer_text(&key)) : NULL;
    mr_buffer_free(&key);
    if (!built)
        return mr_out_of_memory();
    if (*out && (*out)->attached)
        return mr_fail(MR_EBUSY, "the durable subscription %s is in use", name);
    return *out ? check_rights(peer, *out) : MR_OK;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static mr_status create_locked(struct mr_core *core, struct mr_shelf *shelf,
                               struct mr_destination **out)
{
    shelf->id = core->has_store ? mr_core_next_number(core) : 0;
    mr_status status = mr_registry_check_count_locked(core);
    if (status == MR_OK)
        status = mr_durable_add_locked(core, shelf, out);
    return status == MR_OK && core->has_store ? mr_registry_store_locked(*out) : status;
}

mr_status mr_durable_attach_locked(struct mr_subscription *subscription, bool no_local,
                                   struct mr_destination **out)
{
    struct mr_peer *peer = subscription->peer;
    struct mr_shelf wanted = {
        .destination = subscription->names,
        .client_id = mr_peer_client_id(peer),
        .durable_name = subscription->durable_name,
        .selector = subscription->selector,
        .no_local = no_local,
    };
    struct mr_destination *durable = NULL;
    mr_status status = find_free_locked(peer, wanted.durable_name, &durable);
    if (status != MR_OK)
        return status;
    if (!peer->client_id)
        mr_log(MR_LOG_WARNING,
               "%s has no client-id, so nobody can resume its durable subscription %s",
               peer->address, wanted.durable_name);

    if (durable && !(same_text(durable->shelf.destination, wanted.destination) &&
                     same_text(durable->shelf.selector, wanted.selector) &&
                     durable->shelf.no_local == no_local)) {
        mr_log(MR_LOG_INFO, "the durable subscription %s of %s has changed, so it starts empty",
               wanted.durable_name, wanted.client_id);
        mr_registry_remove_locked(durable);
        durable = NULL;
    }
    if (!durable)
        status = create_locked(peer->core, &wanted, &durable);
    if (status != MR_OK)
        return status;
    durable->attached = true;
    *out = durable;
    return MR_OK;
}

mr_status mr_durable_delete_locked(struct mr_peer *peer, const char *name, int64_t *shelf)
{
    struct mr_destination *durable = NULL;
    mr_status status = find_free_locked(peer, name, &durable);
    if (status != MR_OK)
        return status;
    if (!durable)
        return mr_fail(MR_ENOTFOUND, "the client id %s has no durable subscription named %s",
                       mr_peer_client_id(peer), name);
    *shelf = durable->shelf.id;
    mr_registry_remove_locked(durable);
    return MR_OK;
}
