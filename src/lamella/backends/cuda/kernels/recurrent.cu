// One time step of the cells in primitives/recurrent_cells.py, between the matrix products.
// An item is (sample, hidden unit). `Kind` follows the table in recurrent.py.

namespace cells {

enum Kind { kPlain, kLSTM, kGRU, kGRUResetBefore };

// One of primitives/recurrent_activations.py, from which printing.py writes these two.
struct Function {
  Int formula;
  double first, second;

  __device__ real operator()(real x) const { return cell_value(formula, x, first, second); }
  __device__ real slope(real x) const { return cell_slope(formula, x, first, second); }
};

struct Cell {
  Int kind, gates, traced_parts, hidden, time;
  Function main, gate, shown;
};

// An item's view of one step. `driven` is x @ weight.T and `product` is h @ recurrent.T.
struct Unit {
  const Cell& cell;
  const Int sample, unit;
  real *driven, *product;
  const real *bias, *extra;

  __device__ Unit(const Cell& cell, Int item, real* driven, real* product, const real* bias,
                  const real* extra)
      : cell(cell),
        sample(item / cell.hidden),
        unit(item % cell.hidden),
        driven(driven),
        product(product),
        bias(bias),
        extra(extra) {}

  __device__ bool masked(const bool* mask, Int t) const {
    return mask && !mask[sample * cell.time + t];
  }
  // In an array (batch, parts, hidden).
  __device__ Int at(Int parts, Int part) const {
    return (sample * parts + part) * cell.hidden + unit;
  }
  __device__ real own(const real* weights, Int part) const {
    return weights ? weights[part * cell.hidden + unit] : real(0);
  }
  __device__ real input(Int gate) const { return driven[at(cell.gates, gate)] + own(bias, gate); }
  __device__ real total(Int gate) const { return input(gate) + product[at(cell.gates, gate)]; }
  __device__ real peeping(Int gate, Int peephole, real c) const {
    return extra ? total(gate) + own(extra, peephole) * c : total(gate);
  }
  // Backward replaces the two products by their gradients.
  __device__ void give(Int gate, real of_driven, real of_product) const {
    driven[at(cell.gates, gate)] = of_driven;
    product[at(cell.gates, gate)] = of_product;
  }
  __device__ void give(Int gate, real of_both) const { give(gate, of_both, of_both); }
};

struct LSTM {
  real to_i, to_f, to_g, to_o, i, f, g, o, new_c, shown;

  __device__ LSTM(const Unit& u, real c) {
    to_i = u.peeping(0, 0, c), to_f = u.peeping(1, 1, c), to_g = u.total(2);
    i = u.cell.gate(to_i), f = u.cell.gate(to_f), g = u.cell.main(to_g);
    new_c = f * c + i * g;
    to_o = u.peeping(3, 2, new_c);
    o = u.cell.gate(to_o), shown = u.cell.shown(new_c);
  }
};

struct GRU {
  real to_r, to_z, to_n, r, z, n, product;

  __device__ GRU(const Unit& u) {
    to_r = u.total(0), to_z = u.total(1);
    r = u.cell.gate(to_r), z = u.cell.gate(to_z);
    product = u.product[u.at(3, 2)] + u.own(u.extra, 0);
    to_n = u.input(2) + (u.cell.kind == kGRU ? r * product : product);
    n = u.cell.main(to_n);
  }
};

}  // namespace cells

// What the last product of a GRU that resets before it reads.
extern "C" __global__ void reset_state(Int count, cells::Cell cell, real* driven, real* product,
                                       const real* bias, const real* h, real* source) {
  FOR_EACH(item, count) {
    source[item] =
        cell.gate(cells::Unit(cell, item, driven, product, bias, nullptr).total(0)) * h[item];
  }
}

