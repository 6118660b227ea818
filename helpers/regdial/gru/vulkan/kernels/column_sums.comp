#version 450
// sums += each column of x added up: the gradients of biases and gains, and the scores.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, rows; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Sums { float sums[]; };

void main() {
    uint column = gl_GlobalInvocationID.x;
    if (column >= width) return;
    float sum = 0;
    for (uint row = 0; row < rows; row++) sum += x[row * width + column];
    sums[column] += sum;
}
