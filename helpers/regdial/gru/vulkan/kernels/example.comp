#version 450
// The shader that notebook 13 writes out. It is compiled with the others, so that the notebook needs no compiler.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint columns, depth; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };

void main() {
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    if (column >= columns) return;
    float sum = 0;
    for (uint k = 0; k < depth; k++) sum += a[row * depth + k] * b[k * columns + column];
    c[row * columns + column] = sum;
}
