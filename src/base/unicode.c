#include "base/unicode.h"

#include <utf8proc.h>

enum { LONGEST_DECOMPOSITION = 18, CODE_BITS = 21 };

struct character character_at(struct slice text, size_t offset) {
    const uint8_t *bytes = (const uint8_t *)text.data + offset;
    if (bytes[0] < 0x80)
        return (struct character){bytes[0], 1};
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.size - offset), &code);
    return size > 0 ? (struct character){code, (size_t)size} : (struct character){-1, 1};
}

struct character character_before(struct slice text, size_t offset) {
    for (size_t size = 1; size <= min_size(offset, 4); size++) {
        struct character character = character_at(text, offset - size);
        if (character.code >= 0 && character.size == size)
            return character;
    }
    return (struct character){-1, 1};
}

bool character_is_space(struct character character) {
    int32_t code = character.code;
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool character_is_mark(struct character character) {
    utf8proc_category_t category = utf8proc_category(character.code);
    return category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
}

bool character_is_word(struct character character) {
    int32_t code = character.code;
    utf8proc_category_t category = utf8proc_category(code);
    bool is_joiner = code == 0x200c || code == 0x200d;
    bool is_enclosed_letter = (code >= 0x24b6 && code <= 0x24e9) ||
                              (code >= 0x1f130 && code <= 0x1f189 && (code - 0x1f130) % 32 < 26);
    /* The range holds letters, marks, decimal digits and letter numbers. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

size_t utf8_run_end(struct slice text, size_t start, bool *valid) {
    *valid = character_at(text, start).code >= 0;
    size_t end = start;
    while (end < text.size) {
        struct character character = character_at(text, end);
        if ((character.code >= 0) != *valid)
            break;
        end += character.size;
    }
    return end;
}

/* Normal forms */

struct codes {
    int32_t *items;
    size_t count, capacity;
};

static bool decompose(struct slice text, utf8proc_option_t options, struct codes *codes,
                      quern_error *error) {
    for (size_t offset = 0; offset < text.size;) {
        if (!mem_reserve(&codes->items, &codes->capacity, codes->count + LONGEST_DECOMPOSITION,
                         sizeof *codes->items, error))
            return false;
        struct character character = character_at(text, offset);
        codes->count += (size_t)utf8proc_decompose_char(character.code, codes->items + codes->count,
                                                        LONGEST_DECOMPOSITION, options, NULL);
        offset += character.size;
    }
    return true;
}

static uint64_t combining_class(int32_t code) {
    return (uint64_t)utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static bool sort_marks(int32_t *marks, size_t count, quern_error *error) {
    uint64_t *keys = mem_alloc(count, sizeof *keys, error);
    if (!keys)
        return false;
    for (size_t i = 0; i < count; i++)
        keys[i] = combining_class(marks[i]) << 56 | (uint64_t)i << CODE_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1u << CODE_BITS) - 1));
    free(keys);
    return true;
}

/* utf8proc's own ordering takes quadratic time on a long run of marks. */
static bool order_marks(struct codes *codes, quern_error *error) {
    for (size_t start = 0, end = 0; start < codes->count; start = ++end) {
        while (end < codes->count && combining_class(codes->items[end]))
            end++;
        if (end - start > 1 && !sort_marks(codes->items + start, end - start, error))
            return false;
    }
    return true;
}

static bool normalize_valid(struct slice text, const char *form, struct buffer *out,
                            quern_error *error) {
    utf8proc_option_t options = UTF8PROC_STABLE | (strchr(form, 'K') ? UTF8PROC_COMPAT : 0) |
                                (strchr(form, 'C') ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
    struct codes codes = {0};
    bool ok = decompose(text, options, &codes, error) && order_marks(&codes, error);
    if (ok && codes.items) {
        /* This composes the codes, and leaves their UTF-8 in their place. */
        size_t size =
            (size_t)utf8proc_reencode(codes.items, (utf8proc_ssize_t)codes.count, options);
        ok = buffer_append(out, codes.items, size, error);
    }
    free(codes.items);
    return ok;
}

bool unicode_normalize(struct slice text, const char *form, struct buffer *out,
                       quern_error *error) {
    for (size_t start = 0, end; start < text.size; start = end) {
        bool valid;
        end = utf8_run_end(text, start, &valid);
        struct slice run = slice_range(text, start, end);
        if (!(valid ? normalize_valid(run, form, out, error)
                    : buffer_append(out, run.data, run.size, error)))
            return false;
    }
    return true;
}

bool unicode_lower_case(struct slice text, struct buffer *out, quern_error *error) {
    for (size_t offset = 0; offset < text.size;) {
        struct character character = character_at(text, offset);
        uint8_t bytes[4] = {(uint8_t)text.data[offset]};
        struct slice lower = {(const char *)bytes, 1};
        if (character.code == 0x130) /* the only one that becomes two: I with a dot above */
            lower = slice_of("i\u0307");
        else if (character.code >= 0)
            lower.size = (size_t)utf8proc_encode_char(utf8proc_tolower(character.code), bytes);
        if (!buffer_append(out, lower.data, lower.size, error))
            return false;
        offset += character.size;
    }
    return true;
}

/* The byte-level alphabet: Latin-1's visible characters stand for themselves, and the other bytes
 * take the codes from 256 up, in order. */

static int32_t byte_code(uint8_t byte) {
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

int byte_alphabet_decode(int32_t code) {
    if (code >= 0x100 && code <= 0x120)
        return code - 0x100;
    if (code >= 0x121 && code <= 0x142)
        return code - 0x121 + 0x7f;
    if (code == 0x143)
        return 0xad;
    return byte_code((uint8_t)code) == code ? code : -1;
}

bool byte_alphabet_encode(struct slice bytes, struct buffer *out, quern_error *error) {
    if (!mem_reserve(&out->data, &out->capacity, out->size + 2 * bytes.size + 1, 1, error))
        return false;
    for (size_t i = 0; i < bytes.size; i++)
        out->size += (size_t)utf8proc_encode_char(byte_code((uint8_t)bytes.data[i]),
                                                  (uint8_t *)out->data + out->size);
    out->data[out->size] = '\0';
    return true;
}
