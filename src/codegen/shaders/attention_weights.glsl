// Shared by the attention templates for 16-bit matrix units: turns a score into its weight in two instructions.

// If a score is only its dot product times a number, the compiler defines that as DOT_SCALE, which is at most 1. The
// softmax then works on the dot products, which saves an instruction for each.
#ifdef DOT_SCALE
const float score_scale = DOT_SCALE, score_power = DOT_SCALE_POWER_OF_TWO;
#else
const float score_scale = 1.0, score_power = 1.0;
#endif

// The base-2 logarithm of a score's weight, relative to `top`, in one multiply-add. The rounding error of the product
// top * log2(e) is common to all the weights, and so cancels. From 2^24 on that error could overflow a weight. Such
// scores are uncertain by 1 or more themselves, so a power of two serves as well as the true factor, and needs no rounding.
float log_weight(float score, float top) {
  float factor = abs(top) < 16777216.0 / score_scale ? 1.44269504 * score_scale : score_power;
  precise float offset = top * factor;
  return fma(score, factor, -offset);
}

vec4 weights_of(vec4 scores, float top) {
  vec4 weights;
  EACH(c, 4) weights[c] = exp2(log_weight(scores[c], top));
  return weights;
}

// Makes `top` a query's largest score, and returns the factor by which its sums so far must be scaled. `top_log_weight`
// keeps the rounding error that the weights have in common, and starts at 0.
float raise_largest(inout float largest, inout float top_log_weight, float top) {
  float scale = exp2(log_weight(largest, top) - top_log_weight);
  largest = top;
  top_log_weight = log_weight(top, top);
  return scale;
}
