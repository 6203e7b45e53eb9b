#include "admin/listing.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/pattern.h"
#include "message/name.h"

struct listing {
    const struct mr_snapshot *snapshot;
    struct mr_snapshot_part *part;
    struct mr_text filter, reads;
    const char *sort; /* NULL keeps the report's order */
    bool descending, has_conditions;
    int64_t offset, limit;
    json_t *query;
};

struct row {
    struct mr_snapshot_cell value; /* what it is sorted by */
    size_t item; /* rises in the report's order. It breaks ties, so that pages do not overlap */
    bool descending;
};

static bool names_a_field(const char *argument)
{
    return !mr_text_lists(MR_TEXT("filter,sort,offset,limit,reads"), mr_text_of(argument));
}

static const char *argument_of(const json_t *query, const char *name)
{
    return json_string_value(json_object_get(query, name));
}

static mr_status read_count(const json_t *query, const char *name, int64_t *out)
{
    const char *text = argument_of(query, name);
    if (text && (!mr_text_to_int(mr_text_of(text), out) || *out < 0))
        return mr_fail(MR_EINVAL, "%s must be a number, from 0", name);
    return MR_OK;
}

static mr_status check_value(const char *field, const json_t *sample, struct mr_text wanted)
{
    double number;
    if (json_is_boolean(sample) && !mr_text_lists(MR_TEXT("true,false"), wanted) &&
        strcmp(field, "optimizedDispatch") != 0) /* which may also be auto */
        return mr_fail(MR_EINVAL, "%.100s must be true or false", field);
    if (json_is_number(sample) && !mr_text_to_real(wanted, &number))
        return mr_fail(MR_EINVAL, "%.100s must be a number, which is matched exactly", field);
    return MR_OK;
}

/* An empty list has no fields to go by, and any query gives nothing. */
static mr_status check_field(const struct listing *listing, const char *field)
{
    struct mr_text wanted = mr_text_of(argument_of(listing->query, field));
    size_t count = mr_snapshot_count(listing->part);
    for (size_t i = 0; i < count; i++) {
        json_t *item = mr_snapshot_unpack(listing->snapshot, mr_snapshot_items(listing->part)[i],
                                          (const char *[]){field, NULL});
        if (!item)
            return mr_out_of_memory();
        const json_t *value = json_object_get(item, field);
        bool is_plain = value && !json_is_array(value) && !json_is_object(value);
        mr_status status = is_plain && wanted.size > 0 ? check_value(field, value, wanted) : MR_OK;
        json_decref(item);
        if (is_plain)
            return status;
    }
    if (count == 0)
        return MR_OK;
    return mr_fail(MR_EINVAL,
                   "%s have no field %.100s: a list takes filter, sort, offset, limit or a field",
                   listing->part->name, field);
}

static mr_status read_query(struct listing *listing)
{
    json_t *query = listing->query;
    const char *sort = argument_of(query, "sort");
    listing->filter = mr_text_of(argument_of(query, "filter"));
    listing->reads = mr_text_of(argument_of(query, "reads"));
    listing->has_conditions = listing->filter.size > 0 || listing->reads.data;
    listing->descending = sort && sort[0] == '-';
    listing->sort = listing->descending ? sort + 1 : sort;

    mr_status status = read_count(query, "offset", &listing->offset);
    if (status == MR_OK)
        status = read_count(query, "limit", &listing->limit);
    if (status == MR_OK && sort)
        status = check_field(listing, listing->sort);
    if (status == MR_OK && listing->reads.data)
        status = check_field(listing, "destination");
    for (void *at = json_object_iter(query); at && status == MR_OK;
         at = json_object_iter_next(query, at))
        if (names_a_field(json_object_iter_key(at))) {
            listing->has_conditions = true;
            status = check_field(listing, json_object_iter_key(at));
        }
    return status;
}

static bool contains(struct mr_text text, struct mr_text word)
{
    for (; text.size >= word.size; text = mr_text_after(text, 1))
        if (mr_text_equal_any_case((struct mr_text){text.data, word.size}, word))
            return true;
    return false;
}

/* Null equals the empty string. */
static bool equals(const json_t *value, struct mr_text wanted)
{
    int64_t number;
    if (json_is_integer(value))
        return mr_text_to_int(wanted, &number) && number == json_integer_value(value);
    if (json_is_boolean(value))
        return mr_text_equal(wanted, mr_text_of(json_is_true(value) ? "true" : "false"));
    double real;
    if (json_is_real(value))
        return mr_text_to_real(wanted, &real) && real == json_real_value(value);
    return mr_text_equal(wanted, mr_text_of(json_string_value(value)));
}

