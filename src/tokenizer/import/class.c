/* A tokenizer's class in transformers, which supplies what the folder's files leave unsaid. */
#include "tokenizer/import/import.h"

#define SENTENCEPIECE_TOKENS [SPECIAL_BOS] = "<s>", [SPECIAL_EOS] = "</s>", [SPECIAL_UNK] = "<unk>"
#define ROBERTA_TOKENS                                                                             \
    SENTENCEPIECE_TOKENS, [SPECIAL_SEP] = "</s>", [SPECIAL_PAD] = "<pad>", [SPECIAL_CLS] = "<s>",  \
                          [SPECIAL_MASK] = "<mask>"
#define QWEN_CLASS(pattern)                                                                        \
    .pipeline = PIPELINE_BYTE_LEVEL, .pretokenizer = (pattern), .nfc = true,                       \
    .tokens = {[SPECIAL_EOS] = "<|endoftext|>",                                                    \
               [SPECIAL_UNK] = "<|endoftext|>",                                                    \
               [SPECIAL_PAD] = "<|endoftext|>"}

static const struct tokenizer_class classes[] = {
    {.pipeline = PIPELINE_AS_FILES}, /* for a class that is unknown */
    {.names = "TokenizersBackend ",
     .model_types = "glm glm4 glm4_moe glm4_moe_lite granite granitemoe granitemoehybrid "
                    "granitemoeshared kimi_k25 mimo_v2_flash minicpm3 minimax_m2 ministral "
                    "ministral3 mistral mistral3 mixtral nemotron phi3 stablelm ",
     .overrules_name = true},
    {.names = "LlamaTokenizer ", .pipeline = PIPELINE_LLAMA, .tokens = {SENTENCEPIECE_TOKENS}},
    {.names = "CodeLlamaTokenizer ",
     .pipeline = PIPELINE_LLAMA,
     .add_bos = true,
     .tokens = {SENTENCEPIECE_TOKENS}},
    {.names = "BaichuanTokenizer BaiChuanTokenizer ",
     .model_types = "baichuan ",
     .add_bos = true,
     .tokens = {SENTENCEPIECE_TOKENS}},
    {.names = "GemmaTokenizer ",
     .model_types = "gemma gemma2 gemma3 gemma3_text ",
     .pipeline = PIPELINE_GEMMA,
     .tokens = {[SPECIAL_BOS] = "<bos>",
                [SPECIAL_EOS] = "<eos>",
                [SPECIAL_UNK] = "<unk>",
                [SPECIAL_PAD] = "<pad>",
                [SPECIAL_MASK] = "<mask>"}},
    {.names = "GPT2Tokenizer ",
     .model_types = "gpt2 phi ",
     .pipeline = PIPELINE_BYTE_LEVEL,
     .tokens = {[SPECIAL_BOS] = "<|endoftext|>",
                [SPECIAL_EOS] = "<|endoftext|>",
                [SPECIAL_UNK] = "<|endoftext|>"}},
    {.names = "GPTNeoXTokenizer ",
     .model_types = "gpt_neox ",
     .pipeline = PIPELINE_BYTE_LEVEL,
     .nfc = true,
     .tokens = {[SPECIAL_BOS] = "<|endoftext|>",
                [SPECIAL_EOS] = "<|endoftext|>",
                [SPECIAL_UNK] = "<|endoftext|>",
                [SPECIAL_PAD] = "<|padding|>"}},
    {.names = "ChatGLMTokenizer ",
     .prefix = {"[gMASK]", "sop"},
     .reserved =
         "[MASK] [gMASK] [sMASK] sop +1 <|system|> <|user|> <|assistant|> <|observation|> "},
    {.names = "Qwen2Tokenizer ",
     .model_types =
         "qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe ",
     QWEN_CLASS("qwen2")},
    {.model_types = "qwen2 ", .overrules_name = true, QWEN_CLASS("qwen2")},
    {.names = "Qwen3_5Tokenizer ",
     .model_types = "qwen3_5_text qwen4 qwen4_moe qwen4_moe_text qwen4_text ",
     QWEN_CLASS("qwen35")},
    {.model_types = "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp ",
     .overrules_name = true,
     QWEN_CLASS("qwen35")},
    {.names = "RobertaTokenizer ",
     .model_types = "roberta ",
     .pipeline = PIPELINE_BYTE_LEVEL,
     .processor = "RobertaProcessing",
     .tokens = {ROBERTA_TOKENS}},
    {.names = "BertTokenizer DistilBertTokenizer MobileBertTokenizer ",
     .model_types = "bert nomic_bert ",
     .pipeline = PIPELINE_BERT,
     .processor = "BertProcessing",
     .tokens = {[SPECIAL_UNK] = "[UNK]",
                [SPECIAL_SEP] = "[SEP]",
                [SPECIAL_PAD] = "[PAD]",
                [SPECIAL_CLS] = "[CLS]",
                [SPECIAL_MASK] = "[MASK]"}},
    {.names = "XLMRobertaTokenizer ",
     .model_types = "xlm-roberta ",
     .pipeline = PIPELINE_XLM_R,
     .processor = "RobertaProcessing",
     .fairseq_ids = true,
     .tokens = {ROBERTA_TOKENS}},
    {.names = "CamembertTokenizer ",
     .model_types = "camembert ",
     .pipeline = PIPELINE_XLM_R,
     .processor = "RobertaProcessing",
     .tokens = {ROBERTA_TOKENS}},
    {.names = "T5Tokenizer ",
     .add_eos = true,
     .tokens = {[SPECIAL_EOS] = "</s>", [SPECIAL_UNK] = "<unk>", [SPECIAL_PAD] = "<pad>"}},
};

