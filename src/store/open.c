/* Chooses the kind of store by the form of its location. */
#include "store/open.h"

#include "base/error.h"

bool mr_store_is_shared(const char *location)
{
    struct mr_text text = mr_text_of(location);
    return mr_text_starts(text, MR_TEXT("postgresql://")) ||
           mr_text_starts(text, MR_TEXT("postgres://"));
}

mr_status mr_store_open_at(const struct mr_store_place *place, struct mr_store **out)
{
    if (mr_store_is_shared(place->location)) {
#ifdef HAVE_LIBPQ
        return mr_postgres_open(place, out);
#else
        return mr_fail(MR_EUNSUPPORTED, "this build of Millrace has no PostgreSQL store");
#endif
    }
    /* A misspelt scheme must not become a folder with a password in its name. */
    if (!*place->location || strstr(place->location, "://"))
        return mr_fail(MR_EINVAL, "a store is a folder or a postgresql:// URI");
    return mr_sqlite_open(place, out);
}

mr_status mr_store_open(const char *location, const char *broker_name, struct mr_store **out)
{
    struct mr_store_place place = {location, broker_name, .create = true};
    return mr_store_open_at(&place, out);
}
