//! Tensors with known values, and contractions as sums over every index.

use std::collections::BTreeMap;

use sumfact::{
    Complex32, Complex64, Context, Contraction, ContractionOptions, Memory, Scalar, ScalarType, Tensor, Tiling,
};

use crate::data::{assert_sums, random_entries};
use crate::matrices::{NAN, coefficients};

/// Every tuple below the extents, with the last fastest.
pub fn tuples(extents: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    (0..extents.iter().product()).map(move |mut number: usize| {
        let mut tuple = vec![0; extents.len()];
        for (digit, extent) in tuple.iter_mut().zip(&extents).rev() {
            (*digit, number) = (number % extent, number / extent);
        }
        tuple
    })
}

/// The places of a tile's entries among all of a tensor's.
pub fn places(tilings: &[Tiling], tile: &[usize]) -> Vec<usize> {
    let ranges: Vec<_> = tilings.iter().zip(tile).map(|(tiling, &number)| tiling.range(number)).collect();
    let place = |tuple: Vec<usize>| {
        (0..tile.len()).fold(0, |place, index| place * tilings[index].extent() + ranges[index].start + tuple[index])
    };
    tuples(ranges.iter().map(|range| range.len()).collect()).map(place).collect()
}

/// The tiles that this rank has.
fn own_tiles(tensor: &Tensor) -> impl Iterator<Item = Vec<usize>> {
    let (all, own) = (tuples(tensor.tilings().iter().map(Tiling::tiles).collect()), tensor.own_tiles());
    all.filter(move |tile| tile.iter().zip(&own).all(|(number, own)| own.contains(number)))
}

pub fn write_tiles(tensor: &Tensor, values: &[Complex64]) {
    fn as_type<T: Scalar>(tensor: &Tensor, values: &[Complex64]) {
        for tile in own_tiles(tensor) {
            let own: Vec<T> =
                places(tensor.tilings(), &tile).into_iter().map(|place| T::narrow(values[place])).collect();
            tensor.write_tile(&tile, &own).unwrap();
        }
    }
    [as_type::<f32>, as_type::<f64>, as_type::<Complex32>, as_type::<Complex64>][tensor.vector().scalar() as usize](
        tensor, values,
    )
}

#[derive(Clone, Debug)]
pub struct Case {
    pub scalar: ScalarType,
    pub expression: String,
    pub tilings: BTreeMap<char, Tiling>,
    pub on_host: [bool; 3],
    pub options: ContractionOptions,
}

impl Case {
    /// Each set of letters has one tiling.
    pub fn new(scalar: ScalarType, expression: &str, tilings: &[(&str, &[usize])]) -> Self {
        let tilings =
            tilings.iter().flat_map(|(letters, own)| letters.chars().map(|letter| (letter, Tiling::new(own).unwrap())));
        Self {
            scalar,
            expression: expression.to_owned(),
            tilings: tilings.collect(),
            on_host: [false; 3],
            options: ContractionOptions::default(),
        }
    }

    fn words(&self) -> [&str; 3] {
        self.expression
            .split([',', '-'])
            .map(|word| word.trim_start_matches('>'))
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    }

    pub fn tilings_of(&self, tensor: usize) -> Vec<&Tiling> {
        self.words()[tensor].chars().map(|letter| &self.tilings[&letter]).collect()
    }

    pub fn tensors(&self, context: &Context) -> [Tensor; 3] {
        [0, 1, 2].map(|index| {
            context
                .tensor_in(
                    if self.on_host[index] { Memory::Host } else { context.memory() },
                    self.scalar,
                    &self.tilings_of(index),
                )
                .unwrap()
        })
    }

    /// Calls the visitor with the places in A, B and C of every value of the letters, and of that with pairs swapped.
    fn visit(&self, mut visitor: impl FnMut([usize; 3], [usize; 3])) {
        let (words, letters) = (
            self.words(),
            self.tilings.keys().copied().filter(|&letter| self.expression.contains(letter)).collect::<Vec<_>>(),
        );
        let extents: Vec<usize> = letters.iter().map(|letter| self.tilings[letter].extent()).collect();
        let words =
            words.map(|word| word.chars().map(|letter| letters.binary_search(&letter).unwrap()).collect::<Vec<_>>());
        // The letters of a pair are neighbours in the alphabet.
        let swap = usize::from(self.options.pair_symmetry);
        for tuple in tuples(extents.clone()) {
            let places = |swap| {
                words
                    .each_ref()
                    .map(|word| word.iter().fold(0, |place, &index| place * extents[index] + tuple[index ^ swap]))
            };
            visitor(places(0), places(swap));
        }
    }

    /// Gives the tensors fresh values, applies the plan, and compares.
    #[track_caller]
    pub fn verify(&self, plan: &Contraction, tensors: &[Tensor; 3], seed: u64, kind: usize) {
        let [alpha, beta] = coefficients(self.scalar, kind);
        let mut values = [0, 1, 2].map(|index| {
            random_entries(
                self.scalar,
                seed + index as u64,
                tensors[index].tilings().iter().map(Tiling::extent).product(),
            )
        });
        self.visit(|places, swapped| {
            (0..2).for_each(|input| values[input][places[input]] = values[input][places[input].min(swapped[input])])
        });
        let mut expected: Vec<Complex64> = values[2].iter().map(|old| beta * old).collect();
        let mut terms = 0;
        self.visit(|[a, b, c], _| {
            expected[c] += alpha * values[0][a] * values[1][b];
            terms += usize::from(c == 0);
        });
        for (index, factor) in [alpha, alpha, beta].into_iter().enumerate() {
            values[index].iter_mut().filter(|_| factor == Complex64::ZERO).for_each(|value| *value = NAN);
            write_tiles(&tensors[index], &values[index]);
        }
        plan.apply(alpha, &tensors[0], &tensors[1], beta, &tensors[2]).unwrap();
        let mut own: Vec<usize> = own_tiles(&tensors[2]).flat_map(|tile| places(tensors[2].tilings(), &tile)).collect();
        own.sort_unstable();
        let expected: Vec<Complex64> = own.into_iter().map(|place| expected[place]).collect();
        assert_sums(tensors[2].vector(), &expected, terms, &(self, kind, plan.description()));
    }

    #[track_caller]
    pub fn plan(&self, context: &Context, [a, b, c]: &[Tensor; 3]) -> Contraction {
        let plan = context.contraction(&self.expression, a, b, c, self.options).unwrap();
        assert!(plan.workspace_bytes() <= self.options.workspace, "{}", plan.description());
        plan
    }

    /// Returns the plan's description.
    #[track_caller]
    pub fn check(&self, context: &Context, kind: usize) -> String {
        let tensors = self.tensors(context);
        let plan = self.plan(context, &tensors);
        self.verify(&plan, &tensors, 1, kind);
        plan.description()
    }
}
