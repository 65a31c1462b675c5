// Real and complex entries. The emitter has defined IS_COMPLEX, and ALIGNMENT, which every entry's address has.

template <class T, bool COMPLEX, unsigned ALIGNED = sizeof(T)>
struct alignas(ALIGNED) Number {
  T parts[COMPLEX ? 2 : 1];

  SF_INLINE static Number of(T re, T im) {
    if constexpr (COMPLEX) return {{re, im}};
    else return {{re}};
  }
  SF_INLINE T re() const { return parts[0]; }
  SF_INLINE T im() const { return COMPLEX ? parts[COMPLEX] : 0; }
  SF_INLINE bool is_zero() const { return re() == 0 && im() == 0; }
  SF_INLINE Number conjugated(bool wanted) const { return of(re(), wanted ? -im() : im()); }
  SF_INLINE Number operator+(Number b) const { return of(re() + b.re(), im() + b.im()); }
  SF_INLINE Number operator-(Number b) const { return of(re() - b.re(), im() - b.im()); }
  SF_INLINE Number operator*(Number b) const {
    return COMPLEX ? of(re() * b.re() - im() * b.im(), re() * b.im() + im() * b.re()) : of(re() * b.re(), 0);
  }
  SF_INLINE void add_product(Number a, Number b) {
    parts[0] += a.re() * b.re();
    if constexpr (COMPLEX) parts[0] -= a.im() * b.im(), parts[1] += a.re() * b.im(), parts[1] += a.im() * b.re();
  }
};

typedef Number<real, IS_COMPLEX, ALIGNMENT> scalar;

SF_INLINE size_type least(size_type a, size_type b) { return a < b ? a : b; }

// `Complex64`.
struct Coefficient {
  double re, im;

  SF_INLINE scalar value() const { return scalar::of(re, im); }
};

// A real beta keeps the value's two parts apart, so that a NaN in one stays there.
SF_INLINE scalar times(scalar beta, scalar value) {
  const scalar crossed = beta.im() == 0 ? scalar{} : value;
  return IS_COMPLEX ? scalar::of(beta.re() * value.re() - beta.im() * crossed.im(), beta.re() * value.im() + beta.im() * crossed.re()) : beta * value;
}

// A zero beta leaves the old value unread.
SF_INLINE scalar scaled_old(scalar beta, const scalar *old) { return beta.is_zero() ? beta : times(beta, *old); }

SF_INLINE void start_entry_copy(scalar *shared, const scalar *global) {
  if constexpr (ALIGNMENT == sizeof(scalar)) start_copy(shared, global);
  else start_copy(shared->parts, global->parts), start_copy(shared->parts + 1, global->parts + 1);
}

// The pair p >= q with the number p (p + 1) / 2 + q.
struct Pair {
  size_type p, q;

  SF_INLINE static size_type below(size_type p) { return p * (p + 1) / 2; }
  SF_INLINE Pair(size_type number) : p((sqrt(8.0 * number + 1) - 1) / 2) {
    p += below(p + 1) <= number, p -= below(p) > number, q = number - below(p);
  }
};
