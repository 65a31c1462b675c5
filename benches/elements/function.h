// Stored point data on each of COMPONENTS: one factor, or with SIZE 3 a symmetric matrix in Voigt's order.
// IS_HEAVY scales the result by a costly function of the input's norm.
CEED_QFUNCTION(Stored)(void *context, const CeedInt Q, const CeedScalar *const *in, CeedScalar *const *out) {
  const CeedScalar *u = in[0], *data = in[1], one = 1;
  CeedScalar *v = out[0];
  CeedPragmaSIMD for (CeedInt i = 0; i < Q; i++) {
    CeedScalar scale = one, t = one;
    if (IS_HEAVY) {
      for (int k = 0; k < SIZE * COMPONENTS; k++) t += u[k * Q + i] * u[k * Q + i];
      scale = pow(t, -one / 5) + log(t) * exp(-one / t) / sqrt(t) + tanh(one / t);
    }
#if SIZE == 1
    const CeedScalar factor = scale * data[i];
#pragma GCC unroll 16
    for (int c = 0; c < COMPONENTS; c++) v[c * Q + i] = factor * u[c * Q + i];
#else
    const CeedScalar xx = data[i], yy = data[Q + i], zz = data[2 * Q + i];
    const CeedScalar yz = data[3 * Q + i], xz = data[4 * Q + i], xy = data[5 * Q + i];
#pragma GCC unroll 16
    for (int c = 0; c < COMPONENTS; c++) {
      const CeedInt at = c * Q + i, step = COMPONENTS * Q;
      const CeedScalar x = scale * u[at], y = scale * u[at + step], z = scale * u[at + 2 * step];
      v[at] = xx * x + xy * y + xz * z;
      v[at + step] = xy * x + yy * y + yz * z;
      v[at + 2 * step] = xz * x + yz * y + zz * z;
    }
#endif
  }
  return 0;
}
