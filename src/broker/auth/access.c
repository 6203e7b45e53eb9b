/*
 * A password hash is slow on purpose, but a thousand clients that reconnect at once should pay for
 * it once. So each user remembers a quick digest of the password that last passed, under a key that
 * exists only in this process's memory. A wrong password always takes the slow way.
 */
#include "broker/auth/access.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/map.h"
#include "base/pattern.h"
#include "broker/auth/password.h"

struct mr_user {
    struct mr_user_options options;      /* borrows from the settings of its mr_access */
    struct mr_buffer read, write, admin; /* lists of patterns: the user's own and its groups' */
    struct mr_password_hash hash;        /* if options.password is set */
    bool remembered; /* this and the next: guarded by the lock of its mr_access */
    unsigned char digest[SHA256_DIGEST_LENGTH];
};

struct mr_access {
    atomic_uint references;
    pthread_mutex_t lock; /* innermost */
    /* The rest is fixed after creation. */
    mr_settings *settings;
    struct mr_map users;
    const struct mr_user *anonymous; /* or NULL */
    struct mr_password_hash decoy;   /* what is checked for a name without a password */
    unsigned char key[SHA256_DIGEST_LENGTH];
    bool has_admin;
};

static bool add_patterns(struct mr_buffer *list, const char *patterns)
{
    return !patterns || !*patterns ||
           mr_buffer_printf(list, "%s%s", list->size ? "," : "", patterns);
}

static mr_status grant(struct mr_user *user, const struct mr_rights_options *rights)
{
    return add_patterns(&user->read, rights->read) && add_patterns(&user->write, rights->write) &&
                   add_patterns(&user->admin, rights->admin)
               ? MR_OK
               : mr_out_of_memory();
}

static mr_status gather_rights(struct mr_user *user, const mr_settings *settings)
{
    mr_status status = grant(user, &user->options.rights);
    struct mr_text rest = mr_text_of(user->options.groups), group;
    while (status == MR_OK && rest.size && mr_text_split(&rest, ',', &group)) {
        struct mr_rights_options rights;
        status = mr_settings_group(settings, group, &rights)
                     ? grant(user, &rights)
                     : mr_fail(MR_EINVAL, "user %.200s is in the group %.*s, which groups lacks",
                               user->options.name, MR_TEXT_ARGS(group));
    }
    return status;
}

static mr_status add_user(struct mr_access *access, const struct mr_user_options *options)
{
    struct mr_user *user = calloc(1, sizeof *user);
    if (!user || !mr_map_put(&access->users, mr_text_of(options->name), user)) {
        free(user);
        return mr_out_of_memory();
    }
    user->options = *options;
    if (options->password && !mr_password_parse(options->password, &user->hash))
        return mr_fail(MR_EINVAL,
                       "the password of user %.200s is not a whole hash from `millrace passwd`",
                       options->name);
    if (user->hash.rounds > access->decoy.rounds)
        access->decoy.rounds = user->hash.rounds;
    mr_status status = gather_rights(user, access->settings);
    access->has_admin |= mr_user_is_admin(user);
    return status;
}

static mr_status find_anonymous(struct mr_access *access)
{
    struct mr_service_options options;
    mr_settings_service_options(access->settings, &options);
    access->anonymous = mr_access_find(access, options.anonymous_user);
    if (options.anonymous_user && !access->anonymous)
        return mr_fail(MR_EINVAL, "anonymousUser is %.200s, but users has no entry of that name",
                       options.anonymous_user);
    return MR_OK;
}

mr_status mr_access_create(const mr_settings *settings, struct mr_access **out)
{
    struct mr_access *access = malloc(sizeof *access);
    if (!access)
        return mr_out_of_memory();
    *access = (struct mr_access){.references = 1, .decoy.rounds = 1};
    pthread_mutex_init(&access->lock, NULL);

    struct mr_user_options user;
    mr_status status = mr_settings_copy(settings, &access->settings);
    for (size_t i = 0; status == MR_OK && mr_settings_user(access->settings, i, &user); i++)
        status = add_user(access, &user);
    if (status == MR_OK)
        status = find_anonymous(access);
    if (status == MR_OK && mr_access_has_users(access) &&
        RAND_bytes(access->key, sizeof access->key) != 1)
        status = mr_fail(MR_EFAILED, "OpenSSL has no random numbers to give");
    if (status != MR_OK) {
        mr_access_release(access);
        return status;
    }
    *out = access;
    return MR_OK;
}

struct mr_access *mr_access_retain(struct mr_access *access)
{
    atomic_fetch_add_explicit(&access->references, 1, memory_order_relaxed);
    return access;
}

