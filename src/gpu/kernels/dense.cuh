// Dense bases as products of 16 x 4 and 4 x 8 tiles, in the layout of NVIDIA's matrix instruction.
//
// A crew of 32 threads has 16 elements. Thread 4 g + t holds rows g and g + 8, which are elements, and of each 4
// nodes or points the t-th. One product's results are so the next one's operands, and never change threads.
// The emitter has defined TEAM, the crews that share the same elements.

constexpr unsigned CREW = 32, POINT_TILES = (Q + 7) / 8, POINT_STEPS = (Q + 3) / 4;
// What is held in registers must be indexed at compile time.
constexpr unsigned STEP_UNROLL = TEAM == 1 ? 1024 : 4;

// Spare rows repeat the tile's last element, and write nothing.
struct Worker {
  unsigned lane = threadIdx.x % CREW, member = TEAM == 1 ? 0 : threadIdx.x / CREW % TEAM, team = threadIdx.x / (CREW * TEAM), elements;

  SF_INLINE Worker(unsigned elements) : elements(elements) {}
  SF_INLINE unsigned row(unsigned half) const { return 16 * team + 8 * half + lane / 4; }
  SF_INLINE unsigned element(unsigned half) const { return clamp(row(half), 0, elements - 1); }
  SF_INLINE unsigned entry(unsigned step) const { return 4 * step + lane % 4; }

  // A tile's four results are numbered 2 half + step.
  SF_INLINE bool has_point(unsigned tile, unsigned result) const { return entry(2 * tile + result % 2) < Q && row(result / 2) < elements; }
  SF_INLINE Position point(unsigned tile, unsigned result) const { return {element(result / 2), clamp(entry(2 * tile + result % 2), 0, Q - 1), 0, 0}; }
};

// A thread's part of a 16 x 4 tile.
template <class T, bool IS_NATIVE = SF_HAS_MATRIX_UNIT && sizeof(T) == 8>
struct LeftTile {
  T values[2][IS_NATIVE ? 1 : 4];

  SF_INLINE void set(T upper, T lower) {
#pragma unroll
    for (unsigned k = 0; k < (IS_NATIVE ? 1 : 4); k++) {
      if constexpr (IS_NATIVE) values[0][k] = upper, values[1][k] = lower;
      else values[0][k] = from_quad(upper, k), values[1][k] = from_quad(lower, k);
    }
  }

  // `right` is a 4 x 8 tile, by columns.
  SF_INLINE void multiply_add(T (&sums)[4], const T *right, unsigned lane) const {
    if constexpr (IS_NATIVE) multiply_tiles(sums, values[0][0], values[1][0], right[lane]);
    else {
      struct alignas(16) Columns { T values[2][4]; };
      const Columns own = reinterpret_cast<const Columns *>(right)[lane % 4];
#pragma unroll
      for (unsigned i = 0; i < 16; i++) sums[i % 4] += values[i % 4 / 2][i / 4] * own.values[i % 2][i / 4];
#pragma unroll
      for (T &sum : sums) settle(sum);
    }
  }
};

// The left operands of some steps: a lone crew's in its registers, and a team's where all of its crews find them.
template <unsigned STEPS, unsigned COMPONENTS>
struct Operands {
  real held[TEAM == 1 ? STEPS * COMPONENTS * 2 : 1], *shared;

  SF_INLINE Operands(const Worker &worker, real *memory) : shared(memory + worker.lane) {}

  SF_INLINE real &at(unsigned step, unsigned component, unsigned half) {
    const unsigned index = (step * COMPONENTS + component) * 2 + half;
    if constexpr (TEAM == 1) return held[index];
    else return shared[index * CREW];
  }

  SF_INLINE void load(unsigned step, LeftTile<real> (&tiles)[COMPONENTS]) {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) tiles[c].set(at(step, c, 0), at(step, c, 1));
  }
};

// The stacked fields at one tile of points.
template <unsigned FIELDS, unsigned COMPONENTS>
struct AtTile {
  real values[FIELDS][COMPONENTS][4] = {};

  SF_INLINE void read(unsigned field, unsigned result, real *target, unsigned first) const {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) set(target, first + c, values[field][c][result]);
  }

  SF_INLINE void write(unsigned field, unsigned result, const real *source, unsigned first) {
#pragma unroll
    for (unsigned c = 0; c < COMPONENTS; c++) values[field][c][result] = source[(first + c) * LANES];
  }
};

// An input with a basis. Its table is [tile of points][step of nodes][field].
template <unsigned NODES, unsigned FIELDS, unsigned COMPONENTS>
struct Evaluated {
  static constexpr unsigned STEPS = (NODES + 3) / 4;
  const real *table;
  Operands<STEPS, COMPONENTS> nodes;

  template <class Port>
  SF_INLINE Evaluated(const Worker &worker, const real *table, real *memory, Port port) : table(table), nodes(worker, memory) {
#pragma unroll STEP_UNROLL
    for (unsigned step = worker.member; step < STEPS; step += TEAM) {
#pragma unroll
      for (unsigned i = 0; i < 2 * COMPONENTS; i++) {
        // A spare column meets zeros in the table, so it may repeat a node.
        nodes.at(step, i / 2, i % 2) = port.template node<NODES>(worker.element(i % 2), i / 2, clamp(worker.entry(step), 0, NODES - 1));
      }
    }
  }

