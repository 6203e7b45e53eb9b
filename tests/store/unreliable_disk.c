/*
 * A SQLite VFS that becomes the default in any program that it is linked into, and is switched by
 * files in the folder that MILLRACE_TEST_FAULTS names:
 *
 *   volatile  Writes to files opened from then on stay in this process until they are synced, but
 *             for a few that arrive early, whole or torn. So killing the process is a power cut.
 *   full      Writes fail as on a full disk.
 *   cramped   The disk says that it has one block left, but writes still work.
 *   failing   Syncs fail with an I/O error.
 *
 * If MILLRACE_TEST_LAST_STEP is a number, the process is killed after that many writes and syncs.
 */
#include <limits.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    SECTOR = 512,
    BLOCK = 4096
};

struct cached_write {
    struct cached_write *next;
    sqlite3_int64 offset;
    int size;
    char bytes[];
};

struct file {
    sqlite3_file base;
    sqlite3_file *real; /* follows this struct */
    bool is_volatile;
    unsigned seed;
    struct cached_write *oldest, **end;
};

static sqlite3_vfs *real_vfs;

static bool fault_is_on(const char *name)
{
    const char *folder = getenv("MILLRACE_TEST_FAULTS");
    char path[PATH_MAX];
    return folder && snprintf(path, sizeof path, "%s/%s", folder, name) > 0 &&
           access(path, F_OK) == 0;
}

static void take_step(void)
{
    static _Atomic long taken;
    const char *last = getenv("MILLRACE_TEST_LAST_STEP");
    if (last && taken++ == strtol(last, NULL, 10))
        raise(SIGKILL);
}

/* Takes the place of the C library's. */
int fstatvfs(int fildes, struct statvfs *buf)
{
    struct statfs disk;
    if (fstatfs(fildes, &disk) != 0)
        return -1;
    *buf = (struct statvfs){.f_frsize = (unsigned long)disk.f_frsize,
                            .f_blocks = disk.f_blocks,
                            .f_bavail = fault_is_on("cramped") ? 1 : disk.f_bavail};
    return 0;
}

static sqlite3_file *real_of(sqlite3_file *base)
{
    return ((struct file *)base)->real;
}

static int write_cache_out(sqlite3_file *base)
{
    struct file *file = (struct file *)base;
    int code = SQLITE_OK;
    while (file->oldest) {
        struct cached_write *write = file->oldest;
        file->oldest = write->next;
        if (code == SQLITE_OK)
            code =
                file->real->pMethods->xWrite(file->real, write->bytes, write->size, write->offset);
        free(write);
    }
    file->end = &file->oldest;
    return code;
}

static int write_block(sqlite3_file *base, const void *bytes, int size, sqlite3_int64 offset)
{
    struct file *file = (struct file *)base;
    take_step();
    if (fault_is_on("full"))
        return SQLITE_FULL;
    if (!file->is_volatile)
        return file->real->pMethods->xWrite(file->real, bytes, size, offset);

    struct cached_write *write = malloc(sizeof *write + (size_t)size);
    if (!write)
        return SQLITE_IOERR_NOMEM;
    *write = (struct cached_write){NULL, offset, size};
    memcpy(write->bytes, bytes, (size_t)size);
    *file->end = write;
    file->end = &write->next;

    int dice = rand_r(&file->seed) % 8;
    int early = dice == 0 || (dice == 1 && size <= SECTOR) ? size : dice == 1 ? SECTOR : 0;
    return early ? file->real->pMethods->xWrite(file->real, bytes, early, offset) : SQLITE_OK;
}

/* A power cut may fall between any two blocks of a large write. */
static int file_write(sqlite3_file *base, const void *bytes, int size, sqlite3_int64 offset)
{
    int code = SQLITE_OK, most = ((struct file *)base)->is_volatile ? BLOCK : size;
    for (int done = 0; code == SQLITE_OK && done < size; done += most)
        code = write_block(base, (const char *)bytes + done,
                           size - done < most ? size - done : most, offset + done);
    return code;
}

static int file_size(sqlite3_file *base, sqlite3_int64 *size)
{
    struct file *file = (struct file *)base;
    int code = file->real->pMethods->xFileSize(file->real, size);
    for (const struct cached_write *write = file->oldest; write; write = write->next)
        if (*size < write->offset + write->size)
            *size = write->offset + write->size;
    return code;
}

