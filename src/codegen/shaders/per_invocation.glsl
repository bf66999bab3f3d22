// Shared by the templates for per-invocation units: the multiplication of one step, and the checks of partial sums.

// ---- Partial sums in float16 ----

#if HAS_PARTIAL_SUMS
// A partial sum takes at most 16 products. Its rounding errors are then about twice those of the operands.
const int vectors_per_sum = FRAGMENTS_K % 4 == 0 ? 4 : FRAGMENTS_K % 2 == 0 ? 2 : 1;
#define START_SUM(total) Sum(0.0)
#define END_SUM(total, sum) total += widened(sum)

// Both checks report an overflow, so that the run is repeated with this kernel in float32.
void report_overflow() { note_narrowed(65520.0); }
void check_for_overflow(vec4 totals) {
  if (any(greaterThanEqual(floatBitsToUint(totals) << 1, uvec4(0xff000000u)))) report_overflow();
}

// Products of small operands are subnormal in float16, and lose most of their bits. So the workgroup tracks the
// largest magnitude of each of the two operands.
f16vec2 largest_operands[2] = f16vec2[2](f16vec2(0.0), f16vec2(0.0));
shared uint largest_in_workgroup[2];

void note_operand(int which, uvec4 vector) {
  EACH(word, 4) largest_operands[which] = max(largest_operands[which], abs(unpackFloat2x16(vector[word])));
}

void check_for_underflow() {
  if (invocation < 2) largest_in_workgroup[invocation] = 0u;
  barrier();
  EACH(which, 2) {
    atomicMax(largest_in_workgroup[which], floatBitsToUint(float(max(largest_operands[which].x, largest_operands[which].y))));
  }
  barrier();
  float largest_product = uintBitsToFloat(largest_in_workgroup[0]) * uintBitsToFloat(largest_in_workgroup[1]);
  if (largest_product > 0.0 && largest_product < 1.0 / 4096.0) report_overflow();
}
#else
#define check_for_overflow(totals)
#define note_operand(which, vector)
#define check_for_underflow()
#endif

// ---- Sums of other units ----

#ifdef SCALED_BLOCK
// A block's integer sum starts from the bits of a float whose lowest bit is worth 1, and stays far below 2^22. So a
// subtraction converts it to a float, which many GPUs do faster than a conversion.
const int vectors_per_sum = SCALED_BLOCK / VECTOR_WIDTH;
const float sum_bias = 12582912.0;
#define Sum int
#define START_SUM(total) floatBitsToInt(sum_bias)
#define END_SUM(total, sum) total += exact_difference(intBitsToFloat(sum), sum_bias) * (row_scales[r] * column_scales[c])
// block_scales.glsl defines these. `block` counts the invocation's blocks within the step.
float scale_of_a(int step, int block, int index);
float scale_of_b(int step, int block, int index);
#define LOAD_SCALES(rows, columns, block)                          \
  float row_scales[rows], column_scales[columns];                  \
  EACH(r, rows) row_scales[r] = scale_of_a(step, block, r);        \
  EACH(c, columns) column_scales[c] = scale_of_b(step, block, c);
#else
#define LOAD_SCALES(rows, columns, block)
#if !HAS_PARTIAL_SUMS
const int vectors_per_sum = 1;
#define Sum Acc
#define START_SUM(total) total
#define END_SUM(total, sum) total = sum
#endif
#endif

// ---- The multiplication ----

// K-major vectors lie in shared memory by their K index first, so that neighbouring invocations read neighbouring
// vectors. This many unused vectors after each K index avoid bank conflicts while they are written.
#define PADDING(k_vectors) max(8 / (k_vectors), 1)

// Adds one step's products to `totals`, an Acc4[rows][groups], where a group is four columns.
//
// `a_vector` and `b_vector` are expressions of `r`, `c` and `d`, where `d` counts vectors along K. A K-major operand
// gives the vector of row `r` or column `c`. Any other gives word `r % 4` or `c % 4` along K, of the four rows or
// columns that include `r` or `c`.
#define MULTIPLY_STEP(totals, rows, groups, a_vector, a_is_k_major, b_vector, b_is_k_major)            \
  EACH_IN_STEP(run, FRAGMENTS_K / vectors_per_sum) {                                                   \
    Sum sums[rows][groups * 4];                                                                        \
    EACH(r, rows) EACH(c, groups * 4) sums[r][c] = START_SUM(totals[r][c / 4][c % 4]);                 \
    EACH_IN_STEP(vector, vectors_per_sum) {                                                            \
      int d = run * vectors_per_sum + vector;                                                          \
      uvec4 a[rows];                                                                                   \
      EACH(r, rows) a[r] = a_vector;                                                                   \
      EACH(c, groups * 4) {                                                                            \
        uvec4 b = b_vector;                                                                            \
        EACH(word, 4) EACH(r, rows) {                                                                  \
          int k = (b_is_k_major) ? word : c % 4, column = (b_is_k_major) ? c : c / 4 * 4 + word;       \
          sums[r][column] = multiply_add((a_is_k_major) ? a[r][k] : a[r / 4 * 4 + k][r % 4], b[word], sums[r][column]); \
        }                                                                                              \
      }                                                                                                \
    }                                                                                                  \
    LOAD_SCALES(rows, groups * 4, run)                                                                 \
    EACH(r, rows) EACH(c, groups * 4) END_SUM(totals[r][c / 4][c % 4], sums[r][c]);                    \
  }
