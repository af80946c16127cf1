#include "proto/packed_list.h"

#include <inttypes.h>

bool td_list_same_run(const struct td_tensor *a, const struct td_tensor *b) {
    return a && b ? td_shape_equal(&a->shape, &b->shape) : a == b;
}

int64_t td_list_run_end(const struct td_list *list, int64_t first) {
    int64_t end = first + 1;
    while (end < list->length && td_list_same_run(list->elements[first], list->elements[end]))
        end++;
    return end;
}

void td_packed_list_add_runs(struct td_buffer *out, const struct td_list *list) {
    for (int64_t first = 0, end; first < list->length; first = end) {
        const struct td_tensor *element = list->elements[first];
        end = td_list_run_end(list, first);
        const int64_t start[] = {end - first, element ? element->shape.rank : TD_UNSET_RANK};
        td_buffer_add(out, start, sizeof start);
        if (element)
            td_buffer_add(out, element->shape.dims, (size_t)element->shape.rank * sizeof(int64_t));
    }
}

td_status td_run_check(const struct td_run *run, td_dtype dtype,
                       const struct td_shape *element_shape, size_t data_bytes, size_t *bytes_left,
                       td_error *error) {
    size_t bytes;
    if (run->shape.rank == TD_UNSET_RANK)
        return TD_OK;
    TD_TRY(td_tensor_measure(dtype, &run->shape, &bytes, error));
    if (!td_shape_matches(element_shape, &run->shape))
        return td_invalid(error, "a run has shape %s, but element_shape is %s",
                          TD_SHAPE_TEXT(&run->shape), TD_SHAPE_TEXT(element_shape));
    if (bytes > *bytes_left / (size_t)run->count)
        return td_invalid(error, "runs describes more than the %zu bytes of data", data_bytes);
    *bytes_left -= bytes * (size_t)run->count;
    return TD_OK;
}

td_status td_run_allocate(const struct td_run *run, struct td_list *list, int64_t first,
                          td_error *error) {
    for (int64_t i = first; run->shape.rank != TD_UNSET_RANK && i < first + run->count; i++) {
        struct td_tensor *element;
        TD_TRY(td_tensor_create(list->dtype, &run->shape, &element, error));
        td_list_exchange(list, i, element);
    }
    return TD_OK;
}

// Reads the run at `*at`, and moves past it.
static td_status read_run(const struct td_tensor *runs, int64_t *at, struct td_run *run,
                          td_error *error) {
    const int64_t *numbers = (const int64_t *)runs->data + *at;
    const int64_t left = (int64_t)runs->count - *at - 2;
    if (left < 0 || numbers[0] < 1 || numbers[0] > TD_MAX_LIST_LENGTH ||
        numbers[1] < TD_UNSET_RANK || numbers[1] > TD_MAX_RANK || numbers[1] > left)
        return td_invalid(error,
                          "runs[%" PRId64 "] does not start a run; expected a count from 1 to %d, "
                          "a rank from -1 to %d, and that many dimensions",
                          *at, TD_MAX_LIST_LENGTH, TD_MAX_RANK);
    *run = (struct td_run){numbers[0], {(int)numbers[1]}};
    const int dims = run->shape.rank == TD_UNSET_RANK ? 0 : run->shape.rank;
    memcpy(run->shape.dims, numbers + 2, (size_t)dims * sizeof(int64_t));
    *at += 2 + dims;
    return TD_OK;
}

// Checks the runs against the data before any element is allocated, and adds up their counts.
static td_status measure(const struct td_tensor *runs, const struct td_tensor *data,
                         const struct td_shape *element_shape, int64_t *length, td_error *error) {
    size_t left = data->bytes;
    for (int64_t at = 0; at < (int64_t)runs->count;) {
        struct td_run run = {0};
        TD_TRY(read_run(runs, &at, &run, error));
        TD_TRY(td_run_check(&run, data->dtype, element_shape, data->bytes, &left, error));
        *length += run.count;
    }
    return left ? td_invalid(error, "data has %zu bytes more than runs describes", left) : TD_OK;
}

td_status td_packed_list_read(const struct td_tensor *runs, const struct td_tensor *data,
                              const struct td_shape *element_shape, struct td_list **list,
                              td_error *error) {
    int64_t length = 0;
    if (runs->dtype != TD_INT64)
        return td_invalid(error, "runs is %s; expected int64", td_dtype_name(runs->dtype));
    TD_TRY(measure(runs, data, element_shape, &length, error));
    TD_TRY(td_list_create(data->dtype, element_shape, length, list, error));
    const char *from = data->data;
    for (int64_t at = 0, first = 0; first < length;) {
        struct td_run run = {0};
        TD_TRY(read_run(runs, &at, &run, error));
        TD_TRY(td_run_allocate(&run, *list, first, error));
        for (int64_t i = first; run.shape.rank != TD_UNSET_RANK && i < first + run.count; i++) {
            struct td_tensor *element = (*list)->elements[i];
            memcpy(element->data, from, element->bytes);
            from += element->bytes;
        }
        first += run.count;
    }
    return TD_OK;
}
