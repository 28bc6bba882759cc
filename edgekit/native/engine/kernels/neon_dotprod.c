// Arm with sdot: the Cortex-A55, the Cortex-A76 and later.
#include "shared/dot_products.h"

enum { STREAMS = 2, PANEL = TOKENS };

#include "shared/kernel_set.h"

const struct kernels neon_dotprod_kernels = KERNELS("neon-dotprod", product, neon_floats);
