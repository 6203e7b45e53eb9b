#include "message/body.h"

#include <stdlib.h>
#include <string.h>

struct mr_body *mr_body_copy(struct mr_text bytes)
{
    struct mr_body *body = malloc(sizeof *body + bytes.size + 1);
    if (!body)
        return NULL;
    char *copy = memcpy(body + 1, bytes.data, bytes.size);
    copy[bytes.size] = '\0';
    *body = (struct mr_body){.references = 1, .bytes = {copy, bytes.size}};
    return body;
}

struct mr_body *mr_body_adopt(struct mr_text bytes, void (*dispose)(void *, void *), void *owner)
{
    struct mr_body *body = malloc(sizeof *body);
    if (body)
        *body =
            (struct mr_body){.references = 1, .bytes = bytes, .dispose = dispose, .owner = owner};
    return body;
}

void mr_body_release(struct mr_body *body)
{
    if (!body || atomic_fetch_sub_explicit(&body->references, 1, memory_order_acq_rel) != 1)
        return;
    if (body->dispose)
        body->dispose((void *)body->bytes.data, body->owner);
    free(body);
}
