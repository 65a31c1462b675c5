// Pointwise functions that the C tests call on the CPU, and that sumfact compiles for a GPU.
#include <ceed.h>

typedef struct {
  CeedScalar conductivity, calls;
  // Its numbers differ between versions of libCEED, and a GPU must have the host's.
  CeedContextFieldType type;
} Material;

// In 2D with two components: couples the values with the gradient.
CEED_QFUNCTION(Coupled)(void *context, const CeedInt Q, const CeedScalar *const *in, CeedScalar *const *out) {
  const CeedScalar *u = in[0], *du = in[1], *data = in[2], *weight = in[3], k = ((const Material *)context)->conductivity;
  for (CeedInt i = 0; i < Q; i++) {
    for (CeedInt c = 0; c < 2; c++) {
      out[0][c * Q + i] = weight[i] * (u[(1 - c) * Q + i] + data[i] * du[c * Q + i]);
      for (CeedInt d = 0; d < 2; d++) out[1][(2 * d + c) * Q + i] = k * du[(2 * d + c) * Q + i] + data[d * Q + i] * du[(2 - 2 * d + c) * Q + i];
    }
  }
  return 0;
}

// The same, with a product in a passive output.
CEED_QFUNCTION(Storing)(void *context, const CeedInt Q, const CeedScalar *const *in, CeedScalar *const *out) {
  for (CeedInt i = 0; i < Q; i++) out[2][i] = in[2][Q + i] * in[0][i];
  return Coupled(context, Q, in, out);
}

// Leaves a mark in its context, and fails on a negative conductivity.
CEED_QFUNCTION(Marking)(void *context, const CeedInt Q, const CeedScalar *const *in, CeedScalar *const *out) {
  Material *material = (Material *)context;
  material->calls = material->type == CEED_CONTEXT_FIELD_DOUBLE;
  for (CeedInt i = 0; i < Q; i++) out[0][i] = material->conductivity * in[0][i];
  return material->conductivity < 0 ? 7 : 0;
}
