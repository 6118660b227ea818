// What plain.glsl and cooperative.glsl share. Either one works out a b, for any strides, so that a transpose is free.
// A unit is PARTS columns, and the kernel's own `finish` gets their sums together: four neighbours, or a GRU unit's
// three gates, which lie a width apart.

#extension GL_EXT_control_flow_attributes : require

layout(push_constant) uniform Sizes {
    uint rows, columns, depth, units;
    uint a_start, a_row, a_depth, b_depth, b_column;
    float scale;  // for a, before it is rounded to fp16
    OWN_SIZES
};
layout(binding = 0) readonly buffer A { float a[]; };
#include "stored.glsl"

uint column_of(uint unit, uint part) { return PARTS == 4 ? 4 * unit + part : unit + part * units; }

void finish(uint row, uint unit, vec4 sums);
