// The plugin's bases against libCEED's reference backend: ceed_bases LIBRARY RESOURCE
#include "ceed_problem.h"

// Where our resource keeps the value that a CPU backend keeps at `index`.
static CeedSize ours(CeedSize index, CeedSize elements, CeedSize size) {
  const CeedSize within = index % (elements * size);
  return memory == CEED_MEM_HOST ? index : index - within + within % elements * size + within / elements;
}

// The first basis is the reference. Our vectors belong to `owner`, which need not be our resource.
static void compare_basis(CeedBasis bases[2], Ceed owner, CeedEvalMode mode, CeedTransposeMode transposed) {
  enum { COUNT = 13 };
  CeedInt sizes[2], components, fields;
  OK(CeedBasisGetNumNodes(*bases, &sizes[0])), OK(CeedBasisGetNumQuadraturePoints(*bases, &sizes[1]));
  OK(CeedBasisGetNumComponents(*bases, &components)), OK(CeedBasisGetNumQuadratureComponents(*bases, mode, &fields));
  const CeedSize blocks[] = {components, mode == CEED_EVAL_WEIGHT ? 1 : components * fields};
  const CeedSize in_length = COUNT * blocks[transposed] * sizes[transposed], out_length = COUNT * blocks[!transposed] * sizes[!transposed];
  CeedVector in[] = {random_vector(reference, in_length), random_vector(owner, in_length)}, out[2];
  CeedScalar *array;
  OK(CeedVectorGetArray(in[1], CEED_MEM_HOST, &array));
  for (CeedSize i = 0; i < in_length; i++) array[ours(i, COUNT, sizes[transposed])] = entry(in[0], i);
  OK(CeedVectorRestoreArray(in[1], &array));

  for (int side = 0; side < 2; side++) {
    out[side] = poisoned(side ? owner : reference, out_length);
    OK(CeedBasisApply(bases[side], COUNT, transposed, mode, mode == CEED_EVAL_WEIGHT ? CEED_VECTOR_NONE : in[side], out[side]));
  }
  for (CeedSize i = 0; i < out_length; i++) CHECK(fabs(entry(out[1], ours(i, COUNT, sizes[!transposed])) - entry(out[0], i)) < TOLERANCE);
  for (int side = 0; side < 2; side++) OK(CeedVectorDestroy(&in[side])), OK(CeedVectorDestroy(&out[side]));
}

static void compare_modes(CeedBasis bases[2], Ceed owner, CeedEvalMode derivative) {
  compare_basis(bases, owner, CEED_EVAL_WEIGHT, CEED_NOTRANSPOSE);
  for (int task = 0; task < 4; task++) compare_basis(bases, owner, task / 2 ? derivative : CEED_EVAL_INTERP, task % 2);
  OK(CeedBasisDestroy(&bases[0])), OK(CeedBasisDestroy(&bases[1]));
}

// One element's points, in a basis of two dimensions and one component.
static CeedVector at_points(Ceed owner, CeedEvalMode mode, CeedTransposeMode transposed) {
  enum { COUNT = 7 };
  CeedBasis basis;
  OK(CeedBasisCreateTensorH1Lagrange(owner, 2, 1, P, Q, CEED_GAUSS, &basis));
  srand(2);
  const CeedSize lengths[] = {P * P, mode == CEED_EVAL_GRAD ? 2 * COUNT : COUNT};
  CeedVector x = random_vector(owner, 2 * COUNT), in = random_vector(owner, lengths[transposed]), out = poisoned(owner, lengths[!transposed]);
  void *apply = in_libceed("CeedBasisApplyAtPoints");
  if (is_1_0()) OK(AS(apply, CeedBasis, CeedInt, CeedInt *, int, int, CeedVector, CeedVector, CeedVector)(basis, 1, &(CeedInt){COUNT}, transposed, mode, x, in, out));
  else OK(AS(apply, CeedBasis, CeedInt, int, int, CeedVector, CeedVector, CeedVector)(basis, COUNT, transposed, mode, x, in, out));
  OK(CeedVectorDestroy(&x)), OK(CeedVectorDestroy(&in)), OK(CeedBasisDestroy(&basis));
  return out;
}

