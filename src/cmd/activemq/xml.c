/* Expat opens nothing by itself, and bounds how far entities may expand. This bounds the depth. */
#include "cmd/activemq/xml.h"

#include <expat.h>
#include <iconv.h>
#include <stdlib.h>

#include "base/error.h"
#include "settings/table.h"

#define OWN_CLASSES "org.apache.activemq."

enum {
    MAX_FILE_SIZE = 16 << 20,
    MAX_DEPTH = 64
};

struct reader {
    XML_Parser parser;
    struct mr_xml *open[MAX_DEPTH + 1]; /* the root, and then each element that has not ended */
    size_t depth;
    struct mr_buffer text; /* since the last tag */
    mr_status status;
};

static struct mr_xml *make_node(struct mr_text name, struct mr_text value)
{
    struct mr_xml *node = calloc(1, sizeof *node);
    if (!node)
        return NULL;
    if (!mr_text_equal(name, MR_TEXT("password")))
        value = mr_text_trim_lines(value);
    node->name = strndup(name.data, name.size);
    node->value = value.data ? strndup(value.data, value.size) : NULL;
    if (!node->name || (value.data && !node->value)) {
        mr_xml_free(node);
        return NULL;
    }
    return node;
}

struct mr_xml *mr_xml_add(struct mr_xml *parent, struct mr_text name, struct mr_text value)
{
    struct mr_xml *node = make_node(name, value);
    if (node) {
        node->parent = parent;
        node->line = parent->line;
        *(parent->last ? &parent->last->next : &parent->first) = node;
        parent->last = node;
    }
    return node;
}

void mr_xml_free(struct mr_xml *root)
{
    for (struct mr_xml *next; root; root = next) {
        next = root->next;
        mr_xml_free(root->first);
        free(root->name);
        free(root->value);
        free(root);
    }
}

struct mr_xml *mr_xml_child(const struct mr_xml *parent, const char *name)
{
    for (struct mr_xml *child = parent->first; child; child = child->next)
        if (mr_text_equal_any_case(mr_text_of(child->name), mr_text_of(name)))
            return child;
    return NULL;
}

const char *mr_xml_value(const struct mr_xml *parent, const char *name)
{
    const struct mr_xml *child = mr_xml_child(parent, name);
    return child ? child->value : NULL;
}

static void stop(struct reader *reader, mr_status status)
{
    reader->status = status;
    XML_StopParser(reader->parser, XML_FALSE);
}

static struct mr_xml *add(struct reader *reader, struct mr_xml *parent, const char *name,
                          const char *value)
{
    struct mr_xml *node = mr_xml_add(parent, mr_text_of(name), mr_text_of(value));
    if (node)
        node->line = XML_GetCurrentLineNumber(reader->parser);
    else
        stop(reader, mr_out_of_memory());
    return node;
}

static const char *after_last(const char *text, char separator)
{
    const char *found = strrchr(text, separator);
    return found ? found + 1 : text;
}

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(attributes[0], name) == 0)
            return attributes[1];
    return NULL;
}

/*
 * The element that stands for one of ActiveMQ's classes, or NULL. Names are compared in any case.
 */
static const char *element_for(const char *class)
{
    if (!mr_text_starts(mr_text_of(class), MR_TEXT(OWN_CLASSES)))
        return NULL;
    const char *name = after_last(class, '.');
    if (mr_setting_place_in("BrokerService,XBeanBrokerService", name) >= 0)
        return "broker";
    if (mr_setting_place_in("ActiveMQQueue,ActiveMQTopic", name) >= 0)
        return name + strlen("ActiveMQ");
    return name;
}

static void on_start(void *context, const char *tag, const char **attributes)
{
    struct reader *reader = context;
    if (reader->status != MR_OK)
        return;
    if (reader->depth == MAX_DEPTH) {
        stop(reader, mr_fail(MR_EINVAL, "elements are nested more than %d deep", MAX_DEPTH));
        return;
    }
    reader->text.size = 0;
    struct mr_xml *parent = reader->open[reader->depth];
    const char *name = after_last(tag, ':'), *value = NULL, *absorbed = NULL;
    if (strcmp(name, "list") == 0 || strcmp(name, "set") == 0) {
        reader->open[++reader->depth] = parent;
        return;
    }
    if (strcmp(name, "property") == 0 && attribute(attributes, "name")) {
        name = attribute(attributes, "name");
        value = attribute(attributes, "value");
        absorbed = "name,value";
    } else if (strcmp(name, "bean") == 0 && element_for(attribute(attributes, "class"))) {
        name = element_for(attribute(attributes, "class"));
        absorbed = "class";
    }

    struct mr_xml *node = reader->open[++reader->depth] = add(reader, parent, name, value);
    for (; node && *attributes; attributes += 2)
        if (!strchr(attributes[0], ':') && strcmp(attributes[0], "xmlns") != 0 &&
            mr_setting_place_in(absorbed, attributes[0]) < 0)
            add(reader, node, attributes[0], attributes[1]);
}

