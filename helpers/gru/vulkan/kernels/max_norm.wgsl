// Shrink each row that is longer than `most` to that length.

struct Sizes { width: u32, rows: u32, most: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read_write> weight: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.rows { return; }
    let first = id.x * s.width;
    var squares = 0.0;
    for (var at = first; at < first + s.width; at++) {
        squares += weight[at] * weight[at];
    }
    if squares <= s.most * s.most { return; }
    for (var at = first; at < first + s.width; at++) {
        weight[at] *= s.most / sqrt(squares);
    }
}
