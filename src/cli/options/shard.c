#include "cli/options/groups.h"

#include "formats/gguf/gguf.h"

static bool set_count(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option;
    int64_t count;
    if (!parse_integer(text, 1, INT32_MAX, &count, error))
        return false;
    *(size_t *)field = (size_t)count;
    return true;
}

const struct option shard_options[] = {
    {OPTION("--split-max-tensors", "N", "the most tensors in a shard"),
     FIELD_SET_BY(set_count, struct gguf_write_options, shard_max_tensors)},
    {OPTION("--split-max-size", "SIZE", "the most bytes of tensors in a shard, such as 500M or 4G"),
     FIELD_SET_BY(set_bytes, struct gguf_write_options, shard_max_bytes)},
    {OPTION("--no-tensor-first-split", NULL, "put only the metadata in the first shard"),
     FIELD(struct gguf_write_options, first_shard_empty)},
    {0}};
