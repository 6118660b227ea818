#version 450
// A thread owns a column and walks the rows in order, so the sums need no atomics and always round alike.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, rows; };
layout(binding = 0) readonly buffer Ids { uint ids[]; };
layout(binding = 1) readonly buffer ByX { float by_x[]; };
layout(binding = 2) buffer ByTable { float by_table[]; };

void main() {
    uint column = gl_GlobalInvocationID.x;
    if (column >= width) return;
    for (uint row = 0; row < rows; row++) {
        by_table[ids[row] * width + column] += by_x[row * width + column] * sqrt(float(width));
    }
}
