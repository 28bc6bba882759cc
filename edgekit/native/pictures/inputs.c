#include "inputs.h"

#include "bundle/bundle.h"

enum { MOST_INPUT_SIDE = 8192 };
// This is what YOLO is trained with.
enum { LETTERBOX_GREY = 114 };

static struct size size_in(scope *s, const json *record, const char *key) {
    int64_t height = 0;
    int64_t width = 0;
    if (!json_whole(json_at(json_get(record, key), 0), 1, MOST_INPUT_SIDE, &height) ||
        !json_whole(json_at(json_get(record, key), 1), 1, MOST_INPUT_SIDE, &width)) {
        lacks_key(s, key);
    }
    return (struct size){(uint32_t)width, (uint32_t)height};
}

static uint32_t side_in(scope *s, const json *record, const char *key, uint32_t otherwise) {
    return json_get(record, key) ? whole_in(s, record, key, 1, MOST_INPUT_SIDE) : otherwise;
}

const struct recipe *recipe_in(scope *s, const json *record, bool takes_bytes) {
    struct recipe *recipe = NEW(s, struct recipe);
    *recipe = (struct recipe){
        .levels = levels_in(s, record, takes_bytes),
        .filter = filter_in(s, record),
        .size = size_in(s, record, "size"),
        .resize = size_in(s, record, "resize"),
        .fit = (enum fit)CHOICE_IN(s, record, "fit", "cover", "stretch", "letterbox",
                                   "proportional", "tile"),
        .crop_rounds_down = CHOICE_IN(s, record, "crop_rounding", "even", "down"),
        .longest = side_in(s, record, "longest", MOST_INPUT_SIDE),
        .multiple = side_in(s, record, "multiple", 1),
    };
    if (recipe->size.width > recipe->resize.width || recipe->size.height > recipe->resize.height) {
        lacks_key(s, "resize");
    }
    return recipe;
}

// Rounds a number that is not negative as Python does, with a half going to the even side.
static uint64_t rounded(double number) {
    uint64_t whole = (uint64_t)number;
    double rest = number - (double)whole;
    return whole + (rest > 0.5 || (rest == 0.5 && whole % 2));
}

static struct size covering(scope *s, struct size least, struct size picture) {
    uint64_t shorter = MIN(picture.width, picture.height);
    uint64_t width = (uint64_t)least.width * picture.width / shorter;
    uint64_t height = (uint64_t)least.height * picture.height / shorter;
    if (least.width != least.height) {
        double ratio =
            MIN((double)picture.height / least.height, (double)picture.width / least.width);
        width = rounded(picture.width / ratio);
        height = rounded(picture.height / ratio);
    }
    if (width * height > MOST_PIXELS) {
        refuse(s, "A picture of %u x %u is too long and thin to scale. Crop it.", picture.width,
               picture.height);
    }
    return (struct size){(uint32_t)width, (uint32_t)height};
}

static struct size inside(struct size box, struct size picture) {
    double ratio = MIN((double)box.width / picture.width, (double)box.height / picture.height);
    return (struct size){(uint32_t)MAX(rounded(picture.width * ratio), 1),
                         (uint32_t)MAX(rounded(picture.height * ratio), 1)};
}

// The sides are rounded as DETR's processor rounds them.
static struct size in_proportion(const struct recipe *recipe, struct size picture) {
    uint32_t shorter = MIN(picture.width, picture.height);
    uint32_t longer = MAX(picture.width, picture.height);
    double exact = recipe->size.height;
    if ((double)longer / shorter * exact > recipe->longest) {
        exact = (double)recipe->longest * shorter / longer;
    }
    if (rounded(exact) != shorter) {
        longer = (uint32_t)(exact * longer / shorter);
        shorter = (uint32_t)rounded(exact);
    }
    shorter = MAX(shorter - shorter % recipe->multiple, recipe->multiple);
    longer = MAX(longer - longer % recipe->multiple, recipe->multiple);
    return picture.height > picture.width ? (struct size){shorter, longer}
                                          : (struct size){longer, shorter};
}

static struct stretch centre_of(const struct recipe *recipe, uint32_t length, uint32_t wanted) {
    uint32_t spare = length - MIN(wanted, length);
    uint32_t first = recipe->crop_rounds_down ? spare / 2 : (uint32_t)rounded(spare / 2.0);
    return (struct stretch){first, first + length - spare};
}

