/* Turns the setting forwardTo into a destination's forwards, so that a message looks no name up. */
#include <stdlib.h>

#include "broker/registry/registration.h"

/* "queue.NAME" as "/queue/NAME". The buffer is emptied first. */
static mr_status name_of(const struct mr_forward_item *item, size_t longest, struct mr_buffer *text,
                         struct mr_name *out)
{
    struct mr_text path = item->id, kind = {0};
    mr_text_split(&path, '.', &kind);
    text->size = 0;
    return mr_buffer_printf(text, "/%.*s/%.*s", MR_TEXT_ARGS(kind), (int)path.size, path.data)
               ? mr_name_parse(mr_buffer_text(text), longest, out)
               : mr_out_of_memory();
}

/* A pattern may cover a name on its own list. That destination keeps what it is given. */
static const char *list_for(const mr_settings *settings, struct mr_text name, bool *keeps_copy)
{
    struct mr_destination_options options;
    struct mr_name own;
    mr_destination_options(settings, name, &options);
    if (!mr_name_split(name, &own) || own.scope != MR_SCOPE_PUBLIC)
        return NULL;
    struct mr_text rest = mr_text_of(options.forward_to);
    for (struct mr_forward_item item; mr_forward_item_next(&rest, &item);)
        if (mr_text_starts(item.id, MR_TEXT("topic.")) == own.topic &&
            mr_text_equal(mr_text_after(item.id, strlen("topic.")), own.path))
            return NULL;
    *keeps_copy = !options.forward_only;
    return options.forward_to;
}

static mr_status check_selector(const struct mr_forward_item *item, int64_t max_depth)
{
    struct mr_selector *selector = NULL;
    mr_status status = item->selector.data
                           ? mr_selector_compile(item->selector, (unsigned)max_depth, &selector)
                           : MR_OK;
    mr_selector_free(selector);
    if (status == MR_OK || status == MR_ENOMEM)
        return status;
    struct mr_error cause;
    mr_error_save(&cause, status);
    return mr_fail(MR_EINVAL, "forwardTo %.*s: %s", MR_TEXT_ARGS(item->id), cause.reason);
}

static mr_status check_list(const mr_settings *settings, const struct mr_broker_options *limits,
                            const char *list, size_t *copies)
{
    struct mr_text rest = mr_text_of(list);
    struct mr_buffer text = {0};
    mr_status status = MR_OK;
    for (struct mr_forward_item item; status == MR_OK && mr_forward_item_next(&rest, &item);) {
        struct mr_name name;
        bool keeps_copy;
        if (++*copies >= MR_MAX_FORWARDS)
            status = mr_fail(MR_EINVAL,
                             "forwardTo leads in a circle, or to more than %d destinations, by way "
                             "of %.*s",
                             MR_MAX_FORWARDS - 1, MR_TEXT_ARGS(item.id));
        if (status == MR_OK)
            status = check_selector(&item, limits->max_selector_depth);
        if (status == MR_OK)
            status = name_of(&item, (size_t)limits->max_name_length, &text, &name);
        if (status == MR_OK && mr_is_advisory_topic(name.whole))
            status = mr_fail(MR_EINVAL, "forwardTo %.*s: only the broker sends advisories",
                             MR_TEXT_ARGS(item.id));
        if (status == MR_OK)
            status =
                check_list(settings, limits, list_for(settings, name.whole, &keeps_copy), copies);
    }
    mr_buffer_free(&text);
    return status;
}

mr_status mr_registry_check_settings(const mr_settings *settings)
{
    struct mr_broker_options limits;
    struct mr_destination_options entry;
    mr_status status = MR_OK;
    mr_settings_broker_options(settings, &limits);
    for (size_t i = 0; status == MR_OK && mr_settings_destination_entry(settings, i, &entry); i++)
        status = check_list(settings, &limits, entry.forward_to, &(size_t){0});
    return status;
}

/* A target is not stored here: during a start, the store may yet list it. */
static mr_status add_target_locked(struct mr_registry *registry, struct mr_forwards *forwards,
                                   const struct mr_forward_item *item)
{
    const struct mr_broker_options *limits = &registry->shared->options;
    struct mr_buffer text = {0};
    struct mr_name name;
    struct mr_registration *target = NULL;
    struct mr_selector *selector = NULL;
    mr_status status = name_of(item, (size_t)limits->max_name_length, &text, &name);
    if (status == MR_OK && !(target = mr_map_get(&registry->named, name.whole)))
        status = mr_registry_add_named_locked(registry, &name, MR_BEYOND_LIMIT, &target);
    if (status == MR_OK && item->selector.data)
        status =
            mr_selector_compile(item->selector, (unsigned)limits->max_selector_depth, &selector);
    if (status == MR_OK) {
        mr_destination_pin(target->destination);
        forwards->items[forwards->count++] = (struct mr_forward){target->destination, selector};
        target->forwarded_to++;
    }
    mr_buffer_free(&text);
    return status;
}

static void let_go_locked(struct mr_registry *registry, struct mr_forwards *forwards)
{
    for (size_t i = 0; forwards && i < forwards->count; i++) {
        const struct mr_destination *target = forwards->items[i].target;
        /* A stop removes destinations in any order. */
        struct mr_registration *found = mr_map_get(&registry->named, mr_destination_name(target));
        if (found)
            found->forwarded_to--;
    }
    mr_forwards_release(forwards);
}

void mr_forwards_remove_locked(struct mr_registry *registry, struct mr_destination *source)
{
    let_go_locked(registry, mr_destination_swap_forwards(source, NULL));
}

mr_status mr_forwards_renew_locked(struct mr_registry *registry, struct mr_destination *source)
{
    enum mr_destination_kind kind = mr_destination_definition(source)->kind;
    bool keeps_copy = false;
    struct mr_text rest =
        mr_text_of(kind == MR_KIND_QUEUE || kind == MR_KIND_TOPIC
                       ? list_for(registry->settings, mr_destination_name(source), &keeps_copy)
                       : NULL);
    size_t count = 0;
    for (struct mr_text uncounted = rest;
         mr_forward_item_next(&uncounted, &(struct mr_forward_item){0});)
        count++;
    struct mr_forwards *forwards = NULL;
    if (rest.data && !(forwards = calloc(1, sizeof *forwards + count * sizeof *forwards->items)))
        return mr_out_of_memory();
    mr_status status = MR_OK;
    if (forwards) {
        forwards->references = 1;
        forwards->keeps_copy = keeps_copy;
        for (struct mr_forward_item item; status == MR_OK && mr_forward_item_next(&rest, &item);)
            status = add_target_locked(registry, forwards, &item);
    }
    let_go_locked(registry,
                  status == MR_OK ? mr_destination_swap_forwards(source, forwards) : forwards);
    return status;
}
