/* The subcommands that need no running broker: `passwd` and `store`. */
#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "broker/auth/password.h"
#include "cmd/cli/cli.h"
#include "cmd/cli/print.h"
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
    int64_t findings, lost;
    bool uncounted; /* more than `lost` may be */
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

static void clear_progress(const struct progress *progress)
{
    if (progress->redraws)
        fputs("\033[K", stderr);
}

static void show_finding(const char *finding, int64_t messages, void *context)
{
    struct progress *progress = context;
    progress->findings++;
    if (messages == MR_UNCOUNTED)
        progress->uncounted = true;
    else
        progress->lost += messages;
    clear_progress(progress);
    mr_cli_print_text(stdout, mr_text_of(finding));
    putchar('\n');
}

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

mr_status mr_cli_store(const struct mr_invocation *call)
{
    const char *action = call->operands[0], *from = call->operands[1], *to = call->operands[2];
    bool checks = strcmp(action, "check") == 0, copies = strcmp(action, "copy") == 0;
    if (checks ? to != NULL : !to || (!copies && strcmp(action, "salvage") != 0))
        return mr_fail(
            MR_EINVAL,
            "usage: millrace store check FOLDER, store copy FROM TO or store salvage FROM TO");

    struct progress progress = {.redraws = isatty(STDERR_FILENO)};
    struct mr_inspector inspector = {show_finding, &progress};
    mr_status status =
        copies ? mr_store_copy(from, to, call->broker_name, show_progress, &progress)
               : mr_store_salvage(from, to, call->broker_name, show_progress, &inspector);
    clear_progress(&progress);
    if (status == MR_EBUSY)
        return mr_fail(status, "%s; stop that broker first", mr_last_error());
    if (status == MR_EINVAL)
        return MR_EFAILED; /* a target that is not empty is no mistake of usage */
    if (status != MR_OK)
        return status;

    const char *done = checks ? "Found" : copies ? "Copied" : "Saved";
    printf("%s %" PRId64 " %smessage%s", done, progress.copied, copies ? "" : "sound ",
           plural(progress.copied));
    if (progress.lost)
        printf("; %" PRId64 " more %s lost", progress.lost, progress.lost == 1 ? "is" : "are");
    if (progress.uncounted)
        printf("; an unknown number of others may be lost");
    puts(".");
    fflush(stdout);
    if (!checks && !progress.copied && (progress.lost || progress.uncounted))
        return mr_fail(MR_ESTORE, "no message could be saved");
    if (!checks || !progress.findings)
        return MR_OK;
    return mr_fail(MR_ESTORE, "the store is damaged; `millrace store salvage` saves what is sound");
}
