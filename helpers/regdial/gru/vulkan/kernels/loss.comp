#version 450
// Softmax with smoothed cross-entropy, and its backward pass: each row of logits is overwritten with its gradient.
// `scores` gets three numbers a row: the unsmoothed loss, and whether the target was first, or in the first five.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint symbols, rows; float smoothing, weight; };
layout(binding = 0) readonly buffer Targets { uint targets[]; };
layout(binding = 1) buffer Logits { float logits[]; };
layout(binding = 2) writeonly buffer Scores { float scores[]; };

void main() {
    uint row = gl_GlobalInvocationID.x, first = row * symbols, rank = 0;
    if (row >= rows) return;
    uint target = targets[row];
    float own = logits[first + target], top = own, total = 0;
    for (uint i = 0; i < symbols; i++) {
        top = max(top, logits[first + i]);
        rank += uint(logits[first + i] > own);
    }
    for (uint i = 0; i < symbols; i++) total += exp(logits[first + i] - top);
    for (uint i = 0; i < symbols; i++) {
        float wanted = smoothing / symbols + (i == target ? 1 - smoothing : 0);
        logits[first + i] = (exp(logits[first + i] - top) / total - wanted) * weight;
    }
    scores[3 * row] = log(total) + top - own;
    scores[3 * row + 1] = float(rank < 1);
    scores[3 * row + 2] = float(rank < 5);
}
