/* The calling thread's latest error sentence, and the names of the statuses. */
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MR_ERROR_SIZE];

void mr_set_error(const char *format, ...)
{
    char sentence[MR_ERROR_SIZE] = ""; /* apart, since an argument may be last_error itself */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    memcpy(last_error, sentence, sizeof sentence);
}

void mr_error_set(struct mr_error *error, mr_status status, const char *reason)
{
    error->status = status;
    (void)snprintf(error->reason, sizeof error->reason, "%s", reason ? reason : "");
}

const char *mr_last_error(void)
{
    return last_error;
}

const char *mr_status_name(mr_status status)
{
#define NAME(status) [status] = #status
    static const char *const names[] = {
        NAME(MR_OK),        NAME(MR_EFAILED),     NAME(MR_EINVAL),      NAME(MR_ENOMEM),
        NAME(MR_ECLOSED),   NAME(MR_ETIMEDOUT),   NAME(MR_EFULL),       NAME(MR_ELIMIT),
        NAME(MR_ENOTFOUND), NAME(MR_EBUSY),       NAME(MR_EDENIED),     NAME(MR_EIO),
        NAME(MR_ESTORE),    NAME(MR_EPROTOCOL),   NAME(MR_ESELECTOR),   NAME(MR_EUNSUPPORTED),
        NAME(MR_EDEADLOCK), NAME(MR_ESTALE),      NAME(MR_EROLLEDBACK), NAME(MR_EUNKNOWN),
        NAME(MR_EWOKEN),    NAME(MR_ENOCONSUMER),
    };
#undef NAME
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}
