// Sum factorisation on a tile of elements, with one thread for each line.
// The emitter has defined ELEMENTS, the size of a tile, and ELEMENT_FASTEST.

enum Structure { DENSE, EVEN, ODD, IDENTITY };

// A mirrored matrix is stored folded, as `Factor::coefficients` describes.
template <unsigned ROWS, unsigned COLS, Structure STRUCTURE>
struct Matrix {
  static constexpr unsigned rows = ROWS, cols = COLS;
  const real *table;

  template <unsigned BEGIN, unsigned END>
  SF_INLINE real add_dot(real sum, unsigned row, const real (&line)[COLS]) const {
#pragma unroll
    for (unsigned i = BEGIN; i < END; i++) sum += table[row * COLS + i] * line[i];
    return sum;
  }

  template <unsigned BEGIN, unsigned END>
  SF_INLINE real dot(unsigned row, const real (&line)[COLS]) const {
    if constexpr (BEGIN == END) return 0;
    else return add_dot<BEGIN + 1, END>(table[row * COLS + BEGIN] * line[BEGIN], row, line);
  }

  // Overwrites `line`.
  SF_INLINE void multiply(real (&line)[COLS], real (&result)[ROWS]) const {
    if constexpr (STRUCTURE == DENSE || STRUCTURE == IDENTITY) {
#pragma unroll
      for (unsigned j = 0; j < ROWS; j++) result[j] = STRUCTURE == DENSE ? dot<0, COLS>(j, line) : line[j % COLS];
    } else {
#pragma unroll
      for (unsigned i = 0; 2 * i + 1 < COLS; i++) {
        const real low = line[i], high = line[COLS - 1 - i];
        line[i] = low + high, line[COLS - 1 - i] = low - high;
      }
#pragma unroll
      for (unsigned j = 0; 2 * j < ROWS; j++) {
        constexpr unsigned HALF = (COLS + 1) / 2;
        if (2 * j + 1 == ROWS) {
          // The middle row is its own image, so half of it is zero.
          result[j] = STRUCTURE == EVEN ? dot<0, HALF>(j, line) : dot<HALF, COLS>(j, line);
        } else {
          // Taking the image from the row spares an addition.
          const real sums = dot<0, HALF>(j, line);
          result[j] = add_dot<HALF, COLS>(sums, j, line);
          result[ROWS - 1 - j] = STRUCTURE == EVEN ? 2 * sums - result[j] : result[j] - 2 * sums;
        }
      }
    }
  }
};

template <unsigned X, unsigned Y, unsigned Z, unsigned COMPONENTS>
struct Extents {
  static constexpr unsigned x = X, y = Y, z = Z, components = COMPONENTS, size = X * Y * Z * COMPONENTS;
};

// The start of a line. The coordinate along the line is zero.
struct Position {
  unsigned element, x, y, z, component = 0;
};

// A view has `at` and `stride` for lines, and `flat` for the i-th value of the tile in the order of global memory.

// A padded cube, in shared memory if it fits.
template <unsigned SX, unsigned SY, unsigned SZ, unsigned SE, unsigned SC>
struct Cube {
  static constexpr bool is_global = false;
  real *start;

  template <class E>
  SF_INLINE real *at(Position p) const { return start + (p.element * SE + p.x * SX + p.y * SY + p.z * SZ + p.component * SC); }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return AXIS == 0 ? SX : AXIS == 1 ? SY : SZ; }

  // Adds the padding passed so far, so that an unpadded level costs no division.
  template <class E>
  SF_INLINE real *flat(unsigned i) const {
    constexpr unsigned ROW = E::x * SX, PLANE = ROW * E::y, ELEMENT_PADDING = ELEMENT_FASTEST ? 0 : SE - E::z * SZ;
    return start + (i + i / ROW * (SY - ROW) + i / PLANE * (SZ - E::y * SY) + i / E::size * ELEMENT_PADDING);
  }
};

// The tile's part of a field in which each element is contiguous.
template <size_type ELEMENT_STRIDE>
struct Contiguous {
  static constexpr bool is_global = true;
  // The values in 128 bytes.
  static constexpr unsigned alignment = 128 / sizeof(real);
  real *start;

  template <class E>
  SF_INLINE real *at(Position p) const { return start + p.element * ELEMENT_STRIDE + (p.x + E::x * (p.y + E::y * p.z)); }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return AXIS == 0 ? 1 : AXIS == 1 ? E::x : E::x * E::y; }

  template <class E>
  SF_INLINE real *flat(unsigned i) const { return start + i + i / E::size * (ELEMENT_STRIDE - E::size); }

  template <class E>
  SF_INLINE bool has(unsigned i, unsigned elements) const { return i < elements * E::size; }
};

