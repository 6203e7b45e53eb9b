#include "stomp/codec/transform.h"

#include "message/advisory.h"
#include "message/inflate.h"
#include "message/map_body.h"
#include "stomp/codec/xml.h"

#define ERROR_HEADER "transformation-error"

enum {
    MAX_SIZE = 4 << 20 /* a conversion holds up its thread, and its tree is many times as large */
};

#define too_large() mr_fail(MR_ELIMIT, "a body of more than 4 MiB is not converted")

enum mr_stomp_form mr_stomp_form_named(struct mr_text transformation)
{
    static const char *const kinds[] = {"jms-", "jms-map-", "jms-object-", "jms-advisory-"};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (!mr_text_starts(transformation, mr_text_of(kinds[i])))
            continue;
        struct mr_text form = mr_text_after(transformation, strlen(kinds[i]));
        if (mr_text_equal(form, MR_TEXT("json")))
            return MR_STOMP_AS_JSON;
        if (mr_text_equal(form, MR_TEXT("xml")))
            return MR_STOMP_AS_XML;
    }
    return MR_STOMP_AS_IT_IS;
}

static struct mr_text own_transformation(const struct mr_payload *payload)
{
    struct mr_value value;
    bool found = mr_property_find(mr_payload_field(payload, MR_FIELD_PROPERTIES),
                                  MR_TEXT(MR_STOMP_TRANSFORMATION), &value);
    return found && value.type >= MR_VALUE_STRING ? value.text : (struct mr_text){0};
}

/* Copies the payload with one header set. `body` may be NULL, to keep that and its format. */
static mr_status copy_with(struct mr_payload *payload, const char *header, const char *value,
                           enum mr_body_format format, const struct mr_buffer *body,
                           struct mr_payload **out)
{
    struct mr_draft draft;
    mr_payload_to_draft(payload, &draft);
    struct mr_buffer packed = {0};
    struct mr_property set = {mr_text_of(header), {MR_VALUE_UNTYPED, .text = mr_text_of(value)}};
    struct mr_text rest = draft.fields[MR_FIELD_PROPERTIES];
    for (struct mr_property each; mr_property_next(&rest, &each);)
        if (!mr_text_equal(each.name, set.name))
            mr_property_append(&packed, &each);
    mr_property_append(&packed, &set);
    draft.fields[MR_FIELD_PROPERTIES] = mr_buffer_text(&packed);
    if (body) {
        draft.fields[MR_FIELD_BODY] = mr_buffer_text(body);
        draft.envelope.format = (uint8_t)format;
        draft.envelope.traits &= (uint8_t)~MR_TRAIT_COMPRESSED;
    }
    mr_status status = packed.failed || (body && body->failed) ? mr_out_of_memory()
                       : body                                  ? mr_payload_create(&draft, out)
                              : mr_payload_derive(&draft, payload, out);
    if (status == MR_OK)
        (*out)->sequence = payload->sequence;
    mr_buffer_free(&packed);
    return status;
}

/* Makes the result of a conversion that ended with `status`, and frees the body. */
static mr_status conclude(struct mr_payload *payload, mr_status status, const char *transformation,
                          enum mr_body_format format, struct mr_buffer *body,
                          struct mr_payload **out)
{
    if (status == MR_OK) {
        status = copy_with(payload, MR_STOMP_TRANSFORMATION, transformation, format, body, out);
    } else if (status != MR_ENOMEM) {
        char cause[MR_ERROR_SIZE * MR_ESCAPED_BYTE_SIZE + 1];
        *mr_write_printable(cause, mr_text_cut(mr_text_of(mr_last_error()), MR_ERROR_SIZE)) = '\0';
        status = copy_with(payload, ERROR_HEADER, cause, format, NULL, out);
    }
    mr_buffer_free(body);
    return status;
}

static mr_status parse(struct mr_text text, enum mr_stomp_form form, json_t **out)
{
    if (text.size > MAX_SIZE)
        return too_large();
    return form == MR_STOMP_AS_XML ? mr_stomp_read_xml(text, out) : mr_json_read(text, out);
}

static mr_status text_to_map(struct mr_text text, enum mr_stomp_form form, struct mr_buffer *body)
{
    json_t *root;
    mr_status status = parse(text, form, &root);
    if (status != MR_OK)
        return status;
    json_t *map = json_object_get(root, "map");
    if (json_array_size(map) == 1) /* as some versions of XStream write it */
        map = json_array_get(map, 0);
    struct mr_buffer packed = {0};
    status = map && json_object_size(root) == 1
                 ? mr_map_from_json(map, &packed)
                 : mr_fail(MR_EINVAL, "the body must be one element, named map");
    if (status == MR_OK)
        mr_java_write_map(body, mr_buffer_text(&packed), false);
    mr_buffer_free(&packed);
    json_decref(root);
    return status;
}

