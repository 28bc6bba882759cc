#include "session/generation.h"

const char *edgekit_build(void) {
    return BUILD;
}