const char *importer_class_name(const struct importer *importer) {
    const char *name = json_member_string(importer->tokenizer_config, "tokenizer_class");
    return name ? name : json_member_string(importer->config, "tokenizer_class");
}

const struct tokenizer_class *importer_find_class(const struct importer *importer) {
    const char *named = importer_class_name(importer);
    const char *type = json_member_string(importer->config, "model_type");
    struct slice name = slice_of(named ? named : "");
    if (slice_ends_with(name, slice_of("Fast")))
        name.size -= strlen("Fast");
    const struct tokenizer_class *by_name = classes, *by_type = classes;
    for (const struct tokenizer_class *row = classes; row < classes + COUNT_OF(classes); row++) {
        if (list_has_name(row->names, name))
            by_name = row;
        if (type && list_has_name(row->model_types, slice_of(type)))
            by_type = row;
    }
    bool has_own_code = json_object_object_get(importer->tokenizer_config, "auto_map") != NULL;
    return !named || (by_type->overrules_name && !has_own_code) ? by_type : by_name;
}

static bool setting(const struct importer *importer, const char *key, bool usual) {
    return json_flag(importer->tokenizer_config, key, usual);
}

const char *importer_prepend_scheme(const struct importer *importer) {
    if (!setting(importer, "add_prefix_space", true))
        return "never";
    /* Code Llama's class, the one that adds BOS, has no legacy behaviour. */
    return setting(importer, "legacy", false) && !importer->class->add_bos ? "always" : "first";
}

/* The class's normalizer and pre-tokenizer, as tokenizer.json would state them */

static const char *word(bool flag) {
    return flag ? "true" : "false";
}

#define METASPACE                                                                                  \
    "{\"type\":\"Metaspace\",\"replacement\":\"" SPACE_MARK                                        \
    "\",\"prepend_scheme\":\"%s\",\"split\":%s}"
#define BYTE_LEVEL "{\"type\":\"ByteLevel\",\"add_prefix_space\":%s,\"use_regex\":%s}"
#define SEQUENCE(steps) "{\"type\":\"Sequence\",\"pretokenizers\":[" steps "]}"

