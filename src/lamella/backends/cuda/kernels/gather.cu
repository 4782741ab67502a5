// Ops in which each element of the result picks elements of the input.

// For an element of the result: its sample, its step or feature, and where its line starts in x.
struct Lines {
  Walk sample, position, start;
  Int length, stride;  // of a line in x
};

extern "C" __global__ void take_steps(Int count, Lines lines, Int steps, double fill, const real* x,
                                      const Int* sources, real* y) {
  FOR_EACH(i, count) {
    const Int source = sources[lines.sample.at(i) * steps + lines.position.at(i)];
    y[i] = source < 0 ? real(fill) : x[lines.start.at(i) + source * lines.stride];
  }
}

extern "C" __global__ void return_steps(Int count, Lines lines, const real* grad,
                                        const Int* sources, real* dx) {
  FOR_EACH(i, count) {
    const Int* own = sources + lines.sample.at(i) * lines.length;
    const Int position = lines.position.at(i), start = lines.start.at(i);
    real sum = 0;
    for (Int step = 0; step < lines.length; ++step) {
      if (own[step] == position) sum += grad[start + step * lines.stride];
    }
    dx[i] = sum;
  }
}

// A sample's first or last real step, or -1 if it has none.
__device__ inline Int end_of(const bool* mask, Int sample, Int time, bool first) {
  for (Int n = 0; n < time; ++n) {
    const Int step = first ? n : time - 1 - n;
    if (!mask || mask[sample * time + step]) return step;
  }
  return -1;
}

// The features from `forward` on are taken at the first step.
extern "C" __global__ void last_step(Int count, Lines lines, Int forward, const real* x,
                                     const bool* mask, real* y) {
  FOR_EACH(i, count) {
    const Int step =
        end_of(mask, lines.sample.at(i), lines.length, lines.position.at(i) >= forward);
    y[i] = step < 0 ? real(0) : x[lines.start.at(i) + step * lines.stride];
  }
}

// The items are the elements of grad, and the lines those of dx, which holds zeros.
extern "C" __global__ void last_step_gradient(Int count, Lines lines, Int forward, const real* grad,
                                              const bool* mask, real* dx) {
  FOR_EACH(i, count) {
    const Int step =
        end_of(mask, lines.sample.at(i), lines.length, lines.position.at(i) >= forward);
    if (step >= 0) dx[lines.start.at(i) + step * lines.stride] = grad[i];
  }
}

// The taps of position p are those from ends[p] up to ends[p + 1].
extern "C" __global__ void resample(Int count, Lines lines, double fill, const Int* ends,
                                    const Int* sources, const real* weights, const real* x,
                                    real* y) {
  FOR_EACH(i, count) {
    const Int position = lines.position.at(i), start = lines.start.at(i);
    real sum = ends[position] == ends[position + 1] ? fill : 0;
    for (Int tap = ends[position]; tap < ends[position + 1]; ++tap) {
      sum += x[start + sources[tap] * lines.stride] * weights[tap];
    }
    y[i] = sum;
  }
}

extern "C" __global__ void lookup(Int count, Int features, const Int* ids, const real* table,
                                  real* y) {
  FOR_EACH(i, count) y[i] = table[ids[i / features] * features + i % features];
}

// `sorted` is the ids in rising order, and then the cell that each came from.
extern "C" __global__ void lookup_gradient(Int count, Int features, Int cells, const real* grad,
                                           const Int* sorted, real* table) {
  FOR_EACH(i, count) {
    const Int id = i / features;
    Int low = 0;
    for (Int high = cells; low < high;) {
      const Int middle = (low + high) / 2;
      if (sorted[middle] < id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    double sum = 0;
    for (; low < cells && sorted[low] == id; ++low) {
      sum += grad[sorted[cells + low] * features + i % features];
    }
    table[i] = sum;
  }
}
