// Softmax with smoothed cross-entropy, and its backward pass: each row of logits is overwritten with its gradient.
// `scores` gets three numbers a row: the unsmoothed loss, and whether the target was first, or in the first five.

struct Sizes { symbols: u32, rows: u32, smoothing: f32, weight: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> targets: array<u32>;
@group(0) @binding(2) var<storage, read_write> logits: array<f32>;
@group(0) @binding(3) var<storage, read_write> scores: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.rows { return; }
    let first = id.x * s.symbols;
    let own = logits[first + targets[id.x]];
    var top = own;
    var rank = 0u;
    for (var i = 0u; i < s.symbols; i++) {
        top = max(top, logits[first + i]);
        rank += u32(logits[first + i] > own);
    }
    var total = 0.0;
    for (var i = 0u; i < s.symbols; i++) {
        total += exp(logits[first + i] - top);
    }
    for (var i = 0u; i < s.symbols; i++) {
        let wanted = s.smoothing / f32(s.symbols) + select(0.0, 1 - s.smoothing, i == targets[id.x]);
        logits[first + i] = (exp(logits[first + i] - top) / total - wanted) * s.weight;
    }
    scores[3 * id.x] = log(total) + top - own;
    scores[3 * id.x + 1] = f32(rank < 1);
    scores[3 * id.x + 2] = f32(rank < 5);
}
