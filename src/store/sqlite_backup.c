/*
 * A backup copies a few pages at each step, and commits go on between the steps. SQLite writes each
 * commit's pages to the copy as well, if they were copied already, so the copy ends up consistent.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "base/error.h"
#include "store/sqlite.h"

enum {
    STEP_PAGES = 512
};

struct job {
    struct mr_list node;
    struct mr_folder folder;
    sqlite3 *target;
    sqlite3_backup *copy;
    int64_t pages; /* of the store, at the last step */
};

static void end_job(struct mr_sqlite *self, struct job *job)
{
    mr_sqlite_check(self, sqlite3_backup_finish(job->copy));
    mr_sqlite_end_file(self, &job->folder, MR_BACKUP_FILE, job->target);
    mr_folder_close(&job->folder);
    mr_list_remove(&job->node);
    free(job);
}

static mr_status open_empty_folder(const char *path, struct mr_folder *folder)
{
    mr_status status = mr_folder_open(path, true, folder);
    if (status != MR_OK ||
        (mr_folder_file_size(folder, MR_STORE_FILE) < 0 &&
         mr_folder_file_size(folder, MR_LOG_FILE) < 0 && mr_note_read(folder) <= 0))
        return status;
    mr_folder_close(folder);
    return mr_fail(MR_EINVAL, "cannot back up to %s: that folder holds a store already", path);
}

static void start_copy(struct mr_sqlite *self, struct job *job, struct mr_backup *backup)
{
    job->pages = self->pages;
    job->target = mr_sqlite_start_file(self, &job->folder, MR_BACKUP_FILE);
    if (self->status != MR_OK)
        return;
    backup->file = openat(job->folder.descriptor, MR_BACKUP_FILE, O_WRONLY | O_CLOEXEC);
    if (backup->file < 0) {
        self->status = mr_fail(MR_ESTORE, "%s", strerror(errno));
        return;
    }
    job->copy = sqlite3_backup_init(job->target, "main", self->database, "main");
    if (!job->copy)
        mr_sqlite_check(self, SQLITE_NOMEM); /* it cannot fail otherwise on a new file */
}

/* A step also covers what the store has grown by, so that senders cannot outrun the copy. */
static bool copy_pages(struct mr_sqlite *self, struct job *job)
{
    int64_t pages = STEP_PAGES + (self->pages > job->pages ? self->pages - job->pages : 0);
    job->pages = self->pages;
    int code = sqlite3_backup_step(job->copy, pages < INT_MAX ? (int)pages : INT_MAX);
    return mr_sqlite_check(self, code) && code == SQLITE_DONE;
}

mr_status mr_sqlite_backup(struct mr_store *store, struct mr_backup *backup)
{
    struct mr_sqlite *self = mr_container_of(store, struct mr_sqlite, store);
    struct job *job = backup->job;
    if (!job) {
        job = calloc(1, sizeof *job);
        mr_status opened =
            job ? open_empty_folder(backup->folder, &job->folder) : mr_out_of_memory();
        if (!job || opened != MR_OK) {
            free(job);
            return opened;
        }
        backup->job = job;
        mr_list_append(&self->backups, &job->node);
        start_copy(self, job, backup);
    }
    if (backup->cancelled)
        self->status = mr_fail(MR_ECLOSED, "the backup is cancelled");
    backup->done = self->status == MR_OK && copy_pages(self, job);
    if (self->status == MR_OK) {
        backup->pages = sqlite3_backup_pagecount(job->copy);
        backup->copied_pages = backup->pages - sqlite3_backup_remaining(job->copy);
    }
    if (backup->done || self->status != MR_OK) {
        end_job(self, job);
        backup->job = NULL;
    }

    mr_status status = mr_sqlite_outcome(self);
    if (status == MR_EFULL)
        return mr_fail(status, "cannot back up to %s: its disk is full", backup->folder);
    return status == MR_OK
               ? MR_OK
               : mr_fail(status, "cannot back up to %s: %s", backup->folder, mr_last_error());
}

void mr_sqlite_abandon_backups(struct mr_sqlite *self)
{
    mr_list_each (job, &self->backups, struct job, node) {
        self->status = MR_ECLOSED;
        end_job(self, job);
    }
}
