/* The walk over the XML, and the few operations that every rule is made of. */
#include "cmd/activemq/conversion.h"

#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>

#include "base/error.h"
#include "bridge/bridges.h"
#include "broker/core.h"
#include "cmd/activemq/activemq.h"
#include "settings/entries.h"

enum {
    LONGEST_NAME = 500 /* of an entry: YAML allows a key 1,024 characters, quotes included */
};

const char *mr_convert_format(struct mr_conversion *conversion, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size >= 0 && mr_buffer_append(&conversion->strings, &text, sizeof text))
        return text;
    if (size >= 0)
        free(text);
    conversion->out_of_memory = true;
    return "";
}

bool mr_convert_next(struct mr_conversion *conversion, struct mr_text *list, char separator,
                     const char **item)
{
    for (struct mr_text part; mr_text_split(list, separator, &part);) {
        part = mr_text_trim(part);
        if (part.size) {
            *item = mr_convert_format(conversion, "%.*s", (int)part.size, part.data);
            return true;
        }
    }
    return false;
}

static struct mr_outline *checked(struct mr_conversion *conversion, struct mr_outline *item)
{
    conversion->out_of_memory |= !item;
    return item;
}

/* Moves the place's next entry to *id. */
static bool next_id(struct mr_conversion *conversion, struct mr_place place, struct mr_text *rest,
                    const char **id)
{
    return mr_convert_next(conversion, rest, place.group == MR_GROUP_DESTINATION ? ',' : '\0', id);
}

/* With no id, the section itself. The section of listeners is `listen`. */
static struct mr_outline *open_entry(struct mr_conversion *conversion, enum mr_group group,
                                     const char *id)
{
    const char *section =
        group == MR_GROUP_LISTENER ? MR_LISTEN_KEY : mr_setting_groups[group].section;
    if (!section)
        return &conversion->outline;
    struct mr_outline *item = mr_outline_open(&conversion->outline, section);
    return checked(conversion, id ? mr_outline_open(item, id) : item);
}

static const char *printable(struct mr_conversion *conversion, const char *text)
{
    struct mr_buffer copy = {0};
    while (*text) {
        size_t bad = mr_outline_unprintable_size(text);
        size_t size = bad ? bad : mr_text_character_size((struct mr_text){text, strnlen(text, 4)});
        mr_buffer_append(&copy, bad ? "?" : text, bad ? 1 : size);
        text += size ? size : 1;
    }
    const char *kept =
        mr_convert_format(conversion, "%.*s", (int)copy.size, copy.size ? copy.data : "");
    conversion->out_of_memory |= copy.failed;
    mr_buffer_free(&copy);
    return kept;
}

void mr_convert_suggest(struct mr_conversion *conversion, struct mr_place place, const char *line)
{
    struct mr_text ids = mr_text_of(place.ids);
    const char *id = NULL;
    next_id(conversion, place, &ids, &id);
    struct mr_outline *entry = open_entry(conversion, place.group, id);
    checked(conversion, mr_outline_append(entry, printable(conversion, line), true));
}

/* Any value might be a secret, so only numbers, flags and a few telling ones are quoted. */
static bool may_show(const struct mr_xml *node)
{
    if (!node->value || strcasestr(node->name, "password") || strcasestr(node->name, "secret"))
        return false;
    return !node->value[strspn(node->value, "-0123456789")] ||
           mr_setting_place_in("true,false", node->value) >= 0;
}

static const char *describe(struct mr_conversion *conversion, const struct mr_xml *node)
{
    static const char *const labels[] = {"username", "queue", "topic", "physicalName",
                                         "name",     "id",    "class", "resource"};
    if (node->value)
        return may_show(node) ? mr_convert_format(conversion, "%s=%s", node->name, node->value)
                              : node->name;
    for (size_t i = 0; i < sizeof labels / sizeof *labels; i++)
        if (mr_xml_value(node, labels[i]))
            return mr_convert_format(conversion, "<%s %s=\"%s\">", node->name, labels[i],
                                     mr_xml_value(node, labels[i]));
    return mr_convert_format(conversion, "<%s>", node->name);
}

