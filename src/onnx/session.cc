// Calls that pass sequences and optionals. Each set of lengths gets a function of its own.
#include <list>

#include "graph/check.h"
#include "onnx/model.h"
#include "runtime/mutex.h"

namespace faltung {

struct [[gnu::visibility("hidden")]] Session::Impl {
  using Entry = std::pair<std::vector<onnx::Length>, Function>;

  std::shared_ptr<const Model::Impl> model;
  FunctionOptions options;
  /// The most recently used first.
  Cache<std::list<Entry>> functions;

  Function function_for(const std::vector<onnx::Length>& lengths) {
    constexpr std::size_t kMostFunctions = 16;
    const auto all = functions.lock();
    if (const auto found = std::ranges::find(*all, lengths, &Entry::first); found != all->end()) {
      all->splice(all->begin(), *all, found);
    } else {
      all->emplace_front(lengths, onnx::compile_flat(model, lengths, options));
    }
    if (all->size() > kMostFunctions) all->pop_back();
    return all->front().second;
  }
};

Session::Session(const Model& model, FunctionOptions options) : impl_(std::make_shared<Impl>()) {
  impl_->model = model.impl_;
  impl_->options = std::move(options);
}

Session::Call Session::prepare(const std::vector<Datum>& inputs) const {
  const Model::Impl& model = *impl_->model;
  if (inputs.size() != model.inputs.size())
    fail("the model takes {} inputs, but got {}", model.inputs.size(), inputs.size());
  std::vector<onnx::Length> lengths;
  Function::Arguments tensors;
  for (const Datum& given : inputs) {
    const onnx::Declaration declared = onnx::declaration_of(model, model.inputs[lengths.size()]);
    const auto* sequence = std::get_if<std::vector<Tensor>>(&given);
    const auto require = [&](bool fits, std::string_view what) {
      if (!fits)
        fail("input \"{}\" is {}, but must be {}", declared.name, what, onnx::type_name(declared));
    };
    if (sequence != nullptr) {
      require(declared.is_sequence, "a sequence");
      tensors.insert(tensors.end(), sequence->begin(), sequence->end());
      lengths.push_back(std::ssize(*sequence));
    } else if (const auto* tensor = std::get_if<Tensor>(&given)) {
      require(!declared.is_sequence, "a tensor");
      tensors.push_back(*tensor);
      lengths.push_back(onnx::kTensor);
    } else {
      require(declared.is_optional, "missing");
      lengths.push_back(onnx::kNothing);
    }
  }
  return {impl_->function_for(lengths), std::move(tensors)};
}

std::vector<Session::Datum> Session::operator()(const std::vector<Datum>& inputs) const {
  const Call call = prepare(inputs);
  const std::vector<Tensor> tensors = call.function(call.arguments);
  const Tensor lengths = tensors.back().to("cpu");
  std::vector<Datum> outputs;
  auto next = tensors.begin();
  for (const onnx::Length length : lengths.values<onnx::Length>()) {
    Datum& output = outputs.emplace_back();
    if (length == onnx::kTensor) output = *next++;
    if (length < 0) continue;
    output = std::vector(next, next + length);
    next += length;
  }
  return outputs;
}

}  // namespace faltung
