/* The subcommands that need no running broker: `passwd` and `store copy`. */
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "broker/password.h"
#include "cmd/cli/cli.h"
#include "store/copy.h"

enum {
    PASSWORD_SIZE = 1024
};

/* Never from an argument, which other users can see. */
static mr_status read_password(char password[PASSWORD_SIZE])
{
    if (isatty(STDIN_FILENO)) {
        if (EVP_read_pw_string(password, PASSWORD_SIZE - 1, "Password: ", true) != 0)
            return mr_fail(MR_EFAILED, "the same password was not typed twice");
    } else if (fgets(password, PASSWORD_SIZE, stdin)) {
        if (strlen(password) == PASSWORD_SIZE - 1)
            return mr_fail(MR_ELIMIT, "the password is longer than %d bytes", PASSWORD_SIZE - 3);
        password[strcspn(password, "\r\n")] = '\0';
    }
    if (!*password)
        return mr_fail(MR_EINVAL, "the password is empty; type it, or give it on standard input");
    return MR_OK;
}

mr_status mr_cli_passwd(const struct mr_invocation *call)
{
    (void)call;
    char password[PASSWORD_SIZE] = "", hash[MR_PASSWORD_TEXT_SIZE];
    mr_status status = read_password(password);
    if (status == MR_OK)
        status = mr_password_hash(password, MR_PASSWORD_ROUNDS, hash);
    OPENSSL_cleanse(password, sizeof password);
    if (status == MR_OK)
        puts(hash);
    return status;
}

struct progress {
    bool redraws; /* on a terminal; a log gets a line for each tenth */
    int64_t copied, shown;
};

static void show_progress(int64_t copied, int64_t total, void *context)
{
    struct progress *progress = context;
    progress->copied = copied;
    if (total <= 0)
        return;
    int64_t percent = 100 * copied / total;
    if (!progress->redraws && percent / 10 == progress->shown / 10)
        return;
    progress->shown = percent;
    fprintf(stderr, "%3" PRId64 "%% of %" PRId64 " messages%c", percent, total,
            progress->redraws ? '\r' : '\n');
}

mr_status mr_cli_store(const struct mr_invocation *call)
{
    if (strcmp(call->operands[0], "copy") != 0)
        return mr_fail(MR_EINVAL, "usage: millrace store copy FROM TO");

    struct progress progress = {.redraws = isatty(STDERR_FILENO)};
    mr_status status = mr_store_copy(call->operands[1], call->operands[2], call->broker_name,
                                     show_progress, &progress);
    if (progress.redraws)
        fputs("\033[K", stderr);
    if (status == MR_EBUSY)
        return mr_fail(status, "%s; stop that broker first", mr_last_error());
    if (status == MR_EINVAL)
        return MR_EFAILED; /* a target that is not empty is no mistake of usage */
    if (status == MR_OK)
        printf("Copied %" PRId64 " message%s.\n", progress.copied, progress.copied == 1 ? "" : "s");
    return status;
}
