/*
 * A value is a byte for its type, and then a number of seven bits to a byte. For a string that
 * number is its place in `strings`. For an array it is the count of the values that follow. For an
 * object it is the place of its keys, which end with an empty one, and a value follows for each.
 */
#include "admin/snapshot.h"

#include "base/error.h"

struct head {
    json_type type;
    uint64_t number;
};

union real {
    double value;
    uint64_t bits;
};

static void write_head(struct mr_snapshot *snapshot, json_type type, uint64_t number)
{
    unsigned char bytes[11] = {(unsigned char)type};
    size_t size = 1;
    for (; number >= 0x80; number >>= 7)
        bytes[size++] = (unsigned char)(number | 0x80);
    bytes[size++] = (unsigned char)number;
    mr_buffer_append(&snapshot->values, bytes, size);
}

static struct head read_head(const struct mr_snapshot *snapshot, size_t *at)
{
    const unsigned char *bytes = mr_buffer_items(&snapshot->values, const unsigned char);
    struct head head = {(json_type)bytes[(*at)++], 0};
    for (unsigned shift = 0;; shift += 7) {
        unsigned char byte = bytes[(*at)++];
        head.number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return head;
    }
}

/* Returns the place of the bytes, which include their last NUL. */
static size_t intern(struct mr_snapshot *snapshot, struct mr_text bytes)
{
    struct mr_buffer *strings = &snapshot->strings;
    uint64_t hash = mr_hash(bytes);
    size_t end = (uintptr_t)mr_idmap_get(&snapshot->known, hash);
    if (end >= bytes.size && memcmp(strings->data + end - bytes.size, bytes.data, bytes.size) == 0)
        return end - bytes.size;
    size_t place = strings->size;
    snapshot->failed |= !mr_buffer_append(strings, bytes.data, bytes.size) ||
                        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the buffer may move */
                        !mr_idmap_put(&snapshot->known, hash, (void *)(uintptr_t)strings->size);
    return place;
}

static size_t intern_keys(struct mr_snapshot *snapshot, json_t *object)
{
    struct mr_buffer *keys = &snapshot->keys;
    keys->size = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        mr_buffer_append(keys, json_object_iter_key(at), strlen(json_object_iter_key(at)) + 1);
    mr_buffer_append(keys, "", 1);
    snapshot->failed |= keys->failed;
    return keys->failed ? 0 : intern(snapshot, mr_buffer_text(keys));
}

static uint64_t number_for(struct mr_snapshot *snapshot, json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return intern_keys(snapshot, value);
    case JSON_ARRAY:
        return json_array_size(value);
    case JSON_STRING:
        return intern(snapshot,
                      (struct mr_text){json_string_value(value), json_string_length(value) + 1});
    case JSON_REAL:
        return (union real){.value = json_real_value(value)}.bits;
    default:
        return (uint64_t)json_integer_value(value);
    }
}

