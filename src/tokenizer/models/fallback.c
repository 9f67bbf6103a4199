#include "tokenizer/models/models.h"

#include <stdio.h>

void fallback_init(struct word_model *model) {
    for (unsigned byte = 0; byte < 256; byte++) {
        char spelling[8];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        model->byte_tokens[byte] = model->spec->byte_fallback
                                       ? vocabulary_find(model->vocabulary, slice_of(spelling))
                                       : QUERN_NO_TOKEN;
    }
}

bool fallback_drops_byte(const struct word_model *model, struct character character) {
    if (!model->vocabulary->byte_level || model->unknown != QUERN_NO_TOKEN)
        return false;
    int byte = byte_alphabet_decode(character.code);
    return (byte < ' ' && byte != '\t' && byte != '\n') || byte == 0x7f || byte == 0xc0 ||
           byte == 0xc1 || byte > 0xf0;
}

bool fallback_add(const struct word_model *model, struct slice character, size_t word_start,
                  struct token_list *tokens, quern_error *error) {
    const uint8_t *bytes = (const uint8_t *)character.data;
    size_t known = 0;
    while (known < character.size && model->byte_tokens[bytes[known]] != QUERN_NO_TOKEN)
        known++;
    if (known == character.size) {
        for (size_t i = 0; i < known; i++)
            if (!token_list_add(tokens, model->byte_tokens[bytes[i]], error))
                return false;
        return true;
    }
    bool byte_level = model->vocabulary->byte_level;
    if (model->spec->drop_unknown &&
        (!byte_level || fallback_drops_byte(model, character_at(character, 0))))
        return true;
    if (model->unknown == QUERN_NO_TOKEN)
        return FAIL(error, "the vocabulary has no token for the byte 0x%02X",
                    byte_level ? byte_alphabet_decode(character_at(character, 0).code)
                               : bytes[known]);
    bool fuses = model->spec->fuse_unknown && tokens->count > word_start &&
                 tokens->items[tokens->count - 1] == model->unknown;
    return fuses || token_list_add(tokens, model->unknown, error);
}
