//! The wait graph, and the groups of blocked threads that it divides into.

pub mod blocked_groups;
pub mod wait_graph;
