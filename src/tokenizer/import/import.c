/* Turns a folder's tokenizer into llama.cpp's keys, and keeps the rest beside them. */
#include "tokenizer/import/import.h"

#include "os/memory.h"
#include "tokenizer/tokenizer.h"

/* Reads the steps that tokenizer.json states, and then those of the class if they replace them. */
static bool read_spec(struct importer *importer) {
    if (!spec_from_json(importer->tokenizer, &importer->spec, importer->error))
        return false;
    if (!importer_class_fits(importer))
        return true;
    return importer_use_class_steps(importer) &&
           spec_from_json(importer->tokenizer, &importer->spec, importer->error);
}

bool folder_has_tokenizer(const char *folder) {
    static const char *const files[] = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                        "vocab.txt", "sentencepiece.bpe.model"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        found |= importer_has(&(struct importer){.folder = folder}, files[i]);
    return found;
}

static bool import_vocabulary(struct importer *importer) {
    const char *proto = importer_has(importer, "tokenizer.model") || !importer->class->fairseq_ids
                            ? "tokenizer.model"
                            : "sentencepiece.bpe.model";
    if (importer_has(importer, "tokenizer.json")) {
        importer->source = "tokenizer.json";
    } else if (importer_has(importer, proto)) {
        return import_sentencepiece(importer, proto) && import_added_tokens(importer) &&
               importer_use_class_processor(importer);
    } else if (!importer_has(importer, "vocab.txt") && !importer_has(importer, "vocab.json")) {
        return FAIL(importer->error,
                    "there is no tokenizer.json, tokenizer.model, vocab.json or vocab.txt");
    } else if (!import_vocab_files(importer)) {
        return false;
    }
    importer->model = json_member(importer->tokenizer, "model", json_type_object);
    return read_spec(importer) && import_spec_keys(importer) && import_ordinary_tokens(importer) &&
           importer_put(importer, importer->model, "vocab_size",
                        json_object_new_int((int)importer->token_count)) &&
           import_added_tokens(importer) &&
           (!importer_class_fits(importer) || importer_use_class_processor(importer));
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
        (!importer->model || importer->spec.algorithm != ALGORITHM_MERGES ||
         import_merges(importer)) &&
        import_special_tokens(importer))
        return store_tokens(importer) && import_chat_template(importer) && store_json(importer);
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
    free(importer.tokens);
    os_trim_heap(); /* or the parsed file's many small blocks stay resident beside the weights */
    return ok;
}
