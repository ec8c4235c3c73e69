// A torch tensor as a typed pointer and a shape, read through Python so that nothing links
// libtorch. Error messages are formatted only after a check has failed.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdio>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

namespace graphemb {

using Shape = std::initializer_list<int64_t>;

template <typename Value>
std::string format_value(Value value) {
  if constexpr (std::is_integral_v<Value>) {
    return std::to_string(value);
  } else if constexpr (std::is_floating_point_v<Value>) {
    char text[32];
    std::snprintf(text, sizeof text, "%g", value);
    return text;
  } else {
    return value;
  }
}

template <typename Sizes>
std::string format_shape(const Sizes& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void throw_value_error(Parts... parts) {
  std::string message;
  ((message += format_value(parts)), ...);
  throw pybind11::value_error(message);
}

// Throws a ValueError unless `condition` holds. Its message joins `parts`, strings and numbers.
template <typename... Parts>
void require(bool condition, Parts... parts) {
  if (!condition) throw_value_error(parts...);
}

// The part of a tensor that does not depend on its dtype. In all methods, `name` is the argument's
// name in the operator's schema.
struct TensorLayout {
  bool is_present = false;  // false for None
  bool is_contiguous = true;
  std::vector<int64_t> shape;

  int64_t numel() const { return is_present ? count_elements(shape) : 0; }

  // Returns shape[axis] of a tensor that must have `rank` dimensions.
  int64_t get_size(const char* name, size_t axis, size_t rank) const {
    if (!is_present || shape.size() != rank) {
      throw_value_error("`", name, "` must be ", rank, "-dimensional, got ",
                        is_present ? "shape " : "", format_actual_shape());
    }
    return shape[axis];
  }

  // The kernels read flat memory, so any shape with as many elements as `expected` is valid.
  void validate_shape(const char* name, Shape expected) const {
    if (!is_present || numel() != count_elements(expected)) {
      throw_value_error("`", name, "` must have shape ", format_shape(expected), ", got ",
                        format_actual_shape());
    }
  }

 private:
  template <typename Sizes>
  static int64_t count_elements(const Sizes& sizes) {
    int64_t count = 1;
    for (int64_t size : sizes) count *= size;
    return count;
  }

  std::string format_actual_shape() const { return is_present ? format_shape(shape) : "None"; }
};

template <typename T>
struct Tensor : TensorLayout {
  T* pointer = nullptr;

  // Returns the memory as an array of `Element`, which may be a struct of several values.
  template <typename Element = T>
  Element* get_data(const char* name, size_t alignment = alignof(Element)) const {
    require(is_present, "`", name, "` must be a tensor, got None");
    require(is_contiguous, "`", name, "` must be contiguous");
    require(reinterpret_cast<uintptr_t>(pointer) % alignment == 0, "`", name,
            "` must be aligned to ", alignment, " bytes");
    return reinterpret_cast<Element*>(pointer);
  }

  // `expected` counts values of type T, not of type `Element`.
  template <typename Element = T>
  Element* get_shaped_data(const char* name, Shape expected) const {
    validate_shape(name, expected);
    return get_data<Element>(name);
  }

  // Returns null for None.
  template <typename Element = T>
  Element* get_optional_data(const char* name, Shape expected) const {
    return is_present ? get_shaped_data<Element>(name, expected) : nullptr;
  }
};

using IntTensor = Tensor<int32_t>;
using LongTensor = Tensor<int64_t>;
using FloatTensor = Tensor<float>;
using DoubleTensor = Tensor<double>;

}  // namespace graphemb

template <typename T>
struct pybind11::detail::type_caster<graphemb::Tensor<T>> {
  PYBIND11_TYPE_CASTER(graphemb::Tensor<T>, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const char* const dtype_prefix = std::is_integral_v<T>         ? "torch.int"
                                     : std::is_floating_point_v<T> ? "torch.float"
                                                                   : "torch.bfloat";
    const std::string dtype = dtype_prefix + std::to_string(8 * sizeof(T));
    if (std::string(str(source.attr("dtype"))) != dtype) return false;
    value.is_present = true;
    value.is_contiguous = source.attr("is_contiguous")().cast<bool>();
    value.pointer = reinterpret_cast<T*>(source.attr("data_ptr")().cast<uintptr_t>());
    value.shape = source.attr("shape").cast<std::vector<int64_t>>();
    return true;
  }
};
