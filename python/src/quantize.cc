// Quantising a model.
#include "function.h"
#include "record.h"
#include "unlocked.h"

namespace faltung::python {
namespace {

/// Each is an array, a tuple of arrays, or a mapping from the inputs' names to arrays.
std::vector<Function::Arguments> load_samples(const Model& model, nb::handle samples) {
  const nb::object mapping = nb::module_::import_("collections.abc").attr("Mapping");
  if (!nb::isinstance<nb::iterable>(samples) || nb::isinstance<nb::str>(samples) ||
      nb::isinstance(samples, mapping))
    refuse(samples, "an iterable of samples");
  const Function function = model.compile();
  std::vector<Function::Arguments> all;
  for (const nb::handle sample : samples) {
    Function::Arguments given;
    std::map<std::string, Tensor> named;
    // A generator may fill the same array again for the next sample.
    const auto copy_of = [](nb::handle value) { return load_in_own_type(value).copy(); };
    if (nb::isinstance(sample, mapping)) {
      for (const nb::handle name : sample) named[load<std::string>(name)] = copy_of(sample[name]);
      given = in_context(text("quantize: sample {}", all.size()),
                         [&] { return function.arrange({}, named); });
    } else if (nb::isinstance<nb::tuple>(sample) ||
               (nb::isinstance<nb::list>(sample) && nb::len(sample) > 0 && is_array(sample[0]))) {
      for (const nb::handle value : sample) given.push_back(copy_of(value));
    } else {
      given = {copy_of(sample)};
    }
    all.push_back(std::move(given));
  }
  return all;
}

/// Draws a bar over the line before it.
void draw_bar(const nb::object& stream, std::int64_t done, std::int64_t total,
              const std::string& stage) {
  constexpr std::int64_t kWidth = 24;
  const std::string bar(kWidth * done / total, '#');
  stream.attr("write")(
      done < total ? text("\r[{:.<{}}] {:3}%  {:<36}", bar, kWidth, 100 * done / total, stage)
                   : text("\r{:70}\r", ""));
  stream.attr("flush")();
}

Model quantize(const Model& self, nb::handle samples, nb::handle keep_float,
               std::optional<double> max_error, bool reduce_range, nb::handle validation,
               std::optional<int> threads, nb::handle progress) {
  QuantizeOptions options{.max_error = max_error, .reduce_range = reduce_range, .threads = threads};
  if (nb::isinstance<nb::str>(keep_float)) {
    options.keep_float = {load<std::string>(keep_float)};
  } else if (!keep_float.is_none()) {
    options.keep_float = load_each<std::string>(keep_float);
  }
  const std::vector<Function::Arguments> given = load_samples(self, samples);
  if (!validation.is_none()) {
    options.validation = load_samples(self, validation);
    if (options.validation.empty()) fail("quantize: validation holds no samples");
  }
  const nb::object stream = nb::module_::import_("sys").attr("stderr");
  const bool calls = nb::isinstance<nb::callable>(progress);
  if (calls || (progress.is_none() ? !stream.is_none() && load<bool>(stream.attr("isatty")())
                                   : load<bool>(progress))) {
    options.progress = [&](std::int64_t done, std::int64_t total, const std::string& stage) {
      const nb::gil_scoped_acquire lock;
      calls ? static_cast<void>(progress(done, total, stage))
            : draw_bar(stream, done, total, stage);
    };
  }
  return unlocked([&] { return self.quantize(given, options); });
}

}  // namespace

void bind_quantize(nb::module_& m, nb::class_<Model>& model) {
  nb::class_<QuantizeReport> report(m, "QuantizeReport", doc("QuantizeReport"));
  Record<QuantizeReport::Output>(report, "QuantizeReport.Output")
      .field("name", &QuantizeReport::Output::name)
      .field("error", &QuantizeReport::Output::error)
      .printable();
  Record<QuantizeReport::Layer>(report, "QuantizeReport.Layer")
      .field("name", &QuantizeReport::Layer::name)
      .field("weights", &QuantizeReport::Layer::weights)
      .field("is_quantized", &QuantizeReport::Layer::is_quantized)
      .field("error", &QuantizeReport::Layer::error)
      .printable();
  const auto field = [&](const std::string& name, auto member) {
    report.def_ro(name.c_str(), member, doc("QuantizeReport." + name));
  };
  field("calibrated_on", &QuantizeReport::calibrated_on);
  field("checked_on", &QuantizeReport::checked_on);
  field("outputs", &QuantizeReport::outputs);
  field("layers", &QuantizeReport::layers);
  field("used_gradients", &QuantizeReport::used_gradients);
  field("share_in_8_bits", &QuantizeReport::share_in_8_bits);
  field("float_seconds", &QuantizeReport::float_seconds);
  field("seconds", &QuantizeReport::seconds);
  report.def("__repr__", [](const QuantizeReport& self) { return to_string(self); });

  model.def(
      "quantize", &quantize, "samples"_a, nb::kw_only(), "keep_float"_a = nb::none(),
      "max_error"_a = nb::none(), "reduce_range"_a = false, "validation"_a = nb::none(),
      "threads"_a = nb::none(), "progress"_a = nb::none(),
      nb::sig("def quantize(self, samples: collections.abc.Iterable[faltung.typing.Sample], *, "
              "keep_float: collections.abc.Iterable[str] | None = None, "
              "max_error: float | None = None, reduce_range: bool = False, "
              "validation: collections.abc.Iterable[faltung.typing.Sample] | None = None, "
              "threads: int | None = None, "
              "progress: bool | collections.abc.Callable[[int, int, str], object] | None = None"
              ") -> faltung._core.Model"),
      doc("Model.quantize"));
  model.def_prop_ro(
      "quantize_report", [](const Model& self) { return self.quantize_report(); },
      doc("Model.quantize_report"));
}

}  // namespace faltung::python
