/* A failed addition is recorded in the buffer, so a whole chain needs one check. */
#include "net/chain.h"

void mr_chain_attach(struct mr_chain *chain, struct mr_chain_piece piece)
{
    piece.offset = chain->bytes.size;
    if (!mr_buffer_append(&chain->inserts, &piece, sizeof piece))
        return;
    mr_payload_retain(piece.payload);
    chain->attached += piece.size;
}

static bool frame_is_empty(const struct mr_chain *chain)
{
    size_t count = mr_buffer_count(&chain->inserts, struct mr_chain_piece);
    if (count == 0)
        return chain->bytes.size == 0;
    const struct mr_chain_piece *last =
        &mr_buffer_items(&chain->inserts, struct mr_chain_piece)[count - 1];
    return !last->payload && last->offset == chain->bytes.size;
}

void mr_chain_end_frame(struct mr_chain *chain)
{
    struct mr_chain_piece end = {.offset = chain->bytes.size};
    if (!frame_is_empty(chain))
        mr_buffer_append(&chain->inserts, &end, sizeof end);
}

void mr_chain_clear(struct mr_chain *chain)
{
    for (size_t i = 0; i < mr_buffer_count(&chain->inserts, struct mr_chain_piece); i++)
        mr_payload_release(mr_buffer_items(&chain->inserts, struct mr_chain_piece)[i].payload);
    chain->bytes.size = chain->inserts.size = chain->attached = 0;
}

void mr_chain_free(struct mr_chain *chain)
{
    mr_chain_clear(chain);
    mr_buffer_free(&chain->bytes);
    mr_buffer_free(&chain->inserts);
}

bool mr_chain_next(const struct mr_chain *chain, struct mr_chain_cursor *cursor,
                   struct mr_chain_piece *piece)
{
    const struct mr_chain_piece *insert = NULL;
    if (cursor->insert < mr_buffer_count(&chain->inserts, struct mr_chain_piece))
        insert = &mr_buffer_items(&chain->inserts, struct mr_chain_piece)[cursor->insert];

    size_t end = insert ? insert->offset : chain->bytes.size;
    if (cursor->offset < end) {
        struct mr_text copied = {chain->bytes.data + cursor->offset, end - cursor->offset};
        *piece =
            (struct mr_chain_piece){.offset = cursor->offset, .bytes = copied, .size = copied.size};
        cursor->offset = end;
        return true;
    }
    if (!insert)
        return false;
    *piece = *insert;
    cursor->insert++;
    return true;
}
