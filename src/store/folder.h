/* A data folder, held against other brokers for as long as it is open. */
#ifndef MR_STORE_FOLDER_H
#define MR_STORE_FOLDER_H

#include <millrace/status.h>
#include <stdbool.h>
#include <stdint.h>

struct mr_folder {
    char *path; /* absolute; NULL when closed */
    int descriptor;
};

/* Fails with MR_EBUSY, naming the holder, if it is open elsewhere. Changes nothing inside it. */
mr_status mr_folder_open(const char *path, bool create, struct mr_folder *out);
void mr_folder_close(struct mr_folder *folder);

/* Fails if this process could not make the folder, or write to it. Changes nothing. */
mr_status mr_folder_try(const char *path);

/* Leaves the name for the error that another broker gets. It may fail unseen, as on a full disk. */
void mr_folder_sign(const struct mr_folder *folder, const char *broker_name);

/* -1 if there is no such file. */
int64_t mr_folder_file_size(const struct mr_folder *folder, const char *name);

/* Whether the disk could take that many more bytes and still have a small reserve. */
bool mr_folder_has_room(const struct mr_folder *folder, int64_t bytes);

/* Opens a file for writing, and makes it if need be. Returns the descriptor, or -1. */
int mr_folder_open_file(const struct mr_folder *folder, const char *name);

/* Makes an empty file that only this user can read, in place of any that has the name. */
mr_status mr_folder_make_file(const struct mr_folder *folder, const char *name);

/* Returns once the new name would survive a power cut. */
mr_status mr_folder_rename(const struct mr_folder *folder, const char *from, const char *to);

#endif
