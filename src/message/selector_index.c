#include "message/selector_index.h"

#include <stdlib.h>

#include "message/selector_program.h"

struct property {
    struct mr_map values;
    size_t size;
    char name[];
};

struct mr_selector_value {
    struct mr_selector_class class;
    struct property *property;
    uint64_t found_by; /* the number of a search */
    size_t size;
    char text[];
};

/* Whether the chain is true only where the property `name` is the string `text`. */
static bool find_demand(const struct mr_step *steps, uint32_t chain, struct mr_text *name,
                        struct mr_text *text)
{
    /* Only the ANDs at the end of a chain must all hold, along with what comes before them. */
    uint32_t last_other = chain;
    for (uint32_t at = chain; at; at = steps[at].next)
        if (steps[at].operation != MR_OP_AND)
            last_other = at;

    const struct mr_step *left = &steps[chain], *test = &steps[last_other];
    if (left->operation == MR_OP_PROPERTY && left->next == last_other &&
        test->operation == MR_OP_EQUAL) {
        const struct mr_step *right = &steps[test->operand];
        if (right->operation == MR_OP_LITERAL && !right->next &&
            right->value.type == MR_VALUE_STRING) {
            *name = left->value.text;
            *text = right->value.text;
            return true;
        }
    }
    for (uint32_t at = test->next; at; at = steps[at].next)
        if (find_demand(steps, steps[at].operand, name, text))
            return true;
    return false;
}

void mr_selector_index_init(struct mr_selector_index *index)
{
    *index = (struct mr_selector_index){0};
    mr_list_init(&index->rest.items);
}

static struct property *open_property(struct mr_selector_index *index, struct mr_text name)
{
    struct property *property = mr_map_get(&index->properties, name);
    if (property)
        return property;
    property = malloc(sizeof *property + name.size);
    if (!property)
        return NULL;
    *property = (struct property){.size = name.size};
    memcpy(property->name, name.data, name.size);
    if (mr_map_put(&index->properties, (struct mr_text){property->name, name.size}, property))
        return property;
    free(property);
    return NULL;
}

static void close_property_if_unused(struct mr_selector_index *index, struct property *property)
{
    if (property->values.count > 0)
        return;
    mr_map_remove(&index->properties, (struct mr_text){property->name, property->size});
    mr_map_free(&property->values);
    free(property);
    if (index->properties.count == 0)
        mr_map_free(&index->properties);
}

static struct mr_selector_value *open_value(struct property *property, struct mr_text text)
{
    struct mr_selector_value *value = mr_map_get(&property->values, text);
    if (value)
        return value;
    value = malloc(sizeof *value + text.size);
    if (!value)
        return NULL;
    *value = (struct mr_selector_value){.property = property, .size = text.size};
    mr_list_init(&value->class.items);
    memcpy(value->text, text.data, text.size);
    if (mr_map_put(&property->values, (struct mr_text){value->text, text.size}, value))
        return value;
    free(value);
    return NULL;
}

bool mr_selector_index_add(struct mr_selector_index *index, const struct mr_selector *selector,
                           struct mr_selector_item *item)
{
    struct mr_text name, text;
    item->value = NULL;
    if (selector && !selector->converts_strings &&
        find_demand(mr_buffer_items(&selector->steps, struct mr_step), selector->start, &name,
                    &text)) {
        struct property *property = open_property(index, name);
        if (!property)
            return false;
        item->value = open_value(property, text);
        if (!item->value) {
            close_property_if_unused(index, property);
            return false;
        }
    }
    mr_list_append(item->value ? &item->value->class.items : &index->rest.items, &item->node);
    return true;
}

void mr_selector_index_remove(struct mr_selector_index *index, struct mr_selector_item *item)
{
    struct mr_selector_value *value = item->value;
    mr_list_remove(&item->node);
    if (!value || !mr_list_is_empty(&value->class.items))
        return;
    mr_map_remove(&value->property->values, (struct mr_text){value->text, value->size});
    close_property_if_unused(index, value->property);
    free(value);
}

static struct mr_selector_value *find_value(const struct mr_selector_index *index,
                                            const struct mr_property *given)
{
    if (given->value.type != MR_VALUE_STRING && given->value.type != MR_VALUE_UNTYPED)
        return NULL;
    const struct property *property = mr_map_get(&index->properties, given->name);
    return property ? mr_map_get(&property->values, given->value.text) : NULL;
}

const struct mr_selector_class *mr_selector_index_search(struct mr_selector_index *index,
                                                         struct mr_payload *const *payloads,
                                                         size_t count)
{
    struct mr_selector_class *last = &index->rest;
    last->end = count;
    index->searches++;
    for (size_t i = 0; i < count && index->properties.count > 0; i++) {
        struct mr_text packed = mr_payload_field(payloads[i], MR_FIELD_PROPERTIES);
        for (struct mr_property given; mr_property_next(&packed, &given);) {
            struct mr_selector_value *value = find_value(index, &given);
            if (!value)
                continue;
            if (value->found_by != index->searches) {
                value->found_by = index->searches;
                value->class.first = i;
                last = last->next_found = &value->class;
            }
            value->class.end = i + 1;
        }
    }
    last->next_found = NULL;
    return &index->rest;
}
