/* The table that declares every setting, and the reading and writing of one setting's value. */
#ifndef MR_SETTINGS_TABLE_H
#define MR_SETTINGS_TABLE_H

#include "base/buffer.h"
#include "settings/settings.h"

/* Each group fills one struct of settings.h. */
enum mr_group {
    MR_GROUP_SERVICE, /* the first three are the file's top-level keys */
    MR_GROUP_BROKER,
    MR_GROUP_LISTENER,
    MR_GROUP_POOL, /* from here to the users: keys of named entries */
    MR_GROUP_DESTINATION,
    MR_GROUP_BRIDGE,
    MR_GROUP_USER_GROUP,
    MR_GROUP_USER,
    MR_GROUP_CONNECTION, /* the last two are options in URIs */
    MR_GROUP_CONSUMER,
    MR_GROUP_COUNT,
    MR_LAST_TOP_GROUP = MR_GROUP_LISTENER,
    MR_LAST_FILE_GROUP = MR_GROUP_USER
};

enum mr_setting_type {
    MR_SETTING_BOOL,
    MR_SETTING_SWITCH,   /* enum mr_switch */
    MR_SETTING_OPPOSITE, /* likewise, with true and false exchanged */
    MR_SETTING_COUNT,    /* this and the next two: int64_t */
    MR_SETTING_SIZE,
    MR_SETTING_DURATION,
    MR_SETTING_REAL,   /* double */
    MR_SETTING_CHOICE, /* int: its place among `choices` */
    MR_SETTING_NAME,   /* this and the next: char[MR_SETTING_TEXT_SIZE] */
    MR_SETTING_QUEUE,
    MR_SETTING_STRING, /* from here on: const char * */
    MR_SETTING_HASH,
    MR_SETTING_LIST,
    MR_SETTING_FORWARDS,
    MR_SETTING_VIRTUAL_TOPICS,
    MR_SETTING_PATTERNS
};

enum mr_setting_flag {
    MR_SETTING_UNLIMITED = 1,     /* also takes -1 and "unlimited" */
    MR_SETTING_CORES = 2,         /* also takes "auto": half the processors, from 1 to 8 */
    MR_SETTING_LIVE = 4,          /* a top-level key that a running broker can take on */
    MR_SETTING_LOCATION = 8,      /* may be a URI with a password in it */
    MR_SETTING_MICROSECONDS = 16, /* a duration that is stored in these, not in milliseconds */
    MR_SETTING_PATH = 32,         /* a leading ~ is the home folder */
    MR_SETTING_SECRET = 64,       /* it is never shown */
    MR_SETTING_FOR_TOPICS = 128   /* a destination's key that means nothing for a queue */
};

struct mr_setting {
    const char *name;
    enum mr_setting_type type;
    unsigned flags;
    size_t offset;        /* in its group's struct */
    const char *fallback; /* the default, as a user would write it; NULL leaves it unset */
    int64_t least, most;
    const char *choices; /* a list */
    const char *help;
    const char *alias; /* a list of other names for it, such as ActiveMQ's */
};

struct mr_setting_group {
    const char *section; /* the file's key for its entries, or NULL */
    const char *place;   /* where its settings go, to end the sentence "it belongs ..." */
    size_t struct_size;
    const struct mr_setting *settings;
    size_t count;
};

extern const struct mr_setting_group mr_setting_groups[MR_GROUP_COUNT];

/* The one top-level key that is neither a row nor a section, and what its URIs start with. */
#define MR_HASH_PREFIX      "$pbkdf2-sha256$" /* starts the hash of a password */
#define MR_LISTEN_KEY       "listen"
#define MR_LISTENER_SCHEMES "stomp,stomp+ssl,ws,wss,tcp,ssl,mqtt,mqtt+ssl"

/* Where a word is in a list, in any letter case, or -1. The list may be NULL. */
int mr_setting_place_in(const char *list, const char *word);

/* Finds a name, in any letter case, in the groups from *group to `last`. Sets *group to its own. */
mr_status mr_setting_find(enum mr_group *group, enum mr_group last, const char *name,
                          const struct mr_setting **out);

/* Sets a group's struct to the defaults. */
void mr_setting_defaults(enum mr_group group, void *options);

/* Checks the text, and writes it into a group's struct, which may borrow it. */
mr_status mr_setting_store(const struct mr_setting *setting, const char *text, void *options);

/* Whether two of a group's structs agree on a setting. */
bool mr_setting_equal(const struct mr_setting *setting, const void *options, const void *others);

/* Checks the text, and returns a copy to free that has no stray spaces and one form of pattern. */
mr_status mr_setting_tidy(const struct mr_setting *setting, const char *text, char **out);

/* Refuses control characters and malformed UTF-8 in `what`. */
mr_status mr_setting_check_text(const char *what, struct mr_text text);

/* Appends a destination pattern as "queue.NAME" or "topic.NAME", and keeps a NUL after it. */
mr_status mr_setting_append_pattern(struct mr_buffer *to, struct mr_text pattern);

/* Finds the bare name in `text`, which must name one queue. */
mr_status mr_setting_read_queue(const char *what, const char *text, const char **name);

/* Appends text with each ${...} replaced, and keeps a NUL after it. */
mr_status mr_setting_expand(const char *text, struct mr_buffer *to);

/* Appends a path with a leading ~ replaced, and keeps a NUL after it. */
mr_status mr_setting_append_path(struct mr_buffer *to, struct mr_text path);

/* Reads a whole file of at most `most` bytes into an empty buffer. Errors call it `what`. */
mr_status mr_setting_read_file(const char *what, const char *path, size_t most,
                               struct mr_buffer *to);

/* These check and append one item of forwardTo and of virtualTopics. */
mr_status mr_setting_append_forward(struct mr_buffer *to, struct mr_text text);
mr_status mr_setting_append_virtual_topic(struct mr_buffer *to, struct mr_text item);

enum {
    MR_AMOUNT_SIZE = 32
};

/* Spells a count, size or time in its largest exact unit. Returns `to` or a constant. */
const char *mr_setting_write_amount(const struct mr_setting *setting, int64_t amount,
                                    char to[MR_AMOUNT_SIZE]);

/* Appends a setting's value as YAML, without secrets. False, with nothing, if it is unset. */
bool mr_setting_print(const struct mr_setting *setting, const void *options, struct mr_buffer *to);

/* Appends text as a YAML scalar, in quotes if it needs them. */
void mr_setting_print_text(struct mr_buffer *to, struct mr_text text);

/* The same for a path or URI, without its password. */
void mr_setting_print_location(struct mr_buffer *to, const char *location);

static inline bool mr_setting_is_list(const struct mr_setting *setting)
{
    return setting->type >= MR_SETTING_LIST;
}

/* Whether the setting can have an effect in the entry with that id. */
static inline bool mr_setting_suits(const struct mr_setting *setting, const char *id)
{
    return !(setting->flags & MR_SETTING_FOR_TOPICS) ||
           !mr_text_starts(mr_text_of(id), MR_TEXT("queue."));
}

#endif