struct placing placing_of(scope *s, const struct recipe *recipe, struct size picture) {
    struct placing placing = {.input = recipe->size, .scaled = picture};
    if (recipe->fit == FIT_COVER) {
        placing.scaled = covering(s, recipe->resize, picture);
    } else if (recipe->fit == FIT_STRETCH) {
        placing.scaled = recipe->resize;
    } else if (recipe->fit == FIT_PROPORTIONAL) {
        placing.input = placing.scaled = in_proportion(recipe, picture);
    } else if (recipe->fit == FIT_LETTERBOX) {
        placing.scaled = inside(recipe->size, picture);
        placing.left = (placing.input.width - placing.scaled.width) / 2;
        placing.top = (placing.input.height - placing.scaled.height) / 2;
    }
    placing.kept = (struct window){centre_of(recipe, placing.scaled.width, placing.input.width),
                                   centre_of(recipe, placing.scaled.height, placing.input.height)};
    return placing;
}

// Repeats a side's last pixel until there are so many.
static struct side extended(scope *s, struct side side, uint32_t count) {
    struct taps *taps = NEW_ARRAY(s, struct taps, count);
    for (size_t n = 0; n < count; n++) {
        taps[n] = side.taps[MIN(n, side.count - 1)];
    }
    return (struct side){taps, count};
}

static void fill_with_grey(const struct levels *levels, float *floats, struct size size) {
    struct canvas canvas = tensor_canvas(levels, floats, size);
    for (size_t colour = 0; colour < levels->channels; colour++) {
        float value = levels->values[colour][LETTERBOX_GREY];
        for (size_t n = 0; n < (size_t)size.width * size.height; n++) {
            floats[canvas.starts[colour] + n * canvas.across] = value;
        }
    }
}

// `source` is the picture, or else the kept part of it, which `is_scaled` already.
static void plan_for(scope *s, struct preparation *preparation, struct workers workers,
                     const struct recipe *recipe, const edgekit_picture *source, bool is_scaled) {
    preparation->plan = NULL;
    clear_arena(preparation->arena);
    scope *lasting = IN_ARENA(s, preparation->arena);
    struct placing placing = preparation->placing;
    struct size size = upright_size(source);
    struct scaling scaling =
        is_scaled ? scaling_to(s, NEAREST, size, size, whole_of(size))
                  : scaling_to(s, recipe->filter, size, placing.scaled, placing.kept);
    if (recipe->fit == FIT_TILE) {
        scaling.across = extended(s, scaling.across, placing.input.width);
        scaling.down = extended(s, scaling.down, placing.input.height);
    }
    edgekit_tensor input = picture_tensor(recipe->levels, NULL, placing.input);
    preparation->floats = NEW_ARRAY(lasting, float, count_of(&input));
    if (recipe->fit == FIT_LETTERBOX) {
        fill_with_grey(recipe->levels, preparation->floats, placing.input);
    }
    preparation->plan = plan_resampling(lasting, workers, source, scaling);
}

static bool are_alike(const edgekit_picture *one, const edgekit_picture *other) {
    return one->width == other->width && one->height == other->height &&
           one->format == other->format && one->rotation == other->rotation;
}

edgekit_tensor prepared(scope *s, struct preparation *preparation, struct workers workers,
                        const struct recipe *recipe, const edgekit_picture *picture) {
    struct placing placing = placing_of(s, recipe, upright_size(picture));
    bool is_scaled = recipe->filter == LINEAR && recipe->fit != FIT_TILE && !is_yuv(picture);
    edgekit_picture source =
        is_scaled ? resized(s, workers, picture, LINEAR, placing.scaled, placing.kept) : *picture;
    if (!preparation->plan || !are_alike(picture, &preparation->latest)) {
        preparation->latest = *picture;
        preparation->placing = placing;
        plan_for(s, preparation, workers, recipe, &source, is_scaled);
    }
    struct canvas canvas = tensor_canvas(recipe->levels, preparation->floats, placing.input);
    canvas.floats += placing.top * canvas.down + placing.left * canvas.across;
    resample(preparation->plan, &source, canvas);
    return picture_tensor(recipe->levels, preparation->floats, placing.input);
}
