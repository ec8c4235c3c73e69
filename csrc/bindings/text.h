// Functions on strings: formatting vectors as text, and factorizing names.
#pragma once

#include "bindings/dispatch.h"
#include "cpu/name_index.h"
#include "cpu/text.h"

namespace graphemb::bindings {

inline void write_rows(py::object file, const std::vector<std::string>& names, FloatTensor rows,
                       int thread_count) {
  const int64_t row_count = names.size(), dim = rows.get_size("rows", 1, 2);
  const float* const values = rows.get_shaped_data("rows", {row_count, dim});
  std::vector<std::string> chunks;
  {
    const py::gil_scoped_release release;
    chunks = cpu::format_rows(names, values, dim, thread_count);
  }
  for (const std::string& chunk : chunks) {
    file.attr("write")(py::memoryview::from_memory(chunk.data(), chunk.size()));
  }
}

// Each column is the addresses of the offsets and the bytes of a valid Arrow large_string array,
// and the tensor for its codes. Returns the offsets and the bytes of the distinct strings.
inline py::tuple factorize_strings(
    const std::vector<std::tuple<uintptr_t, uintptr_t, IntTensor>>& columns) {
  cpu::NameIndex index;
  for (const auto& [offsets, bytes, codes] : columns) {
    if (PyErr_CheckSignals()) throw py::error_already_set();
    const py::gil_scoped_release release;
    index.factorize(reinterpret_cast<const char*>(bytes), reinterpret_cast<const int64_t*>(offsets),
                    codes.numel(), codes.get_data("codes"));
  }
  const auto* name_offsets = reinterpret_cast<const char*>(index.name_offsets.data());
  return py::make_tuple(py::bytes(name_offsets, sizeof(int64_t) * index.name_offsets.size()),
                        py::bytes(index.text));
}

inline void bind_text(py::module_& module) {
  module.def("write_rows", &write_rows);
  module.def("factorize_strings", &factorize_strings);
}

}  // namespace graphemb::bindings
