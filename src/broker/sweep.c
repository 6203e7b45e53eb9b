/*
 * Removes destinations that were made on first use and have been empty and unused from one sweep to
 * the next. No sweep is due while there is none that could be.
 */
#include "broker/peer.h"
#include "broker/registry.h"
#include "broker/targets.h"

void mr_sweep_later_locked(struct mr_core *core)
{
    int64_t timeout = core->options.idle_destination_timeout;
    if (core->sweep_due || core->stopping || timeout <= 0)
        return;
    core->sweep_due = true;
    mr_timer_set(core->timers, &core->sweep_timer,
                 mr_time_after(mr_timers_now(core->timers), timeout));
}

static void forget_targets(struct mr_peer *peer, void *context)
{
    (void)context;
    pthread_mutex_lock(&peer->lock);
    mr_targets_forget(&peer->targets);
    pthread_mutex_unlock(&peer->lock);
}

static bool has_stayed_idle(struct mr_destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    bool unused = destination->pins == 0 && destination->in_flight == 0 &&
                  mr_line_length(&destination->ready) == 0 &&
                  mr_line_length(&destination->delayed) == 0;
    uint64_t mark = unused ? 1 + destination->counts.enqueued : 0;
    pthread_mutex_unlock(&destination->lock);

    bool stayed = unused && mark == destination->idle_mark;
    destination->idle_mark = mark;
    return stayed;
}

static enum mr_drained sweep(struct mr_lane *lane, bool borrowed)
{
    (void)borrowed;
    struct mr_core *core = mr_container_of(lane, struct mr_core, sweep);
    (void)mr_peers_each(core, forget_targets,
                        NULL); /* without memory, pins wait for the next one */

    pthread_mutex_lock(&core->lock);
    core->sweep_due = false;
    mr_list_each (destination, &core->destinations, struct mr_destination, node) {
        bool is_named = destination->kind == MR_KIND_QUEUE || destination->kind == MR_KIND_TOPIC;
        if (!is_named || destination->permanent || destination->namers > 0)
            destination->idle_mark = 0;
        else if (has_stayed_idle(destination))
            mr_registry_remove_locked(destination);
        else
            mr_sweep_later_locked(core);
    }
    pthread_mutex_unlock(&core->lock);
    return MR_DRAINED;
}

/* The core never gives up its reference, so the lane needs no destructor. */
const struct mr_lane_kind mr_sweep_lane_kind = {.drain = sweep, .holds_wakes = true};
