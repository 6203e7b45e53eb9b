/* The files of src/admin/console, which the build turns into these constants. */
#ifndef MR_ADMIN_CONSOLE_H
#define MR_ADMIN_CONSOLE_H

#include "base/text.h"

extern const struct mr_text mr_console_html, mr_console_css, mr_console_js;

#endif