static bool mentions(json_t *item, struct mr_text word)
{
    for (void *at = json_object_iter(item); at; at = json_object_iter_next(item, at)) {
        const json_t *value = json_object_iter_value(at);
        /* These two say how an item is served, and would match a great many by chance. */
        bool is_name =
            !mr_text_lists(MR_TEXT("pool,optimizedDispatch"), mr_text_of(json_object_iter_key(at)));
        if (json_is_string(value) && is_name &&
            contains(mr_text_of(json_string_value(value)), word))
            return true;
    }
    const json_t *connection = json_object_get(item, "connection");
    return equals(connection ? connection : json_object_get(item, "id"), word);
}

static bool covers(struct mr_text names, struct mr_text destination)
{
    struct mr_name wanted, name;
    if (!mr_name_split(destination, &wanted))
        return false;
    for (struct mr_text one; mr_text_split(&names, ',', &one);) {
        if (!mr_name_split(mr_text_trim(one), &name) || name.topic != wanted.topic)
            continue;
        if (name.scope == MR_SCOPE_OWN_TEMPORARY
                ? wanted.scope != MR_SCOPE_PUBLIC &&
                      mr_text_equal(name.path, mr_name_own(wanted.path))
                : name.scope == wanted.scope && mr_pattern_covers(name.path, wanted.path))
            return true;
    }
    return false;
}

static bool matches(json_t *item, const void *context)
{
    const struct listing *listing = context;
    json_t *query = listing->query;
    for (void *at = json_object_iter(query); at; at = json_object_iter_next(query, at)) {
        const char *field = json_object_iter_key(at);
        if (names_a_field(field) &&
            !equals(json_object_get(item, field), mr_text_of(argument_of(query, field))))
            return false;
    }
    for (struct mr_text rest = listing->filter, word; mr_text_split(&rest, ' ', &word);) {
        word = mr_text_trim(word);
        if (word.size > 0 && !mentions(item, word))
            return false;
    }
    return !listing->reads.data ||
           covers(mr_text_of(argument_of(item, "destination")), listing->reads);
}

/* Runs of digits compare as numbers, so that queue 9 comes before queue 10. */
static int compare_texts(const char *a, const char *b)
{
    while (*a && *b) {
        size_t digits = strspn(a, "0123456789"), others = strspn(b, "0123456789");
        if (digits && others && digits != others)
            return digits < others ? -1 : 1;
        size_t size = digits && others ? digits : 1;
        int order = memcmp(a, b, size);
        if (order != 0)
            return order < 0 ? -1 : 1;
        a += size;
        b += size;
    }
    return (*a != '\0') - (*b != '\0');
}

static int compare_values(struct mr_snapshot_cell a, struct mr_snapshot_cell b)
{
    if (a.text || b.text)
        return compare_texts(a.text ? a.text : "", b.text ? b.text : "");
    return (a.number > b.number) - (a.number < b.number);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    int order = compare_values(a->value, b->value);
    if (order != 0)
        return a->descending ? -order : order;
    return (a->item > b->item) - (a->item < b->item);
}

static mr_status sort_items(const struct listing *listing)
{
    size_t *items = mr_snapshot_items(listing->part), count = mr_snapshot_count(listing->part);
    struct row *rows = calloc(count + 1, sizeof *rows);
    if (!rows)
        return mr_out_of_memory();
    for (size_t i = 0; i < count; i++)
        rows[i] = (struct row){mr_snapshot_cell(listing->snapshot, items[i], listing->sort),
                               items[i], listing->descending};
    qsort(rows, count, sizeof *rows, compare_rows);
    for (size_t i = 0; i < count; i++)
        items[i] = rows[i].item;
    free(rows);
    return MR_OK;
}

static void keep_page(const struct listing *listing)
{
    size_t *items = mr_snapshot_items(listing->part), kept = 0;
    for (uint64_t i = (uint64_t)listing->offset;
         i < mr_snapshot_count(listing->part) && kept < (uint64_t)listing->limit; i++)
        items[kept++] = items[i];
    listing->part->items.size = kept * sizeof *items;
}

mr_status mr_listing_apply(struct mr_snapshot *snapshot, json_t *query)
{
    struct listing listing = {snapshot, snapshot->parts, .limit = INT64_MAX, .query = query};
    snapshot->is_paged = true;
    snapshot->total = mr_snapshot_count(listing.part);
    mr_status status = read_query(&listing);
    if (status == MR_OK && listing.has_conditions)
        status = mr_snapshot_keep(snapshot, listing.part, matches, &listing);
    if (status == MR_OK && listing.sort)
        status = sort_items(&listing);
    snapshot->matched = mr_snapshot_count(listing.part);
    if (status == MR_OK)
        keep_page(&listing);
    return status;
}
