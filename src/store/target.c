/* Where a copy or a salvage may write. */
#include "store/copy.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/sqlite_log.h"
#include "store/store.h"

static mr_status refuse_source(void)
{
    return mr_fail(MR_EINVAL, "the target is the source; name a new one");
}

static bool is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 && (!path[size] || path[size] == '/');
}

/* Follows the path as making its folders would, since any of those may be the one inside. */
static mr_status check_outside(const char *source, const char *to)
{
    char reached[PATH_MAX] = "/", next[2 * PATH_MAX];
    if (*to != '/' && !realpath(".", reached))
        return MR_OK; /* opening the target will say why */
    struct mr_text rest = mr_text_of(to), name;
    size_t unmade = 0; /* the folders below `reached` that are not there yet */
    while (mr_text_split(&rest, '/', &name)) {
        if (!name.size || mr_text_equal(name, MR_TEXT(".")))
            continue;
        if (unmade) {
            unmade = mr_text_equal(name, MR_TEXT("..")) ? unmade - 1 : unmade + 1;
            continue;
        }
        char real[PATH_MAX];
        (void)snprintf(next, sizeof next, "%s/%.*s", reached, (int)name.size, name.data);
        unmade = !realpath(next, real);
        if (!unmade)
            memcpy(reached, real, strlen(real) + 1);
        else if (is_within(reached, source))
            break;
    }
    if (!unmade && strcmp(reached, source) == 0)
        return refuse_source();
    return is_within(reached, source)
               ? mr_fail(MR_EINVAL, "the target %s is inside the source; name a folder outside it",
                         to)
               : MR_OK;
}

/* A store's own files are judged by what they hold, since a copy may be run again. */
static bool may_be_there(const char *name)
{
    static const char *const names[] = {".",
                                        "..",
                                        "lost+found",
                                        "holder",
                                        MR_NOTE_FILE,
                                        MR_STORE_FILE,
                                        MR_LOG_FILE,
                                        MR_STORE_FILE ".new",
                                        MR_STORE_FILE ".unfinished",
                                        MR_STORE_FILE "-journal"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static mr_status check_empty(const char *to)
{
    DIR *folder = opendir(to);
    if (!folder)
        return MR_OK;
    mr_status status = MR_OK;
    for (const struct dirent *file; status == MR_OK && (file = readdir(folder));)
        if (!may_be_there(file->d_name))
            status =
                mr_fail(MR_EINVAL, "the target %s is not empty: it holds %s", to, file->d_name);
    closedir(folder);
    return status;
}

mr_status mr_check_target(const char *from, const char *to)
{
    if (strstr(to, "://"))
        return strcmp(from, to) == 0 ? refuse_source() : MR_OK;
    char source[PATH_MAX];
    mr_status status =
        !mr_store_is_shared(from) && realpath(from, source) ? check_outside(source, to) : MR_OK;
    return status == MR_OK ? check_empty(to) : status;
}
