// From a projection's partial sums to its result. A unit is up to UNIT momenta of one class. TEAM threads share its sums
// for one column, and add up in a fixed order. `numbers` has the class, the first momentum and the count of each unit, and
// then each momentum's place in the result.

SF_INLINE void finish(size_type block, const scalar *sums, const scalar *of_parts, const scalar *of_lanes, const unsigned *numbers, size_type units,
                      size_type classes, size_type parts, scalar *result) {
  constexpr unsigned OUTPUTS = THREADS / TEAM;
  const size_type output = block * OUTPUTS + threadIdx.x % OUTPUTS, column = output % COLUMNS, time = output / COLUMNS / units;
  const unsigned *unit = numbers + 3 * (output / COLUMNS % units), count = unit[2];
  const auto momentum = [&, first = unit[1]](unsigned own) { return first + least(own, count - 1); };
  scalar *shares = reinterpret_cast<scalar *>(shared_memory), totals[UNIT] = {};
  for (size_type lane = 0; lane < LANES && time < TIMES; lane++) {
    const scalar *first = sums + ((time * parts * classes + unit[0]) * COLUMNS + column) * LANES + lane;
    scalar sum[UNIT] = {};
#pragma unroll 4
    for (size_type part = threadIdx.x / OUTPUTS; part < parts; part += TEAM) {
      const scalar value = first[part * classes * (COLUMNS * LANES)];
#pragma unroll
      for (unsigned own = 0; own < UNIT; own++) {
        if constexpr (HAS_FACTORS) sum[own].add_product(of_parts[momentum(own) * parts + part], value);
        else sum[own] = sum[own] + value;
      }
    }
#pragma unroll
    for (unsigned own = 0; own < UNIT; own++) {
      if constexpr (HAS_FACTORS) totals[own].add_product(of_lanes[momentum(own) * LANES + lane], sum[own]);
      else totals[own] = sum[own];
    }
  }
  if constexpr (TEAM > 1) {
#pragma unroll
    for (unsigned own = 0; own < UNIT; own++) shares[own * THREADS + threadIdx.x] = totals[own];
    __syncthreads();
  }
#pragma unroll
  for (unsigned own = 0; own < UNIT; own++) {
    if (threadIdx.x >= OUTPUTS || time >= TIMES || own >= count) continue;
    for (unsigned member = 1; member < TEAM; member++) totals[own] = totals[own] + shares[own * THREADS + member * OUTPUTS + threadIdx.x];
    const size_type place = (numbers[3 * units + momentum(own)] * TIME_LANES + column % TIME_LANES) * TIMES + time;
    result[place * (COLUMNS / TIME_LANES) + column / TIME_LANES] = totals[own];
  }
}
