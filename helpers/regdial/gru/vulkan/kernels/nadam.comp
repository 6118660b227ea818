#version 450
// NAdam with decoupled weight decay. It also empties the gradient for the next step.
// The host works out the step's scalars; README.md gives their formulas.

layout(local_size_x = 64) in;
layout(push_constant) uniform Sizes { uint width; float decay, beta1, beta2, epsilon; };
layout(binding = 0) readonly buffer Step { float rate, gradient_share, mean_share, correction; };
layout(binding = 1) readonly buffer Report { float report[]; };
layout(binding = 2) buffer Weight { float weight[]; };
layout(binding = 3) buffer Gradient { float gradient[]; };
layout(binding = 4) buffer Mean { float means[]; };
layout(binding = 5) buffer Square { float squares[]; };

void main() {
    if (gl_GlobalInvocationID.x >= width) return;
    uint at = gl_GlobalInvocationID.y * width + gl_GlobalInvocationID.x;
    float factor = report[3], g = gradient[at] * factor;
    gradient[at] = 0;
    if (factor == 0) return;
    float mean = means[at] += (g - means[at]) * (1 - beta1);
    float square = squares[at] += (g * g - squares[at]) * (1 - beta2);
    float change = (gradient_share * g + mean_share * mean) / (sqrt(square / correction) + epsilon);
    weight[at] = weight[at] * (1 - rate * decay) - rate * change;
}
