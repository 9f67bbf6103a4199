/* Changes the JSON parts of an input as trees, since most changes of bytes only break their syntax,
 * and libFuzzer sees nothing of what json-c does. */
#include "base/json.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);

/* A member of an object, or without a key an item of an array, which may be one past the last. */
struct place {
    json_object *parent, *value;
    const char *key;
    size_t index;
};

static size_t below(size_t limit, unsigned *seed) {
    return limit ? (size_t)rand_r(seed) % limit : 0; /* NOLINT(cert-msc30-c,cert-msc50-cpp) */
}

static bool is_container(json_object *value) {
    return json_object_is_type(value, json_type_array) ||
           json_object_is_type(value, json_type_object);
}

static struct place random_place(json_object *parent, unsigned *seed) {
    struct place place = {.parent = parent};
    if (json_object_is_type(parent, json_type_array)) {
        place.index = below(json_object_array_length(parent) + 1, seed);
        place.value = json_object_array_get_idx(parent, place.index);
    } else {
        size_t left = below((size_t)json_object_object_length(parent), seed);
        place.key = "";
        json_object_object_foreach(parent, key, value) {
            if (left-- == 0)
                place = (struct place){parent, value, key, 0};
        }
    }
    return is_container(place.value) && below(4, seed) ? random_place(place.value, seed) : place;
}

/* Takes over the value. */
static void put(struct place place, json_object *value) {
    if (json_object_is_type(place.parent, json_type_array))
        json_object_array_put_idx(place.parent, place.index, value);
    else
        json_object_object_add(place.parent, place.key ? place.key : "", value);
}

static json_object *changed(json_object *value, unsigned *seed) {
    static const char *const others[] = {
        "null", "true", "false", "0",   "1",     "2",          "-1",         "300",
        "0.5",  "1e-9", "1e30",  "NaN", "1e999", "1000000000", "4294967296", "9223372036854775807",
        "\"\"", "[]",   "{}"};
    if (json_object_is_type(value, json_type_int) && below(2, seed))
        return json_object_new_int64(json_object_get_int(value) ^ 1 << below(15, seed));
    if (!json_object_is_type(value, json_type_string) || !below(8, seed))
        return json_tokener_parse(others[below(COUNT_OF(others), seed)]);
    char text[2048];
    size_t size = min_size((size_t)json_object_get_string_len(value), sizeof text);
    memcpy(text, json_object_get_string(value), size);
    size = LLVMFuzzerMutate((uint8_t *)text, size, min_size(2 * size + 32, sizeof text));
    return json_object_new_string_len(text, (int)size);
}

static void change_tree(json_object *root, json_object *donor, unsigned *seed) {
    struct place place = random_place(root, seed), source = random_place(donor, seed);
    json_object *copy = NULL;
    switch (below(6, seed)) {
    case 0:
        if (place.key)
            json_object_object_del(place.parent, place.key);
        else
            json_object_array_del_idx(place.parent, place.index, 1);
        break;
    case 1:
    case 2:
        put(place, changed(place.value, seed));
        break;
    default:
        json_object_deep_copy(below(8, seed) ? source.value : donor, &copy, NULL);
        place.key = below(3, seed) ? source.key : place.key;
        put(place, copy);
    }
}

/* One of the parts that are JSON, or NULL. */
static json_object *random_tree(struct slice input, struct slice *chosen, unsigned *seed) {
    size_t count = 0;
    while (input.size) {
        struct slice part = take_part(&input);
        if (part.size > 1 && *part.data == '{' && part.data[part.size - 1] == '}' &&
            !below(++count, seed))
            *chosen = part;
    }
    return count ? json_parse(chosen->data, chosen->size, NULL) : NULL;
}

/* Returns the size of the result, or 0 if there is none. `out` may be the input. */
static size_t graft(struct slice input, struct slice other, uint8_t *out, size_t room,
                    unsigned *seed) {
    struct slice part, other_part;
    json_object *root = random_tree(input, &part, seed);
    json_object *donor = root ? random_tree(other, &other_part, seed) : NULL;
    size_t total = 0, size;
    if (donor) {
        change_tree(root, donor, seed);
        const char *text = json_object_to_json_string_length(root, JSON_C_TO_STRING_PLAIN, &size);
        size_t start = (size_t)(part.data - input.data), rest = input.size - start - part.size;
        if (start + size + rest <= room) {
            memmove(out + start + size, part.data + part.size, rest);
            memmove(out, input.data, start);
            memcpy(out + start, text, size);
            total = start + size + rest;
        }
    }
    json_object_put(root);
    json_object_put(donor);
    return total;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    struct slice input = {(const char *)data, size}, rest = input;
    size_t way = below(3, &seed), total = way ? 0 : graft(input, input, data, room, &seed);
    if (total || way != 1 || !has_parts(input))
        return total ? total : LLVMFuzzerMutate(data, size, room);
    /* The first part is the most telling, and often by far the smallest. */
    size_t first = take_part(&rest).size, later = size - first;
    if (later >= room || size > room)
        return LLVMFuzzerMutate(data, size, room);
    memmove(data + room - later, data + first, later);
    first = LLVMFuzzerMutate(data, first, room - later);
    memmove(data + first, data + room - later, later);
    return first + later;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed) {
    return graft((struct slice){(const char *)data, size},
                 (struct slice){(const char *)other, other_size}, out, room, &seed);
}
