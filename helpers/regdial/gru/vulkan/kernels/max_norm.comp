#version 450
// Shrink each row that is longer than `most` to that length.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, rows; float most; };
layout(binding = 0) buffer Weight { float weight[]; };

void main() {
    if (gl_GlobalInvocationID.x >= rows) return;
    uint first = gl_GlobalInvocationID.x * width;
    float squares = 0;
    for (uint at = first; at < first + width; at++) squares += weight[at] * weight[at];
    if (squares <= most * most) return;
    for (uint at = first; at < first + width; at++) weight[at] *= most / sqrt(squares);
}
