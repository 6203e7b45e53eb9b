/*
 * A SQLite VFS over the default one, which gathers writes to the log. SQLite makes two calls for
 * each page there, and they took a quarter of the store's thread. Each commit ends with a sync,
 * which writes what is gathered first. So a write that fails is reported late, but before its
 * transaction can commit.
 */
#include <pthread.h>

#include "store/sqlite.h"

#define VFS_NAME "millrace"

enum {
    MOST_GATHERED = 120 << 10 /* the default VFS takes less than 128 KiB in one write */
};

/* Used by one thread at a time, like its connection. */
struct log_file {
    sqlite3_file base;
    sqlite3_int64 offset; /* of `bytes` in the file */
    int size;
    char *bytes;
    _Alignas(sqlite3_int64) sqlite3_file inner[]; /* of the size that its VFS asks for */
};

/* Written once, before `vfs` is registered. */
static sqlite3_vfs vfs, *inner_vfs;

static sqlite3_file *inner_of(sqlite3_file *base)
{
    return mr_container_of(base, struct log_file, base)->inner;
}

static int flush(sqlite3_file *base)
{
    struct log_file *file = mr_container_of(base, struct log_file, base);
    int size = file->size;
    file->size = 0;
    return size ? file->inner->pMethods->xWrite(file->inner, file->bytes, size, file->offset)
                : SQLITE_OK;
}

static int log_write(sqlite3_file *base, const void *bytes, int size, sqlite3_int64 offset)
{
    struct log_file *file = mr_container_of(base, struct log_file, base);
    if (offset != file->offset + file->size || size > MOST_GATHERED - file->size) {
        int code = flush(base);
        if (code != SQLITE_OK)
            return code;
        file->offset = offset;
    }
    memcpy(file->bytes + file->size, bytes, (size_t)size); /* a page has at most 64 KiB */
    file->size += size;
    return SQLITE_OK;
}

static int log_read(sqlite3_file *base, void *bytes, int size, sqlite3_int64 offset)
{
    int code = flush(base);
    return code ? code : inner_of(base)->pMethods->xRead(inner_of(base), bytes, size, offset);
}

static int log_truncate(sqlite3_file *base, sqlite3_int64 size)
{
    int code = flush(base);
    return code ? code : inner_of(base)->pMethods->xTruncate(inner_of(base), size);
}

static int log_sync(sqlite3_file *base, int flags)
{
    int code = flush(base);
    return code ? code : inner_of(base)->pMethods->xSync(inner_of(base), flags);
}

static int log_size(sqlite3_file *base, sqlite3_int64 *size)
{
    int code = flush(base);
    return code ? code : inner_of(base)->pMethods->xFileSize(inner_of(base), size);
}

static int log_control(sqlite3_file *base, int operation, void *argument)
{
    return inner_of(base)->pMethods->xFileControl(inner_of(base), operation, argument);
}

static int log_sector_size(sqlite3_file *base)
{
    return inner_of(base)->pMethods->xSectorSize(inner_of(base));
}

static int log_traits(sqlite3_file *base)
{
    return inner_of(base)->pMethods->xDeviceCharacteristics(inner_of(base));
}

/* What is still gathered was never synced, so it belongs to no commit. */
static int log_close(sqlite3_file *base)
{
    sqlite3_free(mr_container_of(base, struct log_file, base)->bytes);
    return inner_of(base)->pMethods->xClose(inner_of(base));
}

/* SQLite locks and maps only the database file. */
static const sqlite3_io_methods log_methods = {
    .iVersion = 1,
    .xClose = log_close,
    .xRead = log_read,
    .xWrite = log_write,
    .xTruncate = log_truncate,
    .xSync = log_sync,
    .xFileSize = log_size,
    .xFileControl = log_control,
    .xSectorSize = log_sector_size,
    .xDeviceCharacteristics = log_traits,
};

static int open_file(sqlite3_vfs *self, const char *name, sqlite3_file *base, int flags,
                     int *granted)
{
    (void)self;
    if (!(flags & SQLITE_OPEN_WAL))
        return inner_vfs->xOpen(inner_vfs, name, base, flags, granted);
    struct log_file *file = mr_container_of(base, struct log_file, base);
    *file = (struct log_file){.bytes = sqlite3_malloc(MOST_GATHERED)};
    if (!file->bytes)
        return SQLITE_NOMEM;
    int code = inner_vfs->xOpen(inner_vfs, name, file->inner, flags, granted);
    /* SQLite closes any file that has methods, even after a failure. */
    if (file->inner->pMethods)
        base->pMethods = &log_methods;
    else
        sqlite3_free(file->bytes);
    return code;
}

const char *mr_sqlite_gathering_vfs(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!sqlite3_vfs_find(VFS_NAME) && (inner_vfs = sqlite3_vfs_find(NULL))) {
        vfs = *inner_vfs;
        vfs.zName = VFS_NAME;
        vfs.szOsFile += (int)sizeof(struct log_file);
        vfs.xOpen = open_file;
        sqlite3_vfs_register(&vfs, false);
    }
    pthread_mutex_unlock(&lock);
    return VFS_NAME;
}
