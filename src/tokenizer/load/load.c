/* Builds a tokenizer from GGUF's keys. */
#include "tokenizer/tokenizer.h"

#include "tokenizer/load/loader.h"

/* The values of tokenizer.ggml.model. */
static const char *const model_names[] = {[ALGORITHM_MERGES] = "gpt2 gemma4 whitespace ",
                                          [ALGORITHM_SCORES] = "llama ",
                                          [ALGORITHM_WORDPIECE] = "bert ",
                                          [ALGORITHM_UNIGRAM] = "t5 "};

static bool load_algorithm(struct loader *loader) {
    for (loader->algorithm = 0; loader->algorithm < COUNT_OF(model_names); loader->algorithm++)
        if (list_has_name(model_names[loader->algorithm], slice_of(loader->model)))
            return true;
    return FAIL(loader->error,
                "the tokenizer \"%s\" (tokenizer.ggml.model) is not supported, only gpt2, llama, "
                "gemma4, bert, t5 and whitespace",
                loader->model);
}

static bool compile_patterns(quern_tokenizer *tokenizer, quern_error *error) {
    for (size_t i = 0; i < tokenizer->spec.count; i++) {
        const struct text_step *step = &tokenizer->spec.steps[i];
        if (step->pattern &&
            !(tokenizer->patterns[i] = pattern_compile(step->pattern, step->literal, error)))
            return false;
    }
    return true;
}

static bool load_model(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct word_model *model = &tokenizer->model;
    enum algorithm algorithm = tokenizer->spec.algorithm;
    model->vocabulary = vocabulary;
    model->spec = &tokenizer->spec;
    /* Only SentencePiece's tokenizer.model leaves stored JSON that has no model. */
    model->float_totals = tokenizer->stored_json && !loader->stored_model;
    json_object *own_count = json_member(loader->stored_model, "vocab_size", json_type_int);
    if (own_count)
        vocabulary->own_count = json_object_get_int(own_count);
    fallback_init(model);
    if (algorithm == ALGORITHM_WORDPIECE)
        return model->unknown != QUERN_NO_TOKEN ||
               FAIL(loader->error, "WordPiece needs an unknown token");
    return algorithm == ALGORITHM_UNIGRAM
               ? unigram_load(model, loader->meta, loader->error)
               : bpe_load(model, loader->meta, loader->reporter, loader->error);
}

static bool load_template(const struct loader *loader, const char *key, char **copy) {
    const char *text = NULL;
    return meta_get_string(loader->meta, key, &text, loader->error) &&
           (!text || !*text || (*copy = mem_copy_string(text, strlen(text), loader->error)));
}

quern_tokenizer *tokenizer_new(const struct metadata *meta, const char *pretokenizer,
                               const quern_reporter *reporter, quern_error *error) {
    quern_tokenizer *tokenizer = mem_alloc(1, sizeof *tokenizer, error);
    struct loader loader = {
        .tokenizer = tokenizer, .meta = meta, .reporter = reporter, .error = error};
    if (tokenizer && load_names(&loader) && load_algorithm(&loader) &&
        load_spec(&loader, pretokenizer) && compile_patterns(tokenizer, error) &&
        vocabulary_load(&tokenizer->vocabulary, meta, &tokenizer->spec, error) &&
        load_special_tokens(&loader) && load_model(&loader) &&
        load_template(&loader, "tokenizer.chat_template", &tokenizer->chat_template) &&
        load_template(&loader, "tokenizer.chat_template.tool_use", &tokenizer->tool_template) &&
        load_template(&loader, "tokenizer.chat_template.rerank", &tokenizer->rerank_template))
        return tokenizer;
    quern_tokenizer_free(tokenizer);
    return NULL;
}

void quern_tokenizer_free(quern_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->model.merges);
    free(tokenizer->model.slots);
    free(tokenizer->charsmap.bytes);
    json_object_put(tokenizer->stored_json);
    for (size_t i = 0; i < MAX_TEXT_STEPS; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    added_tokens_free(&tokenizer->raw_tokens);
    added_tokens_free(&tokenizer->normalized_tokens);
    free(tokenizer->reply_ends.items);
    free(tokenizer->suppressed.items);
    free(tokenizer->trie);
    free(tokenizer->chat_template);
    free(tokenizer->tool_template);
    free(tokenizer->rerank_template);
    free(tokenizer);
}