/* `source` is NULL for GPT-2's pattern. */
static char *byte_level_json(const struct importer *importer, const char *source, bool add_prefix) {
    const char *normalizer = importer->class->nfc ? "{\"type\":\"NFC\"}" : "null";
    if (!source)
        return mem_format(importer->error, "{\"normalizer\":%s,\"pre_tokenizer\":" BYTE_LEVEL "}",
                          normalizer, word(add_prefix), "true");
    json_object *pattern = json_object_new_string(source);
    const char *quoted = pattern || FAIL_FOR_MEMORY(importer->error)
                             ? json_print(pattern, JSON_C_TO_STRING_PLAIN, importer->error)
                             : NULL;
    char *text =
        quoted ? mem_format(importer->error,
                            "{\"normalizer\":%s,\"pre_tokenizer\":" SEQUENCE(
                                "{\"type\":\"Split\",\"pattern\":{\"Regex\":%s}}," BYTE_LEVEL) "}",
                            normalizer, quoted, word(add_prefix), "false")
               : NULL;
    json_object_put(pattern);
    return text;
}

static char *class_json(const struct importer *importer) {
    quern_error *error = importer->error;
    const char *name = importer->class->pretokenizer;
    bool lower_case = setting(importer, "do_lower_case", true);
    switch (importer->class->pipeline) {
    case PIPELINE_LLAMA:
        return mem_format(error, "{\"pre_tokenizer\":" METASPACE "}",
                          importer_prepend_scheme(importer), "false");
    case PIPELINE_GEMMA:
        return mem_format(error, "{\"pre_tokenizer\":" METASPACE "}", "never", "false");
    case PIPELINE_XLM_R:
        return mem_format(
            error, "{\"pre_tokenizer\":" SEQUENCE("{\"type\":\"WhitespaceSplit\"}," METASPACE) "}",
            setting(importer, "add_prefix_space", true) ? "always" : "never", "true");
    case PIPELINE_BERT:
        return mem_format(
            error,
            "{\"normalizer\":{\"type\":\"BertNormalizer\",\"lowercase\":%s,\"strip_accents\":%s,"
            "\"handle_chinese_chars\":%s},\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"}}",
            word(lower_case), word(setting(importer, "strip_accents", lower_case)),
            word(setting(importer, "tokenize_chinese_chars", true)));
    default:
        return byte_level_json(importer, name ? published_pattern(name) : NULL,
                               setting(importer, "add_prefix_space", false));
    }
}

static bool replace_stage(const struct importer *importer, const char *key, json_object *stage) {
    if (stage)
        return importer_put(importer, importer->tokenizer, key, json_object_get(stage));
    json_object_object_del(importer->tokenizer, key);
    return true;
}

/* Frees `text`, which is NULL if it could not be made. */
static bool use_steps(const struct importer *importer, char *text) {
    json_object *stages = text ? json_parse(text, strlen(text), importer->error) : NULL;
    json_object *normalizer = importer->class->pipeline == PIPELINE_XLM_R
                                  ? importer->spec.charsmap_node
                                  : json_object_object_get(stages, "normalizer");
    bool ok =
        stages && replace_stage(importer, "normalizer", normalizer) &&
        replace_stage(importer, "pre_tokenizer", json_object_object_get(stages, "pre_tokenizer"));
    json_object_put(stages);
    free(text);
    return ok;
}

bool importer_use_class_steps(const struct importer *importer) {
    return use_steps(importer, class_json(importer));
}

bool importer_use_pattern(const struct importer *importer, const char *pattern) {
    return use_steps(importer, byte_level_json(importer, pattern, false));
}

