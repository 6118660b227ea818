#version 450
// c (+)= a b with a thread for each output: the definition of product.comp, and the baseline of its speed.

#define PARTS 1
#define OWN_SIZES bool add;
#include "factors.glsl"

layout(local_size_x = 64) in;
layout(binding = 2) buffer C { float c[]; };

void main() {
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y, at = row * columns + column;
    if (column >= columns) return;
    float sum = 0;
    for (uint k = 0; k < depth; k++) {
        sum += a[a_start + row * a_row + k * a_depth] * stored(k * b_depth + column * b_column);
    }
    c[at] = add ? c[at] + sum : sum;
}
