// Ops between matrices and bands of their diagonals. Diagonal k > 0 is above the main one.
//
// Each first version is its V3 without the later parameters, whose defaults are what an absent
// argument reads as.
#include <string.h>
#include <sys/param.h>

#include "core/ops/family.h"
#include "core/ops/strided.h"

// How short diagonals are padded: superdiagonals first, then subdiagonals.
static const char *const alignments[] = {"RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT",
                                         NULL};
enum alignment { RIGHT_LEFT, LEFT_RIGHT, LEFT_LEFT, RIGHT_RIGHT };

enum { DIAG_DIAGONAL, DIAG_K, DIAG_ROWS, DIAG_COLUMNS, DIAG_PADDING, DIAG_ALIGN };
enum { PART_INPUT, PART_K, PART_PADDING, PART_ALIGN };
enum { SET_INPUT, SET_DIAGONAL, SET_K, SET_ALIGN };

// Diagonals low to high of a matrix. Packed, they are rows of `width`, the highest first.
struct band {
    int64_t low, high;
    int64_t rows, columns;
    int64_t width;
    enum alignment alignment;
};

static int64_t band_height(const struct band *band) {
    return band->high - band->low + 1;
}

static td_status read_band(const struct td_frame *frame, int k, int align, struct band *band,
                           td_error *error) {
    const int64_t farthest = INT64_MAX / 4; // so that sums of two cannot overflow
    const struct td_tensor *given = frame->args[k].tensor;
    *band = (struct band){.alignment = (enum alignment)frame->args[align].number};
    if (!given)
        return TD_OK;
    if (given->shape.rank > 1 || given->count < 1 || given->count > 2)
        return td_invalid(error, "k has shape %s; expected one diagonal, or a pair [low, high]",
                          TD_SHAPE_TEXT(&given->shape));
    const int64_t *ends = given->data;
    for (int i = 0; i < given->count; i++) {
        if (ends[i] < -farthest || ends[i] > farthest)
            return td_invalid(error, "%s is beyond any matrix", TD_ENTRY_TEXT(frame, k, i));
    }
    band->low = ends[0];
    band->high = ends[given->count - 1];
    if (band->low > band->high)
        return td_invalid(error,
                          "k = [%" PRId64 ", %" PRId64 "]; expected the lower diagonal first",
                          band->low, band->high);
    return TD_OK;
}

// Finds the band in the matrices of the first argument, and its packed shape.
static td_status find_band(struct td_frame *frame, int k, int align, struct td_shape *packed,
                           td_error *error) {
    struct band band;
    TD_TRY(td_expect_least_rank(frame, 0, 2, error));
    TD_TRY(read_band(frame, k, align, &band, error));
    *packed = *td_arg_shape(frame, 0);
    band.columns = packed->dims[--packed->rank];
    band.rows = packed->dims[--packed->rank];
    for (int i = 0; i < 2; i++) {
        const int64_t end = i ? band.high : band.low;
        if (end != 0 && (end <= -band.rows || end >= band.columns))
            return td_invalid(error, "%s is not in (%" PRId64 ", %" PRId64 "): input has shape %s",
                              TD_ENTRY_TEXT(frame, k, i), -band.rows, band.columns,
                              TD_SHAPE_TEXT(td_arg_shape(frame, 0)));
    }
    band.width = MIN(band.rows + MIN(band.high, 0), band.columns - MAX(band.low, 0));
    if (band.low < band.high)
        packed->dims[packed->rank++] = band_height(&band);
    packed->dims[packed->rank++] = band.width;
    return td_keep_plan(frame, &band, sizeof band, error);
}

static td_status check_part(struct td_frame *frame, td_error *error) {
    struct td_shape packed;
    TD_TRY(find_band(frame, PART_K, PART_ALIGN, &packed, error));
    td_frame_declare(frame, 0, frame->dtype, &packed);
    return TD_OK;
}

static td_status check_set(struct td_frame *frame, td_error *error) {
    struct td_shape packed;
    TD_TRY(find_band(frame, SET_K, SET_ALIGN, &packed, error));
    TD_TRY(td_expect_shape(frame, SET_DIAGONAL, &packed, "the shape of that band of input", error));
    td_frame_declare(frame, 0, frame->dtype, td_arg_shape(frame, SET_INPUT));
    return TD_OK;
}

static int64_t given_size(const struct td_frame *frame, int arg) {
    return td_arg_name(frame, arg) ? frame->args[arg].number : TD_UNKNOWN;
}