  SF_INLINE void evaluate(const Worker &worker, unsigned tile, AtTile<FIELDS, COMPONENTS> &result) {
    const real *own = table + clamp(tile, 0, POINT_TILES - 1) * (STEPS * FIELDS * CREW);
#pragma unroll STEP_UNROLL
    for (unsigned step = 0; step < STEPS; step++) {
      LeftTile<real> left[COMPONENTS];
      nodes.load(step, left);
#pragma unroll
      for (unsigned i = 0; i < FIELDS * COMPONENTS; i++) {
        left[i % COMPONENTS].multiply_add(result.values[i / COMPONENTS][i % COMPONENTS], own + (step * FIELDS + i / COMPONENTS) * CREW, worker.lane);
      }
    }
  }
};

// An output with a basis. Its table is [step of points][field][tile of nodes], with as many tiles for each crew.
template <unsigned NODES, unsigned FIELDS, unsigned COMPONENTS>
struct Integrated {
  static constexpr unsigned TILES = ((NODES + 7) / 8 + TEAM - 1) / TEAM;
  const real *table;
  // A lone crew adds each tile at once, and keeps none.
  Operands<TEAM == 1 ? FIELDS : POINT_STEPS * FIELDS, COMPONENTS> points;
  real sums[TILES][COMPONENTS][4] = {};

  SF_INLINE Integrated(const Worker &worker, const real *table, real *memory) : table(table), points(worker, memory) {}

  SF_INLINE void add_step(const Worker &worker, unsigned step, unsigned first) {
#pragma unroll
    for (unsigned field = 0; field < FIELDS; field++) {
      LeftTile<real> left[COMPONENTS];
      points.load(first + field, left);
      const real *own = table + ((step * FIELDS + field) * (TILES * TEAM) + worker.member) * CREW;
#pragma unroll
      for (unsigned i = 0; i < TILES * COMPONENTS; i++) {
        left[i % COMPONENTS].multiply_add(sums[i / COMPONENTS][i % COMPONENTS], own + i / COMPONENTS * (TEAM * CREW), worker.lane);
      }
    }
  }

  SF_INLINE void take(const Worker &worker, unsigned tile, const AtTile<FIELDS, COMPONENTS> &given) {
#pragma unroll
    for (unsigned own = 0; own < 2; own++) {
      const unsigned step = 2 * tile + own, first = TEAM == 1 ? 0 : step * FIELDS;
      if (step >= POINT_STEPS) continue;
#pragma unroll
      for (unsigned i = 0; i < FIELDS * COMPONENTS * 2; i++) {
        const unsigned field = i / 2 / COMPONENTS, c = i / 2 % COMPONENTS;
        points.at(first + field, c, i % 2) = given.values[field][c][i % 2 * 2 + own];
      }
      if constexpr (TEAM == 1) add_step(worker, step, 0);
    }
  }

  SF_INLINE void finish(const Worker &worker) {
    if constexpr (TEAM > 1) {
#pragma unroll 2
      for (unsigned step = 0; step < POINT_STEPS; step++) add_step(worker, step, step * FIELDS);
    }
  }

  template <class Port>
  SF_INLINE void scatter(const Worker &worker, Port port) {
#pragma unroll
    for (unsigned i = 0; i < TILES * COMPONENTS * 4; i++) {
      const unsigned tile = i / 4 / COMPONENTS, c = i / 4 % COMPONENTS, half = i % 4 / 2;
      const unsigned node = worker.entry(2 * (tile * TEAM + worker.member) + i % 2);
      if (node < NODES && worker.row(half) < worker.elements) port.template node<NODES>(worker.row(half), c, node) = sums[tile][c][i % 4];
    }
  }
};

// A block's element values, and the tables of `block_sums.rs` by which it sums them for each node.
template <unsigned PITCH, unsigned COMPONENTS>
struct Sums {
  real *values;
  const unsigned *blocks, *nodes;
  const unsigned short *terms;

  SF_INLINE Sums(real *values, const void *blocks, const void *nodes, const void *terms)
      : values(values), blocks(static_cast<const unsigned *>(blocks)), nodes(static_cast<const unsigned *>(nodes)),
        terms(static_cast<const unsigned short *>(terms)) {}

  template <unsigned>
  SF_INLINE real &node(unsigned element, unsigned component, unsigned index) const { return values[(component * ELEMENTS + element) * PITCH + index]; }

  template <class Port>
  SF_INLINE void add_to(Port port, size_type block) const {
    const unsigned end = load_constant(blocks + block + 1);
#pragma unroll 2
    for (size_type own = load_constant(blocks + block) + threadIdx.x; own < end; own += THREADS) {
      const unsigned offset = load_constant(nodes + 2 * own), last = load_constant(nodes + 2 * own + 3);
      real sums[COMPONENTS] = {};
      for (unsigned first = load_constant(nodes + 2 * own + 1); first < last; first += 4) {
        // Loading a few terms together hides their latency.
        unsigned some[4];
#pragma unroll
        for (unsigned i = 0; i < 4; i++) some[i] = first + i < last ? load_constant(terms + first + i) : 0;
#pragma unroll
        for (unsigned i = 0; i < 4 * COMPONENTS; i++) {
          if (first + i / COMPONENTS < last) sums[i % COMPONENTS] += node<0>(0, i % COMPONENTS, some[i / COMPONENTS]);
        }
      }
#pragma unroll
      for (unsigned c = 0; c < COMPONENTS; c++) add_atomically<NATIVE_ATOMICS>(port.start + c * port.component_stride + offset, sums[c]);
    }
  }
};

// Visits this crew's tiles of points. Every crew takes as many turns, so the last may be past the end.
template <class Visit>
SF_INLINE void each_tile(const Worker &worker, Visit visit) {
#pragma unroll 1
  for (unsigned first = 0; first < POINT_TILES; first += TEAM) visit(first + worker.member);
}
