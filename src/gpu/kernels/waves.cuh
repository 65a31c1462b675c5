// A pass of a projection onto momentum vectors; passes.rs has the method. A block takes one part of a slice, for GROUP of
// the SITE entries that each outer site has. The emitter has defined the sizes of `Planes`, and for each frequency the
// two bits of SIGNS that say which of its sums have a slot.

constexpr unsigned ROWS = (PLANE + ROW - 1) / ROW, CHUNKS = (ROWS + CHUNK - 1) / CHUNK, TILES = (ROW + TILE - 1) / TILE, GROUPS = (SITE + GROUP - 1) / GROUP;
constexpr unsigned ENTRIES = TILE * GROUP, SLOT_PITCH = ENTRIES | 1;

SF_INLINE void sum_planes(size_type block, const scalar *field, const scalar *down, const scalar *across, const unsigned *slots, unsigned classes, scalar *sums) {
  const size_type part = block / GROUPS, first_row = part / TILES % CHUNKS * CHUNK, first_site = part % TILES * TILE, first_entry = block % GROUPS * GROUP;
  const unsigned sites = ROW % TILE == 0 ? TILE : least(TILE, ROW - first_site), entries = SITE % GROUP == 0 ? GROUP : least(GROUP, SITE - first_entry);
  scalar *lines = reinterpret_cast<scalar *>(shared_memory);

#pragma unroll 1
  for (unsigned own = threadIdx.x; own < sites * GROUP; own += THREADS) {
    if (own % GROUP >= entries) continue;
    const size_type site = first_row * ROW + first_site + own / GROUP;
    const unsigned rows = PLANE % (size_type(CHUNK) * ROW) == 0 ? CHUNK : site < PLANE ? least(CHUNK, (PLANE - site + ROW - 1) / ROW) : 0;
    const scalar *values = field + (part / TILES / CHUNKS * PLANE + site) * SITE + first_entry + own % GROUP, *factors = down + first_row * FREQUENCIES;
    scalar cosines[FREQUENCIES] = {}, sines[FREQUENCIES] = {};
    const auto add = [&](unsigned row, scalar value) {
#pragma unroll
      for (unsigned f = 0; f < FREQUENCIES; f++) {
        if (f == 0 && HAS_ZERO) {
          cosines[f] = cosines[f] + value;
          continue;
        }
        const scalar factor = factors[row * FREQUENCIES + f];
#pragma unroll
        for (unsigned p = 0; p < 2; p++) {
          cosines[f].parts[p] += factor.re() * value.parts[p], sines[f].parts[p] += factor.im() * value.parts[p];
          settle(cosines[f].parts[p]), settle(sines[f].parts[p]);
        }
      }
    };
    unsigned row = 0;
#pragma unroll 1
    for (; row + BATCH <= rows; row += BATCH) {
      scalar batch[BATCH];
#pragma unroll
      for (unsigned i = 0; i < BATCH; i++) batch[i] = values[(row + i) * (ROW * SITE)];
#pragma unroll
      for (unsigned i = 0; i < BATCH; i++) add(row + i, batch[i]);
    }
#pragma unroll 1
    for (; row < rows; row++) add(row, values[row * (ROW * SITE)]);

    unsigned slot = 0;
#pragma unroll
    for (unsigned f = 0; f < FREQUENCIES; f++) {
      const scalar turned = scalar::of(-sines[f].im(), sines[f].re());
      if (SIGNS >> 2 * f & 1) lines[slot++ * SLOT_PITCH + own] = cosines[f] + turned;
      if (SIGNS >> 2 * f & 2) lines[slot++ * SLOT_PITCH + own] = cosines[f] - turned;
    }
  }
  __syncthreads();

#pragma unroll 1
  for (unsigned own = threadIdx.x; own < classes * GROUP; own += THREADS) {
    const unsigned kind = own / GROUP, entry = own % GROUP;
    if (entry >= entries) continue;
    const scalar *line = lines + slots[kind] * SLOT_PITCH + entry, *factors = across + first_site * classes + kind;
    scalar sum = {};
#pragma unroll 8
    for (unsigned site = 0; site < sites; site++) sum.add_product(factors[size_type(site) * classes], line[site * GROUP]);
    sums[(part * classes + kind) * SITE + first_entry + entry] = sum;
  }
}
