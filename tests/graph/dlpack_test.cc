#include <dlpack/dlpack.h>
#include <faltung/dlpack.h>
#include <faltung/error.h>
#include <gmock/gmock.h>

#include <cstring>
#include <thread>

namespace faltung {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Another library's 2x3 tensor, which counts the runs of its deleter.
struct Foreign {
  std::vector<float> values{0, -1, 2, -3, 4, -5, 6, -7};
  Extents shape{2, 3}, strides{};
  int deleted = 0;
  DLManagedTensor managed{
      .dl_tensor = {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0},
      .manager_ctx = &deleted,
      .deleter = [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};

  Tensor take(Extents steps = {}, std::uint64_t byte_offset = 0) {
    strides = std::move(steps);
    managed.dl_tensor.strides = strides.empty() ? nullptr : strides.data();
    managed.dl_tensor.byte_offset = byte_offset;
    return from_dlpack(&managed);
  }
};

std::vector<float> floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

TEST(DLPack, CompactDataIsSharedFromItsOffset) {
  for (const Extents& strides : {Extents{}, Extents{3, 1}}) {
    Foreign foreign;
    foreign.managed.deleter = nullptr;
    const Tensor tensor = foreign.take(strides, 8);
    EXPECT_EQ(tensor.data(), &foreign.values[2]);
    EXPECT_THAT(tensor.shape(), ElementsAre(2, 3));
    EXPECT_THAT(floats(tensor), ElementsAre(2, -3, 4, -5, 6, -7));
  }
  Foreign row;
  row.shape[0] = 1;
  EXPECT_EQ(row.take({99, 1}).data(), row.values.data());
}

TEST(DLPack, OtherDataIsCopiedAndReleasedAtOnce) {
  Foreign foreign;
  const Tensor reversed = foreign.take({-4, -1}, 28);
  EXPECT_EQ(foreign.deleted, 1);
  EXPECT_THAT(floats(reversed), ElementsAre(-7, 6, -5, -3, 2, -1));
  EXPECT_THAT(floats(foreign.take({1, 2})), ElementsAre(0, 2, 4, -1, -3, -5));
  EXPECT_THAT(floats(foreign.take({0, 1})), ElementsAre(0, -1, 2, 0, -1, 2));
  std::memmove(reinterpret_cast<char*>(foreign.values.data()) + 1, foreign.values.data(), 24);
  EXPECT_THAT(floats(foreign.take({}, 1)), ElementsAre(0, -1, 2, -3, 4, -5));

  foreign.shape[0] = 0;
  foreign.managed.dl_tensor.data = nullptr;
  EXPECT_THAT(foreign.take().shape(), ElementsAre(0, 3));
  EXPECT_EQ(foreign.deleted, 5);
}

TEST(DLPack, TheLastViewRunsTheDeleterOnceFromItsThread) {
  Foreign foreign;
  DLManagedTensor* exported = to_dlpack(foreign.take().reshape({6}));
  EXPECT_EQ(exported->dl_tensor.data, foreign.values.data());
  EXPECT_EQ(foreign.deleted, 0);
  std::thread([&] { exported->deleter(exported); }).join();
  EXPECT_EQ(foreign.deleted, 1);
}

TEST(DLPack, ARefusalNamesItsCauseAndRunsTheDeleterOnce) {
  const std::vector<std::pair<void (*)(DLTensor&), const char*>> cases = {
      {[](DLTensor& dl) { dl.device.device_type = kDLROCM; }, "device type 10"},
      {[](DLTensor& dl) { dl.dtype.code = kDLComplex; }, "no element type has code 5"},
      {[](DLTensor& dl) { dl.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor& dl) { dl.data = nullptr; }, "data pointer is null"},
      {[](DLTensor& dl) { dl.shape = nullptr; }, "no shape"},
      {[](DLTensor& dl) { dl.shape[1] = -3; }, "shape [2,-3]"},
  };
  for (const auto& [spoil, cause] : cases) {
    Foreign foreign;
    spoil(foreign.managed.dl_tensor);
    EXPECT_THAT([&] { foreign.take(); }, ThrowsMessage<Error>(HasSubstr(cause)));
    EXPECT_EQ(foreign.deleted, 1) << cause;
  }
  EXPECT_THAT([] { from_dlpack(nullptr); }, ThrowsMessage<Error>(HasSubstr("pointer is null")));
  EXPECT_THAT([] { to_dlpack({}); }, ThrowsMessage<Error>(HasSubstr("holds nothing")));
}

TEST(DLPack, ExportDescribesEveryTypeAndGivesStrides) {
  const std::vector<std::tuple<DType, int, int>> types = {
      {DType::float16, kDLFloat, 16}, {DType::float32, kDLFloat, 32},
      {DType::float64, kDLFloat, 64}, {DType::int8, kDLInt, 8},
      {DType::int32, kDLInt, 32},     {DType::int64, kDLInt, 64},
      {DType::uint8, kDLUInt, 8},     {DType::boolean, 6, 8}};
  for (const auto& [dtype, code, bits] : types) {
    const Tensor tensor = Tensor::zeros(dtype, {2, 3, 4});
    DLManagedTensor* exported = to_dlpack(tensor);
    const DLTensor& dl = exported->dl_tensor;
    EXPECT_EQ(dl.dtype.code, code);
    EXPECT_EQ(dl.dtype.bits, bits);
    EXPECT_THAT(Extents(dl.strides, dl.strides + dl.ndim), ElementsAre(12, 4, 1));
    const Tensor back = from_dlpack(exported);
    EXPECT_EQ(back.dtype(), dtype);
    EXPECT_EQ(back.data(), tensor.data());
  }
  DLManagedTensor* scalar = to_dlpack(Tensor::from<float>({-2}, {}));
  EXPECT_NE(scalar->dl_tensor.strides, nullptr);
  EXPECT_THAT(floats(from_dlpack(scalar)), ElementsAre(-2));
}

TEST(DLPack, ReadOnlyDataIsExportedAsACopy) {
  const std::vector<float> values{1, -2};
  const Tensor copy = from_dlpack(to_dlpack(Tensor::view(values.data(), DType::float32, {2})));
  EXPECT_NE(copy.data(), values.data());
  EXPECT_EQ(floats(copy), values);
}

}  // namespace
}  // namespace faltung
