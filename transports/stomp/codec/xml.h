/* XML to and from the tree that message/map_json.h describes. Its root has one child. */
#ifndef MR_STOMP_CODEC_XML_H
#define MR_STOMP_CODEC_XML_H

#include "message/map_json.h"

/* Refuses a DOCTYPE, and so every entity but XML's own. Attributes are left out. */
mr_status mr_stomp_read_xml(struct mr_text text, json_t **out);

/* Indents as XStream does. The tree's names must be fit for XML. Check the buffer's `failed`. */
void mr_stomp_write_xml(json_t *root, struct mr_buffer *to);

#endif
