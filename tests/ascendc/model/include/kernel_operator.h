// A host model of part of the Ascend C API. These headers only carry types: the checks and the
// arithmetic are compiled once, behind model/calls.h.
#pragma once

#include "model/entry.h"
#include "model/operations.h"
#include "model/pipe.h"

#define GM_ADDR __gm__ uint8_t*
#define ASCEND_IS_AIV (::ascend_model::on_vector_core())
#define ASCEND_IS_AIC (!::ascend_model::on_vector_core())
