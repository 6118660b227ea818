#version 450
// The first half of clipping: each thread adds the squares of its share of a gradient to a partial sum of its own.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint count, threads; };
layout(binding = 0) readonly buffer Gradient { float gradient[]; };
layout(binding = 1) buffer Partial { float partial[]; };

void main() {
    float sum = 0;
    for (uint at = gl_GlobalInvocationID.x; at < count; at += threads) sum += gradient[at] * gradient[at];
    partial[gl_GlobalInvocationID.x] += sum;
}
