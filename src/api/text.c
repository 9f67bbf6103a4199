/* Opening a tokenizer, and tokenizing, for quern.h. */
#include "base/file.h"
#include "base/options.h"
#include "model/checkpoint.h"
#include "tokenizer/encoder.h"
#include "tokenizer/pair.h"
#include "tokenizer/tokenizer.h"

/* A folder's added tokens depend on the rows of its embedding, so its tensors are listed too. One
 * whose model cannot be read still has a tokenizer. */
static struct checkpoint *open_keys(const char *source, const quern_model_options *options,
                                    quern_error *error) {
    struct checkpoint_options wanted = {.hub_file = options->hub_file,
                                        .reporter = &options->reporter};
    quern_error cause = {0};
    struct checkpoint *whole =
        path_is_folder(source) ? checkpoint_open(source, &wanted, &cause) : NULL;
    wanted.tokenizer_only = true;
    return whole || !may_pass_over(&cause, error) ? whole : checkpoint_open(source, &wanted, error);
}

quern_tokenizer *quern_tokenizer_open(const char *source, const quern_model_options *options,
                                      quern_error *error) {
    static const quern_model_options defaults;
    if (!options)
        options = &defaults;
    if (!OPTIONS_ARE_KNOWN(quern_model_options, options, error))
        return NULL;
    struct checkpoint *checkpoint = open_keys(source, options, error);
    if (!checkpoint)
        return NULL;
    quern_tokenizer *tokenizer =
        tokenizer_new(&checkpoint->meta, options->pretokenizer, &options->reporter, error);
    if (!tokenizer)
        error_prefix(error, "%s", source);
    checkpoint_free(checkpoint);
    return tokenizer;
}

void quern_tokenizer_free(quern_tokenizer *tokenizer) {
    tokenizer_free(tokenizer);
}

/* Gives the caller an array that is never NULL, or frees it after a failure. */
static bool hand_over(bool ok, struct token_list list, quern_token **tokens, size_t *count,
                      quern_error *error) {
    ok = ok && mem_reserve(&list.items, &list.capacity, 1, sizeof *list.items, error);
    if (!ok)
        free(list.items);
    *tokens = ok ? list.items : NULL;
    *count = ok ? list.count : 0;
    return ok;
}

bool quern_tokenize(const quern_tokenizer *tokenizer, const char *text, size_t size, int flags,
                    quern_token **tokens, size_t *count, quern_error *error) {
    struct marked_text input = {{text, size}, .parse_control = flags & QUERN_PARSE_SPECIAL};
    bool frame = flags & QUERN_ADD_SPECIAL;
    struct token_list list = {0};
    bool ok = (!(frame && tokenizer->add_bos) || token_list_add(&list, tokenizer->bos, error)) &&
              encode_text(tokenizer, input, &list, error) &&
              (!(frame && tokenizer->add_eos) || token_list_add(&list, tokenizer->eos, error));
    return hand_over(ok, list, tokens, count, error);
}

bool quern_tokenize_pair(const quern_tokenizer *tokenizer, const char *first, size_t first_size,
                         const char *second, size_t second_size, quern_token **tokens,
                         size_t *count, size_t *second_start, quern_error *error) {
    struct token_list list = {0};
    bool ok = pair_encode(tokenizer, (struct slice){first, first_size},
                          (struct slice){second, second_size}, &list, second_start, error);
    return hand_over(ok, list, tokens, count, error);
}

const char *quern_chat_template(const quern_tokenizer *tokenizer) {
    return tokenizer->chat_template;
}
