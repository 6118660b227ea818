#version 450
// x[row] = table[ids[row]] * sqrt(width)

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width; };
layout(binding = 0) readonly buffer Ids { uint ids[]; };
#include "stored.glsl"
layout(binding = 2) writeonly buffer X { float x[]; };

void main() {
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    if (column < width) x[row * width + column] = stored(ids[row] * width + column) * sqrt(float(width));
}
