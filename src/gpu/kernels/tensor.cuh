// Permutations and the packing of pairs. The emitter has defined MAX_RANK, and a tile's ENTRIES and MAX_SIDE.

// `Axis<2>`, and `Tiles` in gpu/tensor.rs. The first `across` axes run across a tile, and the others down it.
struct Axis { size_type extent, strides[2]; };
struct Tiles {
  Axis axes[MAX_RANK];
  size_type rank, across, extents[2], width, transposes;
  Coefficient constant, beta;
};

SF_INLINE void permute(size_type block, const Tiles &tiles, const scalar *source, scalar *target) {
  const unsigned width = tiles.width, height = ENTRIES / width;
  const size_type columns = (tiles.extents[0] + width - 1) / width, first[2] = {block % columns * width, block / columns * height};
  const unsigned wide = tiles.extents[0] - first[0] < width ? tiles.extents[0] - first[0] : width;
  const unsigned high = tiles.extents[1] - first[1] < height ? tiles.extents[1] - first[1] : height;
  // Where each column and each row of the tile starts, in the source and in the target.
  size_type(*offsets)[2 * MAX_SIDE] = reinterpret_cast<size_type(*)[2 * MAX_SIDE]>(shared_memory);
  scalar *tile = reinterpret_cast<scalar *>(offsets + 2);
  for (unsigned line = threadIdx.x; line < wide + high; line += THREADS) {
    const bool is_row = line >= wide;
    size_type position = is_row ? first[1] + line - wide : first[0] + line, from = 0, to = 0;
#pragma unroll
    for (unsigned axis = 0; axis < MAX_RANK; axis++) {
      if (axis >= tiles.rank || is_row != (axis >= tiles.across)) continue;
      const size_type rest = position / tiles.axes[axis].extent, own = position - rest * tiles.axes[axis].extent;
      from += own * tiles.axes[axis].strides[0], to += own * tiles.axes[axis].strides[1], position = rest;
    }
    offsets[0][line] = from, offsets[1][line] = to;
  }
  __syncthreads();

  constexpr unsigned ROUNDS = ENTRIES / THREADS;
  const scalar beta = tiles.beta.value();
  scalar old[ROUNDS];
#pragma unroll
  for (unsigned round = 0; round < ROUNDS; round++) {
    const unsigned entry = round * THREADS + threadIdx.x, x = entry & (width - 1), y = entry / width;
    const unsigned from_x = tiles.transposes ? entry / height : x, from_y = tiles.transposes ? entry & (height - 1) : y;
    if (source && from_x < wide && from_y < high) start_entry_copy(tile + from_y * (width + 1) + from_x, source + offsets[0][from_x] + offsets[0][wide + from_y]);
    if (x < wide && y < high) old[round] = scaled_old(beta, target + offsets[1][x] + offsets[1][wide + y]);
  }
  finish_copies();
  __syncthreads();
#pragma unroll
  for (unsigned round = 0; round < ROUNDS; round++) {
    const unsigned entry = round * THREADS + threadIdx.x, x = entry & (width - 1), y = entry / width;
    if (x >= wide || y >= high) continue;
    const scalar value = source ? tile[y * (width + 1) + x] : tiles.constant.value();
    target[offsets[1][x] + offsets[1][wide + y]] = beta.is_zero() ? value : value + old[round];
  }
}

// `Pairs` in gpu/tensor.rs.
struct Pairs {
  size_type strides[4], extent, first_row, first_strict_row, pitch, task;
  Coefficient beta;
};
enum PairTask { PACK, PACK_WEIGHTED, UNPACK };

// A block has a square of 16 x 16 pairs r, s in one row, and its mirror image. Either is whole sectors of the tensor.
SF_INLINE void pack_pairs(size_type block, const Pairs &pairs, scalar *tensor, scalar *plus, scalar *minus) {
  const size_type squares = Pair::below((pairs.extent + 15) / 16), row = block / squares;
  const Pair own(pairs.first_row + row), square(block % squares);
  const size_type p = own.p, q = own.q, r = 16 * square.p + threadIdx.x / 8 % 4 + threadIdx.x / 64 * 4, s = 16 * square.q + threadIdx.x % 8 + threadIdx.x / 32 % 2 * 8;
  if (r >= pairs.extent || s > r) return;
  const bool has_minus = p > q && r > s;
  plus += row * pairs.pitch + Pair::below(r) + s;
  minus += (pairs.first_row + row - p - pairs.first_strict_row) * pairs.pitch + Pair::below(r) + s - r;
  const size_type straight = r * pairs.strides[2] + s * pairs.strides[3], crossed = s * pairs.strides[2] + r * pairs.strides[3];
  scalar *upper = tensor + p * pairs.strides[0] + q * pairs.strides[1], *lower = tensor + q * pairs.strides[0] + p * pairs.strides[1];
  if (pairs.task != UNPACK) {
    const scalar weight = scalar::of(pairs.task == PACK ? 1 : r > s ? 0.5 : 0.25, 0), a = upper[straight], b = upper[crossed];
    *plus = weight * (a + b);
    if (has_minus) *minus = weight * (a - b);
    return;
  }
  const scalar even = *plus, odd = has_minus ? *minus : scalar::of(0, 0), beta = pairs.beta.value();
  const scalar old[4] = {scaled_old(beta, upper + straight), scaled_old(beta, upper + crossed), scaled_old(beta, lower + straight), scaled_old(beta, lower + crossed)};
  // Where entries coincide, so do their values.
  upper[straight] = even + odd + old[0], upper[crossed] = even - odd + old[1];
  lower[straight] = even - odd + old[2], lower[crossed] = even + odd + old[3];
}
