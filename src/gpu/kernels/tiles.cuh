// Products of two panels in shared memory, each of DEPTH terms.
//
// A crew of 32 threads has TALL x WIDE tiles of 16 x 8, in the layout of NVIDIA's matrix instruction: thread 4 g + t
// holds rows g and g + 8, and columns 2 t and 2 t + 1. The emitter has defined those three sizes.

constexpr bool IS_NATIVE = SF_HAS_MATRIX_UNIT && sizeof(real) == 8;
constexpr unsigned PARTS = IS_COMPLEX ? 2 : 1, TERM_UNROLL = IS_NATIVE && IS_COMPLEX && TALL * WIDE > 5 ? 1 : 4;

// The skew lets a wave write along either index, and read four terms of eight lines, with no bank met twice.
template <unsigned PITCH>
SF_INLINE unsigned in_panel(unsigned line, unsigned term) { return term * PITCH + term / 4 + line; }

template <unsigned CREW_ROWS>
struct Tiles {
  real values[TALL][WIDE][PARTS][4] = {};
  unsigned group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  unsigned first_row = threadIdx.x / 32 % CREW_ROWS * 16 * TALL, first_column = threadIdx.x / 32 / CREW_ROWS * 8 * WIDE;

  SF_INLINE unsigned row(unsigned tile, unsigned entry) const { return first_row + 16 * tile + 8 * (entry / 2) + group; }
  SF_INLINE unsigned column(unsigned tile, unsigned entry) const { return first_column + 8 * tile + 2 * member + entry % 2; }
  SF_INLINE scalar get(unsigned i, unsigned j, unsigned entry) const { return scalar::of(values[i][j][0][entry], values[i][j][PARTS - 1][entry]); }
  SF_INLINE void set(unsigned i, unsigned j, unsigned entry, scalar value) {
#pragma unroll
    for (unsigned part = 0; part < PARTS; part++) values[i][j][part][entry] = value.parts[part];
  }

  // The matrix instruction takes four terms at once, one from each member of a group.
  template <unsigned LEFT_PITCH, unsigned RIGHT_PITCH>
  SF_INLINE void add_terms(const scalar *left, const scalar *right, unsigned first, bool flips_a) {
    left += in_panel<LEFT_PITCH>(0, first) + (IS_NATIVE ? member * LEFT_PITCH : 0);
    right += in_panel<RIGHT_PITCH>(0, first) + (IS_NATIVE ? member * RIGHT_PITCH : 0);
    scalar a[TALL][2];
#pragma unroll
    for (unsigned e = 0; e < 2 * TALL; e++) {
      const scalar &entry = left[row(e / 2, e % 2 * 2)];
      // The instruction wants like parts in neighbouring registers, where only loading them apart puts them.
      const volatile real *parts = entry.parts;
      a[e / 2][e % 2] = (IS_NATIVE && IS_COMPLEX ? scalar::of(parts[0], parts[PARTS - 1]) : entry).conjugated(flips_a);
    }
#pragma unroll
    for (unsigned j = 0; j < WIDE; j++) {
      if constexpr (IS_NATIVE) {
        const scalar b = right[first_column + 8 * j + group];
#pragma unroll
        for (unsigned e = 0; e < TALL * PARTS * PARTS; e++) {
          const unsigned i = e % TALL, part = e / TALL % PARTS, of_a = e / TALL / PARTS, of_b = part ^ of_a;
          multiply_tiles(values[i][j][part], a[i][0].parts[of_a], a[i][1].parts[of_a], of_a && of_b ? -b.im() : b.parts[of_b]);
        }
      } else {
        const scalar b[2] = {right[column(j, 0)], right[column(j, 1)]};
#pragma unroll
        for (unsigned e = 0; e < 4 * TALL; e++) {
          scalar sum = get(e / 4, j, e % 4);
          sum.add_product(a[e / 4][e % 4 / 2], b[e % 2]);
          set(e / 4, j, e % 4, sum);
        }
      }
    }
  }

  template <unsigned LEFT_PITCH, unsigned RIGHT_PITCH>
  SF_INLINE void add_panels(const scalar *left, const scalar *right, bool flips_a) {
    // Unrolled, the complex products of a large crew would spill registers.
#pragma unroll TERM_UNROLL
    for (unsigned term = 0; term < DEPTH; term += IS_NATIVE ? 4 : 1) add_terms<LEFT_PITCH, RIGHT_PITCH>(left, right, term, flips_a);
  }
};