static int file_read(sqlite3_file *base, void *bytes, int size, sqlite3_int64 offset)
{
    struct file *file = (struct file *)base;
    sqlite3_int64 end = offset + size;
    int code = file->real->pMethods->xRead(file->real, bytes, size, offset);
    for (const struct cached_write *write = file->oldest; write; write = write->next) {
        sqlite3_int64 write_end = write->offset + write->size;
        sqlite3_int64 from = write->offset > offset ? write->offset : offset;
        sqlite3_int64 to = write_end < end ? write_end : end;
        if (from < to)
            memcpy((char *)bytes + (from - offset), write->bytes + (from - write->offset),
                   (size_t)(to - from));
        if (code == SQLITE_IOERR_SHORT_READ && write_end >= end)
            code = SQLITE_OK;
    }
    return code;
}

static int file_sync(sqlite3_file *base, int flags)
{
    take_step();
    if (fault_is_on("failing"))
        return SQLITE_IOERR_FSYNC;
    /* The real sync comes first, so that the cache can be lost for as long as a sync takes. */
    int code = real_of(base)->pMethods->xSync(real_of(base), flags);
    return code == SQLITE_OK ? write_cache_out(base) : code;
}

static int file_truncate(sqlite3_file *base, sqlite3_int64 size)
{
    struct file *file = (struct file *)base;
    for (struct cached_write *write = file->oldest; write; write = write->next) {
        if (write->offset + write->size > size)
            write->size = write->offset < size ? (int)(size - write->offset) : 0;
        if (write->size == 0)
            write->offset = 0;
    }
    return file->real->pMethods->xTruncate(file->real, size);
}

static int file_close(sqlite3_file *base)
{
    write_cache_out(base);
    return real_of(base)->pMethods->xClose(real_of(base));
}

static int file_lock(sqlite3_file *base, int level)
{
    return real_of(base)->pMethods->xLock(real_of(base), level);
}

static int file_unlock(sqlite3_file *base, int level)
{
    return real_of(base)->pMethods->xUnlock(real_of(base), level);
}

static int file_is_reserved(sqlite3_file *base, int *reserved)
{
    return real_of(base)->pMethods->xCheckReservedLock(real_of(base), reserved);
}

static int file_control(sqlite3_file *base, int operation, void *argument)
{
    return real_of(base)->pMethods->xFileControl(real_of(base), operation, argument);
}

static int file_sector_size(sqlite3_file *base)
{
    return real_of(base)->pMethods->xSectorSize(real_of(base));
}

static int file_traits(sqlite3_file *base)
{
    return real_of(base)->pMethods->xDeviceCharacteristics(real_of(base));
}

/* Version 1 has no shared memory, which a database in exclusive mode does without. */
static const sqlite3_io_methods methods = {
    .iVersion = 1,
    .xClose = file_close,
    .xRead = file_read,
    .xWrite = file_write,
    .xTruncate = file_truncate,
    .xSync = file_sync,
    .xFileSize = file_size,
    .xLock = file_lock,
    .xUnlock = file_unlock,
    .xCheckReservedLock = file_is_reserved,
    .xFileControl = file_control,
    .xSectorSize = file_sector_size,
    .xDeviceCharacteristics = file_traits,
};

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *base, int flags,
                     int *granted)
{
    (void)vfs;
    struct file *file = (struct file *)base;
    *file = (struct file){.real = (sqlite3_file *)(file + 1),
                          .is_volatile = fault_is_on("volatile"),
                          .seed = (unsigned)flags,
                          .end = &file->oldest};
    int code = real_vfs->xOpen(real_vfs, name, file->real, flags, granted);
    if (code == SQLITE_OK)
        base->pMethods = &methods;
    return code;
}

__attribute__((constructor)) static void install(void)
{
    static sqlite3_vfs vfs;
    real_vfs = sqlite3_vfs_find(NULL);
    vfs = *real_vfs;
    vfs.zName = "unreliable";
    vfs.szOsFile += (int)sizeof(struct file);
    vfs.xOpen = open_file;
    sqlite3_vfs_register(&vfs, true);
}
