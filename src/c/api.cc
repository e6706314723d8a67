// The C API. It is a library of its own, whose ABI stays the same when that of C++ changes.
#include <faltung/c_api.h>
#include <faltung/dlpack.h>
#include <faltung/error.h>
#include <faltung/model.h>

#include <cstring>
#include <deque>

namespace {

namespace ft = faltung;

using Managed = std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor*)>;

Managed managed(const ft::Tensor& tensor) {
  DLManagedTensor* const result = ft::to_dlpack(tensor);
  return {result, result->deleter};
}

/// It shares the caller's memory if that is compact.
ft::Tensor borrowed(DLManagedTensor& holder, const DLTensor& tensor) {
  holder = {tensor, nullptr, nullptr};
  return ft::from_dlpack(&holder);
}

class Values {
 public:
  explicit Values(const std::vector<ft::Model::Value>& declared) {
    for (const ft::Model::Value& each : declared) {
      ft::Extents& sizes = shapes_.emplace_back();
      for (const ft::Size& size : each.shape.value_or(ft::Shape()))
        sizes.push_back(size.known() ? size.value() : -1);
      values_.push_back({each.name.c_str(),
                         managed(ft::Tensor::zeros(each.dtype, {}))->dl_tensor.dtype,
                         each.shape ? static_cast<int>(sizes.size()) : -1, sizes.data()});
    }
  }
  const std::vector<faltung_value>& list() const { return values_; }

 private:
  std::deque<ft::Extents> shapes_;
  std::vector<faltung_value> values_;
};

// A fixed buffer, so that reporting a lack of memory needs none.
thread_local char last_error[4096];

template <class Work>
faltung_status guarded(const Work& work) noexcept {
  const auto failed = [](faltung_status status, std::string_view message) {
    last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
    return status;
  };
  try {
    work();
    return FALTUNG_OK;
  } catch (const ft::ShapeError& error) {
    return failed(FALTUNG_SHAPE_ERROR, error.what());
  } catch (const ft::ModelError& error) {
    return failed(FALTUNG_MODEL_ERROR, error.what());
  } catch (const ft::DeviceError& error) {
    return failed(FALTUNG_DEVICE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(FALTUNG_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return failed(FALTUNG_ERROR, error.what());
  }
}

template <class T>
T& given(T* pointer, const std::string& name) {
  if (pointer == nullptr) throw ft::Error(name + " is NULL");
  return *pointer;
}

template <class T>
std::span<T> given(T* pointer, std::size_t count, const std::string& name) {
  return {count > 0 ? &given(pointer, name) : nullptr, count};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the C header names these
struct faltung_model {
  ft::Model model;
  Values inputs{model.inputs()}, outputs{model.outputs()};
};

struct faltung_function {
  ft::Function function;
  std::size_t output_count;

  std::vector<ft::Tensor> call(std::span<const DLTensor> inputs, std::size_t wanted,
                               std::deque<DLManagedTensor>& holders) const {
    if (wanted != output_count) {
      throw ft::Error("the model has " + std::to_string(output_count) + " outputs, not " +
                      std::to_string(wanted));
    }
    ft::Function::Arguments arguments;
    for (const DLTensor& x : inputs) arguments.push_back(borrowed(holders.emplace_back(), x));
    return function(arguments);
  }
};
// NOLINTEND(readability-identifier-naming)

namespace {

faltung_status list_values(const faltung_model* model, Values faltung_model::* side,
                           const faltung_value** values, std::size_t* count) {
  return guarded([&] {
    const std::vector<faltung_value>& list = (given(model, "model").*side).list();
    given(values, "values") = list.data();
    given(count, "count") = list.size();
  });
}

}  // namespace

const char* faltung_last_error() { return last_error; }

const char* faltung_version() { return FALTUNG_VERSION; }

faltung_status faltung_load(const char* path, faltung_model** model) {
  return guarded([&] {
    given(model, "model") = nullptr;
    *model = new faltung_model{ft::load(&given(path, "path"))};
  });
}

faltung_status faltung_load_bytes(const void* bytes, size_t size, faltung_model** model) {
  return guarded([&] {
    given(model, "model") = nullptr;
    *model =
        new faltung_model{ft::load_bytes({&given(static_cast<const char*>(bytes), "bytes"), size})};
  });
}

void faltung_free_model(faltung_model* model) { delete model; }

faltung_status faltung_inputs(const faltung_model* model, const faltung_value** values,
                              size_t* count) {
  return list_values(model, &faltung_model::inputs, values, count);
}

faltung_status faltung_outputs(const faltung_model* model, const faltung_value** values,
                               size_t* count) {
  return list_values(model, &faltung_model::outputs, values, count);
}

faltung_status faltung_compile(const faltung_model* model, const char* device, int threads,
                               const char* math, faltung_function** function) {
  return guarded([&] {
    given(function, "function") = nullptr;
    ft::FunctionOptions options;
    if (device != nullptr) options.device = device;
    if (threads != 0) options.threads = threads;
    if (math != nullptr) options.math = ft::parse_math(math);
    const ft::Model& source = given(model, "model").model;
    *function = new faltung_function{source.compile(options), source.outputs().size()};
  });
}

void faltung_free_function(faltung_function* function) { delete function; }

faltung_status faltung_run(const faltung_function* function, const DLTensor* inputs,
                           size_t input_count, const DLTensor* outputs, size_t output_count) {
  return guarded([&] {
    std::deque<DLManagedTensor> holders;
    const std::vector<ft::Tensor> results =
        given(function, "function")
            .call(given(inputs, input_count, "inputs"), output_count, holders);
    std::vector<ft::Tensor> targets;
    for (const DLTensor& buffer : given(outputs, output_count, "outputs")) {
      const ft::Tensor& result = results[targets.size()];
      const std::string name = "output " + std::to_string(targets.size());
      const ft::Tensor& target = targets.emplace_back(borrowed(holders.emplace_back(), buffer));
      if (target.dtype() != result.dtype() || target.shape() != result.shape())
        throw ft::ShapeError(name + " is " + to_string(result) + ", but its buffer is " +
                             to_string(target));
      if (target.size() > 0 &&
          target.data() != static_cast<const char*>(buffer.data) + buffer.byte_offset)
        throw ft::Error(name + " needs a buffer that is compact and aligned");
    }
    for (std::size_t i = 0; i < targets.size(); ++i)
      std::memmove(targets[i].mutable_data(), results[i].data(), results[i].bytes());
  });
}

faltung_status faltung_run_allocating(const faltung_function* function, const DLTensor* inputs,
                                      size_t input_count, DLManagedTensor** outputs,
                                      size_t output_count) {
  return guarded([&] {
    std::ranges::fill(given(outputs, output_count, "outputs"), nullptr);
    std::deque<DLManagedTensor> holders;
    std::vector<Managed> results;
    for (const ft::Tensor& y :
         given(function, "function")
             .call(given(inputs, input_count, "inputs"), output_count, holders))
      results.push_back(managed(y));
    for (std::size_t i = 0; i < output_count; ++i) outputs[i] = results[i].release();
  });
}
