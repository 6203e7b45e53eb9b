/* Chooses the kind of store by the form of its location. */
#include "store/open.h"

#include "base/error.h"
#include "settings/table.h"
#include "store/folder.h"
#include "store/stage.h"

bool mr_store_is_shared(const char *location)
{
    struct mr_text text = mr_text_of(location);
    return mr_text_starts(text, MR_TEXT("postgresql://")) ||
           mr_text_starts(text, MR_TEXT("postgres://"));
}

/* What was meant as something else must not become a folder, perhaps named after a password. */
static mr_status check_folder_name(const char *location)
{
    char first_sign = location[strcspn(location, "/:=\\")];
    if (!*location || strstr(location, "://") || strchr("~$%", *location) ||
        (first_sign && first_sign != '/') ||
        mr_setting_place_in("true,false,yes,no,on,off,null,memory", location) >= 0)
        return mr_fail(MR_EINVAL, "a store is a folder or a postgresql:// URI, and data may be "
                                  "none; if a folder of this very name is meant, start it with ./");
    return MR_OK;
}

#ifndef HAVE_LIBPQ
mr_status mr_postgres_try(const char *uri)
{
    (void)uri;
    return mr_fail(MR_EUNSUPPORTED, "this build of Millrace has no PostgreSQL store");
}

mr_status mr_postgres_open(const struct mr_store_place *place, struct mr_store **out)
{
    (void)out;
    return mr_postgres_try(place->location);
}
#endif

mr_status mr_store_try(const char *location)
{
    if (mr_store_is_shared(location))
        return mr_postgres_try(location);
    mr_status status = check_folder_name(location);
    return status == MR_OK ? mr_folder_try(location) : status;
}

mr_status mr_store_open_at(const struct mr_store_place *place, struct mr_store **out)
{
    if (mr_store_is_shared(place->location))
        return mr_postgres_open(place, out);
    mr_status status = check_folder_name(place->location);
    return status == MR_OK ? mr_sqlite_open(place, out) : status;
}

static mr_status refuse_unfinished(const struct mr_stored_queue *queue, void *context)
{
    (void)context;
    return mr_stored_queue_is_unfinished(queue)
               ? mr_fail(MR_ESTORE, "the store is incomplete: a copy or salvage into it did not "
                                    "finish; run that command again")
               : MR_OK;
}

mr_status mr_store_open(const char *location, const char *broker_name, struct mr_store **out)
{
    struct mr_store_place place = {location, broker_name, .create = true};
    struct mr_store *store = NULL;
    mr_status status = mr_store_open_at(&place, &store);
    if (status != MR_OK)
        return status;
    int64_t high_water;
    status = store->ops->list(store, refuse_unfinished, NULL, &high_water);
    if (status == MR_OK)
        status = mr_stages_resolve(store);
    if (status != MR_OK) {
        struct mr_error error;
        mr_error_save(&error, status == MR_EUNKNOWN ? MR_EIO : status);
        store->ops->close(store);
        return mr_error_restore(&error);
    }
    *out = store;
    return MR_OK;
}
