/* The input is a row for --override-kv. */
#include "base/memory.h"
#include "fuzz.h"
#include "model/load/overrides.h"

void fuzz_override(struct slice input) {
    char *row = mem_copy_string(input.data, input.size, &fault);
    struct metadata overrides = {0}, meta = {0};
    CHECK(row && meta_set_u32(&meta, "count", 1, &fault) &&
          meta_set(&meta, "scale", META_F32, &(float){1}, &fault));
    if (succeeded(overrides_parse(row, &overrides, NULL, &fault)) &&
        succeeded(overrides_apply(&overrides, &meta, NULL, &fault))) {
        CHECK(overrides.count && meta_get_int(&meta, "count", &(int64_t){0}, &fault) &&
              meta_find(&meta, "scale")->type == META_F32);
        for (size_t i = 0; i < overrides.count; i++)
            CHECK(meta_find(&meta, overrides.entries[i].key) ||
                  starts_with(overrides.entries[i].key, "tokenizer.quern."));
    }
    meta_free(&meta);
    meta_free(&overrides);
    free(row);
}
