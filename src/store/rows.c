#include "store/rows.h"

#include "base/clock.h"

enum {
    PAGE_ROWS = 256,
    PAGE_BYTES = 1 << 20
};

mr_status mr_store_keep_lease(struct mr_store *store)
{
    int64_t again_in;
    bool is_lost = store->held_until != MR_NEVER &&
                   store->ops->maintain(store, false, &again_in) == MR_EUNKNOWN;
    return is_lost ? MR_EUNKNOWN : MR_OK;
}

mr_status mr_store_each_row(struct mr_store *store, int64_t queue, int64_t rank,
                            mr_row_visitor *visit, void *context)
{
    struct mr_page_request request = {
        queue, {rank, 0}, rank + 1, PAGE_ROWS, .max_bytes = PAGE_BYTES};
    mr_status status = MR_OK;
    for (bool more = true; status == MR_OK && more;) {
        struct mr_row rows[PAGE_ROWS];
        size_t count;
        if ((status = store->ops->read(store, &request, rows, &count, &more)) != MR_OK)
            return status;
        for (size_t i = 0; i < count; i++) {
            if (status == MR_OK)
                status = visit(&rows[i], context);
            request.from = mr_stored_key_after(rows[i].key);
            mr_payload_release(rows[i].payload);
        }
        if (status == MR_OK && more)
            status = mr_store_keep_lease(store);
    }
    return status;
}
