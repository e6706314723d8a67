// Einstein summation, as one matrix product for each operand after the first.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <map>

#include "functions/promote.h"

namespace faltung {
namespace {

/// An axis's name: its letter, or for the axes of an ellipsis ..., -2, -1. They sort as an implicit
/// output lists them.
using Labels = std::vector<int>;

struct Term {
  Expr value;
  Labels labels;

  int axis(int label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Axes axes(const Labels& some) const {
    Axes result;
    for (const int label : some) result.push_back(axis(label));
    return result;
  }
  Shape sizes(const Labels& some) const { return permuted(value.shape(), axes(some)); }
};

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Those of `labels` that are, or are not, among `others`.
Labels those(Labels labels, bool among, const Labels& others) {
  std::erase_if(labels, [&](int label) { return contains(others, label) != among; });
  return labels;
}

/// The labels of one term, whose ellipsis stands for `spanned` axes.
Labels parse(std::string_view term, int spanned) {
  const std::size_t dots = term.find("...");
  Labels labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    const char letter = term[i];
    if (i == dots) {
      labels = joined(labels, axis_range(-spanned, 0));
      i += 2;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail("a term may hold only letters and one ellipsis");
    }
  }
  return labels;
}

std::vector<Term> parse_inputs(std::string_view list, const Exprs& operands) {
  if (const Int terms = std::ranges::count(list, ',') + 1; terms != std::ssize(operands)) {
    fail("there are {} terms for {} operands", terms, operands.size());
  }
  std::vector<Term> terms;
  for (const Expr& x : operands) {
    const std::string_view term = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.size(), term.size() + 1));
    const Labels labels = parse(term, x.ndim() - static_cast<int>(parse(term, 0).size()));
    if (std::ssize(labels) != x.ndim()) fail<ShapeError>("\"{}\" does not suit {}", term, x);
    terms.push_back({x, labels});
  }
  return terms;
}

Labels parse_output(const std::optional<std::string>& term, const Labels& given) {
  Labels sorted = given;
  std::ranges::sort(sorted);
  const int spanned = sorted.empty() ? 0 : std::max(0, -sorted[0]);
  if (!term) {
    std::erase_if(sorted, [&](int one) { return one < 0 || std::ranges::count(given, one) > 1; });
    return joined(axis_range(-spanned, 0), sorted);
  }
  Labels labels = parse(*term, spanned);
  for (const int label : labels) {
    if (!contains(given, label) || std::ranges::count(labels, label) > 1) {
      fail("the output's \"{}\" is repeated, or is in no operand", static_cast<char>(label));
    }
  }
  return labels;
}

/// The term with each label on one axis, of that label's size: without the axes that broadcast,
/// and on the diagonal where a label is repeated.
Term normalized(Term term, const std::map<int, Size>& sizes) {
  Shape shape;
  Axes broadcast;
  for (const int label : std::exchange(term.labels, {})) {
    const auto axis = static_cast<int>(shape.size() + broadcast.size());
    if (term.value.shape(axis) == 1 && sizes.at(label) != 1) {
      broadcast.push_back(axis);
    } else {
      shape.push_back(sizes.at(label));
      term.labels.push_back(label);
    }
  }
  term.value = expect_shape(squeeze(term.value, broadcast), shape, "an operand");
  for (int axis = term.value.ndim(); axis-- > 0;) {
    const int first = term.axis(term.labels[axis]);
    if (first == axis) continue;
    Shape line(term.value.ndim(), 1);
    line[first] = shape[first];
    term.value =
        squeeze(take_along_axis(term.value, arange(shape[first]).reshape(line), axis), Axes{axis});
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Term summed(const Term& term, const Labels& kept) {
  return {sum(term.value, {.axis = term.axes(those(term.labels, false, kept))}),
          those(term.labels, true, kept)};
}

/// The product, summed over the labels that both have and that are not kept.
Term contract(const Term& a, const Term& b, const Labels& kept) {
  const Labels shared = those(a.labels, true, b.labels);
  const Labels batch = those(shared, true, kept);
  const Labels inner = those(shared, false, kept);
  const Labels rows = those(a.labels, false, shared);
  const Labels columns = those(b.labels, false, shared);
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = term.sizes(batch);
    shape.insert(shape.end(), {element_count(term.sizes(down)), element_count(term.sizes(across))});
    return term.value.transpose(term.axes(joined(joined(batch, down), across))).reshape(shape);
  };
  const Expr left = matrices(a, rows, inner);
  const Expr right = matrices(b, inner, columns);
  Shape shape = a.sizes(joined(batch, rows));
  std::ranges::copy(b.sizes(columns), std::back_inserter(shape));
  return {(inner.empty() ? left * right : matmul(left, right)).reshape(shape),
          joined(joined(batch, rows), columns)};
}

}  // namespace

Expr einsum(const std::string& subscripts, const std::vector<Expr>& operands) {
  return in_context("einsum", [&] {
    std::string equation = subscripts;
    std::erase(equation, ' ');
    const std::size_t arrow = equation.find("->");
    std::vector<Term> terms = parse_inputs(equation.substr(0, arrow), operands);
    const DType dtype = result_type(operands);
    Labels given;
    std::map<int, Size> sizes;
    for (Term& term : terms) {
      term.value = term.value.astype(product_type(dtype));
      for (int axis = 0; axis < term.value.ndim(); ++axis) {
        given.push_back(term.labels[axis]);
        Size& size = sizes.try_emplace(given.back(), 1).first->second;
        size = broadcast_shapes({size}, {term.value.shape(axis)})[0];
      }
    }
    const Labels output = parse_output(
        arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
        given);

    // For each label, the last term that has it. The output comes after them all.
    std::map<int, std::size_t> last;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = normalized(terms[i], sizes);
      for (const int label : terms[i].labels)
        last[label] = contains(output, label) ? terms.size() : i;
    }
    Term y = terms[0];
    for (std::size_t i = 1; i < terms.size(); ++i) {
      Labels later;
      for (const auto& [label, term] : last) {
        if (term > i) later.push_back(label);
      }
      y = contract(summed(y, joined(later, terms[i].labels)),
                   summed(terms[i], joined(later, y.labels)), later);
    }
    y = summed(y, output);
    return y.value.transpose(y.axes(output)).astype(dtype);
  });
}

}  // namespace faltung
