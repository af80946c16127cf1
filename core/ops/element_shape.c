#include "core/ops/element_shape.h"

td_status td_element_shape_read(const struct td_frame *frame, int arg, struct td_shape *shape,
                                td_error *error) {
    const struct td_tensor *given = frame->args[arg].tensor;
    *shape = (struct td_shape){TD_UNKNOWN};
    if (!given)
        return TD_OK;
    const int64_t *dims = given->data;
    if (given->shape.rank == 0) {
        if (dims[0] != TD_UNKNOWN)
            return td_invalid(error, "%s; expected a vector, or -1 for an unknown rank",
                              TD_ENTRY_TEXT(frame, arg, 0));
        return TD_OK;
    }
    TD_TRY(td_expect_vector(frame, arg, error));
    if (given->count > TD_MAX_RANK)
        return td_invalid(error, "element_shape has %" PRId64 " dimensions; expected at most %d",
                          given->count, TD_MAX_RANK);
    for (shape->rank = 0; shape->rank < given->count; shape->rank++) {
        if (dims[shape->rank] < TD_UNKNOWN)
            return td_invalid(error, "%s; expected a length, or -1 for an unknown one",
                              TD_ENTRY_TEXT(frame, arg, shape->rank));
        shape->dims[shape->rank] = dims[shape->rank];
    }
    return TD_OK;
}

static bool is_known(const struct td_shape *shape) {
    bool known = shape->rank != TD_UNKNOWN;
    for (int i = 0; known && i < shape->rank; i++)
        known = shape->dims[i] != TD_UNKNOWN;
    return known;
}

// Adds what `other` knows to `shape`. Returns false if they disagree.
static bool merge(struct td_shape *shape, const struct td_shape *other) {
    if (shape->rank == TD_UNKNOWN)
        *shape = *other;
    for (int i = 0; shape->rank == other->rank && i < shape->rank; i++) {
        if (shape->dims[i] == TD_UNKNOWN)
            shape->dims[i] = other->dims[i];
    }
    return td_shape_matches(other, shape);
}

td_status td_element_shape_infer(const struct td_frame *frame, int arg,
                                 const struct td_elements *elements, struct td_shape *shape,
                                 td_error *error) {
    struct td_shape given;
    TD_TRY(td_element_shape_read(frame, arg, &given, error));
    *shape = elements->list->element_shape;
    // A list's elements all match its element shape, so a known one leaves nothing to look for.
    const int64_t count = is_known(shape) ? 0 : elements->count;
    if (!merge(shape, &given))
        return td_invalid(error, "element_shape = %s disagrees with the list's, which is %s",
                          TD_SHAPE_TEXT(&given), TD_SHAPE_TEXT(&elements->list->element_shape));
    for (int64_t i = 0; i < count; i++) {
        const struct td_tensor *element = td_elements_at(elements, i);
        if (!element || td_shape_equal(shape, &element->shape))
            continue;
        if (!td_shape_matches(shape, &element->shape))
            return td_invalid(error,
                              "element %" PRId64 " of input_handle has shape %s; expected %s",
                              elements->indices ? elements->indices[i] : i,
                              TD_SHAPE_TEXT(&element->shape), TD_SHAPE_TEXT(shape));
        *shape = element->shape;
    }
    if (!is_known(shape))
        return td_invalid(error,
                          "element_shape = %s is not fully known, and no set element of "
                          "input_handle settles it",
                          TD_SHAPE_TEXT(shape));
    return TD_OK;
}
