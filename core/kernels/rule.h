// Turns a formula for one element into kernels for every dtype and instruction set.
//
//     TD_FLOAT_RULE(descent, (var), (lr), { x.var -= k.lr * input; });
//
// defines the struct td_rule td_rule_descent. In the formula, `x` has the element of each table,
// `input` that of the input, and `k` the constants, all of type `real`. The file must be among
// those that core/CMakeLists.txt compiles for each instruction set.
#pragma once

#include "core/kernels/lanes.h"

#define TD_FLOAT_RULE(name, ...) TD_FLOAT_RULE_WITH(name, , __VA_ARGS__)

// The statement `setup` may change `k`, once for all rows. It is for costly arithmetic on
// constants, which compilers would repeat for each row.
#define TD_FLOAT_RULE_WITH(name, setup, ...)                                                       \
    TD_EACH_FLOAT(TD_RULE_KERNEL, name, setup, __VA_ARGS__)                                        \
    TD_RULE_TABLE(name, TD_EACH_FLOAT(TD_RULE_ENTRY, name))

// For every numeric dtype, with integers seen as unsigned.
#define TD_WRAPPING_RULE(name, ...)                                                                \
    TD_EACH_FLOAT(TD_RULE_KERNEL, name, , __VA_ARGS__)                                             \
    TD_EACH_UNSIGNED(TD_RULE_KERNEL, name, , __VA_ARGS__)                                          \
    TD_RULE_TABLE(name, TD_EACH_FLOAT(TD_RULE_ENTRY, name) TD_EACH_UNSIGNED(TD_RULE_ENTRY, name)   \
                            TD_EACH_UNSIGNED(TD_RULE_TWIN_ENTRY, name))

// For every numeric dtype as it is.
#define TD_NUMBER_RULE(name, ...)                                                                  \
    TD_EACH_FLOAT(TD_RULE_KERNEL, name, , __VA_ARGS__)                                             \
    TD_EACH_UNSIGNED(TD_RULE_KERNEL, name, , __VA_ARGS__)                                          \
    TD_EACH_SIGNED(TD_RULE_KERNEL, name, , __VA_ARGS__)                                            \
    TD_RULE_TABLE(name, TD_EACH_FLOAT(TD_RULE_ENTRY, name) TD_EACH_UNSIGNED(TD_RULE_ENTRY, name)   \
                            TD_EACH_SIGNED(TD_RULE_ENTRY, name))

// The row at hand in each table, and how far from it the row to prefetch is.
struct td_row {
    char *tables[TD_MAX_TABLES];
    const char *input;
    ptrdiff_t to_coming;
};

// Updates `lanes` elements, from element `at` of the row on.
typedef void td_rule_step(size_t at, size_t lanes, const struct td_row *row, const void *constants);

TD_TEMPLATE void td_update_rows(const struct td_update *shared, size_t width, int tables,
                                struct td_format format, td_rule_step *step,
                                const void *constants) {
    const struct td_update update = *shared; // in registers, whatever the stores alias
    const int64_t ahead = td_rows_ahead(width * format.size);
    struct td_row row = {.input = update.input};
    for (int64_t i = 0; i < update.rows.count; i++, row.input += update.input_step) {
        const size_t offset = td_row_offset(update.rows, i);
        row.to_coming = (ptrdiff_t)(td_row_offset(update.rows, i + ahead) - offset);
        TD_UNROLL
        for (int t = 0; t < tables; t++) {
            row.tables[t] = update.tables[t] + offset;
            __builtin_prefetch(row.tables[t] + row.to_coming);
            if (width > 1)
                __builtin_prefetch(row.tables[t] + row.to_coming + (width - 1) * format.size);
        }
        TD_IN_CHUNKS(width, format, step, &row, constants);
    }
}

// clang-format off
#define TD_NAMES(...) __VA_ARGS__
#define TD_COUNT(names) (int)sizeof(struct { char TD_NAMES names; })
#define TD_NAMED(real, names) union { struct { real TD_NAMES names; }; real all[TD_COUNT(names)]; }
#define TD_FOR_EACH(i, names) TD_UNROLL for (int (i) = 0; (i) < TD_COUNT(names); (i)++)

