/* Which addresses count as public. It is arithmetic on their bytes: nothing is connected to. */
#include "server/images/network.h"

#include "base/memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static struct os_address parsed(const char *text) {
    struct os_address address;
    assert_true(os_parse_address(text, &address));
    return address;
}

static void check(const char *text, bool is_public) {
    if (address_is_public(parsed(text)) != is_public)
        fail_msg("%s should be %s", text, is_public ? "public" : "private");
}

/* Alone, and in each of the ways that IPv6 has to carry it. */
static void check_ipv4(uint32_t address, bool is_public) {
    char text[64];
    snprintf(text, sizeof text, "%u.%u.%u.%u", address >> 24, address >> 16 & 255,
             address >> 8 & 255, address & 255);
    check(text, is_public);
    static const char *const wrappers[][2] = {{"::ffff:", ""}, {"64:ff9b::", ""}, {"2002:", "::1"}};
    for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
        snprintf(text, sizeof text, "%s%x:%x%s", wrappers[i][0], address >> 16, address & 0xffff,
                 wrappers[i][1]);
        check(text, is_public);
    }
}

static void ipv4_blocks_are_private_from_end_to_end_and_no_further(void **state) {
    (void)state;
    static const uint32_t blocks[][2] = {
        {0x00000000, 0x00ffffff}, /* this network */
        {0x0a000000, 0x0affffff}, /* RFC 1918 */
        {0xac100000, 0xac1fffff}, {0xc0a80000, 0xc0a8ffff},
        {0x64400000, 0x647fffff}, /* carrier-grade NAT */
        {0x7f000000, 0x7fffffff}, /* loopback */
        {0xa9fe0000, 0xa9feffff}, /* link-local */
        {0xc0000000, 0xc00000ff}, /* protocols' own */
        {0xc6120000, 0xc613ffff}, /* benchmarks */
        {0xe0000000, 0xffffffff}, /* multicast, reserved and broadcast */
    };
    uint32_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        uint32_t first = blocks[i][0], last = blocks[i][1];
        check_ipv4(first, false);
        check_ipv4(last, false);
        for (int round = 0; round < 50; round++) {
            seed = seed * 1664525 + 1013904223;
            check_ipv4(first + (seed >> 3) % (last - first), false);
        }
        if (first)
            check_ipv4(first - 1, true);
        if (last < UINT32_MAX)
            check_ipv4(last + 1, true);
    }
}

static void only_global_ipv6_is_public(void **state) {
    (void)state;
    static const char *const private_ones[] = {
        "::",      "::1",     "::a00:1",     "::ffff:0:a00:1", "64:ff9b:1::1",
        "100::1",  "2001::1", "fc00::1",     "fdff::1",        "fe80::1",
        "febf::1", "fec0::1", "2001:db8::1", "ff02::1"};
    for (size_t i = 0; i < COUNT_OF(private_ones); i++)
        check(private_ones[i], false);
    check("2001:200::1", true);
    check("2a00::1", true);
}

static void a_list_holds_just_its_networks(void **state) {
    (void)state;
    const char *list = " 10.1.0.0/17,192.168.0.7, fd00::/8,";
    static const char *const inside[] = {"10.1.0.0", "10.1.127.255", "::ffff:192.168.0.7",
                                         "fd12::1"};
    static const char *const outside[] = {"10.1.128.0", "192.168.0.6", "fc00::1", "64:ff9b::a01:1"};
    assert_true(networks_check(list, NULL));
    for (size_t i = 0; i < COUNT_OF(inside); i++) {
        assert_true(networks_contain(list, parsed(inside[i])));
        assert_false(networks_contain(list, parsed(outside[i])));
        assert_false(networks_contain(NULL, parsed(inside[i])));
    }
    assert_false(networks_contain("0.0.0.0/0", parsed("::1")));
}

static void a_wrong_item_is_named(void **state) {
    (void)state;
    static const char *const wrong[] = {"10.0.0.0/33", "::/129",      "10.0.0.0/", "10.0.0.0/-0",
                                        "10.1",        "10.0.0.0/8x", "/8",        "example"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        char list[64];
        quern_error error;
        snprintf(list, sizeof list, "::1,%s", wrong[i]);
        assert_false(networks_check(list, &error));
        assert_non_null(strstr(error.message, wrong[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ipv4_blocks_are_private_from_end_to_end_and_no_further),
        cmocka_unit_test(only_global_ipv6_is_public),
        cmocka_unit_test(a_list_holds_just_its_networks), cmocka_unit_test(a_wrong_item_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
