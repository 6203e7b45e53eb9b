#include "message/delivery.h"

#include <stdlib.h>

struct mr_label *mr_label_create(struct mr_text text)
{
    struct mr_label *label = malloc(sizeof *label + text.size + 1);
    if (!label)
        return NULL;
    atomic_init(&label->references, 1);
    label->size = text.size;
    if (text.size)
        memcpy(label->text, text.data, text.size);
    label->text[text.size] = '\0';
    return label;
}

void mr_label_release(struct mr_label *label)
{
    if (label && atomic_fetch_sub_explicit(&label->references, 1, memory_order_acq_rel) == 1)
        free(label);
}
