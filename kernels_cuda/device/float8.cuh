// The float8 types, apart because their header is slow to compile. They saturate.
#pragma once

#include <cuda_fp8.h>

using float8_e4m3fn = __nv_fp8_e4m3;
using float8_e5m2 = __nv_fp8_e5m2;
