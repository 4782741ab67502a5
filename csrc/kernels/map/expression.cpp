#include "kernels/map/expression.h"

namespace lamella {
namespace {

constexpr std::size_t kMostInstructions = 2048;
// Without optimization a step's frame can take 100 KB of the stack, so a call does just one strip.
#if defined(__OPTIMIZE__)
constexpr Index kMostFrames = 512;
#else
constexpr Index kMostFrames = 1;
#endif
constexpr int kNone = -1;

template <class Enum>
Enum checked(Index number, Enum last) {
  require(number <= static_cast<Index>(last), "unknown type or instruction");
  return static_cast<Enum>(number);
}

int arity(Code code) { return code >= Code::kGeluSlope ? 3 : code >= Code::kAdd ? 2 : 1; }
bool compares(Code code) { return code >= Code::kLess && code <= Code::kNotEqual; }
Type in_registers(Type type) { return type == Type::kBool ? Type::kMask : type; }

float float_from(std::uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

bool any(const Expression::Updates& updates) {
  return std::any_of(updates.begin(), updates.end(), [](auto code) { return code.has_value(); });
}

// A value. One that no step computes is an operand or a constant, and has its slot from the start.
struct Node {
  Code code;
  Type type;
  const Variants* variants = nullptr;
  List<int> arguments = {};
  int slot = kNone;
  bool uniform = false;
  Index first_coefficient = 0, coefficient_count = 0;
  int readers = 0, depth = 0;
};

// A step before it has its slots.
struct Action {
  const Variants* variants;
  int node;
  List<int> arguments;
  List<Source> sources;
  bool may_store;

  Step::Function function() const {
    int digits = 0;
    for (auto source = sources.rbegin(); source != sources.rend(); ++source) {
      digits = digits * kSources + *source;
    }
    return variants->find(digits);
  }

  // Each of them once, in order.
  List<int> from_memory() const {
    List<int> nodes;
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const auto place = std::lower_bound(nodes.begin(), nodes.end(), arguments[k]);
      const bool known = place != nodes.end() && *place == arguments[k];
      if (sources[k] != kAccumulator && !known) nodes.insert(place, arguments[k]);
    }
    return nodes;
  }
};

}  // namespace

class Expression::Compiler {
 public:
  Compiler(Expression& target, const List<Index>& instructions, const List<Index>& results,
           const Updates& updates)
      : target_(target) {
    for (std::size_t at = 0; at < instructions.size(); at += kFields) read(&instructions[at]);
    for (std::size_t k = 0; k < results.size(); ++k) {
      add_output(target.inputs() + k, value(results[k]), k < updates.size() ? updates[k] : kPlain);
    }
    combine();
    List<bool> placed(nodes_.size());
    for (int root : roots_) order(root, placed);
    delay_outputs();
    emit();
  }

  // An instruction is its code, its type and three numbers: earlier instructions, or for a load
  // the input, for a constant the low and high words, and for a polynomial x and the first and
  // the number of its coefficients.
  static constexpr std::size_t kFields = 5;

 private:
  static constexpr std::optional<Code> kPlain = std::nullopt;

  int add(Node node) {
    require(node.variants || node.slot != kNone, "an instruction does not take this type");
    for (int argument : node.arguments) {
      ++nodes_[argument].readers;
      node.depth = std::max(node.depth, nodes_[argument].depth + 1);
    }
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int value(Index instruction) const {
    require(instruction < static_cast<Index>(values_.size()), "a value is used before it is made");
    return values_[instruction];
  }

  int add_operand(int operand) {
    target_.read_[operand] = true;
    return add(
        {Code::kLoad, target_.type(operand), nullptr, {}, operand, target_.uniform_[operand]});
  }

  int add_copy(int source, Type type) {
    return add({Code::kCast, type, conversion(nodes_[source].type, type), {source}});
  }

  int cast(int source, Type type) {
    return nodes_[source].type == type ? source : add_copy(source, type);
  }

  int add_operation(Code code, List<int> arguments) {
    const Type type = nodes_[arguments.back()].type;
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const Type wanted = code == Code::kWhere && k == 0 ? Type::kMask : type;
      require(nodes_[arguments[k]].type == wanted, "an instruction mixes types");
    }
    return add({code, compares(code) ? Type::kMask : type, operation(code, type), arguments});
  }

