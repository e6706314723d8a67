// Faults are planted around the kernels of the cpu device, and the selftest must report each.
#include "selftest/run.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

using ::testing::HasSubstr;
using Slip = std::function<void(const Node& node, const Kernel& kernel, const Launch& launch)>;

class Careless final : public Device {
 public:
  explicit Careless(Slip slip) : slip_(std::move(slip)) {}
  std::string name() const override { return "careless"; }
  int threads() const override { return 1; }
  bool has_kernel(const Node& node) const override { return cpu_->has_kernel(node); }
  void execute(const std::function<void()>& launches) const override { cpu_->execute(launches); }

  Kernel lower(const Node& node, const Placement& placement) const override {
    Kernel kernel = cpu_->lower(node, placement);
    kernel.run = [&node, sound = kernel, slip = slip_](const Launch& launch) {
      sound.run(launch);
      slip(node, sound, launch);
    };
    return kernel;
  }

 private:
  DevicePtr cpu_ = open_device({.threads = 1});
  Slip slip_;
};

std::string report_of(const Slip& slip) {
  const Selftest report =
      run_selftest(std::make_shared<Careless>(slip), true, {.only = "sum of rows"});
  EXPECT_FALSE(report.ok);
  return to_string(report);
}

TEST(Selftest, ReportsStrayWritesAndReads) {
  EXPECT_THAT(report_of([](const Node& node, const Kernel&, const Launch& launch) {
                launch.out.as<float>()[element_count(node.type.shape).value()] = 0;
              }),
              HasSubstr("FAILED sum of rows and of columns\n  sum: the kernel wrote beyond the end "
                        "of its result"));
  EXPECT_THAT(report_of([](const Node&, const Kernel&, const Launch& launch) {
                launch.out.as<float>()[-1] = 0;
              }),
              HasSubstr("wrote before the start of its result"));
  EXPECT_THAT(report_of([](const Node&, const Kernel& kernel, const Launch& launch) {
                launch.scratch.as<char>()[kernel.scratch_bytes] = 0;
              }),
              HasSubstr("wrote beyond the end of its scratch"));
  EXPECT_THAT(report_of([](const Node&, const Kernel&, const Launch& launch) {
                launch.in[0].as<float>()[5] = 0;
              }),
              HasSubstr("wrote to operand 0"));
  EXPECT_THAT(report_of([](const Node&, const Kernel&, const Launch& launch) {
                launch.out.as<float>()[0] += 0 * launch.in[0].as<float>()[-1];
              }),
              HasSubstr("nan at [0,0]"));
}

}  // namespace
}  // namespace faltung::test
