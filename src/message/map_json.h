/*
 * JMS maps as the tree that ActiveMQ writes with XStream, held as JSON. An element is a scalar, or
 * an object of its children by name, in which an array stands for a repeated child and "@name" for
 * an attribute. The map of a to 1 is the element {"entry": {"string": "a", "int": 1}}.
 */
#ifndef MR_MESSAGE_MAP_JSON_H
#define MR_MESSAGE_MAP_JSON_H

#include <millrace/status.h>

#include "base/json.h"
#include "message/property.h"

/* XML keeps the order of unlike children, so there an element has this array of {name: child}. */
#define MR_ORDERED_CHILDREN "#"

/* Makes the element of a map, given as packed properties. `ordered` is for XML. */
mr_status mr_map_to_json(struct mr_text packed, bool ordered, json_t **out);

/* Appends the entries of such an element as packed properties. */
mr_status mr_map_from_json(json_t *element, struct mr_buffer *packed);

struct mr_json_child {
    const char *name;
    json_t *element;
};

/* Appends an element's children and attributes, borrowed, as struct mr_json_child. */
void mr_json_list_children(json_t *element, struct mr_buffer *out);

/* Absent if the element is no scalar. XStream writes any text that looks like a number as one. */
struct mr_text mr_json_scalar_text(const json_t *element, char scratch[MR_VALUE_TEXT_SIZE]);

#endif
