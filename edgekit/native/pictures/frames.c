#include "frames.h"

#include "base/sha256.h"

static uint64_t halved(uint64_t length) {
    return (length + 1) / 2;
}

// Where U and V follow Y in one buffer.
struct layout {
    uint64_t u_at, v_at, stride, pixel_stride;
};

static struct layout layout_of(const edgekit_picture *picture) {
    uint64_t start = (uint64_t)stride_of(picture) * picture->height;
    uint64_t half = halved(stride_of(picture));
    if (picture->format == EDGEKIT_I420) {
        return (struct layout){start, start + half * halved(picture->height), half, 1};
    }
    bool is_v_first = picture->format == EDGEKIT_NV21;
    return (struct layout){start + is_v_first, start + !is_v_first, 2 * half, 2};
}

// A camera's last row may end without its gap, here and in Y.
static uint64_t chroma_bytes(const edgekit_picture *picture, uint64_t stride,
                             uint64_t pixel_stride) {
    return stride * (halved(picture->height) - 1) + pixel_stride * (halved(picture->width) - 1) + 1;
}

static void check_room(scope *s, const edgekit_picture *picture, uint64_t needed_bytes,
                       const char *buffer, uint64_t size_bytes) {
    if (size_bytes < needed_bytes) {
        refuse(s, "A picture of %u x %u needs %s bytes, and %s has %s.", picture->width,
               picture->height, with_commas(s, needed_bytes), buffer, with_commas(s, size_bytes));
    }
}

static void check_chroma(scope *s, const edgekit_picture *picture) {
    const edgekit_chroma *chroma = picture->chroma;
    if (!is_yuv(picture) || !chroma->u || !chroma->v) {
        refuse(s, "A picture's chroma needs a format of YUV, and both U and V.");
    }
    if (chroma->pixel_stride != 1 && chroma->pixel_stride != 2) {
        refuse(s, "The pixel stride of U and V must be 1 or 2, not %u.", chroma->pixel_stride);
    }
    uint64_t row_bytes = chroma_bytes(picture, 0, chroma->pixel_stride);
    if (chroma->stride < row_bytes) {
        refuse(s, "The stride of U and V is %u bytes, and each of their rows takes %s.",
               chroma->stride, with_commas(s, row_bytes));
    }
    check_room(s, picture, chroma_bytes(picture, chroma->stride, chroma->pixel_stride),
               "each of U and V", chroma->size_bytes);
}

void check_picture_size(scope *s, struct size size) {
    if (!size.width || !size.height) {
        refuse(s, "A picture of %u x %u has no pixels.", size.width, size.height);
    }
    if (MAX(size.width, size.height) > MOST_SIDE ||
        (uint64_t)size.width * size.height > MOST_PIXELS) {
        refuse(s, "A picture of %u x %u is over the limit of %s pixels, or of %s on one side.",
               size.width, size.height, with_commas(s, MOST_PIXELS), with_commas(s, MOST_SIDE));
    }
}

void check_picture(scope *s, const edgekit_picture *picture) {
    if ((uint32_t)picture->format > EDGEKIT_I420) {
        refuse(s, "A picture has the unknown format %u.", (uint32_t)picture->format);
    }
    if ((uint32_t)picture->range > EDGEKIT_LIMITED_RANGE) {
        refuse(s, "A picture has the unknown colour range %u.", (uint32_t)picture->range);
    }
    if (picture->rotation % 90 || picture->rotation > 270) {
        refuse(s, "A picture's rotation must be 0, 90, 180 or 270, not %u.", picture->rotation);
    }
    check_picture_size(s, (struct size){picture->width, picture->height});
    if (!picture->pixels) {
        refuse(s, "A picture has no pixels.");
    }
    size_t row_bytes = picture->width * pixel_bytes(picture->format);
    if (stride_of(picture) < row_bytes) {
        refuse(s, "A picture's stride is %u bytes, and each of its rows takes %zu.",
               picture->stride, row_bytes);
    }
    uint64_t needed_bytes = (uint64_t)stride_of(picture) * (picture->height - 1) + row_bytes;
    if (picture->chroma) {
        check_chroma(s, picture);
    } else if (is_yuv(picture)) {
        struct layout layout = layout_of(picture);
        needed_bytes = MAX(layout.u_at, layout.v_at) +
                       chroma_bytes(picture, layout.stride, layout.pixel_stride);
    }
    check_room(s, picture, needed_bytes, "its buffer", picture->size_bytes);
}

edgekit_chroma chroma_of(const edgekit_picture *picture) {
    if (picture->chroma) {
        return *picture->chroma;
    }
    struct layout layout = layout_of(picture);
    return (edgekit_chroma){
        .u = picture->pixels + layout.u_at,
        .v = picture->pixels + layout.v_at,
        .size_bytes = picture->size_bytes - MAX(layout.u_at, layout.v_at),
        .stride = (uint32_t)layout.stride,
        .pixel_stride = (uint32_t)layout.pixel_stride,
    };
}

const char *picture_identity(scope *s, const edgekit_picture *picture) {
    const char *text =
        format(s, "%u %u %u %d %s", picture->width, picture->height, picture->stride,
               (int)picture->format, sha256(picture->pixels, (size_t)picture->size_bytes).hex);
    if (picture->rotation || picture->range) {
        text = format(s, "%s %u %d", text, picture->rotation, (int)picture->range);
    }
    const edgekit_chroma *chroma = picture->chroma;
    if (chroma) {
        size_t size_bytes = (size_t)chroma->size_bytes;
        text = format(s, "%s %u %u %s %s", text, chroma->stride, chroma->pixel_stride,
                      sha256(chroma->u, size_bytes).hex, sha256(chroma->v, size_bytes).hex);
    }
    return text;
}