mr_status mr_stomp_transform_send(struct mr_payload **payload)
{
    struct mr_text name = own_transformation(*payload);
    enum mr_stomp_form form = mr_stomp_form_named(name);
    if (form == MR_STOMP_AS_IT_IS || (*payload)->envelope.format != MR_FORMAT_TEXT)
        return MR_OK;
    struct mr_buffer body = {0};
    mr_status status =
        mr_text_starts(name, MR_TEXT("jms-map-"))
            ? text_to_map(mr_payload_field(*payload, MR_FIELD_BODY), form, &body)
            : mr_fail(MR_EUNSUPPORTED, "a SEND is converted only by jms-map-json or jms-map-xml");
    struct mr_payload *result = NULL;
    status = conclude(*payload, status, name.data, MR_FORMAT_MAP, &body, &result);
    mr_payload_release(*payload);
    *payload = result;
    return status;
}

static mr_status unpack_map(const struct mr_payload *payload, struct mr_buffer *packed)
{
    struct mr_text body = mr_payload_field(payload, MR_FIELD_BODY);
    struct mr_buffer inflated = {0}, strings = {0};
    mr_status status = MR_OK;
    if (body.size && mr_payload_is(payload, MR_TRAIT_COMPRESSED)) {
        status = mr_inflate_past(body, MAX_SIZE, &inflated);
        body = mr_buffer_text(&inflated);
    }
    enum mr_java_encoding encoding;
    if (status == MR_OK && body.size)
        status = body.size > MAX_SIZE
                     ? too_large()
                     : mr_java_read_map(body, SIZE_MAX, &strings, packed, &encoding);
    mr_buffer_free(&inflated);
    mr_buffer_free(&strings);
    return status;
}

static mr_status map_to_text(const struct mr_payload *payload, enum mr_stomp_form form,
                             struct mr_buffer *body)
{
    struct mr_buffer packed = {0};
    json_t *map = NULL;
    mr_status status = unpack_map(payload, &packed);
    if (status == MR_OK)
        status = mr_map_to_json(mr_buffer_text(&packed), form == MR_STOMP_AS_XML, &map);
    mr_buffer_free(&packed);
    if (status != MR_OK)
        return status;
    json_t *root = json_pack("{so}", "map", map);
    if (!root)
        return mr_out_of_memory();
    if (form == MR_STOMP_AS_XML)
        mr_stomp_write_xml(root, body);
    else
        mr_json_dump(root, JSON_COMPACT, body);
    json_decref(root);
    return MR_OK;
}

static mr_status transform_advisory(struct mr_payload *payload, enum mr_stomp_form form,
                                    struct mr_payload **out)
{
    if (form != MR_STOMP_AS_XML)
        return copy_with(payload, MR_STOMP_TRANSFORMATION, "jms-advisory-json", MR_FORMAT_TEXT,
                         NULL, out);
    struct mr_buffer body = {0};
    json_t *root = NULL;
    mr_status status = parse(mr_payload_field(payload, MR_FIELD_BODY), MR_STOMP_AS_JSON, &root);
    if (status == MR_OK)
        mr_stomp_write_xml(root, &body);
    json_decref(root);
    return conclude(payload, status, "jms-advisory-xml", MR_FORMAT_TEXT, &body, out);
}

mr_status mr_stomp_transform_message(struct mr_payload *payload, enum mr_stomp_form form,
                                     struct mr_payload **out)
{
    *out = NULL;
    enum mr_body_format format = payload->envelope.format;
    if (mr_payload_is_advisory(payload))
        return transform_advisory(payload, form, out);
    if (format == MR_FORMAT_MAP && form == MR_STOMP_AS_IT_IS)
        form = mr_text_equal(mr_payload_field(payload, MR_FIELD_TYPE), MR_TEXT(MR_ADVISORY_TYPE))
                   ? MR_STOMP_AS_XML
                   : mr_stomp_form_named(own_transformation(payload));
    if (format < MR_FORMAT_MAP || form == MR_STOMP_AS_IT_IS)
        return MR_OK;
    struct mr_buffer body = {0};
    mr_status status =
        format == MR_FORMAT_MAP
            ? map_to_text(payload, form, &body)
            : mr_fail(MR_EUNSUPPORTED, "a map is converted, but no stream or object");
    return conclude(payload, status, form == MR_STOMP_AS_XML ? "jms-map-xml" : "jms-map-json",
                    MR_FORMAT_TEXT, &body, out);
}
