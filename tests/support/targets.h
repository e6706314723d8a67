// Running a test once for each instruction set that this machine and this build have.
#pragma once

#include <hwy/targets.h>

#include "support/testing.h"

namespace faltung::test {

class EachTarget : public ::testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace faltung::test

#define INSTANTIATE_FOR_EACH_TARGET(Suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& info) { return hwy::TargetName(info.param); })
