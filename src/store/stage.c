#include "store/stage.h"

#include <endian.h>
#include <stdlib.h>

#include "base/error.h"

enum {
    LISTS_IN_A_PAGE = 8
};

struct stage {
    int64_t id;
    enum mr_stage_list void_list;
};

/* Hears of the rows on one list. */
typedef mr_status list_visitor(struct mr_store *store, struct mr_text list, void *context);

bool mr_stored_queue_is_stage(const struct mr_stored_queue *queue)
{
    return strcmp(queue->destination, MR_STAGE_OPEN) == 0 ||
           strcmp(queue->destination, MR_STAGE_DECIDED) == 0;
}

void mr_stage_list_row(struct mr_buffer *list, int64_t queue, struct mr_key key)
{
    const uint64_t numbers[] = {htole64((uint64_t)queue), htole64((uint64_t)key.rank),
                                htole64((uint64_t)key.serial)};
    mr_buffer_append(list, numbers, sizeof numbers);
}

bool mr_stage_next_row(struct mr_text *list, struct mr_row_name *out)
{
    uint64_t numbers[3];
    if (list->size < sizeof numbers)
        return false;
    memcpy(numbers, list->data, sizeof numbers);
    *list = mr_text_after(*list, sizeof numbers);
    *out = (struct mr_row_name){(int64_t)le64toh(numbers[0]),
                                {(int64_t)le64toh(numbers[1]), (int64_t)le64toh(numbers[2])}};
    return true;
}

struct mr_payload *mr_stage_list_payload(const struct mr_buffer *list)
{
    struct mr_draft draft = {.fields[MR_FIELD_BODY] = mr_buffer_text(list)};
    struct mr_payload *payload;
    return !list->failed && mr_payload_create(&draft, &payload) == MR_OK ? payload : NULL;
}

static int compare_names(const void *left, const void *right)
{
    const struct mr_row_name *a = left, *b = right;
    if (a->key.serial != b->key.serial)
        return a->key.serial < b->key.serial ? -1 : 1;
    if (a->queue != b->queue)
        return a->queue < b->queue ? -1 : 1;
    return (a->key.rank > b->key.rank) - (a->key.rank < b->key.rank);
}

void mr_row_names_sort(struct mr_buffer *names)
{
    if (names->size)
        qsort(names->data, mr_buffer_count(names, struct mr_row_name), sizeof(struct mr_row_name),
              compare_names);
}

static bool is_among(const struct mr_buffer *names, int64_t queue, struct mr_key key)
{
    struct mr_row_name name = {queue, key};
    return names->size && bsearch(&name, names->data, mr_buffer_count(names, struct mr_row_name),
                                  sizeof name, compare_names);
}

size_t mr_row_names_filter(const struct mr_buffer *names, int64_t queue, struct mr_row *rows,
                           size_t count)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_among(names, queue, rows[i].key))
            mr_payload_release(rows[i].payload);
        else
            rows[left++] = rows[i];
    }
    return left;
}

static mr_status note_stage(const struct mr_stored_queue *queue, void *stages)
{
    if (!mr_stored_queue_is_stage(queue))
        return MR_OK;
    struct stage stage = {queue->id, strcmp(queue->destination, MR_STAGE_OPEN) == 0
                                         ? MR_STAGE_ADDED
                                         : MR_STAGE_TO_REMOVE};
    return mr_buffer_append(stages, &stage, sizeof stage) ? MR_OK : mr_out_of_memory();
}

static mr_status visit_void_lists(struct mr_store *store, struct stage stage, list_visitor *visit,
                                  void *context)
{
    struct mr_page_request request = {stage.id,
                                      {stage.void_list, 0},
                                      (int64_t)stage.void_list + 1,
                                      LISTS_IN_A_PAGE,
                                      .max_bytes = SIZE_MAX};
    mr_status status = MR_OK;
    for (bool more = true; status == MR_OK && more;) {
        struct mr_row rows[LISTS_IN_A_PAGE];
        size_t count;
        status = store->ops->read(store, &request, rows, &count, &more);
        if (status != MR_OK)
            return status;
        for (size_t i = 0; i < count; i++) {
            if (status == MR_OK)
                status = visit(store, mr_payload_field(rows[i].payload, MR_FIELD_BODY), context);
            request.from = mr_stored_key_after(rows[i].key);
            mr_payload_release(rows[i].payload);
        }
    }
    return status;
}

static mr_status gather_names(struct mr_store *store, struct mr_text list, void *names)
{
    for (struct mr_row_name name; mr_stage_next_row(&list, &name);)
        if (!mr_buffer_append(names, &name, sizeof name))
            return mr_out_of_memory();
    int64_t again_in;
    return store->ops->maintain(store, false, &again_in); /* keeps a lease */
}

mr_status mr_stages_read(struct mr_store *store, struct mr_buffer *names)
{
    struct mr_buffer stages = {0};
    int64_t high_water;
    mr_status status = store->ops->list(store, note_stage, &stages, &high_water);
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&stages, struct stage); i++)
        status =
            visit_void_lists(store, mr_buffer_items(&stages, struct stage)[i], gather_names, names);
    mr_buffer_free(&stages);
    mr_row_names_sort(names);
    return status;
}

static mr_status remove_rows(struct mr_store *store, struct mr_text list, void *high_water)
{
    struct mr_buffer changes = {0};
    for (struct mr_row_name name; mr_stage_next_row(&list, &name);) {
        struct mr_change remove = {MR_CHANGE_REMOVE, name.queue, .old_key = name.key};
        mr_buffer_append(&changes, &remove, sizeof remove);
    }
    mr_status status = changes.failed
                           ? mr_out_of_memory()
                           : store->ops->commit(store, mr_buffer_items(&changes, struct mr_change),
                                                mr_buffer_count(&changes, struct mr_change),
                                                *(int64_t *)high_water);
    mr_buffer_free(&changes);
    return status;
}

mr_status mr_stages_resolve(struct mr_store *store)
{
    struct mr_buffer stages = {0};
    int64_t high_water;
    mr_status status = store->ops->list(store, note_stage, &stages, &high_water);
    for (size_t i = 0; status == MR_OK && i < mr_buffer_count(&stages, struct stage); i++) {
        struct stage stage = mr_buffer_items(&stages, struct stage)[i];
        struct mr_change drop = {.kind = MR_CHANGE_DROP, .queue = stage.id};
        status = visit_void_lists(store, stage, remove_rows, &high_water);
        if (status == MR_OK)
            status = store->ops->commit(store, &drop, 1, high_water);
    }
    mr_buffer_free(&stages);
    return status;
}
