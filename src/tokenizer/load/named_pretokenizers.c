/* The pre-tokenizers that tokenizer.ggml.pre names. They give llama.cpp's ids, even where it only
 * comes near to the published ones: it has no NFC, and knows the case of ASCII letters alone. */
#include "tokenizer/spec.h"
#include "tokenizer/split_patterns.h"

#define CONTRACTION "(?:'[sStTmMdD]|'[rRvV][eE]|'[lL][lL])"
#define WORDS(digits) PLAIN_WORDS(CONTRACTION, digits)
#define LETTER "[\\p{L}\\p{M}]"
#define LETTER_BUT(range) "[^" range "\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}]"
#define ASCII_CASED_WORDS(ending, digits)                                                          \
    CASED_WORDS(LETTER_BUT("a-z"), LETTER_BUT("A-Z"), ending, digits)
#define UNCASED_WORD LEAD LETTER "+" CONTRACTION "?"
#define UNCASED_WORDS(digits) UNCASED_WORD "|" digits "|" SIGNS "[\\r\\n/]*|" SPACES
#define DOTTED_WORD "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?" LETTER "+"
#define BLOOM_WORD " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"

/* The look behind keeps a long run of spaces from being searched for a line end again and again. */
#define JAIS_SPACES                                                                                \
    "(?<![^\\S\\r\\n])\\s*[\\r\\n]+|(?:\\s{512}|\\s{256}|\\s{128}|\\s{64}|\\s{32}|\\s{16}|\\s{8}|" \
    "\\s{4}|\\s{1,2})(?!\\S)|\\s"

#define HAN                                                                                        \
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-" \
    "\U0002fa1f"
#define YOUTU_SCRIPTS                                                                              \
    "[\uac00-\ud7a3\u3131-\u318e]+|["                                                              \
    "\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+|["   \
    "\u3105-\u312f]+|" KANJI_AND_KANA
#define AFMOE_SCRIPTS                                                                              \
    "[\u0e40-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u2f00-\u2fdf\u3040-\u30ff\u3400-"       \
    "\u4dbf\u4e00-\ufaff\uff65-\uff9f]+"
/* DeepSeek's wide range, less the white space in it. */
#define DEEPSEEK_SCRIPTS                                                                           \
    "[\u0800-\u167f\u1681-\u1fff\u200b-\u2027\\x{202a}-\\x{202e}\u2030-\u205e\u2060-\u2fff\u3001-" \
    "\u9fa5\uac00-\ud7ff]+"
#define DEEPSEEK_PUNCTUATION "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+"
const char deepseek_letters[] =
    "\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-"
    "\u02af\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1"
    "\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd"
    "\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d"
    "\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-"
    "\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d"
    "\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4"
    "\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e"
    "\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f"
    "\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    "\U000118a0-\U000118df\U0001e900-\U0001e943]+";

