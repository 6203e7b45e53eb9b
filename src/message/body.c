#include "message/body.h"

#include <stdlib.h>
#include <string.h>

#include "base/spoil.h"

/* The bytes follow the body, and are yet to be filled in. */
static struct mr_body *allocate(size_t size)
{
    struct mr_body *body = malloc(sizeof *body + size + 1);
    if (!body)
        return NULL;
    char *bytes = (char *)(body + 1);
    bytes[size] = '\0';
    *body = (struct mr_body){.references = 1, .bytes = {bytes, size}};
    return body;
}

struct mr_body *mr_body_copy(struct mr_text bytes)
{
    struct mr_body *body = allocate(bytes.size);
    if (body)
        memcpy(body + 1, bytes.data, bytes.size);
    return body;
}

struct mr_body *mr_body_move(struct mr_text bytes)
{
    struct mr_body *body = allocate(bytes.size);
    if (!body)
        return NULL;
    const char *kept = bytes.data;
    for (char *to = (char *)(body + 1); bytes.size > 0;) {
        size_t size = bytes.size < MR_SPOIL_STEP ? bytes.size : MR_SPOIL_STEP;
        to = mempcpy(to, bytes.data, size);
        bytes = mr_text_after(bytes, size);
        mr_spoil(&kept, bytes.data);
    }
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
