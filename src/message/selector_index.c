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
    size_t count;      /* of the class's items */
    uint64_t found_by; /* the number of a search */
    size_t size;
    char text[];
};

/* These headers are indexed like properties. A property of such a name only widens a search. */
static const struct {
    enum mr_header header;
    enum mr_field field;
    const char *name;
} headers[] = {{MR_HEADER_CORRELATION_ID, MR_FIELD_CORRELATION_ID, "JMSCorrelationID"},
               {MR_HEADER_GROUP_ID, MR_FIELD_GROUP_ID, "JMSXGroupID"},
               {MR_HEADER_TYPE, MR_FIELD_TYPE, "JMSType"}};

/* The name of what the step reads from a message; absent if that is not indexed. */
static struct mr_text name_read_by(const struct mr_step *step)
{
    for (size_t i = 0; step->operation == MR_OP_HEADER && i < sizeof headers / sizeof *headers; i++)
        if (step->header == headers[i].header)
            return mr_text_of(headers[i].name);
    return step->operation == MR_OP_PROPERTY ? step->value.text : (struct mr_text){0};
}

/* Offers each `name = 'text'` that must hold for the chain to be true, until `take` returns true.
 */
static bool find_demands(const struct mr_step *steps, uint32_t chain,
                         bool (*take)(void *context, struct mr_demanded), void *context)
{
    /* Only the ANDs at the end of a chain must all hold, along with what comes before them. */
    uint32_t last_other = chain;
    for (uint32_t at = chain; at; at = steps[at].next)
        if (steps[at].operation != MR_OP_AND)
            last_other = at;

    const struct mr_step *left = &steps[chain], *test = &steps[last_other];
    if (name_read_by(left).data && left->next == last_other && test->operation == MR_OP_EQUAL) {
        const struct mr_step *right = &steps[test->operand];
        if (right->operation == MR_OP_LITERAL && !right->next &&
            right->value.type == MR_VALUE_STRING &&
            take(context, (struct mr_demanded){name_read_by(left), right->value.text}))
            return true;
    }
    for (uint32_t at = test->next; at; at = steps[at].next)
        if (find_demands(steps, steps[at].operand, take, context))
            return true;
    return false;
}

static struct mr_selector_value *find_value(const struct mr_selector_index *index,
                                            struct mr_demanded demand)
{
    const struct property *property = mr_map_get(&index->properties, demand.name);
    return property ? mr_map_get(&property->values, demand.text) : NULL;
}

struct choice {
    const struct mr_selector_index *index;
    struct mr_demanded best;
    size_t sharers;
};

static bool prefer_least_shared(void *context, struct mr_demanded demand)
{
    struct choice *choice = context;
    const struct mr_selector_value *value = find_value(choice->index, demand);
    size_t sharers = value ? value->count : 0;
    if (sharers < choice->sharers)
        *choice = (struct choice){choice->index, demand, sharers};
    return sharers == 0;
}

struct mr_demanded mr_selector_index_choose(const struct mr_selector_index *index,
                                            const struct mr_selector *selector)
{
    struct choice choice = {index, .sharers = SIZE_MAX};
    if (selector && !selector->converts_strings)
        find_demands(mr_buffer_items(&selector->steps, struct mr_step), selector->start,
                     prefer_least_shared, &choice);
    return choice.best;
}

struct mr_demanded mr_selector_item_demand(const struct mr_selector_item *item)
{
    const struct mr_selector_value *value = item->value;
    return (struct mr_demanded){{value->property->name, value->property->size},
                                {value->text, value->size}};
}

static bool is_string(struct mr_value value)
{
    return value.type == MR_VALUE_STRING || value.type == MR_VALUE_UNTYPED;
}

struct mr_text mr_selector_string_in(const struct mr_payload *payload, struct mr_text name)
{
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
        if (mr_text_equal(name, mr_text_of(headers[i].name)))
            return mr_payload_field(payload, headers[i].field);
    struct mr_value value;
    bool is_found = mr_property_find(mr_payload_field(payload, MR_FIELD_PROPERTIES), name, &value);
    return is_found && is_string(value) ? value.text : (struct mr_text){0};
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
    struct mr_demanded demand = mr_selector_index_choose(index, selector);
    item->value = NULL;
    if (demand.name.data) {
        struct property *property = open_property(index, demand.name);
        if (!property)
            return false;
        item->value = open_value(property, demand.text);
        if (!item->value) {
            close_property_if_unused(index, property);
            return false;
        }
        item->value->count++;
    }
    mr_list_append(item->value ? &item->value->class.items : &index->rest.items, &item->node);
    return true;
}

void mr_selector_index_remove(struct mr_selector_index *index, struct mr_selector_item *item)
{
    struct mr_selector_value *value = item->value;
    mr_list_remove(&item->node);
    if (!value || --value->count > 0)
        return;
    mr_map_remove(&value->property->values, (struct mr_text){value->text, value->size});
    close_property_if_unused(index, value->property);
    free(value);
}

bool mr_selector_item_is_among_few(const struct mr_selector_item *item, size_t most)
{
    return item->value && item->value->count <= most;
}

/* Notes that payload number `place` has that text, and returns the chain's new last class. */
static struct mr_selector_class *find(struct mr_selector_index *index, struct mr_text name,
                                      struct mr_text text, size_t place,
                                      struct mr_selector_class *last)
{
    struct mr_selector_value *value = find_value(index, (struct mr_demanded){name, text});
    if (!value)
        return last;
    value->class.end = place + 1;
    if (value->found_by == index->searches)
        return last;
    value->found_by = index->searches;
    value->class.first = place;
    return last->next_found = &value->class;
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
        for (struct mr_property given; mr_property_next(&packed, &given);)
            if (is_string(given.value))
                last = find(index, given.name, given.value.text, i, last);
        for (size_t k = 0; k < sizeof headers / sizeof *headers; k++) {
            struct mr_text text = mr_payload_field(payloads[i], headers[k].field);
            if (text.data)
                last = find(index, mr_text_of(headers[k].name), text, i, last);
        }
    }
    last->next_found = NULL;
    return &index->rest;
}
