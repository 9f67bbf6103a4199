/* Finding a builtin in its table, and an argument in its call. */
#include "chat/jinja/builtin.h"

const struct builtin *builtin_find(const struct builtin *table, struct text name) {
    for (; name.size && table->name; table++)
        if (*table->name == *name.data && text_is(name, table->name))
            return table;
    return NULL;
}

struct value call_argument(const struct invocation *call, size_t index, const char *name) {
    if (index < call->positional.count)
        return call->positional.items[index];
    const struct value *found = dict_find(call->jinja, &call->keywords, string_value(name));
    return found ? *found : UNDEFINED;
}