void mr_convert_note(struct mr_conversion *conversion, const struct mr_xml *node,
                     struct mr_place place, const char *text)
{
    const char *note = mr_convert_format(conversion, " line %lu: %s %s", node->line,
                                         describe(conversion, node), text);
    mr_convert_suggest(conversion, place, note);
    mr_buffer_printf(conversion->notes, "%s,%s\n", printable(conversion, conversion->path),
                     printable(conversion, note));
}

const char *mr_convert_value(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place place)
{
    node->taken = true;
    struct mr_xml *nested = node->value ? NULL : mr_xml_child(node, "value");
    if (nested)
        nested->taken = true;
    const char *value = nested ? nested->value : node->value, *problem = NULL;
    const char *property = value ? strstr(value, "${") : NULL;
    if (!value)
        problem = "it has no plain value";
    else if (property)
        problem = mr_convert_format(conversion, "it needs the value of the property ${%.*s}",
                                    (int)strcspn(property + 2, ":}"), property + 2);
    else if (strstr(value, "#{"))
        problem = "it needs the value of a Spring expression";
    else if (strcmp(printable(conversion, value), value) != 0)
        problem = "it has a control character";
    if (!problem)
        return value;
    mr_convert_note(conversion, node, place,
                    mr_convert_format(conversion, "is not carried over: %s", problem));
    return NULL;
}

const char *mr_convert_take(struct mr_conversion *conversion, struct mr_xml *parent,
                            struct mr_place place, const char *name, const char *fallback)
{
    struct mr_xml *child = mr_xml_child(parent, name);
    return child ? mr_convert_value(conversion, child, place) : fallback;
}

bool mr_convert_flag(struct mr_conversion *conversion, struct mr_xml *parent, struct mr_place place,
                     const char *name, bool fallback)
{
    const char *value = mr_convert_take(conversion, parent, place, name, NULL);
    if (!value)
        return fallback;
    if (mr_setting_place_in(MR_XML_TRUE "," MR_XML_FALSE, value) >= 0)
        return mr_setting_place_in(MR_XML_TRUE, value) >= 0;
    mr_convert_note(conversion, mr_xml_child(parent, name), place,
                    "is not carried over: it is neither true nor false");
    return fallback;
}

static bool accepted(struct mr_conversion *conversion, const struct mr_xml *node,
                     struct mr_place place, mr_status status)
{
    conversion->out_of_memory |= status == MR_ENOMEM;
    if (status != MR_OK)
        mr_convert_note(conversion, node, place,
                        mr_convert_format(conversion, "is not carried over: %s", mr_last_error()));
    return status == MR_OK;
}

bool mr_convert_open(struct mr_conversion *conversion, const struct mr_xml *node,
                     struct mr_place place)
{
    struct mr_place section = {place.group, NULL, 0};
    struct mr_text ids = mr_text_of(place.ids);
    const char *id;
    if (!place.ids || !accepted(conversion, node, section,
                                *place.ids ? MR_OK : mr_fail(MR_EINVAL, "its name is empty")))
        return false;
    while (next_id(conversion, place, &ids, &id)) {
        struct mr_settings_entry *entry;
        mr_status status = strlen(id) > LONGEST_NAME || strcmp(id, "<<") == 0
                               ? mr_fail(MR_EINVAL, "its name cannot be a key in YAML")
                               : mr_settings_open_entry(conversion->trial, place.group, id, &entry);
        if (!accepted(conversion, node, section, status))
            return false;
    }
    for (ids = mr_text_of(place.ids); next_id(conversion, place, &ids, &id);) {
        struct mr_outline *entry = open_entry(conversion, place.group, id);
        if (entry)
            entry->origins |= place.origin;
    }
    return true;
}

static void put(struct mr_conversion *conversion, struct mr_outline *item, bool is_list,
                unsigned origin, const char *value)
{
    if (!checked(conversion, item))
        return;
    item->origins = origin;
    if (!is_list) {
        item->value = value;
        return;
    }
    for (const struct mr_outline *other = item->first; other; other = other->next)
        if (strcmp(other->value, value) == 0)
            return;
    if (*value)
        checked(conversion, mr_outline_append(item, value, false));
}

/*
 * Only the broker can judge a selector, or whether a bridge's patterns go together. It is asked
 * about the one entry, with its list so far and the new item.
 */
