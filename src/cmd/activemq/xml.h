/*
 * An activemq.xml as a tree. Spring lets one property be an attribute, an element or a
 * <property name="...">, and one object an element or a <bean class="...">, so all are plain nodes.
 */
#ifndef MR_CMD_ACTIVEMQ_XML_H
#define MR_CMD_ACTIVEMQ_XML_H

#include <millrace/status.h>
#include <stdbool.h>

#include "base/text.h"

/* The name of a node that stands for an external entity, which is never fetched. */
#define MR_XML_ENTITY "external entity"

/* The spellings that Spring takes. */
#define MR_XML_TRUE  "true,yes,on,1"
#define MR_XML_FALSE "false,no,off,0"

struct mr_xml {
    char *name;  /* without a namespace's prefix */
    char *value; /* trimmed, unless it is a password; NULL for an element with no text */
    unsigned long line;
    bool taken; /* the conversion has dealt with it */
    struct mr_xml *parent, *first, *last, *next;
};

/* The root has the name "", and the document's element as its child. */
mr_status mr_xml_read(const char *path, struct mr_xml **out);
void mr_xml_free(struct mr_xml *root);

/* Adds a last child. NULL if there is no memory. */
struct mr_xml *mr_xml_add(struct mr_xml *parent, struct mr_text name, struct mr_text value);

/* The first child of that name, or NULL. */
struct mr_xml *mr_xml_child(const struct mr_xml *parent, const char *name);

/* That child's value, or NULL. */
const char *mr_xml_value(const struct mr_xml *parent, const char *name);

#endif
