// Stands in for CUDA's header of this name.
#pragma once

#include "float16.h"

EMULATOR_FLOAT16(__nv_bfloat16, __nv_bfloat162, bfloat16, 7)

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
