/* Vocabularies of ranked byte strings, as tiktoken has them. They list no merges: any two
 * neighbours that together spell a token can merge, and the lowest rank goes first. */
#include "tokenizer/import/import.h"

#include "tokenizer/base64.h"
#include "tokenizer/models/models.h"

bool importer_add_rank(struct importer *importer, struct slice base64) {
    struct buffer bytes = {0};
    size_t start = importer->spellings.size;
    bool ok =
        base64_decode(base64, "the token", &bytes, importer->error) &&
        byte_alphabet_encode(slice_of_buffer(&bytes), &importer->spellings, importer->error) &&
        importer_grow_table(importer, importer->token_count + 1);
    if (ok)
        importer->tokens[importer->token_count - 1] = (struct imported_token){
            .name.size = importer->spellings.size - start, .type = TOKEN_NORMAL};
    buffer_free(&bytes);
    return ok;
}

bool importer_finish_ranks(struct importer *importer, const char *pattern) {
    const char *at = importer->spellings.data;
    if (!at)
        return FAIL(importer->error, "there are no tokens");
    for (size_t id = 0; id < importer->token_count; at += importer->tokens[id++].name.size)
        importer->tokens[id].name.data = at;
    static const char bpe[] = "{\"type\":\"BPE\",\"ignore_merges\":true}";
    json_object *model = json_parse(bpe, strlen(bpe), importer->error);
    return model && importer_put(importer, importer->tokenizer, "model", model) &&
           importer_use_pattern(importer, pattern);
}

struct merge_finder {
    struct word_model model;
    struct word_scratch scratch;
    struct buffer text; /* "LEFT RIGHT" for each merge, end to end */
    struct meta_string *merges;
    size_t count;
};

/* Inside a longer word, a token's bytes merge in the same order as they do alone. So its last
 * merge alone is the only one that can ever make it, and a list of those is exact. */
static bool add_merge(struct merge_finder *finder, quern_token token, quern_error *error) {
    struct slice spelling = string_at(&finder->model.vocabulary->spellings, token);
    quern_token first = vocabulary_find(finder->model.vocabulary, spelling);
    size_t cut;
    if (first != token)
        return FAIL(error, "tokens %d and %d are the same", first, token);
    if (!bpe_last_merge(&finder->model, spelling, &finder->scratch, &cut, error))
        return false;
    if (!cut)
        return true;
    finder->merges[finder->count++].size = spelling.size + 1;
    return buffer_append(&finder->text, spelling.data, cut, error) &&
           buffer_append(&finder->text, " ", 1, error) &&
           buffer_append(&finder->text, spelling.data + cut, spelling.size - cut, error);
}

static bool check_bytes(const struct vocabulary *vocabulary, quern_error *error) {
    bool is_token[256] = {0};
    for (quern_token token = 0; token < vocabulary->count; token++) {
        struct slice text = string_at(&vocabulary->texts, token);
        if (text.size == 1 && vocabulary->types[token] == TOKEN_NORMAL)
            is_token[(uint8_t)*text.data] = true;
    }
    for (int byte = 0; byte < 256; byte++)
        if (!is_token[byte])
            return FAIL(error, "the byte 0x%02x has no token", byte);
    return true;
}

bool import_merges_of_ranks(const struct importer *importer) {
    quern_error *error = importer->error;
    struct vocabulary vocabulary = {0};
    struct merge_finder finder = {.model = {.vocabulary = &vocabulary, .spec = &importer->spec}};
    bool ok = vocabulary_load(&vocabulary, importer->meta, &importer->spec, error) &&
              check_bytes(&vocabulary, error) &&
              (finder.merges = mem_alloc(importer->token_count, sizeof *finder.merges, error));
    for (quern_token token = 0; ok && token < vocabulary.count; token++)
        ok = vocabulary.types[token] != TOKEN_NORMAL || add_merge(&finder, token, error);
    ok = ok && importer_set_strings(importer, "tokenizer.ggml.merges", finder.text.data,
                                    finder.merges, finder.count);
    free(finder.merges);
    free(finder.scratch.symbols);
    free(finder.scratch.heap);
    buffer_free(&finder.text);
    vocabulary_free(&vocabulary);
    return ok;
}
