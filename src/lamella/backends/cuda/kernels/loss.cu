// The losses of primitives/loss.py. `Kind` follows `_KINDS` in loss.py.

namespace losses {

enum Kind { kCrossEntropy, kSoftCrossEntropy, kBinaryCrossEntropy, kMSE, kMAE, kHuber };

constexpr double kCeiling = 7;  // CEILING in primitives/loss.py.

struct Formula {
  Int kind;
  double delta, smoothing;
};

struct Term {
  real loss, slope, target_slope;
};

__device__ inline Term of_element(const Formula& formula, real x, real target) {
  const real error = x - target;
  switch (formula.kind) {
    case kBinaryCrossEntropy:
      return {at_least(x, 0) - x * target + log1p(exp(-fabs(x))), sigmoid(x) - target, -x};
    case kMSE:
      return {error * error, 2 * error, -2 * error};
    case kMAE:
      return {fabs(error), sign_of(error), -sign_of(error)};
    default: {
      const real slope = clipped(error, -formula.delta, formula.delta);
      return {slope * (error - slope / 2), slope, -slope};
    }
  }
}

}  // namespace losses

// A row is the `width` classes of a cell for cross-entropy, and one element for the others. It
// gives the parts of the sum, and the gradients of x and of the targets if they have a buffer.
extern "C" __global__ void loss_parts(Int count, Cut cut, double* partial, losses::Formula formula,
                                      Int width, const real* x, const real* targets,
                                      const Int* labels, const real* weights, Walk in_weights,
                                      const real* grad, real* dx, real* dtargets) {
  FOR_EACH(item, count) {
    double sum = 0;
    FOR_ROWS(row, item, cut) {
      const real weight = weights ? weights[in_weights.at(row)] : real(1);
      const auto give = [&](Int i, losses::Term term) {
        sum += term.loss * weight;
        if (dx) dx[i] = term.slope * weight * *grad;
        if (dtargets) dtargets[i] = term.target_slope * weight * *grad;
      };
      if (formula.kind > losses::kSoftCrossEntropy) {
        const losses::Term term = losses::of_element(formula, x[row], targets[row]);
        const bool capped = formula.kind == losses::kBinaryCrossEntropy && weight < 0 &&
                            term.loss > losses::kCeiling;
        give(row, capped ? losses::Term{real(losses::kCeiling), 0, 0} : term);
        continue;
      }
      const Int first = row * width;
      const LogSoftmax logarithm(x + first, width);
      const real on_label = 1 - formula.smoothing, on_each = formula.smoothing / width;
      real mass = labels ? 1 : 0;
      for (Int c = 0; targets && c < width; ++c) mass += targets[first + c];
      const auto of_class = [&](Int c) -> losses::Term {
        const real wanted = labels ? (c == labels[row]) * on_label + on_each : targets[first + c];
        const real own = logarithm(x[first + c]);
        return {wanted == 0 ? real(0) : -wanted * own, exp(own) * mass - wanted, -own};
      };
      double loss = 0;
      for (Int c = 0; weight < 0 && c < width; ++c) loss += of_class(c).loss;
      const losses::Term capped{real(losses::kCeiling / width), 0, 0};
      for (Int c = 0; c < width; ++c) {
        give(first + c, loss > losses::kCeiling ? capped : of_class(c));
      }
    }
    partial[item] = sum;
  }
}
