//! Running an example on the ranks that `mpirun` has started, where the build has MPI.

use std::process::ExitCode;

use sumfact::{Ranks, Result};

/// Prints on the first rank alone.
#[macro_export]
macro_rules! say {
    ($ranks:expr, $($message:tt)+) => {
        if Option::<&sumfact::Ranks>::from($ranks).is_none_or(|ranks| ranks.rank() == 0) {
            println!($($message)+);
        }
    };
}

/// Runs an example that says whether its result is right. A lone process gets no ranks.
pub fn run(example: impl FnOnce(Option<&Ranks>) -> Result<bool>) -> ExitCode {
    #[cfg(feature = "mpi")]
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).expect("MPI starts once");
    #[cfg(feature = "mpi")]
    let ranks = Ranks::from_mpi(&universe.world()).map(|ranks| (ranks.size() > 1).then_some(ranks));
    #[cfg(not(feature = "mpi"))]
    let ranks = Ok(None);
    match ranks.and_then(|ranks| example(ranks.as_ref())) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("the result is wrong"),
        Err(error) => eprintln!("{error}"),
    }
    // Leaving without finalising has `mpirun` end the other ranks, which may be waiting for this one.
    std::process::exit(1)
}
