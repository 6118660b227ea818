// A thread owns a column and walks the rows in order, so the sums need no atomics and always round alike.

struct Sizes { width: u32, rows: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> ids: array<u32>;
@group(0) @binding(2) var<storage, read> by_x: array<f32>;
@group(0) @binding(3) var<storage, read_write> by_table: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    for (var row = 0u; row < s.rows; row++) {
        by_table[ids[row] * s.width + id.x] += by_x[row * s.width + id.x] * sqrt(f32(s.width));
    }
}
