/*
 * The YAML settings file. libyaml takes quadratic time over deep nesting, and an alias may contain
 * itself, so a first pass bounds the depth and the second walks only the shape that settings have.
 * It loads into a copy, so a bad file changes nothing.
 */
#include <stdlib.h>
#include <strings.h>
#include <yaml.h>

#include "base/error.h"
#include "base/log.h"
#include "settings/entries.h"

#define MERGE_KEY        "<<"
#define EXTENSION_PREFIX "x-" /* of top-level keys that only hold anchors, as in Compose files */

enum {
    MAX_FILE_SIZE = 16 << 20,
    MAX_DEPTH = 8,
    MAX_MERGES = 64 /* into one mapping, which also ends one that merges itself */
};

struct loader {
    struct mr_text source;
    yaml_document_t document;
    mr_settings *settings;
    size_t line;               /* of what is being read, from 1: where a failure is reported */
    struct mr_buffer expanded; /* of char *, which it owns: scalars that had a ${...} */
    bool empty;
};

/* Visits a key and its value. Sets *identity to a pointer that all the key's spellings share. */
typedef mr_status pair_visitor(struct loader *loader, const char *key, yaml_node_t *value,
                               const void *context, const void **identity);

static struct mr_text line_at(struct mr_text source, size_t number)
{
    struct mr_text line = MR_TEXT("");
    while (number-- > 0)
        if (!mr_text_split(&source, '\n', &line))
            return MR_TEXT("");
    if (line.size && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static bool may_hold_secret(struct mr_text line)
{
    static const char *const signs[] = {"assword", "ASSWORD", "pbkdf2", "@"};
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (memmem(line.data, line.size, signs[i], strlen(signs[i])))
            return true;
    return false;
}

/* Text copied from a web page brings no-break spaces, which nobody can see. */
static const char *hidden_cause(const struct loader *loader)
{
    struct mr_text line = line_at(loader->source, loader->line), space = MR_TEXT(u8"\u00a0");
    return memmem(line.data, line.size, space.data, space.size)
               ? "; the line has a no-break space, so retype its spaces"
               : "";
}

static mr_status refuse_syntax(struct loader *loader, const yaml_parser_t *parser)
{
    if (parser->error == YAML_MEMORY_ERROR || !parser->problem)
        return mr_out_of_memory();
    if (parser->error == YAML_READER_ERROR) {
        loader->line = 1;
        for (size_t i = 0; i < parser->problem_offset && i < loader->source.size; i++)
            loader->line += loader->source.data[i] == '\n';
        return mr_fail(MR_EINVAL, "%s; save the file as UTF-8", parser->problem);
    }

    /* A scanner's error lies where its token starts: an open quote is only noticed much later. */
    bool at_start = parser->error == YAML_SCANNER_ERROR && parser->context &&
                    !strstr(parser->problem, "tab character");
    loader->line = 1 + (at_start ? parser->context_mark.line : parser->problem_mark.line);
    struct mr_text line = line_at(loader->source, loader->line);
    size_t indent = 0;
    while (indent < line.size && line.data[indent] == ' ')
        indent++;
    line = mr_text_after(line, indent);

    if (mr_text_starts(line, MR_TEXT("\t")))
        return mr_fail(MR_EINVAL, "a tab cannot indent YAML; use spaces");
    if (mr_text_starts(line, MR_TEXT("```")))
        return mr_fail(MR_EINVAL, "this is a Markdown fence, not YAML; remove it");
    if (line.size == 0 || may_hold_secret(line) || mr_setting_check_text("the line", line) != MR_OK)
        return mr_fail(MR_EINVAL, "%s", parser->problem);
    return mr_fail(MR_EINVAL, "%s, in \"%.*s\"", parser->problem, MR_TEXT_ARGS(line));
}

static mr_status check_outline(struct loader *loader, yaml_parser_t *parser)
{
    int depth = 0, documents = 0;
    for (;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return refuse_syntax(loader, parser);
        yaml_event_type_t type = event.type;
        loader->line = event.start_mark.line + 1;
        yaml_event_delete(&event);

        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        documents += type == YAML_DOCUMENT_START_EVENT;
        if (depth > MAX_DEPTH)
            return mr_fail(MR_EINVAL, "this is nested deeper than any setting");
        if (documents > 1)
            return mr_fail(MR_EINVAL, "a second YAML document starts here; the file may hold one");
        if (type == YAML_STREAM_END_EVENT)
            return MR_OK;
    }
}

static mr_status load_document(struct loader *loader, yaml_parser_t *parser)
{
    return yaml_parser_load(parser, &loader->document) ? MR_OK : refuse_syntax(loader, parser);
}

static mr_status run_pass(struct loader *loader,
                          mr_status (*pass)(struct loader *, yaml_parser_t *))
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return mr_out_of_memory();
    yaml_parser_set_input_string(&parser, (const unsigned char *)loader->source.data,
                                 loader->source.size);
    mr_status status = pass(loader, &parser);
    yaml_parser_delete(&parser);
    return status;
}

static bool is_null(const yaml_node_t *node)
{
    return node->type == YAML_SCALAR_NODE && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           mr_setting_place_in(",~,null", (const char *)node->data.scalar.value) >= 0;
}

/* To YAML, curly quotes are letters, so they would become part of a path or a pattern. */
static bool starts_with_curly_quote(const char *text)
{
    return mr_text_starts(mr_text_of(text), MR_TEXT(u8"\u201c")) ||
           mr_text_starts(mr_text_of(text), MR_TEXT(u8"\u2018"));
}

static mr_status expand(struct loader *loader, const char *text, const char **out)
{
    struct mr_buffer value = {0};
    mr_status status = mr_setting_expand(text, &value);
    if (status == MR_OK && !mr_buffer_append(&loader->expanded, &value.data, sizeof value.data))
        status = mr_out_of_memory();
    if (status == MR_OK)
        *out = value.data;
    else
        mr_buffer_free(&value);
    return status;
}

static mr_status read_scalar(struct loader *loader, const yaml_node_t *node, const char *what,
                             const char **out)
{
    if (node->type != YAML_SCALAR_NODE)
        return mr_fail(MR_EINVAL, "%s must be a single value", what);
    const char *text = (const char *)node->data.scalar.value, *tag = (const char *)node->tag;
    if (*tag == '!' || strstr(tag, ":binary"))
        return mr_fail(MR_EINVAL, "%s starts with a YAML tag; use quotes, ${NAME} or ${file:PATH}",
                       what);
    if (strlen(text) != node->data.scalar.length)
        return mr_fail(MR_EINVAL, "%s may not hold a NUL", what);
    if (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && starts_with_curly_quote(text))
        return mr_fail(MR_EINVAL, "%s is in curly quotes; use ' or \"", what);
    *out = is_null(node) ? "" : text;
    return strstr(text, "${") ? expand(loader, text, out) : MR_OK;
}

static yaml_node_t *enter_node(struct loader *loader, int index)
{
    yaml_node_t *node = yaml_document_get_node(&loader->document, index);
    loader->line = node->start_mark.line + 1;
    return node;
}

/* Visits the items of a list. A single value is a list of one, and no value a list of none. */
static mr_status each_item(struct loader *loader, yaml_node_t *list,
                           mr_status (*visit)(void *context, const char *item), void *context)
{
    const char *text;
    mr_status status = MR_OK;
    if (list->type != YAML_SEQUENCE_NODE) {
        status = read_scalar(loader, list, "an item of this list", &text);
        return status == MR_OK && !is_null(list) ? visit(context, text) : status;
    }
    for (yaml_node_item_t *item = list->data.sequence.items.start;
         status == MR_OK && item < list->data.sequence.items.top; item++) {
        status = read_scalar(loader, enter_node(loader, *item), "an item of this list", &text);
        if (status == MR_OK)
            status = visit(context, text);
    }
    return status;
}

/* A mapping's pairs, and then those that it merges and does not have itself, by precedence. */
struct pairs {
    struct mr_buffer all; /* of yaml_node_pair_t */
    size_t own_count, merges;
    struct mr_map keys;
};

static struct mr_text key_text(struct loader *loader, const yaml_node_pair_t *pair)
{
    const yaml_node_t *key = yaml_document_get_node(&loader->document, pair->key);
    return key->type == YAML_SCALAR_NODE
               ? (struct mr_text){(const char *)key->data.scalar.value, key->data.scalar.length}
               : MR_TEXT("");
}

static mr_status gather_pairs(struct loader *loader, yaml_node_t *mapping, struct pairs *pairs);

static mr_status merge(struct loader *loader, yaml_node_t *source, struct pairs *pairs)
{
    if (++pairs->merges > MAX_MERGES)
        return mr_fail(MR_EINVAL, "<< merges a mapping into itself, or more than %d into one",
                       MAX_MERGES);
    if (source->type == YAML_MAPPING_NODE)
        return gather_pairs(loader, source, pairs);
    if (source->type != YAML_SEQUENCE_NODE)
        return mr_fail(MR_EINVAL, "<< takes a mapping, as in <<: *name, or a list of them");
    mr_status status = MR_OK;
    for (yaml_node_item_t *item = source->data.sequence.items.start;
         status == MR_OK && item < source->data.sequence.items.top; item++)
        status = merge(loader, yaml_document_get_node(&loader->document, *item), pairs);
    return status;
}

static mr_status gather_pairs(struct loader *loader, yaml_node_t *mapping, struct pairs *pairs)
{
    yaml_node_pair_t *start = mapping->data.mapping.pairs.start;
    yaml_node_pair_t *end = mapping->data.mapping.pairs.top;
    bool own = pairs->merges == 0;
    for (yaml_node_pair_t *pair = start; pair < end; pair++) {
        struct mr_text key = key_text(loader, pair);
        bool known = mr_map_get(&pairs->keys, key) != NULL;
        if (mr_text_equal(key, MR_TEXT(MERGE_KEY)) || (known && !own))
            continue;
        if (!mr_buffer_append(&pairs->all, pair, sizeof *pair) ||
            (!known && !mr_map_put(&pairs->keys, key, pair)))
            return mr_out_of_memory();
        pairs->own_count += own;
    }
    mr_status status = MR_OK;
    for (yaml_node_pair_t *pair = start; status == MR_OK && pair < end; pair++) {
        if (mr_text_equal(key_text(loader, pair), MR_TEXT(MERGE_KEY))) {
            enter_node(loader, pair->key);
            status = merge(loader, yaml_document_get_node(&loader->document, pair->value), pairs);
        }
    }
    return status;
}

/* Refuses a second spelling of a key that `seen` has, unless that is NULL. */
static mr_status visit_pair(struct loader *loader, const yaml_node_pair_t *pair,
                            pair_visitor *visit, const void *context, struct mr_idmap *seen)
{
    const char *key;
    const void *identity = NULL;
    yaml_node_t *key_node = enter_node(loader, pair->key);
    mr_status status = read_scalar(loader, key_node, "a name", &key);
    if (status == MR_OK)
        status = visit(loader, key, yaml_document_get_node(&loader->document, pair->value), context,
                       &identity);
    if (status != MR_OK || !seen)
        return status;

    enter_node(loader, pair->key);
    const yaml_node_t *earlier = mr_idmap_get(seen, (uintptr_t)identity);
    if (earlier)
        return mr_fail(MR_EINVAL, "%.200s is given already, on line %zu", key,
                       earlier->start_mark.line + 1);
    return mr_idmap_put(seen, (uintptr_t)identity, key_node) ? MR_OK : mr_out_of_memory();
}

static mr_status each_pair(struct loader *loader, yaml_node_t *mapping, const char *what,
                           pair_visitor *visit, const void *context)
{
    if (is_null(mapping))
        return MR_OK;
    if (mapping->type != YAML_MAPPING_NODE)
        return mr_fail(MR_EINVAL, "%.200s must hold lines of the form \"name: value\"", what);

    struct pairs pairs = {0};
    struct mr_idmap seen = {0};
    mr_status status = gather_pairs(loader, mapping, &pairs);
    const yaml_node_pair_t *all = mr_buffer_items(&pairs.all, yaml_node_pair_t);
    /* Merged pairs go first and backwards, so that precedence holds between spellings too. */
    for (size_t i = mr_buffer_count(&pairs.all, yaml_node_pair_t);
         status == MR_OK && i > pairs.own_count; i--)
        status = visit_pair(loader, &all[i - 1], visit, context, NULL);
    for (size_t i = 0; status == MR_OK && i < pairs.own_count; i++)
        status = visit_pair(loader, &all[i], visit, context, &seen);
    mr_idmap_free(&seen);
    mr_map_free(&pairs.keys);
    mr_buffer_free(&pairs.all);
    return status;
}

struct place {
    enum mr_group first, last;
    const char *id;
};

static mr_status join_item(void *list, const char *item)
{
    if (!*item)
        return mr_fail(MR_EINVAL, "this item is empty; a lone > needs quotes, as in '>'");
    return mr_buffer_printf(list, "%s,", item) ? MR_OK : mr_out_of_memory();
}

static mr_status load_setting(struct loader *loader, const char *key, yaml_node_t *value,
                              const void *context, const void **identity)
{
    const struct place *place = context;
    enum mr_group group = place->first;
    const struct mr_setting *setting;
    mr_status status = mr_setting_find(&group, place->last, key, &setting);
    if (status != MR_OK)
        return status;
    *identity = setting;

    struct mr_buffer list = {0};
    const char *text = "";
    if (mr_setting_is_list(setting))
        status = each_item(loader, value, join_item, &list);
    else
        status = read_scalar(loader, value, setting->name, &text);
    if (status == MR_OK)
        status = mr_settings_assign(loader->settings, group, place->id, setting,
                                    list.size ? list.data : text);
    mr_buffer_free(&list);
    return status;
}

static mr_status load_entry(struct loader *loader, const char *key, yaml_node_t *value,
                            const void *context, const void **identity)
{
    enum mr_group group = *(const enum mr_group *)context;
    struct mr_settings_entry *entry;
    mr_status status = mr_settings_open_entry(loader->settings, group, key, &entry);
    if (status != MR_OK)
        return status;
    *identity = entry;

    /* A common slip is to leave out the entry's name, and with it one level. */
    if (value->type == YAML_SCALAR_NODE && !is_null(value))
        return mr_fail(MR_EINVAL,
                       "'%.200s' is read as the name of an entry of %s, so its keys must be "
                       "indented below it",
                       key, mr_setting_groups[group].section);
    return each_pair(loader, value, key, load_setting, &(struct place){group, group, entry->id});
}

static mr_status check_pool(struct loader *loader, const char *key, yaml_node_t *value,
                            const void *context, const void **identity)
{
    (void)context, (void)value;
    struct mr_settings_entry *entry;
    mr_status status = mr_settings_open_entry(loader->settings, MR_GROUP_POOL, key, &entry);
    if (status != MR_OK)
        return status;
    *identity = entry;
    return mr_settings_check_pool(loader->settings, entry->id);
}

static mr_status add_listener(void *settings, const char *uri)
{
    return mr_settings_add_listener(settings, uri);
}

static mr_status load_top_level(struct loader *loader, const char *key, yaml_node_t *value,
                                const void *context, const void **identity)
{
    (void)context;
    if (mr_text_starts(mr_text_of(key), MR_TEXT(EXTENSION_PREFIX))) {
        *identity = key;
        return MR_OK;
    }
    if (strcasecmp(key, MR_LISTEN_KEY) == 0) {
        *identity = &loader->settings->listeners;
        return each_item(loader, value, add_listener, loader->settings);
    }
    for (enum mr_group group = MR_LAST_TOP_GROUP + 1; group <= MR_LAST_FILE_GROUP; group++) {
        if (strcasecmp(key, mr_setting_groups[group].section) != 0)
            continue;
        *identity = &mr_setting_groups[group];
        mr_status status = each_pair(loader, value, key, load_entry, &group);
        if (status == MR_OK && group == MR_GROUP_POOL) /* once all that they inherit is known */
            status = each_pair(loader, value, key, check_pool, NULL);
        return status;
    }
    return load_setting(loader, key, value,
                        &(struct place){MR_GROUP_SERVICE, MR_LAST_TOP_GROUP, ""}, identity);
}

static mr_status load_source(struct loader *loader)
{
    mr_status status = run_pass(loader, check_outline);
    if (status == MR_OK)
        status = run_pass(loader, load_document);
    if (status != MR_OK)
        return status;
    const yaml_node_t *root = yaml_document_get_root_node(&loader->document);
    loader->empty = !root || is_null(root);
    if (root)
        status = each_pair(loader, enter_node(loader, 1), "the file", load_top_level, NULL);
    yaml_document_delete(&loader->document);
    for (size_t i = 0; i < mr_buffer_count(&loader->expanded, char *); i++)
        free(mr_buffer_items(&loader->expanded, char *)[i]);
    mr_buffer_free(&loader->expanded);
    return status;
}

mr_status mr_settings_load_noting_empty(mr_settings *settings, const char *path, bool *empty)
{
    if (!path)
        return mr_fail(MR_EINVAL, "the settings file needs a path");
    struct mr_buffer source = {0};
    struct loader loader = {0};
    mr_status status = mr_setting_read_file("settings file", path, MAX_FILE_SIZE, &source);
    if (status == MR_OK)
        status = mr_settings_copy(settings, &loader.settings);
    if (status == MR_OK) {
        loader.source = mr_buffer_text(&source);
        status = load_source(&loader);
        if (status == MR_EINVAL)
            mr_set_error("%s, line %zu: %s%s", path, loader.line, mr_last_error(),
                         hidden_cause(&loader));
    }
    if (status == MR_OK) {
        mr_settings previous = *settings;
        *settings = *loader.settings;
        *loader.settings = previous;
        *empty = loader.empty;
    }
    mr_settings_destroy(loader.settings);
    mr_buffer_free(&source);
    return status;
}

mr_status mr_settings_load(mr_settings *settings, const char *path)
{
    bool empty = false;
    mr_status status = mr_settings_load_noting_empty(settings, path, &empty);
    if (empty)
        mr_log(MR_LOG_WARNING, MR_EMPTY_FILE_FORMAT, path);
    return status;
}