static mr_status try_route(struct mr_conversion *conversion, enum mr_group group, const char *id,
                           const struct mr_setting *setting, const char *item)
{
    const struct mr_outline *list =
        mr_outline_find(open_entry(conversion, group, id), setting->name);
    struct mr_buffer items = {0};
    for (const struct mr_outline *old = list ? list->first : NULL; old; old = old->next)
        if (strcmp(old->value, item) != 0)
            mr_buffer_printf(&items, "%s,", old->value);
    mr_buffer_printf(&items, "%s", item);

    mr_settings *alone = NULL;
    mr_status status = items.failed ? mr_out_of_memory() : mr_settings_create(&alone);
    if (status == MR_OK)
        status = mr_settings_assign(alone, group, id, setting, items.data);
    if (status == MR_OK && group == MR_GROUP_BRIDGE)
        status = mr_settings_set_bridge(alone, id, "remote", "stomp://localhost");
    if (status == MR_OK)
        status = group == MR_GROUP_BRIDGE ? mr_bridges_check(alone) : mr_core_check_settings(alone);
    if (status == MR_OK)
        status = mr_settings_assign(conversion->trial, group, id, setting, items.data);
    mr_settings_destroy(alone);
    mr_buffer_free(&items);
    return status;
}

bool mr_convert_set(struct mr_conversion *conversion, const struct mr_xml *node,
                    struct mr_place place, const char *key, const char *value)
{
    if (!value)
        return false;
    if (strcmp(key, MR_LISTEN_KEY) == 0) {
        if (!accepted(conversion, node, place, mr_settings_add_listener(conversion->trial, value)))
            return false;
        put(conversion, open_entry(conversion, MR_GROUP_LISTENER, NULL), true, 0, value);
        return true;
    }

    /* A top-level key goes to the top level, wherever ActiveMQ has it. */
    enum mr_group group = place.group;
    const struct mr_setting *setting = NULL;
    mr_status status = place.ids ? mr_setting_find(&group, group, key, &setting) : MR_EINVAL;
    bool in_entry = status == MR_OK;
    if (!in_entry) {
        group = MR_GROUP_SERVICE;
        status = mr_setting_find(&group, MR_LAST_TOP_GROUP, key, &setting);
    }
    char *tidy = NULL;
    if (status == MR_OK)
        status = mr_setting_tidy(setting, value, &tidy);
    free(tidy);
    if (!accepted(conversion, node, place, status))
        return false;

    bool is_list = mr_setting_is_list(setting);
    if (!in_entry)
        put(conversion, mr_outline_open(&conversion->outline, key), is_list, 0, value);
    struct mr_text ids = mr_text_of(in_entry ? place.ids : NULL);
    bool is_route = is_list && (group == MR_GROUP_DESTINATION || group == MR_GROUP_BRIDGE);
    for (const char *id; next_id(conversion, place, &ids, &id);) {
        if (!mr_setting_suits(setting, id)) {
            mr_convert_note(conversion, node, place, MR_CONVERT_ONLY_TOPICS);
            continue;
        }
        if (is_route &&
            !accepted(conversion, node, place, try_route(conversion, group, id, setting, value)))
            return false;
        put(conversion, mr_outline_open(open_entry(conversion, group, id), key), is_list,
            place.origin, value);
    }
    return true;
}

const char *mr_convert_names(struct mr_conversion *conversion, struct mr_xml *parent,
                             struct mr_place place, const char *name, const char *kind)
{
    const char *value = mr_convert_take(conversion, parent, place, name, "");
    if (!value)
        return NULL;
    struct mr_buffer patterns = {0};
    struct mr_text names = mr_text_of(value);
    mr_status status = MR_OK;
    for (const char *one; status == MR_OK && mr_convert_next(conversion, &names, ',', &one);) {
        if (patterns.size)
            mr_buffer_append(&patterns, ",", 1);
        if (!strstr(one, "://"))
            one = mr_convert_format(conversion, "%s://%s", kind, one);
        status = mr_setting_append_pattern(&patterns, mr_text_of(one));
    }
    if (status == MR_OK && patterns.size == 0)
        status = mr_fail(MR_EINVAL, "it names no queue or topic");
    const char *list = accepted(conversion, parent, place, status)
                           ? mr_convert_format(conversion, "%s", patterns.data)
                           : NULL;
    mr_buffer_free(&patterns);
    return list;
}

