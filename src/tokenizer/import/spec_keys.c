/* A tokenizer's spec, as nearly as llama.cpp's keys can state it. */
#include "tokenizer/import/import.h"

#include "tokenizer/base64.h"
#include "tokenizer/charsmap.h"

bool importer_set_kind(const struct importer *importer, const char *kind,
                       const char *pretokenizer) {
    return meta_set_string(importer->meta, "tokenizer.ggml.model", kind, importer->error) &&
           meta_set_string(importer->meta, "tokenizer.ggml.pre", pretokenizer, importer->error);
}

bool importer_set_spacing(const struct importer *importer, bool add_prefix, bool trim) {
    return meta_set_bool(importer->meta, SPACE_PREFIX_KEY, add_prefix, importer->error) &&
           (!trim || meta_set_bool(importer->meta, TRIM_SPACES_KEY, true, importer->error));
}

static bool has_step(const struct tokenizer_spec *spec, enum step_kind kind, const char *pattern,
                     const char *text) {
    for (const struct text_step *step = spec->steps; step < spec->steps + spec->count; step++)
        if (step->kind == kind && strcmp(step->pattern, pattern) == 0 &&
            (!text || strcmp(step->text, text) == 0))
            return true;
    return false;
}

/* Moves the table from its normalizer to its own key. */
static bool import_charsmap(const struct importer *importer, json_object *normalizer) {
    const char *base64 = json_member_string(normalizer, "precompiled_charsmap");
    if (!base64 || !*base64)
        return true;
    struct buffer bytes = {0};
    bool ok =
        base64_decode(slice_of(base64), "the precompiled_charsmap", &bytes, importer->error) &&
        meta_set_array(importer->meta, CHARSMAP_KEY, META_U8, bytes.data, bytes.size,
                       importer->error);
    buffer_free(&bytes);
    json_object_object_del(normalizer, "precompiled_charsmap");
    return ok;
}

static bool import_byte_level(const struct importer *importer) {
    if (importer->spec.algorithm != ALGORITHM_MERGES)
        return FAIL(importer->error, "a ByteLevel pre_tokenizer is supported only with BPE");
    /* Other engines will refuse an unknown name, which is better than wrong tokens. */
    const char *name = "quern-rules";
    return pretokenizer_name(&importer->spec, &name, importer->error) &&
           importer_set_kind(importer, "gpt2", name) &&
           importer_set_spacing(importer, spec_has(&importer->spec, STEP_PREPEND), false);
}

static bool import_wordpiece(const struct importer *importer) {
    const struct tokenizer_spec *spec = &importer->spec;
    bool strips = has_step(spec, STEP_REPLACE, ACCENT_PATTERN, "") ||
                  has_step(spec, STEP_REPLACE, MARK_PATTERN, "");
    return importer_set_kind(importer, "bert", "default") &&
           meta_set_bool(importer->meta, LOWER_CASE_KEY, spec_has(spec, STEP_LOWER_CASE),
                         importer->error) &&
           meta_set_bool(importer->meta, STRIP_ACCENTS_KEY, strips, importer->error);
}

static bool import_space_marked(const struct importer *importer) {
    const struct tokenizer_spec *spec = &importer->spec;
    if (!has_step(spec, STEP_REPLACE, " ", SPACE_MARK))
        return FAIL(importer->error, "this model is supported only with a rule that turns spaces "
                                     "into " SPACE_MARK ", or as BPE with a ByteLevel one");
    const char *type = json_member_string(importer->config, "model_type");
    const char *kind = type && starts_with(type, "gemma4") ? "gemma4" : "llama";
    bool trims = has_step(spec, STEP_SPLIT, SPACE_PATTERN, NULL) ||
                 has_step(spec, STEP_REPLACE, " {2,}", NULL);
    return importer_set_kind(importer, spec->algorithm == ALGORITHM_UNIGRAM ? "t5" : kind,
                             "default") &&
           importer_set_spacing(importer, spec_has(spec, STEP_PREPEND), trims);
}

bool import_spec_keys(const struct importer *importer) {
    const struct tokenizer_spec *spec = &importer->spec;
    if (spec->charsmap_node && !import_charsmap(importer, spec->charsmap_node))
        return false;
    if (spec_has(spec, STEP_BYTE_LEVEL))
        return import_byte_level(importer);
    return spec->algorithm == ALGORITHM_WORDPIECE ? import_wordpiece(importer)
                                                  : import_space_marked(importer);
}
