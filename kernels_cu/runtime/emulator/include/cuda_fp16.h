// Stands in for CUDA's header of this name.
#pragma once

#include "float16.h"

EMULATOR_FLOAT16(__half, __half2, half, 10)

using half = __half;
using half2 = __half2;