// The longest diagonal must end at an edge of the matrix.
static td_status size_matrix(const struct td_frame *frame, struct band *band, td_error *error) {
    const int64_t rows = given_size(frame, DIAG_ROWS), columns = given_size(frame, DIAG_COLUMNS);
    int64_t least_rows, least_columns;
    if (__builtin_sub_overflow(band->width, MIN(band->high, 0), &least_rows) ||
        __builtin_add_overflow(band->width, MAX(band->low, 0), &least_columns))
        return td_invalid(error, "diagonal and k need a matrix with 2^63 rows or columns");
    band->rows = rows == TD_UNKNOWN ? least_rows : rows;
    band->columns = columns == TD_UNKNOWN ? least_columns : columns;
    if (rows == TD_UNKNOWN && columns == TD_UNKNOWN)
        band->rows = band->columns = MAX(least_rows, least_columns);
    if (band->rows < least_rows || band->columns < least_columns ||
        (band->rows > least_rows && band->columns > least_columns))
        return td_invalid(error,
                          "num_rows = %" PRId64 " and num_cols = %" PRId64
                          " do not fit diagonal and k; expected at least %" PRId64 " and %" PRId64
                          ", and one of them exactly",
                          rows, columns, least_rows, least_columns);
    return TD_OK;
}

static td_status check_diag(struct td_frame *frame, td_error *error) {
    struct band band;
    TD_TRY(read_band(frame, DIAG_K, DIAG_ALIGN, &band, error));
    TD_TRY(td_expect_least_rank(frame, DIAG_DIAGONAL, band.low < band.high ? 2 : 1, error));
    struct td_shape shape = *td_arg_shape(frame, DIAG_DIAGONAL);
    if (band.low < band.high) {
        shape.dims[shape.rank - 2] = band_height(&band);
        TD_TRY(td_expect_shape(frame, DIAG_DIAGONAL, &shape, "with a row for each diagonal in k",
                               error));
    }
    band.width = shape.dims[shape.rank - 1];
    shape.rank -= band.low < band.high ? 2 : 1;
    TD_TRY(size_matrix(frame, &band, error));
    TD_TRY(td_shape_extend(&shape, &(struct td_shape){2, {band.rows, band.columns}}, 0, 2, error));
    td_frame_declare(frame, 0, frame->dtype, &shape);
    return td_keep_plan(frame, &band, sizeof band, error);
}

// Where diagonal k of `count` matrices lies, as a copy out of the packed band.
static struct td_strided locate(const struct band *band, int64_t k, int64_t count, ptrdiff_t size) {
    const int64_t row = MAX(-k, 0), column = MAX(k, 0);
    const int64_t length = MIN(band->rows - row, band->columns - column);
    const bool left =
        band->alignment == LEFT_LEFT || band->alignment == (k > 0 ? LEFT_RIGHT : RIGHT_LEFT);
    return (struct td_strided){
        .bytes = (size_t)size,
        .to_offset = (row * band->columns + column) * size,
        .from_offset = ((band->high - k) * band->width + (left ? 0 : band->width - length)) * size,
        .rank = 2,
        .axes = {{count, band->rows * band->columns * size, band_height(band) * band->width * size},
                 {length, (band->columns + 1) * size, size}},
    };
}

static void reverse(struct td_strided *copy) {
    *copy = (struct td_strided){
        copy->bytes,
        copy->from_offset,
        copy->to_offset,
        copy->rank,
        {{copy->axes[0].length, copy->axes[0].from_step, copy->axes[0].to_step},
         {copy->axes[1].length, copy->axes[1].from_step, copy->axes[1].to_step}},
    };
}

enum direction { UNPACK, PACK };

// Lays `background`, a tensor like the output or a scalar or NULL, under the band from `source`.
// It goes a few matrices at a time, so that the diagonals land in the cache.
static void copy_band(const struct td_frame *frame, const struct td_tensor *source,
                      const struct td_tensor *background, enum direction direction) {
    enum { GROUP_BYTES = 32 << 10 };
    const struct band *band = frame->plan;
    const struct td_tensor *output = frame->outputs[0].value.tensor;
    if (output->bytes == 0)
        return;
    const size_t size = td_dtype_size(frame->dtype);
    const size_t each =
        (size_t)(direction == PACK ? band_height(band) * band->width : band->rows * band->columns) *
        size;
    const size_t matrices = output->bytes / each, group = MAX(GROUP_BYTES / each, 1);
    const int64_t lowest = MAX(band->low, 1 - band->rows);
    const int64_t highest = MIN(band->high, band->columns - 1);
    for (size_t done = 0; done < matrices; done += group) {
        const size_t count = MIN(group, matrices - done);
        char *to = (char *)output->data + done * each;
        if (background && background->shape.rank > 0)
            memcpy(to, (const char *)background->data + done * each, count * each);
        else if (direction == UNPACK || band->low < band->high)
            td_fill(to, count * each, background);
        const char *from = (const char *)source->data + done * (source->bytes / matrices);
        for (int64_t k = lowest; source->bytes > 0 && k <= highest; k++) {
            struct td_strided copy = locate(band, k, (int64_t)count, (ptrdiff_t)size);
            if (direction == PACK)
                reverse(&copy);
            td_copy_strided(to, from, &copy);
        }
    }
}

