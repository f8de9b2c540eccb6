// From a `.pt2` archive to a program and its weights.

#include "array_math.h"
#include "exported/graph.h"
#include "json_object.h"
#include "tensor_arrays.h"
#include "torch/torch_archive.h"

namespace kiln::nn::exported {
namespace {

constexpr int64_t kSchema = 8;
constexpr uint64_t kMostJsonBytes = uint64_t{128} << 20;
constexpr size_t kMostNesting = 128;

class Package {
 public:
  explicit Package(const std::string& path)
      : archive_(path, torch::Archive::Kind::Exported), document_(parse("models/model.json")) {
    const int64_t major = integer_of(document_.at("schema_version").at("major"));
    require(major == kSchema, "it has version {} of PyTorch's schema, but Kiln reads version {}. {}", major, kSchema,
            major > kSchema ? "Update Kiln, or export the model with PyTorch 2.14"
                            : "Export the model again, with PyTorch 2.14");
  }

  std::pair<Program, Tensors> read() {
    const json& module = document_.at("graph_module");
    for (const json& entry : list_at(module, "module_call_graph")) reader_.part_at(entry.at("fqn"));
    for (const json& spec : list_at(module.at("signature"), "input_specs")) add_input(spec, module.at("graph"));
    add_outputs(reader_.add_graph(module["graph"], names_), list_at(module["signature"], "output_specs"));
    if (has_inputs_) program_.inputs = Inputs(document_, [&](const std::string& what) { reader_.refuse(what); });
    reader_.finish();
    plan_memory(program_);
    Tensors values = read_state();
    return {std::move(program_), std::move(values)};
  }

 private:
  json parse(const std::string& member) const {
    return parse_json_object(archive_.text(member, kMostJsonBytes), {member, kMostNesting});
  }

  void add_input(const json& spec, const json& graph) {
    const auto [kind, record] = member_of(spec);
    if (kind == "constant_input") return;
    const bool is_users = kind == "user_input";
    const json& argument = record.at("arg");
    if (is_users && argument.contains("as_sym_int")) {
      program_.input_slots.push_back((names_[argument["as_sym_int"].at("as_name")] = reader_.new_number()).slot);
      return;
    }
    if (is_users && !argument.contains("as_tensor")) return;
    const std::string name = (is_users ? argument["as_tensor"] : argument).at("name");
    try {
      require(is_users || kind == "parameter" || kind == "buffer" || kind == "tensor_constant",
              "an object of the kind {:.100}", kind);
      names_[name] = reader_.new_tensor(graph, name);
    } catch (const Error& error) {
      reader_.refuse(fmt::format("the input {:.200}: {}", name, error.what()));
      names_[name] = {.kind = kKinds<Tensor>, .slot = reader_.new_number().slot};
      has_inputs_ = false;
      return;
    }
    const Argument& value = names_[name];
    if (is_users || kind == "parameter") {
      const Encoding* encoding = Description(graph["tensor_values"][name]).encoding;
      reader_.widen(encoding);
      if (program_.witness == kNoSlot && encoding->dtype == DType::Float32) program_.witness = value.slot;
    }
    if (is_users) return program_.input_slots.push_back(value.slot);

    const std::string path = record.at(kind + "_name");
    const size_t dot = kind == "tensor_constant" ? std::string::npos : path.rfind('.');
    using enum State::Kind;
    const State::Kind role = kind == "parameter"       ? Parameter
                             : kind != "buffer"        ? Constant
                             : record.at("persistent") ? Buffer
                                                       : UnsavedBuffer;
    program_.state.push_back(
        {role, dot == std::string::npos ? 0 : reader_.part_at(path.substr(0, dot)), path.substr(dot + 1), value.slot});
    if (program_.state.back().name == "num_batches_tracked") reader_.mark_counter(value);
    paths_.push_back(path);
    state_[path] = {value, program_.state.back().part};
  }

  void add_outputs(const std::vector<Argument>& outputs, const json& specs) {
    require(outputs.size() == specs.size(), "it is damaged: its outputs differ from its signature");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto [kind, record] = member_of(specs[i]);
      if (kind == "user_output" || kind == "loss_output") {
        require((outputs[i].kind & kAccepted<Tensor>) != 0, "its result {} is neither a tensor, a number nor None", i);
        program_.outputs.push_back(outputs[i]);
      } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        const auto& [target, part] = state_.at(record.at(kind == "buffer_mutation" ? "buffer_name" : "parameter_name"));
        reader_.add_write(target, outputs[i], part);
      } else if (kind == "user_input_mutation") {
        reader_.add_write(names_.at(record.at("user_input_name")), outputs[i], 0);
      } else {
        reader_.refuse(fmt::format("a result of the kind {:.100}", kind));
      }
    }
  }

  Tensors read_state() {
    const json weights = parse("data/weights/model_weights_config.json");
    const json constants = parse("data/constants/model_constants_config.json");
    std::map<std::string, Tensor> tied;
    Tensors values;
    for (size_t i = 0; i < paths_.size(); ++i) {
      const bool is_weight = weights.at("config").contains(paths_[i]);
      const json& entry = (is_weight ? weights : constants).at("config").at(paths_[i]);
      require(!entry.at("use_pickle").get<bool>(), "its {:.200?} is a subclass of Tensor, which only Python can read",
              paths_[i]);
      const json& record = entry.at("tensor_meta");
      const Description description(record);
      const torch::Archive::Place place{
          (is_weight ? "data/weights/" : "data/constants/") + entry.at("path_name").get<std::string>(),
          description.encoding, description.fixed, description.strides,
          integer_of(record.at("storage_offset").at("as_int"))};
      const Array array =
          archive_.array(place, [](const Shape& shape, DType dtype) { return Array::empty(shape, dtype); });
      const bool is_parameter = program_.state[i].kind == State::Kind::Parameter;
      Tensor& value =
          tied[fmt::format("{} {} {} {} {}", place.member, place.shape, place.strides, place.offset, is_parameter)];
      if (!value.defined() || array.numel() == 0) {
        // Each tensor gets memory of its own. An expanded one stays so, since it could be of any size.
        const bool is_whole =
            array.is_contiguous() && array.covers_storage() && taken_.insert(array.storage.get()).second;
        const Array distinct = array.without_repeats();
        require(!distinct.may_overlap() || distinct.numel() <= int64_t{1} << 26,
                "its {:.200?} has elements that overlap", paths_[i]);
        const Array own = is_whole ? array : distinct.is_contiguous() ? clone(distinct) : to_contiguous(distinct);
        value = wrap(own.expand(array.shape));
        if (is_parameter && record.at("requires_grad").get<bool>()) value.requires_grad_();
      }
      values.push_back(value);
    }
    return values;
  }

  torch::Archive archive_;
  json document_;
  Program program_;
  GraphReader reader_{program_};
  GraphReader::Names names_;
  bool has_inputs_ = true;
  std::vector<std::string> paths_;  ///< Of the program's state.
  std::map<std::string, std::pair<Argument, size_t>> state_;
  std::set<const Storage*> taken_;
};

}  // namespace

std::pair<Program, Tensors> read_program(const std::string& path) {
  return torch::naming(path, [&] {
    try {
      return Package(path).read();
    } catch (const json::exception& error) {
      fail("it is damaged: {:.300}", error.what());
    } catch (const std::out_of_range&) {
      fail("it is damaged: it uses a value that it does not define");
    }
  });
}

}  // namespace kiln::nn::exported
