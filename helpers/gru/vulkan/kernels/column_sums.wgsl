// sums += each column of x added up: the gradients of biases and gains, and the scores.

struct Sizes { width: u32, rows: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    var sum = 0.0;
    for (var row = 0u; row < s.rows; row++) {
        sum += x[row * s.width + id.x];
    }
    sums[id.x] += sum;
}
