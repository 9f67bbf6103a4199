/* Turns a folder's tokenizer into llama.cpp's keys, and keeps the rest beside them. */
#include "tokenizer/import/import.h"

#include "os/memory.h"
#include "tokenizer/tokenizer.h"

/* Reads the steps that tokenizer.json states, and then any that replace them. Mistral Small 3's has
 * Llama 3's pattern by mistake, and the tekken.json beside it has the one that it was trained on.
 */
static bool read_spec(struct importer *importer) {
    if (!spec_from_json(importer->tokenizer, &importer->spec, importer->error))
        return false;
    bool has_tekken = !importer->spellings.size && spec_has(&importer->spec, STEP_BYTE_LEVEL) &&
                      importer_has(importer, "tekken.json");
    if (!has_tekken && !importer_class_fits(importer))
        return true;
    return (has_tekken ? import_tekken_pattern(importer) : importer_use_class_steps(importer)) &&
           spec_from_json(importer->tokenizer, &importer->spec, importer->error);
}

/* The rest, once importer->tokenizer is as a tokenizer.json. */
static bool import_json(struct importer *importer) {
    bool is_ranked = importer->spellings.size;
    importer->model = json_member(importer->tokenizer, "model", json_type_object);
    return read_spec(importer) && import_spec_keys(importer) &&
           (is_ranked || import_ordinary_tokens(importer)) &&
           importer_put(importer, importer->model, "vocab_size",
                        json_object_new_int((int)importer->token_count)) &&
           import_added_tokens(importer) &&
           (!(is_ranked || importer_class_fits(importer)) ||
            importer_use_class_processor(importer));
}

/* tokenizer.model is the name of SentencePiece's files, and of some of tiktoken's. */
static bool import_model_file(struct importer *importer, const char *name) {
    if (!importer_read_source(importer, name))
        return false;
    if (name == importer->tiktoken_name || is_tiktoken_file(&importer->file))
        return import_tiktoken(importer) && import_json(importer);
    return import_sentencepiece(importer) && import_added_tokens(importer) &&
           importer_use_class_processor(importer);
}

bool folder_has_tokenizer(const char *folder, bool *has, quern_error *error) {
    static const char *const files[] = {"tokenizer.json", "tekken.json", "tokenizer.model",
                                        "vocab.json",     "vocab.txt",   "sentencepiece.bpe.model"};
    struct importer importer = {.folder = folder, .error = error};
    *has = false;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        *has |= importer_has(&importer, files[i]);
    if (!*has && !importer_find_tiktoken(&importer))
        return false;
    *has |= *importer.tiktoken_name != '\0';
    return true;
}

static bool import_vocabulary(struct importer *importer) {
    const char *proto = importer_has(importer, "tokenizer.model") || !importer->class->fairseq_ids
                            ? "tokenizer.model"
                            : "sentencepiece.bpe.model";
    if (importer_has(importer, "tokenizer.json")) {
        importer->source = "tokenizer.json";
        return import_json(importer);
    }
    if (importer_has(importer, "tekken.json"))
        return import_tekken(importer) && import_json(importer);
    if (importer_has(importer, proto))
        return import_model_file(importer, proto);
    bool has_vocab = importer_has(importer, "vocab.txt") || importer_has(importer, "vocab.json");
    if (!(has_vocab && importer->class->pipeline) && !importer_find_tiktoken(importer))
        return false;
    if (*importer->tiktoken_name)
        return import_model_file(importer, importer->tiktoken_name);
    if (!has_vocab)
        return FAIL(importer->error, "there is no tokenizer.json, tokenizer.model, tekken.json, "
                                     "tiktoken file, vocab.json or vocab.txt");
    return import_vocab_files(importer) && import_json(importer);
}

/* Merges from a list give the tokens their scores, and those of ranks need the stored tokens. */
static bool store_vocabulary(struct importer *importer) {
    if (importer->spellings.size)
        return import_special_tokens(importer) && store_tokens(importer) &&
               import_merges_of_ranks(importer);
    bool has_merges = importer->model && importer->spec.algorithm == ALGORITHM_MERGES;
    return (!has_merges || import_merges(importer)) && import_special_tokens(importer) &&
           store_tokens(importer);
}

/* Takes out of tokenizer.json what other keys hold, so this comes last. */
static bool store_json(const struct importer *importer) {
    if (importer->model) {
        json_object_object_del(importer->model, "vocab");
        json_object_object_del(importer->model, "merges");
    }
    json_object_object_del(importer->tokenizer, "decoder");
    const char *text =
        json_print(importer->tokenizer, JSON_C_TO_STRING_NOSLASHESCAPE, importer->error);
    return text && meta_set_string(importer->meta, TOKENIZER_JSON_KEY, text, importer->error);
}

/* Without the weights, the configuration says how many rows the embedding has. */
static size_t configured_rows(json_object *config) {
    json_object *inner = json_member(config, "text_config", json_type_object);
    int64_t rows = importer_id_of(json_member(inner ? inner : config, "vocab_size", json_type_int));
    return rows > 0 && rows <= MAX_TOKENS ? (size_t)rows : 0;
}

static bool import_tokenizer(struct importer *importer) {
    if (!importer->rows)
        importer->rows = configured_rows(importer->config);
    importer->class = importer_find_class(importer);
    if (!import_special_tokens_map(importer))
        return false;
    if (import_vocabulary(importer) && importer_grow_table(importer, importer->rows) &&
        store_vocabulary(importer))
        return import_chat_template(importer) && store_json(importer);
    return importer->source ? FAIL_IN(importer->error, "%s/%s", importer->folder, importer->source)
                            : FAIL_IN(importer->error, "%s", importer->folder);
}

bool tokenizer_import(const char *folder, size_t rows, struct metadata *meta,
                      const quern_reporter *reporter, quern_error *error) {
    struct importer importer = {
        .folder = folder, .rows = rows, .meta = meta, .reporter = reporter, .error = error};
    bool ok =
        importer_read_json(&importer, "tokenizer.json", &importer.tokenizer) &&
        importer_read_json(&importer, "tokenizer_config.json", &importer.tokenizer_config) &&
        importer_read_json(&importer, "generation_config.json", &importer.generation_config) &&
        importer_read_json(&importer, "config.json", &importer.config) &&
        import_tokenizer(&importer);
    json_object_put(importer.tokenizer);
    json_object_put(importer.tokenizer_config);
    json_object_put(importer.generation_config);
    json_object_put(importer.config);
    buffer_free(&importer.file);
    buffer_free(&importer.spellings);
    free(importer.tokens);
    os_trim_heap(); /* or the parsed file's many small blocks stay resident beside the weights */
    return ok;
}
