/*
 * Applies reloaded users and rights to connections that have logged in already. Rights are checked
 * when a subscription starts and at the first send to each destination, so a reload has to check
 * again all that those checks let through.
 */
#ifndef MR_BROKER_CONNECTION_RIGHTS_H
#define MR_BROKER_CONNECTION_RIGHTS_H

#include "broker/connection/conn.h"

/*
 * Gives the connection its user from the broker's current settings. Fails with MR_EDENIED if its
 * login no longer holds, and leaves it with no rights.
 */
mr_status mr_rights_renew_login_locked(struct mr_conn *conn);

#endif