// The tile's part of a field in the element-fastest layout.
struct Interleaved {
  static constexpr bool is_global = true;
  static constexpr unsigned alignment = 1;
  real *start;
  size_type entry_stride;

  template <class E>
  SF_INLINE real *at(Position p) const { return start + p.element + (p.x + E::x * (p.y + E::y * p.z)) * entry_stride; }

  template <class E, int AXIS>
  SF_INLINE size_type stride() const { return (AXIS == 0 ? 1 : AXIS == 1 ? E::x : E::x * E::y) * entry_stride; }

  template <class E>
  SF_INLINE real *flat(unsigned i) const { return start + i % ELEMENTS + i / ELEMENTS * entry_stride; }

  template <class E>
  SF_INLINE bool has(unsigned i, unsigned elements) const { return i < ELEMENTS * E::size && i % ELEMENTS < elements; }
};

// A thread's own line along z, in its registers. Every index must be known at compile time.
template <unsigned LENGTH>
struct Held {
  static constexpr bool is_global = false;
  real *values;

  template <class E>
  SF_INLINE real *at(Position p) const { return values + (p.component * LENGTH + p.z); }

  template <class E, int AXIS>
  SF_INLINE unsigned stride() const { return 1; }
};

template <unsigned LENGTH, unsigned COMPONENTS>
struct Registers {
  real values[LENGTH * COMPONENTS];

  SF_INLINE Held<LENGTH> view() { return {values}; }
};

struct NoAddend {};

// Enough loads in flight from each thread to cover the latency of memory.
constexpr unsigned LOADS_IN_FLIGHT = 64 * 2 / sizeof(real);

// The orders in which threads take lines, which `padding.rs` models. Past the last line, the element is out of range.
struct InTurn {
  static constexpr bool is_whole = false;

  template <class E, int AXIS>
  SF_INLINE Position line(unsigned round) const {
    constexpr unsigned A = AXIS == 0 ? E::y : E::x, LINES = A * (AXIS == 2 ? E::y : E::z);
    const unsigned thread = threadIdx.x + round * THREADS, index = thread / E::components;
    const unsigned line = ELEMENT_FASTEST ? index / ELEMENTS : index % LINES, a = line % A, b = line / A;
    const unsigned element = !ELEMENT_FASTEST ? index / LINES : line < LINES ? index % ELEMENTS : ELEMENTS;
    return {element, AXIS == 0 ? 0 : a, AXIS == 0 ? a : AXIS == 1 ? 0 : b, AXIS == 2 ? 0 : b, thread % E::components};
  }
};

// A thread takes its line's components in turn. With several, there is a thread for each line.
struct Whole {
  static constexpr bool is_whole = true;

  template <class E, int AXIS>
  SF_INLINE Position line(unsigned round) const {
    Position line = InTurn{}.line<Extents<E::x, E::y, E::z, 1>, AXIS>(round / E::components);
    line.component = round % E::components;
    return line;
  }
};

// Each line's place in a cube whose x stride is 1. Elements past the tile's last are computed too, and never used.
struct Listed {
  static constexpr bool is_whole = false;
  const unsigned short *starts;
  // It is loaded ahead of the barrier.
  unsigned first = starts[threadIdx.x];

  template <class E, int AXIS>
  SF_INLINE Position line(unsigned round) const {
    const unsigned start = round == 0 ? first : starts[threadIdx.x + round * THREADS];
    return {start == 0xffff ? ELEMENTS : 0, start, 0, 0};
  }
};

template <class E, int AXIS, class View, unsigned N>
SF_INLINE void add_line(real (&values)[N], View view, Position position) {
  const auto line = view.template at<E>(position);
#pragma unroll
  for (unsigned i = 0; i < N; i++) values[i] += line[i * view.template stride<E, AXIS>()];
}

template <class E, int AXIS, unsigned N>
SF_INLINE void add_line(real (&)[N], NoAddend, Position) {}

