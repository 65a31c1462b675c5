// Fourier transforms through the C ABI.
#include "abi_check.h"

int main(int argc, char **argv) {
  CHECK(argc == 3 && (library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL)));
  OK(SUMFACT(context_create)(argv[2], &context));
  const size_t four = 4, none = 0;
  const sumfact_fft_layout alternate = {{2}, 0}, heaped = {{0}, 0};
  const sumfact_fft_kind to_complex = SUMFACT_FFT_KIND_REAL_TO_COMPLEX;
  sumfact_fft *plan;
  FAILS(SUMFACT(fft_create)(context, F64, to_complex, 1, &none, 1, NULL, NULL, 1, 0, &plan), INVALID_ARGUMENT, "axis 0 is 0");
  FAILS(SUMFACT(fft_create)(context, F64, to_complex, 4, &four, 1, NULL, NULL, 1, 0, &plan), INVALID_ARGUMENT, "rank is 4");
  FAILS(SUMFACT(fft_create)(context, F64, (sumfact_fft_kind)6, 1, &four, 1, NULL, NULL, 1, 0, &plan), UNKNOWN_FLAG, "kind is 6");
  FAILS(SUMFACT(fft_create)(context, F64, to_complex, 1, &four, 1, NULL, &heaped, 1, 0, &plan), OVERLAP, "stride along axis 0");

  sumfact_vector *signal = vector_of(7, (double[]){2, 9, 3, 9, -1, 9, 4}), *values = vector_of(4, (double[]){0, 1, 0, 0}), *spectrum, *workspace;
  OK(SUMFACT(vector_create)(context, SUMFACT_SCALAR_C64, 3, &spectrum));
  OK(SUMFACT(fft_create)(context, F64, to_complex, 1, &four, 1, &alternate, NULL, 1, 0, &plan));
  FAILS(SUMFACT(fft_apply)(plan, values, NULL, spectrum, NULL), LENGTH, "the input has 4 entries");
  OK(SUMFACT(fft_apply)(plan, signal, NULL, spectrum, NULL)), OK(SUMFACT(fft_destroy)(plan));

  // Convolving with an impulse at 1 rotates the signal.
  size_t length;
  const char *description;
  OK(SUMFACT(fft_create)(context, F64, SUMFACT_FFT_KIND_REAL_CONVOLUTION, 1, &four, 1, NULL, NULL, 0.25, SUMFACT_IN_PLACE, &plan));
  OK(SUMFACT(fft_workspace)(plan, &length)), OK(SUMFACT(fft_description)(plan, &description));
  CHECK(description[0] == '4');
  OK(SUMFACT(vector_create)(context, SUMFACT_SCALAR_C64, length, &workspace));
  OK(SUMFACT(fft_apply)(plan, values, spectrum, values, workspace));
  CHECK(entry(values, 0) == 4 && entry(values, 1) == 2 && entry(values, 2) == 3 && entry(values, 3) == -1);
  OK(SUMFACT(fft_destroy)(plan)), OK(SUMFACT(vector_destroy)(workspace)), OK(SUMFACT(vector_destroy)(spectrum));
  OK(SUMFACT(vector_destroy)(signal)), OK(SUMFACT(vector_destroy)(values)), OK(SUMFACT(context_destroy)(context));
  return dlclose(library);
}