// Moves each element's points out and back, some elements having none.
static CeedVector through_points(Ceed owner) {
  const CeedInt offsets[] = {5, 5, 8, 8, 9, 3, 0, 2, 1};
  CeedElemRestriction points;
  OK(CeedElemRestrictionCreateAtPoints(owner, 4, 4, 2, 8, CEED_MEM_HOST, CEED_COPY_VALUES, offsets, &points));
  srand(3);
  CeedVector in = random_vector(owner, 8), element = poisoned(owner, 6), out = poisoned(owner, 8);
  OK(CeedVectorSetValue(out, 0));
  for (CeedInt e = 0; e < 4; e++) {
    OK(CeedElemRestrictionApplyAtPointsInElement(points, e, CEED_NOTRANSPOSE, in, element, NOW)), OK(CeedVectorScale(element, e + 1));
    OK(CeedElemRestrictionApplyAtPointsInElement(points, e, CEED_TRANSPOSE, element, out, NOW));
  }
  OK(CeedVectorDestroy(&in)), OK(CeedVectorDestroy(&element)), OK(CeedElemRestrictionDestroy(&points));
  return out;
}

static void an_unset_rule_fails_only_where_it_is_read(bool has_weights) {
  const CeedScalar matrix[] = {1, 2, 3, 4}, set[] = {-0.5, 0.5}, unset[] = {0.5, NAN};
  CeedBasis basis;
  CeedVector input = random_vector(ceed, 2), output = poisoned(ceed, 2);
  OK(CeedBasisCreateTensorH1(ceed, 1, 1, 2, 2, matrix, matrix, has_weights ? unset : set, has_weights ? set : unset, &basis));
  OK(CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_INTERP, input, output));
  CHECK(fabs(entry(output, 1) - 3 * entry(input, 0) - 4 * entry(input, 1)) < TOLERANCE);
  const int status = CeedBasisApply(basis, 1, CEED_NOTRANSPOSE, CEED_EVAL_WEIGHT, CEED_VECTOR_NONE, output);
  if (has_weights) CHECK(status == 0 && entry(output, 0) == set[0]);
  else fails_with(status, "weights that are not finite");
  OK(CeedVectorDestroy(&input)), OK(CeedVectorDestroy(&output)), OK(CeedBasisDestroy(&basis));
}

int main(int argc, char **argv) {
  register_and_open(argc, argv);
  for (CeedInt dim = 1; dim <= 3; dim++) {
    CeedBasis bases[2];
    for (int side = 0; side < 2; side++) OK(CeedBasisCreateTensorH1Lagrange(side ? ceed : reference, dim, 2, 4, dim == 1 ? 2 : 5, CEED_GAUSS, &bases[side]));
    compare_modes(bases, dim == 2 ? reference : ceed, CEED_EVAL_GRAD);
  }
  const struct { Kind kind; CeedEvalMode derivative; } families[] = {{DENSE, CEED_EVAL_GRAD}, {HDIV, CEED_EVAL_DIV}, {HCURL, CEED_EVAL_CURL}};
  for (int i = 0; i < 3; i++) {
    compare_modes((CeedBasis[]){basis_of(reference, families[i].kind, P), basis_of(ceed, families[i].kind, P)}, ceed, families[i].derivative);
  }
  for (int task = 0; task < 5; task++) {
    CeedVector both[2];
    for (int side = 0; side < 2; side++) {
      const Ceed owner = side ? reference : ceed;
      both[side] = task == 4 ? through_points(owner) : at_points(owner, task / 2 ? CEED_EVAL_GRAD : CEED_EVAL_INTERP, task % 2);
    }
    compare(both[0], both[1]);
    OK(CeedVectorDestroy(&both[0])), OK(CeedVectorDestroy(&both[1]));
  }
  an_unset_rule_fails_only_where_it_is_read(false), an_unset_rule_fails_only_where_it_is_read(true);
  return CeedDestroy(&ceed) || CeedDestroy(&reference);
}