// target = matrix source + addend, along one axis, for the tile's first `elements`. Any of the views may coincide.
template <int AXIS, class From, class To, bool ADD, class Order, class M, class Source, class Target, class Addend>
SF_INLINE void contract(Order order, unsigned elements, M matrix, Source source, Target target, Addend addend) {
  constexpr unsigned IN_TURN = Order::is_whole ? From::components : 1;
  constexpr unsigned ROUNDS = ceil_div(From::size / IN_TURN / M::cols * ELEMENTS, THREADS) * IN_TURN;
  constexpr unsigned BATCH = Source::is_global ? clamp(LOADS_IN_FLIGHT / M::cols, 1, ROUNDS) : 1;
  // Held lines need their component at compile time.
  constexpr unsigned UNROLLED = Order::is_whole ? IN_TURN : 1;
#pragma unroll UNROLLED
  for (unsigned round = 0; round < ROUNDS; round += BATCH) {
    real lines[BATCH][M::cols];
#pragma unroll
    for (unsigned b = 0; b < BATCH; b++) {
      const Position position = order.template line<From, AXIS>(round + b);
      if (position.element >= elements) continue;
      const auto line = source.template at<From>(position);
#pragma unroll
      for (unsigned i = 0; i < M::cols; i++) lines[b][i] = line[i * source.template stride<From, AXIS>()];
    }
#pragma unroll
    for (unsigned b = 0; b < BATCH; b++) {
      const Position position = order.template line<From, AXIS>(round + b);
      if (position.element >= elements) continue;
      real result[M::rows];
      matrix.multiply(lines[b], result);
      add_line<To, AXIS>(result, addend, position);
      if constexpr (ADD) add_line<To, AXIS>(result, target, position);
      const auto line = target.template at<To>(position);
#pragma unroll
      for (unsigned j = 0; j < M::rows; j++) line[j * target.template stride<To, AXIS>()] = result[j];
    }
  }
}

// Where a thread starts in a flat copy. It is shifted, and wraps, so that each wave covers whole cache lines.
template <class View>
SF_INLINE unsigned first_flat_index(View view) {
  return threadIdx.x - unsigned(size_type(view.start) / sizeof(real) % View::alignment);
}

template <class E, class View>
constexpr unsigned FLAT_ROUNDS = (ELEMENTS * E::size + View::alignment - 1 + THREADS - 1) / THREADS;

// Starts copying a field into a cube. It is there after `finish_copies` and a barrier.
template <class E, class Source, class Target>
SF_INLINE void load(unsigned elements, Source source, Target target) {
  const unsigned first = first_flat_index(source);
#pragma unroll 32
  for (unsigned round = 0; round < FLAT_ROUNDS<E, Source>; round++) {
    const unsigned i = first + round * THREADS;
    if (source.template has<E>(i, elements)) start_copy(target.template flat<E>(i), source.template flat<E>(i));
  }
}

// Copies a cube or a field into a field.
template <class E, bool ADD, class Source, class Target>
SF_INLINE void store(unsigned elements, Source source, Target target) {
  constexpr unsigned ROUNDS = FLAT_ROUNDS<E, Target>, BATCH = clamp(8, 1, ROUNDS);
  const unsigned first = first_flat_index(target);
#pragma unroll 4
  for (unsigned round = 0; round < ROUNDS; round += BATCH) {
    real values[BATCH];
#pragma unroll
    for (unsigned b = 0; b < BATCH; b++) {
      const unsigned i = first + (round + b) * THREADS;
      if (round + b >= ROUNDS || !target.template has<E>(i, elements)) continue;
      values[b] = *source.template flat<E>(i);
      if constexpr (ADD) values[b] += *target.template flat<E>(i);
    }
#pragma unroll
    for (unsigned b = 0; b < BATCH; b++) {
      const unsigned i = first + (round + b) * THREADS;
      if (round + b < ROUNDS && target.template has<E>(i, elements)) *target.template flat<E>(i) = values[b];
    }
  }
}

// A block's share of a batch. Components vary fastest, so that blocks which share cache lines run together.
template <unsigned COMPONENTS>
struct Tile {
  unsigned component, elements;
  size_type first;

  SF_INLINE Tile(size_type block, size_type batch_elements) : component(block % COMPONENTS), first(block / COMPONENTS * ELEMENTS) {
    elements = batch_elements - first < ELEMENTS ? unsigned(batch_elements - first) : ELEMENTS;
  }

  template <size_type ELEMENT_STRIDE>
  SF_INLINE auto field(const real *array, size_type offset, size_type component_stride, size_type batch_elements) const {
    real *start = const_cast<real *>(array) + offset + component * component_stride + first * ELEMENT_STRIDE;
    if constexpr (ELEMENT_FASTEST) return Interleaved{start, batch_elements};
    else return Contiguous<ELEMENT_STRIDE>{start};
  }
};
