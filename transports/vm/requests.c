/* A send or a plain acknowledgement borrows nothing, so only the rare requests allocate here. */
#include "vm/requests.h"

#include <stdlib.h>

/* Allocates `room` bytes followed by the strings, and points each string at its copy. */
static void *pack(size_t room, const char **strings[], size_t count)
{
    size_t size = room;
    for (size_t i = 0; i < count; i++)
        size += mr_text_of(*strings[i]).size + 1;
    char *block = malloc(size);
    if (!block)
        return NULL;

    char *next = block + room;
    for (size_t i = 0; i < count; i++) {
        struct mr_text text = mr_text_of(*strings[i]);
        if (text.data)
            *strings[i] = memcpy(next, text.data, text.size + 1);
        next += text.size + 1;
    }
    return block;
}

static bool copy_string(struct mr_vm_request *kept, const char **string)
{
    kept->copies = pack(0, &string, 1);
    return kept->copies != NULL;
}

static bool copy_options(struct mr_vm_request *kept)
{
    struct mr_subscribe_options options = *kept->request.options;
    const char **strings[] = {&options.destination, &options.selector, &options.durable_name,
                              &options.label};
    kept->copies = pack(sizeof options, strings, sizeof strings / sizeof *strings);
    if (!kept->copies)
        return false;
    kept->request.options = memcpy(kept->copies, &options, sizeof options);
    return true;
}

bool mr_vm_request_copy(const struct mr_request *request, struct mr_vm_request *out)
{
    *out = (struct mr_vm_request){.request = *request};
    switch (request->kind) {
    case MR_REQUEST_SUBSCRIBE:
        return copy_options(out);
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
