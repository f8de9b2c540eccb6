#pragma once

#include <map>
#include <set>

#include "exported/program.h"
#include "exported/records.h"

namespace kiln::nn::exported {

/// Adds the nodes of a graph, and of the graphs inside those, to a program as steps.
class GraphReader {
 public:
  /// The values of one graph, by name.
  using Names = std::map<std::string, Argument>;

  explicit GraphReader(Program& program);

  /// Makes the part and its parents if they are new.
  size_t part_at(const std::string& path);
  Argument new_tensor(const json& graph, const std::string& name);
  Argument new_number();

  /// Returns its outputs.
  std::vector<Argument> add_graph(const json& graph, Names names);
  /// For a graph without writes of its own, which returns the new values of its buffers.
  void add_write(const Argument& target, const Argument& source, size_t part);
  void mark_counter(const Argument& counter) { counters_.insert(counter.slot); }
  /// A program whose weights or inputs have a 16-bit type runs in float32 in its place.
  void widen(const Encoding* encoding) { widened_.insert(encoding); }

  void refuse(const std::string& what, size_t part = 0) { missing_[what].insert(part); }
  /// Throws with all that was refused.
  void finish();

 private:
  struct Block {
    std::optional<bool> grad_mode;
    std::optional<bool> autocast;
  };

  Argument argument_of(const json& record, const Names& names);
  void add_node(const json& node, const json& graph, Names& names);
  void add_operator(const json& node, std::string name, const Names& names, Step& step);
  std::vector<Argument> add_block(const std::string& name, const json& inputs, const Names& names, size_t part);
  std::vector<Argument> add_branches(const json& inputs, const Names& names, size_t part);
  std::vector<Argument> add_inner_graph(const json& record, const std::vector<Argument>& arguments);
  Result result_for(const Argument& value) const;
  bool is_view(const Step& step) const;
  std::vector<size_t> parts_of(const json& node);
  void follow_modules();

  Program& program_;
  Block block_;
  size_t nodes_ = 0;
  std::map<std::string, size_t> parts_;
  std::vector<std::optional<Description>> descriptions_;  ///< For each slot.
  std::vector<std::vector<size_t>> stacks_;               ///< For each step, the parts that it runs in.
  std::set<int32_t> counters_;
  std::set<const Encoding*> widened_;
  std::map<std::string, std::set<size_t>> missing_;
};

}  // namespace kiln::nn::exported
