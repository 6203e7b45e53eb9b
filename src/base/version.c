/* The version of the library that is running, which may be newer than a program's headers. */
#include <millrace/status.h>

const char *mr_version(void)
{
    return PACKAGE_VERSION;
}
