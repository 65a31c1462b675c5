//! Fused operators whose bases are tensor products on one grid of points.

mod emit;
mod plan;

pub(super) use self::plan::Plan;
