#include "tools/convert.h"
#include "base/c_locale.h"
#include "cli/options/groups.h"

struct convert_settings {
    struct source_settings model;
    const char *output;
    struct convert_options convert;
};

static bool set_type(const struct option *option, const char *text, void *field,
                     quern_error *error) {
    return equal_in_any_case(text, "auto") ? set_text(option, NULL, field, error)
                                           : set_mix(option, text, field, error);
}

#define SETTING(field) FIELD(struct convert_settings, field)

static const struct option options[] = {
    {GROUP(source_options, struct convert_settings, model)},
    {OPTION("--outfile -o", "FILE", "the GGUF file to write, in which {ftype} stands for its type"),
     SETTING(output)},
    {OPTION("--outtype", "TYPE",
            "a type or recipe, such as f16, bf16 or q4_k_m; auto keeps the source's"),
     FIELD_SET_BY(set_type, struct convert_settings, convert.type), .initial = "auto"},
    {OPTION("--base --base-model-id", "MODEL",
            "for a LoRA adapter, its base model; by default the one that it names"),
     SETTING(convert.base)},
    {OPTION("--mmproj", NULL, "write the vision tower, and not the text model"),
     SETTING(convert.projector)},
    {OPTION("--mtp", NULL, "write only the next-token (MTP) head"), SETTING(convert.mtp_only)},
    {OPTION("--no-mtp --no-nextn", NULL, "leave out the next-token head"), SETTING(convert.no_mtp)},
    {OPTION("--bigendian", NULL, "write a big-endian file"), SETTING(convert.write.big_endian)},
    {OPTION("--allow-requantize", NULL, "allow quantizing tensors that are already quantized"),
     SETTING(convert.allow_requantize)},
    {OPTION("--vocab-only", NULL, "write no tensors"), SETTING(convert.keys_only)},
    {OPTION("--model-name", "NAME", "the name to record"), SETTING(convert.name)},
    {GROUP(shard_options, struct convert_settings, convert.write)},
    {OPTION("-t --threads", "N", "threads to use; by default every core"),
     FIELD_SET_BY(set_threads, struct convert_settings, convert.threads)},
    /* The options of llama.cpp's converter. A hub name is always downloaded, as with --remote. */
    {IGNORED("--use-temp-file --no-lazy --verbose --remote", NULL)},
    {REFUSED("--dry-run --print-supported-models --ple-only --no-ple --dspark "
             "--mistral-format --disable-mistral-community-chat-template "
             "--sentence-transformers-dense-modules --fuse-gate-up-exps --fuse-qkv --fp8-as-q8",
             NULL)},
    {REFUSED("--metadata --target-model-dir", "PATH")},
    {0}};

static enum status run(void *data, quern_error *error) {
    struct convert_settings *settings = data;
    struct convert_options *convert = &settings->convert;
    const char *source = settings->model.source;
    if (convert->mtp_only && (convert->no_mtp || convert->projector))
        return WRONG_USAGE(error, "--mtp cannot go with --no-mtp or --mmproj");
    if (!settings->output && !convert->projector && !convert->mtp_only)
        return WRONG_USAGE(error, "--outfile is missing");
    if (!settings->output)
        settings->output = path_is_folder(source) ? source : ".";
    convert->hub_file = settings->model.options.hub_file;
    convert->write.task = "converting";
    convert->write.reporter = &terminal_reporter;
    return status_of(convert_model(source, settings->output, convert, error));
}

COMMAND(convert, NULL, "write any model or LoRA adapter as a GGUF file");
