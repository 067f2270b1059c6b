#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nn/batch.h"
#include "spec/checkpointing.h"
#include "spec/model_spec.h"
#include "torch/process.h"
#include "torch/tensor.h"

namespace memplan {

class Module;
struct OffloadStream;
struct Parameter;

// A weight that is stored packed, with its scales, and the product that reads it.
class Quantized {
 public:
  virtual ~Quantized() = default;
  virtual Tensor linear(const Tensor& x, const Parameter& weight, const Tensor& bias) = 0;
  virtual Tensor dequantized_weight() const = 0;
};

struct Parameter {
  const char* name;  // within its owner: "weight"
  Module* owner;
  Shape shape;  // as if unquantized
  Category category = Category::weights;
  bool trained = true;
  bool sharded = false;            // a unit of FSDP has claimed it
  bool stays_fp32 = false;         // whatever dtype the model is loaded in
  bool unpacks_when_read = false;  // it is quantized, and its module reads it as a plain parameter
  // Tensor parallelism leaves each rank one of so many parts along an axis, and `shape` is then that part's.
  std::int8_t split_axis = 0;
  int parts = 1;
  // What the forward pass reads: a leaf, unless sharding has put a gathered copy or a view in its place.
  Tensor value;
  std::shared_ptr<Quantized> quantized;
  // Set if its owner is a unit of FSDP2 by itself, outside whose calls the weight is a shard of this dtype.
  std::optional<DType> shard_dtype;

  Label label() const;
  // Makes `tensor` this parameter's data.
  void assign(const Tensor& tensor);
  // `param.data = param.data.to(...)`
  void move(Place place, DType dtype);
  void set_trained(bool train);
};

// What a learned family's modules hand to each other beside tensors.
struct CallContext {
  virtual ~CallContext() = default;
};

// What a decoder layer is called with. Other modules read `hidden` alone.
struct Inputs {
  Tensor hidden;
  Tensor mask;
  Tensor cos;
  Tensor sin;
  std::vector<Tensor>* cache = nullptr;           // the keys and values, if the model keeps them
  Tensor* attention_weights = nullptr;            // eager attention's second result, which its caller holds
  std::vector<Tensor>* kept_attention = nullptr;  // a selective checkpoint's, until it recomputes
  RowLayout layout;
  Tensor second;             // a further argument: fused experts' routing weights, or the base layer's result for DoRA
  std::vector<Tensor> more;  // a learned module's arguments after the first
  std::shared_ptr<CallContext> context;

  Inputs with(Tensor other) const {
    Inputs result = *this;
    result.hidden = std::move(other);
    return result;
  }
};

// Code that runs around a module's forward pass without the module's knowledge: FSDP, a device map.
class Wrapper {
 public:
  virtual ~Wrapper() = default;
  virtual void enter(Inputs& inputs) = 0;
  virtual void leave(std::span<Tensor> outputs) = 0;
};

// Where a wrapper stands among a module's others, from the outside in.
enum class WrapperOrder : std::uint8_t {
  enclosing_module,  // FSDP1, or the unit that accelerate makes of a checkpoint
  // The module's own checkpoint comes here, and so recomputes those below.
  device_alignment,
  weight_gathering,  // the forward hooks of FSDP2 and ZeRO-3
};

// How a module's call is checkpointed.
struct Checkpoint {
  Checkpointing kind = Checkpointing::none;
  bool encloses_wrappers = false;  // its caller checkpoints it, and not the module itself
  bool inside_wrappers = false;    // it wraps `forward`, so no hook runs again
  bool keeps_attention = false;
  bool input_needs_gradient = false;  // even where all that comes before is frozen
  CheckpointOffload offload = CheckpointOffload::none;
  std::shared_ptr<OffloadStream> side_stream{};  // for that kind of offload
};

enum class ModuleKind : std::uint8_t { other, linear, embedding, norm, layer };

// A node of the model's tree, as `nn.Module`. A plain one is a container, and cannot be called.
class Module {
 public:
  Module(Process& process, const ModelSpec& spec, std::string class_name);
  Module(Module& parent, std::string name, std::string class_name, ModuleKind kind = ModuleKind::other);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  Tensor operator()(const Tensor& x);
  Tensor operator()(const Inputs& inputs);

  // Children and parameters count in the order added, which must be that of the Python class's `__init__`.
  template <class Child, class... Arguments>
  Child& add_child(Arguments&&... arguments) {
    auto child = std::make_unique<Child>(*this, std::forward<Arguments>(arguments)...);
    Child& added = *child;
    children_.push_back(std::move(child));
    return added;
  }
  Parameter& add_parameter(const char* name, const Shape& shape);

  Process& process() const { return process_; }
  const ModelSpec& spec() const { return spec_; }
  const std::string& name() const { return name_; }
  const std::string& path() const { return process_.path_of(scope_); }
  const std::string& class_name() const { return class_name_; }
  ModuleKind kind() const { return kind_; }
  ScopeId scope() const { return scope_; }
  Module* parent() const { return parent_; }
  const std::vector<std::unique_ptr<Module>>& children() const { return children_; }
  // Null if it has no child of that name.
  Module* child(std::string_view name) const;
  // Itself and all below it, parents first: `modules()`.
  std::vector<Module*> modules();
  // All at or below it, tied ones once: `parameters()`.
  std::vector<Parameter*> parameters();
  // Whether `suffix` is the end of its path, in whole names: how PEFT matches a target.
  bool path_ends_with(std::string_view suffix) const;

  struct PlacedWrapper {
    WrapperOrder order;
    Wrapper* wrapper;
  };
  // Of two in one place, the later is the inner. The wrapper must outlive the module's calls.
  void add_wrapper(WrapperOrder order, Wrapper& wrapper);
  std::span<const PlacedWrapper> wrappers() const { return wrappers_; }  // from the outside in
  // The outermost in that place, or null.
  Wrapper* wrapper_at(WrapperOrder order) const;

  std::vector<std::shared_ptr<Parameter>> own_parameters;  // a tied one is shared
  Category category = Category::activations;               // of what its forward pass makes

  Checkpoint checkpoint;

  // `module.forward = ...`: it runs inside the wrappers, and may call `own_forward`.
  std::function<Tensor(const Inputs&)> patched_forward;
  Tensor own_forward(const Inputs& inputs) { return forward(inputs); }

 protected:
  virtual Tensor forward(const Inputs& inputs);
  const Tensor& parameter(std::size_t index) const { return own_parameters[index]->value; }

 private:
  Tensor call_checkpointed(const Inputs& inputs, std::span<const PlacedWrapper> inside);
  Tensor call_forward(const Inputs& inputs, std::span<const PlacedWrapper> inside);
  bool offloads_mask() const;
  void collect(std::vector<Module*>& found);

  Process& process_;
  std::unique_ptr<const ModelSpec> own_spec_;  // the root's
  const ModelSpec& spec_;
  Module* parent_ = nullptr;
  std::string name_;
  std::string class_name_;
  ModuleKind kind_ = ModuleKind::other;
  ScopeId scope_ = 0;
  std::vector<PlacedWrapper> wrappers_;
  std::vector<std::unique_ptr<Module>> children_;
};

}  // namespace memplan