static void pack(struct mr_snapshot *snapshot, json_t *value)
{
    write_head(snapshot, json_typeof(value), number_for(snapshot, value));
    for (size_t i = 0; i < json_array_size(value); i++)
        pack(snapshot, json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        pack(snapshot, json_object_iter_value(at));
}

void mr_snapshot_begin(struct mr_snapshot *snapshot, const char *name, bool is_list)
{
    snapshot->parts[snapshot->part_count++] = (struct mr_snapshot_part){name, .is_list = is_list};
}

void mr_snapshot_add(struct mr_snapshot *snapshot, json_t *item)
{
    struct mr_buffer *items = &snapshot->parts[snapshot->part_count - 1].items;
    snapshot->failed |= !item || !mr_buffer_append(items, &snapshot->values.size, sizeof(size_t));
    if (!snapshot->failed)
        pack(snapshot, item);
    json_decref(item);
}

mr_status mr_snapshot_seal(struct mr_snapshot *snapshot)
{
    mr_idmap_free(&snapshot->known);
    mr_buffer_free(&snapshot->keys);
    mr_buffer_shrink(&snapshot->values);
    mr_buffer_shrink(&snapshot->strings);
    for (size_t i = 0; i < snapshot->part_count; i++)
        mr_buffer_shrink(&snapshot->parts[i].items);
    return snapshot->failed || snapshot->values.failed ? mr_out_of_memory() : MR_OK;
}

void mr_snapshot_free(struct mr_snapshot *snapshot)
{
    mr_idmap_free(&snapshot->known);
    mr_buffer_free(&snapshot->keys);
    mr_buffer_free(&snapshot->values);
    mr_buffer_free(&snapshot->strings);
    for (size_t i = 0; i < snapshot->part_count; i++)
        mr_buffer_free(&snapshot->parts[i].items);
    *snapshot = (struct mr_snapshot){0};
}

size_t mr_snapshot_size(const struct mr_snapshot *snapshot)
{
    size_t size = snapshot->values.capacity + snapshot->strings.capacity;
    for (size_t i = 0; i < snapshot->part_count; i++)
        size += snapshot->parts[i].items.capacity;
    return size;
}

struct mr_snapshot_part *mr_snapshot_part(struct mr_snapshot *snapshot, const char *name)
{
    struct mr_snapshot_part *part = snapshot->parts;
    while (strcmp(part->name, name) != 0)
        part++;
    return part;
}

static const char *string_of(const struct mr_snapshot *snapshot, struct head head)
{
    return snapshot->strings.data + head.number;
}

static const char *next_key(const char *key)
{
    return key + strlen(key) + 1;
}

static void skip(const struct mr_snapshot *snapshot, size_t *at)
{
    struct head head = read_head(snapshot, at);
    if (head.type == JSON_ARRAY)
        for (uint64_t i = 0; i < head.number; i++)
            skip(snapshot, at);
    if (head.type == JSON_OBJECT)
        for (const char *key = string_of(snapshot, head); *key; key = next_key(key))
            skip(snapshot, at);
}

/* Moves from an object to its value of that key, if it has one. */
static bool find(const struct mr_snapshot *snapshot, size_t *at, const char *wanted)
{
    for (const char *key = string_of(snapshot, read_head(snapshot, at)); *key;
         key = next_key(key)) {
        if (strcmp(key, wanted) == 0)
            return true;
        skip(snapshot, at);
    }
    return false;
}

/* These two take the value, and on a failure free the container and return NULL. */

static json_t *with_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_element(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *unpack(const struct mr_snapshot *snapshot, size_t *at)
{
    struct head head = read_head(snapshot, at);
    json_t *value;
    switch (head.type) {
    case JSON_OBJECT:
        value = json_object();
        for (const char *key = string_of(snapshot, head); *key; key = next_key(key))
            value = with_member(value, key, unpack(snapshot, at));
        return value;
    case JSON_ARRAY:
        value = json_array();
        for (uint64_t i = 0; i < head.number; i++)
            value = with_element(value, unpack(snapshot, at));
        return value;
    case JSON_STRING:
        return json_string_nocheck(string_of(snapshot, head));
    case JSON_INTEGER:
        return json_integer((json_int_t)head.number);
    case JSON_REAL:
        return json_real((union real){.bits = head.number}.value);
    case JSON_NULL:
        return json_null();
    default:
        return json_boolean(head.type == JSON_TRUE);
    }
}

json_t *mr_snapshot_unpack(const struct mr_snapshot *snapshot, size_t item, const char *const *keys)
{
    if (!keys)
        return unpack(snapshot, &item);
    json_t *object = json_object();
    for (; *keys; keys++) {
        size_t at = item;
        if (find(snapshot, &at, *keys))
            object = with_member(object, *keys, unpack(snapshot, &at));
    }
    return object;
}

struct mr_snapshot_cell mr_snapshot_cell(const struct mr_snapshot *snapshot, size_t item,
                                         const char *key)
{
    struct mr_snapshot_cell cell = {0};
    if (!find(snapshot, &item, key))
        return cell;
    struct head head = read_head(snapshot, &item);
    if (head.type == JSON_STRING)
        cell.text = string_of(snapshot, head);
    else if (head.type == JSON_INTEGER)
        cell.number = (double)(json_int_t)head.number;
    else if (head.type == JSON_REAL)
        cell.number = (union real){.bits = head.number}.value;
    else
        cell.number = head.type == JSON_TRUE;
    return cell;
}

mr_status mr_snapshot_keep(const struct mr_snapshot *snapshot, struct mr_snapshot_part *part,
                           bool (*test)(json_t *item, const void *context), const void *context)
{
    size_t *items = mr_snapshot_items(part), kept = 0;
    for (size_t i = 0; i < mr_snapshot_count(part); i++) {
        json_t *item = mr_snapshot_unpack(snapshot, items[i], NULL);
        if (!item)
            return mr_out_of_memory();
        if (test(item, context))
            items[kept++] = items[i];
        json_decref(item);
    }
    part->items.size = kept * sizeof *items;
    return MR_OK;
}

static json_t *unpack_part(const struct mr_snapshot *snapshot, const struct mr_snapshot_part *part)
{
    if (!part->is_list)
        return mr_snapshot_unpack(snapshot, mr_snapshot_items(part)[0], NULL);
    json_t *list = json_array();
    for (size_t i = 0; list && i < mr_snapshot_count(part); i++)
        list = with_element(list, mr_snapshot_unpack(snapshot, mr_snapshot_items(part)[i], NULL));
    return list;
}

json_t *mr_snapshot_unpack_all(const struct mr_snapshot *snapshot)
{
    json_t *all = json_object();
    for (size_t i = 0; i < snapshot->part_count; i++)
        all = with_member(all, snapshot->parts[i].name, unpack_part(snapshot, &snapshot->parts[i]));
    return all;
}
