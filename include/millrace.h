/* Millrace: an embeddable message broker and its client. This is the one header to include. */
#ifndef MILLRACE_H
#define MILLRACE_H

#include <millrace/status.h>

#endif