// The states h and c advance in place. `driven`, y and `trace` are those of step t.
extern "C" __global__ void cell_step(Int count, cells::Cell cell, Int t, real* driven,
                                     real* product, const real* bias, const real* extra,
                                     const bool* mask, real* h, real* c, real* y, real* trace) {
  FOR_EACH(item, count) {
    const cells::Unit u(cell, item, driven, product, bias, extra);
    const auto keep = [&](Int part, real value) {
      if (trace) trace[u.at(cell.traced_parts, part)] = value;
    };
    if (u.masked(mask, t)) {
      if (y) y[item] = 0;
      for (Int part = 0; part < cell.traced_parts; ++part) keep(part, 0);
      continue;
    }
    const real old = h[item];
    keep(0, old);
    if (cell.kind == cells::kPlain) {
      h[item] = cell.main(u.total(0));
      keep(1, h[item]);
    } else if (cell.kind == cells::kLSTM) {
      const cells::LSTM s(u, c[item]);
      keep(1, c[item]), keep(2, s.i), keep(3, s.f), keep(4, s.g), keep(5, s.o);
      h[item] = s.o * s.shown;
      c[item] = s.new_c;
    } else {
      const cells::GRU s(u);
      keep(1, s.r), keep(2, s.z), keep(3, s.n);
      keep(4, cell.kind == cells::kGRU ? s.product : s.r * old);
      h[item] = s.n + s.z * (old - s.n);
    }
    if (y) y[item] = h[item];
  }
}

// It leaves in dh what does not go through the recurrent product, and adds each sample's gradient
// of the extra weights to `dextra`.
extern "C" __global__ void cell_gradient(Int count, cells::Cell cell, Int t, real* driven,
                                         real* product, const real* bias, const real* extra,
                                         const bool* mask, const real* trace, const real* dy,
                                         real* dh, real* dc, real* dextra) {
  FOR_EACH(item, count) {
    const cells::Unit u(cell, item, driven, product, bias, extra);
    if (u.masked(mask, t)) {
      for (Int gate = 0; gate < cell.gates; ++gate) u.give(gate, 0);
      continue;
    }
    const real grad = dy ? dh[item] + dy[item] : dh[item];
    dh[item] = 0;
    if (cell.kind == cells::kPlain) {
      u.give(0, grad * cell.main.slope(u.total(0)));
    } else if (cell.kind == cells::kLSTM) {
      const real c = trace[u.at(cell.traced_parts, 1)];
      const cells::LSTM s(u, c);
      const real d_o = grad * s.shown * cell.gate.slope(s.to_o);
      const real d_c = dc[item] + grad * s.o * cell.shown.slope(s.new_c) + d_o * u.own(extra, 2);
      const real d_i = d_c * s.g * cell.gate.slope(s.to_i), d_f = d_c * c * cell.gate.slope(s.to_f);
      u.give(0, d_i), u.give(1, d_f), u.give(2, d_c * s.i * cell.main.slope(s.to_g)),
          u.give(3, d_o);
      dc[item] = d_c * s.f + d_i * u.own(extra, 0) + d_f * u.own(extra, 1);
      if (dextra) {
        dextra[u.at(3, 0)] += d_i * c;
        dextra[u.at(3, 1)] += d_f * c;
        dextra[u.at(3, 2)] += d_o * s.new_c;
      }
    } else {
      const cells::GRU s(u);
      const real d_n = grad * (1 - s.z) * cell.main.slope(s.to_n);
      u.give(1, grad * (trace[u.at(cell.traced_parts, 0)] - s.n) * cell.gate.slope(s.to_z));
      dh[item] = grad * s.z;
      if (cell.kind == cells::kGRUResetBefore) {
        u.give(2, d_n);  // The reset gate's turn comes in `reset_gradient`.
        continue;
      }
      u.give(0, d_n * s.product * cell.gate.slope(s.to_r));
      u.give(2, d_n, d_n * s.r);
      if (dextra) dextra[item] += d_n * s.r;
    }
  }
}

extern "C" __global__ void reset_gradient(Int count, cells::Cell cell, Int t, real* driven,
                                          real* product, const real* bias, const bool* mask,
                                          const real* trace, const real* dsource, real* dh) {
  FOR_EACH(item, count) {
    const cells::Unit u(cell, item, driven, product, bias, nullptr);
    if (u.masked(mask, t)) continue;
    const real to_r = u.total(0);
    u.give(0, dsource[item] * trace[u.at(cell.traced_parts, 0)] * cell.gate.slope(to_r));
    dh[item] += dsource[item] * cell.gate(to_r);
  }
}
