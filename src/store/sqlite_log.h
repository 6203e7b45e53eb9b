/*
 * SQLite drops all that follows the first bad frame of its log, and says nothing. That is right for
 * the torn tail of a power cut, and a loss otherwise. Two things tell them apart, and neither costs
 * a sync: the log itself, and a note of the last commit that is written once the commit is synced.
 */
#ifndef MR_STORE_SQLITE_LOG_H
#define MR_STORE_SQLITE_LOG_H

#include <stddef.h>

#include "store/folder.h"

#define MR_STORE_FILE "millrace.db"
#define MR_LOG_FILE   MR_STORE_FILE "-wal"
#define MR_NOTE_FILE  "last-commit"

/* Frames count from 1. Frame 0 is the log's header. */
struct mr_log_survey {
    int64_t broken_frame;     /* the first that SQLite would not take, or the one after the last */
    int64_t lost_commits;     /* confirmed ones from there on; 0 if that is only the log's end */
    int64_t last_frame;       /* of the last commit that may have been confirmed */
    int64_t last_sound_frame; /* of the last commit that SQLite would take */
};

/* Only reads. A log that is not there is a sound one. */
mr_status mr_log_survey(const struct mr_folder *folder, struct mr_log_survey *out);

/* Says where a log with lost commits is bad, and what that cuts off. */
void mr_log_describe(const struct mr_log_survey *log, char *text, size_t size);

/* Writes the database to `file` as the log's frames up to `last_frame` leave it, sound or not. */
mr_status mr_log_replay(const struct mr_folder *folder, int64_t last_frame, int file);

/* The note lags after a power cut, but is never ahead. 0 if there is none that can be read. */
int64_t mr_note_read(const struct mr_folder *folder);
bool mr_note_write(int file, int64_t commit);

#endif
