/* Salted slow hashes of passwords, as "$pbkdf2-sha256$ROUNDS$SALT$DIGEST" in hexadecimal. */
#ifndef MR_BROKER_AUTH_PASSWORD_H
#define MR_BROKER_AUTH_PASSWORD_H

#include <millrace/status.h>
#include <stdbool.h>

enum {
    MR_PASSWORD_ROUNDS = 600000,
    MR_PASSWORD_SALT_SIZE = 16,
    MR_PASSWORD_DIGEST_SIZE = 32,
    MR_PASSWORD_TEXT_SIZE = 128
};

struct mr_password_hash {
    int rounds;
    unsigned char salt[MR_PASSWORD_SALT_SIZE];
    unsigned char digest[MR_PASSWORD_DIGEST_SIZE];
};

/* Slow. Writes what a user's `password` key takes. */
mr_status mr_password_hash(const char *password, int rounds, char text[MR_PASSWORD_TEXT_SIZE]);

/* False if the text is not such a hash. */
bool mr_password_parse(const char *text, struct mr_password_hash *out);

/* Slow. */
bool mr_password_matches(const struct mr_password_hash *hash, const char *password);

#endif
