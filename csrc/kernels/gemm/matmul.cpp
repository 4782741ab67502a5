// The product of two stacks of matrices with any strides.
#include <optional>

#include "kernels/gemm/cuts.h"
#include "kernels/gemm/last_stage.h"
#include "kernels/gemm/line_sums.h"
#include "kernels/map/steps.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The last stage waits for this many elements, since each call of it has a cost. It waits for fewer
// where its operands have been fetched.
constexpr Index kStageElements = 16384, kFetchedStageElements = 4096;
// Up to this many multiplications take less time one by one than setting up a tile does.
constexpr double kTinyWork = 256;
// Among more rows than this, which are then short, it looks for none that repeat.
constexpr Index kMostStaged = 2 * kGroupRows;

// The axes of an operand's strides. Some that number segments follow, and then the stack's.
enum Axis { kRows, kColumns, kDepth, kOuter };

// Three columns at a time, so that their additions overlap.
template <class T>
LAMELLA_INLINE void multiply_tiny(Matrix<const T> a, Matrix<const T> b, Matrix<T> c, Index rows,
                                  Index depth, Index columns) {
  for (Index column = 0; column < columns; column += 3) {
    const Index second = std::min(column + 1, columns - 1),
                third = std::min(column + 2, columns - 1);
    for (Index row = 0; row < rows; ++row) {
      T x = 0, y = 0, z = 0;
      for (Index k = 0; k < depth; ++k) {
        const T factor = *a.at(row, k);
        x += factor * *b.at(k, column), y += factor * *b.at(k, second),
            z += factor * *b.at(k, third);
      }
      *c.at(row, column) = x, *c.at(row, second) = y, *c.at(row, third) = z;
    }
  }
}

// c[stack, row, column] = sum over segment and k of
//                         a[stack, segment, row, k] * b[stack, segment, k, column]
//
// "shape" has the extent of each axis, and "strides_a" and so on an operand's step along each.
// "summed_axes" counts those of the segments.
//
// With "sums_of", a fourth operand takes the sums of a (0) or of b (1) over segments and depth.
//
// There may be a `LastStage`, whose first steps are then also given as an `Ending`. "ending" has
// the stage's operand for the bias or 0, the use, the operand for `other` or 0, whether to rectify,
// and whether anything is left, which is the expression "rest_". "streams" lists the stage's
// operands that are as large as c, but not c itself.
template <class T>
class MatMul : public Kernel {
 public:
  explicit MatMul(const Settings& settings)
      : shape_(settings.counts("shape", 1)), stack_(kOuter + settings.count("summed_axes", 0)) {
    require(shape_.size() >= stack_, "the product has too few axes");
    a_ = declare(settings, "strides_a", false);
    b_ = declare(settings, "strides_b", false);
    c_ = declare(settings, "strides_c", true);
    require(a_.strides[kColumns] == 0 && b_.strides[kRows] == 0 && a_.strides[kDepth] > 0,
            "the strides are not those of a product");
    const List<Index> given_shape = shape_;
    for (std::size_t axis = kOuter; axis < shape_.size(); ++axis) {
      Index& count = axis < stack_ ? segments_ : matrices_;
      count = product({count, shape_[axis]});
    }
    product({matrices_, shape_[kRows], shape_[kColumns]});
    transposed_ = transposing_pays();
    if (transposed_) {
      std::swap(a_, b_);
      std::swap(shape_[kRows], shape_[kColumns]);
      for (Side* side : {&a_, &b_, &c_}) std::swap(side->strides[kRows], side->strides[kColumns]);
    }
    tiny_ = matrices_ > 1 && segments_ == 1 && shape_[kDepth] < 2 * kLanes &&
            double(shape_[kRows]) * shape_[kColumns] * shape_[kDepth] <= kTinyWork;
    const bool staged = settings.has("stage_strides");
    cut(settings.count("workers"), staged && settings.counts("ending", 0).at(4));
    if (settings.has("sums_of")) take_sums(settings.count("sums_of", 0));
    if (staged) take_stage(settings, given_shape);
  }

