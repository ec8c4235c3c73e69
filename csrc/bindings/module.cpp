// The extension module. Each header binds one family of operators, which validate their tensors,
// build jobs, and run them with the GIL released. The schemas are in graphemb/ops/native.py.
//
// The families share this translation unit, so that pybind11 is compiled once.
#include "bindings/dispatch.h"
#include "bindings/graph_structure.h"
#include "bindings/products.h"
#include "bindings/sampling.h"
#include "bindings/text.h"
#include "bindings/training.h"

PYBIND11_MODULE(_C, module) {
  using namespace graphemb::bindings;
  bind_dispatch(module);
  bind_graph_structure(module);
  bind_products(module);
  bind_sampling(module);
  bind_text(module);
  bind_training(module);
}
