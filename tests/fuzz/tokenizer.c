/* The parts are a text, and then the name and the contents of each file: those of a Hugging Face
 * folder, or a GGUF file. A tokenizer that loads must encode the text to its own tokens. */
#include "tokenizer/tokenizer.h"
#include "formats/gguf/gguf.h"
#include "fuzz.h"
#include "grammar/grammar.h"

enum { MAX_FILES = 8, MAX_TEXT = 512, ROWS = 300, MAX_VOCABULARY = 10000 };

#define GGUF_NAME "model.gguf"

static const char *const names[] = {GGUF_NAME,
                                    "tokenizer.json",
                                    "tokenizer.model",
                                    "tekken.json",
                                    "tiktoken.model",
                                    "a.tiktoken",
                                    "vocab.txt",
                                    "vocab.json",
                                    "merges.txt",
                                    "added_tokens.json",
                                    "config.json",
                                    "chat_template.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "generation_config.json"};

static void check_tokens(const quern_tokenizer *tokenizer, quern_token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size;
        CHECK(tokens[i] >= 0 && tokens[i] < quern_tokenizer_size(tokenizer));
        const char *text = quern_token_text(tokenizer, tokens[i], &size);
        CHECK(text[size] == '\0');
    }
    quern_free(tokens);
}

static void check_tokenizer(const quern_tokenizer *tokenizer, struct slice text) {
    static const int flags[] = {0, QUERN_ADD_SPECIAL | QUERN_PARSE_SPECIAL};
    quern_token *tokens;
    size_t count, second_start, half = text.size / 2;
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (succeeded(
                quern_tokenize(tokenizer, text.data, text.size, flags[i], &tokens, &count, &fault)))
            check_tokens(tokenizer, tokens, count);
    if (succeeded(quern_tokenize_pair(tokenizer, text.data, half, text.data + half,
                                      text.size - half, &tokens, &count, &second_start, &fault))) {
        CHECK(second_start <= count);
        check_tokens(tokenizer, tokens, count);
    }
    quern_grammar *grammar = quern_grammar_new(tokenizer, "root ::= [a-z ]*", &fault);
    CHECK(grammar);
    const struct token_list *allowed = grammar_allowed(grammar, false);
    for (size_t i = 0; i < allowed->count; i++)
        CHECK(grammar_allows(grammar, allowed->items[i]));
    quern_grammar_free(grammar);
}

static bool read_keys(struct slice files, struct metadata *meta) {
    size_t rows = files.size % 4 ? 0 : ROWS;
    const char *gguf = NULL;
    for (int count = 0; files.size && count < MAX_FILES; count++) {
        struct slice name = take_part(&files), contents = take_part(&files);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            if (!slice_equals(name, slice_of(names[i])))
                continue;
            const char *path = scratch_write(names[i], contents);
            gguf = strcmp(names[i], GGUF_NAME) == 0 ? path : gguf;
        }
    }
    struct tensor_store store = {0};
    bool ok = gguf ? gguf_read(gguf, true, meta, &store, &fault)
                   : tokenizer_import(scratch_folder(), rows, meta, NULL, &fault);
    store_free(&store);
    return succeeded(ok);
}

/* One high id makes a vocabulary that is slow to index, and shows nothing new. */
static bool is_small(const struct metadata *meta) {
    const struct meta_entry *tokens = meta_find(meta, "tokenizer.ggml.tokens");
    return !tokens || tokens->count <= MAX_VOCABULARY;
}

void fuzz_tokenizer(struct slice input) {
    struct slice text = take_part(&input);
    text.size = min_size(text.size, MAX_TEXT);
    /* On its own, so that a read past its end is seen. */
    char *copy = mem_alloc(text.size, 1, &fault);
    CHECK(copy);
    text.data = memcpy(copy, text.data, text.size);
    struct metadata meta = {0};
    quern_tokenizer *tokenizer = NULL;
    if (read_keys(input, &meta) && is_small(&meta))
        succeeded((tokenizer = tokenizer_new(&meta, NULL, NULL, &fault)));
    meta_free(&meta);
    if (tokenizer)
        check_tokenizer(tokenizer, text);
    quern_tokenizer_free(tokenizer);
    free(copy);
}
