#include "base/json.h"
#include "base/json_string.h"
#include "scratch.h"

#include <math.h>

static void assert_refused(const char *text, size_t size, const char *cause) {
    quern_error error;
    assert_null(json_parse(text, size, &error));
    assert_mentions(error.message, cause);
}

#define ASSERT_REFUSED(literal, cause) assert_refused(literal, sizeof(literal) - 1, cause)

static void files_from_python_and_windows_are_read(UNUSED_STATE) {
    write_text("config.json", "\xef\xbb\xbf{\r\n\"nan\": NaN, \"low\": -Infinity, \"eps\": 1e-05,"
                              "\"huge\": 1000000000000000019884624838656, \"name\": \"x\"}\r\n  ");
    json_object *config = json_read_file("config.json", NULL);
    assert_true(isnan(json_object_get_double(json_member(config, "nan", json_type_double))));
    assert_true(json_object_get_double(json_member(config, "low", json_type_double)) == -INFINITY);
    assert_true(json_object_get_double(json_member(config, "eps", json_type_double)) == 1e-5);
    assert_string_equal(json_member_string(config, "name"), "x");
    assert_null(json_member_string(config, "eps"));
    assert_null(json_member_string(NULL, "name"));
    json_object_put(config);
}

static void errors_name_the_line(UNUSED_STATE) {
    ASSERT_REFUSED("{\n\"a\": 1,\n\"b\" 2}", "line 3: not valid JSON");
    ASSERT_REFUSED("{\n\"a\": [1,", "line 2: the JSON is cut short");
    ASSERT_REFUSED("{}\n{}", "line 2: not valid JSON");
    ASSERT_REFUSED("{}\0{}", "holds a NUL byte");
    ASSERT_REFUSED("\"text\"", "neither an object nor an array");
    ASSERT_REFUSED("", "empty");
}

static void depth_is_bounded(UNUSED_STATE) {
    static char brackets[1 << 20];
    memset(brackets, '[', sizeof brackets);
    assert_refused(brackets, sizeof brackets, "too deep");
}

static void a_key_is_never_cut_at_nul(UNUSED_STATE) {
    ASSERT_REFUSED("{\"a\": 1,\n\"a\\u0000\\\"b\" : 2}", "line 2: a JSON key with \\u0000");
    const char *harmless = "{\"value\": \"\\u0000:\", \"\\\\u0000\": 2}";
    json_object *object = json_parse(harmless, strlen(harmless), NULL);
    assert_int_equal(json_object_get_string_len(json_member(object, "value", json_type_string)), 2);
    assert_non_null(json_member(object, "\\u0000", json_type_int));
    json_object_put(object);
}

static void strings_are_escaped(UNUSED_STATE) {
    /* DEL, a C1 control, two bytes of a longer character, and a stray byte. */
    static const char text[] = "a\"\\\n\t\0\x7f\xc2\x9b\xe2\x82z\xff";
    static const char *const expected[] = {
        "a\\\"\\\\\\n\\u0009\\u0000\x7f\xc2\x9b\\ufffdz\\ufffd",
        "a\\\"\\\\\\n\\u0009\\u0000\\u007f\\u009b\\ufffd\\ufffdz\\ufffd"};
    for (int for_terminal = 0; for_terminal < 2; for_terminal++) {
        struct buffer out = {0};
        char escape[JSON_ESCAPE_SIZE];
        for (size_t at = 0, size; at < sizeof text - 1; at += size) {
            size = json_escape_at((struct slice){text, sizeof text - 1}, at, for_terminal, escape);
            assert_true(*escape ? buffer_append_string(&out, escape, NULL)
                                : buffer_append(&out, text + at, size, NULL));
        }
        assert_string_equal(out.data, expected[for_terminal]);
        buffer_free(&out);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(files_from_python_and_windows_are_read),
        cmocka_unit_test(errors_name_the_line), cmocka_unit_test(depth_is_bounded),
        cmocka_unit_test(strings_are_escaped), cmocka_unit_test(a_key_is_never_cut_at_nul)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
