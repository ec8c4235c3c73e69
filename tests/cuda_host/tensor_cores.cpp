// The matrix instructions on the host: each lane stores its operands, and then loads its results.
#include "cuda/tensor_core.cuh"

namespace {

// Indices are [register][row][column pair].
struct {
  uint32_t left[4][8][4], right[2][8][4], transposed[8][4];
  float addends[2][8][8], sums[2][8][8];
} instruction;

void execute_transpose() {
  uint16_t source[8][8], destination[8][8];
  memcpy(source, instruction.right[0], sizeof source);
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) destination[i][j] = source[j][i];
  }
  memcpy(instruction.transposed, destination, sizeof destination);
}

float get_bfloat16(const uint32_t (&pairs)[4], int column) {
  const uint32_t bits = pairs[column / 2] >> 16 * (column % 2) << 16;
  float value;
  return memcpy(&value, &bits, sizeof value), value;
}

// For finite values.
float get_float16(const uint32_t (&pairs)[4], int column) {
  const uint32_t half = pairs[column / 2] >> 16 * (column % 2);
  const uint32_t bits = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
  float value;
  return memcpy(&value, &bits, sizeof value), value * 0x1p112f;
}

template <float get_element(const uint32_t (&)[4], int)>
void execute_product() {
  typedef float Row __attribute__((vector_size(32), aligned(4)));
  Row right[16];
  for (int k = 0; k < 16; ++k) {
    for (int n = 0; n < 8; ++n) right[k][n] = get_element(instruction.right[k / 8][n], k % 8);
  }
  for (int m = 0; m < 16; ++m) {
    Row sum;
    memcpy(&sum, instruction.addends[m / 8][m % 8], sizeof sum);
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) {
      sum += get_element(instruction.left[k / 8 * 2 + m / 8][m % 8], k % 8) * right[k];
    }
    memcpy(instruction.sums[m / 8][m % 8], &sum, sizeof sum);
  }
}

void issue_product(void (*execute)(), float& c0, float& c1, float& c2, float& c3,
                   const uint32_t (&left)[4], uint32_t first, uint32_t second) {
  const int row = threadIdx.x % 32 / 4, slot = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) instruction.left[i][row][slot] = left[i];
  instruction.right[0][row][slot] = first, instruction.right[1][row][slot] = second;
  float *const top = instruction.addends[0][row], *const bottom = instruction.addends[1][row];
  top[2 * slot] = c0, top[2 * slot + 1] = c1, bottom[2 * slot] = c2, bottom[2 * slot + 1] = c3;
  run_collective(execute);
  c0 = instruction.sums[0][row][2 * slot], c1 = instruction.sums[0][row][2 * slot + 1];
  c2 = instruction.sums[1][row][2 * slot], c3 = instruction.sums[1][row][2 * slot + 1];
}

}  // namespace

uint32_t transpose_quadrant(uint32_t pair) {
  const int row = threadIdx.x % 32 / 4, slot = threadIdx.x % 4;
  instruction.right[0][row][slot] = pair;
  run_collective(execute_transpose);
  return instruction.transposed[row][slot];
}

void multiply_accumulate(float& c0, float& c1, float& c2, float& c3, const uint32_t (&left)[4],
                         uint32_t first, uint32_t second) {
  issue_product(execute_product<get_bfloat16>, c0, c1, c2, c3, left, first, second);
}

void multiply_accumulate_float16(float& c0, float& c1, float& c2, float& c3,
                                 const uint32_t (&left)[4], uint32_t first, uint32_t second) {
  issue_product(execute_product<get_float16>, c0, c1, c2, c3, left, first, second);
}

#ifndef GRAPHEMB_EMULATE_INSTRUCTIONS
namespace graphemb::cuda {
namespace {

// Indices are [term][quadrant][row][column].
uint16_t operands[2][2][4][8][8], transposed[2][4][8][8];
float product[16][16];

void store_operand(const SplitFragment& matrix, uint16_t (&terms)[2][4][8][8]) {
  for (int i = 0; i < 4; ++i) {
    memcpy(&terms[0][i][threadIdx.x / 4][threadIdx.x % 4 * 2], &matrix.high.quadrants[i], 4);
    memcpy(&terms[1][i][threadIdx.x / 4][threadIdx.x % 4 * 2], &matrix.low.quadrants[i], 4);
  }
}

void transpose_terms() {
  for (int term = 0; term < 2; ++term) {
    for (int i = 0; i < 4; ++i) {
      for (int row = 0; row < 8; ++row) {
        for (int column = 0; column < 8; ++column) {
          transposed[term][i][row][column] = operands[0][term][i % 2 * 2 + i / 2][column][row];
        }
      }
    }
  }
}

[[gnu::target_clones("arch=x86-64-v3", "default")]] void multiply_terms() {
  typedef float Row __attribute__((vector_size(32), aligned(4)));
  float values[2][4][8][8];
  for (int side = 0; side < 2; ++side) {
    const uint16_t *high = &operands[side][0][0][0][0], *low = &operands[side][1][0][0][0];
    float* const sums = &values[side][0][0][0];
    for (int i = 0; i < 256; ++i) sums[i] = get_bfloat16({high[i]}, 0) + get_bfloat16({low[i]}, 0);
  }
  for (int half = 0; half < 2; ++half) {
    Row right[16];
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < 8; ++n) right[k][n] = values[1][k / 8 * 2 + half][n][k % 8];
    }
    for (int m = 0; m < 16; ++m) {
      Row sum = {};
      for (int k = 0; k < 16; ++k) sum += values[0][k / 8 * 2 + m / 8][m % 8][k % 8] * right[k];
      memcpy(product[m] + 8 * half, &sum, sizeof sum);
    }
  }
}

}  // namespace

SplitFragment transpose(const SplitFragment& matrix) {
  store_operand(matrix, operands[0]);
  run_collective(transpose_terms);
  SplitFragment result;
  for (int i = 0; i < 4; ++i) {
    memcpy(&result.high.quadrants[i], &transposed[0][i][threadIdx.x / 4][threadIdx.x % 4 * 2], 4);
    memcpy(&result.low.quadrants[i], &transposed[1][i][threadIdx.x / 4][threadIdx.x % 4 * 2], 4);
  }
  return result;
}

void add_product(Fragment& sum, const SplitFragment& left, const SplitFragment& right) {
  store_operand(left, operands[0]), store_operand(right, operands[1]);
  run_collective(multiply_terms);
  for (int half = 0; half < 2; ++half) {
    const float* const lane_values = product[threadIdx.x / 4 + 8 * half] + threadIdx.x % 4 * 2;
    float4& row = sum.rows[half];
    row = {row.x + lane_values[0], row.y + lane_values[1], row.z + lane_values[8],
           row.w + lane_values[9]};
  }
}

}  // namespace graphemb::cuda
#endif
