// What the kernels of matrix products share, and those that only move or add up entries.

// `Steps` and `Job` in gpu/blas/job.rs.
struct Steps { size_type row, column, product, is_conjugated; };
struct Job {
  size_type m, n, k, count;
  Steps a, b, c;
  Coefficient alpha, beta, turn;
  size_type triangle, is_hermitian, adds_mirror, splits, depth, lanes;
};
enum Part { WHOLE, LOWER, UPPER };

// One of the three matrices of every product.
struct Matrices {
  scalar *start;
  const size_type *offsets;
  Steps steps;

  SF_INLINE scalar *of(size_type product) const {
    return offsets ? reinterpret_cast<scalar *>(reinterpret_cast<size_type>(start) + offsets[product]) : start + product * steps.product;
  }
};

// One product's C.
struct Output {
  const Job &job;
  scalar *start, alpha, beta;

  SF_INLINE bool has(size_type i, size_type j) const {
    return i < job.m && j < job.n && (job.triangle == WHOLE || (job.triangle == LOWER ? i >= j : i <= j));
  }
  SF_INLINE scalar *at(size_type i, size_type j) const { return start + i * job.c.row + j * job.c.column; }
  SF_INLINE scalar old(size_type i, size_type j) const { return scaled_old(beta, at(i, j)); }
  SF_INLINE scalar scaled(scalar sum) const { return alpha.is_zero() ? alpha : alpha * sum; }
  SF_INLINE void store(size_type i, size_type j, scalar value) const {
    *at(i, j) = job.is_hermitian && i == j ? scalar::of(value.re(), 0) : value;
  }
};

struct Batch {
  const Job &job;
  Matrices a, b, c;
  const scalar *alphas, *betas;
  // Null, or where the sums go in place of C, as [product][split][column][row].
  scalar *partials;

  SF_INLINE Output output(size_type product) const {
    return {job, c.of(product), alphas ? alphas[product] : job.alpha.value(), betas ? betas[product] : job.beta.value()};
  }
  SF_INLINE scalar &partial(size_type product, size_type split, size_type i, size_type j) const {
    return partials[((product * job.splits + split) * job.n + j) * job.m + i];
  }
  // The kernels sum a conj(b) as conj(a) b, and conjugate the sum.
  SF_INLINE bool flips_a() const { return job.a.is_conjugated != job.b.is_conjugated; }
};

// A block as items, each summed by a power of two of lanes. The neighbouring threads have either.
struct Lanes {
  unsigned count, items, lane, item, step;

  SF_INLINE Lanes(unsigned count, bool are_neighbours)
      : count(count), items(THREADS / count), lane(are_neighbours ? threadIdx.x % count : threadIdx.x / items),
        item(are_neighbours ? threadIdx.x / count : threadIdx.x % items), step(are_neighbours ? 1 : items) {}

  // The first lane gets the item's total. The order of the sums is fixed.
  SF_INLINE scalar join(scalar sum) const {
    scalar *sums = reinterpret_cast<scalar *>(shared_memory);
    for (unsigned half = count / 2; half > 0; half /= 2) {
      if (lane >= half && lane < 2 * half) sums[threadIdx.x] = sum;
      __syncthreads();
      if (lane < half) sum = sum + sums[threadIdx.x + half * step];
    }
    return sum;
  }
};

// Products with one column. An item is a row of one product.
SF_INLINE void columns(size_type block, const Batch &batch) {
  constexpr unsigned UNROLL = sizeof(scalar) == 16 ? 4 : 8;
  const Job &job = batch.job;
  const Lanes lanes(job.lanes, job.a.column < job.a.row || job.m == 1);
  const size_type groups = (job.count * job.m + lanes.items - 1) / lanes.items, split = block / groups;
  const size_type item = block % groups * lanes.items + lanes.item, product = job.count == 1 ? item >= job.m : item / job.m, i = item - product * job.m;
  const size_type end = least(job.k, (split + 1) * job.depth);
  scalar sum = scalar::of(0, 0);
  if (product < job.count) {
    const scalar *row = batch.a.of(product) + i * job.a.row, *column = batch.b.of(product);
    for (size_type first = split * job.depth + lanes.lane; first < end; first += UNROLL * lanes.count) {
      scalar a[UNROLL], b[UNROLL];
#pragma unroll
      for (unsigned round = 0; round < UNROLL; round++) {
        const size_type l = first + round * lanes.count;
        a[round] = l < end ? row[l * job.a.column] : scalar::of(0, 0);
        b[round] = l < end ? column[l * job.b.row] : scalar::of(0, 0);
      }
#pragma unroll
      for (unsigned round = 0; round < UNROLL; round++) sum.add_product(a[round].conjugated(batch.flips_a()), b[round]);
    }
  }
  sum = lanes.join(sum).conjugated(job.b.is_conjugated);
  if (product >= job.count || lanes.lane > 0) return;
  if (batch.partials) batch.partial(product, split, i, 0) = sum;
  else {
    const Output output = batch.output(product);
    output.store(i, 0, output.scaled(sum) + output.old(i, 0));
  }
}

// Updates C from partial sums, of which there may be none. An item is an entry.
SF_INLINE void finish(size_type block, const Batch &batch) {
  const Job &job = batch.job;
  const Lanes lanes(job.lanes, false);
  const size_type item = block * lanes.items + lanes.item, column = item / job.m, product = job.count == 1 ? column >= job.n : column / job.n;
  const size_type i = item - column * job.m, j = column - product * job.n;
  const Output output = batch.output(least(product, job.count - 1));
  const bool is_active = product < job.count && output.has(i, j);
  scalar sum = scalar::of(0, 0), mirror = sum;
#pragma unroll 4
  for (size_type split = lanes.lane; is_active && split < job.splits; split += lanes.count) {
    sum = sum + batch.partial(product, split, i, j);
    if (job.adds_mirror) mirror = mirror + batch.partial(product, split, j, i);
  }
  sum = lanes.join(job.adds_mirror ? output.scaled(sum) + output.scaled(mirror).conjugated(job.is_hermitian) : output.scaled(sum));
  if (is_active && lanes.lane == 0) output.store(i, j, sum + output.old(i, j));
}

// Lists the addresses of A, then B, then C, as the vendor's library takes them.
SF_INLINE void addresses(size_type block, const Batch &batch) {
  const size_type product = block * THREADS + threadIdx.x, count = batch.job.count;
  if (product >= count) return;
  scalar **list = reinterpret_cast<scalar **>(batch.partials) + product;
  list[0] = batch.a.of(product), list[count] = batch.b.of(product), list[2 * count] = batch.c.of(product);
}
