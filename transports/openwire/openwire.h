/* The broker's side of OpenWire, for `tcp` and `ssl` listeners. */
#ifndef MR_OPENWIRE_OPENWIRE_H
#define MR_OPENWIRE_OPENWIRE_H

#include "net/stream.h"

/* The listener's service is the struct mr_core. */
extern const struct mr_protocol mr_openwire_server;

#endif
