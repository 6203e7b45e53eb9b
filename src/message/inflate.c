#include "message/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/spoil.h"

enum {
    INFLATE_STEP = 16 * 1024
};

mr_status mr_inflate_past(struct mr_text compressed, size_t enough, bool spoils,
                          struct mr_buffer *to)
{
    z_stream stream = {.next_in = (const Bytef *)compressed.data,
                       .avail_in = (uInt)compressed.size};
    int result = inflateInit(&stream);
    for (to->size = 0; result == Z_OK && to->size <= enough; to->size = stream.total_out) {
        stream.next_out = (Bytef *)mr_buffer_reserve(to, INFLATE_STEP);
        stream.avail_out = INFLATE_STEP;
        result = stream.next_out ? inflate(&stream, Z_NO_FLUSH) : Z_MEM_ERROR;
        if (spoils)
            mr_spoil(&compressed.data, (const char *)stream.next_in);
    }
    inflateEnd(&stream);

    if (result == Z_MEM_ERROR)
        return mr_out_of_memory();
    return result == Z_STREAM_END || result == Z_OK ? MR_OK : mr_compressed_body_is_damaged();
}
