/* `millrace settings from-activemq FILE`. */
#include "cmd/activemq/activemq.h"
#include "cmd/cli/cli.h"

mr_status mr_cli_settings(const struct mr_invocation *call)
{
    if (strcmp(call->operands[0], "from-activemq") != 0)
        return mr_fail(MR_EINVAL, "usage: millrace settings from-activemq FILE");
    struct mr_buffer yaml = {0}, notes = {0};
    mr_status status = mr_activemq_convert(call->operands[1], &yaml, &notes);
    if (status == MR_OK) {
        fputs(yaml.data, stdout);
        fflush(stdout); /* so that the notes come last on a terminal */
        if (notes.size)
            fputs(notes.data, stderr);
    }
    mr_buffer_free(&notes);
    mr_buffer_free(&yaml);
    return status;
}
