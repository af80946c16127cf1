// Elements in a vector register, where 16-bit floats are float32. Kernels load a chunk of a row
// into lanes, compute, and store it.
#pragma once

#include "core/kernels/half.h"
#include "core/kernels/variant.h"

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// X(dtype, the type to compute in, ...). Unsigned arithmetic wraps, and serves signed dtypes too
// wherever the sign makes no difference.
#define TD_EACH_FLOAT(X, ...)                                                                      \
    X(TD_FLOAT16, float, __VA_ARGS__)                                                              \
    X(TD_BFLOAT16, float, __VA_ARGS__)                                                             \
    X(TD_FLOAT32, float, __VA_ARGS__)                                                              \
    X(TD_FLOAT64, double, __VA_ARGS__)
#define TD_EACH_UNSIGNED(X, ...)                                                                   \
    X(TD_UINT8, uint8_t, __VA_ARGS__)                                                              \
    X(TD_UINT16, uint16_t, __VA_ARGS__)                                                            \
    X(TD_UINT32, uint32_t, __VA_ARGS__)                                                            \
    X(TD_UINT64, uint64_t, __VA_ARGS__)
#define TD_EACH_SIGNED(X, ...)                                                                     \
    X(TD_INT8, int8_t, __VA_ARGS__)                                                                \
    X(TD_INT16, int16_t, __VA_ARGS__)                                                              \
    X(TD_INT32, int32_t, __VA_ARGS__)                                                              \
    X(TD_INT64, int64_t, __VA_ARGS__)
#define TD_SIGNED_TWIN(dtype) ((dtype)-TD_UINT8 + TD_INT8)

// What a template needs to know of a dtype, as constants.
struct td_format {
    td_dtype dtype;
    size_t size;      // in memory
    size_t lane_size; // in a register
};
#define TD_FORMAT(dtype, real)                                                                     \
    ((struct td_format){dtype, (dtype) <= TD_BFLOAT16 ? 2 : sizeof(real), sizeof(real)})

// Calls step(at, lanes, ...) over `count` elements: in whole vectors, then in short ones, then one
// by one. Each call's `lanes` is a constant.
#define TD_IN_CHUNKS(count, format, step, ...)                                                     \
    do {                                                                                           \
        const size_t whole = TD_VECTOR_BYTES / (format).lane_size, part = 16 / (format).lane_size; \
        size_t at = 0;                                                                             \
        for (; at + whole <= (count); at += whole)                                                 \
            step(at, whole, __VA_ARGS__);                                                          \
        for (; part < whole && at + part <= (count); at += part)                                   \
            step(at, part, __VA_ARGS__);                                                           \
        for (; at < (count); at++)                                                                 \
            step(at, 1, __VA_ARGS__);                                                              \
    } while (0)

// A row that is shorter than a wide vector gets a loop of its own, or it would pay for the choice
// of vectors that the baseline does not have. TD_NARROW tells the compiler of the bound.
#define TD_IS_NARROW(width, format)                                                                \
    (TD_VECTOR_BYTES > 16 && (width) < TD_VECTOR_BYTES / (format).lane_size)
#define TD_NARROW(width, format) ((width) % (TD_VECTOR_BYTES / (format).lane_size))

// Changes the width of each lane. A loop would be cut up to suit the narrower type.
#define TD_RESIZE_IF(count, to_type, from_type)                                                    \
    if (lanes == (count)) {                                                                        \
        typedef TD_VECTOR(to_type, count) resized;                                                 \
        typedef TD_VECTOR(from_type, count) given;                                                 \
        *(resized *)to = __builtin_convertvector(*(const given *)from, resized);                   \
    }
#define TD_RESIZE(name, to_type, from_type)                                                        \
    TD_TEMPLATE void name(to_type to[], const from_type from[], size_t lanes) {                    \
        TD_RESIZE_IF(TD_VECTOR_BYTES / 4, to_type, from_type)                                      \
        TD_RESIZE_IF(4, to_type, from_type)                                                        \
        if (lanes == 1)                                                                            \
            *to = (to_type)(*from);                                                                \
    }
