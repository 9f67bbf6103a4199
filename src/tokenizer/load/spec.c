/* A GGUF file's spec: the tokenizer.json that Quern stored, or what llama.cpp makes of the keys. */
#include "tokenizer/load/loader.h"
#include "tokenizer/tokenizer.h"

static bool is(const char *name, const char *wanted) {
    return strcmp(name, wanted) == 0;
}

static bool has_token(const struct loader *loader, size_t id, const char *spelling) {
    const struct meta_entry *tokens = meta_find(loader->meta, "tokenizer.ggml.tokens");
    return tokens && tokens->type == META_STRING && id < tokens->count &&
           is(((const struct meta_string *)tokens->values)[id].data, spelling);
}

static bool is_gemma(const struct loader *loader) {
    return starts_with(loader->architecture, "gemma");
}

/* Ollama writes "default" for any pre-tokenizer that it does not know, and fixes that by family. */
static const char *implied_pretokenizer(const struct loader *loader) {
    if (is(loader->architecture, "gptoss") || is(loader->architecture, "gpt-oss"))
        return "gpt-4o";
    if (is(loader->architecture, "mistral3"))
        return "tekken";
    if (has_token(loader, 128009, "<|eot_id|>"))
        return "llama-bpe";
    return is_gemma(loader) ? "gemma4" : "default";
}

bool load_names(struct loader *loader) {
    const struct metadata *meta = loader->meta;
    loader->architecture = loader->model = loader->pretokenizer = "";
    if (!meta_get_string(meta, "general.architecture", &loader->architecture, loader->error) ||
        !meta_get_string(meta, "tokenizer.ggml.model", &loader->model, loader->error) ||
        !meta_get_string(meta, "tokenizer.ggml.pre", &loader->pretokenizer, loader->error))
        return false;
    /* Ollama calls Gemma 4's tokenizer "llama", though its scores are only the tokens' ids. */
    if (is(loader->model, "llama") && meta_find(meta, "tokenizer.ggml.merges") &&
        (is(loader->pretokenizer, "gemma4") || is(loader->architecture, "gemma4")))
        loader->model = "gemma4";
    if (is(loader->model, "gemma4"))
        loader->pretokenizer = "gemma4";
    else if (!*loader->pretokenizer || is(loader->pretokenizer, "default"))
        loader->pretokenizer = implied_pretokenizer(loader);
    return *loader->model ||
           FAIL(loader->error, "there is no tokenizer: tokenizer.ggml.model is missing");
}

static bool load_stored_json(struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const char *text = NULL;
    if (!meta_get_string(loader->meta, TOKENIZER_JSON_KEY, &text, loader->error))
        return false;
    if (text && !(tokenizer->stored_json = json_parse(text, strlen(text), loader->error)))
        return FAIL_IN(loader->error, TOKENIZER_JSON_KEY);
    loader->stored_model = json_member(tokenizer->stored_json, "model", json_type_object);
    return !loader->stored_model ||
           spec_from_json(tokenizer->stored_json, &tokenizer->spec, loader->error) ||
           FAIL_IN(loader->error, TOKENIZER_JSON_KEY);
}

/* Makes it the last step of a named pre-tokenizer's normalizer. These always leave room. */
static void add_to_normalizer(struct tokenizer_spec *spec, struct text_step step) {
    struct text_step *place = &spec->steps[spec->normalizer_count++];
    memmove(place + 1, place, (++spec->count - spec->normalizer_count) * sizeof step);
    *place = step;
}

static bool load_whitespace_steps(const struct loader *loader, struct tokenizer_spec *spec) {
    bool lower_case = !is(loader->pretokenizer, "whitespace");
    if (!meta_get_bool(loader->meta, LOWER_CASE_KEY, &lower_case, loader->error))
        return false;
    if (lower_case)
        add_to_normalizer(spec, (struct text_step){.kind = STEP_LOWER_CASE});
    return spec_add(spec, (struct text_step)SPLIT_AS(SPLIT_REMOVED, SPACE_PATTERN), loader->error);
}

