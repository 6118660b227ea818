#version 450
// c = a b, or with `add`, c += a b.

#define PARTS 4
#define OWN_SIZES bool add;
#include "plain.glsl"

layout(binding = 2) buffer C { float c[]; };

void finish(uint row, uint unit, vec4 sums) {
    [[unroll]] for (uint part = 0; part < PARTS; part++) {
        uint column = column_of(unit, part), at = row * columns + column;
        if (column < columns) c[at] = add ? c[at] + sums[part] : sums[part];
    }
}
