#version 450
// Round a trained matrix to fp16, two numbers to a word. A row of threads does `width` words.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width, count; };
layout(binding = 0) readonly buffer Weight { float weight[]; };
layout(binding = 1) writeonly buffer Stored { uint words[]; };

void main() {
    uint at = gl_GlobalInvocationID.y * width + gl_GlobalInvocationID.x;
    if (gl_GlobalInvocationID.x >= width || 2 * at >= count) return;
    uvec2 pair = floatBitsToUint(vec2(weight[2 * at], weight[min(2 * at + 1, count - 1)]));
    words[at] = packHalf2x16(uintBitsToFloat((pair + 0x1000) & 0xffffe000));  // to the nearest: some drivers only cut
}
