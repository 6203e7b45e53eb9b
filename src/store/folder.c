/*
 * The lock is a flock on the folder itself. SQLite's own lock is dropped when any code in the
 * process closes the database file, and a lock file could be deleted from under its holder.
 */
#include "store/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.h"

#define HOLDER_FILE "holder"

enum {
    RESERVE_BYTES = 16 << 20,
    SMALL_DISK_RESERVE_SHARE = 8
};

static mr_status fail(const char *action, const char *path)
{
    int cause = errno;
    return mr_fail(cause == ENOENT ? MR_ENOTFOUND : MR_ESTORE, "cannot %s the data folder %s: %s",
                   action, path, strerror(cause));
}

/* Syncs the parent too: a store that a power cut leaves without a name is lost. */
static bool make_folder(const char *path)
{
    if (mkdir(path, 0700) != 0)
        return errno == EEXIST;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return false;
    int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    close(folder);
    if (parent < 0)
        return false;
    bool synced = fsync(parent) == 0;
    close(parent);
    return synced;
}

static mr_status make_folders(const char *path)
{
    char *prefix = strdup(path);
    if (!prefix)
        return mr_out_of_memory();
    bool made = true;
    for (char *slash = prefix; made && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        made = make_folder(prefix);
        *slash = '/';
    }
    mr_status status = made && make_folder(path) ? MR_OK : fail("make", path);
    free(prefix);
    return status;
}

mr_status mr_folder_try(const char *path)
{
    char *copy = strdup(path), *nearest = copy;
    if (!copy)
        return mr_out_of_memory();
    struct stat facts;
    int missing;
    while ((missing = stat(nearest, &facts)) && errno == ENOENT && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    if (!missing && !S_ISDIR(facts.st_mode))
        errno = ENOTDIR;
    bool usable = !missing && S_ISDIR(facts.st_mode) &&
                  faccessat(AT_FDCWD, nearest, R_OK | W_OK | X_OK, AT_EACCESS) == 0;
    mr_status status = usable ? MR_OK : fail("use", path);
    free(copy);
    return status;
}

static mr_status refuse_as_held(const struct mr_folder *folder)
{
    char holder[256] = "";
    int file = openat(folder->descriptor, HOLDER_FILE, O_RDONLY | O_CLOEXEC);
    bool known = file >= 0 && read(file, holder, sizeof holder - 1) > 0;
    if (file >= 0)
        close(file);
    holder[strcspn(holder, "\n")] = '\0';
    return mr_fail(MR_EBUSY, "the data folder %s is in use by %s", folder->path,
                   known ? holder : "another broker");
}

mr_status mr_folder_open(const char *path, bool create, struct mr_folder *out)
{
    mr_status status = create ? make_folders(path) : MR_OK;
    if (status != MR_OK)
        return status;
    struct mr_folder folder = {.path = realpath(path, NULL)};
    if (!folder.path)
        return fail("open", path);

    folder.descriptor = open(folder.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder.descriptor < 0)
        status = fail("open", path);
    else if (flock(folder.descriptor, LOCK_EX | LOCK_NB) != 0)
        status = errno == EWOULDBLOCK ? refuse_as_held(&folder) : fail("lock", path);

    if (status == MR_OK)
        *out = folder;
    else
        mr_folder_close(&folder);
    return status;
}

void mr_folder_close(struct mr_folder *folder)
{
    if (folder->path && folder->descriptor >= 0) {
        flock(folder->descriptor, LOCK_UN); /* a forked child's copy would keep the lock */
        close(folder->descriptor);
    }
    free(folder->path);
    folder->path = NULL;
}

int mr_folder_open_file(const struct mr_folder *folder, const char *name)
{
    return openat(folder->descriptor, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

static int create_file(const struct mr_folder *folder, const char *name)
{
    return openat(folder->descriptor, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

mr_status mr_folder_make_file(const struct mr_folder *folder, const char *name)
{
    int file = create_file(folder, name);
    return file >= 0 && close(file) == 0 ? MR_OK : fail("write to", folder->path);
}

void mr_folder_sign(const struct mr_folder *folder, const char *broker_name)
{
    int file = create_file(folder, HOLDER_FILE);
    if (file < 0)
        return;
    dprintf(file, "the broker '%s' (process %ld)\n", broker_name, (long)getpid());
    close(file);
}

int64_t mr_folder_file_size(const struct mr_folder *folder, const char *name)
{
    struct stat facts;
    if (fstatat(folder->descriptor, name, &facts, 0) == 0)
        return facts.st_size;
    return errno == ENOENT ? -1 : 0;
}

bool mr_folder_has_room(const struct mr_folder *folder, int64_t bytes)
{
    struct statvfs disk;
    if (fstatvfs(folder->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return true; /* the write will tell */
    uint64_t share = (uint64_t)disk.f_blocks * disk.f_frsize / SMALL_DISK_RESERVE_SHARE;
    uint64_t reserve = share < RESERVE_BYTES ? share : RESERVE_BYTES;
    return (uint64_t)disk.f_bavail * disk.f_frsize >= (uint64_t)bytes + reserve;
}

mr_status mr_folder_rename(const struct mr_folder *folder, const char *from, const char *to)
{
    if (renameat(folder->descriptor, from, folder->descriptor, to) != 0 ||
        fsync(folder->descriptor) != 0)
        return fail("write to", folder->path);
    return MR_OK;
}
