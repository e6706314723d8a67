// The simplifying rules. They see a graph whose sizes are all known.
#pragma once

#include "passes/rewrite.h"

namespace faltung::rules {

// algebra.cc
Expr drop_annotation(const Expr& x, const Facts& facts);
Expr drop_identity(const Expr& x, const Facts& facts);
Expr empty_product(const Expr& x, const Facts& facts);
Expr merge_scales(const Expr& x, const Facts& facts);
Expr small_power(const Expr& x, const Facts& facts);
Expr mask_before_unpooling(const Expr& x, const Facts& facts);
Expr compute_before_broadcast(const Expr& x, const Facts& facts);

// stable_forms.cc
Expr log_of_softmax(const Expr& x, const Facts& facts);
Expr log_of_sigmoid(const Expr& x, const Facts& facts);
Expr log_of_one_plus(const Expr& x, const Facts& facts);
Expr spelled_log_softmax(const Expr& x, const Facts& facts);
/// What any of these gives, or null: a chain of new unary nodes. Sizes may be unknown.
Expr stable_form(const Expr& x);

// moves.cc
Expr drop_idle_move(const Expr& x, const Facts& facts);
Expr part_of_padding(const Expr& x, const Facts& facts);
Expr part_of_concat(const Expr& x, const Facts& facts);
Expr merge_reshapes(const Expr& x, const Facts& facts);
Expr merge_transposes(const Expr& x, const Facts& facts);
Expr merge_broadcasts(const Expr& x, const Facts& facts);
Expr transpose_to_reshape(const Expr& x, const Facts& facts);
Expr transpose_before_broadcast(const Expr& x, const Facts& facts);
Expr transpose_into_matmul(const Expr& x, const Facts& facts);
Expr broadcast_into_matmul(const Expr& x, const Facts& facts);
Expr join_slices(const Expr& x, const Facts& facts);
Expr transpose_before_enlarging(const Expr& x, const Facts& facts);

// spelled_attention.cc and spelled_norms.cc. They make composites, so they run only before those
// are expanded.
Expr spelled_attention(const Expr& x, const Facts& facts);
Expr spelled_softmax(const Expr& x, const Facts& facts);
Expr spelled_layer_norm(const Expr& x, const Facts& facts);
Expr bias_into_layer_norm(const Expr& x, const Facts& facts);
Expr spelled_group_norm(const Expr& x, const Facts& facts);

// smaller_products.cc. They see channels-last convolutions.
Expr conv_before_enlarging(const Expr& x, const Facts& facts);
Expr conv_of_each_part(const Expr& x, const Facts& facts);
Expr pool_before_conv(const Expr& x, const Facts& facts);

// fold_conv.cc
Expr expand_batch_norm(const Expr& x, const Facts& facts);
Expr fold_batch_norm(const Expr& x, const Facts& facts);
Expr fold_column_scale(const Expr& x, const Facts& facts);
Expr fold_padding(const Expr& x, const Facts& facts);
Expr fold_slice(const Expr& x, const Facts& facts);

// byte_steps.cc and integer_layers.cc, which make up `use_integers`.
Expr unsigned_activations(const Expr& x, const Facts& facts);
Expr dequantize_later(const Expr& x, const Facts& facts);
Expr quantize_earlier(const Expr& x, const Facts& facts);
Expr drop_requantizing(const Expr& x, const Facts& facts);
Expr tabulate(const Expr& x, const Facts& facts);
Expr map_bytes(const Expr& x, const Facts& facts);
Expr sum_bytes(const Expr& x, const Facts& facts);

/// If x is a ReLU, or a minimum or maximum with a number, narrows the bounds as it does.
bool narrow_bounds(const Expr& x, double& low, double& high);
/// The matrix product whose rows x only regroups, if nothing else reads it; otherwise x.
Expr before_batch_reshape(const Expr& x, const Facts& facts);
/// What x repeats if it is a broadcast, and otherwise x.
const Expr& before_broadcast(const Expr& x);
/// Whether x is a Resample that makes its axis longer.
bool enlarges(const Expr& x);
/// Whether x varies along no axis but this one.
bool varies_only_along(const Expr& x, int axis);

}  // namespace faltung::rules
