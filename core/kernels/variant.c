#include "core/kernels/variant.h"

const struct td_kernels TD_VARIANT(td_kernels)[1] = {{
    .find_outside = TD_VARIANT(td_find_outside),
    .gather = TD_VARIANT(td_gather),
    .scatter = TD_VARIANT(td_scatter),
    .copy_grid = TD_VARIANT(td_copy_grid),
    .pool = TD_VARIANT(td_pool),
    .draw_bits = TD_VARIANT(td_draw_bits),
    .make_uniform = TD_VARIANT(td_make_uniform),
    .make_normal = TD_VARIANT(td_make_normal),
    .store_rescaled = TD_VARIANT(td_store_rescaled),
}};
