/* Declared queues, virtual topics, and composite queues and topics. */
#include <strings.h>

#include "cmd/activemq/conversion.h"

void mr_convert_declared_queue(struct mr_conversion *conversion, struct mr_xml *node,
                               struct mr_place place)
{
    place = MR_DESTINATIONS;
    place.ids = mr_convert_destination(conversion, node, MR_DESTINATIONS);
    if (mr_convert_open(conversion, node, place))
        mr_convert_children(conversion, node, place);
}

/* In ActiveMQ, any list of interceptors takes the place of the default virtual topics. */
void mr_convert_interceptors(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place place)
{
    mr_convert_set(conversion, node, place, "virtualTopics", "");
    mr_convert_wrapper(conversion, node, place);
    const struct mr_outline *list = mr_outline_find(&conversion->outline, "virtualTopics");
    if (list && !list->first)
        mr_convert_note(conversion, node, place,
                        "leaves virtualTopics empty, which turns Consumer.*.VirtualTopic.> off");
}

void mr_convert_virtual_topic(struct mr_conversion *conversion, struct mr_xml *node,
                              struct mr_place place)
{
    const char *name = mr_convert_take(conversion, node, place, "name", ">");
    const char *prefix = mr_convert_take(conversion, node, place, "prefix", "Consumer.*.");
    const char *postfix = mr_convert_take(conversion, node, place, "postfix", "");
    if (postfix && *postfix)
        mr_convert_note(conversion, node, place,
                        "is not carried over: a queue's name must end with the topic's");
    else if (name && prefix && postfix)
        mr_convert_set(conversion, node, place, "virtualTopics",
                       mr_convert_format(conversion, "%s(%s)", prefix, name));
    mr_convert_children(conversion, node, place);
}

void mr_convert_composite(struct mr_conversion *conversion, struct mr_xml *node,
                          struct mr_place place)
{
    place = MR_DESTINATIONS;
    place.ids = mr_convert_names(conversion, node, MR_DESTINATIONS, "name",
                                 node->name + strlen("composite"));
    if (mr_convert_open(conversion, node, place))
        mr_convert_children(conversion, node, place);
}

/* A composite that lists itself keeps a copy, which forwardOnly says here. */
static void add_target(struct mr_conversion *conversion, const struct mr_xml *node,
                       struct mr_place place, const char *target, const char *selector)
{
    if (strcmp(target, place.ids) != 0) {
        mr_convert_set(
            conversion, node, place, "forwardTo",
            mr_convert_format(conversion, "%s%s%s", target, *selector ? " where " : "", selector));
        return;
    }
    mr_convert_set(conversion, node, place, "forwardOnly", "false");
    if (*selector)
        mr_convert_note(conversion, node, place,
                        "loses its selector: the composite keeps every message");
}

void mr_convert_forward(struct mr_conversion *conversion, struct mr_xml *node,
                        struct mr_place place)
{
    bool filtered = strcasecmp(node->name, "filteredDestination") == 0;
    const char *selector = mr_convert_take(conversion, node, place, "selector", "");
    struct mr_text targets =
        mr_text_of(filtered ? mr_convert_entry_patterns(conversion, node, place)
                            : mr_convert_destination(conversion, node, place));
    for (const char *target; selector && mr_convert_next(conversion, &targets, ',', &target);)
        add_target(conversion, node, place, target, selector);
    mr_convert_children(conversion, node, place);
}
