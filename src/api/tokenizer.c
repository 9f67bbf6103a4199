/* Opening a model's tokenizer alone, for quern.h. */
#include "tokenizer/tokenizer.h"
#include "base/file.h"
#include "base/options.h"
#include "model/load/source.h"

/* A folder's added tokens depend on the rows of its embedding, so its tensors are listed too. One
 * whose model cannot be read still has a tokenizer. */
static struct checkpoint *open_keys(const char *source, const quern_model_options *options,
                                    quern_error *error) {
    struct checkpoint_options wanted = {.hub_file = options->hub_file,
                                        .overrides = options->overrides,
                                        .override_count = options->override_count,
                                        .reporter = &options->reporter};
    quern_error cause = {0};
    struct checkpoint *whole =
        path_is_folder(source) ? checkpoint_open(source, &wanted, &cause) : NULL;
    wanted.tokenizer_only = true;
    return whole || !may_pass_over(&cause, error) ? whole : checkpoint_open(source, &wanted, error);
}

quern_tokenizer *quern_tokenizer_open(const char *source, const quern_model_options *options,
                                      quern_error *error) {
    options = options ? options : &(quern_model_options){0};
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
