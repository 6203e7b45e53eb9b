/* Turns ActiveMQ's XML into a settings file. */
#ifndef MR_CMD_ACTIVEMQ_H
#define MR_CMD_ACTIVEMQ_H

#include <millrace/status.h>

#include "base/buffer.h"

/*
 * Appends YAML that loads. What it does not carry over is a comment there, and a line of `notes`.
 * It opens no file but the one named. On failure the buffers are only good for freeing.
 */
mr_status mr_activemq_convert(const char *path, struct mr_buffer *yaml, struct mr_buffer *notes);

#endif