static void on_text(void *context, const char *text, int size)
{
    struct reader *reader = context;
    if (!mr_buffer_append(&reader->text, text, (size_t)size))
        stop(reader, mr_out_of_memory());
}

static void on_end(void *context, const char *tag)
{
    (void)tag;
    struct reader *reader = context;
    if (reader->status != MR_OK)
        return;
    struct mr_xml *node = reader->open[reader->depth--];
    struct mr_text text = mr_text_trim_lines(mr_buffer_text(&reader->text));
    reader->text.size = 0;
    if (text.size && !node->value && !(node->value = strndup(text.data, text.size)))
        stop(reader, mr_out_of_memory());
}

static int on_external_entity(XML_Parser parser, const char *context, const char *base,
                              const char *system_id, const char *public_id)
{
    (void)context, (void)base, (void)public_id;
    struct reader *reader = XML_GetUserData(parser);
    return add(reader, reader->open[reader->depth], MR_XML_ENTITY, system_id) != NULL;
}

static void on_skipped_entity(void *context, const char *name, int is_parameter)
{
    (void)is_parameter;
    struct reader *reader = context;
    add(reader, reader->open[reader->depth], MR_XML_ENTITY, name);
}

/* Describes a declared encoding of one byte for each character, such as windows-1252. */
static int on_unknown_encoding(void *context, const char *name, XML_Encoding *encoding)
{
    (void)context;
    iconv_t converter = iconv_open("WCHAR_T", name);
    if ((intptr_t)converter == -1)
        return XML_STATUS_ERROR;
    for (size_t i = 0; i < sizeof encoding->map / sizeof *encoding->map; i++) {
        wchar_t character;
        char byte = (char)i, *from = &byte, *to = (char *)&character;
        size_t from_size = 1, to_size = sizeof character;
        iconv(converter, &from, &from_size, &to, &to_size);
        encoding->map[i] = to_size == 0 ? (int)character : -1;
    }
    iconv_close(converter);
    return XML_STATUS_OK;
}

static const char *advice_for(enum XML_Error error)
{
    switch (error) {
    case XML_ERROR_INVALID_TOKEN:
        return "; look for a bare & or <, curly quotes, text that is not XML, or an encoding "
               "that is neither UTF-8 nor declared";
    case XML_ERROR_MISPLACED_XML_PI:
        return "; remove all that comes before <?xml";
    case XML_ERROR_NO_ELEMENTS:
        return "; the file is empty or cut short";
    default:
        return "";
    }
}

static mr_status parse(struct reader *reader, const char *path, struct mr_text source)
{
    XML_Parser parser = reader->parser;
    XML_SetUserData(parser, reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetExternalEntityRefHandler(parser, on_external_entity);
    XML_SetSkippedEntityHandler(parser, on_skipped_entity);
    XML_SetUnknownEncodingHandler(parser, on_unknown_encoding, NULL);
    if (XML_Parse(parser, source.data, (int)source.size, XML_TRUE) == XML_STATUS_OK)
        return reader->status;

    enum XML_Error error = XML_GetErrorCode(parser);
    return mr_fail(MR_EFAILED, "%s, line %lu, column %lu: %s%s", path,
                   XML_GetCurrentLineNumber(parser), XML_GetCurrentColumnNumber(parser) + 1,
                   reader->status == MR_OK ? XML_ErrorString(error) : mr_last_error(),
                   advice_for(error));
}

mr_status mr_xml_read(const char *path, struct mr_xml **out)
{
    struct mr_buffer source = {0};
    struct reader reader = {.parser = XML_ParserCreate(NULL),
                            .open = {make_node(MR_TEXT(""), mr_text_of(NULL))}};
    mr_status status = reader.parser && reader.open[0]
                           ? mr_setting_read_file("file", path, MAX_FILE_SIZE, &source)
                           : mr_out_of_memory();
    if (status == MR_OK)
        status = parse(&reader, path, mr_buffer_text(&source));
    if (status == MR_OK)
        *out = reader.open[0];
    else
        mr_xml_free(reader.open[0]);
    XML_ParserFree(reader.parser);
    mr_buffer_free(&reader.text);
    mr_buffer_free(&source);
    return status;
}