/* Whether the spec has a pattern or a normal form that no setting of a class would give. */
static bool has_own_steps(const struct tokenizer_spec *spec) {
    for (const struct text_step *step = spec->steps; step < spec->steps + spec->count; step++)
        if (step->pattern ? !step->literal && strcmp(step->pattern, GPT2_PATTERN) != 0
                          : step->kind != STEP_PREPEND && step->kind != STEP_BYTE_LEVEL)
            return true;
    return false;
}

bool importer_class_fits(const struct importer *importer) {
    const struct tokenizer_spec *spec = &importer->spec;
    enum pipeline pipeline = importer->class->pipeline;
    if (spec->algorithm == ALGORITHM_WORDPIECE)
        return pipeline == PIPELINE_BERT;
    if (spec->algorithm == ALGORITHM_UNIGRAM)
        return pipeline == PIPELINE_XLM_R;
    /* transformers would drop such steps, as SmolLM2's cut at each digit, though the model was
     * trained with them. */
    if (has_own_steps(spec))
        return false;
    return spec_has(spec, STEP_BYTE_LEVEL)
               ? pipeline == PIPELINE_BYTE_LEVEL
               : pipeline == PIPELINE_LLAMA || pipeline == PIPELINE_GEMMA;
}

/* The post-processor */

/* Gives the post-processor its [NAME, ID] for a role. */
static bool put_marker(const struct importer *importer, json_object *processor, const char *key,
                       enum token_role role) {
    const char *name = importer_token_name(importer, role);
    quern_token id = importer_find(importer, name);
    if (id == QUERN_NO_TOKEN)
        return FAIL(importer->error, "the %s \"%.100s\" is not in the vocabulary",
                    token_roles[role], name ? name : importer->class->tokens[role]);
    json_object *marker = json_object_new_array();
    return importer_put(importer, processor, key, marker) &&
           importer_put(importer, marker, NULL, json_object_new_string(name)) &&
           importer_put(importer, marker, NULL, json_object_new_int(id));
}

static bool use_prefix(const struct importer *importer, const char *const names[2]) {
    static const char format[] =
        "{\"type\":\"TemplateProcessing\",\"single\":[{\"SpecialToken\":{\"id\":\"0\"}},"
        "{\"SpecialToken\":{\"id\":\"1\"}},{\"Sequence\":{\"id\":\"A\"}}],"
        "\"special_tokens\":{\"0\":{\"ids\":[%d]},\"1\":{\"ids\":[%d]}}}";
    quern_token first = importer_find(importer, names[0]);
    quern_token second = importer_find(importer, names[1]);
    if (first == QUERN_NO_TOKEN || second == QUERN_NO_TOKEN)
        return FAIL(importer->error, "the tokens %s and %s are not both in the vocabulary",
                    names[0], names[1]);
    char *text = mem_format(importer->error, format, first, second);
    json_object *processor = text ? json_parse(text, strlen(text), importer->error) : NULL;
    free(text);
    return processor && importer_put(importer, importer->tokenizer, "post_processor", processor);
}

bool importer_use_class_processor(const struct importer *importer) {
    const struct tokenizer_class *class = importer->class;
    if (class->prefix[0])
        return use_prefix(importer, class->prefix);
    enum token_role first = class->pipeline == PIPELINE_XLM_R ? SPECIAL_BOS : SPECIAL_CLS;
    enum token_role last = class->pipeline == PIPELINE_XLM_R ? SPECIAL_EOS : SPECIAL_SEP;
    /* A tokenizer.json whose markers have other names than the class's keeps its own. */
    if (!class->processor ||
        (importer_has(importer, "tokenizer.json") &&
         !(importer_token_name(importer, first) && importer_token_name(importer, last))))
        return true;
    json_object *processor = json_object_new_object();
    return importer_put(importer, importer->tokenizer, "post_processor", processor) &&
           importer_put(importer, processor, "type", json_object_new_string(class->processor)) &&
           put_marker(importer, processor, "cls", first) &&
           put_marker(importer, processor, "sep", last);
}
