// What a graph's instructions can do. The checker, the interpreter and Python's writer all read
// this one table, each with its own meaning for OPERATION. Files hold each row's number, so a new
// row goes last.
//
//   OPERATION(kind, the function that computes it, (its sizes), (its operands), a rule for its
//             sizes, a rule for each operand)
//
// An operand is a view with five axes, the last of which is the channels. check.c defines the words
// of the rules. An instruction also has four floats, its `numbers`.
// clang-format off

#define WINDOW_SIZES batch, height, width, channels, out_height, out_width, \
    window_y, window_x, stride_y, stride_x, dilation_y, dilation_x, top, left

// A matrix times each patch of x, whose columns are [window_y][window_x][channels]. This is a
// convolution, a linear layer, or the product of two activations. x is first multiplied by `gate`.
// The sums are scaled and biased by `terms`, and gain `residual`. They are then clamped by the
// numbers, or gated by them, and pass through `function`. Without terms, the scale is the slope.
OPERATION(CONVOLUTION, run_convolution,
    (WINDOW_SIZES, groups, outputs, arithmetic, is_gated, function),
    (out, x, weights, terms, gate, residual),
    HAS_SMALL_WINDOW && arithmetic <= INTEGERS && function < FUNCTIONS &&
        COLUMNS <= (arithmetic == INTEGERS ? MOST_INTEGER_COLUMNS : MOST_SIZE) &&
        (!GIVEN(gate) || (arithmetic == INTEGERS && window_y * window_x == 1)) &&
        (!GIVEN(residual) || (!is_gated && STRIDE(residual, 3) == STRIDE(out, 3))),
    WRITTEN(VECTORS(groups, batch, 1, out_height * out_width, outputs)),
    LANES_OR_SCALARS(groups, batch, height, width, channels),
    arithmetic == FLOATS ? VECTORS(groups, batch, TILES_FOR(outputs), COLUMNS, LANES)
                         : LINES(groups, batch, TILES_FOR(outputs), LINES_FOR(COLUMNS), LANES),
    WHEN(GIVEN(terms) || arithmetic != FLOATS,
         LINES(groups, 1, 1, TILES_FOR(outputs) * TERMS, LANES)),
    WHEN(GIVEN(gate), VECTORS(groups, batch, 1, 1, channels)),
    WHEN(GIVEN(residual), VECTORS(groups, batch, 1, out_height * out_width, outputs)))

// A filter for each channel, whose bias is its last tap. It ends as a CONVOLUTION does. `sums` gets
// the sum of each row of the output. With `inputs`, x has so many channels, and first passes through
// a pointwise layer whose output never leaves the CPU's cache. `limits` are that layer's numbers.
OPERATION(DEPTHWISE, run_depthwise,
    (WINDOW_SIZES, is_gated, inputs, arithmetic, is_expansion_gated),
    (out, x, taps, sums, weights, terms, limits),
    HAS_SMALL_WINDOW && arithmetic <= INTEGERS && inputs <= MOST_INTEGER_COLUMNS &&
        top <= MOST_PADDING && left <= MOST_PADDING,
    WRITTEN(VECTORS(1, batch, out_height, out_width, channels)),
    VECTORS(1, batch, height, width, inputs ? inputs : channels),
    LINES(1, 1, TILES_FOR(channels), window_y * window_x + 1, LANES),
    WHEN(GIVEN(sums), WRITTEN(VECTORS(1, batch, out_height, 1, channels))),
    WHEN(inputs, LINES(1, 1, TILES_FOR(channels),
                       arithmetic == FLOATS ? inputs : LINES_FOR(inputs), LANES)),
    WHEN(inputs, LINES(1, 1, 1, TILES_FOR(channels) * TERMS, LANES)),
    WHEN(inputs, VECTORS(1, 1, 1, 1, 4)))

// A function of each value of a, or of a and b. Any strides do, so this also moves values.
OPERATION(MAP, run_map,
    (first, second, third, rows, columns, function),
    (out, a, b),
    function < FUNCTIONS,
    WRITTEN(LANES_OR_SCALARS(first, second, third, rows, columns)),
    LANES_OR_SCALARS(first, second, third, rows, columns),
    WHEN(GIVEN(b), LANES_OR_SCALARS(first, second, third, rows, columns)))

// A function of each whole row of x. A norm has its epsilon as the first number.
OPERATION(ALONG_ROWS, run_along_rows,
    (first, second, third, rows, columns, summary),
    (out, x, gain, bias),
    summary < SUMMARIES,
    WRITTEN(VECTORS(first, second, third, rows, summary <= ROW_NORM ? columns : 1)),
    VECTORS(first, second, third, rows, columns),
    WHEN(summary == ROW_NORM, VECTORS(1, 1, 1, 1, columns)),
    WHEN(summary == ROW_NORM, VECTORS(1, 1, 1, 1, columns)))

// The largest value in each window, or the sum over `divisor`. With 0, that is how many there are.
OPERATION(POOL, run_pool,
    (WINDOW_SIZES, is_largest, divisor),
    (out, x),
    stride_y && stride_x && dilation_y == 1 && dilation_x == 1,
    WRITTEN(VECTORS(1, batch, out_height, out_width, channels)),
    VECTORS(1, batch, height, width, channels))

// Row n of the output lies at (n * times_y + plus_y - minus_y) / over_y in x, and columns likewise.
// It takes the row at or before that place, or mixes the two around it.
OPERATION(RESIZE, run_resize,
    (batch, height, width, channels, out_height, out_width, times_y, plus_y, minus_y, over_y,
     times_x, plus_x, minus_x, over_x, is_linear),
    (out, x),
    over_y && over_x,
    WRITTEN(VECTORS(1, batch, out_height, out_width, channels)),
    VECTORS(1, batch, height, width, channels))

// clang-format on
#undef OPERATION
