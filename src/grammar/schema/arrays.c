/* GBNF for arrays. */
#include "grammar/schema/schema.h"

enum { MAX_UNIQUE_VALUES = 512 };

static void write_item(struct converter *converter, const struct conjunction *all, size_t index) {
    struct conjunction item = item_schemas(converter, all, index);
    write_gbnf(&converter->writer, "%s @%d", index ? " @comma" : " ", rule_of(converter, &item));
}

/* The items of a tuple are written one by one, and so is the first of any array. */
static void write_in_order(struct converter *converter, const struct conjunction *all,
                           struct count_range count, size_t tuple_size) {
    struct gbnf_writer *writer = &converter->writer;
    size_t spelled = min_size(max_size(tuple_size, 1), count.max);
    for (size_t i = 0; i < spelled && may_go_on(converter); i++) {
        if (i >= count.min)
            write_gbnf(writer, " (");
        write_item(converter, all, i);
    }
    if (spelled < count.max) {
        write_gbnf(writer, " (");
        write_item(converter, all, spelled);
        write_gbnf(writer, ")");
        write_repeats(writer, max_size(count.min, spelled) - spelled,
                      count.max == UNBOUNDED ? UNBOUNDED : count.max - spelled);
    }
    for (size_t i = spelled; i > count.min; i--)
        write_gbnf(writer, i > 1 ? ")?" : " @ws)?");
    if (count.min)
        write_gbnf(writer, " @ws");
}

/* Distinct items are a permutation, if an enum lists them. */
static bool write_unique(struct converter *converter, const struct conjunction *all,
                         struct count_range count) {
    struct gbnf_writer *writer = &converter->writer;
    struct conjunction item = item_schemas(converter, all, 0);
    struct listed listed;
    struct case_split split;
    if (!find_listed(&item, &listed) || listed.count > MAX_UNIQUE_VALUES ||
        find_split(converter, &item, &split))
        return false;
    for (size_t i = 0; i < listed.count; i++)
        if (type_of(listed_value(listed, i)) & (TYPE_ARRAY | TYPE_OBJECT))
            return false;
    check_keywords(converter, &item, valid_types(&item));
    write_gbnf(writer, " (&");
    write_repeats(writer, max_size(count.min, 1), count.max);
    write_gbnf(writer, "([]?");
    for (size_t i = 0; i < listed.count; i++) {
        json_object *value = listed_value(listed, i);
        size_t first = 0;
        while (first < i && !are_equal(converter, value, listed_value(listed, first)))
            first++;
        if (first < i || !may_pass(converter, &item, value, listed.source))
            continue;
        write_gbnf(writer, " ([]");
        write_scalar(converter, value, item.notation);
        write_gbnf(writer, ")?");
    }
    write_gbnf(writer, "; @comma) @ws)%s", count.min ? "" : "?");
    return true;
}

/* The schema that some item must pass, or NULL. */
static json_object *find_contained(struct converter *converter, const struct conjunction *all) {
    json_object *found = NULL;
    for (size_t i = 0; i < all->count; i++) {
        json_object *own = member_of(all->schemas[i], "contains");
        json_object *min = member_of(all->schemas[i], "minContains");
        if (own && ((min && number_value(min) > 1) || member_of(all->schemas[i], "maxContains")))
            cannot_enforce(converter, "contains", "its items are counted");
        if (!own || (min && number_value(min) < 1))
            continue;
        if (found)
            cannot_enforce(converter, "contains", "two of them apply to one array");
        found = own;
    }
    return found;
}

static void write_containing(struct converter *converter, const struct conjunction *all,
                             json_object *contained) {
    struct conjunction item = item_schemas(converter, all, 0), wanted = item;
    conjoin(converter, &wanted, contained, true);
    int any = rule_of(converter, &item);
    write_gbnf(&converter->writer, " ( @%d @comma)* @%d (@comma @%d)* @ws", any,
               rule_of(converter, &wanted), any);
}

void write_arrays(struct converter *converter, const struct conjunction *all) {
    struct count_range count = count_limits(converter, all, "minItems", "maxItems");
    if (count.min > count.max)
        return;
    size_t tuple_size = 0;
    bool is_unique = false;
    for (size_t i = 0; i < all->count; i++) {
        tuple_size = max_size(tuple_size, array_size(tuple_of(all->schemas[i])));
        is_unique |=
            count.max > 1 &&
            json_object_get_boolean(json_member(all->schemas[i], "uniqueItems", json_type_boolean));
    }
    json_object *contained = find_contained(converter, all);
    if (contained && (tuple_size || count.min > 1 || count.max != UNBOUNDED)) {
        cannot_enforce(converter, "contains", "it stands beside a tuple or a count of items");
        contained = NULL;
    }
    write_gbnf(&converter->writer, " | \"[\" @ws");
    if (!is_unique || tuple_size || contained || !write_unique(converter, all, count)) {
        if (is_unique)
            cannot_enforce(converter, "uniqueItems", "no enum lists the items");
        if (contained)
            write_containing(converter, all, contained);
        else
            write_in_order(converter, all, count, tuple_size);
    }
    write_gbnf(&converter->writer, " \"]\"");
}
