#include "base/json_numbers.h"

#include "base/memory.h"

#include <errno.h>
#include <string.h>

struct scan {
    const char *at, *end;
    quern_error *error;
};

static bool is_in(char c, const char *set) {
    return c && strchr(set, c);
}

/* The start of the next integer, which then ends at scan->at, or NULL. The text is valid JSON. */
static const char *next_integer(struct scan *scan) {
    for (bool in_string = false; scan->at < scan->end;) {
        const char *start = scan->at++;
        scan->at += *start == '\\';
        in_string ^= *start == '"';
        if (in_string || !is_in(*start, "-0123456789"))
            continue;
        bool is_integer = true;
        for (; scan->at < scan->end && is_in(*scan->at, "0123456789.eE+-"); scan->at++)
            is_integer &= is_in(*scan->at, "0123456789");
        if (is_integer)
            return start;
    }
    return NULL;
}

/* A repeated key makes the text differ from the value, and then the rest is left as it is. */
static bool keep_integer(json_object *value, struct scan *scan) {
    const char *start = next_integer(scan);
    if (!start)
        return true;
    errno = 0;
    long long read = strtoll(start, NULL, 10);
    if (read != json_object_get_int64(value))
        scan->at = scan->end;
    if (scan->at == scan->end || (errno != ERANGE && (read || *start != '-')))
        return true;
    char *spelling = mem_copy_string(start, (size_t)(scan->at - start), scan->error);
    if (spelling)
        json_object_set_serializer(value, json_object_userdata_to_json_string, spelling,
                                   json_object_free_userdata);
    return spelling != NULL;
}

/* json_parse has bounded the depth. */
static bool visit(json_object *value, struct scan *scan) {
    bool ok = !json_object_is_type(value, json_type_int) || keep_integer(value, scan);
    if (json_object_is_type(value, json_type_array))
        for (size_t i = 0; ok && i < json_object_array_length(value); i++)
            ok = visit(json_object_array_get_idx(value, i), scan);
    if (json_object_is_type(value, json_type_object)) {
        json_object_iter entry;
        json_object_object_foreachC(value, entry) {
            ok = ok && visit(entry.val, scan);
        }
    }
    return ok;
}

bool json_keep_integers(json_object *value, const char *text, size_t size, quern_error *error) {
    return visit(value, &(struct scan){.at = text, .end = text + size, .error = error});
}
