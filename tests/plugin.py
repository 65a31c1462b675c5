"""The plugin from libCEED's Python package, against a matrix assembled by NumPy: plugin.py LIBRARY RESOURCE"""

import ctypes
import sys

import libceed
import numpy as np
from numpy.typing import NDArray

ELEMENTS, SIZE, POINTS, NODES = 37, 6, 4, 50


def assert_holds(vector: libceed.Vector, expected: NDArray[np.float64]) -> None:
    with vector.array_read() as values:
        np.testing.assert_allclose(values, expected, rtol=1e-12)


def main(library: str, resource: str) -> None:
    assert ctypes.CDLL(library).sumfact_ceed_register() == 0
    ceed = libceed.Ceed(resource)
    assert ceed.get_resource() == resource

    random = np.random.default_rng(1)
    interp, density, source = random.random((POINTS, SIZE)), random.random((ELEMENTS, POINTS)), random.random(NODES)
    offsets = np.array([random.permutation(NODES)[:SIZE] for _ in range(ELEMENTS)], dtype=np.int32)
    matrix = np.zeros((NODES, NODES))
    for own, weights in zip(offsets, density, strict=True):
        matrix[np.ix_(own, own)] += interp.T @ np.diag(weights) @ interp

    unused = np.zeros(2 * POINTS * SIZE)
    basis = ceed.BasisH1(libceed.TRIANGLE, 1, SIZE, POINTS, interp, unused, unused, unused)
    nodes = ceed.ElemRestriction(ELEMENTS, SIZE, 1, 1, NODES, offsets)
    points = ceed.StridedElemRestriction(ELEMENTS, POINTS, 1, density.size, np.array([1, POINTS, POINTS], np.int32))
    data, x, y = ceed.Vector(density.size), ceed.Vector(NODES), ceed.Vector(NODES)
    data.set_array(density)
    x.set_array(source)
    mass = ceed.Operator(ceed.QFunctionByName("MassApply"))
    mass.set_field("u", nodes, basis, libceed.VECTOR_ACTIVE)
    mass.set_field("qdata", points, libceed.BASIS_NONE, data)
    mass.set_field("v", nodes, basis, libceed.VECTOR_ACTIVE)

    y.set_value(np.nan)
    mass.apply(x, y)
    assert_holds(y, matrix @ source)
    mass.linear_assemble_diagonal(y)
    assert_holds(y, matrix.diagonal())


if __name__ == "__main__":
    main(*sys.argv[1:])
