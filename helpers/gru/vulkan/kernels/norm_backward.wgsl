// `gradient` comes in as that of the norm's result and leaves as that of its sum. `by_gain` gets each row's share of
// the gain's gradient, for column_sums.wgsl to add up.

struct Sizes { width: u32, lanes: u32, rows: u32, epsilon: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> states: array<f32>;
@group(0) @binding(3) var<storage, read> gain: array<f32>;
@group(0) @binding(4) var<storage, read_write> gradient: array<f32>;
@group(0) @binding(5) var<storage, read_write> by_gain: array<f32>;

fn sum_at(at: u32) -> f32 { return x[at] + states[at + s.lanes * s.width]; }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.rows { return; }
    let first = id.x * s.width;
    var means = vec2f(0);  // of the sum's square, and of the sum times its gradient
    for (var i = 0u; i < s.width; i++) {
        let sum = sum_at(first + i);
        means += sum * vec2f(sum, gradient[first + i] * gain[i]);
    }
    means /= f32(s.width);
    let scale = inverseSqrt(means.x + s.epsilon);
    for (var i = 0u; i < s.width; i++) {
        let unit = sum_at(first + i) * scale;
        by_gain[first + i] = gradient[first + i] * unit;
        gradient[first + i] = (gradient[first + i] * gain[i] - unit * means.y * scale) * scale;
    }
}
