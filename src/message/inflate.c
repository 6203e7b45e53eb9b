#include "message/inflate.h"

#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum {
    INFLATE_STEP = 16 * 1024
};

struct mr_inflater {
    z_stream stream;
};

mr_status mr_inflate_some(struct mr_inflater *inflater, struct mr_text *rest, size_t most,
                          struct mr_buffer *to, bool *ended)
{
    z_stream *stream = &inflater->stream;
    stream->next_in = (const Bytef *)rest->data;
    stream->avail_in = (uInt)(rest->size < most ? rest->size : most);
    stream->next_out = (Bytef *)mr_buffer_reserve(to, most);
    stream->avail_out = (uInt)most;
    int result = stream->next_out ? inflate(stream, Z_NO_FLUSH) : Z_MEM_ERROR;
    if (result == Z_MEM_ERROR)
        return mr_out_of_memory();
    if (result != Z_OK && result != Z_STREAM_END)
        return mr_compressed_body_is_damaged();
    *rest = mr_text_after(*rest, (size_t)((const char *)stream->next_in - rest->data));
    to->size += most - stream->avail_out;
    *ended = result == Z_STREAM_END;
    return MR_OK;
}

mr_status mr_inflate_past(struct mr_text compressed, size_t enough, struct mr_buffer *to)
{
    struct mr_inflater inflater = {0};
    mr_status status = inflateInit(&inflater.stream) == Z_OK ? MR_OK : mr_out_of_memory();
    bool ended = false;
    for (to->size = 0; status == MR_OK && !ended && to->size <= enough;)
        status = mr_inflate_some(&inflater, &compressed, INFLATE_STEP, to, &ended);
    inflateEnd(&inflater.stream);
    return status;
}

struct mr_inflater *mr_inflater_create(void)
{
    struct mr_inflater *inflater = calloc(1, sizeof *inflater);
    if (inflater && inflateInit(&inflater->stream) == Z_OK)
        return inflater;
    free(inflater);
    return NULL;
}

void mr_inflater_free(struct mr_inflater *inflater)
{
    if (inflater)
        inflateEnd(&inflater->stream);
    free(inflater);
}
