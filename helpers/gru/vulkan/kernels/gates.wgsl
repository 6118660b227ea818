// One time step of torch's GRU cell, given its two products:
//   r = sigmoid(x_r + h_r)   z = sigmoid(x_z + h_z)   n = tanh(x_n + r h_n)   h' = n + z (h - n)
// A lane whose id is PAD keeps its state. With `keep`, r, z, n and h_n are stored for the backward pass.

struct Sizes { width: u32, lanes: u32, time: u32, keep: u32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> ids: array<u32>;
@group(0) @binding(2) var<storage, read> from_input: array<f32>;  // (times, lanes, 3 width)
@group(0) @binding(3) var<storage, read> from_state: array<f32>;  // (lanes, 3 width)
@group(0) @binding(4) var<storage, read> input_bias: array<f32>;
@group(0) @binding(5) var<storage, read> state_bias: array<f32>;
@group(0) @binding(6) var<storage, read_write> states: array<f32>;  // (times + 1, lanes, width)
@group(0) @binding(7) var<storage, read_write> gates: array<vec4f>;  // (times, lanes, width)

fn sigmoid(x: f32) -> f32 { return 1 / (1 + exp(min(-x, 80.0))); }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    let row = s.time * s.lanes + id.y;
    let unit = id.x + vec3u(0, 1, 2) * s.width;
    let i = 3 * s.width * row + unit;
    let j = 3 * s.width * id.y + unit;
    let x = vec3f(from_input[i.x] + input_bias[unit.x], from_input[i.y] + input_bias[unit.y], from_input[i.z] + input_bias[unit.z]);
    let h = vec3f(from_state[j.x] + state_bias[unit.x], from_state[j.y] + state_bias[unit.y], from_state[j.z] + state_bias[unit.z]);
    let r = sigmoid(x.x + h.x);
    let z = sigmoid(x.y + h.y);
    let n = 2 * sigmoid(2 * (x.z + r * h.z)) - 1;  // some drivers' own tanh overflows
    let at = row * s.width + id.x;
    states[at + s.lanes * s.width] = select(n + z * (states[at] - n), states[at], ids[row] == 0);
    if s.keep == 1 { gates[at] = vec4f(r, z, n, h.z); }
}
