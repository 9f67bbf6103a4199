/* TCP sockets and addresses. */
#ifndef QUERN_OS_SOCKET_H
#define QUERN_OS_SOCKET_H

#include <stdbool.h>

struct os_listener {
    int socket, port;
    bool is_local;      /* only this machine can reach it */
    bool host_is_known; /* after a failure, whether it was the port's fault */
};

/* Port 0 takes any that is free. Returns NULL, or why it failed. */
const char *os_listen(const char *host, int port, struct os_listener *listener);
/* Never waits. */
bool os_peer_has_hung_up(int socket);
bool os_is_ipv4_address(const char *text);

#endif
