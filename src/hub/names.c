/* What a file's name says about it, by the conventions of those who publish GGUF files. */
#include "hub/repo.h"

#include "base/c_locale.h"

#include <string.h>

#define DIGITS "0123456789"

bool hub_name_ends_with(const char *path, const char *end) {
    return strlen(path) >= strlen(end) && equal_in_any_case(path + strlen(path) - strlen(end), end);
}

struct hub_shard hub_shard_of(const char *path) {
    static const char pattern[] = "-#####-of-#####.";
    const char *extension = strrchr(path, '.');
    if (!extension || (size_t)(extension - path) < strlen(pattern))
        return (struct hub_shard){0};
    const char *suffix = extension + 1 - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '#' ? !strchr(DIGITS, suffix[i]) : suffix[i] != pattern[i])
            return (struct hub_shard){0};
    return (struct hub_shard){.stem = (size_t)(suffix - path),
                              .number = strtoul(suffix + 1, NULL, 10),
                              .count = strtoul(suffix + strlen("-#####-of-"), NULL, 10)};
}

static bool is_word_start(const char *path, const char *at) {
    return at == path || strchr("-._/ ", at[-1]);
}

/* The first place from `at` where the word stands in either case, before one of `ends`. */
static const char *find_word(const char *path, const char *at, const char *word, const char *ends) {
    for (; *at; at++)
        if (is_word_start(path, at) && starts_in_any_case(at, word) &&
            strchr(ends, at[strlen(word)]))
            return at;
    return NULL;
}

/* Quantizations */

/* The first place from `at` where a quantized type such as Q4_K_M, IQ2_XS or MXFP4 is named. */
static const char *find_quantization(const char *path, const char *at) {
    for (; *at; at++) {
        const char *q = at + (strchr("IiTt", *at) != NULL);
        bool is_integer = (*q == 'Q' || *q == 'q') && strspn(q + 1, DIGITS) == 1 && q[2] == '_';
        if (is_word_start(path, at) &&
            (is_integer || starts_in_any_case(at, "MXFP4") || starts_in_any_case(at, "NVFP4")))
            return at;
    }
    return NULL;
}

static bool is_type(const char *tag) {
    static const char *const floats[] = {"F16", "BF16", "F32", "FP16", "FP32"};
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        if (equal_in_any_case(tag, floats[i]))
            return true;
    return find_quantization(tag, tag) != NULL;
}

/* As a whole word, so that F16 is not BF16, nor Q6_K Q6_K_L. A name such as m-bf16.Q4_K_M.gguf
 * also tells what it was made from, so a type counts only if no quantization follows it. */
bool hub_name_has_tag(const char *path, const char *tag) {
    for (const char *at = path; (at = find_word(path, at, tag, "-./")); at++) {
        const char *later = find_quantization(path, at + strlen(tag));
        bool is_repeated = later && strchr(at, '/') && find_word(path, later, tag, "-./");
        if (!later || is_repeated || !is_type(tag))
            return true;
    }
    return false;
}

/* Loose, since recipes keep some tensors in wider types, and gpt-oss's F16 is mostly MXFP4. */
struct hub_bits hub_bits_of(const char *path) {
    struct hub_bits bits = {.min = 8, .max = 9};
    const char *at = find_quantization(path, path);
    if (!at) {
        bool is_half = hub_name_has_tag(path, "F16") || hub_name_has_tag(path, "BF16");
        return (struct hub_bits){.min = is_half ? 4 : 1, .max = is_half ? 16 : 32};
    }
    for (; at; at = find_quantization(path, at + 1)) {
        int named = at[strcspn(at, DIGITS)] - '0';
        if (named && named < bits.min)
            bits.min = named;
    }
    return bits;
}

/* Of a GGUF file's name, which ends at *end. */
static const char *last_word(const char *path, const char **end) {
    size_t stem = hub_shard_of(path).stem;
    const char *word = *end = stem ? path + stem : strrchr(path, '.');
    while (word > path && !strchr("-./", word[-1]))
        word--;
    return word;
}

