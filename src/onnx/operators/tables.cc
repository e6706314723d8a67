// Operators on rows of features, mostly of the domain ai.onnx.ml.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>
#include <numbers>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Expr array_feature_extractor(Call& in) {
  const Expr x = in[0].ndim() == 1 ? expand_dims(in[0], {0}) : in[0];
  const Expr columns = integers(in, 1).reshape({element_count(in[1].shape())});
  return take(x, from_zero(columns, x.shape(-1)), -1);
}

Expr binarizer(Call& in) { return greater(in[0], in.real("threshold", 0)).astype(in[0].dtype()); }

Expr scaler(Call& in) {
  const auto row = [&](const std::string& name) {
    const auto values = in.get<std::vector<float>>(name);
    return broadcast_to(vector_of(values), in[0].shape());
  };
  return (in[0].astype(DType::float32) - row("offset")) * row("scale");
}

/// Counts runs of tokens. Only integer tokens are supported, as Faltung has no strings.
Expr tf_idf_vectorizer(Call& in) {
  if (in.find<std::vector<std::string>>("pool_strings"))
    fail<ModelError>("strings are not supported");
  if (in[0].ndim() != 1) with_axes(in, 0, 2);
  const Expr x = in[0].ndim() == 1 ? expand_dims(integers(in, 0), {0}) : integers(in, 0);
  const Extents pool = in.get<Extents>("pool_int64s");
  const Extents places = in.get<Extents>("ngram_indexes");
  Extents starts = in.get<Extents>("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (!std::ranges::is_sorted(starts) || starts[0] != 0 || places.empty())
    fail<ModelError>("ngram_counts or ngram_indexes does not suit the pool");
  const Int shortest = positive(in, "min_gram_length");
  const Int longest = positive(in, "max_gram_length");
  const Int skips = in.get<Int>("max_skip_count");
  const Int length = x.shape(1).value();
  std::vector<Expr> counts{zeros({x.shape(0), 0}, DType::int64)};
  for (Int n = 1; n < std::ssize(starts); ++n) {
    const Expr grams = vector_of({pool.begin() + starts[n - 1], pool.begin() + starts[n]})
                           .reshape({(starts[n] - starts[n - 1]) / n, n});
    Expr total = zeros({x.shape(0), grams.shape(0)}, DType::int64);
    const Int widest = n < shortest || n > longest ? -1 : (n == 1 ? 0 : skips);
    for (Int step = 1; step - 1 <= widest && (n - 1) * step < length; ++step) {
      in.unroll(10);
      const Expr runs = take(x, counting(length - (n - 1) * step, 0, 3) + arange(n) * step, 1);
      total = total + sum(all(equal(runs, grams), {.axis = 3}), {.axis = 1});
    }
    counts.push_back(total);
  }
  const Size width = Size(std::ranges::max(places)) + 1;
  const Expr targets = expand_dims(from_zero(vector_of(places), width), {0});
  Expr y = put_along_axis(zeros({x.shape(0), width}), targets,
                          concat(counts, 1).astype(DType::float32), 1, {PutMode::add});
  const std::string mode = in.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  const auto weights = in.find<std::vector<float>>("weights").value_or(std::vector<float>());
  if (mode != "TF" && !weights.empty()) y = y * Tensor::from(weights, {std::ssize(weights)});
  return in[0].ndim() == 1 ? y[{0}] : y;
}

/// Decision trees, as tables with an entry for each inner node and then for each leaf.
class Forest {
 public:
  explicit Forest(Call& in)
      : in_(in),
        nodes_(std::ssize(in.get<Extents>("nodes_featureids"))),
        leaves_(std::ssize(in.get<Extents>("leaf_targetids"))),
        yes_(children("true")),
        no_(children("false")) {}

  /// The leaf that each row reaches in each tree. Every row goes down one level at each step.
  Expr leaves(const Expr& x) const {
    const Extents roots = in_.get<Extents>("tree_roots");
    const Expr modes = stored("nodes_modes", nodes_);
    const Expr splits = stored("nodes_splits", nodes_).astype(x.dtype());
    const Expr features = from_zero(vector_of(in_.get<Extents>("nodes_featureids")), x.shape(1));
    const Expr takes_nan = vector_of(list(in_, "nodes_missing_value_tracks_true", nodes_, 0));
    const Expr members = member_table().astype(x.dtype());
    Expr at = broadcast_to(vector_of(roots), {x.shape(0), roots.size()});
    for (Int level = depth(roots); level > 0; --level) {
      const Expr node = minimum(at, nodes_ - 1);
      const Expr v = take_along_axis(x, take(features, node), 1);
      const Expr split = take(splits, node);
      const Expr is_member = any(equal(take(members, node, 0), expand_dims(v, {2})), {.axis = 2});
      const Expr tests =
          stack({less_equal(v, split), less(v, split), greater_equal(v, split), greater(v, split),
                 equal(v, split), not_equal(v, split), is_member});
      const Expr passes = take_along_axis(tests, expand_dims(take(modes, node), {0}), 0)[{0}];
      const Expr goes_yes = logical_or(passes, logical_and(isnan(v), take(takes_nan, node)));
      at = where(less(at, nodes_),
                 where(goes_yes, take(vector_of(yes_), node), take(vector_of(no_), node)), at);
    }
    return at - nodes_;
  }

  Expr weights() const { return stored("leaf_weights", leaves_); }

 private:
  Expr stored(const std::string& name, Int count) const {
    return expect_shape(constant(in_.get<StoredTensor>(name)()), {count}, name);
  }

  Extents children(const std::string& side) const {
    Extents next = list(in_, text("nodes_{}nodeids", side), nodes_, 0);
    const Extents is_leaf = list(in_, text("nodes_{}leafs", side), nodes_, 0);
    for (Int i = 0; i < nodes_; ++i) {
      if (next[i] >= (is_leaf[i] != 0 ? leaves_ : nodes_))
        fail<ModelError>("node {} leads nowhere", i);
      if (is_leaf[i] != 0) next[i] += nodes_;
    }
    return next;
  }

  Int depth(const Extents& roots) const {
    Int levels = 0;
    for (std::set<Int> level(roots.begin(), roots.end()); !level.empty(); ++levels) {
      if (*level.begin() < 0 || *level.rbegin() >= nodes_ || levels == nodes_)
        fail<ModelError>("the nodes do not form trees");
      in_.unroll(30 + std::ssize(level) / 100);
      for (const Int node : std::exchange(level, {})) level.insert({yes_[node], no_[node]});
      level.erase(level.lower_bound(nodes_), level.end());
    }
    return levels;
  }

  /// For each node, the values that it tests for, filled up with NaN.
  Expr member_table() const {
    constexpr Int kMember = 6;
    const std::optional<StoredTensor> given = in_.find<StoredTensor>("membership_values");
    const Tensor values =
        given ? (*given)().astype(DType::float64) : Tensor::zeros(DType::float64, {0});
    const Tensor modes = in_.get<StoredTensor>("nodes_modes")().astype(DType::int64);
    std::vector<std::vector<double>> sets;
    std::size_t longest = 1;
    auto next = values.values<double>().begin();
    const auto end = values.values<double>().end();
    for (const Int mode : modes.values<Int>()) {
      std::vector<double>& set = sets.emplace_back();
      while (mode == kMember && next != end && !std::isnan(set.emplace_back(*next++))) {
      }
      longest = std::max(longest, set.size());
    }
    check_limits({nodes_, longest, 8});
    std::vector<double> table;
    for (std::vector<double>& set : sets) {
      set.resize(longest, NAN);
      table.insert(table.end(), set.begin(), set.end());
    }
    return constant(Tensor::from(table, {nodes_, static_cast<Int>(longest)}));
  }

  Call& in_;
  Int nodes_, leaves_;
  Extents yes_, no_;
};

Expr tree_ensemble(Call& in) {
  with_axes(in, 0, 2);
  const Expr x = floats(in, 0);
  in.accept("nodes_hitrates");
  const Forest forest(in);
  const Expr leaves = forest.leaves(x);
  const Int count = positive(in, "n_targets");
  const Expr targets = from_zero(take(vector_of(in.get<Extents>("leaf_targetids")), leaves), count);
  const Expr weights = take(forest.weights().astype(x.dtype()), leaves);
  const Int aggregate = in.integer("aggregate_function", 1);
  const Int transform = in.integer("post_transform", 0);
  if (aggregate < 0 || aggregate > 3 || transform < 0 || transform > 4)
    fail<ModelError>("aggregate_function {} or post_transform {} is not defined", aggregate,
                     transform);
  Expr y = zeros({x.shape(0), count}, x.dtype());
  // A minimum or a maximum starts from one of its own terms.
  if (aggregate > 1) y = put_along_axis(y, targets, weights, 1);
  const std::array modes = {PutMode::add, PutMode::add, PutMode::minimum, PutMode::maximum};
  y = put_along_axis(y, targets, weights, 1, {modes[aggregate]});
  if (aggregate == 0) y = y / leaves.shape(1);
  const std::array transformed = {y, softmax(y), sigmoid(y),
                                  softmax(where(equal(y, 0), -HUGE_VAL, y)),
                                  std::numbers::sqrt2 * erfinv(2 * y - 1)};
  return transformed[transform];
}

}  // namespace

Operators table_operators() {
  return {
      {"TfIdfVectorizer", 9, "-", tf_idf_vectorizer},
      {"ai.onnx.ml.ArrayFeatureExtractor", 1, "-s", array_feature_extractor},
      {"ai.onnx.ml.Binarizer", 1, "-", binarizer},
      {"ai.onnx.ml.Scaler", 1, "-", scaler},
      {"ai.onnx.ml.TreeEnsemble", 5, "-", tree_ensemble},
  };
}

}  // namespace faltung::onnx
