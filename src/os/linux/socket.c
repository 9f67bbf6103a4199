#include "os/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *os_listen(const char *host, int port, struct os_listener *listener) {
    char address[NI_MAXHOST], service[NI_MAXSERV];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found,
        wanted = {.ai_family = strchr(host, ':') ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(host, service, &wanted, &found);
    *listener = (struct os_listener){.socket = -1, .host_is_known = !status};
    if (status)
        return gai_strerror(status);
    const char *fault = NULL;
    int own = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    if (own < 0 || setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
        bind(own, found->ai_addr, found->ai_addrlen) || listen(own, SOMAXCONN) ||
        getsockname(own, found->ai_addr, &found->ai_addrlen) ||
        getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, service,
                    sizeof service, NI_NUMERICHOST | NI_NUMERICSERV)) {
        fault = strerror(errno);
        if (own >= 0)
            close(own);
    } else {
        listener->socket = own;
        listener->port = (int)strtol(service, NULL, 10);
        listener->is_local = strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
    }
    freeaddrinfo(found);
    return fault;
}

bool os_peer_has_hung_up(int socket) {
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}

bool os_is_ipv4_address(const char *text) {
    struct in_addr address;
    return inet_pton(AF_INET, text, &address) == 1;
}

static bool map_ipv4(const void *ipv4, struct os_address *address) {
    *address = (struct os_address){.bytes = {[10] = 0xff, [11] = 0xff}};
    memcpy(address->bytes + 12, ipv4, sizeof(struct in_addr));
    return true;
}

bool os_parse_address(const char *text, struct os_address *address) {
    struct in_addr ipv4;
    return inet_pton(AF_INET, text, &ipv4) == 1 ? map_ipv4(&ipv4, address)
                                                : inet_pton(AF_INET6, text, address->bytes) == 1;
}

bool os_address_of(const void *socket_address, struct os_address *address) {
    const char *bytes = socket_address;
    sa_family_t family = ((const struct sockaddr *)socket_address)->sa_family;
    if (family == AF_INET)
        return map_ipv4(bytes + offsetof(struct sockaddr_in, sin_addr), address);
    if (family == AF_INET6)
        memcpy(address->bytes, bytes + offsetof(struct sockaddr_in6, sin6_addr),
               sizeof address->bytes);
    return family == AF_INET6;
}

int os_open_socket(int family, int type, int protocol) {
    return socket(family, type | SOCK_CLOEXEC, protocol);
}
