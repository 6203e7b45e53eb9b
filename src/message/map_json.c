#include "message/map_json.h"

#include <math.h>
#include <openssl/evp.h>

#include "message/map_body.h"
#include "message/property.h"

enum {
    MAX_VALUES = 100000 /* each takes hundreds of bytes as a tree */
};

static const struct {
    const char *name;
    int64_t most; /* of a whole number */
} types[] = {
    [MR_VALUE_NULL] = {"null"},
    [MR_VALUE_BOOL] = {"boolean"},
    [MR_VALUE_BYTE] = {"byte", INT8_MAX},
    [MR_VALUE_CHAR] = {"char"},
    [MR_VALUE_SHORT] = {"short", INT16_MAX},
    [MR_VALUE_INT] = {"int", INT32_MAX},
    [MR_VALUE_LONG] = {"long", INT64_MAX},
    [MR_VALUE_FLOAT] = {"float"},
    [MR_VALUE_DOUBLE] = {"double"},
    [MR_VALUE_STRING] = {"string"},
    [MR_VALUE_UNTYPED] = {"string"},
    [MR_VALUE_BYTES] = {"byte-array"},
};

void mr_json_list_children(json_t *element, struct mr_buffer *out)
{
    for (void *at = json_object_iter(element); at; at = json_object_iter_next(element, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        size_t count = json_is_array(value) ? json_array_size(value) : 1;
        for (size_t i = 0; i < count; i++) {
            struct mr_json_child child = {name,
                                          json_is_array(value) ? json_array_get(value, i) : value};
            if (strcmp(name, MR_ORDERED_CHILDREN) == 0)
                mr_json_list_children(child.element, out);
            else
                mr_buffer_append(out, &child, sizeof child);
        }
    }
}

/* ---- To JSON */

struct export
{
    bool ordered;
    size_t values_left;
    mr_status status; /* a failure other than for lack of memory */
};

/* Takes the child whatever the result. */
static bool add_child(const struct export *export, json_t *parent, const char *name, json_t *child)
{
    if (export->ordered) {
        child = json_pack("{so}", name, child);
        name = MR_ORDERED_CHILDREN;
    }
    json_t *earlier = json_object_get(parent, name);
    if (json_is_array(earlier))
        return json_array_append_new(earlier, child) == 0;
    return json_object_set_new(parent, name, earlier ? json_pack("[Oo]", earlier, child) : child) ==
           0;
}

static json_t *base64_of(struct mr_text bytes)
{
    struct mr_buffer text = {0};
    unsigned char *room = (unsigned char *)mr_buffer_reserve(&text, bytes.size / 3 * 4 + 5);
    if (room)
        text.size =
            (size_t)EVP_EncodeBlock(room, (const unsigned char *)bytes.data, (int)bytes.size);
    json_t *string = room ? mr_json_text(mr_buffer_text(&text)) : NULL;
    mr_buffer_free(&text);
    return string;
}

static json_t *real_of(const struct mr_value *value)
{
    if (!isfinite(value->real))
        return json_string(isnan(value->real) ? "NaN" : value->real > 0 ? "Infinity" : "-Infinity");
    char scratch[MR_VALUE_TEXT_SIZE];
    double shortest = value->real; /* a float has fewer digits than it shows as a double */
    mr_text_to_real(mr_value_text(value, scratch), &shortest);
    return json_real(shortest);
}

static json_t *scalar_of(const struct mr_value *value)
{
    char scratch[MR_VALUE_TEXT_SIZE];
    if (types[value->type].most)
        return json_integer(value->integer);
    switch (value->type) {
    case MR_VALUE_NULL:
        return json_string("");
    case MR_VALUE_BOOL:
        return json_boolean(value->integer);
    case MR_VALUE_FLOAT:
    case MR_VALUE_DOUBLE:
        return real_of(value);
    case MR_VALUE_BYTES:
        return base64_of(value->text);
    default:
        return mr_json_text(mr_value_text(value, scratch));
    }
}

static json_t *collection_of(struct export *export, struct mr_text packed, bool is_list);

static bool add_value(struct export *export, json_t *parent, const struct mr_value *value)
{
    if (export->values_left-- == 0) {
        export->status = mr_fail(MR_ELIMIT, "the map has more than %d values", MAX_VALUES);
        return false;
    }
    if (value->type != MR_VALUE_OPAQUE)
        return add_child(export, parent, types[value->type].name, scalar_of(value));
    struct mr_buffer packed = {0};
    bool is_list = false;
    export->status = mr_java_read_collection(value->text, &packed, &is_list);
    bool added = export->status == MR_OK &&
                 add_child(export, parent, is_list ? "list" : "map",
                           collection_of(export, mr_buffer_text(&packed), is_list));
    mr_buffer_free(&packed);
    return added;
}

static bool add_entry(struct export *export, json_t *map, const struct mr_property *property)
{
    json_t *entry = json_object();
    return add_child(export, map, "entry", entry) &&
           add_child(export, entry, "string", mr_json_text(property->name)) &&
           add_value(export, entry, &property->value);
}

static json_t *collection_of(struct export *export, struct mr_text packed, bool is_list)
{
    json_t *element = packed.size ? json_object() : json_string("");
    for (struct mr_property each; element && mr_property_next(&packed, &each);) {
        if (!(is_list ? add_value(export, element, &each.value)
                      : add_entry(export, element, &each))) {
            json_decref(element);
            return NULL;
        }
    }
    return element;
}

mr_status mr_map_to_json(struct mr_text packed, bool ordered, json_t **out)
{
    struct export export = {ordered, MAX_VALUES, MR_OK};
    *out = collection_of(&export, packed, false);
    return *out || export.status != MR_OK ? export.status : mr_out_of_memory();
}

/* ---- From JSON */

struct mr_text mr_json_scalar_text(const json_t *element, char scratch[MR_VALUE_TEXT_SIZE])
{
    struct mr_value value = {MR_VALUE_LONG, .integer = json_integer_value(element)};
    if (json_is_real(element))
        value = (struct mr_value){MR_VALUE_DOUBLE, .real = json_real_value(element)};
    else if (json_is_boolean(element))
        value = (struct mr_value){MR_VALUE_BOOL, .integer = json_is_true(element)};
    else if (!json_is_integer(element))
        return mr_json_text_of(element);
    return mr_value_text(&value, scratch);
}

static bool read_real(struct mr_text text, struct mr_value *out)
{
    if (mr_text_to_real(text, &out->real))
        return out->type == MR_VALUE_DOUBLE || isfinite((float)out->real);
    bool is_nan = mr_text_equal(text, MR_TEXT("NaN")),
         below = mr_text_equal(text, MR_TEXT("-Infinity"));
    out->real = is_nan ? NAN : below ? -INFINITY : INFINITY;
    return is_nan || below || mr_text_equal(text, MR_TEXT("Infinity"));
}

static bool read_base64(struct mr_text text, struct mr_buffer *room, struct mr_text *out)
{
    EVP_ENCODE_CTX *context = EVP_ENCODE_CTX_new();
    unsigned char *to = (unsigned char *)mr_buffer_reserve(room, text.size + 3);
    int size = 0, more = 0;
    room->failed |= !context;
    if (!room->failed)
        EVP_DecodeInit(context);
    bool valid = !room->failed &&
                 EVP_DecodeUpdate(context, to, &size, (const unsigned char *)text.data,
                                  (int)text.size) >= 0 &&
                 EVP_DecodeFinal(context, to + size, &more) == 1;
    EVP_ENCODE_CTX_free(context);
    *out = (struct mr_text){room->data, (size_t)size + (size_t)more};
    return valid;
}

static bool read_character(struct mr_text text, int64_t *out)
{
    uint32_t character = text.size == 1 ? (unsigned char)text.data[0] : 0;
    bool whole = text.size <= 1 || mr_text_decode(text, &character) == text.size;
    *out = character;
    return whole && character <= UINT16_MAX;
}

/* The value has its type already, and may come to borrow from `room`. */
static bool read_scalar(struct mr_text text, struct mr_buffer *room, struct mr_value *value)
{
    int64_t most = types[value->type].most;
    struct mr_text word = mr_text_trim(text);
    if (most)
        return mr_text_to_int(word, &value->integer) && value->integer <= most &&
               value->integer >= -most - 1;
    switch (value->type) {
    case MR_VALUE_BOOL:
        value->integer = mr_text_equal_any_case(word, MR_TEXT("true"));
        return value->integer || mr_text_equal_any_case(word, MR_TEXT("false"));
    case MR_VALUE_CHAR:
        return read_character(text, &value->integer);
    case MR_VALUE_FLOAT:
    case MR_VALUE_DOUBLE:
        return read_real(word, value);
    case MR_VALUE_BYTES:
        return read_base64(text, room, &value->text);
    default:
        value->text = text;
        return true;
    }
}

static mr_status read_collection(json_t *element, bool is_list, unsigned depth,
                                 struct mr_buffer *packed);

static mr_status read_nested(struct mr_json_child child, unsigned depth, struct mr_buffer *to)
{
    struct mr_buffer packed = {0};
    bool is_list = strcmp(child.name, "list") == 0;
    mr_status status = read_collection(child.element, is_list, depth + 1, &packed);
    if (status == MR_OK)
        mr_java_write_collection(to, mr_buffer_text(&packed), is_list);
    mr_buffer_free(&packed);
    return status;
}

static mr_status append_value(struct mr_text name, struct mr_json_child child, unsigned depth,
                              struct mr_buffer *packed)
{
    struct mr_property property = {name, {MR_VALUE_NULL}};
    struct mr_value *value = &property.value;
    while (value->type < MR_VALUE_OPAQUE && strcmp(child.name, types[value->type].name) != 0)
        value->type++;

    struct mr_buffer room = {0};
    char scratch[MR_VALUE_TEXT_SIZE];
    struct mr_text text = mr_json_scalar_text(child.element, scratch);
    mr_status status = MR_OK;
    if (strcmp(child.name, "map") == 0 || strcmp(child.name, "list") == 0) {
        status = read_nested(child, depth, &room);
        value->text = mr_buffer_text(&room);
    } else if (value->type == MR_VALUE_OPAQUE) {
        status = mr_fail(MR_EINVAL, "a map cannot hold a '%.64s'", child.name);
    } else if (value->type != MR_VALUE_NULL && (!text.data || !read_scalar(text, &room, value))) {
        status = mr_fail(MR_EINVAL, "'%.*s' is not a valid %s", MR_TEXT_ARGS(text), child.name);
    }
    if (room.failed || (status == MR_OK && !mr_property_append(packed, &property)))
        status = mr_out_of_memory();
    mr_buffer_free(&room);
    return status;
}

/* The key is the first string, since JSON's members may come in any order. */
static mr_status append_entry(struct mr_json_child entry, unsigned depth, struct mr_buffer *packed)
{
    struct mr_buffer list = {0};
    mr_json_list_children(entry.element, &list);
    const struct mr_json_child *pair = mr_buffer_items(&list, struct mr_json_child);
    bool is_pair =
        strcmp(entry.name, "entry") == 0 && mr_buffer_count(&list, struct mr_json_child) == 2;
    size_t key = is_pair && strcmp(pair[0].name, "string") != 0;
    char scratch[MR_VALUE_TEXT_SIZE];
    struct mr_text name = {0};
    if (is_pair && strcmp(pair[key].name, "string") == 0)
        name = mr_json_scalar_text(pair[key].element, scratch);

    mr_status status;
    if (list.failed)
        status = mr_out_of_memory();
    else if (!name.size || mr_java_modified_size(name) > UINT16_MAX)
        status = mr_fail(MR_EINVAL, "a map holds only entries of a name, which is a string of 1 to "
                                    "65,535 bytes, and a value");
    else
        status = append_value(name, pair[1 - key], depth, packed);
    mr_buffer_free(&list);
    return status;
}

static mr_status read_collection(json_t *element, bool is_list, unsigned depth,
                                 struct mr_buffer *packed)
{
    if (depth > MR_JAVA_MAX_NESTING)
        return mr_fail(MR_ELIMIT, "maps and lists nest more than %d deep", MR_JAVA_MAX_NESTING);
    const char *text = json_string_value(element);
    if (!json_is_object(element) && (!text || text[strspn(text, " \t\r\n")]))
        return mr_fail(MR_EINVAL, "a map or list cannot hold bare text");
    struct mr_buffer list = {0};
    mr_json_list_children(element, &list);
    mr_status status = list.failed ? mr_out_of_memory() : MR_OK;
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&list, struct mr_json_child); i++) {
        struct mr_json_child child = mr_buffer_items(&list, struct mr_json_child)[i];
        status = is_list ? append_value(MR_TEXT(""), child, depth, packed)
                         : append_entry(child, depth, packed);
    }
    mr_buffer_free(&list);
    return status;
}

mr_status mr_map_from_json(json_t *element, struct mr_buffer *packed)
{
    return read_collection(element, false, 0, packed);
}
