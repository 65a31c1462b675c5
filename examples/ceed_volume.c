// An ordinary libCEED program, which knows nothing of sumfact: the area of a quarter annulus, from a mass operator.
//
//   cc examples/ceed_volume.c -o ceed_volume $(pkg-config --cflags --libs ceed) -lm
//   LD_PRELOAD=target/release/libsumfact.so ./ceed_volume /gpu/cuda/sumfact
#include <ceed.h>
#include <math.h>
#include <stdio.h>

enum { SIDE = 4, P = 7, Q = 8, NODES_1D = SIDE * (P - 1) + 1, NODES = NODES_1D * NODES_1D, ELEMENTS = SIDE * SIDE };

static CeedOperator gallery_operator(Ceed ceed, const char *name) {
  CeedQFunction function;
  CeedOperator op;
  CeedQFunctionCreateInteriorByName(ceed, name, &function);
  CeedOperatorCreate(ceed, function, CEED_QFUNCTION_NONE, CEED_QFUNCTION_NONE, &op);
  CeedQFunctionDestroy(&function);
  return op;
}

int main(int argc, char **argv) {
  const double pi = acos(-1);
  static CeedScalar coordinates[2][NODES];
  static CeedInt offsets[ELEMENTS][P * P];
  CeedScalar nodes[P];
  CeedLobattoQuadrature(P, nodes, NULL);
  for (int e = 0; e < ELEMENTS; e++) {
    for (int n = 0; n < P * P; n++) {
      const int node = offsets[e][n] = (e / SIDE * (P - 1) + n / P) * NODES_1D + e % SIDE * (P - 1) + n % P;
      const double radius = 1 + (e % SIDE + (1 + nodes[n % P]) / 2) / SIDE;
      const double angle = pi / 2 * (e / SIDE + (1 + nodes[n / P]) / 2) / SIDE;
      coordinates[0][node] = radius * cos(angle), coordinates[1][node] = radius * sin(angle);
    }
  }

  Ceed ceed;
  CeedBasis x_basis, u_basis;
  CeedElemRestriction x_nodes, u_nodes, points;
  CeedVector x, geometry, ones, row_sums;
  CeedInit(argc > 1 ? argv[1] : "/cpu/self", &ceed);
  CeedBasisCreateTensorH1Lagrange(ceed, 2, 2, P, Q, CEED_GAUSS, &x_basis);
  CeedBasisCreateTensorH1Lagrange(ceed, 2, 1, P, Q, CEED_GAUSS, &u_basis);
  CeedElemRestrictionCreate(ceed, ELEMENTS, P * P, 2, NODES, 2 * NODES, CEED_MEM_HOST, CEED_COPY_VALUES, *offsets, &x_nodes);
  CeedElemRestrictionCreate(ceed, ELEMENTS, P * P, 1, 1, NODES, CEED_MEM_HOST, CEED_COPY_VALUES, *offsets, &u_nodes);
  CeedElemRestrictionCreateStrided(ceed, ELEMENTS, Q * Q, 1, ELEMENTS * Q * Q, CEED_STRIDES_BACKEND, &points);
  CeedVectorCreate(ceed, 2 * NODES, &x);
  CeedVectorCreate(ceed, ELEMENTS * Q * Q, &geometry);
  CeedVectorCreate(ceed, NODES, &ones);
  CeedVectorCreate(ceed, NODES, &row_sums);
  CeedVectorSetArray(x, CEED_MEM_HOST, CEED_USE_POINTER, *coordinates);
  CeedVectorSetValue(ones, 1);

  CeedOperator setup = gallery_operator(ceed, "Mass2DBuild"), mass = gallery_operator(ceed, "MassApply");
  CeedOperatorSetField(setup, "dx", x_nodes, x_basis, CEED_VECTOR_ACTIVE);
  CeedOperatorSetField(setup, "weights", CEED_ELEMRESTRICTION_NONE, x_basis, CEED_VECTOR_NONE);
  CeedOperatorSetField(setup, "qdata", points, CEED_BASIS_NONE, CEED_VECTOR_ACTIVE);
  CeedOperatorSetField(mass, "u", u_nodes, u_basis, CEED_VECTOR_ACTIVE);
  CeedOperatorSetField(mass, "qdata", points, CEED_BASIS_NONE, geometry);
  CeedOperatorSetField(mass, "v", u_nodes, u_basis, CEED_VECTOR_ACTIVE);
  CeedOperatorApply(setup, x, geometry, CEED_REQUEST_IMMEDIATE);
  CeedOperatorApply(mass, ones, row_sums, CEED_REQUEST_IMMEDIATE);

  CeedScalar area;
  const char *resource;
  CeedVectorNorm(row_sums, CEED_NORM_1, &area);
  CeedGetResource(ceed, &resource);
  const double error = fabs(area - 3 * pi / 4);
  printf("%s: area %.12f, error %.1e\n", resource, area, error);

  CeedOperatorDestroy(&setup), CeedOperatorDestroy(&mass), CeedBasisDestroy(&x_basis), CeedBasisDestroy(&u_basis);
  CeedElemRestrictionDestroy(&x_nodes), CeedElemRestrictionDestroy(&u_nodes), CeedElemRestrictionDestroy(&points);
  CeedVectorDestroy(&x), CeedVectorDestroy(&geometry), CeedVectorDestroy(&ones), CeedVectorDestroy(&row_sums);
  CeedDestroy(&ceed);
  return !(error < 1e4 * CEED_EPSILON);
}
