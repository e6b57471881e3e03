//! The wait graph, and the groups of blocked threads that it divides into.

pub mod blocked_groups;
mod fixed_point;
pub mod roots;
pub mod wait_graph;
