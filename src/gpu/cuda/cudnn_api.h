// cuDNN's graph API, in which everything is a descriptor: it is given attributes, finalised, and
// then asked for others.
#pragma once

#include <cudnn_graph.h>

#include "gpu/cuda/api.h"

namespace faltung::gpu::cuda {

struct Cudnn : Library {
  Cudnn() : Library("cuDNN", text("libcudnn.so.{}", CUDNN_MAJOR)) {
    // Without it, the first call would abort the process.
    open_part(text("libcudnn_graph.so.{}", CUDNN_MAJOR));
  }
  void check(cudnnStatus_t status, std::string_view call) const;

  FALTUNG_IMPORT(cudnnBackendCreateDescriptor);
  FALTUNG_IMPORT(cudnnBackendDestroyDescriptor);
  FALTUNG_IMPORT(cudnnBackendExecute);
  FALTUNG_IMPORT(cudnnBackendFinalize);
  FALTUNG_IMPORT(cudnnBackendGetAttribute);
  FALTUNG_IMPORT(cudnnBackendSetAttribute);
  FALTUNG_IMPORT(cudnnCreate);
  FALTUNG_IMPORT(cudnnDestroy);
  FALTUNG_IMPORT(cudnnGetErrorString);
  FALTUNG_IMPORT(cudnnGetLastErrorString);
  FALTUNG_IMPORT(cudnnGetProperty);
  FALTUNG_IMPORT(cudnnSetStream);
};

/// The tag of an attribute's elements follows from their C++ type, so the two cannot disagree.
template <class T>
consteval cudnnBackendAttributeType_t tag_of() {
  if (std::is_same_v<T, Int>) return CUDNN_TYPE_INT64;
  if (std::is_same_v<T, char>) return CUDNN_TYPE_CHAR;
  if (std::is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
  if (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if (std::is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
  if (std::is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
  if (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if (std::is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if (std::is_same_v<T, cudnnNanPropagation_t>) return CUDNN_TYPE_NAN_PROPOGATION;
  if (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  bug("no attribute has this type");
}

/// Copies share one descriptor, which keeps alive those that it was given.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  /// `what` names it in errors.
  Descriptor(cudnnBackendDescriptorType_t type, const char* what);
  cudnnBackendDescriptor_t get() const { return state_->handle; }

  template <class T>
  Descriptor& set(Name name, const T& value) {
    return set(name, tag_of<T>(), 1, static_cast<const void*>(&value));
  }
  template <class T>
  Descriptor& set(Name name, const std::vector<T>& values) {
    return set(name, tag_of<T>(), std::ssize(values), static_cast<const void*>(values.data()));
  }
  Descriptor& set(Name name, const std::vector<Descriptor>& parts);
  Descriptor& set(Name name, const Descriptor& part) { return set(name, std::vector{part}); }
  Descriptor& finalize();

  template <class T>
  std::vector<T> values(Name name, Int most) const {
    std::vector<T> result(most);
    result.resize(ask(name, tag_of<T>(), most, result.data()));
    return result;
  }
  Int number(Name name) const;
  /// The number of descriptors in an attribute, and the first few of them.
  Int count(Name name) const { return ask(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr); }
  std::vector<Descriptor> parts(Name name, Int most, cudnnBackendDescriptorType_t type,
                                const char* what) const;

 private:
  struct State {
    const char* what = nullptr;
    cudnnBackendDescriptor_t handle = nullptr;
    std::vector<Descriptor> parts;
    ~State();
  };

  Descriptor& set(Name name, cudnnBackendAttributeType_t tag, Int count, const void* elements);
  Int ask(Name name, cudnnBackendAttributeType_t tag, Int most, void* elements) const;
  void check(cudnnStatus_t status, const char* call, std::optional<Name> name = {}) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace faltung::gpu::cuda
