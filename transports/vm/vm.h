/* The vm transport: a link to a broker in this process, with or without a thread in between. */
#ifndef MR_VM_VM_H
#define MR_VM_VM_H

#include "broker/core.h"
#include "message/link.h"

/*
 * `async` is hop 1. Without it, *out is the broker's own link. With it, there are no `temporary`
 * events, and `deliver` must always have room. The link retains the core.
 */
mr_status mr_vm_open(struct mr_core *core, bool async, const struct mr_link_events *events,
                     void *context, struct mr_link **out);

#endif