  void read(const Index* fields) {
    const Code code = checked(fields[0], Code::kWhere);
    const Type type = in_registers(checked(fields[1], Type::kFloat64));
    const Index* numbers = fields + 2;
    int node;
    if (code == Code::kLoad) {
      require(numbers[0] < target_.inputs(), "there is no such input");
      node = cast(add_operand(numbers[0]), type);
    } else if (code == Code::kConstant) {
      std::uint64_t bits = numbers[0] | static_cast<std::uint64_t>(numbers[1]) << 32;
      if (type == Type::kMask && bits) bits = ~std::uint64_t{0};
      node = add({code, type, nullptr, {}, first_register(), true});
      target_.constants_.push_back({bits, size_of(type)});
    } else if (code == Code::kCast) {
      node = cast(value(numbers[0]), type);
    } else {
      List<int> arguments;
      for (int k = 0; k < arity(code); ++k) arguments.push_back(value(numbers[k]));
      node = add_operation(code, arguments);
    }
    if (code == Code::kPolynomial) {
      const Index count = target_.coefficients_.size();
      require(numbers[2] > 0 && numbers[2] < 256 && numbers[1] + numbers[2] <= count,
              "there are no such coefficients");
      nodes_[node].first_coefficient = numbers[1];
      nodes_[node].coefficient_count = numbers[2];
    }
    values_.push_back(node);
  }

  // The output's memory is where its value lives, unless that has a place already.
  void add_output(int operand, int node, std::optional<Code> update) {
    node = cast(node, target_.type(operand));
    if (update) node = add_operation(*update, {node, add_operand(operand)});
    if (nodes_[node].slot != kNone) node = add_copy(node, nodes_[node].type);
    nodes_[node].slot = operand;
    roots_.push_back(node);
  }

  int first_register() const {
    return target_.operands() + static_cast<int>(target_.constants_.size());
  }

  bool is_number(const Node& node) const {
    return node.code == Code::kConstant &&
           !std::isnan(float_from(target_.constants_[node.slot - target_.operands()].bits));
  }

  // Finds the pairs of operations on floats that one step can do.
  void combine() {
    const auto stays_inside = [&](const Node& node) {
      return node.readers == 1 && node.slot == kNone && node.arguments.size() == 2 &&
             nodes_[node.arguments[0]].type == Type::kFloat32;
    };
    for (Node& node : nodes_) {
      List<int>& own = node.arguments;
      if (node.type != Type::kFloat32 || own.size() < 2) continue;
      if (own.size() == 3) {
        const Node& test = nodes_[own[0]];
        if (!stays_inside(test) || !selection(test.code)) continue;
        node.variants = selection(test.code);
        own = {test.arguments[0], test.arguments[1], own[1], own[2]};
        continue;
      }
      for (int side = 0; side < 2 && own.size() == 2; ++side) {
        const Node& inner = nodes_[own[side]];
        if (bound(node.code) && is_number(inner)) {
          node.variants = bound(node.code);
          std::swap(own[0], own[side]);
          break;
        }
        if (!stays_inside(inner) || !composition(inner.code, node.code, side)) continue;
        node.variants = composition(inner.code, node.code, side);
        own = {inner.arguments[0], inner.arguments[1], own[1 - side]};
      }
    }
  }

  // The deepest argument goes first, so that few values wait.
  void order(int index, List<bool>& placed) {
    const Node& node = nodes_[index];
    if (!node.variants || placed[index]) return;
    placed[index] = true;
    const auto deeper = [&](int a, int b) { return nodes_[a].depth > nodes_[b].depth; };
    List<int> arguments;
    for (int next : node.arguments) {
      arguments.insert(std::upper_bound(arguments.begin(), arguments.end(), next, deeper), next);
    }
    for (int argument : arguments) order(argument, placed);
    act(index);
  }

  void act(int index) {
    const Node& node = nodes_[index];
    const bool warm = !actions_.empty() && !actions_.back().variants->through_memory;
    const int held = warm ? actions_.back().node : kNone;
    Action action{node.variants, index, node.arguments, {}, true};
    for (int argument : node.arguments) {
      const bool uniform = nodes_[argument].uniform;
      action.sources.push_back(argument == held ? kAccumulator : uniform ? kUniform : kMemory);
    }
    // The accumulator may serve only one argument, or only the first, or none.
    auto& sources = action.sources;
    if (!action.function()) {
      const auto first = std::find(sources.begin(), sources.end(), kAccumulator);
      if (first != sources.end()) std::replace(first + 1, sources.end(), kAccumulator, kMemory);
    }
    if (!action.function()) sources.assign(sources.size(), kMemory);
    if (!action.function()) {
      sources[0] = kAccumulator;
      const int first = node.arguments[0];
      if (first != held) actions_.push_back({kMove, first, {first}, {kMemory}, false});
    }
    actions_.push_back(action);
  }

