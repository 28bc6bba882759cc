#include "resizing.h"

enum { LANES = 16, STRIP_ROWS = 16, COLUMN_BYTES = STRIP_ROWS * CHANNELS };
// A weight is multiplied in two halves, since every CPU has quick products of 16 bits.
enum { HALF_BITS = WEIGHT_BITS / 2 };

typedef uint8_t u8x16 __attribute__((vector_size(16)));
typedef int16_t i16x16 __attribute__((vector_size(32)));
typedef int16_t i16x32 __attribute__((vector_size(64)));
typedef int32_t i32x16 __attribute__((vector_size(64)));
typedef int32_t i32x32 __attribute__((vector_size(128)));

#define INLINE static inline __attribute__((always_inline))

INLINE i16x16 levels_at(const uint8_t *from, size_t count) {
    u8x16 bytes = {0};
    memcpy(&bytes, from, count);
    return __builtin_convertvector(bytes, i16x16);
}

#ifdef __x86_64__
#define EVERY_OTHER(n)                                                                             \
    (n), (n) + 2, (n) + 4, (n) + 6, (n) + 8, (n) + 10, (n) + 12, (n) + 14, (n) + 16, (n) + 18,     \
        (n) + 20, (n) + 22, (n) + 24, (n) + 26, (n) + 28, (n) + 30

INLINE i16x32 interleaved(i16x16 one, i16x16 other) {
    return __builtin_shufflevector(one, other, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                   23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15,
                                   31);
}
#endif

// Returns one * first + other * second. x86 has one instruction for it, when it is written so.
INLINE i32x16 two_products(i16x16 one, i16x16 other, int32_t first, int32_t second) {
#ifdef __x86_64__
    i32x16 both = (i32x16){0} + (int32_t)((uint32_t)second << 16 | (uint16_t)first);
    i32x32 products = __builtin_convertvector(interleaved(one, other), i32x32) *
                      __builtin_convertvector((i16x32)both, i32x32);
    return __builtin_shufflevector(products, products, EVERY_OTHER(0)) +
           __builtin_shufflevector(products, products, EVERY_OTHER(1));
#else
    return __builtin_convertvector(one, i32x16) * (int16_t)first +
           __builtin_convertvector(other, i32x16) * (int16_t)second;
#endif
}

// Mixes the first `count` bytes of some lines, which is at most LANES.
INLINE void mix_lanes(const uint8_t *lines, size_t stride_bytes, struct taps taps, uint8_t *to,
                      size_t count) {
    const int32_t low_bits = (1 << HALF_BITS) - 1;
    i32x16 high = {0};
    i32x16 low = {0};
    for (size_t tap = 0; tap < taps.count; tap += 2) {
        size_t next = MIN(tap + 1, taps.count - 1);
        i16x16 one = levels_at(lines + tap * stride_bytes, count);
        i16x16 other = levels_at(lines + next * stride_bytes, count);
        int32_t first = taps.weights[tap];
        int32_t second = next > tap ? taps.weights[next] : 0;
        high += two_products(one, other, first >> HALF_BITS, second >> HALF_BITS);
        low += two_products(one, other, first & low_bits, second & low_bits);
    }
    i32x16 levels = (high * (1 << HALF_BITS) + low + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;
    levels = __builtin_elementwise_max(levels, (i32x16){0});
    u8x16 bytes =
        __builtin_convertvector(__builtin_elementwise_min(levels, (i32x16){0} + 255), u8x16);
    memcpy(to, &bytes, count);
}

// Makes one new line of `size_bytes` out of the lines that the taps name.
static void mix_lines(const uint8_t *lines, size_t stride_bytes, struct taps taps, uint8_t *to,
                      size_t size_bytes) {
    lines += taps.first * stride_bytes;
    size_t at = 0;
    for (; at + LANES <= size_bytes; at += LANES) {
        mix_lanes(lines + at, stride_bytes, taps, to + at, LANES);
    }
    if (at < size_bytes) {
        mix_lanes(lines + at, stride_bytes, taps, to + at, size_bytes - at);
    }
}

static struct image with_height(scope *s, struct image image, uint32_t height,
                                const struct filter *filter) {
    if (height == image.height) {
        return image;
    }
    const struct taps *taps = taps_of(s, filter, image.height, height);
    size_t row_bytes = (size_t)image.width * CHANNELS;
    uint8_t *pixels = allocate(s, height, row_bytes);
    for (size_t row = 0; row < height; row++) {
        mix_lines(image.pixels, image.stride_bytes, taps[row], pixels + row * row_bytes, row_bytes);
    }
    return (struct image){pixels, image.width, height, row_bytes};
}

// Copies pixels so that rows become columns.
static void transpose(struct image from, uint8_t *to, size_t stride_bytes) {
    for (size_t column = 0; column < from.width; column++) {
        const uint8_t *pixel = from.pixels + column * CHANNELS;
        uint8_t *line = to + column * stride_bytes;
        for (size_t row = 0; row < from.height; row++) {
            memcpy(line + row * CHANNELS, pixel + row * from.stride_bytes, CHANNELS);
        }
    }
}

// A strip of rows is turned on its side, so that its columns are lines which fill the lanes.
static struct image with_width(scope *s, struct image image, uint32_t width,
                               const struct filter *filter) {
    if (width == image.width) {
        return image;
    }
    const struct taps *taps = taps_of(s, filter, image.width, width);
    size_t row_bytes = (size_t)width * CHANNELS;
    uint8_t *pixels = allocate(s, image.height, row_bytes);
    uint8_t *columns = allocate(s, image.width, COLUMN_BYTES);
    uint8_t *mixed = allocate(s, width, COLUMN_BYTES);
    for (uint32_t top = 0; top < image.height; top += STRIP_ROWS) {
        uint32_t rows = MIN(image.height - top, (uint32_t)STRIP_ROWS);
        transpose(cropped(image, 0, top, image.width, rows), columns, COLUMN_BYTES);
        for (size_t n = 0; n < width; n++) {
            mix_lines(columns, COLUMN_BYTES, taps[n], mixed + n * COLUMN_BYTES, COLUMN_BYTES);
        }
        transpose((struct image){mixed, rows, width, COLUMN_BYTES}, pixels + top * row_bytes,
                  row_bytes);
    }
    return (struct image){pixels, width, image.height, row_bytes};
}

struct image resized(scope *s, struct image image, uint32_t width, uint32_t height,
                     const struct filter *filter) {
    // Each direction rounds to bytes, so their order shows in the pixels.
    int64_t lost_rows = (int64_t)image.height - height;
    bool is_height_first = lost_rows > 0 && lost_rows > 2 * ((int64_t)image.width - width);
    if (is_height_first) {
        image = with_height(s, image, height, filter);
    }
    return with_height(s, with_width(s, image, width, filter), height, filter);
}
