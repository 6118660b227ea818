// Binding 1 of a kernel that reads weights. With HALF each word holds two fp16 numbers, which needs no device feature.

layout(constant_id = 0) const bool HALF = false;
layout(binding = 1) readonly buffer Stored { uint words[]; };

float stored(uint at) {
    return HALF ? unpackHalf2x16(words[at >> 1] >> (16 * (at & 1))).x : uintBitsToFloat(words[at]);
}
