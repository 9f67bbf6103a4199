#include "server/images/network.h"

#include "base/memory.h"

#include <stdio.h>

enum { ADDRESS_BITS = 128, IPV4_BITS = 32, IPV4_OFFSET = 12, SIX_TO_FOUR_OFFSET = 2 };

#define MAPPED_IPV4 "::ffff:0:0/96"
#define NAT64 "64:ff9b::/96"
#define SIX_TO_FOUR "2002::/16"
#define GLOBAL_IPV6 "2000::/3"

/* IANA's special-purpose blocks, with multicast, and the address at which Azure's hosts serve their
 * virtual machines. IPv6's other blocks lie outside GLOBAL_IPV6. */
static const char special[] =
    "0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 168.63.129.16, 169.254.0.0/16, "
    "172.16.0.0/12, 192.0.0.0/24, 192.0.2.0/24, 192.88.99.0/24, 192.168.0.0/16, 198.18.0.0/15, "
    "198.51.100.0/24, 203.0.113.0/24, 224.0.0.0/3, 2001::/23, 2001:db8::/32, 3fff::/20";

struct network {
    struct os_address address;
    size_t bits;
};

/* Reads the item at *list, and moves past it. */
static bool take_network(const char **list, struct network *network) {
    char text[64];
    size_t size = strcspn(*list, ", ");
    snprintf(text, sizeof text, "%.*s", (int)size, *list);
    *list += size;
    char *length = text;
    if (size >= sizeof text || !os_parse_address(cut_field(&length, '/'), &network->address))
        return false;
    size_t max = strchr(text, ':') ? ADDRESS_BITS : IPV4_BITS;
    size_t bits = length ? strtoul(length, NULL, 10) : max;
    network->bits = ADDRESS_BITS - max + bits;
    return bits <= max && (!length || (*length && !length[strspn(length, "0123456789")]));
}

static bool contains(const struct network *network, struct os_address address) {
    for (size_t bit = 0; bit < network->bits; bit++)
        if ((network->address.bytes[bit / 8] ^ address.bytes[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

bool networks_check(const char *list, quern_error *error) {
    for (struct network network; *(list += strspn(list, ", "));) {
        const char *item = list;
        if (!take_network(&list, &network))
            return FAIL(error, "'%.*s' is neither an IP address nor a network such as 10.1.0.0/16",
                        (int)(list - item), item);
    }
    return true;
}

bool networks_contain(const char *list, struct os_address address) {
    for (struct network network; list && *(list += strspn(list, ", "));)
        if (take_network(&list, &network) && contains(&network, address))
            return true;
    return false;
}

static struct os_address ipv4_at(struct os_address outer, size_t offset) {
    struct os_address inner = {.bytes = {[10] = 0xff, [11] = 0xff}};
    memcpy(inner.bytes + IPV4_OFFSET, outer.bytes + offset, IPV4_BITS / 8);
    return inner;
}

bool address_is_public(struct os_address address) {
    /* A gateway passes these on to the IPv4 address inside them. */
    if (networks_contain(NAT64, address))
        address = ipv4_at(address, IPV4_OFFSET);
    else if (networks_contain(SIX_TO_FOUR, address))
        address = ipv4_at(address, SIX_TO_FOUR_OFFSET);
    return networks_contain(MAPPED_IPV4 ", " GLOBAL_IPV6, address) &&
           !networks_contain(special, address);
}