static void run_diag(const struct td_frame *frame) {
    copy_band(frame, frame->args[DIAG_DIAGONAL].tensor, frame->args[DIAG_PADDING].tensor, UNPACK);
}

static void run_part(const struct td_frame *frame) {
    copy_band(frame, frame->args[PART_INPUT].tensor, frame->args[PART_PADDING].tensor, PACK);
}

static void run_set(const struct td_frame *frame) {
    copy_band(frame, frame->args[SET_DIAGONAL].tensor, frame->args[SET_INPUT].tensor, UNPACK);
}

// clang-format off
#define INPUT {"input", TD_PARAM_TENSOR, "Matrices, in the last two dimensions."}
#define MAIN_DIAGONAL {"diagonal", TD_PARAM_TENSOR, "Each matrix's diagonal, in the last dimension."}
#define BAND                                                                                       \
    {"diagonal", TD_PARAM_TENSOR, "Each matrix's diagonal, or its band with the highest first."}
#define K                                                                                          \
    {"k", TD_PARAM_INDICES,                                                                        \
     "A diagonal, or a band [low, high]. The default, 0, is the main one, and 1 is above it.",     \
     .optional = true}
#define SIZE(name, what)                                                                           \
    {name, TD_PARAM_INTEGER, "The number of " what ", or -1 to infer it.", .optional = true,       \
     .fallback = TD_UNKNOWN}
#define PADDING(where)                                                                             \
    {"padding_value", TD_PARAM_SCALAR, "The value " where "; 0 by default.", .optional = true}
#define ALIGN                                                                                      \
    {"align", TD_PARAM_CHOICE,                                                                     \
     "The side of the band's rows at which short superdiagonals, then subdiagonals, lie.",         \
     .optional = true, .choices = alignments}

#define DIAG .dtypes = TD_ALL_DTYPES, .outputs = {{"output"}}, .check = check_diag, .run = run_diag
#define PART                                                                                       \
    .dtypes = TD_ALL_DTYPES, .outputs = {{"diagonal"}}, .check = check_part, .run = run_part
#define SET .dtypes = TD_ALL_DTYPES, .outputs = {{"output"}}, .check = check_set, .run = run_set

static const struct td_op ops[] = {
    {
        .name = "MatrixDiag",
        .summary = "Makes square matrices with the given diagonals, and zeros elsewhere.",
        .example = TD_JSON({"diagonal": [1, 2, 3]}),
        .params = {MAIN_DIAGONAL},
        DIAG,
    },
    {
        .name = "MatrixDiagPart",
        .summary = "Reads the main diagonal of matrices.",
        .example = TD_JSON({"input": "w"}),
        .params = {INPUT},
        PART,
    },
    {
        .name = "MatrixSetDiag",
        .summary = "Copies matrices with a new main diagonal.",
        .example = TD_JSON({"input": "w", "diagonal": [0, 0]}),
        .params = {INPUT, MAIN_DIAGONAL},
        SET,
    },
    {
        .name = "MatrixDiagV3",
        .summary = "Makes matrices with the given band of diagonals.",
        .example = TD_JSON({"diagonal": [5, 6], "k": 1, "padding_value": 9}),
        .params = {BAND, K, SIZE("num_rows", "rows"), SIZE("num_cols", "columns"),
                   PADDING("outside the band"), ALIGN},
        DIAG,
    },
    {
        .name = "MatrixDiagPartV3",
        .summary = "Reads a band of diagonals of matrices.",
        .example = TD_JSON({"input": "w", "k": [-1, 1]}),
        .params = {INPUT, K, PADDING("that pads short diagonals"), ALIGN},
        PART,
    },
    {
        .name = "MatrixSetDiagV3",
        .summary = "Copies matrices with a new band of diagonals.",
        .example = TD_JSON({"input": "w", "diagonal": [0, 0], "k": -1}),
        .params = {INPUT, BAND, K, ALIGN},
        SET,
    },
};
// clang-format on

TD_FAMILY(td_diagonal_ops, "Diagonals", ops);
