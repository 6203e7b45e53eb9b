/* Millrace reads none of ActiveMQ's stores, and must not write into one, so it gets its own. */
#include "cmd/activemq/conversion.h"

#define POSTGRES "jdbc:postgresql://"

void mr_convert_no_store(struct mr_conversion *conversion, struct mr_xml *node,
                         struct mr_place place)
{
    conversion->has_no_store = mr_convert_set(conversion, node, place, "persistent", "false");
}

void mr_convert_persistent(struct mr_conversion *conversion, struct mr_xml *node,
                           struct mr_place place)
{
    if (!mr_convert_flag(conversion, node, place, "persistent", true))
        mr_convert_no_store(conversion, node, place);
}

void mr_convert_folder(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    if (conversion->has_no_store) {
        mr_convert_note(conversion, node, place, "is not needed: the broker is not persistent");
        return;
    }
    mr_convert_note(conversion, node, place,
                    "is not carried over: Millrace starts an empty store of its own, in "
                    "./millrace-data unless data is set");
    const char *folder = node->value ? node->value : mr_xml_value(node, "directory");
    if (folder && !strpbrk(folder, "$#"))
        mr_convert_suggest(conversion, place,
                           mr_convert_format(conversion, "data: %s-millrace", folder));
}

/* Finds the bean that `dataSource="#ID"` names, or that stands within. */
static const struct mr_xml *find_data_source(const struct mr_xml *adapter)
{
    const struct mr_xml *given = mr_xml_child(adapter, "dataSource");
    const char *id = given && given->value ? given->value + (*given->value == '#') : NULL;
    if (!id)
        return given ? mr_xml_child(given, "bean") : NULL;
    for (const struct mr_xml *scope = adapter; scope; scope = scope->parent)
        for (const struct mr_xml *bean = scope->first; bean; bean = bean->next)
            if (mr_text_equal(mr_text_of(mr_xml_value(bean, "id")), mr_text_of(id)))
                return bean;
    return NULL;
}

static const char *value_or(const struct mr_xml *bean, const char *name, const char *fallback)
{
    const char *value = mr_xml_value(bean, name);
    return value ? value : fallback;
}

/* HOST:PORT/DATABASE if the bean is for PostgreSQL, or else NULL. */
static const char *find_database(struct mr_conversion *conversion, const struct mr_xml *bean)
{
    const char *url = value_or(bean, "url", value_or(bean, "jdbcUrl", ""));
    if (mr_text_starts(mr_text_of(url), MR_TEXT(POSTGRES))) {
        url += strlen(POSTGRES);
        return mr_convert_format(conversion, "%.*s", (int)strcspn(url, "?"), url);
    }
    if (!mr_text_starts(mr_text_of(mr_xml_value(bean, "class")), MR_TEXT("org.postgresql.")))
        return NULL;
    const char *port = value_or(bean, "portNumber", "0");
    return mr_convert_format(conversion, "%s:%s/%s", value_or(bean, "serverName", "localhost"),
                             strcmp(port, "0") == 0 ? "5432" : port,
                             value_or(bean, "databaseName", ""));
}

void mr_convert_jdbc(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    const struct mr_xml *bean = find_data_source(node);
    const char *database = bean ? find_database(conversion, bean) : NULL;
    if (conversion->has_no_store) {
        mr_convert_folder(conversion, node, place);
        return;
    }
    mr_convert_note(conversion, node, place,
                    "is not carried over: until data names a PostgreSQL database, with its "
                    "password, Millrace uses ./millrace-data and can have no standby");
    if (!database || strpbrk(database, "@$#"))
        database = "HOST/DATABASE";
    const char *user = bean ? value_or(bean, "username", value_or(bean, "user", "USER")) : "USER";
    mr_convert_suggest(conversion, place,
                       mr_convert_format(conversion, "data: postgresql://%s:${file:PATH}@%s",
                                         strpbrk(user, "$#") ? "USER" : user, database));
}
