/* A send or a plain acknowledgement borrows nothing, so only the rare requests allocate here. */
#include "vm/requests.h"

#include <stdlib.h>

static bool copy_string(struct mr_vm_request *kept, const char **string)
{
    if (!*string)
        return true;
    *string = kept->copies = strdup(*string);
    return kept->copies != NULL;
}

bool mr_vm_request_copy(const struct mr_request *request, struct mr_vm_request *out)
{
    *out = (struct mr_vm_request){.request = *request};
    switch (request->kind) {
    case MR_REQUEST_SUBSCRIBE:
        out->request.options = out->copies = mr_subscribe_options_copy(request->options);
        return out->copies != NULL;
    case MR_REQUEST_ROLLBACK_ONLY:
    case MR_REQUEST_DELETE_DURABLE:
    case MR_REQUEST_CREATE_TEMPORARY:
    case MR_REQUEST_DELETE_TEMPORARY:
        return copy_string(out, &out->request.name);
    case MR_REQUEST_SETTLE:
        if (request->settlement.outcome == MR_FAILED || request->settlement.outcome == MR_REJECTED)
            return copy_string(out, &out->request.settlement.cause);
        return true;
    default:
        return true;
    }
}