static const struct named_pretokenizer {
    const char *names; /* with a space after each */
    enum bos_use bos;
    bool ignore_merges, whole_line_ends, has_unknown;
    size_t normalizer_count;
    struct text_step steps[8];
} table[] = {
    {.names =
         "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 jais trillion granite-docling roberta-bpe "
         "modern-bert jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code mpt olmo ",
     .steps = {SPLIT(GPT2_PATTERN), BYTES}},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2 ",
     .steps = {SPLIT(DIGIT_PATTERN), SPLIT(GPT2_PATTERN), BYTES}},
    {.names = "falcon ",
     .steps = {SPLIT(PUNCTUATION_PATTERN "+"), SPLIT(GPT2_PATTERN), SPLIT("[0-9]{3}"), BYTES}},
    {.names = "default ",
     .steps = {SPLIT("[\\p{P}$+<=>^|~]+"), SPLIT(GPT2_PATTERN), SPLIT("\\p{N}+"), SPLIT("[0-9]{3}"),
               BYTES}},
    {.names = "chameleon ",
     .bos = BOS_BY_DEFAULT,
     .steps = {SPLIT("<sentinel:[0-9]+>"), SPLIT("IMGIMG[A-I]{1,4}Z"), SPLIT("[\\t\\n]| {4}| {2}"),
               SPLIT(DIGIT_PATTERN), SPLIT(PUNCTUATION_PATTERN), SPLIT(GPT2_PATTERN), BYTES}},

    /* Those that follow GPT-4's pattern */
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano ",
     .bos = BOS_BY_DEFAULT,
     .ignore_merges = true,
     .steps = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.names = "glm4 glm5 ", .ignore_merges = true, .steps = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.names = "dbrx smaug-bpe chatglm-bpe ", .steps = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.names = "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez stablelm2 hunyuan solar-open "
              "grok-2 bailingmoe bailingmoe2 llada-moe ",
     .steps = {SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.names = "qwen35 ", .steps = {SPLIT(MARKED_WORDS(CONTRACTION)), BYTES}},
    {.names = "laguna ", .steps = {SPLIT("\\n+"), SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.names = "minicpm5 ",
     .ignore_merges = true,
     .steps = {SPLIT(THREE_DIGITS), SPLIT(WORDS("\\p{N}+")), BYTES}},
    {.names = "ufakzeka ",
     .steps = {SPLIT(LEAD "\\p{L}+|\\p{N}|" SIGNS "[\\r\\n]*|" SPACES), BYTES}},
    {.names = "seed-coder ",
     .steps = {SPLIT(CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SIGNS "|" SPACES), BYTES}},
    {.names = "jais-2 ",
     .steps = {SPLIT(CONTRACTION "|" LEAD "\\p{L}+|" THREE_DIGITS "|" SIGNS
                                 "[\\r\\n]*|" JAIS_SPACES),
               BYTES}},
    {.names = "k2-horizon ",
     .steps = {SPLIT(FOLDED_CONTRACTION "|" LEAD "[\\p{L}\\p{M}\u200c\u200d]+|" THREE_DIGITS
                                        "|" SIGNS "[\\r\\n]*|" SPACES),
               BYTES}},
    {.names = "exaone-moe ",
     .steps = {SPLIT(CONTRACTION "|" LEAD "\\p{L}(?:" LETTER "++| \\p{L})*+|\\p{N}|" SIGNS
                                 "[\\r\\n/]?|" SPACES),
               BYTES}},

    /* Those that follow GPT-4o's */
    {.names = "gpt-4o llama4 kanana2 talkie minimax-m2 ",
     .steps = {SPLIT(ASCII_CASED_WORDS(CONTRACTION "?", THREE_DIGITS)), BYTES}},
    {.names = "inkling2 granite-embed-multi-97m ",
     .ignore_merges = true,
     .steps = {SPLIT(ASCII_CASED_WORDS(CONTRACTION "?", THREE_DIGITS)), BYTES}},
    {.names = "tekken pixtral ",
     .bos = BOS_BY_DEFAULT,
     .ignore_merges = true,
     .steps = {SPLIT(ASCII_CASED_WORDS("", DIGIT_PATTERN)), BYTES}},
    {.names = "tekken-num3 ",
     .bos = BOS_BY_DEFAULT,
     .ignore_merges = true,
     .steps = {SPLIT(ASCII_CASED_WORDS("", "\\p{N}+")), THOUSANDS, BYTES}},
    {.names = "nemotron-3.5-embed ",
     .bos = BOS_BY_DEFAULT,
     .ignore_merges = true,
     .normalizer_count = 1,
     .steps = {REPLACE("(?<=[\\[<])\u200c", ""), SPLIT(ASCII_CASED_WORDS("", DIGIT_PATTERN)),
               BYTES}},
    {.names = "tiny_aya cohere2moe ",
     .steps = {THOUSANDS, SPLIT(UNCASED_WORDS(THREE_DIGITS)), BYTES}},
    {.names = "youtu ",
     .ignore_merges = true,
     .steps = {SPLIT(YOUTU_SCRIPTS), SPLIT(UNCASED_WORDS(DIGIT_PATTERN)), BYTES}},
    {.names = "flint ",
     .steps = {SPLIT(THREE_DIGITS), SPLIT(KANJI_AND_KANA),
               SPLIT(UNCASED_WORD "|" SYMBOLS "[\\r\\n]*|" SPACES), BYTES}},
    {.names = "kimi-k2 ",
     .steps = {SPLIT("[" HAN "]+|" LEAD "[^\\P{L}" HAN "]+" CONTRACTION "?|" THREE_DIGITS "|" SIGNS
                     "[\\r\\n]*|" SPACES),
               BYTES}},

    /* DeepSeek's, and those that follow them */
    {.names = "deepseek-coder ",
     .steps = {SPLIT("[\\r\\n]"), SPLIT("\\s?\\p{L}+"), SPLIT("\\s?\\p{P}+"),
               SPLIT(DEEPSEEK_SCRIPTS), SPLIT(DIGIT_PATTERN), BYTES}},
    {.names = "deepseek-llm ",
     .steps = {SPLIT("[\\r\\n]"), SPLIT(deepseek_letters), SPLIT(DEEPSEEK_PUNCTUATION),
               SPLIT("(?<!\\s)\\s+\\z"), SPLIT(DEEPSEEK_SCRIPTS), SPLIT("\\p{N}+"), BYTES}},
    {.names = "deepseek-v3 hunyuan-dense joyai-llm hy_v4 ",
     .steps = {SPLIT(THREE_DIGITS), SPLIT(KANJI_AND_KANA),
               SPLIT(DOTTED_WORD "|" SYMBOLS "[\\r\\n]*|" SPACES), BYTES}},
    {.names = "spark2_5 ",
     .steps = {SPLIT(THREE_DIGITS), SPLIT(KANJI_AND_KANA),
               SPLIT(DOTTED_WORD "|" SYMBOLS "|[\\r\\n]|\\s+(?!\\S)|\\s+"), SPLIT(DIGIT_PATTERN),
               BYTES}},
    {.names = "afmoe ",
     .steps = {THOUSANDS, SPLIT(AFMOE_SCRIPTS), SPLIT(DOTTED_WORD "|" SYMBOLS "[\\r\\n]*|" SPACES),
               BYTES}},

    /* BLOOM's, and those whose tokens span words */
    {.names = "bloom poro-chat gpt3-finnish ", .steps = {SPLIT(BLOOM_WORD), BYTES}},
    {.names = "viking ", .steps = {SPLIT(BLOOM_WORD), SPLIT(DIGIT_PATTERN), BYTES}},
    {.names = "superbpe ",
     .steps = {SPLIT("\\p{N}+"), SPLIT_AS(SPLIT_MERGED_WITH_NEXT, "(?:[0-9]{3})++(?![0-9])"),
               SPLIT_AS(SPLIT_MERGED_WITH_NEXT, "[0-9]{3}"), BYTES}},
    {.names = "zonos3 ",
     .steps = {SPLIT(THREE_DIGITS "| ?[^\\s\\p{L}\\p{N}]{2,}[\\r\\n/]*| +(?!\\S)"), BYTES}},

    /* Those that are not byte-level. Gemma 4 needs BOS, though its first files deny it. */
    {.names = "gemma4 granite-embed-multi-311m ",
     .bos = BOS_ALWAYS,
     .whole_line_ends = true,
     .normalizer_count = 1,
     .steps = {MARK_SPACES(SPACE_MARK), SPLIT("\\n+")}},
    {.names = "sarvam-moe domyn-small ",
     .normalizer_count = 1,
     .steps = {MARK_SPACES(SPACE_MARK), SPLIT("\\n+")}},
    {.names = "mmbert ",
     .whole_line_ends = true,
     .normalizer_count = 1,
     .steps = {MARK_SPACES(SPACE_MARK), SPLIT("\\n+"),
               REPLACE("\\A(?=[^\\n" SPACE_MARK "])", SPACE_MARK),
               SPLIT_AS(SPLIT_MERGED_WITH_NEXT, SPACE_MARK)}},
    {.names = "soprano ",
     .has_unknown = true,
     .normalizer_count = 2,
     .steps = {REPLACE(SPACE_PATTERN, " "),
               {.kind = STEP_LOWER_CASE},
               SPLIT(DIGIT_PATTERN),
               SPLIT("\\s+|[\\p{L}\\p{N}_]+")}},
    {.names = "whitespace ", .steps = {SPLIT(SPACE_PATTERN)}},
};

