// NAdam with decoupled weight decay. It also empties the gradient for the next step.
// The host works out the step's scalars; docs/vulkan.md gives their formulas.

struct Sizes { width: u32, decay: f32, beta1: f32, beta2: f32, epsilon: f32 }
struct Step { rate: f32, gradient_share: f32, mean_share: f32, correction: f32 }
@group(0) @binding(0) var<uniform> s: Sizes;
@group(0) @binding(1) var<storage, read> now: Step;
@group(0) @binding(2) var<storage, read> report: vec4f;
@group(0) @binding(3) var<storage, read_write> weight: array<f32>;
@group(0) @binding(4) var<storage, read_write> gradient: array<f32>;
@group(0) @binding(5) var<storage, read_write> mean: array<f32>;
@group(0) @binding(6) var<storage, read_write> square: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= s.width { return; }
    let at = id.y * s.width + id.x;
    let g = gradient[at] * report[3];
    gradient[at] = 0;
    if report[3] == 0 { return; }
    mean[at] += (g - mean[at]) * (1 - s.beta1);
    square[at] += (g * g - square[at]) * (1 - s.beta2);
    let change = (now.gradient_share * g + now.mean_share * mean[at]) / (sqrt(square[at] / now.correction) + s.epsilon);
    weight[at] = weight[at] * (1 - now.rate * s.decay) - now.rate * change;
}
