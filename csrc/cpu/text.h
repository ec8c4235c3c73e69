// Vectors as word2vec text.
#pragma once

#include <charconv>
#include <string>
#include <vector>

#include "cpu/parallel.h"

namespace graphemb::cpu {

// Returns lines of `name y1 ... yd` in chunks. Each number has the fewest digits that round-trip.
inline std::vector<std::string> format_rows(const std::vector<std::string>& names,
                                            const float* rows, int64_t dim, int thread_count) {
  constexpr int64_t kGrainSize = 256, kMaxNumberLength = 16;
  const int64_t row_count = names.size();
  std::vector<std::string> chunks((row_count + kGrainSize - 1) / kGrainSize);
  // Allocated here because a worker thread could not report a failure.
  for (int64_t begin = 0; begin < row_count; begin += kGrainSize) {
    size_t size = 0;
    for (int64_t row = begin; row < std::min(row_count, begin + kGrainSize); ++row) {
      size += names[row].size() + dim * kMaxNumberLength + 1;
    }
    chunks[begin / kGrainSize].reserve(size);
  }
  parallel_for(row_count, kGrainSize, thread_count, [&](int64_t begin, int64_t end) {
    std::string& chunk = chunks[begin / kGrainSize];
    chunk.resize(chunk.capacity());
    char* cursor = chunk.data();
    for (int64_t row = begin; row < end; ++row) {
      cursor = std::copy(names[row].begin(), names[row].end(), cursor);
      for (int64_t column = 0; column < dim; ++column) {
        *cursor++ = ' ';
        cursor = std::to_chars(cursor, cursor + kMaxNumberLength - 1, rows[row * dim + column]).ptr;
      }
      *cursor++ = '\n';
    }
    chunk.resize(cursor - chunk.data());
  });
  return chunks;
}

}  // namespace graphemb::cpu