static bool load_named_spec(const struct loader *loader, struct tokenizer_spec *spec) {
    const char *scheme = "never";
    if (!spec_from_pretokenizer(loader->pretokenizer, spec, loader->error) ||
        !meta_get_string(loader->meta, PREPEND_SCHEME_KEY, &scheme, loader->error))
        return false;
    struct text_step prepend = {
        .kind = STEP_PREPEND, .text = SPACE_MARK, .if_missing = true, .if_first = true};
    if (is(scheme, "first"))
        add_to_normalizer(spec, prepend);
    else if (!is(scheme, "never"))
        return FAIL(loader->error,
                    PREPEND_SCHEME_KEY " is \"%s\", and BPE supports only first and never", scheme);
    return !is(loader->model, "whitespace") || load_whitespace_steps(loader, spec);
}

static bool load_bert_spec(const struct loader *loader, struct tokenizer_spec *spec) {
    struct bert_normalizer settings = {.clean = true, .space_ideographs = true, .lower_case = true};
    if (!meta_get_bool(loader->meta, LOWER_CASE_KEY, &settings.lower_case, loader->error))
        return false;
    settings.strip_accents = settings.lower_case;
    /* Unlike BERT's own steps, llama.cpp's keep every kind of space and take a word of any length.
     * They also strip the vowels of Hindi and Korean as accents, and that we do not follow. */
    const struct text_step spaces = REPLACE("[^ \\S]", " "), splits[] = {BERT_SPLITS};
    bool ok =
        meta_get_bool(loader->meta, STRIP_ACCENTS_KEY, &settings.strip_accents, loader->error) &&
        spec_add(spec, spaces, loader->error) &&
        spec_add_bert_normalizer(spec, settings, loader->error);
    spec->normalizer_count = spec->count;
    spec->longest_word = SIZE_MAX;
    return ok && spec_add(spec, splits[0], loader->error) &&
           spec_add(spec, splits[1], loader->error);
}

static bool load_sentencepiece_spec(const struct loader *loader, struct tokenizer_spec *spec) {
    json_object *stored = loader->tokenizer->stored_json;
    bool is_unigram = spec->algorithm == ALGORITHM_UNIGRAM, trim = false, nfc = false;
    bool add_prefix = !is_unigram && !is_gemma(loader); /* Ollama's files lack the key */
    if (!meta_get_bool(loader->meta, SPACE_PREFIX_KEY, &add_prefix, loader->error) ||
        !meta_get_bool(loader->meta, TRIM_SPACES_KEY, &trim, loader->error) ||
        !meta_get_bool(loader->meta, NFC_KEY, &nfc, loader->error))
        return false;
    add_prefix |= is_unigram && trim && !stored; /* llama.cpp then marks the start of every word */
    const char *scheme = json_member_string(stored, "prepend_scheme"); /* as Metaspace has it */
    struct text_step *step = spec->steps;
    if (nfc && is_unigram)
        *step++ = (struct text_step){.kind = STEP_NORMAL_FORM, .text = "NFC"};
    if (loader->tokenizer->charsmap.bytes)
        *step++ = (struct text_step){.kind = STEP_CHARSMAP};
    if (trim)
        *step++ = (struct text_step){.kind = STEP_TRIM_SPACES};
    *step++ = (struct text_step)MARK_SPACES(SPACE_MARK);
    if (add_prefix)
        *step++ = (struct text_step){.kind = STEP_PREPEND,
                                     .text = SPACE_MARK,
                                     .if_missing = scheme != NULL,
                                     .if_first = scheme && is(scheme, "first")};
    spec->count = spec->normalizer_count = (size_t)(step - spec->steps);
    spec->byte_fallback = spec->fuse_unknown = true;
    return true;
}

bool load_spec(struct loader *loader, const char *chosen) {
    struct tokenizer_spec *spec = &loader->tokenizer->spec;
    if (!charsmap_load(&loader->tokenizer->charsmap, loader->meta, loader->error) ||
        !load_stored_json(loader))
        return false;
    if (chosen && is(loader->model, "gpt2")) {
        loader->pretokenizer = chosen;
        return load_named_spec(loader, spec);
    }
    if (chosen)
        report_warning(loader->reporter, "only byte-level BPE has a use for --pretokenizer");
    if (loader->stored_model)
        return true;
    spec->algorithm = loader->algorithm;
    if (spec->algorithm == ALGORITHM_WORDPIECE)
        return load_bert_spec(loader, spec);
    if (spec->algorithm != ALGORITHM_MERGES)
        return load_sentencepiece_spec(loader, spec);
    if (is(loader->pretokenizer, "default"))
        report_warning(loader->reporter,
                       "the file names no pre-tokenizer, so text may be split differently from "
                       "the model's training; choose one with --pretokenizer NAME");
    return load_named_spec(loader, spec);
}
