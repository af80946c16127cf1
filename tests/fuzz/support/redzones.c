// Aligning a tensor's data leaves spare bytes on both sides, where AddressSanitizer would miss a
// small overrun. The linker sends td_tensor_create here, to put them out of bounds.
#include <sanitizer/asan_interface.h>

#include "core/tensor.h"

__typeof__(td_tensor_create) __real_td_tensor_create, __wrap_td_tensor_create;

td_status __wrap_td_tensor_create(td_dtype dtype, const struct td_shape *shape,
                                  struct td_tensor **tensor, td_error *error) {
    enum { SPARE_BYTES = 64, SURELY_FROM_MALLOC = 1 << 20 };
    TD_TRY(__real_td_tensor_create(dtype, shape, tensor, error));
    const struct td_tensor *created = *tensor;
    if (created->bytes < SURELY_FROM_MALLOC) {
        ASAN_POISON_MEMORY_REGION(created + 1, SPARE_BYTES + created->bytes);
        ASAN_UNPOISON_MEMORY_REGION(created->data, created->bytes);
    }
    return TD_OK;
}
