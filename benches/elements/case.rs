//! What to time, as the command line or a line of a file gives it.

use crate::problem::{Kind, Problem};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Task {
    Apply,
    Diagonal,
    /// The values of the matrix in coordinate form
    Assemble,
    /// One Ceed, and then two on two threads, adding into one array
    Share,
    /// The restriction alone
    Gather,
    /// Its transpose
    Scatter,
}

impl Task {
    pub fn output_len<T>(self, Problem { shape, .. }: &Problem<T>) -> usize {
        match self {
            Self::Assemble => shape.elements * (shape.size * shape.components).pow(2),
            Self::Gather => shape.elements * shape.size * shape.components,
            _ => shape.len,
        }
    }

    pub fn only_restricts(self) -> bool {
        matches!(self, Self::Gather | Self::Scatter)
    }
}

/// Each problem is timed at each degree and size.
#[derive(clap::Parser)]
#[command(no_binary_name = true)]
pub struct Cases {
    #[arg(long, value_enum, default_value = "apply")]
    pub task: Task,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "tet-mass,tet-diffusion,curl-curl")]
    pub problems: Vec<Kind>,
    /// Tetrahedra stop at 4, and curl-curl at 3
    #[arg(long, value_delimiter = ',', default_value = "1,2,3,4", value_parser = clap::value_parser!(u8).range(1..))]
    pub degrees: Vec<u8>,
    /// The point values to aim for, or the entries of an assembly [default: 12e6 and 4e7 on a GPU, a quarter on the CPU]
    #[arg(long, value_delimiter = ',')]
    pub size: Vec<f64>,
    /// A factor on the size
    #[arg(long, default_value_t = 1.0)]
    pub times: f64,
    #[command(flatten)]
    pub variant: Variant,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Variant {
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pub components: u8,
    /// Make the operator a composite of this many, each on a run of the elements
    #[arg(long, default_value_t = 1)]
    pub parts: usize,
    /// Make the function nonlinear, with five transcendental functions
    #[arg(long)]
    pub heavy: bool,
    /// Put the elements in a random order, and turn each hexahedron at random
    #[arg(long)]
    pub shuffled: bool,
    /// Give each element from none to twice the usual number of arbitrary points
    #[arg(long)]
    pub uneven: bool,
}

impl Variant {
    pub fn name(self, task: Task) -> String {
        let words = [
            (task != Task::Apply, task.to_string()),
            (self.components > 1, format!("x{}", self.components)),
            (self.parts > 1, format!("{}-parts", self.parts)),
            (self.heavy, "heavy".to_owned()),
            (self.shuffled, "shuffled".to_owned()),
            (self.uneven, "uneven".to_owned()),
        ];
        let words: Vec<String> = words.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        if words.is_empty() { "plain".to_owned() } else { words.join("+") }
    }
}
