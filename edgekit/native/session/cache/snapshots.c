#include "snapshots.h"

enum { FEWEST_SNAPSHOTS = 3, SNAPSHOT_BUDGET_BYTES = 64 << 20 };

size_t most_snapshots(uint64_t state_bytes) {
    uint64_t fitting = SNAPSHOT_BUDGET_BYTES / MAX(state_bytes, 1);
    return MIN(MAX(fitting, FEWEST_SNAPSHOTS), MOST_SNAPSHOTS);
}

struct snapshot latest_snapshot(const struct snapshots *snapshots, size_t tokens) {
    size_t count = snapshots->count;
    while (count && snapshots->items[count - 1].seen > tokens) {
        count--;
    }
    return count ? snapshots->items[count - 1] : (struct snapshot){0};
}

// Returns the one that is missed least. The older that they are, the further apart they are kept.
static size_t least_needed(const struct snapshots *snapshots, size_t seen) {
    size_t least = 0;
    double smallest_gap = 2;
    for (size_t n = 0; n < snapshots->count; n++) {
        size_t before = n ? snapshots->items[n - 1].seen : 0;
        size_t after = n + 1 < snapshots->count ? snapshots->items[n + 1].seen : seen;
        double gap = (double)(after - before) / (double)(seen - before);
        least = gap < smallest_gap ? n : least;
        smallest_gap = MIN(gap, smallest_gap);
    }
    return least;
}

uint8_t *add_snapshot(scope *s, struct snapshots *snapshots, size_t seen, uint64_t state_bytes) {
    uint8_t *bytes = NULL;
    if (snapshots->count < most_snapshots(state_bytes)) {
        bytes = malloc(state_bytes);
    } else {
        size_t gone = least_needed(snapshots, seen);
        bytes = snapshots->items[gone].bytes;
        memmove(&snapshots->items[gone], &snapshots->items[gone + 1],
                (--snapshots->count - gone) * sizeof(struct snapshot));
    }
    if (!bytes) {
        fail(s, EDGEKIT_OUT_OF_MEMORY, "There is no memory for a copy of the recurrent state.");
    }
    snapshots->items[snapshots->count++] = (struct snapshot){seen, bytes};
    return bytes;
}

void drop_snapshots(struct snapshots *snapshots, size_t tokens) {
    while (snapshots->count && snapshots->items[snapshots->count - 1].seen > tokens) {
        free(snapshots->items[--snapshots->count].bytes);
    }
}
