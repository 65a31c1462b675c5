//! The scenarios of the conformance suite, over MPI: `mpirun -n RANKS BINARY [RESOURCE]`.
#![allow(dead_code, reason = "the conformance suite uses the rest of its modules")]

#[path = "conformance/data.rs"]
mod data;
#[path = "conformance/lattices.rs"]
mod lattices;
#[path = "conformance/matrices.rs"]
mod matrices;
#[path = "conformance/tensors.rs"]
mod tensors;
#[path = "conformance/together.rs"]
mod together;

use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;
use sumfact::{Context, ErrorKind, Ranks};

fn main() {
    let context = Context::new(&std::env::args().nth(1).unwrap_or("cpu".to_owned())).unwrap();
    data::refused(Ranks::from_mpi(&SimpleCommunicator::world()), ErrorKind::Communication, "MPI is not running");
    let universe = mpi::initialize_with_threading(mpi::Threading::Funneled).unwrap().0;
    let (world, report) = (universe.world(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        SimpleCommunicator::world().abort(1)
    }));

    // The host's own communicator may go while ours lives on.
    let half = Ranks::from_mpi(&world.split_by_color(Color::with_value(world.rank() % 2)).unwrap()).unwrap();
    let all = Ranks::from_mpi(&world).unwrap();
    for scenario in together::SCENARIOS {
        scenario(&context, &all, 21);
        scenario(&context, &half, 2);
    }
    println!("{all:?} passed on {}", context.backend_name());
    drop(universe);
    data::refused(all.all_reduce(&mut [0.0]), ErrorKind::Communication, "MPI is not running");
}
