#include "tools/convert.h"

#include "model/type_mix.h"

static bool change(struct checkpoint *checkpoint, const struct convert_options *options,
                   quern_error *error) {
    struct mix_options mix = {.name = options->type,
                              .allow_requantize = options->allow_requantize,
                              .reporter = options->write.reporter};
    return (!options->type || mix_apply(checkpoint, &mix, error)) &&
           (!options->name ||
            meta_set_string(&checkpoint->meta, "general.name", options->name, error));
}

bool convert_model(const char *source, const char *output, const struct convert_options *options,
                   quern_error *error) {
    struct gguf_write_options write = options->write;
    struct checkpoint_options reading = {.hub_file = options->hub_file, .reporter = write.reporter};
    struct checkpoint *checkpoint = checkpoint_open(source, &reading, error);
    if (!checkpoint)
        return false;
    write.pool = pool_new(options->threads, error);
    bool ok = write.pool && change(checkpoint, options, error) &&
              checkpoint_write(checkpoint, output, &write, error);
    pool_free(write.pool);
    checkpoint_free(checkpoint);
    return ok;
}
