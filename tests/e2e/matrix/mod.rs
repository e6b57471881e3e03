//! Tests that need more than Debian 12's packages. `cargo xtask matrix` runs them.

mod slurm_24;