  void run(const Run& run) const override {
    if (tiny_) return run_tiny(run);
    for (int worker = 0; worker < run.workers; ++worker) {
      BlockProduct<T>::forget(packed_.in(run.per_worker + worker * run.worker_bytes));
    }
    const Index totals = summed_ ? cuts_.parts.parts() * shape_[*summed_] : 0;
    std::fill_n(totals_.in(run.shared), totals, 0);
    run.for_each(cuts_.tasks.parts(), [&](Index task, std::byte* scratch) {
      BlockProduct<T> product(block_, packed_.in(scratch));
      for (Index number = cuts_.tasks[task].first; number < cuts_.tasks[task].end(); ++number) {
        compute(run, number, product, scratch);
      }
    });
    if (cuts_.parts.parts() > 1) add_parts(run);
    if (summed_) write_sums(run);
  }

 private:
  struct Side {
    int operand;
    List<Index> strides;
  };

  using Piece = Cuts::Piece;

  Side declare(const Settings& settings, Name name, bool written) {
    const List<Index> strides = settings.counts(name, 0);
    require(strides.size() == shape_.size(), "wrong number of strides");
    Index span = 1;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      span += product({shape_[axis] - 1, strides[axis]});
    }
    return {written ? output<T>(span) : input<T>(span), strides};
  }

  bool suits_dots(const Side& left, Axis across) const {
    return std::is_same_v<T, float> && shape_[across] <= kMostDots && left.strides[kDepth] == 1 &&
           shape_[kDepth] >= kLanes * shape_[across];
  }

  // How many neighbours in the stack have the same matrix of this factor.
  Index sharers(const Side& side) const {
    Index count = 1;
    for (std::size_t axis = shape_.size(); axis-- > stack_ && !side.strides[axis];)
      count *= shape_[axis];
    return count;
  }

  // Roughly the cycles for a matrix, if vectors run along this axis of the result.
  double cycles(const Side& left, const Side& right, Axis across) const {
    const double rows = shape_[kRows + kColumns - across], columns = shape_[across];
    const double depth = double(shape_[kDepth]) * segments_;
    if (suits_dots(left, across)) return rows * columns * (depth / kLanes / 2 + 4);
    const double vectors = ceil_div(shape_[across], kLanes);
    const double packing = right.strides[across] == 1 ? 1 : right.strides[kDepth] == 1 ? 4 : kLanes;
    const double reading = left.strides[kDepth] == 1 ? 1 : 1.05;
    const double writing = c_.strides[across] == 1 ? 1 : 12;
    return rows * depth * std::max(vectors / 2, 0.65) * reading +
           vectors * (depth * packing / sharers(right) + rows * writing);
  }

  // Whether to compute the transpose of c, as the product of b's transpose and a's.
  bool transposing_pays() const {
    return b_.strides[kDepth] > 0 && cycles(b_, a_, kRows) < cycles(a_, b_, kColumns);
  }

  void cut(Index workers, bool staged) {
    const Index rows = shape_[kRows], columns = shape_[kColumns];
    const bool dots = suits_dots(a_, kColumns);
    // A stage reads part of a row where it lies only if that is whole strips.
    cuts_ = Cuts({rows, columns, shape_[kDepth], segments_, matrices_, sharers(b_), dots,
                  b_.strides[kColumns] == 1, staged ? kStrip : 1},
                 workers);
    block_ = {rows, cuts_.columns.largest(), cuts_.depths.largest(), dots,
              cuts_.keeps_b ? cuts_.parts.largest() : 1};
    pitch_ = dots ? block_.columns : column_friendly_pitch(block_.columns);
    direct_ = dots || (c_.strides[kColumns] == 1 && columns % kLanes == 0);
    // A small product would spend longer on the list than on waiting for memory.
    const Index turn = std::min(rows, kGroupRows) * padded(block_.columns) * block_.depth;
    looks_ahead_ = BlockProduct<T>::has_tiles(block_) && turn >= kTaskWork;
    packed_ = per_worker.add<std::byte>(BlockProduct<T>::room(block_));
    if (cuts_.parts.parts() > 1) {
      partial_ = shared.add<T>(product({cuts_.tasks.total, cuts_.rows.largest(), pitch_}));
    } else if (!direct_) {
      sums_ =
          per_worker.add<T>((cuts_.parts.total > 1 ? cuts_.rows.largest() : kGroupRows) * pitch_);
    }
  }

  void take_sums(Index factor) {
    require(std::is_same_v<T, float> && matrices_ == 1, "this product cannot take sums");
    summed_ = (factor != 0) == transposed_ ? kRows : kColumns;
    sums_operand_ = output(shape_[*summed_]);
    totals_ = shared.add<double>(product({cuts_.parts.parts(), shape_[*summed_]}));
  }

  void take_stage(const Settings& settings, const List<Index>& shape) {
    const List<Index> strides = settings.counts("stage_strides", 0);
    const List<Index> ending = settings.counts("ending", 0);
    const Index axes = shape.size(), count = strides.size() / axes;
    require(ending.size() == 5 && ending[0] < count && ending[1] <= Index(Ending::Use::kGate) &&
                ending[2] < count && !ending[1] == !ending[2],
            "the ending is not of this stage");
    // An ending reads whole vectors, with the steps of a row or of c.
    bool fits =
        BlockProduct<T>::has_tiles(block_) && direct_ && !transposed_ && cuts_.parts.parts() == 1;
    fits &= !tiny_;
    for (Index axis = 0; axis < axes; ++axis) {
      if (shape[axis] == 1) continue;
      fits &= !ending[0] || strides[ending[0] * axes + axis] == (axis == kColumns);
      fits &= !ending[2] || strides[ending[2] * axes + axis] == c_.strides[axis];
    }
    const int first = operands.size();
    stage_ = share<LastStage>(settings, *this, shape, fits ? "rest_" : "stage_");
    for (Index operand : settings.counts("streams", 0)) {
      require(operand < count, "the stage has no such operand");
      if (!fits || operand != ending[2]) streams_.push_back(operand);
    }
    rows_alike_ = !transposed_ && c_.strides[kColumns] == 1 && strides[kColumns] == 1 &&
                  stage_->is_alike_along(kRows);
    if (!fits) return;
    ending_.use = Ending::Use(ending[1]), ending_.relu = ending[3];
    if (ending[0]) bias_ = first + ending[0];
    if (ending[2]) other_ = Side{int(first + ending[2]), c_.strides};
    for (Index operand : {ending[0], ending[2]}) {
      require(operands[first + operand].item_bytes == sizeof(float), "an ending takes floats");
    }
    if (!ending[4]) stage_ = nullptr;
  }

  // That of a position in row-major order among the axes from `first` up to `end`.
  Index offset(const Side& side, Index position, std::size_t first, std::size_t end) const {
    Index total = 0;
    while (end-- > first) total += pop_digit(position, shape_[end]) * side.strides[end];
    return total;
  }

  // Where an operand has the first element of a piece.
  T* start(const Run& run, const Side& side, const Piece& at) const {
    T* first = run.at<T>(side.operand) + offset(side, at.matrix, stack_, shape_.size());
    return first + at.rows.first * side.strides[kRows] + at.columns.first * side.strides[kColumns];
  }

  Matrix<T> result(const Run& run, const Piece& at) const {
    return {start(run, c_, at), c_.strides[kRows], c_.strides[kColumns]};
  }

  Matrix<T> partial(const Run& run, Index number) const {
    return {partial_.in(run.shared) + number * cuts_.rows.largest() * pitch_, pitch_, 1};
  }

  Ending ending(const Run& run, const Piece& at) const {
    Ending found = ending_;
    if constexpr (std::is_same_v<T, float>) {
      if (bias_) found.bias = run.at(*bias_) + at.columns.first;
      if (other_) found.other = start(run, *other_, at);
    }
    return found;
  }

  // The factors for one step through the depth. `a` has all rows, and b the piece's columns.
  struct Factors {
    Matrix<const T> a, b;
    Index depth;
  };

  Factors factors(const Run& run, Piece at, Index step) const {
    const Range depth = cuts_.depths[pop_digit(step, cuts_.depths.parts())];
    at.rows.first = 0;
    const auto first = [&](const Side& side) {
      return start(run, side, at) + offset(side, step, kOuter, stack_) +
             depth.first * side.strides[kDepth];
    };
    return {{first(a_), a_.strides[kRows], a_.strides[kDepth]},
            {first(b_), b_.strides[kDepth], b_.strides[kColumns]},
            depth.count};
  }

  // A group of a piece's rows, and a step through their depth.
  struct Turn {
    Piece at;
    Index step;
    Range rows;
  };

  // A thread most often goes on with the next piece.
  Turn after(const Turn& now) const {
    const auto group = [](const Piece& at, Index step, Index row) {
      return Turn{at, step, {row, std::min(kGroupRows, at.rows.count - row)}};
    };
    if (now.rows.end() < now.at.rows.count) return group(now.at, now.step, now.rows.end());
    if (!is_last(now)) return group(now.at, now.step + 1, 0);
    const Piece next = cuts_.piece((now.at.number + 1) % cuts_.tasks.total);
    return group(next, cuts_.parts[next.part].first, 0);
  }

  bool is_last(const Turn& turn) const { return turn.step + 1 == cuts_.parts[turn.at.part].end(); }

  // For what this turn's stage will touch, and the next turn's tiles.
  void look_ahead(const Run& run, const Turn& now, Lookahead& ahead) const {
    if constexpr (std::is_same_v<T, float>) {
      if (stage_ && is_last(now) && cuts_.parts.parts() == 1) {
        const auto [first, block] = stage_block(now.at, now.rows);
        for (int operand : streams_) stage_->fetch(run, operand, first, block, ahead);
      }
      const Turn next = after(now);
      const auto [a, b, depth] = factors(run, next.at, next.step);
      ahead.add(a.from(next.at.rows.first + next.rows.first, 0), next.rows.count, depth);
      if (other_ && is_last(next)) {
        const Index step = c_.strides[kRows];
        ahead.add(start(run, *other_, next.at) + next.rows.first * step, next.at.columns.count,
                  next.rows.count, step);
      }
      look_ahead_to_packing(run, now, ahead);
    }
  }

  // Each group of rows fetches its share of the b that is packed after their step.
  void look_ahead_to_packing(const Run& run, const Turn& now, Lookahead& ahead) const {
    const Index rows = now.at.rows.count;
    const Turn next = after({now.at, now.step, {0, rows}});
    if (!next.at.packs_b) return;
    auto [a, b, lines] = factors(run, next.at, next.step);
    Index length = next.at.columns.count;
    if (b.column_step != 1) b = b.transposed(), std::swap(lines, length);
    const Index first = lines * now.rows.first / rows, end = lines * now.rows.end() / rows;
    ahead.add(b.from(first, 0), end - first, length);
  }

  void compute(const Run& run, Index number, BlockProduct<T>& product, std::byte* scratch) const {
    const Piece at = cuts_.piece(number);
    const Range steps = cuts_.parts[at.part];
    const Index columns = at.columns.count;
    const bool whole = cuts_.parts.parts() == 1;
    const Matrix<T> c = result(run, at);
    const Matrix<T> sums = !whole    ? partial(run, number)
                           : direct_ ? c
                                     : Matrix<T>{sums_.in(scratch), pitch_, 1};
    // With a single step, each group of rows is finished at once, and the next takes its room.
    const bool passing = whole && !direct_ && steps.count == 1;
    const Split groups{at.rows.count, kGroupRows};
    const Index enough = looks_ahead_ ? kFetchedStageElements : kStageElements;
    const Ending finish = ending(run, at);

    for (Index step = steps.first; step < steps.end(); ++step) {
      const bool last = step + 1 == steps.end();
      const Factors now = factors(run, at, step);
      product.take((step - steps.first) % block_.slots, now.a, now.b, now.depth, columns);
      for (Index group = 0, staged = 0; group < groups.parts(); ++group) {
        const auto [row, rows] = groups[group];
        Lookahead ahead;
        if (looks_ahead_) look_ahead(run, {at, step, groups[group]}, ahead);
        const Matrix<T> made = sums.from(passing ? 0 : row, 0);
        product.multiply(now.a.from(at.rows.first + row, 0), made, rows, step > steps.first,
                         last ? finish.from(row * c.row_step, 0) : Ending{}, ahead);
        if (summed_) add_sums(run, at, now, groups[group]);
        if (!(last && whole)) continue;
        if (!direct_) deliver(made, c.from(row, 0), rows, columns);
        const Range waiting{staged, row + rows - staged};
        if (stage_ && (waiting.count * columns >= enough || waiting.end() == at.rows.count)) {
          stage_distinct_rows(run, scratch, at, waiting);
          staged = waiting.end();
        }
      }
      if (!last && step % 64 == 63) run.check_interrupt();
    }
  }

  // A task takes some neighbours along the last axis of the stack.
  void run_tiny(const Run& run) const {
    const Index rows = shape_[kRows], columns = shape_[kColumns], depth = shape_[kDepth];
    const Split chunks = Split::even(shape_.back(), kTaskWork / 16 / (rows * columns * depth));
    run.for_each(matrices_ / chunks.total * chunks.parts(), [&](Index task, std::byte* scratch) {
      const Range chunk = chunks[pop_digit(task, chunks.parts())];
      const Piece at{task * chunks.total + chunk.first, {0, rows}, {0, columns}, 0, 0};
      const Factors first = factors(run, at, 0);
      Matrix<const T> a = first.a, b = first.b;
      Matrix<T> c = result(run, at);
      for (Index left = chunk.count; left > 0; --left) {
        multiply_tiny(a, b, c, rows, depth, columns);
        a.data += a_.strides.back(), b.data += b_.strides.back(), c.data += c_.strides.back();
      }
      if (!stage_) return;
      auto [position, block] = stage_block(at, at.rows);
      block[0] = {int(shape_.size()) - 1, chunk.count};
      (*stage_)(run, scratch, position, block);
    });
  }

  // Of the pieces that read a block of the factor, the first sums it.
  void add_sums(const Run& run, const Piece& at, const Factors& now, Range group) const {
    if constexpr (std::is_same_v<T, float>) {
      double* totals = totals_.in(run.shared) + at.part * shape_[*summed_];
      const Index row = at.rows.first + group.first;
      if (summed_ == kRows && at.columns.first == 0) {
        add_row_sums(now.a.from(row, 0), group.count, now.depth, totals + row);
      } else if (summed_ == kColumns && row == 0) {
        add_row_sums(now.b.transposed(), at.columns.count, now.depth, totals + at.columns.first);
      }
    }
  }

  void write_sums(const Run& run) const {
    const Index count = shape_[*summed_];
    double* totals = totals_.in(run.shared);
    for (Index part = 1; part < cuts_.parts.parts(); ++part) {
      for (Index i = 0; i < count; ++i) totals[i] += totals[part * count + i];
    }
    std::copy_n(totals, count, run.at(sums_operand_));
  }

  void add_parts(const Run& run) const {
    const Index parts = cuts_.parts.parts(), blocks = cuts_.pieces_in_part();
    const Split groups = Split::even(cuts_.rows.largest(), 4 * kTaskFloats / (parts * pitch_));
    run.for_each(cuts_.tasks.total / parts * groups.parts(), [&](Index task, std::byte* scratch) {
      const Index row = groups[pop_digit(task, groups.parts())].first;
      const Index number = task % blocks + task / blocks * blocks * parts;
      const Piece at = cuts_.piece(number);
      const Index rows = std::min(groups.size, at.rows.count - row);
      if (rows <= 0) return;
      const Matrix<T> total = partial(run, number).from(row, 0);
      for (Index part = 1; part < parts; ++part) {
        const Matrix<T> term = partial(run, number + part * blocks).from(row, 0);
        for (Index r = 0; r < rows; ++r) add(total.at(r, 0), term.at(r, 0), at.columns.count);
      }
      deliver(total, result(run, at).from(row, 0), rows, at.columns.count);
      if (stage_) run_stage(run, scratch, at, {row, rows});
    });
  }

  static LAMELLA_INLINE void add(T* total, const T* term, Index count) {
    if constexpr (std::is_same_v<T, float>) {
      for_vectors(count, [=](Index i, auto lanes) LAMELLA_LAMBDA {
        store(total + i, load(total + i, lanes) + load(term + i, lanes), lanes);
      });
    } else {
      for (Index i = 0; i < count; ++i) total[i] += term[i];
    }
  }

  static void deliver(Matrix<T> sums, Matrix<T> c, Index rows, Index columns) {
    if (c.column_step == 1) return copy_matrix<false, T>(sums, c, rows, columns);
    copy_matrix<false, T>(sums.transposed(), c.transposed(), columns, rows);
  }

  // Some rows of a piece. The stage has the axes as the settings gave them.
  std::pair<LastStage::Position, std::array<LastStage::Along, 3>> stage_block(const Piece& at,
                                                                              Range rows) const {
    const bool dense_rows = c_.strides[kColumns] == 1;
    const LastStage::Along down{transposed_ ? kColumns : kRows, rows.count};
    const LastStage::Along across{transposed_ ? kRows : kColumns, at.columns.count};
    LastStage::Position first;
    std::fill_n(first.begin(), stack_, 0);
    first[down.axis] = at.rows.first + rows.first, first[across.axis] = at.columns.first;
    Index matrix = at.matrix;
    for (std::size_t axis = shape_.size(); axis-- > stack_;) {
      first[axis] = pop_digit(matrix, shape_[axis]);
    }
    return {first, {{{kDepth, 1}, dense_rows ? down : across, dense_rows ? across : down}}};
  }

  void run_stage(const Run& run, std::byte* scratch, const Piece& at, Range rows) const {
    auto [first, block] = stage_block(at, rows);
    LastStage::Along& line = block[2];
    if (const Index rest = line.count % kStrip;
        rest && line.count > rest && cuts_.columns.parts() > 1) {
      line.count -= rest;
      (*stage_)(run, scratch, first, block);
      first[line.axis] += std::exchange(line.count, rest);
    }
    (*stage_)(run, scratch, first, block);
  }

  // Rows of c that repeat, as those of padding do, go through the stage once.
  void stage_distinct_rows(const Run& run, std::byte* scratch, const Piece& at, Range rows) const {
    if (!rows_alike_ || rows.count > kMostStaged) return run_stage(run, scratch, at, rows);
    const Matrix<T> c = result(run, at).from(rows.first, 0);
    LiveLines<kMostStaged> live;
    live.find(rows.count, [&](Index row) {
      return row > 0 && !std::memcmp(c.at(row, 0), c.at(row - 1, 0), at.columns.count * sizeof(T));
    });
    for (const Range* own = live.begin(); own != live.end(); ++own) {
      run_stage(run, scratch, at, {rows.first + own->first, own->count});
      const Index end = own + 1 == live.end() ? rows.count : own[1].first;
      const auto [first, block] = stage_block(at, {rows.first + own->end(), end - own->end()});
      if (block[1].count) stage_->repeat_results(run, first, block[1], at.columns.count);
    }
  }

  List<Index> shape_;
  const std::size_t stack_;  // its first axis
  Side a_, b_, c_;
  Shared<const LastStage> stage_;
  List<int> streams_;
  bool rows_alike_ = false;
  // The part of the stage that the tiles do, and its operands.
  Ending ending_;
  std::optional<int> bias_;
  std::optional<Side> other_;
  // The axis that the sums of a factor keep, their operand, and their totals for each part.
  std::optional<Axis> summed_;
  int sums_operand_ = 0;
  Area<double> totals_;
  bool transposed_, tiny_;
  Index segments_ = 1, matrices_ = 1;
  Cuts cuts_;
  typename BlockProduct<T>::Shape block_;
  Index pitch_;
  // Whether the sums can be made in c itself.
  bool direct_;
  bool looks_ahead_;
  Area<std::byte> packed_;
  Area<T> sums_, partial_;
};

const Registration single{"matmul", construct<MatMul<float>>};
const Registration twice{"matmul_double", construct<MatMul<double>>};

}  // namespace
}  // namespace lamella