TD_RESIZE(td_extend_lanes, uint32_t, uint16_t)
TD_RESIZE(td_truncate_lanes, uint16_t, uint32_t)

// Compilers do not find the instructions for float16 by themselves.
#if defined(__F16C__)
enum { TD_NATIVE_FLOAT16 = true };

TD_TEMPLATE void td_widen_natively(float *to, const uint16_t *from, size_t lanes) {
#ifdef __AVX512F__
    if (lanes == 16)
        _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)));
#endif
    if (lanes == 8)
        _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)));
    if (lanes == 4)
        _mm_storeu_ps(to, _mm_cvtph_ps(_mm_loadl_epi64((const void *)from)));
    if (lanes == 1)
        *to = _cvtsh_ss(*from);
}

TD_TEMPLATE void td_narrow_natively(uint16_t *to, const float *from, size_t lanes) {
#ifdef __AVX512F__
    if (lanes == 16)
        _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(_mm512_loadu_ps(from), 0));
#endif
    if (lanes == 8)
        _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), 0));
    if (lanes == 4)
        _mm_storel_epi64((void *)to, _mm_cvtps_ph(_mm_loadu_ps(from), 0));
    if (lanes == 1)
        *to = _cvtss_sh(*from, 0);
}
#elif defined(__aarch64__)
enum { TD_NATIVE_FLOAT16 = true };

TD_TEMPLATE void td_widen_natively(float *to, const uint16_t *from, size_t lanes) {
    if (lanes == 4)
        vst1q_f32(to, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))));
    else
        *to = vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(*from))), 0);
}

TD_TEMPLATE void td_narrow_natively(uint16_t *to, const float *from, size_t lanes) {
    if (lanes == 4)
        vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from))));
    else
        *to = vget_lane_u16(vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32(*from))), 0);
}
#else
enum { TD_NATIVE_FLOAT16 = false };
#define td_widen_natively(...) (void)0
#define td_narrow_natively(...) (void)0
#endif

TD_TEMPLATE void td_load_lanes(void *to, const void *from, size_t lanes, struct td_format format) {
    if (format.size == format.lane_size) {
        td_copy_vector(to, from, lanes * format.size);
    } else if (format.dtype == TD_FLOAT16 && TD_NATIVE_FLOAT16) {
        td_widen_natively(to, from, lanes);
    } else {
        uint32_t halves[TD_VECTOR_BYTES / sizeof(float)] = {0};
        td_extend_lanes(halves, from, lanes);
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            ((float *)to)[i] = format.dtype == TD_FLOAT16 ? td_float16_widen(halves[i])
                                                          : td_bfloat16_widen(halves[i]);
    }
}

// The sign and payload of a computed NaN depend on the processor, and on the order in which the
// compiler put the operands. So each is replaced with the positive quiet NaN.
TD_TEMPLATE void td_canonicalize_nans(void *values, size_t lanes, struct td_format format) {
    float *singles = values;
    double *doubles = values;
    if (format.dtype == TD_FLOAT64) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            doubles[i] = __builtin_isnan(doubles[i]) ? __builtin_nan("") : doubles[i];
    } else if (format.dtype < TD_FLOAT64) {
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            singles[i] = __builtin_isnan(singles[i]) ? __builtin_nanf("") : singles[i];
    }
}

// For computed values. It may change those in `from`.
TD_TEMPLATE void td_store_lanes(void *to, void *from, size_t lanes, struct td_format format) {
    td_canonicalize_nans(from, lanes, format);
    if (format.size == format.lane_size) {
        td_copy_vector(to, from, lanes * format.size);
    } else if (format.dtype == TD_FLOAT16 && TD_NATIVE_FLOAT16) {
        td_narrow_natively(to, from, lanes);
    } else {
        const float *wide = from;
        uint32_t halves[TD_VECTOR_BYTES / sizeof(float)];
        TD_VECTORIZE
        for (size_t i = 0; i < lanes; i++)
            halves[i] = format.dtype == TD_FLOAT16 ? td_float16_narrow(wide[i])
                                                   : td_bfloat16_narrow(wide[i]);
        td_truncate_lanes(to, halves, lanes);
    }
}
