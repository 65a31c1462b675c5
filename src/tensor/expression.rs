//! Expressions such as `ijcd,abcd->ijab`, and the part that each index plays.

use super::Tensor;
use crate::error::{Result, ensure, error};

pub(super) const NAMES: [&str; 3] = ["A", "B", "C"];

/// What an index is to a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// In all three tensors.
    Batch,
    /// In A and C.
    Row,
    /// In B and C.
    Column,
    /// In A and B, and summed over.
    Term,
}

impl Role {
    pub(super) const ALL: [Self; 4] = [Self::Batch, Self::Row, Self::Column, Self::Term];

    /// The tensors that have such an index, or two of them.
    pub(super) fn tensors(self) -> [usize; 2] {
        [[0, 1], [0, 2], [1, 2], [0, 1]][self as usize]
    }

    pub(super) fn is_in(self, tensor: usize) -> bool {
        self == Self::Batch || self.tensors().contains(&tensor)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Index {
    pub(super) letter: char,
    pub(super) role: Role,
    pub(super) extent: usize,
    /// In A, B and C; zero in one that lacks it.
    pub(super) strides: [usize; 3],
}

fn words(expression: &str) -> Result<[Vec<char>; 3]> {
    let parts = expression.split_once("->").and_then(|(inputs, c)| inputs.split_once(',').map(|(a, b)| [a, b, c]));
    let parts = parts
        .ok_or_else(|| error!(InvalidArgument, "expected the indices of A, a comma, those of B, -> and those of C"))?;
    let words = parts.map(|part| part.chars().filter(|letter| !letter.is_whitespace()).collect::<Vec<char>>());
    for (word, name) in words.iter().zip(NAMES) {
        if let Some(other) = word.iter().find(|letter| !letter.is_alphabetic()) {
            return Err(error!(InvalidArgument, "index {other:?} of {name} is not a letter"));
        }
    }
    Ok(words)
}

/// For each tensor, where its own are among the expression's indices.
pub(super) fn places(expression: &str, indices: &[Index]) -> Result<[Vec<usize>; 3]> {
    let place = |letter: &char| indices.iter().position(|index| index.letter == *letter).expect("each is among them");
    Ok(words(expression)?.map(|word| word.iter().map(place).collect()))
}

/// Each index of a contraction of those tensors.
pub(super) fn indices(expression: &str, tensors: [&Tensor; 3]) -> Result<Vec<Index>> {
    let words = words(expression)?;
    for ((word, tensor), name) in words.iter().zip(tensors).zip(NAMES) {
        let (rank, count) = (tensor.tilings.len(), word.len());
        ensure!(
            count == rank,
            InvalidArgument,
            "{name} has rank {rank}, but its indices are {:?}",
            String::from_iter(word)
        );
        if let Some(place) = (0..count).find(|&place| word[..place].contains(&word[place])) {
            return Err(error!(InvalidArgument, "index {:?} is in {name} twice", word[place]));
        }
    }
    let mut indices: Vec<Index> = Vec::new();
    for (first, place, letter) in
        (0..3).flat_map(|first| words[first].iter().enumerate().map(move |(place, &letter)| (first, place, letter)))
    {
        if indices.iter().any(|index| index.letter == letter) {
            continue;
        }
        let places = words.each_ref().map(|word| word.iter().position(|&other| other == letter));
        let role =
            Role::ALL.into_iter().find(|role| (0..3).all(|tensor| role.is_in(tensor) == places[tensor].is_some()));
        let role = role.ok_or_else(|| {
            error!(
                InvalidArgument,
                "index {letter:?} is only in {}; expected it in two tensors or in all", NAMES[first]
            )
        })?;
        let (tiling, mut strides) = (&tensors[first].tilings[place], [0; 3]);
        for (tensor, place) in (0..3).filter_map(|tensor| Some((tensor, places[tensor]?))) {
            let (ours, theirs) = (tiling.boundaries(), tensors[tensor].tilings[place].boundaries());
            ensure!(
                ours == theirs,
                InvalidArgument,
                "index {letter:?} is tiled {ours:?} in {}, but {theirs:?} in {}",
                NAMES[first],
                NAMES[tensor]
            );
            strides[tensor] = tensors[tensor].strides()[place];
        }
        indices.push(Index { letter, role, extent: tiling.extent(), strides });
    }
    Ok(indices)
}
