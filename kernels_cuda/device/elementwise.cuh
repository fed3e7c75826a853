// The functors of the elementwise family, each named by its message. They see widened values.
#pragma once

#include "elementwise/activations.cuh"
#include "elementwise/arithmetic.cuh"
#include "elementwise/coarse.cuh"
#include "elementwise/logic.cuh"
#include "elementwise/math.cuh"
