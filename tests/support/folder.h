/* Temporary folders for a test's files. */
#ifndef TESTS_FOLDER_H
#define TESTS_FOLDER_H

/* Returns the path of a new, empty folder. */
char *folder_create(void);

/* Removes it with all that it holds, and frees the path. */
void folder_remove(char *path);

#endif
