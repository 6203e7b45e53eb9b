/* A port on loopback that stays a test's own while its broker is stopped. */
#ifndef TESTS_PORT_H
#define TESTS_PORT_H

/* Returns a socket that is bound and never listens, which keeps others off until it is closed. */
int port_reserve(int *port);

#endif
