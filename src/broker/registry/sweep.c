/*
 * Removes destinations that were made on first use and have been empty and unused from one sweep to
 * the next. No sweep is scheduled while no destination could be removed.
 */
#include "broker/registry/registration.h"

void mr_sweep_later_locked(struct mr_registry *registry)
{
    struct mr_shared *shared = registry->shared;
    int64_t timeout = shared->options.idle_destination_timeout;
    if (registry->sweep_due || shared->stopping || timeout <= 0)
        return;
    registry->sweep_due = true;
    mr_timer_set(shared->timers, registry->sweep_timer,
                 mr_time_after(mr_timers_now(shared->timers), timeout));
}

void mr_registry_sweep(struct mr_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    registry->sweep_due = false;
    mr_list_each (registration, &registry->all, struct mr_registration, node) {
        bool stays = registration->permanent || registration->named_by > 0;
        uint64_t before = registration->idle_stamp;
        registration->idle_stamp = stays ? 0 : mr_destination_idle_stamp(registration->destination);
        if (before && before == registration->idle_stamp)
            mr_registry_remove_locked(registry, registration);
        else if (!stays)
            mr_sweep_later_locked(registry);
    }
    pthread_mutex_unlock(&registry->lock);
}
