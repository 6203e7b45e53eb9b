/* Millrace: an embeddable message broker and its client. This is the one header to include. */
#ifndef MILLRACE_H
#define MILLRACE_H

#include <millrace/broker.h>
#include <millrace/client.h>
#include <millrace/executor.h>
#include <millrace/message.h>
#include <millrace/operate.h>
#include <millrace/retry.h>
#include <millrace/settings.h>
#include <millrace/status.h>

#endif