int hub_named_bits(const char *path) {
    const char *end, *word = last_word(path, &end);
    word += strcspn(word, DIGITS);
    return word < end ? (int)(strtoul(word, NULL, 10) % 1000) : 0;
}

bool hub_names_end_alike(const char *one, const char *other) {
    const char *end, *word = last_word(one, &end);
    const char *other_end, *other_word = last_word(other, &other_end);
    while (word < end && other_word < other_end && ascii_lower(*word) == ascii_lower(*other_word))
        word++, other_word++;
    return word == end && other_word == other_end;
}

/* Sidecars */

#define WORD_ENDS "-._/ " DIGITS

/* m-imatrix-Q4_K_M.gguf is a model that was quantized with one. */
static bool is_imatrix(const char *name) {
    return find_word(name, name, "imatrix", WORD_ENDS) &&
           (starts_in_any_case(name, "imatrix") || hub_name_ends_with(name, ".imatrix.gguf") ||
            !find_quantization(name, name));
}

/* `is_firm` says that the word seldom has another meaning. */
static enum hub_kind kind_by_word(const struct hub_repo *repo, const char *path, const char *word,
                                  bool is_firm) {
    const char *own = path_name(repo->name), *in_own = find_word(own, own, word, WORD_ENDS);
    enum hub_kind kind = HUB_MODEL;
    for (const char *at = path; (at = find_word(path, at, word, WORD_ENDS)); at++) {
        if ((at == path || at[-1] == '/') && in_own != own)
            return is_firm ? HUB_SIDECAR : HUB_WORD_FIRST;
        /* Only the hub's list can show that the repository has no other model. Whole models that
         * keep their MTP head commonly say so, though, in capitals. */
        if (is_firm && !repo->client && !in_own && (strcmp(word, "mtp") || !starts_with(at, "MTP")))
            return HUB_SIDECAR;
        kind = in_own ? HUB_WORD_OF_REPO : HUB_WORD_INSIDE;
    }
    return kind;
}

enum hub_kind hub_kind_of(const struct hub_repo *repo, const char *path) {
    static const char *const firm[] = {"mtp",     "mtp-head",   "nextn",     "eagle3",
                                       "dflash",  "dspark",     "draft",     "drafts",
                                       "drafter", "speculator", "ggml-vocab"};
    /* Models have these in their names too, and a GGUF file's size or header tells which it is. */
    static const char *const common[] = {"eagle",    "medusa",    "assistant", "lora",   "adapter",
                                         "adapters", "projector", "vision",    "vocoder"};
    if (contains_in_any_case(path, "mmproj"))
        return HUB_SIDECAR;
    enum hub_kind kind = is_imatrix(path_name(path)) ? HUB_SIDECAR : HUB_MODEL;
    for (size_t i = 0; i < COUNT_OF(firm) + COUNT_OF(common); i++) {
        bool is_firm = i < COUNT_OF(firm);
        enum hub_kind by_word =
            kind_by_word(repo, path, is_firm ? firm[i] : common[i - COUNT_OF(firm)], is_firm);
        kind = by_word > kind ? by_word : kind;
    }
    return kind;
}

const char *const hub_sidecar_kinds[] = {"mmproj", "mtp", "dflash", "eagle3", "dspark", NULL};

/* A projector has its word anywhere, and a drafting head has it first. */
unsigned hub_sidecar_of(const char *path) {
    const char *name = path_name(path);
    for (size_t i = 0; hub_sidecar_kinds[i] && hub_name_ends_with(name, ".gguf"); i++) {
        const char *word = hub_sidecar_kinds[i];
        if (i ? starts_with(name, word) && name[strlen(word)] == '-'
              : contains_in_any_case(name, word))
            return 1U << i;
    }
    return 0;
}
