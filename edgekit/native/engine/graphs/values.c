// The instructions that take each value, or each row, by itself.
#include "running.h"

// An item has about so many floats.
enum { ITEM_FLOATS = 2048 };

// Both instructions' first sizes are the five of their views.
struct pieces {
    const struct running *run;
    uint32_t rows, columns, row_pieces, column_pieces;
};

struct piece {
    size_t first, second, third, row, column;
    uint32_t rows, columns;
};

static struct piece piece_numbered(const struct pieces *all, uint32_t number) {
    const uint32_t *size = all->run->instruction->size;
    uint32_t column = number % all->column_pieces * all->columns;
    uint32_t row = number / all->column_pieces % all->row_pieces * all->rows;
    uint32_t outer = number / all->column_pieces / all->row_pieces;
    return (struct piece){outer / size[2] / size[1],
                          outer / size[2] % size[1],
                          outer % size[2],
                          row,
                          column,
                          MIN(all->rows, size[3] - row),
                          MIN(all->columns, size[4] - column)};
}

static struct strided strided_at(const struct running *run, const struct view *view,
                                 struct piece at) {
    float *row = view_at(run, view, at.first, at.second, at.third, at.row);
    return (struct strided){row ? row + at.column * view->stride[4] : NULL, view->stride[3],
                            view->stride[4]};
}

static void share_pieces(struct running *run, work_on *work, uint32_t most_columns) {
    const uint32_t *size = run->instruction->size;
    uint32_t columns = MIN(size[4], most_columns);
    uint32_t rows = MAX(ITEM_FLOATS / LANES / MAX(parts_in(columns, LANES), 1U), 1U);
    struct pieces all = {run, rows, columns, parts_in(size[3], rows), parts_in(size[4], columns)};
    uint32_t outer = size[0] * size[1] * size[2];
    uint64_t vectors = (uint64_t)outer * size[3] * parts_in(size[4], LANES);
    share_items(run, threads_for(run, 8 * vectors), work, &all,
                outer * all.row_pieces * all.column_pieces);
}

static void map_pieces(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct running *run = ((struct pieces *)job)->run;
    const struct MAP_fields *own = &run->instruction->MAP;
    for (uint32_t item = first; item < end; item++) {
        struct piece at = piece_numbered(job, item);
        run->kernels->pixels.floats->map(
            &(struct mapping_rows){own->function, at.rows, at.columns, run->instruction->numbers,
                                   strided_at(run, &own->out, at), strided_at(run, &own->a, at),
                                   strided_at(run, &own->b, at)});
    }
}

// Values that lie far apart are read in narrow pieces, whose next rows then come from the cache.
void run_map(struct running *run) {
    share_pieces(run, map_pieces, run->instruction->MAP.a.stride[4] > 1 ? 4 * LANES : ITEM_FLOATS);
}

static void summarise_pieces(void *job, uint32_t first, uint32_t end, uint32_t thread) {
    (void)thread;
    const struct running *run = ((struct pieces *)job)->run;
    const struct ALONG_ROWS_fields *own = &run->instruction->ALONG_ROWS;
    const float *norm[] = {view_at(run, &own->gain, 0, 0, 0, 0),
                           view_at(run, &own->bias, 0, 0, 0, 0)};
    for (uint32_t item = first; item < end; item++) {
        struct piece at = piece_numbered(job, item);
        struct strided out = strided_at(run, &own->out, at);
        struct strided x = strided_at(run, &own->x, at);
        for (size_t row = 0; row < at.rows; row++) {
            run->kernels->pixels.floats->summarise(own->summary, out.start + row * out.row_floats,
                                                   x.start + row * x.row_floats, at.columns, norm,
                                                   run->instruction->numbers.slope);
        }
    }
}

void run_along_rows(struct running *run) {
    share_pieces(run, summarise_pieces, UINT32_MAX);
}
