/* PBKDF2 needs no memory to speak of, so many logins at once cannot exhaust the broker's. */
#include "broker/auth/password.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"
#include "settings/table.h"

static bool derive(const struct mr_password_hash *hash, const char *password, unsigned char *digest)
{
    size_t size = strlen(password);
    return size <= INT_MAX &&
           PKCS5_PBKDF2_HMAC(password, (int)size, hash->salt, sizeof hash->salt, hash->rounds,
                             EVP_sha256(), MR_PASSWORD_DIGEST_SIZE, digest) == 1;
}

static char *write_field(char *to, const unsigned char *bytes, size_t size)
{
    *to++ = '$';
    for (size_t i = 0; i < size; i++)
        to += snprintf(to, 3, "%02x", bytes[i]);
    return to;
}

static bool read_field(struct mr_text *rest, unsigned char *bytes, size_t size)
{
    struct mr_text field;
    char digits[2 * MR_PASSWORD_DIGEST_SIZE + 1] = {0};
    return mr_text_split(rest, '$', &field) && field.size == 2 * size &&
           OPENSSL_hexstr2buf_ex(bytes, size, NULL, memcpy(digits, field.data, field.size), '\0');
}

mr_status mr_password_hash(const char *password, int rounds, char text[MR_PASSWORD_TEXT_SIZE])
{
    struct mr_password_hash hash = {.rounds = rounds};
    if (!password || !*password)
        return mr_fail(MR_EINVAL, "the password is empty");
    if (rounds < 1)
        return mr_fail(MR_EINVAL, "a password hash needs at least one round");
    if (RAND_bytes(hash.salt, sizeof hash.salt) != 1 || !derive(&hash, password, hash.digest))
        return mr_fail(MR_EFAILED, "OpenSSL could not hash the password");

    char *end = text + snprintf(text, MR_PASSWORD_TEXT_SIZE, MR_HASH_PREFIX "%d", rounds);
    end = write_field(end, hash.salt, sizeof hash.salt);
    write_field(end, hash.digest, sizeof hash.digest);
    return MR_OK;
}

bool mr_password_parse(const char *text, struct mr_password_hash *out)
{
    struct mr_text rest = mr_text_of(text), field;
    if (!mr_text_starts(rest, MR_TEXT(MR_HASH_PREFIX)))
        return false;
    rest = mr_text_after(rest, strlen(MR_HASH_PREFIX));

    int64_t rounds;
    if (!mr_text_split(&rest, '$', &field) || !mr_text_to_int(field, &rounds) || rounds < 1 ||
        rounds > INT_MAX)
        return false;
    out->rounds = (int)rounds;
    return read_field(&rest, out->salt, sizeof out->salt) &&
           read_field(&rest, out->digest, sizeof out->digest) && !rest.data;
}

bool mr_password_matches(const struct mr_password_hash *hash, const char *password)
{
    unsigned char digest[MR_PASSWORD_DIGEST_SIZE];
    return derive(hash, password, digest) &&
           CRYPTO_memcmp(digest, hash->digest, sizeof digest) == 0;
}
