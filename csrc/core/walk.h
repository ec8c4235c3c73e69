// Random walks. A step policy defines the type of walk, and the drivers accept any policy.
//
// A direct policy (kUsesRejection = false) selects the graph row that a step draws from by weight:
//   State, get_initial_state(walk_index)   the state of one walk, and its initial value
//   get_row(node, state)                   the row for the step from `node`; may update `state`
//
// A rejection policy (kUsesRejection = true) runs trials in stages, between which a driver can
// prefetch. Its walks begin with one first-order step. See biased_steps.h.
//   Walker                                          has `random`, `current` and `arc`
//   start_walker(graph, walker, previous, current)  called after the first step
//   propose_arc(graph, walker)                      draws `arc`; false if `current` has no arcs
//   read_candidate(graph, walker)                   reads `arc`; returns the address to prefetch
//   finish_trial(graph, walker)                     true if the candidate is now `current`
#pragma once

#include "core/graph.h"

namespace graphemb {

template <typename Policy, typename Id>
struct WalkJob {
  Graph graph;
  Policy policy;
  uint64_t seed;
  const Id* starts;
  int64_t walk_count;
  int64_t length;
  Id* walks;  // [walk_count, length]
};

struct UniformSteps {
  static constexpr bool kUsesRejection = false;
  struct State {};

  GRAPHEMB_INLINE State get_initial_state(int64_t) const { return {}; }
  GRAPHEMB_INLINE Node get_row(Node node, State&) const { return node; }
};

// Metapaths, as a finite-state machine whose state selects the next node type. The graph has a row
// for each (node, type), with the node's arcs to nodes of that type.
struct TypedSteps {
  static constexpr bool kUsesRejection = false;
  using State = int32_t;
  struct Transition {
    int32_t type, next_state;
  };

  int32_t node_count, type_count, state_count;
  const Transition* transitions;  // [state_count]
  const int32_t* initial_states;  // [walk_count]

  GRAPHEMB_INLINE State get_initial_state(int64_t walk_index) const {
    return initial_states[walk_index];
  }

  GRAPHEMB_INLINE Node get_row(Node node, State& state) const {
    if (!is_in_range(node, node_count) || !is_in_range(state, state_count)) return kNoNode;
    const Transition transition = transitions[state];
    state = transition.next_state;
    return is_in_range(transition.type, type_count) ? node * type_count + transition.type : kNoNode;
  }
};

// Draws a neighbor from row `row_index` by weight; returns kNoNode if the row is empty.
GRAPHEMB_INLINE Node draw_next_node(const Graph& graph, Node row_index, Random& random) {
  if (row_index == kNoNode) return kNoNode;
  const Row row = graph.get_row(row_index);
  return row.degree == 0 ? kNoNode : graph.draw_neighbor(row, random.next());
}

}  // namespace graphemb
