// Convolution as it is defined, for what cuDNN is not asked or declines. It is not fast.
// Channels are last, in the weights too: (outputs, taps, inputs of a group).

struct Grouping {
  Int groups, inputs, outputs;  // of one group
};

extern "C" __global__ void add_bias(Int count, Int channels, const real* bias, real* y) {
  FOR_EACH(i, count) y[i] += bias[i % channels];
}

extern "C" __global__ void plain_conv(Int count, Window window, Grouping each, const real* x,
                                      const real* weight, real* y) {
  FOR_EACH(i, count) {
    const Int channel = i % (each.groups * each.outputs), group = channel / each.outputs;
    double sum = 0;
    window.inputs_of(i / (each.groups * each.outputs), [&](Int tap, Int cell) {
      const real* values = x + (cell * each.groups + group) * each.inputs;
      const real* weights = weight + (channel * window.taps() + tap) * each.inputs;
      for (Int c = 0; c < each.inputs; ++c) sum += values[c] * weights[c];
    });
    y[i] = sum;
  }
}

extern "C" __global__ void plain_conv_transpose(Int count, Window window, Grouping each,
                                                const real* y, const real* weight, real* x) {
  FOR_EACH(i, count) {
    const Int group = i / each.inputs % each.groups, filter = window.taps() * each.inputs;
    const real* own = weight + group * each.outputs * filter + i % each.inputs;
    double sum = 0;
    window.outputs_of(i / (each.groups * each.inputs), [&](Int tap, Int cell) {
      const real* values = y + (cell * each.groups + group) * each.outputs;
      for (Int k = 0; k < each.outputs; ++k) sum += values[k] * own[k * filter + tap * each.inputs];
    });
    x[i] = sum;
  }
}

// A weight meets the cells that the window of its tap alone would read.
extern "C" __global__ void plain_weight_gradient(Int count, Window window, Grouping each, Int cells,
                                                 const real* x, const real* grad, real* weight) {
  FOR_EACH(i, count) {
    const Int channel = i / each.inputs / window.taps();
    const real* values = x + channel / each.outputs * each.inputs + i % each.inputs;
    Window single = window;
    Int tap = i / each.inputs;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      single.before[axis] -= tap % window.kernel[axis] * window.dilation[axis];
      single.kernel[axis] = 1;
      tap /= window.kernel[axis];
    }
    double sum = 0;
    for (Int output = 0; output < cells; ++output) {
      single.inputs_of(output, [&](Int, Int cell) {
        sum += values[cell * each.groups * each.inputs] *
               grad[output * each.groups * each.outputs + channel];
      });
    }
    weight[i] = sum;
  }
}