const char *mr_convert_destination(struct mr_conversion *conversion, struct mr_xml *node,
                                   struct mr_place place)
{
    const char *name = mr_xml_child(node, "physicalName") ? "physicalName" : "name";
    return mr_convert_names(conversion, node, place, name, node->name);
}

const char *mr_convert_entry_patterns(struct mr_conversion *conversion, struct mr_xml *entry,
                                      struct mr_place place)
{
    const char *kind = mr_xml_child(entry, "topic") ? "topic" : "queue";
    if (!mr_xml_child(entry, kind) && strcasecmp(entry->parent->name, "defaultEntry") == 0)
        return ">";
    return mr_convert_names(conversion, entry, place, kind, kind);
}

static void apply(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    const struct mr_rule *rule = mr_rule_for(node);
    node->taken = true;
    if (rule->convert)
        rule->convert(conversion, node, place);
    if (rule->key)
        mr_convert_set(conversion, node, place, rule->key,
                       rule->value ? rule->value : mr_convert_value(conversion, node, place));
    if (rule->reason)
        mr_convert_note(conversion, node, place, rule->reason);
    else if (rule->key)
        mr_convert_children(conversion, node, place);
}

void mr_convert_children(struct mr_conversion *conversion, struct mr_xml *node,
                         struct mr_place place)
{
    for (struct mr_xml *child = node->first; child; child = child->next)
        if (!child->taken)
            apply(conversion, child, place);
}

void mr_convert_wrapper(struct mr_conversion *conversion, struct mr_xml *node,
                        struct mr_place place)
{
    if (node->value)
        mr_convert_note(conversion, node, place,
                        "is not carried over: write what it refers to as elements, in its place");
    mr_convert_children(conversion, node, place);
}

static struct mr_xml *find_broker(struct mr_xml *node)
{
    struct mr_xml *broker = mr_xml_child(node, "broker");
    for (struct mr_xml *child = node->first; !broker && child; child = child->next)
        if (strcmp(child->name, "beans") == 0)
            broker = find_broker(child);
    return broker;
}

static mr_status convert_document(struct mr_conversion *conversion)
{
    struct mr_xml *broker = find_broker(conversion->document);
    if (!broker)
        return mr_fail(MR_EFAILED, "%s has no <broker> element; name the activemq.xml that has it",
                       conversion->path);
    broker->taken = true;
    mr_convert_suggest(conversion, MR_TOP_LEVEL,
                       mr_convert_format(conversion,
                                         " Converted from %s, whose lines the comments refer to.",
                                         conversion->path));
    mr_convert_set(conversion, broker, MR_TOP_LEVEL, "brokerName", "localhost");
    mr_convert_persistent(conversion, broker, MR_TOP_LEVEL);
    mr_convert_children(conversion, broker, MR_TOP_LEVEL);
    mr_convert_children(conversion, conversion->document, MR_TOP_LEVEL);

    mr_convert_listener_totals(conversion, broker, MR_TOP_LEVEL);
    mr_convert_inheritance(conversion, broker, MR_TOP_LEVEL);
    mr_convert_access(conversion, broker, MR_TOP_LEVEL);
    if (mr_core_check_settings(conversion->trial) != MR_OK)
        return mr_fail(MR_EFAILED, "%s: %s", conversion->path, mr_last_error());
    return MR_OK;
}

mr_status mr_activemq_convert(const char *path, struct mr_buffer *yaml, struct mr_buffer *notes)
{
    struct mr_conversion conversion = {.path = path, .notes = notes};
    mr_status status = mr_xml_read(path, &conversion.document);
    if (status == MR_OK)
        status = mr_settings_create(&conversion.trial);
    if (status == MR_OK)
        status = convert_document(&conversion);
    if (status == MR_OK)
        mr_outline_print(&conversion.outline, yaml);
    if (status == MR_OK && (conversion.out_of_memory || yaml->failed || notes->failed))
        status = mr_out_of_memory();

    mr_outline_clear(&conversion.outline);
    for (size_t i = 0; i < mr_buffer_count(&conversion.strings, char *); i++)
        free(mr_buffer_items(&conversion.strings, char *)[i]);
    mr_buffer_free(&conversion.strings);
    mr_settings_destroy(conversion.trial);
    mr_xml_free(conversion.document);
    return status;
}
