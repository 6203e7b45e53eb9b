#include "stomp/codec/xml.h"

#include <expat.h>

#include "base/error.h"

enum {
    MAX_DEPTH = 80 /* more than the deepest map */
};

struct reading {
    XML_Parser parser;
    mr_status status;
    struct mr_buffer text; /* since the latest tag */
    size_t depth;
    json_t *children[MAX_DEPTH + 1]; /* of the root, and of each element that is open */
};

static void stop(struct reading *reading, mr_status status)
{
    reading->status = status;
    XML_StopParser(reading->parser, XML_FALSE);
}

static void on_doctype(void *context, const char *name, const char *system, const char *public,
                       int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    stop(context, mr_fail(MR_EINVAL, "the XML may not have a DOCTYPE"));
}

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)name, (void)attributes;
    struct reading *reading = context;
    reading->text.size = 0;
    if (reading->depth == MAX_DEPTH)
        stop(reading, mr_fail(MR_ELIMIT, "the XML nests more than %d deep", MAX_DEPTH));
    else if (!(reading->children[++reading->depth] = json_array()))
        stop(reading, mr_out_of_memory());
}

static void on_text(void *context, const char *text, int size)
{
    struct reading *reading = context;
    if (!mr_buffer_append(&reading->text, text, (size_t)size))
        stop(reading, mr_out_of_memory());
}

static void on_end(void *context, const char *name)
{
    struct reading *reading = context;
    if (reading->status != MR_OK)
        return;
    json_t *children = reading->children[reading->depth--];
    json_t *element = json_array_size(children) ? json_pack("{sO}", MR_ORDERED_CHILDREN, children)
                      : reading->text.size      ? mr_json_text(mr_buffer_text(&reading->text))
                                                : json_string("");
    json_decref(children);
    if (json_array_append_new(reading->children[reading->depth], json_pack("{so}", name, element)))
        stop(reading, mr_out_of_memory());
}

static void parse(struct reading *reading, struct mr_text text)
{
    XML_Parser parser = reading->parser;
    XML_SetUserData(parser, reading);
    XML_SetStartDoctypeDeclHandler(parser, on_doctype);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    if (XML_Parse(parser, text.data, (int)text.size, XML_TRUE) == XML_STATUS_OK ||
        reading->status != MR_OK)
        return;
    enum XML_Error error = XML_GetErrorCode(parser);
    reading->status = mr_fail(error == XML_ERROR_NO_MEMORY ? MR_ENOMEM : MR_EINVAL,
                              "the body is not XML: %s", XML_ErrorString(error));
}

mr_status mr_stomp_read_xml(struct mr_text text, json_t **out)
{
    struct reading reading = {XML_ParserCreate("UTF-8"), .children = {json_array()}};
    if (reading.parser && reading.children[0])
        parse(&reading, text);
    else
        reading.status = mr_out_of_memory();
    if (reading.status == MR_OK)
        *out = json_incref(json_array_get(reading.children[0], 0));
    for (size_t i = 0; i <= reading.depth; i++)
        json_decref(reading.children[i]);
    XML_ParserFree(reading.parser);
    mr_buffer_free(&reading.text);
    return reading.status;
}

/* NULL for a byte that stands for itself. XML has no way to write most control characters. */
static const char *escape_of(char c)
{
    switch (c) {
    case '&':
        return "&amp;";
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '"':
        return "&quot;";
    case '\r':
        return "&#xd;";
    default:
        return (unsigned char)c < ' ' && c != '\n' && c != '\t' ? "\uFFFD" : NULL;
    }
}

static void write_scalar(const json_t *element, struct mr_buffer *to)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    struct mr_text text = mr_json_scalar_text(element, scratch);
    for (size_t i = 0; i < text.size; i++) {
        const char *escape = escape_of(text.data[i]);
        mr_buffer_append(to, escape ? escape : text.data + i, escape ? strlen(escape) : 1);
    }
}

static void write_element(struct mr_json_child self, int indent, struct mr_buffer *to)
{
    struct mr_buffer list = {0};
    mr_json_list_children(self.element, &list);
    const struct mr_json_child *children = mr_buffer_items(&list, struct mr_json_child);
    size_t count = mr_buffer_count(&list, struct mr_json_child), next = 0;

    mr_buffer_printf(to, "%*s<%s", indent, "", self.name);
    for (; next < count && children[next].name[0] == '@'; next++) {
        mr_buffer_printf(to, " %s=\"", children[next].name + 1);
        write_scalar(children[next].element, to);
        mr_buffer_printf(to, "\"");
    }
    if (json_is_string(self.element) && json_string_length(self.element) == 0) {
        mr_buffer_printf(to, "/>");
    } else if (count == 0) {
        mr_buffer_printf(to, ">");
        write_scalar(self.element, to);
        mr_buffer_printf(to, "</%s>", self.name);
    } else {
        mr_buffer_printf(to, ">\n");
        for (; next < count; next++) {
            write_element(children[next], indent + 2, to);
            mr_buffer_printf(to, "\n");
        }
        mr_buffer_printf(to, "%*s</%s>", indent, "", self.name);
    }
    to->failed |= list.failed;
    mr_buffer_free(&list);
}

void mr_stomp_write_xml(json_t *root, struct mr_buffer *to)
{
    void *only = json_object_iter(root);
    if (only)
        write_element(
            (struct mr_json_child){json_object_iter_key(only), json_object_iter_value(only)}, 0,
            to);
}
