// The product of two stacks of matrices with any strides.
#include "kernels/gemm/blocks.h"
#include "kernels/gemm/last_stage.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The greatest depth of a block.
constexpr Index kBlockDepth = 256, kDotsDepth = 2048;
// The last stage waits for this many elements, since each call of it has a cost.
constexpr Index kStageElements = 16384;
// About this many multiplications make a task worth handing to another thread.
constexpr double kTaskWork = 1 << 18;
// A depth is split until there are about this many tasks, but into parts no shorter than this.
constexpr Index kEnoughTasks = 32, kLeastDepth = 512;

// The axes of an operand's strides. Some that number segments follow, and then the stack's.
enum Axis { kRows, kColumns, kDepth, kOuter };

// c[stack, row, column] = sum over segment and k of
//                         a[stack, segment, row, k] * b[stack, segment, k, column]
//
// "shape" has the extent of each axis, and "strides_a" and so on an operand's step along each.
// "summed_axes" counts those of the segments. There may be a `LastStage`.
// It first cuts the depth, by the shape alone. All other cuts leave the bits as they are.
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
    if (settings.has("stage_strides"))
      stage_ = std::make_unique<LastStage>(settings, *this, shape_);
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
    cut(settings.count("workers"));
  }

  void run(const Run& run) const override {
    run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
      BlockProduct<T> product(block_, packed_.in(scratch));
      for (Index number = tasks_[task].first; number < tasks_[task].end(); ++number) {
        compute(run, number, product, scratch);
      }
    });
    if (parts_.parts() > 1) add_parts(run);
  }

 private:
  struct Side {
    int operand;
    std::vector<Index> strides;
  };

  // A block of the result, and a part of its depth.
  struct Piece {
    Index matrix;
    Range rows, columns;
    Index part;
  };

  Side declare(const Settings& settings, const std::string& name, bool written) {
    const std::vector<Index> strides = settings.counts(name, 0);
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

  // Roughly the cycles for a matrix, if vectors run along this axis of the result.
  double cycles(const Side& left, const Side& right, Axis across) const {
    const double rows = shape_[kRows + kColumns - across], columns = shape_[across];
    const double depth = double(shape_[kDepth]) * segments_;
    if (suits_dots(left, across)) return rows * columns * (depth / kLanes / 2 + 4);
    const double vectors = ceil_div(shape_[across], kLanes);
    const double packing = right.strides[across] == 1 ? 1 : right.strides[kDepth] == 1 ? 4 : kLanes;
    const double reading = left.strides[kDepth] == 1 ? 1 : 1.05;
    const double writing = c_.strides[across] == 1 ? 1 : 5;
    return rows * depth * std::max(vectors / 2, 0.65) * reading +
           vectors * (depth * packing + rows * writing);
  }

  // Whether to compute the transpose of c, as the product of b's transpose and a's.
  bool transposing_pays() const {
    return b_.strides[kDepth] > 0 && cycles(b_, a_, kRows) < cycles(a_, b_, kColumns);
  }

  Index block_depth() const {
    // Few rows read b where it lies, and so its lines should be few enough to stream.
    if (shape_[kRows] < kFewRows && b_.strides[kColumns] == 1) {
      return std::clamp<Index>(kPanelFloats / shape_[kColumns], 16, kBlockDepth);
    }
    return kBlockDepth;
  }

  void cut(Index workers) {
    const Index rows = shape_[kRows], columns = shape_[kColumns];
    const bool dots = suits_dots(a_, kColumns);
    if (rows < kFewRows) workers = 4;  // There the order of additions follows the cut.
    depths_ = Split::even(shape_[kDepth], dots ? kDotsDepth : block_depth(), kLanes);
    const Index steps = product({depths_.parts(), segments_});
    const Index blocks = matrices_ * ceil_div(rows, kGroupRows) * ceil_div(columns, 128);
    parts_ = Split::even(steps, std::max(ceil_div(steps, ceil_div(kEnoughTasks, blocks)),
                                         ceil_div(kLeastDepth, depths_.largest())));

    // Each block of rows packs b anew, so they are only as many as keep the threads busy.
    const double work = double(padded(columns)) * depths_.largest() * parts_.largest();
    const Index wanted = ceil_div(workers == 1 ? 1 : 8 * workers, matrices_ * parts_.parts());
    const Index widest =
        rows >= kFewRows && rows < kGroupRows ? ceil_div(columns, wanted) : kBlockColumns;
    columns_ = Split::even(columns, std::clamp<Index>(widest, 64, kBlockColumns), 4 * kLanes);
    const Index tallest = std::max<Index>(ceil_div(rows, ceil_div(wanted, columns_.parts())),
                                          kTaskWork * columns_.parts() / work);
    rows_ = Split::even(rows, std::clamp<Index>(tallest, 48, 768), 24);
    const Index pieces = product({matrices_, rows_.parts(), columns_.parts(), parts_.parts()});
    const Index fewest = kTaskWork * columns_.parts() / (work * rows_.largest());
    tasks_ =
        Split::even(pieces, std::clamp<Index>(pieces / (8 * workers), fewest, 16 * fewest + 8));

    block_ = {rows, columns_.largest(), depths_.largest(), dots};
    pitch_ = dots ? block_.columns : column_friendly_pitch(block_.columns);
    direct_ = dots || (c_.strides[kColumns] == 1 && columns % kLanes == 0);
    packed_ = per_worker.add<T>(BlockProduct<T>::room(block_));
    if (parts_.parts() > 1) {
      partial_ = shared.add<T>(product({pieces, rows_.largest(), pitch_}));
    } else if (!direct_) {
      sums_ = per_worker.add<T>((steps > 1 ? rows_.largest() : kGroupRows) * pitch_);
    }
  }

  Piece piece(Index number) const {
    const Index part = pop_digit(number, parts_.parts());
    const Range rows = rows_[pop_digit(number, rows_.parts())];
    const Range columns = columns_[pop_digit(number, columns_.parts())];
    return {number, rows, columns, part};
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
    return {partial_.in(run.shared) + number * rows_.largest() * pitch_, pitch_, 1};
  }

  // The factors for one step through the depth.
  struct Factors {
    Matrix<const T> a, b;
    Index depth;
  };

  Factors factors(const Run& run, const Piece& at, Index step) const {
    const Range depth = depths_[pop_digit(step, depths_.parts())];
    const auto first = [&](const Side& side) {
      return start(run, side, at) + offset(side, step, kOuter, stack_) +
             depth.first * side.strides[kDepth];
    };
    return {{first(a_), a_.strides[kRows], a_.strides[kDepth]},
            {first(b_), b_.strides[kDepth], b_.strides[kColumns]},
            depth.count};
  }

  void compute(const Run& run, Index number, BlockProduct<T>& product, std::byte* scratch) const {
    const Piece at = piece(number);
    const Range steps = parts_[at.part];
    const Index columns = at.columns.count;
    const bool whole = parts_.parts() == 1;
    const Matrix<T> c = result(run, at);
    const Matrix<T> sums = !whole    ? partial(run, number)
                           : direct_ ? c
                                     : Matrix<T>{sums_.in(scratch), pitch_, 1};
    // With a single step, each group of rows is finished at once, and the next takes its room.
    const bool passing = whole && !direct_ && steps.count == 1;

    for (Index step = steps.first; step < steps.end(); ++step) {
      const bool last = step + 1 == steps.end();
      const Factors now = factors(run, at, step);
      product.take(now.b, now.depth, columns);
      for (Index row = 0, staged = 0; row < at.rows.count; row += kGroupRows) {
        const Index rows = std::min(kGroupRows, at.rows.count - row);
        const Matrix<T> group = sums.from(passing ? 0 : row, 0);
        product.multiply(now.a.from(row, 0), group, rows, step > steps.first);
        if (!(last && whole)) continue;
        if (!direct_) deliver(group, c.from(row, 0), rows, columns);
        const Range waiting{staged, row + rows - staged};
        if (stage_ &&
            (waiting.count * columns >= kStageElements || waiting.end() == at.rows.count)) {
          run_stage(run, scratch, at, waiting);
          staged = waiting.end();
        }
      }
      if (!last && step % 64 == 63) run.check_interrupt();
    }
  }

  void add_parts(const Run& run) const {
    const Index parts = parts_.parts(), blocks = tasks_.total / parts;
    const Split groups = Split::even(rows_.largest(), 4 * kTaskFloats / (parts * pitch_));
    run.for_each(blocks * groups.parts(), [&](Index task, std::byte* scratch) {
      const Index row = groups[pop_digit(task, groups.parts())].first;
      const Piece at = piece(task * parts);
      const Index rows = std::min(groups.size, at.rows.count - row);
      if (rows <= 0) return;
      const Matrix<T> total = partial(run, task * parts).from(row, 0);
      for (Index part = 1; part < parts; ++part) {
        const Matrix<T> term = partial(run, task * parts + part).from(row, 0);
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

  // On some rows of a piece. The stage has the axes as the settings gave them.
  void run_stage(const Run& run, std::byte* scratch, const Piece& at, Range rows) const {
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
    (*stage_)(run, scratch, first,
              {{{kDepth, 1}, dense_rows ? down : across, dense_rows ? across : down}});
  }

  std::vector<Index> shape_;
  const std::size_t stack_;  // its first axis
  Side a_, b_, c_;
  std::unique_ptr<const LastStage> stage_;
  bool transposed_;
  Index segments_ = 1, matrices_ = 1;
  // A step is one of `depths_` in one segment. `parts_` deals the steps to partial sums.
  Split depths_, parts_, rows_, columns_, tasks_;
  typename BlockProduct<T>::Shape block_;
  Index pitch_;
  // Whether the sums can be made in c itself.
  bool direct_;
  Area<T> packed_, sums_, partial_;
};

const Registration single{"matmul", construct<MatMul<float>>};
const Registration twice{"matmul_double", construct<MatMul<double>>};

}  // namespace
}  // namespace lamella
