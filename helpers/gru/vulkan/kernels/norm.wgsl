// y = RMSNorm(x + the layer's output) * gain, a thread for each row. The output is `states` from its second time on.

struct Sizes { width: u32, lanes: u32, rows: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> states: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read_write> y: array<f32>;

fn sum_at(at: u32) -> f32 { return x[at] + states[at + s.lanes * s.width]; }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.rows { return; }
    let first = id.x * s.width;
    var squares = 0.0;
    for (var i = 0u; i < s.width; i++) {
        let sum = sum_at(first + i);
        squares += sum * sum;
    }
    let scale = inverseSqrt(squares / f32(s.width) + s.epsilon);
    for (var i = 0u; i < s.width; i++) {
        y[first + i] = sum_at(first + i) * scale * gain[i];
    }
}