void mr_access_release(struct mr_access *access)
{
    if (!access || atomic_fetch_sub_explicit(&access->references, 1, memory_order_acq_rel) != 1)
        return;
    struct mr_user *user;
    for (size_t cursor = 0; (user = mr_map_next(&access->users, &cursor));) {
        mr_buffer_free(&user->read);
        mr_buffer_free(&user->write);
        mr_buffer_free(&user->admin);
        free(user);
    }
    mr_map_free(&access->users);
    mr_settings_destroy(access->settings);
    pthread_mutex_destroy(&access->lock);
    OPENSSL_cleanse(access->key, sizeof access->key);
    free(access);
}

bool mr_access_has_users(const struct mr_access *access)
{
    return access->users.count > 0;
}

bool mr_access_has_admin(const struct mr_access *access)
{
    return access->has_admin;
}

static struct mr_user *find(const struct mr_access *access, const char *name)
{
    return name ? mr_map_get(&access->users, mr_text_of(name)) : NULL;
}

const struct mr_user *mr_access_find(const struct mr_access *access, const char *name)
{
    return find(access, name);
}

const struct mr_user *mr_access_anonymous(const struct mr_access *access)
{
    return access->anonymous;
}

static bool digest_of(const struct mr_access *access, const char *password, unsigned char *digest)
{
    return HMAC(EVP_sha256(), access->key, sizeof access->key, (const unsigned char *)password,
                strlen(password), digest, NULL);
}

const struct mr_user *mr_access_recall(struct mr_access *access, const char *name,
                                       const char *password)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    const struct mr_user *user = find(access, name);
    if (!password || !digest_of(access, password, digest) || !user)
        return NULL;

    pthread_mutex_lock(&access->lock);
    bool same = user->remembered && CRYPTO_memcmp(digest, user->digest, sizeof digest) == 0;
    pthread_mutex_unlock(&access->lock);
    return same ? user : NULL;
}

const struct mr_user *mr_access_verify(struct mr_access *access, const char *name,
                                       const char *password)
{
    const struct mr_user *recalled = mr_access_recall(access, name, password);
    if (recalled || !password)
        return recalled;

    struct mr_user *user = find(access, name);
    bool has_password = user && user->options.password;
    if (!mr_password_matches(has_password ? &user->hash : &access->decoy, password) ||
        !has_password)
        return NULL;

    pthread_mutex_lock(&access->lock);
    user->remembered = digest_of(access, password, user->digest);
    pthread_mutex_unlock(&access->lock);
    return user;
}

void mr_access_inherit(struct mr_access *access, struct mr_access *previous)
{
    if (!previous || !mr_access_has_users(previous)) /* it has no key */
        return;
    memcpy(access->key, previous->key, sizeof access->key);
    struct mr_user *user;
    pthread_mutex_lock(&previous->lock);
    for (size_t cursor = 0; (user = mr_map_next(&access->users, &cursor));) {
        const struct mr_user *former = find(previous, user->options.name);
        user->remembered = former && former->remembered && mr_user_has_same_password(user, former);
        if (user->remembered)
            memcpy(user->digest, former->digest, sizeof user->digest);
    }
    pthread_mutex_unlock(&previous->lock);
}

const struct mr_user *mr_user_without_rights(void)
{
    static const struct mr_user user = {.options.name = "that was logged in"};
    return &user;
}

static bool same_setting(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "") == 0;
}

bool mr_user_has_same_password(const struct mr_user *a, const struct mr_user *b)
{
    return same_setting(a->options.password, b->options.password);
}

bool mr_user_has_same_rights(const struct mr_user *a, const struct mr_user *b)
{
    return same_setting(a->read.data, b->read.data) && same_setting(a->write.data, b->write.data);
}

const char *mr_user_name(const struct mr_user *user)
{
    return user->options.name;
}

static bool any_covers(const char *patterns, const struct mr_name *name)
{
    struct mr_text rest = mr_text_of(patterns), pattern, kind;
    while (mr_text_split(&rest, ',', &pattern)) {
        mr_text_split(&pattern, '.', &kind);
        if (mr_pattern_covers(kind, name->topic ? MR_TEXT("topic") : MR_TEXT("queue")) &&
            (!pattern.data || mr_pattern_covers(pattern, name->path)))
            return true;
    }
    return false;
}

bool mr_user_may(const struct mr_user *user, enum mr_right right, const struct mr_name *name)
{
    if (right == MR_RIGHT_ADMIN)
        return any_covers(user->admin.data, name);
    return any_covers(right == MR_RIGHT_READ ? user->read.data : user->write.data, name);
}

bool mr_user_is_admin(const struct mr_user *user)
{
    return any_covers(user->admin.data, &(struct mr_name){.path = MR_TEXT(">")}) &&
           any_covers(user->admin.data, &(struct mr_name){.path = MR_TEXT(">"), .topic = true});
}
