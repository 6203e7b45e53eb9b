/*
 * Users, groups and rights. What cannot be carried over leaves clients with less access than they
 * had, never with more.
 */
#include "broker/auth/password.h"
#include "cmd/activemq/conversion.h"

#define USERS  ((struct mr_place){MR_GROUP_USER, NULL, 0})
#define GROUPS ((struct mr_place){MR_GROUP_USER_GROUP, NULL, 0})

#define EVERYONE "*" /* the group that ActiveMQ puts every user in */

void mr_convert_guard(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    (void)place;
    if (!conversion->guard)
        conversion->guard = node;
}

void mr_convert_plugins(struct mr_conversion *conversion, struct mr_xml *node,
                        struct mr_place place)
{
    if (node->value)
        mr_convert_guard(conversion, node, place);
    mr_convert_wrapper(conversion, node, place);
}

static void join_groups(struct mr_conversion *conversion, const struct mr_xml *node,
                        struct mr_place user, const char *groups)
{
    struct mr_text rest = mr_text_of(groups);
    for (struct mr_place group = GROUPS; mr_convert_next(conversion, &rest, ',', &group.ids);)
        if (mr_convert_open(conversion, node, group))
            mr_convert_set(conversion, node, user, "groups", group.ids);
}

static void convert_password(struct mr_conversion *conversion, struct mr_xml *node,
                             struct mr_place user)
{
    const char *password = mr_convert_take(conversion, node, user, "password", "");
    char hash[MR_PASSWORD_TEXT_SIZE];
    if (password && *password && !mr_text_starts(mr_text_of(password), MR_TEXT("ENC(")) &&
        mr_password_hash(password, MR_PASSWORD_ROUNDS, hash) == MR_OK) {
        mr_convert_set(conversion, node, user, "password",
                       mr_convert_format(conversion, "%s", hash));
        return;
    }
    mr_convert_note(conversion, node, user,
                    "cannot log in until it has a hash from `millrace passwd`");
    mr_convert_suggest(conversion, user, "password: HASH");
}

void mr_convert_user(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    place = USERS;
    place.ids = mr_convert_take(conversion, node, USERS, "username", "");
    if (place.ids && mr_outline_find(mr_outline_find(&conversion->outline, "users"), place.ids)) {
        mr_convert_note(conversion, node, USERS,
                        "is not carried over: an earlier user has that name");
    } else if (mr_convert_open(conversion, node, place)) {
        convert_password(conversion, node, place);
        join_groups(conversion, node, place,
                    mr_convert_take(conversion, node, place, "groups", NULL));
        mr_convert_children(conversion, node, place);
    }
}

void mr_convert_authentication(struct mr_conversion *conversion, struct mr_xml *node,
                               struct mr_place place)
{
    conversion->login = node;
    bool allowed = mr_convert_flag(conversion, node, place, "anonymousAccessAllowed", false);
    struct mr_place anonymous = USERS;
    const char *groups = NULL;
    if (allowed) {
        anonymous.ids = mr_convert_take(conversion, node, place, "anonymousUser", "anonymous");
        groups = mr_convert_take(conversion, node, place, "anonymousGroup", "anonymous");
    }
    mr_convert_children(conversion, node, USERS);
    if (!anonymous.ids)
        return;

    if (mr_outline_find(mr_outline_find(&conversion->outline, "users"), anonymous.ids)) {
        mr_convert_note(conversion, node, place,
                        "lets no anonymous client in: it would get the rights of a named user");
    } else if (mr_convert_open(conversion, node, anonymous)) {
        join_groups(conversion, node, anonymous, groups);
        mr_convert_note(conversion, node, place,
                        "lets ANYONE who can reach a listener in with no login, as anonymousUser");
        mr_convert_set(conversion, node, place, "anonymousUser", anonymous.ids);
    }
}

void mr_convert_authorization(struct mr_conversion *conversion, struct mr_xml *node,
                              struct mr_place place)
{
    (void)place;
    if (conversion->rights) { /* ActiveMQ demands both, and two lists here would grant either */
        mr_convert_note(conversion, node, GROUPS, "is not carried over: only the first one is");
        return;
    }
    conversion->rights = node;
    mr_convert_note(conversion, node, GROUPS,
                    "differs in admin: making a destination needs no right, and admin on all "
                    "queues and topics also opens the console");
    mr_convert_note(conversion, node, GROUPS,
                    "differs in read: a virtual topic's queue also needs read on its topic, and a "
                    "dead letter on where it came from; add those where they are missing");
    mr_convert_children(conversion, node, GROUPS);
}

static void grant(struct mr_conversion *conversion, struct mr_xml *entry, const char *right,
                  const char *patterns)
{
    struct mr_text groups = mr_text_of(mr_convert_take(conversion, entry, GROUPS, right, NULL));
    for (struct mr_place group = GROUPS; mr_convert_next(conversion, &groups, ',', &group.ids);) {
        struct mr_text rest =
            mr_text_of(mr_convert_open(conversion, entry, group) ? patterns : NULL);
        for (const char *pattern; mr_convert_next(conversion, &rest, ',', &pattern);)
            mr_convert_set(conversion, entry, group, right, pattern);
    }
}

void mr_convert_rights(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    const char *patterns = mr_convert_entry_patterns(conversion, node, place);
    if (!patterns)
        return;
    grant(conversion, node, "read", patterns);
    grant(conversion, node, "write", patterns);
    grant(conversion, node, "admin", patterns);
    mr_convert_children(conversion, node, place);
}

/* Gives each user the rights that ActiveMQ gives to all. Returns whether there is a user. */
static bool complete_users(struct mr_conversion *conversion, const struct mr_xml *broker)
{
    const struct mr_outline *users = mr_outline_find(&conversion->outline, "users");
    bool everyone = mr_outline_find(mr_outline_find(&conversion->outline, "groups"), EVERYONE);
    bool any = false;
    for (const struct mr_outline *item = users ? users->first : NULL; item; item = item->next) {
        if (!item->key)
            continue;
        any = true;
        struct mr_place user = {MR_GROUP_USER, item->key, 0};
        if (everyone)
            join_groups(conversion, broker, user, EVERYONE);
        if (!conversion->rights && !conversion->guard) {
            mr_convert_set(conversion, broker, user, "read", ">");
            mr_convert_set(conversion, broker, user, "write", ">");
        }
    }
    return any;
}

void mr_convert_access(struct mr_conversion *conversion, struct mr_xml *node, struct mr_place place)
{
    const struct mr_xml *guard = conversion->guard;
    if (complete_users(conversion, node)) {
        if (guard && !conversion->rights)
            mr_convert_note(
                conversion, guard, USERS,
                "may have limited rights, so users have none until you add read and write");
        return;
    }
    if (!guard)
        guard = conversion->login ? conversion->login : conversion->rights;
    if (guard) {
        mr_convert_note(conversion, guard, USERS,
                        "may have kept clients out, so nobody can log in until you add users");
        mr_convert_open(conversion, guard, (struct mr_place){MR_GROUP_USER, "nobody", 0});
    } else if (conversion->exposed) {
        mr_convert_note(conversion, conversion->exposed, place,
                        "lets ANYONE on the network in with no login, as it did in ActiveMQ; "
                        "replace allowAnonymous with users, or listen on 127.0.0.1");
        mr_convert_set(conversion, node, place, "allowAnonymous", "true");
    }
}
