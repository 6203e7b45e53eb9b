/* Requests that wait for the vm thread. Each keeps its own copy of what it borrowed. */
#ifndef MR_VM_REQUESTS_H
#define MR_VM_REQUESTS_H

#include "message/link.h"

struct mr_vm_request {
    struct mr_request request;
    void *copies; /* one allocation, to free; may be NULL */
};

/* Not for MR_REQUEST_CONNECT. False if memory ran out. */
bool mr_vm_request_copy(const struct mr_request *request, struct mr_vm_request *out);

#endif
