#include "cli/options/groups.h"
#include "tools/convert.h"

#define DEFAULT_SHARD_TENSORS 128

struct split_settings {
    const char *input, *output;
    bool split, merge;
    struct convert_options convert;
};

#define SETTING(field) FIELD(struct split_settings, field)

static const struct option options[] = {
    {OPTION("IN -m --model -hf -hfr --hf-repo", "MODEL", "a GGUF file, or any one of its shards"),
     SETTING(input), .required = true},
    {OPTION("OUT", "OUT", "the prefix of the shards' names, or with --merge the new file"),
     SETTING(output), .required = true},
    {OPTION("--split", NULL, "divide the model, by default into shards of 128 tensors"),
     SETTING(split)},
    {OPTION("--merge", NULL, "join the shards into one file"), SETTING(merge)},
    {GROUP(shard_options, struct split_settings, convert.write)},
    {OPTION("--bigendian", NULL, "write big-endian files"), SETTING(convert.write.big_endian)},
    {INSTEAD("--delete-splits", NULL, "the shards are kept")},
    {REFUSED("--dry-run", NULL)},
    {0}};

static enum status run(void *data, quern_error *error) {
    struct split_settings *settings = data;
    struct gguf_write_options *write = &settings->convert.write;
    bool has_limit = write->shard_max_tensors || write->shard_max_bytes;
    if (settings->merge && (settings->split || has_limit || write->first_shard_empty))
        return WRONG_USAGE(error, "--merge cannot go with the options for splitting");
    /* A shell pattern that matches two files makes the second of them the output. */
    if (settings->merge && path_exists(settings->output))
        return status_of(FAIL(error,
                              "%.800s exists, and --merge never writes over a file; give one shard "
                              "and a new name",
                              settings->output));
    if (!settings->merge && !has_limit)
        write->shard_max_tensors = DEFAULT_SHARD_TENSORS;
    write->task = settings->merge ? "merging" : "splitting";
    write->reporter = &terminal_reporter;
    /* The writer drops a final .gguf from a prefix, where llama-gguf-split keeps all of it. */
    char *output = mem_format(error, "%s%s", settings->output, settings->merge ? "" : ".gguf");
    bool ok = output && convert_model(settings->input, output, &settings->convert, error);
    free(output);
    return status_of(ok);
}

COMMAND(split, "gguf-split", "divide a GGUF file into shards, or merge them");
