#include "gpu/cuda/cudnn_api.h"

namespace faltung::gpu::cuda {

void Cudnn::check(cudnnStatus_t status, std::string_view call) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size() - 1);
  // It may become a step's detail, which is one line.
  std::ranges::replace(reason, '\n', ' ');
  fail<DeviceError>("{} failed with {}{}{}", call, cudnnGetErrorString(status),
                    reason[0] != 0 ? ": " : "", std::string_view(reason.data()));
}

Descriptor::State::~State() {
  if (handle != nullptr) loaded<Cudnn>().cudnnBackendDestroyDescriptor(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type, const char* what) {
  state_->what = what;
  check(loaded<Cudnn>().cudnnBackendCreateDescriptor(type, &state_->handle),
        "cudnnBackendCreateDescriptor");
}

Descriptor& Descriptor::set(Name name, const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> handles;
  std::ranges::transform(parts, std::back_inserter(handles), &Descriptor::get);
  state_->parts.insert(state_->parts.end(), parts.begin(), parts.end());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(handles),
             static_cast<const void*>(handles.data()));
}

Descriptor& Descriptor::finalize() {
  check(loaded<Cudnn>().cudnnBackendFinalize(get()), "cudnnBackendFinalize");
  return *this;
}

Int Descriptor::number(Name name) const {
  Int value = 0;
  ask(name, CUDNN_TYPE_INT64, 1, &value);
  return value;
}

std::vector<Descriptor> Descriptor::parts(Name name, Int most, cudnnBackendDescriptorType_t type,
                                          const char* what) const {
  if (most == 0) return {};
  // cuDNN fills in descriptors that its caller has made.
  std::vector<Descriptor> result;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (Int i = 0; i < most; ++i) {
    handles.push_back(result.emplace_back(type, what).get());
    result.back().state_->parts.push_back(*this);
  }
  const Int filled =
      ask(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles.data()));
  result.erase(result.begin() + filled, result.end());
  return result;
}

Descriptor& Descriptor::set(Name name, cudnnBackendAttributeType_t tag, Int count,
                            const void* elements) {
  check(loaded<Cudnn>().cudnnBackendSetAttribute(get(), name, tag, count, elements),
        "cudnnBackendSetAttribute", name);
  return *this;
}

Int Descriptor::ask(Name name, cudnnBackendAttributeType_t tag, Int most, void* elements) const {
  Int count = 0;
  check(loaded<Cudnn>().cudnnBackendGetAttribute(get(), name, tag, most, &count, elements),
        "cudnnBackendGetAttribute", name);
  return elements != nullptr ? std::min(count, most) : count;
}

void Descriptor::check(cudnnStatus_t status, const char* call, std::optional<Name> name) const {
  if (status == CUDNN_STATUS_SUCCESS) return;
  loaded<Cudnn>().check(status, text("{} of {}{}", call, state_->what,
                                     name ? text(", attribute {},", static_cast<int>(*name)) : ""));
}

}  // namespace faltung::gpu::cuda
