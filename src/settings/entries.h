/*
 * Inside an mr_settings. It keeps only what was set, as checked text, because an entry must know
 * which keys it leaves to others. Structs are filled from that on demand.
 */
#ifndef MR_SETTINGS_ENTRIES_H
#define MR_SETTINGS_ENTRIES_H

#include "base/map.h"
#include "settings/table.h"

#define MR_DEFAULT_POOL "default"

struct mr_settings_entry {
    char *id;       /* "" for a group of top-level keys */
    char *values[]; /* by the rows of its group; NULL where it sets none */
};

struct mr_section {
    struct mr_buffer entries; /* of struct mr_settings_entry *, which it owns, in the order made */
    struct mr_map by_id;
};

struct mr_settings {
    struct mr_section sections[MR_LAST_FILE_GROUP + 1];
    struct mr_buffer patterns;  /* the destination entries with wildcards, least specific first */
    struct mr_buffer queues;    /* the destination entries that name one queue */
    struct mr_buffer listeners; /* of char *, which it owns */
    bool is_standalone;         /* see mr_settings_make_standalone */
};

/* From a buffer of entries; NULL past the end. */
static inline struct mr_settings_entry *mr_settings_entry_at(const struct mr_buffer *entries,
                                                             size_t index)
{
    return index < mr_buffer_count(entries, struct mr_settings_entry *)
               ? mr_buffer_items(entries, struct mr_settings_entry *)[index]
               : NULL;
}

/* Finds or makes an entry, after checking the id and bringing it to its one spelling. */
mr_status mr_settings_open_entry(mr_settings *settings, enum mr_group group, const char *id,
                                 struct mr_settings_entry **out);

/* Sets a key of that entry. A top-level key has the id "". */
mr_status mr_settings_assign(mr_settings *settings, enum mr_group group, const char *id,
                             const struct mr_setting *setting, const char *value);

/* Fills a group's struct with the defaults and then the one entry, if there is one. */
void mr_settings_fill(const mr_settings *settings, enum mr_group group, const char *id,
                      void *options);

mr_status mr_settings_check_pool(const mr_settings *settings, const char *id);

/* Room for the struct of any group in a file. */
union mr_any_options {
    struct mr_service_options service;
    struct mr_broker_options broker;
    struct mr_listener_options listener;
    struct mr_pool_options pool;
    struct mr_destination_options destination;
    struct mr_rights_options user_group;
    struct mr_bridge_options bridge;
    struct mr_user_options user;
};

#endif
