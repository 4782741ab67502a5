// The gradients of a recurrent cell's weights and biases: products over all steps at once.
#pragma once

#include "kernels/recurrent/sequences.h"

namespace lamella {

class WeightGradients {
 public:
  struct Arrays {
    const float *x, *trace;
    const std::uint8_t* mask;
    const float* grads;  // (time, batch, pitch): the gradients of the gates' sums, in their slots
    float *weight, *recurrent, *bias, *recurrent_bias;  // Each is optional.
  };

  WeightGradients(const Sequences& sequences, Scratch& shared, Scratch& per_worker);

  void run(const Run& run, const Arrays& arrays) const;

 private:
  void add_up(const Run& run, const Arrays& arrays, Index gate, Range units, Range rows,
              float* sums, float* staged) const;
  void merge(const Arrays& arrays, Index gate, Range units, const float* sums) const;

  const Sequences s_;
  // A row of sources is x, 1, h, 1. The ones give the biases' gradients.
  const Index h_first_, sources_, source_pitch_;
  // A task has one block of one gate's units, and one part of all (time, sample) rows.
  const Split units_, rows_;
  const Index sum_pitch_, task_floats_;
  const Area<float> sums_, staged_;
  List<Index> source_offsets_;
};

}  // namespace lamella
