#include "broker/registry.h"

#include "base/pattern.h"
#include "broker/durable.h"
#include "broker/interest.h"
#include "broker/peer.h"
#include "broker/shelf.h"
#include "broker/watermark.h"

bool mr_virtual_topic_of(const struct mr_name *queue, struct mr_text *path)
{
    struct mr_text consumer, application;
    *path = queue->path;
    return !queue->topic && queue->scope == MR_SCOPE_PUBLIC &&
           mr_text_split(path, '.', &consumer) && mr_text_equal(consumer, MR_TEXT("Consumer")) &&
           mr_text_split(path, '.', &application) && !mr_pattern_has_wildcard(application) &&
           mr_text_starts(*path, MR_TEXT("VirtualTopic."));
}

static mr_status collect_from_virtual_topic_locked(struct mr_destination *queue,
                                                   struct mr_text path)
{
    struct mr_buffer topic = {0};
    mr_status status = mr_buffer_printf(&topic, "/topic/%.*s", (int)path.size, path.data)
                           ? mr_interest_open_locked(queue->core, mr_buffer_text(&topic), NULL,
                                                     queue, &queue->interest)
                           : mr_out_of_memory();
    mr_buffer_free(&topic);
    queue->permanent = true;
    return status;
}

mr_status mr_registry_check_count_locked(struct mr_core *core)
{
    if ((int64_t)(core->named.count + core->durables.count) < core->options.max_destinations)
        return MR_OK;
    return mr_core_refuse(core, mr_fail(MR_ELIMIT, "the broker has reached maxDestinations (%lld)",
                                        (long long)core->options.max_destinations));
}

mr_status mr_registry_add_locked(struct mr_core *core, const struct mr_name *name,
                                 enum mr_registry_bound bound, struct mr_peer *owner,
                                 struct mr_destination **out)
{
    if (core->stopping)
        return mr_fail(MR_ECLOSED, "the broker has stopped");
    mr_status status = bound == MR_WITHIN_LIMIT ? mr_registry_check_count_locked(core) : MR_OK;
    struct mr_destination *destination = NULL;
    if (status == MR_OK)
        status = mr_destination_create(core, name->topic ? MR_KIND_TOPIC : MR_KIND_QUEUE,
                                       name->whole, &destination);
    if (status != MR_OK)
        return status;

    if (owner) {
        mr_lane_retain(&owner->lane);
        destination->owner = owner;
        destination->temporary = destination->permanent = true;
    } else if (core->has_store) {
        destination->shelf.id = mr_core_next_number(core);
    }
    mr_list_append(&core->destinations, &destination->node);
    struct mr_text topic;
    if (!mr_map_put(&core->named, mr_destination_name(destination), destination))
        status = mr_out_of_memory();
    else if (mr_virtual_topic_of(name, &topic))
        status = collect_from_virtual_topic_locked(destination, topic);
    if (status == MR_OK)
        status = mr_interests_meet_locked(destination);
    if (status != MR_OK) {
        mr_registry_remove_locked(destination);
        return status;
    }
    mr_sweep_later_locked(core);
    *out = destination;
    return MR_OK;
}

mr_status mr_registry_store_locked(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    bool defined = mr_shelf_define_locked(destination);
    pthread_mutex_unlock(&destination->lock);
    if (defined)
        return MR_OK;
    mr_registry_remove_locked(destination);
    return mr_out_of_memory();
}

mr_status mr_registry_open_locked(struct mr_core *core, const struct mr_name *name,
                                  enum mr_registry_bound bound, struct mr_destination **out)
{
    *out = mr_map_get(&core->named, name->whole);
    if (*out)
        return MR_OK;
    if (name->scope != MR_SCOPE_PUBLIC)
        return mr_fail(MR_ENOTFOUND, "the temporary destination %.*s does not exist, or no longer",
                       MR_TEXT_ARGS(name->whole));
    mr_status status = mr_registry_add_locked(core, name, bound, NULL, out);
    if (status != MR_OK || !(*out)->interest || !(*out)->shelf.id)
        return status;

    /* A virtual topic's queue collects after a restart too, so it is stored even if empty. */
    return mr_registry_store_locked(*out);
}

static void set_paged_locked(struct mr_line *line, int64_t rows, int64_t first_rank)
{
    line->paged = (uint64_t)rows;
    if (rows > 0)
        line->boundary = (struct mr_key){first_rank, 0};
}

void mr_registry_take_shelf(struct mr_destination *destination, const struct mr_shelf *shelf)
{
    pthread_mutex_lock(&destination->lock);
    destination->shelf.id = shelf->id;
    destination->shelved = true;
    mr_watermark_inherit_locked(destination, shelf->delivered_below);
    set_paged_locked(&destination->ready, shelf->ready_rows, 0);
    set_paged_locked(&destination->delayed, shelf->due_rows, MR_FIRST_DUE_RANK);
    if (shelf->due_rows > 0)
        mr_destination_wake_at_locked(destination, 0);
    pthread_mutex_unlock(&destination->lock);
}

void mr_registry_remove_locked(struct mr_destination *destination)
{
    struct mr_core *core = destination->core;
    mr_interest_close_locked(destination->interest);
    destination->interest = NULL;
    if (destination->kind == MR_KIND_DURABLE) {
        mr_map_remove(&core->durables, mr_durable_key(destination));
    } else if (destination->kind != MR_KIND_SUBSCRIBER) {
        mr_interests_leave_locked(destination);
        mr_map_remove(&core->named, mr_destination_name(destination));
    }
    mr_list_remove(&destination->node);
    mr_list_remove(&destination->owner_node);
    mr_destination_remove(destination);
}

void mr_registry_pin(struct mr_destination *destination)
{
    mr_lane_retain(&destination->lane);
    destination->pins++;
}

void mr_registry_unpin(struct mr_destination *destination)
{
    destination->pins--;
    mr_lane_release(&destination->lane);
}
