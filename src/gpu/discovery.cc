#include "gpu/discovery.h"

#include <unistd.h>

#include "graph/check.h"
#include "modules/module.h"

namespace faltung::gpu {
namespace {

/// The devices of one driver, which are looked for once.
class Family {
 public:
  Family(std::string_view name, std::string_view remedy) : name_(name), remedy_(remedy) {}

  bool claims(std::string_view device) const { return device.substr(0, device.find(':')) == name_; }

  std::vector<DeviceInfo> devices() {
    std::call_once(searched_, [this] { search(); });
    std::vector<DeviceInfo> result;
    for (const Found& found : found_) {
      result.push_back({result.empty() ? std::string(name_) : text("{}:{}", name_, result.size()),
                        found.description});
    }
    return result;
  }

  std::size_t index_of(std::string_view device) {
    std::vector<std::string> names;
    for (const DeviceInfo& info : devices()) {
      if (device == info.name || device == text("{}:{}", name_, names.size())) return names.size();
      names.push_back(info.name);
    }
    fail<DeviceError>("there is no device \"{}\"{}", device,
                      names.empty() ? ": " + trouble_
                                    : text("; the {} devices are: {}", name_, join(names, ", ")));
  }

  Context& context(std::string_view device) {
    const std::size_t i = index_of(device);
    const std::string name = devices()[i].name;
    refuse_after_fork(name, owner_);
    const std::scoped_lock lock(mutex_);
    if (!contexts_[i]) {
      contexts_[i] = in_context(
          name, [&] { return std::make_unique<Context>(name, found_[i].open(), owner_); });
    }
    return *contexts_[i];
  }

 private:
  void search() {
    owner_ = getpid();
    try {
      void* entry = module_entry(name_, "faltung_find_devices", remedy_);
      reinterpret_cast<decltype(&faltung_find_devices)>(entry)(found_);
    } catch (const DeviceError& error) {
      trouble_ = error.what();
    }
    contexts_.resize(found_.size());
  }

  std::string_view name_, remedy_;
  std::once_flag searched_;
  pid_t owner_ = 0;
  std::vector<Found> found_;
  std::string trouble_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Context>> contexts_;
};

/// Never destroyed: at exit, a driver may have gone before the last tensor does.
std::array<Family, 2>& families() {
  static auto* const all = new std::array<Family, 2>{
      Family("opencl",
             "It needs the OpenCL loader and CLBlast (on Debian, ocl-icd-opencl-dev and "
             "libclblast-dev), also when Faltung is built"),
      Family("cuda", "It is built only where CMake finds the CUDA toolkit, 12 or later")};
  return *all;
}

Family* family_of(std::string_view device) {
  auto* const found =
      std::ranges::find_if(families(), [&](const Family& family) { return family.claims(device); });
  return found != families().end() ? found : nullptr;
}

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (Family& family : families()) std::ranges::move(family.devices(), std::back_inserter(all));
  return all;
}

bool is_gpu(std::string_view name) { return family_of(name) != nullptr; }

DeviceInfo describe(std::string_view name) {
  Family& family = *family_of(name);
  return family.devices().at(family.index_of(name));
}

Context& context(std::string_view name) { return family_of(name)->context(name); }

}  // namespace faltung::gpu