#define TD_RULE_KERNEL(dtype, type, name, ...)                                                     \
    TD_RULE_FUNCTIONS(name##_##dtype, TD_FORMAT(dtype, type), type, __VA_ARGS__)

// The formula on one lane, the step that takes it over a chunk, and the kernel itself.
#define TD_RULE_FUNCTIONS(kernel, format, type, setup, slots, settings, ...)                       \
    _Static_assert(TD_COUNT(slots) <= TD_MAX_TABLES, "the rule has too many tables");              \
    typedef type kernel##_lanes[TD_VECTOR_BYTES / sizeof(type)];                                   \
    typedef TD_NAMED(type, settings) kernel##_constants;                                           \
                                                                                                   \
    TD_TEMPLATE void kernel##_formula(size_t lane, kernel##_lanes *state, type input,              \
                                      const kernel##_constants *given) {                           \
        typedef type real;                                                                         \
        __attribute__((unused)) const kernel##_constants k = *given;                               \
        TD_NAMED(real, slots) x;                                                                   \
        TD_FOR_EACH(t, slots) x.all[t] = state[t][lane];                                           \
        __VA_ARGS__                                                                                \
        TD_FOR_EACH(t, slots) state[t][lane] = x.all[t];                                           \
    }                                                                                              \
                                                                                                   \
    TD_TEMPLATE void kernel##_step(size_t at, size_t lanes, const struct td_row *row,              \
                                   const void *k) {                                                \
        kernel##_lanes state[TD_COUNT(slots)], inputs;                                             \
        at *= (format).size;                                                                       \
        td_load_lanes(inputs, row->input + at, lanes, format);                                     \
        TD_FOR_EACH(t, slots) {                                                                    \
            if (lanes > 1)                                                                         \
                __builtin_prefetch(row->tables[t] + row->to_coming + at);                          \
            td_load_lanes(state[t], row->tables[t] + at, lanes, format);                           \
        }                                                                                          \
        TD_VECTORIZE                                                                               \
        for (size_t lane = 0; lane < lanes; lane++)                                                \
            kernel##_formula(lane, state, inputs[lane], k);                                        \
        TD_FOR_EACH(t, slots) td_store_lanes(row->tables[t] + at, state[t], lanes, format);        \
    }                                                                                              \
                                                                                                   \
    static void kernel(const struct td_update *update) {                                           \
        const size_t width = update->rows.bytes / (format).size;                                   \
        kernel##_constants k;                                                                      \
        TD_FOR_EACH(i, settings) k.all[i] = (type)update->constants[i];                            \
        setup;                                                                                     \
        if (width == 1)                                                                            \
            td_update_rows(update, 1, TD_COUNT(slots), format, kernel##_step, &k);                 \
        else if (TD_IS_NARROW(width, format))                                                      \
            td_update_rows(update, TD_NARROW(width, format), TD_COUNT(slots), format,              \
                           kernel##_step, &k);                                                     \
        else                                                                                       \
            td_update_rows(update, width, TD_COUNT(slots), format, kernel##_step, &k);             \
    }
// clang-format on

#define TD_RULE_ENTRY(dtype, type, name) [dtype] = name##_##dtype,
#define TD_RULE_TWIN_ENTRY(dtype, type, name) [TD_SIGNED_TWIN(dtype)] = name##_##dtype,

// Each variant exports its kernels, and the baseline one gathers them into the rule.
#ifndef TD_FOR_ISA
#define TD_RULE_TABLE(name, ...)                                                                   \
    extern td_update_kernels TD_EACH_ISA(td_rule_##name);                                          \
    td_update_kernels TD_VARIANT(td_rule_##name) = {__VA_ARGS__};                                  \
    const struct td_rule td_rule_##name = {{TD_EACH_ISA(td_rule_##name)}}
#else
#define TD_RULE_TABLE(name, ...)                                                                   \
    td_update_kernels TD_VARIANT(td_rule_##name) = {__VA_ARGS__};                                  \
    extern const struct td_rule td_rule_##name
#endif
