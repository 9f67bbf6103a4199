#include "cli/shard_options.h"

#include "formats/gguf.h"

#include <ctype.h>
#include <string.h>

static bool set_count(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option;
    int64_t count;
    if (!parse_integer(text, 1, INT32_MAX, &count, error))
        return false;
    *(size_t *)field = (size_t)count;
    return true;
}

static bool set_bytes(const struct option *option, const char *text, void *field,
                      quern_error *error) {
    (void)option;
    static const char units[] = "KMG";
    static const double unit_bytes[] = {1e3, 1e6, 1e9};
    char *end;
    double number = strtod(text, &end);
    const char *unit = strlen(end) == 1 ? strchr(units, toupper((unsigned char)*end)) : NULL;
    double bytes = unit ? number * unit_bytes[unit - units] : 0;
    if (!(bytes >= 1 && bytes <= 1e18))
        return FAIL(error, "'%s' is not a size such as 500M or 4G", text);
    *(uint64_t *)field = (uint64_t)bytes;
    return true;
}

const struct option shard_options[] = {
    {"--split-max-tensors", "N", "the most tensors in a shard",
     FIELD_SET_BY(set_count, struct gguf_write_options, shard_max_tensors)},
    {"--split-max-size", "SIZE", "the most bytes of tensors in a shard, such as 500M or 4G",
     FIELD_SET_BY(set_bytes, struct gguf_write_options, shard_max_bytes)},
    {"--no-tensor-first-split", NULL, "put only the metadata in the first shard",
     FIELD(struct gguf_write_options, first_shard_empty)},
    {0}};
