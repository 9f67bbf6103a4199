/* The 16-bit floats are held to IEEE 754's definition, at every value and every rounding edge. */
#include "base/bytes.h"
#include "scratch.h"

#include <float.h>
#include <math.h>

struct format {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
    int fraction_bits, bias;
    uint16_t infinity;
};

static const struct format f16 = {f16_to_float, float_to_f16, 10, 15, 0x7c00};
static const struct format bf16 = {bf16_to_float, float_to_bf16, 7, 127, 0x7f80};

static double value_of(const struct format *format, int bits) {
    int one = 1 << format->fraction_bits, exponent = bits / one, fraction = bits % one;
    return ldexp(exponent ? one + fraction : fraction,
                 (exponent ? exponent : 1) - format->bias - format->fraction_bits);
}

static void assert_narrows_to(const struct format *format, float value, int bits) {
    assert_int_equal(format->narrow(value), bits);
    assert_int_equal(format->narrow(-value), bits | 0x8000);
}

static void check_format(const struct format *format) {
    for (int bits = 0; bits < format->infinity; bits++) {
        float value = (float)value_of(format, bits);
        assert_int_equal(float_to_bits(format->widen(bits)), float_to_bits(value));
        assert_int_equal(float_to_bits(format->widen(bits | 0x8000)), float_to_bits(-value));
        assert_narrows_to(format, value, bits);
        if (bits + 1 == format->infinity)
            break;
        float tie = (float)((value + value_of(format, bits + 1)) / 2);
        assert_narrows_to(format, nextafterf(tie, 0), bits);
        assert_narrows_to(format, tie, bits + bits % 2);
        assert_narrows_to(format, nextafterf(tie, INFINITY), bits + 1);
    }
    assert_true(format->widen(format->infinity) == INFINITY);
    assert_true(format->widen(format->infinity | 0x8000) == -INFINITY);
    for (int bits = format->infinity + 1; bits < 0x8000; bits++)
        assert_true(isnan(format->widen(bits)));
    for (int bit = 0; bit < 23; bit++)
        assert_true(isnan(format->widen(format->narrow(float_from_bits(0x7f800000u | 1u << bit)))));
    assert_narrows_to(format, FLT_TRUE_MIN, 0);
}

static void f16_rounds_to_even_and_saturates(UNUSED_STATE) {
    check_format(&f16);
    assert_narrows_to(&f16, 65520, 0x7bff);
    assert_narrows_to(&f16, INFINITY, 0x7bff);
}

static void bf16_rounds_to_even(UNUSED_STATE) {
    check_format(&bf16);
    assert_narrows_to(&bf16, FLT_MAX, bf16.infinity);
    assert_narrows_to(&bf16, INFINITY, bf16.infinity);
}

static void integers_are_little_endian_at_any_alignment(UNUSED_STATE) {
    uint8_t bytes[15] = {0};
    store_le16(bytes + 1, 0x0201);
    store_le32(bytes + 3, 0x06050403);
    store_le64(bytes + 7, 0x0e0d0c0b0a090807);
    for (int i = 0; i < 15; i++)
        assert_int_equal(bytes[i], i);
    assert_int_equal(load_le16(bytes + 1), 0x0201);
    assert_int_equal(load_le32(bytes + 1), 0x04030201);
    assert_int_equal(load_le64(bytes + 1), 0x0807060504030201);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(f16_rounds_to_even_and_saturates), cmocka_unit_test(bf16_rounds_to_even),
        cmocka_unit_test(integers_are_little_endian_at_any_alignment)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
