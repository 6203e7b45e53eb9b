/* Floating-point numbers as text, with a decimal point whatever locale the application has set. */
#ifndef MR_BASE_REAL_H
#define MR_BASE_REAL_H

#include <stdbool.h>

#include "base/text.h"

enum {
    MR_REAL_SIZE = 32
};

/* Reads a finite decimal number such as "-1.5e3". False if it is none. */
bool mr_text_to_real(struct mr_text text, double *out);

/*
 * Writes few enough digits to read well, and enough to read back as the same double, or float if
 * `single`. Returns the NUL that ends them.
 */
char *mr_write_real(char to[MR_REAL_SIZE], double value, bool single);

#endif
