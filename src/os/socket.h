/* TCP sockets and addresses. */
#ifndef QUERN_OS_SOCKET_H
#define QUERN_OS_SOCKET_H

#include <stdbool.h>
#include <stdint.h>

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

/* An IPv6 address, in network order. An IPv4 address is mapped, as in ::ffff:10.0.0.1. */
struct os_address {
    uint8_t bytes[16];
};

bool os_parse_address(const char *text, struct os_address *address);
/* From a struct sockaddr. False for any family but those two. */
bool os_address_of(const void *socket_address, struct os_address *address);
/* As socket(), for a library that connects it. No other program inherits it. */
int os_open_socket(int family, int type, int protocol);

#endif