bool list_has_name(const char *names, struct slice name) {
    for (const char *at = names; at && *at; at = strchr(at, ' ') + 1)
        if (slice_equals((struct slice){.data = at, .size = strcspn(at, " ")}, name))
            return true;
    return false;
}

bool spec_from_pretokenizer(const char *name, struct tokenizer_spec *spec, quern_error *error) {
    for (const struct named_pretokenizer *row = table; row < table + COUNT_OF(table); row++) {
        if (!list_has_name(row->names, slice_of(name)))
            continue;
        *spec = (struct tokenizer_spec){.bos = row->bos,
                                        .normalizer_count = row->normalizer_count,
                                        .ignore_merges = row->ignore_merges,
                                        .whole_line_ends = row->whole_line_ends,
                                        .drop_unknown = !row->has_unknown};
        for (const struct text_step *step = row->steps; step->kind != STEP_END; step++)
            spec->steps[spec->count++] = *step;
        spec->byte_fallback = spec->drop_unknown && !spec_has(spec, STEP_BYTE_LEVEL);
        return true;
    }
    return FAIL(error,
                "the pre-tokenizer \"%s\" (tokenizer.ggml.pre) is unknown; convert the model again "
                "with quern, or choose one with --pretokenizer NAME, such as llama-bpe, qwen2, "
                "gpt-2, gpt-4o or tekken",
                name);
}
