/* The binary operators. */
#include "chat/jinja/builtin.h"

#include <math.h>

static struct value operate_on_integers(struct jinja *jinja, enum operation operation, int64_t a,
                                        int64_t b) {
    int64_t result = 1;
    bool overflows = false;
    if (operation == OP_ADD) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (operation == OP_SUBTRACT) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (operation == OP_MULTIPLY) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (operation == OP_POWER) {
        for (; b; b /= 2) {
            overflows |= b % 2 && __builtin_mul_overflow(result, a, &result);
            overflows |= b > 1 && __builtin_mul_overflow(a, a, &a);
        }
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounds_up = a % b && (a < 0) != (b < 0);
        result = operation == OP_REMAINDER ? a % b + rounds_up * b : a / b - rounds_up;
    }
    if (overflows)
        jinja_fail(jinja, "an integer passes the limit of 64 bits");
    return int_value(result);
}

static struct value operate_on_numbers(struct jinja *jinja, enum operation operation,
                                       struct value left, struct value right) {
    double a = value_real(jinja, left), b = value_real(jinja, right);
    if (operation >= OP_DIVIDE && operation <= OP_REMAINDER && b == 0)
        jinja_fail(jinja, "division by zero");
    if (value_is_integer(left) && value_is_integer(right) && operation != OP_DIVIDE &&
        (operation != OP_POWER || b >= 0))
        return operate_on_integers(jinja, operation, left.integer, right.integer);
    switch (operation) {
    case OP_ADD:
        return float_value(a + b);
    case OP_SUBTRACT:
        return float_value(a - b);
    case OP_MULTIPLY:
        return float_value(a * b);
    case OP_DIVIDE:
        return float_value(a / b);
    case OP_FLOOR_DIVIDE:
        return float_value(floor(a / b));
    case OP_REMAINDER:
        a = fmod(a, b);
        return float_value(a != 0 && (a < 0) != (b < 0) ? a + b : a);
    default:
        return float_value(pow(a, b));
    }
}

static struct value add(struct jinja *jinja, struct value a, struct value b) {
    if (a.kind == VALUE_STRING) {
        struct text left = a.text, right = value_text(jinja, b);
        if (a.is_safe != b.is_safe) {
            struct text *unsafe = a.is_safe ? &right : &left;
            *unsafe = text_escape_html(jinja, *unsafe);
        }
        return (struct value){.kind = VALUE_STRING,
                              .is_safe = a.is_safe || b.is_safe,
                              .text = text_join(jinja, left, right)};
    }
    if (!value_is_array(a))
        return operate_on_numbers(jinja, OP_ADD, a, b);
    if (b.kind != a.kind)
        value_refuse(jinja, b, a.kind == VALUE_LIST ? "a list" : "a tuple");
    /* The sum takes over the spare capacity, so that `all = all + [item]` is linear. */
    struct value sum = container_new(jinja, a.kind);
    *sum.list = *a.list;
    a.list->capacity = 0;
    list_extend(jinja, sum.list, *b.list);
    return sum;
}

static struct value multiply(struct jinja *jinja, struct value a, struct value b) {
    if (value_is_number(a))
        return value_is_number(b) ? operate_on_numbers(jinja, OP_MULTIPLY, a, b)
                                  : multiply(jinja, b, a);
    if (a.kind != VALUE_STRING && !value_is_array(a))
        value_refuse(jinja, a, "a number");
    struct value result = a.kind == VALUE_STRING ? string_value("") : container_new(jinja, a.kind);
    for (int64_t left = value_integer(jinja, b); left > 0; left--) {
        jinja_spend(jinja, 1);
        if (a.kind == VALUE_STRING)
            result.text = text_join(jinja, result.text, a.text);
        else
            list_extend(jinja, result.list, *a.list);
        if (!value_truth(result))
            break;
    }
    return result;
}

struct value value_operate(struct jinja *jinja, enum operation operation, struct value a,
                           struct value b) {
    switch (operation) {
    case OP_EQUAL:
    case OP_UNEQUAL:
        return bool_value(value_equals(jinja, a, b) == (operation == OP_EQUAL));
    case OP_LESS:
    case OP_AT_LEAST:
        return bool_value(value_less(jinja, a, b) == (operation == OP_LESS));
    case OP_GREATER:
    case OP_AT_MOST:
        return bool_value(value_less(jinja, b, a) == (operation == OP_GREATER));
    case OP_IN:
        return bool_value(value_contains(jinja, b, a));
    case OP_ADD:
        return add(jinja, a, b);
    case OP_JOIN:
        return text_value(text_join(jinja, value_str(jinja, a), value_str(jinja, b)));
    case OP_MULTIPLY:
        return multiply(jinja, a, b);
    default:
        if (operation == OP_REMAINDER && a.kind == VALUE_STRING)
            return text_value(format_percent(jinja, a.text, b));
        return operate_on_numbers(jinja, operation, a, b);
    }
}
