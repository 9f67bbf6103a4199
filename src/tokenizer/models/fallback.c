#include "tokenizer/models/models.h"

#include <stdio.h>

void fallback_init(struct fallback *fallback, const struct vocabulary *vocabulary,
                   const struct tokenizer_spec *spec, quern_token unknown) {
    *fallback = (struct fallback){.unknown = unknown,
                                  .fuse_unknown = spec->fuse_unknown,
                                  .drop_unknown = spec->drop_unknown,
                                  .byte_level = vocabulary->byte_level};
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        fallback->byte_tokens[byte] =
            spec->byte_fallback ? vocabulary_find(vocabulary, slice_of(spelling)) : QUERN_NO_TOKEN;
    }
}

bool fallback_drops_byte(const struct fallback *fallback, struct character character) {
    if (!fallback->byte_level || fallback->unknown != QUERN_NO_TOKEN)
        return false;
    int byte = byte_alphabet_decode(character.code);
    return (byte < ' ' && byte != '\t' && byte != '\n') || byte == 0x7f || byte == 0xc0 ||
           byte == 0xc1 || byte > 0xf0;
}

bool fallback_add(const struct fallback *fallback, struct slice character, size_t word_start,
                  struct token_list *tokens, quern_error *error) {
    const uint8_t *bytes = (const uint8_t *)character.data;
    size_t known = 0;
    while (known < character.size && fallback->byte_tokens[bytes[known]] != QUERN_NO_TOKEN)
        known++;
    if (known == character.size) {
        for (size_t i = 0; i < known; i++)
            if (!token_list_add(tokens, fallback->byte_tokens[bytes[i]], error))
                return false;
        return true;
    }
    if (fallback->drop_unknown &&
        (!fallback->byte_level || fallback_drops_byte(fallback, character_at(character, 0))))
        return true;
    if (fallback->unknown == QUERN_NO_TOKEN)
        return FAIL(error, "the vocabulary has no token for the byte 0x%02X",
                    fallback->byte_level ? byte_alphabet_decode(character_at(character, 0).code)
                                         : bytes[known]);
    bool fuses = fallback->fuse_unknown && tokens->count > word_start &&
                 tokens->items[tokens->count - 1] == fallback->unknown;
    return fuses || token_list_add(tokens, fallback->unknown, error);
}
