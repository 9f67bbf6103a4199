/* Which IP addresses the server may connect to for a client. Nothing here touches a socket. */
#ifndef QUERN_SERVER_IMAGES_NETWORK_H
#define QUERN_SERVER_IMAGES_NETWORK_H

#include "base/error.h"
#include "os/socket.h"

/* Whether it is a host on the internet, and not this machine or one of its own networks. */
bool address_is_public(struct os_address address);

/* A list such as "10.1.0.0/16, 192.168.0.7, fd00::/8". */
bool networks_check(const char *list, quern_error *error);
/* `list` may be NULL. */
bool networks_contain(const char *list, struct os_address address);

#endif