  // An output may be an input's memory. So one that is ready while inputs are still to be read
  // waits in a register. Those that are updated have memory of their own.
  void delay_outputs() {
    List<int> early;
    bool inputs_needed = false;
    for (auto action = actions_.rbegin(); action != actions_.rend(); ++action) {
      const int slot = nodes_[action->node].slot;
      if (inputs_needed && action->may_store && slot != kNone && !target_.read_[slot]) {
        early.push_back(action->node);
      }
      for (int read : action->from_memory()) {
        const Node& node = nodes_[read];
        inputs_needed |= node.code == Code::kLoad && node.slot < target_.inputs() && !node.uniform;
      }
    }
    for (int node : early) {
      const int copy = add_copy(node, nodes_[node].type);
      std::swap(nodes_[copy].slot, nodes_[node].slot);
      act(copy);
    }
  }

  // Gives a register to each value that is read from memory, until its last reader.
  void emit() {
    List<int> last_read(nodes_.size(), kNone), spare;
    for (int at = 0; at < static_cast<int>(actions_.size()); ++at) {
      for (int node : actions_[at].from_memory()) last_read[node] = at;
    }
    target_.slots_ = first_register();
    for (int at = 0; at < static_cast<int>(actions_.size()); ++at) {
      const Action& action = actions_[at];
      Node& node = nodes_[action.node];
      Step step{action.function(),
                {},
                0,
                static_cast<std::uint16_t>(node.coefficient_count),
                target_.coefficients_.data() + node.first_coefficient};
      for (std::size_t k = 0; k < action.arguments.size(); ++k) {
        step.arguments[k] = std::max(nodes_[action.arguments[k]].slot, 0);
      }
      // A step reads its whole strips before it writes, so it may write over what it frees.
      for (int read : action.from_memory()) {
        const int slot = nodes_[read].slot;
        if (slot >= first_register() && last_read[read] == at) spare.push_back(slot);
      }
      const bool stores =
          action.may_store && (node.slot != kNone || last_read[action.node] != kNone);
      if (stores && node.slot == kNone) {
        node.slot = spare.empty() ? target_.slots_++ : spare.back();
        if (!spare.empty()) spare.pop_back();
      }
      step.target = stores ? node.slot : kNone;
      target_.steps_.push_back(step);
    }
    target_.steps_.push_back(last_step(target_.steps_.size()));
  }

  const Variants* const kMove = conversion(Type::kFloat32, Type::kFloat32);
  Expression& target_;
  List<Node> nodes_;
  List<int> values_, roots_;
  List<Action> actions_;
};

Shared<const Expression> Expression::of(const Settings& settings, Name prefix,
                                        const Updates& updates) {
  const Name key = prefix + (any(updates) ? "updating" : "plain");
  return once<Expression>(key.hash(), [&] { return share<Expression>(settings, prefix, updates); });
}

Expression::Expression(const Settings& settings, Name prefix, const Updates& updates) {
  const List<Index> instructions = settings.counts(prefix + "instructions", 0);
  const List<Index> results = settings.counts(prefix + "results", 0);
  for (Index type : settings.counts(prefix + "types", 0)) {
    types_.push_back(checked(type, Type::kFloat64));
  }
  for (Index bits : settings.counts(prefix + "coefficients", 0)) {
    coefficients_.push_back(float_from(bits));
  }
  require(instructions.size() % Compiler::kFields == 0 && results.size() <= types_.size(),
          "the expression is incomplete");
  require(instructions.size() <= kMostInstructions * Compiler::kFields &&
              types_.size() <= kMostInstructions,
          "the expression is too long");
  inputs_ = static_cast<int>(types_.size() - results.size());
  read_.resize(types_.size());
  uniform_.resize(types_.size());
  if (settings.has(prefix + "uniform")) {
    for (Index input : settings.counts(prefix + "uniform", 0)) {
      require(input < inputs_, "there is no such input");
      uniform_[input] = true;
    }
  }
  Compiler(*this, instructions, results, updates);
  if (settings.has(prefix + "loop") && !any(updates)) {
    const List<Index> loop = settings.counts(prefix + "loop", 0);
    require(loop.size() == 5, "the loop is incomplete");
    Step step{whole_loop(checked(loop[0], Loop::kGeluGradient)), {}, kNone, 0, nullptr};
    for (int k = 0; k < kMostArguments; ++k) {
      const Index operand = loop[k + 1];
      require(operand < operands() && (k < 2 ? read_[operand] : operand >= inputs_) &&
                  types_[operand] == Type::kFloat32,
              "the loop has no such operand");
      step.arguments[k] = operand;
    }
    steps_ = {step};
  }
  strips_per_call_ = ceil_div(kMostFrames, steps_.size());
}

}  // namespace lamella
